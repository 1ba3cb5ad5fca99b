"""Recognizing one stain that was saved as an RGB image, in gray or in a pseudocolor."""

import numpy as np

_JPEG_BLOCK_SIZE = 16
_JPEG_TOLERANCE = 12.0
"""The error that JPEG's color subsampling and clipping may add to the mean of a block."""
_ROUNDING_TOLERANCE = 1.5


def find_stain_component(pixels: np.ndarray, path: str) -> int | None:
    """Return the brightest component of (y, x, sample) pixels, or None if the others add information.

    The others add none if each is a constant multiple of it. Gray pixels, such as those of a scale bar, and a
    constant alpha component are ignored.
    """
    if pixels.shape[2] not in (3, 4) or (pixels[..., 3:] != pixels[0, 0, 3:]).any():
        return None
    red, green, blue = (pixels[..., index] for index in range(3))
    is_colored = (red != green) | (red != blue)
    if not is_colored.any():
        return 0
    if path.lower().endswith((".jpg", ".jpeg")):
        values, tolerance = _average_blocks(pixels[..., :3] * is_colored[..., np.newaxis]), _JPEG_TOLERANCE
    else:
        values = np.array([component[is_colored] for component in (red, green, blue)], np.float32)
        tolerance = _ROUNDING_TOLERANCE if pixels.dtype.kind != "f" else 1e-4 * float(np.abs(values).max())
    totals = values.sum(axis=1, dtype=np.float64)
    index = int(totals.argmax())
    signal = values[index]
    if not (energy := float(np.square(signal).sum(dtype=np.float64))):
        return None
    for component in values:
        gain = float((component * signal).sum(dtype=np.float64)) / energy
        if not np.abs(component - gain * signal).max() <= tolerance:
            return None
    return index


def extract_stain(pixels: np.ndarray, path: str) -> np.ndarray:
    """Return the one stain in (y, x, sample) pixels. Raise `ValueError` if there are several."""
    if (index := find_stain_component(pixels, path)) is None:
        raise ValueError("its color components are different images, but one stain is expected")
    return pixels[..., index]


def _average_blocks(pixels: np.ndarray) -> np.ndarray:
    """Return the mean of each JPEG block, as (component, block)."""
    sums = pixels.astype(np.float32)
    for axis in (0, 1):
        sums = np.add.reduceat(sums, np.arange(0, sums.shape[axis], _JPEG_BLOCK_SIZE), axis=axis)
    return sums.reshape(-1, 3).T / _JPEG_BLOCK_SIZE**2
