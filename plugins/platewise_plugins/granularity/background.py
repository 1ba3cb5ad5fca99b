"""Background subtraction with a top-hat filter."""

import math

import numpy as np
from numpy import uintp

import platewise

from .resampling import Resampler


def subtract_background(image: np.ndarray, resampler: Resampler, radius: int) -> np.ndarray:
    """Subtract the opening by a disk, computed on a downsampled copy. The result can be negative."""
    eroded = _erode_with_disk(resampler.downsample_image(image), radius)
    foreground: np.ndarray = image - resampler.upsample_image(-_erode_with_disk(-eroded, radius))
    return foreground


def _erode_with_disk(image: np.ndarray, radius: int) -> np.ndarray:
    """The minimum over a disk."""
    height, width = image.shape
    half_widths = np.array([math.isqrt(radius**2 - distance**2) for distance in range(radius + 1)])
    padded = np.full((height, width + 2 * radius), np.inf, np.float32)
    padded[:, radius:-radius] = image
    eroded = np.full(image.shape, np.inf, np.float32)
    _erode_by_rows(padded, half_widths, np.empty(width, np.float32), eroded)
    return eroded


@platewise.kernel(fastmath={"nnan", "nsz"})
def _erode_by_rows(
    padded: np.ndarray, half_widths: np.ndarray, minima: np.ndarray, eroded: np.ndarray
) -> None:
    """Widen each row's running `minima` to each row of the disk, and apply them above and below."""
    (height, width), radius = eroded.shape, len(half_widths) - 1
    for y in range(height):
        for x in range(width):
            minima[x] = padded[y, uintp(radius + x)]
        half_width = 0
        for distance in range(radius, -1, -1):
            while half_width < half_widths[distance]:
                half_width += 1
                for x in range(width):
                    end_minimum = min(
                        padded[y, uintp(radius - half_width + x)], padded[y, uintp(radius + half_width + x)]
                    )
                    minima[x] = min(minima[x], end_minimum)
            for row in (y - distance, y + distance):
                for x in range(width if 0 <= row < height else 0):
                    eroded[uintp(row), x] = min(eroded[uintp(row), x], minima[x])
