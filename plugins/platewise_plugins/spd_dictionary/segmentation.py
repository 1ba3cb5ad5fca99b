"""Conversion of probability maps to cell labels. Lengths are in patches, and contrasts in natural logs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .._shared.filters import smooth_image
from .._shared.segmentation.kernels import label_basins
from .clusters import Clusters
from .patches import upsample_bilinear, upsample_nearest

_HALO_CONTRAST = 3.0
"""A patch whose contrast is this far below that of a patch within two steps is that patch's halo."""
_CORE_CONTRAST = 3.0
"""An object whose contrast is this far above the background is never removed as debris."""
_MERGE_RATIO = 0.96
"""Two peaks are merged if the saddle between them exceeds this fraction of the lower peak."""
_MIN_AREA_FRACTION = 0.1
"""The minimum area of an object or a hole, as a fraction of the squared cell diameter."""


class PatchMaps(NamedTuple):
    """Maps with one value per patch."""

    foreground: np.ndarray
    """The probability that the patch is in a cell."""
    contrast: np.ndarray
    """The contrast, relative to the background cluster with the highest contrast."""
    cores: np.ndarray
    """Whether the contrast exceeds that of dust and scratches."""


def compute_maps(weights: np.ndarray, clusters: Clusters, background_count: int) -> PatchMaps:
    """Return the maps for (rows, columns, atoms). The first `background_count` clusters are background."""
    probabilities = clusters.compute_probabilities(weights)
    levels, fractions = clusters.contrasts, clusters.area_fractions
    contrast = (probabilities @ levels).astype(np.float32)
    is_outside_halo = contrast > ndimage.maximum_filter(contrast, 5) - _HALO_CONTRAST
    foreground = smooth_image(probabilities[..., background_count:].sum(axis=-1) * is_outside_halo, 1.2)
    cell_fractions = fractions[background_count:]
    upper_quartile = background_count + np.searchsorted(
        np.cumsum(cell_fractions), 0.75 * cell_fractions.sum()
    )
    background_level = np.average(levels[:background_count], weights=fractions[:background_count])
    quartile_level = (levels[upper_quartile - 1] + levels[upper_quartile]) / 2
    cores = contrast > min(quartile_level, background_level + _CORE_CONTRAST)
    return PatchMaps(foreground, contrast - np.float32(levels[background_count - 1]), cores)


def estimate_diameter(sample: Sequence[PatchMaps]) -> float:
    """Return the typical cell diameter, from the mean distance of the foreground to the background."""
    diameter = 2.0
    for _ in range(2):  # the first estimate only sets the minimum area of objects and holes
        masks = [np.pad(_compute_mask(maps, diameter), 1) for maps in sample]
        distances = np.concatenate([ndimage.distance_transform_edt(mask)[mask] for mask in masks])
        # The factor suits cells in small colonies.
        diameter = 3.3 * float(distances.mean()) if len(distances) else diameter
    return diameter


def label_cells(maps: PatchMaps, diameter: float, shape: tuple[int, int], pitch: float) -> np.ndarray:
    """Return a label image of `shape`, with one cell for each peak of the smoothed contrast."""
    mask = _compute_mask(maps, diameter)
    labels = _label_basins(smooth_image(maps.contrast * mask, max(diameter / 6, 0.5)), mask)
    labels = np.where(mask, labels, ndimage.maximum_filter(labels, 3))
    foreground = np.where(mask == (maps.foreground > 0.5), maps.foreground, mask)
    is_cell = upsample_bilinear(foreground, shape, pitch) > 0.5
    pixel_labels: np.ndarray = upsample_nearest(labels, shape, pitch) * is_cell
    return pixel_labels


def _label_basins(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Label `mask` by the peak of `image` that steepest ascent reaches, merging across high saddles."""
    patches, indices = np.flatnonzero(mask), np.full(mask.shape, -1, np.int32)
    indices[mask] = np.arange(len(patches))
    basins, values = np.empty(len(patches), np.intp), image[mask]
    basin_count = label_basins(image, indices, patches, basins)
    peaks = np.full(basin_count, -np.inf, np.float32)
    np.maximum.at(peaks, basins, values)
    pairs = np.hstack([[grid[:-1].ravel(), grid[1:].ravel()] for grid in (indices, indices.T)])
    pairs = pairs[:, pairs.min(axis=0) >= 0]
    edges = basins[pairs[:, values[pairs].min(axis=0) > _MERGE_RATIO * peaks[basins[pairs]].min(axis=0)]]
    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(basin_count, basin_count))
    labels = np.zeros(mask.shape, np.int32)
    labels[mask] = connected_components(graph, directed=False)[1][basins] + 1
    return labels


def _compute_mask(maps: PatchMaps, diameter: float) -> np.ndarray:
    """Return the foreground without small objects, small holes, and objects that have no core."""
    min_area = _MIN_AREA_FRACTION * diameter**2
    objects, object_count = ndimage.label(maps.foreground > 0.5)
    has_core = np.bincount(objects[maps.cores], minlength=object_count + 1) > 0
    is_valid = (np.bincount(objects.ravel()) >= min_area) & has_core
    is_valid[0] = False
    holes, _ = ndimage.label(~is_valid[objects])
    mask: np.ndarray = (holes == 0) | (np.bincount(holes.ravel()) < min_area)[holes] & is_valid.any()
    return mask
