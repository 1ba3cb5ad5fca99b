"""Splitting of a mask into objects, by watershed oversegmentation and subsequent region merging."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..filters import smooth_image
from .kernels import compute_distances, label_basins

_INTENSITY_WEIGHT = 0.35
"""In the elevation map, an object's full intensity equals this many diameters of distance from the edge."""
_ELEVATION_SIGMA = 1 / 24
"""In diameters."""


class RegionStatistics(NamedTuple):
    """Statistics of regions, or of the boundaries between them, that can be combined when regions merge."""

    sums: np.ndarray
    """Sums over the pixels, along axis 0: of 1, the intensity and, for regions, y, x, yy, xx and xy."""
    radius: np.ndarray
    """The largest distance to the background, in pixels."""


type SplitClassifier = Callable[[RegionStatistics, RegionStatistics, float], np.ndarray]
"""Returns the log odds that each boundary separates two objects, from its sides, itself and the diameter."""


def split_mask(
    mask: np.ndarray,
    pixels: np.ndarray,
    intensities: np.ndarray,
    local_maxima: np.ndarray,
    diameter: float,
    classify: SplitClassifier,
) -> tuple[np.ndarray, np.ndarray]:
    """Split a foreground mask into objects.

    Parameters
    ----------
    mask
        The boolean foreground.
    pixels
        The flat indices of the foreground, in raster order.
    intensities
        The positive intensity of each entry of `pixels`.
    local_maxima
        The intensity of the nearest object, for each entry of `pixels`.
    diameter
        The diameter of a typical object, in pixels.
    classify
        Decides which adjacent regions are merged.

    Returns
    -------
    numpy.ndarray
        The object index, from 0, of each entry of `pixels`.
    numpy.ndarray
        The index of each object's connected component.
    """
    height, width = mask.shape
    distances = np.empty(len(pixels), np.float32)
    compute_distances(mask, pixels, int(2 * diameter), distances)
    elevation = np.zeros(mask.shape, np.float32)
    relative_intensities = np.minimum(intensities / local_maxima, 1.5)
    elevation.ravel()[pixels] = distances + _INTENSITY_WEIGHT * diameter * relative_intensities
    elevation = smooth_image(elevation, max(_ELEVATION_SIGMA * diameter, 0.7))
    index_image = np.full(mask.shape, -1, np.int32)
    index_image.ravel()[pixels] = np.arange(len(pixels))
    basins = np.empty(len(pixels), np.intp)
    basin_count = label_basins(elevation, index_image, pixels, basins)

    rows = pixels // width
    columns = pixels - rows * width
    pairs_by_direction = []
    for offsets in (columns < width - 1, (rows < height - 1) * width):
        neighbors = index_image.ravel()[pixels + offsets]
        on_boundary = np.flatnonzero((neighbors >= 0) & (basins[neighbors] != basins))
        pairs_by_direction.append([on_boundary, neighbors[on_boundary]])
    pairs = np.hstack(pairs_by_direction)
    boundary_sums = np.array([np.ones(pairs.shape[1]), intensities[pairs].mean(0)])
    boundaries = RegionStatistics(boundary_sums, distances[pairs].max(0))
    y, x = rows.astype(float), columns.astype(float)
    regions = _pool_statistics(basins, basin_count, [None, intensities, y, x, y * y, x * x, x * y], distances)
    object_indices = _merge_regions(regions, boundaries, basins[pairs], diameter, classify)
    adjacency = coo_array(
        (np.ones(pairs.shape[1]), tuple(object_indices[basins[pairs]])), shape=[object_indices.max() + 1] * 2
    )
    return object_indices[basins], connected_components(adjacency, directed=False)[1]


def compare_intensities(
    sides: RegionStatistics, boundaries: RegionStatistics
) -> tuple[np.ndarray, np.ndarray]:
    """Return each boundary's mean intensity relative to its dimmer side, and the log ratio of its sides."""
    dimmer, brighter = np.sort(sides.sums[1] / sides.sums[0], axis=0)
    return boundaries.sums[1] / boundaries.sums[0] / dimmer, np.log(brighter / dimmer)


def compute_ellipse_error(sums: np.ndarray) -> np.ndarray:
    """Return the log ratio of the area of the ellipse with a region's moments to the region's area.

    The result is 0 for an ellipse. `sums` has the layout of `RegionStatistics.sums`.
    """
    y, x, yy, xx, xy = sums[2:] / sums[0]
    determinant = (yy - y * y + 1 / 12) * (xx - x * x + 1 / 12) - (xy - x * y) ** 2
    error: np.ndarray = np.log(4 * np.pi * np.sqrt(determinant) / sums[0])
    return error


def _pool_statistics(
    groups: np.ndarray, group_count: int, sums: Iterable[np.ndarray | None], radius: np.ndarray
) -> RegionStatistics:
    max_radius = np.zeros(group_count, np.float32)
    np.maximum.at(max_radius, groups, radius)
    pooled_sums = np.array([np.bincount(groups, row, group_count) for row in sums], float)
    return RegionStatistics(pooled_sums, max_radius)


def _merge_regions(
    regions: RegionStatistics,
    boundaries: RegionStatistics,
    sides: np.ndarray,
    diameter: float,
    classify: SplitClassifier,
) -> np.ndarray:
    """Return each region's object index. `sides` holds the two regions of each boundary."""
    region_count = len(regions.radius)
    object_indices = np.arange(region_count)
    while True:
        is_unmerged = sides[0] != sides[1]
        pair_keys = sides.min(0)[is_unmerged] * region_count + sides.max(0)[is_unmerged]
        keys, groups = np.unique(pair_keys, return_inverse=True)
        boundaries = _pool_statistics(
            groups, len(keys), boundaries.sums[:, is_unmerged], boundaries.radius[is_unmerged]
        )
        sides = np.array(np.divmod(keys, region_count))
        log_odds = classify(
            RegionStatistics(regions.sums[:, sides], regions.radius[sides]), boundaries, diameter
        )
        candidates = sides[:, np.argsort(log_odds, kind="stable")[: np.count_nonzero(log_odds < 0)]]
        if candidates.size == 0:
            return np.unique(object_indices, return_inverse=True)[1]
        # In each iteration, two regions merge only if each is the other's best match.
        ranks = np.arange(candidates.shape[1])
        best_ranks = np.full(region_count, len(ranks))
        np.minimum.at(best_ranks, candidates.ravel(), np.tile(ranks, 2))
        targets, sources = candidates[:, (best_ranks[candidates] == ranks).all(axis=0)]
        mapping = np.arange(region_count)
        mapping[sources] = targets
        object_indices, sides = mapping[object_indices], mapping[sides]
        regions = _pool_statistics(mapping, region_count, *regions)
