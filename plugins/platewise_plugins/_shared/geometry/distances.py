"""The exact Euclidean distance from each object pixel to the nearest pixel outside its object."""

from weakref import WeakKeyDictionary

import numpy as np

from platewise import Objects, kernel

_MAX_SQUARED_DISTANCE = 2**31 - 1
_MAX_SEARCH_RADIUS = 200
"""Up to this distance, a SIMD search of all offsets is faster than the linear-time lower envelope."""
_BLOCK_SIZE = 512

_cache: WeakKeyDictionary[Objects, np.ndarray] = WeakKeyDictionary()


def compute_squared_distances(objects: Objects) -> np.ndarray:
    """Return each object pixel's squared distance to the outside. The image border counts as outside."""
    if objects not in _cache:
        distances = np.empty(objects.offsets[-1], np.int32)
        _compute_distance_transform(objects, np.arange(len(objects)), distances, border_distance=0)
        _cache[objects] = distances
    return _cache[objects]


def compute_squared_distances_ignoring_border(objects: Objects) -> np.ndarray:
    """Return the squared distances, ignoring the image border. Undefined if an object fills the image."""
    distances = compute_squared_distances(objects)
    if objects.touches_border.any():
        distances = distances.copy()
        _compute_distance_transform(
            objects, np.flatnonzero(objects.touches_border), distances, border_distance=sum(objects.shape)
        )
    return distances


def _compute_distance_transform(
    objects: Objects, object_indices: np.ndarray, distances: np.ndarray, *, border_distance: int
) -> None:
    """Compute each pixel's vertical distance g to the outside, then min((x - s)^2 + g(s)^2) over its run.

    Pixels outside the image count as `border_distance` pixels farther away than they are.
    """
    height, width = objects.shape
    runs, run_pixels = objects.runs, objects.run_pixels
    run_arrays = runs, objects.run_offsets, run_pixels, object_indices
    padded = np.zeros(len(distances) + 2 * _MAX_SEARCH_RADIUS, np.int32)
    vertical = padded[_MAX_SEARCH_RADIUS:]
    for step in (1, -1):
        _compute_vertical_distances(
            *run_arrays, height, border_distance, step, np.full((2, width), -2, np.int64), vertical
        )
    needs_envelope = np.zeros(len(runs), bool)
    _search_offsets(*run_arrays, width, border_distance, padded, distances, needs_envelope)
    stack = np.empty((2, width + 2), np.int64)
    _apply_lower_envelope(
        runs, run_pixels, np.flatnonzero(needs_envelope), width, border_distance, vertical, stack, distances
    )


@kernel
def _compute_vertical_distances(
    runs: np.ndarray,
    run_offsets: np.ndarray,
    run_pixels: np.ndarray,
    object_indices: np.ndarray,
    height: int,
    border_distance: int,
    step: int,
    column_state: np.ndarray,
    vertical: np.ndarray,
) -> None:
    """Write the distance to the outside above each pixel (step=1), or lower it to the one below (step=-1)."""
    for i in object_indices:
        for k in range(run_offsets[i + 1] - run_offsets[i]):
            run = run_offsets[i] + k if step == 1 else run_offsets[i + 1] - 1 - k
            row, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
            row_key = i * (height + 1) + row
            initial_length = 1 if 0 <= row - step < height else 1 + border_distance
            last_row_key, lengths = column_state[0, start:stop], column_state[1, start:stop]
            out = vertical[run_pixels[run] :]
            for x in range(len(lengths)):
                length = lengths[x] + 1 if last_row_key[x] == row_key - step else initial_length
                last_row_key[x], lengths[x] = row_key, length
                out[x] = length if step == 1 else min(out[x], length)


@kernel
def _search_offsets(
    runs: np.ndarray,
    run_offsets: np.ndarray,
    run_pixels: np.ndarray,
    object_indices: np.ndarray,
    width: int,
    border_distance: int,
    padded: np.ndarray,
    distances: np.ndarray,
    needs_envelope: np.ndarray,
) -> None:
    """Start from the nearest outside pixel along either axis, and test each offset that could be nearer.

    Blocks ignore run boundaries, because a pixel past the end of a run is never nearer than the end itself.
    That does not hold at an ignored image border. Such runs are marked in `needs_envelope`, as are runs whose
    distances may exceed `_MAX_SEARCH_RADIUS`.
    """
    for i in object_indices:
        for run in range(run_offsets[i], run_offsets[i + 1]):
            out, vertical = (
                distances[run_pixels[run] : run_pixels[run + 1]],
                padded[_MAX_SEARCH_RADIUS + run_pixels[run] :],
            )
            max_bound = 0
            for x in range(len(out)):
                bound = min(min(vertical[x], _MAX_SEARCH_RADIUS), min(x + 1, len(out) - x))
                out[x], max_bound = bound * bound, max(max_bound, bound)
            touches_border = border_distance > 0 and (runs[run, 1] == 0 or runs[run, 2] == width)
            needs_envelope[run] = touches_border or max_bound == _MAX_SEARCH_RADIUS

        end = run_pixels[run_offsets[i + 1]]
        for start in range(run_pixels[run_offsets[i]], end, _BLOCK_SIZE):
            out, block_max = distances[start : min(start + _BLOCK_SIZE, end)], 0
            for x in range(len(out)):
                block_max = max(block_max, out[x])
            for offset in range(1, int(np.sqrt(block_max - 1)) + 1):
                left, right = (
                    padded[_MAX_SEARCH_RADIUS + start - offset :],
                    padded[_MAX_SEARCH_RADIUS + start + offset :],
                )
                for x in range(len(out)):
                    g = min(min(left[x], right[x]), np.int32(_MAX_SEARCH_RADIUS))
                    out[x] = min(out[x], np.int32(g * g + offset * offset))


@kernel
def _apply_lower_envelope(
    runs: np.ndarray,
    run_pixels: np.ndarray,
    run_indices: np.ndarray,
    width: int,
    border_distance: int,
    vertical: np.ndarray,
    stack: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Compute the squared distances of the runs in `run_indices` in linear time.

    The result is x^2 plus the lower envelope of the lines g(s)^2 + s^2 - 2sx. Only positions s on the lower
    convex hull of the points (s, g(s)^2 + s^2) contribute to it.
    """
    positions, heights = stack[0], stack[1]
    for run in run_indices:
        first, length, top = run_pixels[run], runs[run, 2] - runs[run, 1], 0
        positions[0], heights[0] = -1, 1 + (border_distance * border_distance if runs[run, 1] == 0 else 0)
        for s in range(length + 1):
            g = vertical[first + s] if s < length else border_distance if runs[run, 2] == width else 0
            h = g * g + s * s
            while top > 0:
                delta_height, delta_position = (
                    heights[top] - heights[top - 1],
                    positions[top] - positions[top - 1],
                )
                if delta_height * (s - positions[top]) < (h - heights[top]) * delta_position:
                    break
                top -= 1
            top += 1
            positions[top], heights[top] = s, h
        k = 0
        for x in range(length):
            while k < top and heights[k + 1] - 2 * x * positions[k + 1] <= heights[k] - 2 * x * positions[k]:
                k += 1
            distances[first + x] = min(heights[k] - 2 * x * positions[k] + x * x, _MAX_SQUARED_DISTANCE)
