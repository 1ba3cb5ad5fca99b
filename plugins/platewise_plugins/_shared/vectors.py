"""Short SIMD vectors for kernels, because numba vectorizes only long loops.

Vectors of floats or unsigned integers support ``+``, ``*``, `select_min`, `select_max` and `compare_greater`.
Integer vectors also support ``>>``. The right operand is a vector of the same type or a scalar. LLVM splits
the vectors to fit the processor. Indices count array elements in memory order and are not bounds-checked.

Each intrinsic is defined by a typing function. It receives the typing context and the numba types of the
arguments, and returns the signature and a function that emits the LLVM instructions.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

type _Function = Callable[..., Any]

_CACHE_LINE_BYTES = 64

# Annotated, because numba's decorator is untyped and changes the signature.
_intrinsic: Callable[[_Function], _Function] = intrinsic
_literal_intrinsic: Callable[[_Function], _Function] = intrinsic(prefer_literal=True)


def allocate_aligned(shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """Allocate zeros aligned to a cache line. A vector access that spans two is several times slower."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE_BYTES :][:size].view(dtype).reshape(shape)


class _Vector(types.Type):  # type: ignore[misc]  # mypy does not read numba
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"vector({dtype}, {width})")


def _create_data_model(manager: Any, vector_type: _Vector) -> Any:
    llvm_type = ir.VectorType(manager[vector_type.dtype].get_value_type(), vector_type.width)
    return models.PrimitiveModel(manager, vector_type, llvm_type)


register_model(_Vector)(_create_data_model)


@_literal_intrinsic
def load_vector(_: Any, array: Any, index: Any, width: Any) -> Any:
    """Load `width` elements, starting at `index`. `width` must be a compile-time constant."""
    if not isinstance(width, types.IntegerLiteral):
        return None

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        llvm_type = context.get_value_type(signature.return_type)
        address = _emit_address(context, builder, signature, arguments, llvm_type)
        return builder.load(address, align=1, typ=llvm_type)

    return _Vector(array.dtype, width.literal_value)(array, types.intp, width), emit_code


@_intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` in `array`, starting at `index`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _emit_address(context, builder, signature, arguments, arguments[2].type)
        builder.store(arguments[2], address, align=1)

    return types.none(array, types.intp, _Vector(array.dtype, vector.width)), emit_code


@_intrinsic
def pack_vector(_: Any, scalars: Any) -> Any:
    """Build a vector from a tuple of scalars of one type."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = [builder.extract_value(arguments[0], i) for i in range(scalars.count)]
        return _emit_vector(builder, lanes)

    return _Vector(scalars.dtype, scalars.count)(scalars), emit_code


@_literal_intrinsic
def broadcast_scalar(_: Any, scalar: Any, width: Any) -> Any:
    """Build a vector of `width` copies of `scalar`. `width` must be a compile-time constant."""
    if not isinstance(width, types.IntegerLiteral):
        return None

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_vector(builder, [arguments[0]] * width.literal_value)

    return _Vector(scalar, width.literal_value)(scalar, width), emit_code


@_intrinsic
def widen_vector(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert a vector of floats or unsigned integers to a wider `dtype`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        from_float, to_float = (isinstance(t, types.Float) for t in (vector.dtype, dtype.instance_type))
        convert = builder.fpext if from_float else builder.uitofp if to_float else builder.zext
        return convert(arguments[0], context.get_value_type(signature.return_type))

    return _Vector(dtype.instance_type, vector.width)(vector, dtype), emit_code


@_intrinsic
def count_bits(_: Any, word: Any) -> Any:
    """Count the set bits of an integer with the population count instruction."""
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any, llvm_type: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), llvm_type.as_pointer())


def _emit_vector(builder: Any, lanes: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(lanes[0].type, len(lanes)), None)
    for i, lane in enumerate(lanes):
        vector = builder.insert_element(vector, lane, ir.IntType(32)(i))
    return vector


def _define_binary_intrinsic(
    instruction: Callable[[Any, bool, Any, Any], Any], return_type: Any = None
) -> _Function:
    """Wrap ``instruction(builder, is_float, left, right)``. `return_type` defaults to that of ``left``."""

    def resolve_types(_: Any, left: Any, right: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first, second = arguments
            if not isinstance(right, _Vector):
                second = _emit_vector(builder, [second] * left.width)
            return instruction(builder, isinstance(left.dtype, types.Float), first, second)

        return (return_type or left)(left, left if isinstance(right, _Vector) else left.dtype), emit_code

    return _intrinsic(resolve_types)


def _emit_greater(builder: Any, is_float: bool, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if is_float else builder.icmp_unsigned)(">", a, b)


def _emit_greater_mask(builder: Any, is_float: bool, a: Any, b: Any) -> Any:
    bits = builder.bitcast(_emit_greater(builder, is_float, a, b), ir.IntType(a.type.count))
    return builder.zext(bits, ir.IntType(64))


select_min = _define_binary_intrinsic(
    lambda builder, is_float, a, b: builder.select(_emit_greater(builder, is_float, b, a), a, b)
)
"""Return the minimum of each lane. If either operand is NaN, return the right operand."""
select_max = _define_binary_intrinsic(
    lambda builder, is_float, a, b: builder.select(_emit_greater(builder, is_float, a, b), a, b)
)
"""Return the maximum of each lane. If either operand is NaN, return the right operand."""
compare_greater = _define_binary_intrinsic(_emit_greater_mask, types.int64)
"""Return an integer whose bit ``i`` is set if the left operand is greater in lane ``i``."""


def _overload_operator(function: _Function, opcode: str) -> None:
    operation = _define_binary_intrinsic(
        lambda builder, is_float, a, b: getattr(builder, "f" * is_float + opcode)(a, b)
    )
    overload(function)(lambda a, b: (lambda a, b: operation(a, b)) if isinstance(a, _Vector) else None)


_overload_operator(operator.add, "add")
_overload_operator(operator.mul, "mul")
_overload_operator(operator.rshift, "lshr")
