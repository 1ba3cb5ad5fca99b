"""Bilinear downsampling and upsampling at exactly the coordinates that CellProfiler samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

import platewise


class Taps(NamedTuple):
    """The two input positions and their weights for each output position along one axis."""

    positions: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Resampler:
    """The interpolation taps from an image to a downsampled image and back."""

    extent: tuple[float, ...]
    """The input size times the factor. The downsampled shape is this value rounded up.

    The fractional part affects the coordinates of upsampling and of any further downsampling.
    """
    down_taps: tuple[Taps, ...]
    up_taps: tuple[Taps, ...]
    step: int
    """The sample spacing if it is a power of two, which allows slicing. Otherwise 0."""

    @classmethod
    def from_extent(cls, extent: Sequence[float], factor: float) -> Self:
        """Build a resampler that downsamples at ``index / factor`` and upsamples with aligned corners."""
        down_taps, up_taps = [], []
        for size in extent:
            full_size, reduced_size = math.ceil(size), math.ceil(size * factor)
            spacing = (size * factor - 1) / (size - 1) if reduced_size > 1 else 0.0
            down_taps.append(_compute_taps(np.arange(reduced_size) / factor, full_size))
            up_taps.append(_compute_taps(np.arange(full_size) * spacing, reduced_size))
        step = int(1 / factor) if math.log2(factor).is_integer() else 0
        return cls(tuple(size * factor for size in extent), tuple(down_taps), tuple(up_taps), step)

    def downsample_image(self, image: np.ndarray) -> np.ndarray:
        """Downsample an image without smoothing."""
        if self.step:
            return np.ascontiguousarray(image[:: self.step, :: self.step])
        return _resample_image(image, *self.down_taps)

    def upsample_image(self, image: np.ndarray) -> np.ndarray:
        """Upsample a downsampled image to the full size."""
        return _resample_image(image, *self.up_taps)


def _compute_taps(coordinates: np.ndarray, size: int) -> Taps:
    lower = np.floor(coordinates)
    fractions = coordinates - lower
    weights = np.column_stack([1 - fractions, fractions])
    # As in scipy's map_coordinates, a coordinate that is out of range gives 0, even by a rounding error.
    weights[coordinates > size - 1] = 0
    return Taps(np.minimum(np.column_stack([lower, lower + 1]), size - 1).astype(np.uint32), weights)


def _resample_image(image: np.ndarray, rows: Taps, columns: Taps) -> np.ndarray:
    out = np.empty((len(rows.weights), len(columns.weights)), np.float32)
    _interpolate_bilinear(np.ascontiguousarray(image), rows, columns, np.empty((2, out.shape[1])), out)
    return out


@platewise.kernel
def _interpolate_bilinear(
    image: np.ndarray, rows: Taps, columns: Taps, lines: np.ndarray, out: np.ndarray
) -> None:
    """Resample each required input row horizontally once, and blend two such `lines` into each output row."""
    positions, weights = columns
    last_row = -1
    for y in range(out.shape[0]):
        above, below = rows.positions[y, 0], rows.positions[y, 1]
        for row in range(max(above, last_row + 1), below + 1):
            source, line = image[row], lines[row & 1]
            for x in range(len(line)):
                line[x] = source[positions[x, 0]] * weights[x, 0] + source[positions[x, 1]] * weights[x, 1]
        last_row = below
        upper, lower = lines[above & 1], lines[below & 1]
        upper_weight, lower_weight = rows.weights[y, 0], rows.weights[y, 1]
        for x in range(out.shape[1]):
            out[y, x] = upper[x] * upper_weight + lower[x] * lower_weight
