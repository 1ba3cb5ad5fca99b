"""Image quality metrics for one channel of one site."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from platewise import kernel

from .._shared.filters import downsample_image, estimate_noise_std, prepare_kernel_input

_BIN_SIZE = 2
_TILE_SIZE = 16
"""The side length of a tile, in binned pixels."""


class ChannelSummary(NamedTuple):
    """The statistics of one channel that are used to detect artifacts."""

    signal: np.ndarray
    """The background-subtracted image, downsampled by `BLOCK_SIZE`."""
    peaks: np.ndarray
    """The background-subtracted maximum of each tile. A tile is about the size of a cell."""
    level: float
    """The typical cell brightness above the background, or NaN if there are no cells."""
    edge_width: float
    """The width of the sharpest edges in pixels, or NaN if too few edges exceed the noise."""


BLOCK_SIZE = 4
"""The side length of a pixel of `ChannelSummary.signal`, in image pixels."""


def summarize_channel(image: np.ndarray, quantization_step: float) -> ChannelSummary:
    """Summarize an image whose gray levels are `quantization_step` apart."""
    binned = downsample_image(image, _BIN_SIZE)
    noise_std = max(estimate_noise_std(binned), quantization_step / 4)
    low, high, slope = tiles = np.empty(
        (3, *(-(-length // _TILE_SIZE) for length in binned.shape)), np.float32
    )
    _compute_tile_extrema(prepare_kernel_input(binned), _TILE_SIZE, tiles)
    background = np.quantile(low, 0.1) + 2 * noise_std
    signal = downsample_image(binned, BLOCK_SIZE // _BIN_SIZE) - np.float32(background)

    contrast = high - low
    peaks = high - background
    sorted_peaks = np.sort(peaks[contrast > 12 * noise_std])
    if len(sorted_peaks) == 0 or sorted_peaks[-1] <= 0:
        return ChannelSummary(signal, peaks, np.nan, np.nan)
    # Square-root weights make the median robust to both many faint spots and a little bright debris.
    weights = np.cumsum(np.sqrt(sorted_peaks.clip(min=0)))
    level = sorted_peaks[np.searchsorted(weights, weights[-1] / 2)]
    has_edge = contrast > max(30 * noise_std, level / 3)
    widths = _BIN_SIZE * contrast[has_edge] / np.maximum(slope[has_edge] - noise_std, noise_std)
    return ChannelSummary(
        signal, peaks, float(level), float(np.quantile(widths, 0.25)) if len(widths) >= 4 else np.nan
    )


def estimate_cell_brightness(channel: ChannelSummary, nuclear: ChannelSummary | None) -> float:
    """Estimate the brightness that is due to cells. Extensive debris would dominate ``channel.level``."""
    if nuclear is None:
        return channel.level
    if channel is nuclear:
        return 0.3 * channel.level  # treatments rarely brighten the nuclear stain severalfold
    peaks_at_nuclei = channel.peaks[nuclear.peaks > nuclear.level / 3]
    return (
        float(np.minimum(channel.level, np.quantile(peaks_at_nuclei, 2 / 3))) if len(peaks_at_nuclei) else 0.0
    )


def measure_stained_areas(channel: ChannelSummary) -> np.ndarray:
    """Return the area, in image pixels, of each stained object or clump of objects."""
    return measure_bright_regions(channel.signal, channel.level / 2.5)[0]


def measure_bright_regions(signal: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the area and length, in image pixels, of each connected region above `threshold`."""
    mask = signal > threshold
    if not mask.any():
        return np.zeros(0), np.zeros(0)
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    rows, columns = np.nonzero(mask)
    region_indices = labels[rows, columns] - 1
    areas = np.bincount(region_indices)
    variance = sum(
        np.bincount(region_indices, x**2) / areas - (np.bincount(region_indices, x) / areas) ** 2
        for x in (rows, columns)
    )
    return areas * BLOCK_SIZE**2, BLOCK_SIZE * np.sqrt(12 * np.maximum(variance, 0))


@kernel(fastmath=True)
def _compute_tile_extrema(image: np.ndarray, tile_size: int, tiles: np.ndarray) -> None:
    """Write the minimum, maximum and largest gradient magnitude of each tile."""
    height, width = image.shape
    low, high, slope = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(tiles.shape[1]):
        for x in range(width):
            low[x] = high[x] = image[row * tile_size, x]
            slope[x] = 0
        for y in range(row * tile_size, min((row + 1) * tile_size, height - 1)):
            current, right, below = image[y], image[y, 1:], image[y + 1]
            for x in range(width - 1):
                dx, dy = right[x] - current[x], below[x] - current[x]
                slope[x] = max(slope[x], dx * dx + dy * dy)
                low[x] = min(low[x], min(right[x], below[x]))
                high[x] = max(high[x], max(right[x], below[x]))
        for column in range(tiles.shape[2]):
            first = column * tile_size
            for x in range(first, min(first + tile_size, width)):
                low[first], high[first] = min(low[first], low[x]), max(high[first], high[x])
                slope[first] = max(slope[first], slope[x])
            tiles[0, row, column], tiles[1, row, column] = low[first], high[first]
            tiles[2, row, column] = np.sqrt(slope[first])
