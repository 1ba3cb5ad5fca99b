"""Selecting the device and the floating-point precision of a torch model."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ...errors import SettingError, require_extra

if TYPE_CHECKING:
    import torch

# Not a `type` statement, so that the choices appear directly in the schema of a settings field.
Precision = Literal["auto", "float32", "bfloat16"]
"""The values of a ``precision`` setting. See `mixed_precision`."""


def choose_device(name: str = "auto") -> torch.device:
    """Return the torch device for a ``device`` setting.

    Parameters
    ----------
    name
        ``"cpu"``, ``"cuda"``, ``"cuda:N"``, or ``"auto"`` to select a GPU if one is available.

    Returns
    -------
    torch.device
        The device.

    Raises
    ------
    SettingError
        If the extra ``deep`` is not installed, or the device is not available.
    """
    require_extra("torch", "deep", "A neural network")
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    choices = ["cpu", *(["cuda"] if gpus else []), *gpus]
    normalized_name = name.strip().lower()
    if normalized_name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    if normalized_name not in choices:
        raise SettingError(
            f"device={name!r} is not available to torch. Set device to one of: auto, {', '.join(choices)}."
        )
    return torch.device(normalized_name)


def mixed_precision(device: torch.device, precision: Precision) -> AbstractContextManager[Any]:
    """Return a context manager that enables or disables bfloat16 autocasting.

    Parameters
    ----------
    device
        Device that the computation runs on.
    precision
        ``"float32"``, ``"bfloat16"``, or ``"auto"`` to use bfloat16 on a GPU with native support or on a CPU
        with the AVX-512 BF16 instructions.

    Returns
    -------
    AbstractContextManager
        A `torch.autocast` context.
    """
    import torch

    if precision != "auto":
        enabled = precision == "bfloat16"
    elif device.type == "cuda":
        enabled = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        enabled = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def to_device(batch: Any, device: torch.device, *, channels_last: bool = False) -> Any:
    """Convert arrays to tensors on a device.

    Parameters
    ----------
    batch
        Array, or a tuple or dict of arrays, which may be nested.
    device
        Target device. On the CPU, a tensor may share memory with its array.
    channels_last
        Whether to convert 4-D tensors to the channels-last memory format.

    Returns
    -------
    Any
        Tensors in the same structure as `batch`.
    """
    import torch

    if isinstance(batch, dict):
        return {key: to_device(value, device, channels_last=channels_last) for key, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(to_device(value, device, channels_last=channels_last) for value in batch)
    tensor = torch.from_numpy(np.require(batch, requirements=("C", "W"))).to(device)
    return tensor.to(memory_format=torch.channels_last) if channels_last and tensor.ndim == 4 else tensor
