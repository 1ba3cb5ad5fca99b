"""The shape features that need a loop over runs, pixels or hull vertices."""

import numpy as np

from platewise import Objects, kernel

from .._shared.geometry.distances import compute_squared_distances
from .._shared.geometry.hull import Hulls

_STEP_LENGTHS = np.zeros((5, 5))
"""An outline pixel's contribution to the perimeter, indexed by its axial and diagonal outline neighbors."""
_STEP_LENGTHS[2:4, 0:3] = 1
_STEP_LENGTHS[0, 2] = _STEP_LENGTHS[1, 3] = np.sqrt(2)
_STEP_LENGTHS[1, 1:3] = (1 + np.sqrt(2)) / 2


def compute_perimeters(objects: Objects) -> np.ndarray:
    """Return the length of the contour through the centers of the pixels with a 4-neighbor outside."""
    outline = np.flatnonzero(compute_squared_distances(objects) == 1)
    rows, starts, _ = objects.runs.T.astype(np.int64)
    stride = objects.shape[1] + 2
    lengths = np.zeros(len(objects))
    mask = np.zeros((objects.shape[0] + 2) * stride, np.uint8)
    shifts = (rows + 1) * stride + starts + 1 - objects.run_pixels[:-1]
    indices = outline + np.repeat(shifts, np.diff(np.searchsorted(outline, objects.run_pixels)))
    _sum_step_lengths(
        indices, np.searchsorted(outline, objects.offsets), stride, _STEP_LENGTHS, mask, lengths
    )
    return lengths


@kernel
def _sum_step_lengths(
    indices: np.ndarray,
    offsets: np.ndarray,
    stride: int,
    step_lengths: np.ndarray,
    mask: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Set each outline in the padded `mask`, sum the step lengths of its pixels, and clear it again."""
    for i in range(len(lengths)):
        outline = indices[offsets[i] : offsets[i + 1]]
        for index in outline:
            mask[index] = 1
        for index in outline:
            up, down = index - stride, index + stride
            axial = mask[up] + mask[down] + mask[index - 1] + mask[index + 1]
            diagonal = mask[up - 1] + mask[up + 1] + mask[down - 1] + mask[down + 1]
            lengths[i] += step_lengths[axial, diagonal]
        for index in outline:
            mask[index] = 0


def compute_euler_numbers(objects: Objects) -> np.ndarray:
    """Return 8-connected components minus holes, which equals runs minus pairs of adjacent runs."""
    rows, starts, stops = objects.runs.T
    run_counts = np.diff(objects.run_offsets)
    stride = objects.shape[1] + 1
    row_keys = (np.repeat(np.arange(len(objects)), run_counts) * (objects.shape[0] + 1) + rows) * stride
    starts, stops = row_keys + starts, row_keys + stops
    adjacent_counts = np.searchsorted(starts, stops + stride, "right") - np.searchsorted(
        stops, starts + stride
    )
    return run_counts - np.add.reduceat(adjacent_counts, objects.run_offsets[:-1])


def compute_radii(objects: Objects) -> np.ndarray:
    """Return (3, objects): the maximum, mean and median distance from a pixel to the outside."""
    squared_distances = compute_squared_distances(objects)
    maxima = np.maximum.reduceat(squared_distances, objects.offsets[:-1])
    result = np.empty((3, len(objects)))
    _summarize_distances(
        squared_distances, objects.offsets, maxima, np.zeros(maxima.max(initial=0) + 1, np.int64), result
    )
    return result


@kernel
def _summarize_distances(
    squared_distances: np.ndarray,
    offsets: np.ndarray,
    maxima: np.ndarray,
    counts: np.ndarray,
    result: np.ndarray,
) -> None:
    """Compute the statistics from a histogram. Squared distances are integers no larger than the area."""
    for i in range(len(maxima)):
        values = squared_distances[offsets[i] : offsets[i + 1]]
        for k in range(len(values)):
            counts[np.uint32(values[k])] += 1
        total, lower, upper, cumulative_count = 0.0, 0.0, 0.0, 0
        for value in range(1, maxima[i] + 1):
            radius = np.sqrt(value)
            if cumulative_count <= (len(values) - 1) // 2:
                lower = radius
            if cumulative_count <= len(values) // 2:
                upper = radius
            total += counts[value] * radius
            cumulative_count += counts[value]
            counts[value] = 0
        result[0, i], result[1, i], result[2, i] = (
            np.sqrt(maxima[i]),
            total / len(values),
            (lower + upper) / 2,
        )


def compute_feret_diameters(hulls: Hulls) -> np.ndarray:
    """Return (2, objects): the minimum and maximum width of each hull."""
    squared_diameters = np.zeros((2, len(hulls.offsets) - 1))
    _compute_squared_diameters(*hulls, squared_diameters)
    return np.sqrt(squared_diameters)


@kernel
def _compute_squared_diameters(
    vertices: np.ndarray, offsets: np.ndarray, squared_diameters: np.ndarray
) -> None:
    """Test every edge against every vertex, which is cheap because a hull on a grid has few vertices."""
    for i in range(len(offsets) - 1):
        first, end = offsets[i], offsets[i + 1]
        minimum, maximum = np.inf if end - first > 2 else 0.0, 0
        for a in range(first, end):
            b = a + 1 if a + 1 < end else first
            side_y, side_x = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1]
            cross = 0
            for c in range(first, end):
                y, x = vertices[c, 0] - vertices[a, 0], vertices[c, 1] - vertices[a, 1]
                cross = max(cross, side_y * x - side_x * y)
                maximum = max(maximum, y * y + x * x)
            if cross > 0:
                minimum = min(minimum, float(cross) * cross / (side_y * side_y + side_x * side_x))
        squared_diameters[0, i], squared_diameters[1, i] = minimum, maximum


def compute_convex_areas(hulls: Hulls) -> np.ndarray:
    """Count the pixel centers in or on the convex hull of the midpoints of each object's pixel sides.

    That hull is the hull of the centers with each edge moved outward by half a pixel, along the axis nearer
    its normal. Pick's theorem counts the centers in or on the smaller hull. An edge that repeats a step of m
    pixels adds m // 2 centers per step.
    """
    first, last = hulls.offsets[:-1], hulls.offsets[1:] - 1
    vertices = hulls.vertices[: hulls.offsets[-1]]
    next_indices = np.arange(1, len(vertices) + 1)
    next_indices[last] = first
    (y, x), (dy, dx) = vertices.T, (vertices[next_indices] - vertices).T
    step_counts = np.gcd(dy, dx)
    added_counts = step_counts * (np.maximum(abs(dy), abs(dx)) // np.maximum(2 * step_counts, 1))
    areas: np.ndarray = np.add.reduceat(y * dx - x * dy + step_counts + 2 * added_counts, first) // 2 + 1
    return areas
