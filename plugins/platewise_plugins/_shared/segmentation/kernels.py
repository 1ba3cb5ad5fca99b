"""Compiled pixel loops for segmentation."""

import numpy as np
from numpy import uintp

from platewise import kernel

BARRIER_COST = 255
"""The cost of a pixel that `flood_labels` labels only within `min_distance` of a seed."""
_PRIORITY_COUNT = 1024


@kernel
def fill_holes(labels: np.ndarray) -> None:
    """Fill, in place, each 4-connected background region whose rows all have one label at both ends."""
    height, width = labels.shape
    run_count = height
    for y in range(height):
        row, shifted = labels[y], labels[y, 1:]
        for x in range(width - 1):
            run_count += (row[x] != 0) & (shifted[x] == 0)
    runs = np.empty((run_count, 5), np.int64)  # row, start, stop, parent, enclosing label or 0
    run_count = run_above = 0
    for y in range(height):
        row, first_run, x = labels[y], run_count, 0
        while x < width:
            start = x
            while x < width and row[uintp(x)] == 0:
                x += 1
            if x > start:
                is_enclosed = 0 < y < height - 1 and start > 0 and x < width and row[start - 1] == row[x]
                runs[run_count, 0], runs[run_count, 1], runs[run_count, 2] = y, start, x
                runs[run_count, 3], runs[run_count, 4] = run_count, row[x] if is_enclosed else 0
                while run_above < first_run and runs[run_above, 2] <= start:
                    run_above += 1
                adjacent_run = run_above
                while adjacent_run < first_run and runs[adjacent_run, 1] < x:
                    run = adjacent_run
                    while run != run_count:  # union-find: the new run becomes the root of each adjacent run
                        runs[run_count, 4] *= runs[run_count, 4] == runs[run, 4]
                        parent, runs[run, 3] = runs[run, 3], run_count
                        run = run_count if parent == run else parent
                    adjacent_run += 1
                run_count += 1
            x += 1
        run_above = first_run
    for run in range(run_count - 1, -1, -1):
        runs[run, 4] = runs[runs[run, 3], 4]
        for x in range(runs[run, 1], runs[run, 2] if runs[run, 4] else 0):
            labels[runs[run, 0], x] = runs[run, 4]


@kernel
def compute_distances(mask: np.ndarray, pixels: np.ndarray, max_distance: int, result: np.ndarray) -> None:
    """Write the Euclidean distance from each flat index in `pixels` to the background, capped at a limit."""
    height, width = mask.shape
    vertical = np.empty((height, width), np.int16)
    nearest, one, cap = np.full(width, max_distance, np.int16), np.int16(1), np.int16(max_distance)
    for y in range(height):
        row, foreground = vertical[y], mask[y]
        for x in range(width):
            nearest[x] = row[x] = min(np.int16(nearest[x] + one), cap) if foreground[x] else np.int16(0)
    for y in range(height - 2, -1, -1):
        row = vertical[y]
        for x in range(width):
            nearest[x] = row[x] = min(row[x], np.int16(nearest[x] + one))
    for i in range(len(pixels)):
        y = pixels[i] // width
        x = pixels[i] - y * width
        row = vertical[y]
        min_squared, dx = np.int64(row[x]) ** 2, 1
        while dx * dx < min_squared:
            dy = np.int64(min(row[uintp(max(x - dx, 0))], row[uintp(min(x + dx, width - 1))]))
            min_squared = min(min_squared, dy * dy + dx * dx)
            dx += 1
        result[i] = np.sqrt(min_squared)


@kernel
def label_basins(
    elevation: np.ndarray, index_image: np.ndarray, pixels: np.ndarray, basins: np.ndarray
) -> int:
    """Write to `basins` the local maximum that steepest ascent reaches from each flat index in `pixels`.

    Return the number of maxima, which are numbered from 0. `index_image` holds each pixel's index in
    `pixels`, and -1 elsewhere. Of two pixels with equal `elevation`, the later one counts as higher.
    """
    height, width = elevation.shape
    successors = np.empty(len(pixels), np.int32)
    basin_count = 0
    for i in range(len(pixels)):
        y = pixels[i] // width
        x = pixels[i] - y * width
        best, max_slope, center = i, 0.0, elevation[y, x]
        for v in range(max(y - 1, 0), min(y + 2, height)):
            for u in range(max(x - 1, 0), min(x + 2, width)):
                rise = elevation[uintp(v), uintp(u)] - center
                if rise >= 0:
                    neighbor = index_image[uintp(v), uintp(u)]
                    slope = rise * (1.0 if v == y or u == x else 0.7071)
                    if neighbor >= 0 and (slope > max_slope or (slope == max_slope and neighbor > best)):
                        best, max_slope = neighbor, slope
        successors[i] = best
        basins[i] = basin_count if best == i else -1
        basin_count += best == i
    for i in range(len(pixels)):
        root = current = i
        while basins[root] < 0:
            root = successors[root]
        while basins[current] < 0:
            basins[current] = basins[root]
            current = successors[current]
    return basin_count


@kernel
def sample_outlines(
    labels: np.ndarray,
    image: np.ndarray,
    pixels: np.ndarray,
    near_offset: int,
    far_offset: int,
    sums: np.ndarray,
) -> None:
    """Sample `image` across the outline between each object and the background.

    The three rows of the object's column in `sums` accumulate the sample count, the decrease from
    `near_offset` pixels inside to `near_offset` pixels outside, and the value `far_offset` pixels outside.
    """
    height, width = labels.shape
    flat = labels.ravel()
    for pixel in pixels:
        in_bounds = width <= pixel < len(flat) - width
        if in_bounds and flat[pixel - width] and flat[pixel + width] and flat[pixel - 1] and flat[pixel + 1]:
            continue
        y = pixel // width
        x = pixel - y * width
        for side in range(4):
            dy, dx = (side == 3) - (side == 0), (side == 2) - (side == 1)
            v, u = y + far_offset * dy, x + far_offset * dx
            if 0 <= v < height and 0 <= u < width and labels[y + dy, x + dx] == labels[v, u] == 0:
                inner_y, inner_x = y - (near_offset - 1) * dy, x - (near_offset - 1) * dx
                inner_value = image[min(max(inner_y, 0), height - 1), min(max(inner_x, 0), width - 1)]
                sums[0, labels[y, x] - 1] += 1
                sums[1, labels[y, x] - 1] += inner_value - image[y + near_offset * dy, x + near_offset * dx]
                sums[2, labels[y, x] - 1] += image[v, u]


def flood_labels(
    seeds: np.ndarray, cost: np.ndarray, distance_cost: float, min_distance: float, max_distance: float
) -> np.ndarray:
    """Return the label image `seeds` grown in order of increasing cost.

    Parameters
    ----------
    seeds
        The initial labels, with 0 for the background.
    cost
        The uint8 cost of each pixel. Growth stops at `BARRIER_COST`.
    distance_cost
        The additional cost per pixel of distance from the seed's outline.
    min_distance
        Up to this distance from a seed, pixels have no cost and barriers are ignored.
    max_distance
        Beyond this distance from a seed, no pixel with a cost below `BARRIER_COST` is labeled.
    """
    padded = np.zeros((seeds.shape[0] + 2, seeds.shape[1] + 2), np.int32)
    queue = np.empty((seeds.size + _PRIORITY_COUNT, 4), np.int32)
    labels = np.empty(seeds.shape, np.int32)
    parameters = float(distance_cost), float(min_distance), float(max_distance)
    _flood_labels(seeds, cost, *parameters, padded, queue, np.arange(_PRIORITY_COUNT), labels)
    return labels


@kernel
def _flood_labels(
    seeds: np.ndarray,
    cost: np.ndarray,
    distance_cost: float,
    min_distance: float,
    max_distance: float,
    padded: np.ndarray,
    queue: np.ndarray,
    tails: np.ndarray,
    labels: np.ndarray,
) -> None:
    # `padded` holds a pixel's label, or the complement of its cost while it is unlabeled; the padding is 0.
    # `queue` holds one linked list per priority, whose head is that row. An entry is the next entry, a pixel,
    # and its row and column offsets from the seed. Entries are allocated in order, which keeps access local.
    height, width = seeds.shape
    for y in range(height):
        for x in range(width):
            padded[y + 1, x + 1] = seeds[y, x] if seeds[y, x] > 0 else ~np.int32(cost[y, x])
    state, stride, count = padded.ravel(), width + 2, _PRIORITY_COUNT
    for priority in range(_PRIORITY_COUNT):
        queue[priority, 0] = 0
    for p in range(uintp(stride), uintp(len(state) - stride)):
        if state[p] > 0 and _get_unlabeled_sides(state, np.int64(p), stride):
            queue[tails[0], 0], tails[0] = count, count
            queue[count, 0], queue[count, 1], queue[count, 2], queue[count, 3] = 0, p, 0, 0
            count += 1
    for priority in range(_PRIORITY_COUNT):
        entry = uintp(queue[priority, 0])
        while entry:
            pixel, rows, columns = queue[entry, 1], queue[entry, 2], queue[entry, 3]
            label, sides = state[uintp(pixel)], _get_unlabeled_sides(state, np.int64(pixel), stride)
            while sides:
                side = sides & -sides
                sides -= side
                down, right = (side >> 3) - (side & 1), (side >> 2 & 1) - (side >> 1 & 1)
                q, dy, dx = uintp(pixel + down * stride + right), rows + down, columns + right
                distance, pixel_cost = np.sqrt(np.float32(dy * dy + dx * dx)), ~state[q]
                if distance <= (max_distance if pixel_cost < BARRIER_COST else min_distance):
                    total_cost = 0 if distance <= min_distance else int(pixel_cost + distance_cost * distance)
                    bucket = uintp(min(max(total_cost, priority), _PRIORITY_COUNT - 1))
                    new = uintp(count)
                    state[q], queue[uintp(tails[bucket]), 0], tails[bucket] = label, count, count
                    queue[new, 0], queue[new, 1], queue[new, 2], queue[new, 3] = 0, q, dy, dx
                    count += 1
            entry = uintp(queue[entry, 0])
    for y in range(height):
        for x in range(width):
            labels[y, x] = max(padded[y + 1, x + 1], 0)


@kernel(inline="always")
def _get_unlabeled_sides(state: np.ndarray, pixel: np.int64, stride: int) -> int:
    """Return a bit mask of the unlabeled neighbors: up, left, right and down, from the lowest bit."""
    up, left, right, down = (
        state[uintp(pixel - stride)],
        state[uintp(pixel - 1)],
        state[uintp(pixel + 1)],
        state[uintp(pixel + stride)],
    )
    sides: int = (up < 0) | (left < 0) << 1 | (right < 0) << 2 | (down < 0) << 3
    return sides
