"""The only module that calls the kernels. The C++ code validates no address or shape."""

import math
from collections.abc import Sequence

import numpy as np

from platewise import InputError, Objects

from .arrays import Array, get_address, get_namespace, get_strides, validate_float_array
from .backends import Backend, select_backend
from .jobs import CovarianceJob, MatrixFunction, MatrixJob, Operation, Regions

MAX_SIZE = 32
"""The largest supported n of an n x n matrix."""


def validate_matrices(*arrays: Array) -> list[Array]:
    """Return `arrays` as batches of square matrices that one kernel call can process together."""
    batches = [validate_float_array(array, "matrices") for array in arrays]
    for batch in batches:
        if batch.ndim < 2 or batch.shape[-1] != batch.shape[-2] or not 1 <= batch.shape[-1] <= MAX_SIZE:
            raise InputError(
                f"The matrices have shape {tuple(batch.shape)}. "
                f"Pass shape (..., n, n) with n from 1 to {MAX_SIZE}."
            )
    if len({(batch.dtype, str(batch.device), batch.shape[-1]) for batch in batches}) > 1:
        raise InputError(
            f"The matrices are {_describe_arrays(batches)}. Pass the same size, dtype and device for both."
        )
    _broadcast_shapes(batches)
    return batches


def run_matrix_kernel(
    operation: Operation, *arrays: Array, function: MatrixFunction = "identity", floor: float = 0.0
) -> Array:
    """Run `operation` on one batch, or on two that broadcast. ``"eigh"`` returns a pair of arrays."""
    batches = validate_matrices(*arrays)
    shape, dtype = _broadcast_shapes(batches), batches[0].dtype
    xp, backend, n = get_namespace(batches[0]), select_backend(batches[0]), shape[-1]
    inputs = [backend.transfer_array(xp.broadcast_to(batch, shape).reshape(-1, n, n)) for batch in batches]
    job = MatrixJob(
        operation=operation,
        function=function,
        floor=floor,
        is_double=dtype == xp.float64,
        n=n,
        count=math.prod(shape[:-2]),
        a=(get_address(inputs[0]), get_strides(inputs[0])),
    )
    if len(inputs) > 1:
        job["b"] = get_address(inputs[1]), get_strides(inputs[1])
    is_distance, outputs = operation in ("stein", "affine_distance"), []
    if is_distance or operation == "eigh":
        outputs.append(backend.allocate_array(shape[:-2] if is_distance else shape[:-1], dtype))
        job["values"] = get_address(outputs[-1])
    if not is_distance:
        outputs.append(backend.allocate_array(shape, dtype))
        job["matrices"] = get_address(outputs[-1])
    workspace = backend.allocate_array((backend.runner.workspace_bytes(job),), xp.uint8)
    job["workspace"] = get_address(workspace)
    backend.run_job(backend.runner.matrices, job)
    return tuple(outputs) if operation == "eigh" else outputs[0]


def run_object_kernel(channels: Sequence[Array], objects: Objects, *, derivatives: bool = False) -> Array:
    """Return the covariance of each object. Every channel must have the shape of `objects`."""
    _validate_channels(channels, derivatives)
    backend = select_backend(channels[0])
    runs = backend.transfer_array(np.array(objects.runs, np.int32, order="C"))
    run_offsets = backend.transfer_array(np.array(objects.run_offsets, np.int64))
    regions = Regions(runs=get_address(runs), run_offsets=get_address(run_offsets))
    stacks = [channel[None] for channel in channels]
    return _run_covariance_kernel(backend, stacks, regions, len(objects), derivatives)


def run_patch_kernel(images: Array, size: int, step: int) -> Array:
    """Return the covariance of each patch. `size` must not exceed either side of `images`."""
    *batch_shape, n, height, width = images.shape
    stack = images.reshape(math.prod(batch_shape), n, height, width)
    channels = [stack[:, index] for index in range(n)]
    _validate_channels(channels, derivatives=False)
    row_count, column_count = (height - size) // step + 1, (width - size) // step + 1
    regions, patch_count = Regions(patch_size=size, patch_step=step), len(stack) * row_count * column_count
    covariances = _run_covariance_kernel(select_backend(images), channels, regions, patch_count, False)
    return covariances.reshape(*batch_shape, row_count, column_count, n, n)


def _run_covariance_kernel(
    backend: Backend, channels: Sequence[Array], regions: Regions, region_count: int, derivatives: bool
) -> Array:
    """Return ``(region_count, n, n)`` in float64, from channels of shape ``(images, rows, columns)``."""
    xp, n = backend.xp, _count_features(channels, derivatives)
    if len({get_strides(channel) for channel in channels}) > 1 or get_strides(channels[0])[-1] != 1:
        channels = [np.ascontiguousarray(c) if xp is np else c.contiguous() for c in channels]
    channels = [backend.transfer_array(channel) for channel in channels]
    covariances = backend.allocate_array((region_count, n, n), xp.float64)
    job: CovarianceJob = {
        **regions,
        "is_double": channels[0].dtype == xp.float64,
        "derivatives": derivatives,
        "n": n,
        "count": region_count,
        "channels": [get_address(channel) for channel in channels],
        "image_stride": get_strides(channels[0])[0],
        "row_stride": get_strides(channels[0])[1],
        "height": channels[0].shape[1],
        "width": channels[0].shape[2],
        "covariances": get_address(covariances),
    }
    backend.run_job(backend.runner.covariances, job)
    return covariances


def _count_features(channels: Sequence[Array], derivatives: bool) -> int:
    return len(channels) * (3 if derivatives else 1)


def _validate_channels(channels: Sequence[Array], derivatives: bool) -> None:
    feature_count = _count_features(channels, derivatives)
    if not 1 <= feature_count <= MAX_SIZE:
        raise InputError(
            f"The {len(channels)} channels of images yield {feature_count} features. Select channels that "
            f"yield 1 to {MAX_SIZE}."
        )
    if len({(channel.dtype, str(channel.device), tuple(channel.shape)) for channel in channels}) > 1:
        raise InputError(
            f"The channels are {_describe_arrays(channels)}. Pass the same shape, dtype and device for all."
        )


def _broadcast_shapes(batches: Sequence[Array]) -> tuple[int, ...]:
    shapes = [tuple(batch.shape) for batch in batches]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"The shapes {shapes} do not broadcast. Pass batches of the same length.") from None


def _describe_arrays(arrays: Sequence[Array]) -> str:
    return " and ".join(f"{tuple(array.shape)} {array.dtype} on {array.device}" for array in arrays)
