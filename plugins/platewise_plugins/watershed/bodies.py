"""Segmentation of cells without a nuclear stain.

Length constants are in cell diameters. A level is an intensity above the background.
"""

import numpy as np
from scipy import ndimage

from .._shared.filters import (
    compute_self_weighted_median,
    despeckle_image,
    downsample_image,
    estimate_noise_std,
    smooth_image,
    upsample_image,
)
from .._shared.segmentation.background import estimate_background
from .._shared.segmentation.kernels import fill_holes
from .._shared.segmentation.splitting import RegionStatistics, compare_intensities, split_mask

_OUTLINE_FRACTION = 0.25
"""The threshold, as a fraction of the local maximum. It is low because cells are thin at their edges."""
_MIN_THRESHOLD_FRACTION = 0.06
"""The lowest threshold, as a fraction of the typical level."""
_MIN_AREA_FRACTION = 0.1
"""Relative to the typical area."""
_BACKGROUND_WIDTH = 8


def segment_bodies(
    image: np.ndarray, diameter: float, quantization_step: float, min_level: float = 0
) -> np.ndarray:
    """Return the int32 label image of the cells, with consecutive ids from 1.

    Parameters
    ----------
    image
        A stain that fills the cytoplasm.
    diameter
        The diameter of a typical cell, in pixels.
    quantization_step
        The difference between two adjacent gray levels of the camera, in the units of `image`.
    min_level
        Objects whose mean level does not exceed this are removed.
    """
    despeckled = despeckle_image(image)
    bin_factor = max(1, round(diameter / 16))
    noise_level = max(estimate_noise_std(downsample_image(image, bin_factor)), quantization_step / 2)
    binned = smooth_image(downsample_image(despeckled, bin_factor), max(0.06 * diameter / bin_factor, 1))
    background, noise_level = estimate_background(
        binned, _BACKGROUND_WIDTH * diameter / bin_factor, noise_level
    )
    binned -= background
    local_max = ndimage.maximum_filter(binned, 2 * max(1, round(diameter / bin_factor / 6)) + 1)
    peak_levels = local_max[(binned == local_max) & (binned > 3 * noise_level)]
    typical_level = compute_self_weighted_median(np.append(peak_levels, 3 * noise_level))
    threshold = np.maximum(
        _OUTLINE_FRACTION * smooth_image(local_max, 1.5),
        max(_MIN_THRESHOLD_FRACTION * typical_level, 1.5 * noise_level),
    )

    sigma = np.clip(8 * noise_level * bin_factor / typical_level, 0.5, max(diameter / 16, 0.7))
    signal = smooth_image(despeckled, sigma)
    signal -= upsample_image(background, bin_factor, image.shape)
    threshold = upsample_image(threshold, bin_factor, image.shape)
    labels = (signal > threshold).astype(np.int32)
    pixels = np.flatnonzero(labels)
    if len(pixels) == 0:
        return labels
    intensities, local_max = signal.ravel()[pixels], threshold.ravel()[pixels] / _OUTLINE_FRACTION
    object_indices, _ = split_mask(
        labels > 0, pixels, intensities, local_max, diameter, _compute_split_log_odds
    )
    areas = np.bincount(object_indices)
    levels = np.bincount(object_indices, intensities) / areas
    is_valid = areas >= max(_MIN_AREA_FRACTION * np.pi / 4 * diameter**2, 9)
    is_valid &= levels > max(1.5 * _MIN_THRESHOLD_FRACTION * typical_level, 3 * noise_level, min_level)
    labels.ravel()[pixels] = (np.cumsum(is_valid) * is_valid)[object_indices]
    fill_holes(labels)
    return labels


def _compute_split_log_odds(
    sides: RegionStatistics, boundaries: RegionStatistics, diameter: float
) -> np.ndarray:
    """Return the log odds that each boundary separates two cells."""
    # Shape is not used, because cells branch. A thin side is probably a protrusion.
    boundary_ratio, contrast = compare_intensities(sides, boundaries)
    radius = sides.radius.min(axis=0)
    log_thickness = np.log(2 * radius / diameter).clip(-2, -0.5)
    log_size = np.log(sides.sums[0].sum(axis=0) / (np.pi / 4 * diameter**2)).clip(-1, 0.7)
    # The weights are a logistic regression on real and simulated fields, and on outlines of invading cells.
    log_odds: np.ndarray = (
        8.4 - 1.8 * boundaries.radius / radius - 6.3 * boundary_ratio.clip(0.5, 1.5)
        + 2.9 * contrast.clip(max=1) + 3.4 * log_thickness + 2.3 * log_size
    )  # fmt: skip
    return log_odds
