"""Morphological reconstructions of an image from all its erosions at once.

An ascending path leads from every pixel to a local maximum, and the pixels that lead to the same maximum form
a basin. A reconstruction clips each basin at one height, so one number per basin determines it. That height
is the largest value that any seed propagates over the saddles between basins. The per-pixel work is therefore
shared by all erosions.

The kernels operate on the flattened image, padded with NaN. Comparisons with NaN are false, so they need no
bounds tests. Of two equal pixels, the earlier one in raster order counts as higher.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uintp

import platewise

from .._shared.vectors import (
    allocate_aligned,
    compare_greater,
    count_bits,
    load_vector,
    pack_vector,
    select_max,
    select_min,
    store_vector,
)

PADDING = 2
"""The minimum width of the NaN padding, in pixels."""
LANES = 16
"""The SIMD width, for both erosion steps and the pixels of a row."""
_BAND_HEIGHT = 8
_RADIX = 2048


class Reconstructions(NamedTuple):
    """Reconstruction ``k`` at pixel ``p`` is ``min(image[p], heights[basins[p], k])``."""

    image: np.ndarray
    """Padded and flattened."""
    basins: np.ndarray
    heights: np.ndarray
    """(basins, steps), with the steps padded to a multiple of `LANES`."""


def get_padded_shape(height: int, width: int) -> tuple[int, int]:
    """Return the shape of the padded image, whose width is a multiple of `LANES`."""
    return height + 2 * PADDING, -(-(width + 2 * PADDING) // LANES) * LANES


def compute_reconstructions(image: np.ndarray, step_count: int) -> Reconstructions:
    """Clip the image at 0, and reconstruct it from 1 to `step_count` erosions by a cross, 4-connected."""
    height, width = image.shape
    padded = _allocate_nan_array(get_padded_shape(height, width))
    np.maximum(image, 0, out=padded[PADDING : PADDING + height, PADDING : PADDING + width])
    flat, stride = padded.ravel(), padded.shape[1]

    parents, basins = np.zeros((2, len(flat)), np.uint32)
    saddle_masks = np.zeros(len(flat), np.uint8)
    _link_ascending_paths(flat, stride, parents, saddle_masks)
    heights = allocate_aligned((_label_basins(parents, basins), step_count + -step_count % LANES), np.float32)
    result = Reconstructions(flat, basins, heights)
    _initialize_heights(result, stride, step_count)
    merges = _build_spanning_tree(result, stride, saddle_masks)
    _propagate_heights(merges, merges.view(np.float32), heights)
    return result


def _allocate_nan_array(shape: tuple[int, ...]) -> np.ndarray:
    image = allocate_aligned(shape, np.float32)
    image.fill(np.nan)
    return image


def _initialize_heights(result: Reconstructions, stride: int, step_count: int) -> None:
    """Set the heights of each basin to the maximum of each erosion within it."""
    eroded, next_eroded = _allocate_nan_array((2, len(result.image)))
    maxima = np.zeros(len(eroded) // 64 + 1, np.int64)
    _erode_and_find_maxima(result.image, stride, eroded, maxima.view(np.uint16))
    for step in range(step_count):
        _erode_and_find_maxima(eroded, stride, next_eroded, maxima.view(np.uint16))
        _apply_seeds(maxima, eroded, result.basins, result.heights, step)
        eroded, next_eroded = next_eroded, eroded


def _build_spanning_tree(result: Reconstructions, stride: int, saddle_masks: np.ndarray) -> np.ndarray:
    """Return the merges by decreasing level: a basin, the basin that it joins, and the level's bits."""
    pixels, basin_count = np.flatnonzero(saddle_masks != 0), len(result.heights)
    edges = np.empty((4 * len(pixels), 4), np.uint32)
    edges = edges[
        : _list_saddle_edges(pixels, result.image.view(np.uint32), stride, saddle_masks, result.basins, edges)
    ]
    sorted_edges = np.empty_like(edges)
    _sort_by_level(edges, np.zeros((3, _RADIX), np.uint32), sorted_edges)
    return edges[
        : _merge_basins(
            sorted_edges, np.arange(basin_count, dtype=np.uint32), np.ones(basin_count, np.uint32), edges
        )
    ]


@platewise.kernel(inline="always")
def _get_neighbors(image: np.ndarray, stride: int, p: int) -> tuple[float, ...]:
    """Return the eight neighbors of pixel `p`, clockwise from the left: four earlier, then four later."""
    above, below = p - stride, p + stride
    return (
        image[uintp(p - 1)], image[uintp(above - 1)], image[uintp(above)], image[uintp(above + 1)],
        image[uintp(p + 1)], image[uintp(below + 1)], image[uintp(below)], image[uintp(below - 1)],
    )  # fmt: skip


@platewise.kernel
def _link_ascending_paths(
    image: np.ndarray, stride: int, parents: np.ndarray, saddle_masks: np.ndarray
) -> None:
    """Set each pixel's parent to a higher 4-neighbor, to itself at a maximum, or to 0 if its value is 0.

    A pixel is a saddle if its higher neighbors form several connected components within its 8-neighborhood.
    Its entry in `saddle_masks` then has a bit for one neighbor in each component: left, up, right or down.
    """
    for p in range(stride + 1, len(image) - stride - 1):
        center, neighbors = image[uintp(p)], _get_neighbors(image, stride, p)
        left, up, right, down = (
            neighbors[0] >= center,
            neighbors[2] >= center,
            neighbors[4] > center,
            neighbors[6] > center,
        )
        step = -stride if up else -1 if left else stride if down else 1 if right else 0
        mask = np.uint8(
            (left & ~(down & (neighbors[7] > center)))
            | (up & ~(left & (neighbors[1] >= center))) << 1
            | (right & ~(up & (neighbors[3] >= center))) << 2
            | (down & ~(right & (neighbors[5] > center))) << 3
        )
        parents[uintp(p)] = p + step if center > 0 else 0
        saddle_masks[uintp(p)] = mask if (center > 0) & (mask & (mask - 1) != 0) else 0


@platewise.kernel
def _label_basins(parents: np.ndarray, basins: np.ndarray) -> int:
    """Label each pixel with the index of its maximum by pointer jumping, and return the number of basins."""
    count = 0
    for p in range(len(parents)):
        basins[p] = count
        count += parents[p] == p
    has_changed = True
    while has_changed:
        has_changed = False
        for p in range(len(parents) - 1, -1, -1):
            parents[uintp(p)] = parents[parents[uintp(p)]]
        for p in range(len(parents)):
            grandparent = parents[parents[p]]
            parents[p] = grandparent
            has_changed |= parents[grandparent] != grandparent
    for p in range(len(parents)):
        basins[p] = basins[parents[p]]
    return count


@platewise.kernel
def _erode_and_find_maxima(image: np.ndarray, stride: int, eroded: np.ndarray, maxima: np.ndarray) -> None:
    """Erode by a cross, and set a bit in `maxima` for each local maximum of `image`.

    Only the local maxima of an erosion matter as seeds. Next to the padding, some other pixels are marked
    too. Each row of a band is loaded once.
    """
    end = len(image) - PADDING * stride
    for band in range(PADDING * stride, end, _BAND_HEIGHT * stride):
        for first in range(band, band + stride, LANES):
            left, up, right = _load_row_neighbors(image, first - stride)
            above = select_max(left, select_max(right, up))
            left, center, right = _load_row_neighbors(image, first)
            for p in range(first, min(first + _BAND_HEIGHT * stride, end), stride):
                next_left, down, next_right = _load_row_neighbors(image, p + stride)
                store_vector(
                    eroded, p, select_min(left, select_min(right, select_min(up, select_min(down, center))))
                )
                earlier_max = select_max(above, select_max(left, 0))
                later_max = select_max(select_max(next_left, select_max(next_right, down)), right)
                maxima[uintp(p) // uintp(LANES)] = compare_greater(center, earlier_max) & ~compare_greater(
                    later_max, center
                )
                above = select_max(left, select_max(right, center))
                up, left, center, right = center, next_left, down, next_right


@platewise.kernel(inline="always")
def _load_row_neighbors(image: np.ndarray, p: int) -> tuple[Any, Any, Any]:
    return load_vector(image, p - 1, LANES), load_vector(image, p, LANES), load_vector(image, p + 1, LANES)


@platewise.kernel
def _apply_seeds(
    seeds: np.ndarray, eroded: np.ndarray, basins: np.ndarray, heights: np.ndarray, step: int
) -> None:
    """Raise the height of each basin to the value of its seeds. `seeds` has one bit per pixel."""
    for word in range(len(seeds)):
        bits = seeds[word]
        while bits:
            p = uintp(64 * word + count_bits(~bits & (bits - 1)))
            heights[basins[p], step] = max(heights[basins[p], step], eroded[p])
            bits &= bits - 1


@platewise.kernel
def _list_saddle_edges(
    pixels: np.ndarray,
    bits: np.ndarray,
    stride: int,
    saddle_masks: np.ndarray,
    basins: np.ndarray,
    edges: np.ndarray,
) -> int:
    """List both basins and the level's bits of each saddle edge without branching. Return the count."""
    count = 0
    for p in pixels:
        basin, level, mask = basins[uintp(p)], bits[uintp(p)], saddle_masks[uintp(p)]
        for bit, step in enumerate((-1, -stride, 1, stride)):
            neighbor_basin = basins[uintp(p + step)]
            store_vector(edges, 4 * count, pack_vector((basin, neighbor_basin, level, level)))
            count += (mask >> bit) & (neighbor_basin != basin)
    return count


@platewise.kernel
def _sort_by_level(edges: np.ndarray, starts: np.ndarray, sorted_edges: np.ndarray) -> None:
    """Radix-sort `edges`, which are overwritten. Positive floats sort in the same order as their bits."""
    for i in range(len(edges)):
        for digit in range(3):
            starts[digit, uintp(edges[i, 2] >> 11 * digit & _RADIX - 1)] += 1
    for digit in range(3):
        total = 0
        for value in range(_RADIX):
            starts[digit, value], total = total, total + starts[digit, value]
        for i in range(len(edges)):
            bucket = uintp(edges[i, 2] >> 11 * digit & _RADIX - 1)
            store_vector(sorted_edges, 4 * starts[digit, bucket], load_vector(edges, 4 * i, 4))
            starts[digit, bucket] += 1
        edges, sorted_edges = sorted_edges, edges


@platewise.kernel
def _merge_basins(edges: np.ndarray, parents: np.ndarray, sizes: np.ndarray, merges: np.ndarray) -> int:
    """Run Kruskal's algorithm from the highest edge down, and return the number of merges."""
    merge_count = 0
    for i in range(len(edges) - 1, -1, -1):
        first, second = _find_root(parents, edges[i, 0]), _find_root(parents, edges[i, 1])
        if first != second:
            small, large = (second, first) if sizes[first] > sizes[second] else (first, second)
            parents[small] = large
            sizes[large] += sizes[small]
            merges[merge_count, 0], merges[merge_count, 1], merges[merge_count, 2] = small, large, edges[i, 2]
            merge_count += 1
    return merge_count


@platewise.kernel(inline="always")
def _find_root(parents: np.ndarray, basin: int) -> int:
    while parents[basin] != basin:
        parents[basin] = parents[parents[basin]]
        basin = parents[basin]
    return basin


@platewise.kernel
def _propagate_heights(merges: np.ndarray, levels: np.ndarray, heights: np.ndarray) -> None:
    """Propagate the seed heights up and down the merge tree, clipping them to the level of each merge."""
    step_count = heights.shape[1]
    for k in range(0, step_count, LANES):
        for i in range(len(merges)):
            _propagate_height(
                heights, merges[i, 0] * step_count + k, merges[i, 1] * step_count + k, levels[i, 2]
            )
        for i in range(len(merges) - 1, -1, -1):
            _propagate_height(
                heights,
                merges[uintp(i), 1] * step_count + k,
                merges[uintp(i), 0] * step_count + k,
                levels[uintp(i), 2],
            )


@platewise.kernel(inline="always")
def _propagate_height(heights: np.ndarray, source: int, target: int, level: float) -> None:
    clipped = select_min(load_vector(heights, source, LANES), level)
    store_vector(heights, target, select_max(load_vector(heights, target, LANES), clipped))
