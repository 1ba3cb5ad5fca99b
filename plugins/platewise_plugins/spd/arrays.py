"""Operations that accept both NumPy arrays and torch tensors, without importing torch."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from platewise import InputError

type Array = Any
"""A NumPy array or a torch tensor."""


def is_tensor(array: Array) -> bool:
    """Return whether `array` is a torch tensor. No tensor can exist before torch is imported."""
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def get_namespace(array: Array) -> ModuleType:
    """Return the module, numpy or torch, that operates on `array`."""
    return sys.modules["torch"] if is_tensor(array) else np


def is_gradient_required(*arrays: Array) -> bool:
    """Return whether autograd records operations on any of `arrays`."""
    return any(
        is_tensor(array) and array.requires_grad and get_namespace(array).is_grad_enabled()
        for array in arrays
    )


def validate_float_array(array: Array, description: str) -> Array:
    """Return `array` in a form that the kernels can read in place. `description` names it in errors."""
    array = array if is_tensor(array) else np.asarray(array)
    xp = get_namespace(array)
    if array.dtype not in (xp.float32, xp.float64):
        raise InputError(f"The {description} have dtype {array.dtype}. Convert them to float32 or float64.")
    if xp is np:
        return array if array.flags.aligned else array.copy()
    if array.device.type not in ("cpu", "cuda") or array.layout != xp.strided:
        raise InputError(
            f"The {description} have layout {array.layout} on device {array.device}. Pass a dense tensor "
            "on the CPU or on a CUDA GPU."
        )
    return array.resolve_neg()


def get_address(array: Array) -> int:
    """Return the memory address of the first element."""
    address: int = array.data_ptr() if is_tensor(array) else array.ctypes.data
    return address


def get_strides(array: Array) -> tuple[int, ...]:
    """Return the strides in elements."""
    return array.stride() if is_tensor(array) else tuple(stride // array.itemsize for stride in array.strides)


def apply_congruence(transform: Array, matrices: Array) -> Array:
    """Return ``transform @ matrices @ transform.mT``."""
    return transform @ matrices @ transform.mT


def compute_inner_product(a: Array, b: Array) -> Array:
    """Return the Frobenius inner products, with shape ``(..., 1, 1)``."""
    return (a * b).sum((-2, -1))[..., None, None]
