"""The intensity features of a compartment."""

from collections.abc import Sequence

import numpy as np

from platewise import Objects, kernel

from .quantiles import compute_quantiles


@np.errstate(divide="ignore", invalid="ignore")
def measure_intensity(objects: Objects, channels: Sequence[np.ndarray]) -> np.ndarray:
    """Return (objects, columns): the centroid's x and y, then `CHANNEL_FEATURES` for each channel.

    `channels` holds the per-pixel values of each channel.
    """
    object_count, offsets = len(objects), objects.offsets
    edge_indices = np.flatnonzero(objects.on_edge)
    edge_offsets = np.searchsorted(edge_indices, offsets)
    box_origin = objects.boxes[:, :2].T
    positions = np.empty((2, offsets[-1]), np.float32)
    _compute_box_positions(objects.runs, objects.run_offsets, objects.run_pixels, objects.boxes, positions)

    columns = [objects.centroids[:, ::-1].T]
    for values in channels:
        minima, maxima = np.minimum.reduceat(values, offsets[:-1]), np.maximum.reduceat(values, offsets[:-1])
        statistics, edge_statistics = np.empty((3, object_count)), np.empty((5, object_count))
        weighted_sums, max_indices = np.empty((2, object_count)), np.empty(object_count, np.int64)
        _compute_statistics(values, offsets, positions, maxima, statistics, weighted_sums, max_indices)
        _, mean, std = statistics
        # The quartiles of any distribution lie within two standard deviations of the mean.
        *quartiles, mad = compute_quantiles(
            values, offsets, np.maximum(minima, mean - 3 * std), np.minimum(maxima, mean + 3 * std)
        )
        _compute_edge_statistics(values, edge_indices, edge_offsets, edge_statistics)

        mass_y, mass_x = mass = np.where(
            statistics[0] != 0, box_origin + weighted_sums / statistics[0], np.nan
        )
        peak_y, peak_x = box_origin + positions[:, max_indices]
        displacement = np.hypot(*(mass - objects.centroids.T))
        columns += [minima, *quartiles, maxima, mad, statistics, edge_statistics]
        columns += [displacement, mass_x, mass_y, 0 * mass_x, peak_x, peak_y, 0 * peak_x]
    return np.vstack(columns).T


@kernel
def _compute_box_positions(
    runs: np.ndarray,
    run_offsets: np.ndarray,
    run_pixels: np.ndarray,
    boxes: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Write each pixel's row and column relative to the bounding box of its object."""
    for i in range(len(boxes)):
        for run in range(run_offsets[i], run_offsets[i + 1]):
            rows, columns = positions[0, run_pixels[run] :], positions[1, run_pixels[run] :]
            row, start = runs[run, 0] - boxes[i, 0], runs[run, 1] - boxes[i, 1]
            for x in range(runs[run, 2] - runs[run, 1]):
                rows[x], columns[x] = row, start + x


@kernel(fastmath={"reassoc", "contract"})
def _compute_statistics(
    values: np.ndarray,
    offsets: np.ndarray,
    positions: np.ndarray,
    maxima: np.ndarray,
    statistics: np.ndarray,
    weighted_sums: np.ndarray,
    max_indices: np.ndarray,
) -> None:
    """Write the sum, mean and standard deviation, the first moments, and the index of the first maximum."""
    for i in range(len(maxima)):
        start, stop = offsets[i], offsets[i + 1]
        pixels, rows, columns = values[start:stop], positions[0, start:stop], positions[1, start:stop]
        total, row_moment, column_moment, squares, max_index = 0.0, 0.0, 0.0, 0.0, len(pixels) - 1
        maximum = maxima[i]
        for k in range(len(pixels)):
            value = np.float64(pixels[k])
            total += value
            row_moment += value * rows[k]
            column_moment += value * columns[k]
            max_index = min(max_index, k if pixels[k] == maximum else len(pixels))
        mean = total / len(pixels)
        for k in range(len(pixels)):
            squares += (pixels[k] - mean) * (pixels[k] - mean)
        statistics[0, i], statistics[1, i], statistics[2, i] = total, mean, np.sqrt(squares / len(pixels))
        weighted_sums[0, i], weighted_sums[1, i], max_indices[i] = (
            row_moment,
            column_moment,
            start + max_index,
        )


@kernel
def _compute_edge_statistics(
    values: np.ndarray, edge_indices: np.ndarray, offsets: np.ndarray, statistics: np.ndarray
) -> None:
    """Write the sum, mean, standard deviation, minimum and maximum of the edge pixels. NaN if undefined."""
    for i in range(len(offsets) - 1):
        indices = edge_indices[offsets[i] : offsets[i + 1]]
        total, squares = 0.0, 0.0
        minimum = maximum = values[indices[0]] if len(indices) else np.nan
        for index in indices:
            total += values[index]
            minimum, maximum = min(minimum, values[index]), max(maximum, values[index])
        mean = total / len(indices)
        for index in indices:
            squares += (values[index] - mean) * (values[index] - mean)
        statistics[0, i], statistics[1, i], statistics[2, i] = total, mean, np.sqrt(squares / len(indices))
        statistics[3, i], statistics[4, i] = minimum, maximum
