"""Sample covariances of an image's channels over labeled objects and over patches."""

import operator
from collections.abc import Sequence

import numpy as np

from platewise import InputError, Objects, SettingError

from .arrays import Array, is_gradient_required, is_tensor, validate_float_array
from .kernels import run_object_kernel, run_patch_kernel


def object_covariances(
    images: Array | Sequence[Array], labels: Array | Objects, *, derivatives: bool = False
) -> Array:
    """Compute the sample covariance of the pixel features of each labeled object.

    Parameters
    ----------
    images
        An array of shape ``(channels, rows, columns)``, or a sequence of ``(rows, columns)`` channels, in
        float32 or float64.
    labels
        An integer image of shape ``(rows, columns)`` with 0 as the background, or its `Objects` index.
    derivatives
        If False, each channel is one feature. If True, each channel yields three consecutive features: its
        value, its gradient magnitude by central differences, and its five-point Laplacian. Pixels outside the
        image repeat the edge.

    Returns
    -------
    Array
        Shape ``(objects, n, n)`` in float64 for n features, in ascending order of label. An object of one
        pixel gives NaN. A non-finite pixel gives NaN in the entries of the features that depend on it.

    Raises
    ------
    InputError
        If `images` or `labels` has an unsupported shape, dtype or device, if a label is negative, or if n is
        not from 1 to `MAX_SIZE`.
    SettingError
        If `derivatives` is True and `images` requires a gradient.
    """
    channels = [validate_float_array(image, "images") for image in images]
    objects = labels if isinstance(labels, Objects) else _index_labels(labels)
    for channel in channels:
        if tuple(channel.shape) != objects.shape:
            raise InputError(
                f"A channel of images has shape {tuple(channel.shape)}, but labels has shape "
                f"{objects.shape}. Pass images with shape (channels, rows, columns)."
            )
    if not is_gradient_required(*channels):
        return run_object_kernel(channels, objects, derivatives=derivatives)
    if derivatives:
        raise SettingError(
            "derivatives=True does not support gradients. Compute the image derivatives with torch, and pass "
            "them as channels."
        )
    from .gradients import ObjectCovariances

    return ObjectCovariances.apply(objects, *channels)


def patch_covariances(images: Array, *, size: int, step: int | None = None) -> Array:
    """Compute the sample covariance of the channels in each square patch.

    Parameters
    ----------
    images
        Shape ``(..., n, rows, columns)`` for n channels, in float32 or float64.
    size
        The side of a patch in pixels, from 2 to the shorter side of the images.
    step
        The distance between the origins of adjacent patches, in pixels. If None, it equals `size`.

    Returns
    -------
    Array
        Shape ``(..., patch rows, patch columns, n, n)`` in float64. Patches that would cross the edge of the
        image are omitted.

    Raises
    ------
    InputError
        If `images` has an unsupported shape, dtype or device, or if n is not from 1 to `MAX_SIZE`.
    SettingError
        If `size` is out of range, or `step` is less than 1.
    """
    images = validate_float_array(images, "images")
    size, step = operator.index(size), operator.index(size if step is None else step)
    if images.ndim < 3:
        raise InputError(f"images has shape {tuple(images.shape)}. Pass shape (..., n, rows, columns).")
    height, width = images.shape[-2:]
    if not 2 <= size <= min(height, width) or step < 1:
        raise SettingError(
            f"size={size} and step={step} are invalid for images of {height} x {width} pixels. "
            "Set size from 2 to the shorter side, and step to at least 1."
        )
    step = min(step, max(height, width))
    if not is_gradient_required(images):
        return run_patch_kernel(images, size, step)
    from .gradients import PatchCovariances

    return PatchCovariances.apply(images, size, step)


def _index_labels(labels: Array) -> Objects:
    labels = np.asarray(labels.cpu() if is_tensor(labels) else labels)
    if labels.ndim != 2 or labels.size == 0 or labels.dtype.kind not in "iu" or labels.min() < 0:
        raise InputError(
            f"labels has dtype {labels.dtype} and shape {labels.shape}. Pass a non-empty 2-D image of "
            "non-negative integers."
        )
    return Objects(labels)
