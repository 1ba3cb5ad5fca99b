"""Resizing images to the scale of a model."""

from collections.abc import Sequence

import numpy as np


def zoomed_shape(shape: Sequence[int], zoom: float) -> tuple[int, int]:
    """Return the size of an image after scaling.

    Parameters
    ----------
    shape
        Array shape, of which the last two entries are the row and column counts.
    zoom
        Scale factor.

    Returns
    -------
    tuple[int, int]
        The scaled row and column counts, rounded, and at least 1.
    """
    return max(1, round(shape[-2] * zoom)), max(1, round(shape[-1] * zoom))


def resize(images: np.ndarray, shape: Sequence[int], *, cubic: bool = False) -> np.ndarray:
    """Resize images with antialiasing, keeping their outer edges aligned.

    Parameters
    ----------
    images
        Array of shape (..., rows, columns).
    shape
        Row and column counts of the result.
    cubic
        Whether to use bicubic instead of bilinear interpolation.

    Returns
    -------
    np.ndarray
        float32 images, or `images` itself if it already has the requested size.
    """
    if images.shape[-2:] == tuple(shape):
        return images
    import torch

    planes = torch.from_numpy(np.require(images, np.float32, ("C", "W"))).view(1, -1, *images.shape[-2:])
    is_downscaling = shape[0] < images.shape[-2] or shape[1] < images.shape[-1]
    resized = torch.nn.functional.interpolate(
        planes, tuple(shape), mode="bicubic" if cubic else "bilinear", antialias=cubic or is_downscaling
    )
    return resized.reshape(*images.shape[:-2], *shape).numpy()
