"""Division of each object into rings and wedges around the pixel that is farthest from its edge."""

import numpy as np
from numpy import uintp

from platewise import Objects, kernel

from .._shared.geometry.distances import compute_squared_distances_ignoring_border

WEDGE_COUNT = 8

# Path lengths are fixed-point integers, so that they do not depend on the order of the steps.
_AXIAL_STEP = 1 << 32
_DIAGONAL_STEP = round(2**0.5 * _AXIAL_STEP)
_UNREACHED = 1 << 62


def divide_into_sectors(objects: Objects, *, bins: int, radius: int | None) -> np.ndarray:
    """Return each pixel's sector, ``ring * WEDGE_COUNT + wedge``.

    If `radius` is None, the rings span from the center to the edge. Otherwise they divide `radius`, and ring
    `bins` holds the pixels beyond it. Ring ``bins + 1`` holds the pixels that are not connected to the
    center.
    """
    squared_distances = compute_squared_distances_ignoring_border(objects)
    sizes = objects.boxes[:, 2:].astype(np.int64) - objects.boxes[:, :2] + 2
    sectors = np.empty(len(squared_distances), np.uint16)
    _assign_sectors(
        objects.runs,
        objects.run_offsets,
        objects.run_pixels,
        objects.boxes,
        squared_distances,
        bins,
        radius or 0,
        np.full(sizes.prod(axis=1).max(initial=0), _UNREACHED),
        np.empty(objects.area.max(initial=0), np.int64),
        np.empty(objects.shape[0] + 2, np.int64),
        sectors,
    )
    return sectors


@kernel
def _assign_sectors(
    runs: np.ndarray,
    run_offsets: np.ndarray,
    run_pixels: np.ndarray,
    boxes: np.ndarray,
    squared_distances: np.ndarray,
    bins: int,
    radius: int,
    path_grid: np.ndarray,
    lengths: np.ndarray,
    last_changed: np.ndarray,
    sectors: np.ndarray,
) -> None:
    """Fill `sectors`. `path_grid` holds one object's padded box, and is `_UNREACHED` between objects."""
    for i in range(len(boxes)):
        first, end = run_offsets[i], run_offsets[i + 1]
        top, left, stride = boxes[i, 0] - 1, boxes[i, 1] - 1, boxes[i, 3] - boxes[i, 1] + 2
        center, run = (
            run_pixels[first] + _find_last_maximum(squared_distances[run_pixels[first] : run_pixels[end]]),
            first,
        )
        while run_pixels[run + 1] <= center:
            run += 1
        center_y, center_x = runs[run, 0], runs[run, 1] + center - run_pixels[run]

        for x in range(runs[run, 1], runs[run, 2]):
            path_grid[(center_y - top) * stride + x - left] = abs(x - center_x) * _AXIAL_STEP
        for y in range(boxes[i, 2] - top + 1):
            last_changed[y] = 0 if y == center_y - top else -2
        _compute_path_lengths(runs[first:end], top, left, stride, path_grid, last_changed)

        offset = uintp(run_pixels[first])
        for run in range(first, end):
            dy, dx = runs[run, 0] - center_y, runs[run, 1] - center_x
            index, pixel = uintp((runs[run, 0] - top) * stride + runs[run, 1] - left), uintp(run_pixels[run])
            for k in range(uintp(runs[run, 2] - runs[run, 1])):
                x = dx + np.int64(k)
                sectors[pixel + k] = (dy > 0) + 2 * (x > 0) + 4 * (abs(dy) > abs(x))
                lengths[pixel + k - offset], path_grid[index + k] = path_grid[index + k], _UNREACHED
        for k in range(uintp(run_pixels[end]) - offset):  # a single long loop vectorizes
            length = lengths[k] / _AXIAL_STEP
            scale = radius if radius else length + np.sqrt(np.float64(squared_distances[offset + k])) + 0.001
            ring = int(min(length / scale * bins, bins)) if lengths[k] < _UNREACHED else bins + 1
            sectors[offset + k] += ring * WEDGE_COUNT


@kernel
def _find_last_maximum(values: np.ndarray) -> int:
    """Return the index of the last occurrence of the maximum."""
    maximum, last = 0, 0
    for k in range(len(values)):
        maximum = max(maximum, values[k])
    for k in range(len(values)):
        last = max(last, k if values[k] == maximum else 0)
    return last


@kernel
def _compute_path_lengths(
    runs: np.ndarray, top: int, left: int, stride: int, path_grid: np.ndarray, last_changed: np.ndarray
) -> None:
    """Compute the shortest 8-connected paths within an object, sweeping down and up until they converge.

    A run is updated from the preceding row only if that row has changed since the last update. Each vertical
    reversal of a path needs one more sweep.
    """
    sweep, last_change, one, two = 0, 0, uintp(1), uintp(2)
    while sweep <= last_change + 1:
        step = -1 if sweep & 1 else 1
        for k in range(len(runs)):
            run = k if step == 1 else len(runs) - 1 - k
            y, n = runs[run, 0] - top, uintp(runs[run, 2] - runs[run, 1])
            if last_changed[y - step] < sweep - 1:
                continue
            index = y * stride + runs[run, 1] - left
            current, previous = uintp(index), uintp(index - step * stride - 1)
            is_shorter, length = False, _UNREACHED
            for x in range(n):
                diagonal = min(path_grid[previous + x], path_grid[previous + x + two]) + _DIAGONAL_STEP
                old_length, via_previous = (
                    path_grid[current + x],
                    min(path_grid[previous + x + one] + _AXIAL_STEP, diagonal),
                )
                is_shorter |= via_previous < old_length
                path_grid[current + x] = length = min(length + _AXIAL_STEP, min(via_previous, old_length))
            if is_shorter:
                last_changed[y] = last_change = sweep
                for offset in range(two, n + one):
                    path_grid[current + n - offset] = length = min(
                        length + _AXIAL_STEP, path_grid[current + n - offset]
                    )
        sweep += 1
