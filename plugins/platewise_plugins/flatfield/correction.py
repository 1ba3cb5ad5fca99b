"""Correction of an image with an estimated shading."""

from functools import lru_cache

import numpy as np

from platewise import kernel

from .._shared.filters import prepare_kernel_input


def remove_shading(image: np.ndarray, shading: np.ndarray) -> np.ndarray:
    """Return ``(image - background) / gain + mean(background)``. Nonnegative pixels stay nonnegative."""
    scale, shift = _interpolate_rows(shading.astype(np.float32).tobytes(), shading.shape, image.shape[1])
    result = np.empty(image.shape, np.float32)
    _apply_scale_and_shift(prepare_kernel_input(image), scale, shift, result)
    return result


@lru_cache(maxsize=32)
def _interpolate_rows(shading: bytes, shape: tuple[int, ...], width: int) -> np.ndarray:
    """Interpolate the scale and shift of each grid row to `width` columns. The cache serves all sites."""
    gain, background = np.frombuffer(shading, np.float32).reshape(shape)
    grids = np.array([1 / gain, background.mean() - background / gain])
    columns, knots = np.linspace(0, 1, width), np.linspace(0, 1, gain.shape[1])
    return np.array([[np.interp(columns, knots, row) for row in grid] for grid in grids], np.float32)


@kernel(fastmath=True)
def _apply_scale_and_shift(
    image: np.ndarray, scale: np.ndarray, shift: np.ndarray, result: np.ndarray
) -> None:
    height, width = image.shape
    for y in range(height):
        position = y * (len(scale) - 1) / max(height - 1, 1)
        top = min(int(position), len(scale) - 2)
        lower_weight, upper_weight = np.float32(position - top), np.float32(top + 1 - position)
        for x in range(width):
            factor = upper_weight * scale[top, x] + lower_weight * scale[top + 1, x]
            value = image[y, x] * factor + upper_weight * shift[top, x] + lower_weight * shift[top + 1, x]
            result[y, x] = max(value, min(image[y, x], np.float32(0)))
