"""Growth of cells from their nuclei. Length constants are in nuclear diameters."""

from collections.abc import Sequence

import numpy as np

from ..filters import approximate_opening, downsample_image, estimate_noise_std, smooth_image
from .kernels import BARRIER_COST, fill_holes, flood_labels

_OUTLINE_FRACTION = 0.12
"""A cell ends where the stains fall to this fraction of their level over the nuclei."""
_MIN_RING_WIDTH = 0.12
"""Every cell extends this far from its nucleus, so that an unstained cell also has a cytoplasm."""
_BAND_WIDTH = 0.25
"""How far a cell extends from its nucleus if no stain is used."""
_MAX_DISTANCE = 4
_BACKGROUND_WIDTH = 12
_INTENSITY_COST = 50
"""The cost of a decrease in intensity by a factor of e. It makes cells meet at the intensity minimum."""
_DISTANCE_COST = 25
"""The cost per diameter. It makes cells meet halfway where the stain is uniform."""


def grow_cells(nuclei: np.ndarray, stains: Sequence[np.ndarray], diameter: float) -> np.ndarray:
    """Return the label image of the cells, each with the id of its nucleus.

    All `stains` have equal weight. If there is none, the cells are bands around the nuclei.
    """
    if not nuclei.any():
        return nuclei.copy()
    if not stains:
        barrier = np.full(nuclei.shape, BARRIER_COST, np.uint8)
        return _flood_and_fill(nuclei, barrier, 0, max(_BAND_WIDTH * diameter, 1), 0)
    bin_factor = max(1, round(diameter / 8))
    nuclear_mask = nuclei[::bin_factor, ::bin_factor] > 0
    nuclear_mask |= not nuclear_mask.any()
    body = np.zeros(nuclei.shape, np.float32)
    for stain in stains:
        binned = downsample_image(stain, bin_factor)
        level = np.median(binned[nuclear_mask]) - np.percentile(binned[::2, ::2], 1)
        body += stain * np.float32(1 / len(stains) / max(level, 5 * estimate_noise_std(stain), 1e-9))
    body = smooth_image(body, max(diameter / 25, 0.6))
    body -= approximate_opening(body, _BACKGROUND_WIDTH * diameter)
    is_background = body <= _OUTLINE_FRACTION
    np.log(np.clip(body, _OUTLINE_FRACTION, 4, out=body), out=body)
    body -= np.log(np.float32(4))
    body *= -_INTENSITY_COST
    cost = body.astype(np.uint8) | is_background * np.uint8(BARRIER_COST)
    return _flood_and_fill(
        nuclei, cost, _DISTANCE_COST / diameter, max(_MIN_RING_WIDTH * diameter, 1), _MAX_DISTANCE * diameter
    )


def find_unstained_cells(levels: np.ndarray) -> np.ndarray:
    """Return a mask of the cells that are dim in every stain, from (stains, cells) levels over background."""
    if levels.size == 0:
        return np.zeros(0, bool)
    typical_levels = np.maximum(np.quantile(levels, 0.75, axis=1, keepdims=True), 1e-9)
    is_unstained: np.ndarray = (levels / typical_levels).max(axis=0) < 0.2
    return is_unstained


def _flood_and_fill(
    nuclei: np.ndarray, cost: np.ndarray, distance_cost: float, min_distance: float, max_distance: float
) -> np.ndarray:
    cells = flood_labels(nuclei, cost, distance_cost, min_distance, max_distance)
    fill_holes(cells)
    return cells
