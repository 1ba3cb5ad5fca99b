"""Segmentation of nuclei of a known typical size.

Length constants are in nuclear diameters. A level is an intensity above the background.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..filters import (
    compute_self_weighted_median,
    despeckle_image,
    downsample_image,
    estimate_noise_std,
    smooth_image,
    upsample_image,
)
from .background import estimate_background
from .kernels import fill_holes, sample_outlines
from .splitting import RegionStatistics, compare_intensities, compute_ellipse_error, split_mask

_OUTLINE_FRACTION = 0.47
"""The threshold, as a fraction of the local maximum."""
_MAX_ELLIPSE_ERROR = 0.02
"""A connected component with a lower ellipse error is one nucleus, even if dark nucleoli divide it."""
_MIN_THRESHOLD_FRACTION = 0.04
"""The lowest threshold, as a fraction of the typical level."""
_DIM_LEVEL_FRACTION = 0.4
"""An object below this fraction of the typical level may be stained cytoplasm, and needs a sharper edge."""
_MIN_AREA_FRACTION = 0.1
"""Relative to the typical area. It excludes micronuclei, which would take cytoplasm from their cell."""
_BACKGROUND_WIDTH = 10


class _LocalThreshold(NamedTuple):
    """The background and the threshold of a binned image, with the level of a typical nucleus."""

    background: np.ndarray
    threshold: np.ndarray
    typical_level: float
    noise_level: float


def segment_nuclei(
    image: np.ndarray, diameter: float, quantization_step: float, min_level: float = 0
) -> np.ndarray:
    """Return the int32 label image of the nuclei, with consecutive ids from 1.

    Parameters
    ----------
    image
        The nuclear stain.
    diameter
        The diameter of a typical nucleus, in pixels.
    quantization_step
        The difference between two adjacent gray levels of the camera, in the units of `image`.
    min_level
        Objects whose mean intensity exceeds that of their surroundings by no more than this are removed.
    """
    despeckled = despeckle_image(image)
    bin_factor = max(1, round(diameter / 10))
    noise_level = max(estimate_noise_std(downsample_image(image, bin_factor)), quantization_step / 2)
    local = _estimate_local_threshold(
        downsample_image(despeckled, bin_factor), diameter / bin_factor, noise_level
    )
    sigma = 3 * noise_level * bin_factor / local.typical_level
    signal = smooth_image(despeckled, np.clip(sigma, max(diameter / 60, 0.4), max(diameter / 10, 0.7)))
    del despeckled
    signal -= upsample_image(local.background, bin_factor, image.shape)
    threshold = upsample_image(local.threshold, bin_factor, image.shape)
    mask = signal > threshold
    pixels = np.flatnonzero(mask)
    labels = np.zeros(image.shape, np.int32)
    if len(pixels) == 0:
        return labels
    threshold = threshold.ravel()[pixels]
    intensities = np.maximum(signal.ravel()[pixels], threshold / 4)
    object_indices, components = split_mask(
        mask, pixels, intensities, threshold / _OUTLINE_FRACTION, diameter, _compute_split_log_odds
    )
    object_indices = _merge_elliptical_components(
        object_indices, components, pixels, image.shape[1], diameter
    )

    labels.ravel()[pixels] = object_indices + 1
    areas = np.bincount(object_indices)
    levels = np.bincount(object_indices, intensities) / areas
    gradients, outer_ratios = _measure_outlines(labels, signal, pixels, levels, diameter)
    is_dim = levels < _DIM_LEVEL_FRACTION * local.typical_level
    min_contrast = max(2 * _MIN_THRESHOLD_FRACTION * local.typical_level, 3 * local.noise_level, min_level)
    is_valid = areas >= max(_MIN_AREA_FRACTION * np.pi / 4 * diameter**2, 9)
    is_valid &= levels * (1 - outer_ratios) > min_contrast
    is_valid &= np.where(
        is_dim, (outer_ratios < 0.4) & (gradients > 1.5), (outer_ratios < 0.65) & (gradients > 1)
    )
    labels.ravel()[pixels] = (np.cumsum(is_valid) * is_valid)[object_indices]
    fill_holes(labels)
    return labels


def _merge_elliptical_components(
    object_indices: np.ndarray, components: np.ndarray, pixels: np.ndarray, width: int, diameter: float
) -> np.ndarray:
    """Merge the objects of each connected component that is an ellipse after its holes are filled."""
    areas = np.bincount(components, np.bincount(object_indices))
    is_candidate = (np.bincount(components) > 1) & (areas < (_BACKGROUND_WIDTH * diameter / 2) ** 2)
    selected = np.flatnonzero(is_candidate[components][object_indices])
    selected = selected[np.argsort(components[object_indices[selected]], kind="stable")]
    merge_targets = np.arange(len(components))
    for members in np.split(selected, np.cumsum(areas[is_candidate]).astype(int))[:-1]:
        rows, columns = (values - values.min() for values in np.divmod(pixels[members], width))
        component_mask = np.zeros((rows[-1] + 1, columns.max() + 1), np.int32)
        component_mask[rows, columns] = 1
        fill_holes(component_mask)
        y, x = np.nonzero(component_mask)
        sums = np.array([len(y), 0, y.sum(), x.sum(), y @ y, x @ x, x @ y], float)
        if compute_ellipse_error(sums) < _MAX_ELLIPSE_ERROR:
            merge_targets[object_indices[members]] = object_indices[members[0]]
    merged_indices: np.ndarray = np.unique(merge_targets, return_inverse=True)[1][object_indices]
    return merged_indices


def _measure_outlines(
    labels: np.ndarray, signal: np.ndarray, pixels: np.ndarray, levels: np.ndarray, diameter: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each object's edge gradient per diameter and surrounding signal, both divided by its level."""
    near_offset, far_offset = max(1, round(diameter / 12)), max(2, round(diameter / 6))
    sums = np.zeros((3, len(levels)))
    sample_outlines(labels, signal, pixels, near_offset, far_offset, sums)
    sums[1:] /= levels
    # Shrink toward the field's mean, because an object that others enclose has few samples.
    sums += sums.sum(axis=1, keepdims=True) * diameter / 8 / max(sums[0].sum(), 1)
    decreases, outer_ratios = sums[1:] / np.maximum(sums[0], 1e-9)
    return decreases / (2 * near_offset - 1) * min(diameter, min(labels.shape) / 4), outer_ratios


def _estimate_local_threshold(image: np.ndarray, diameter: float, noise_level: float) -> _LocalThreshold:
    """Estimate the background and threshold of a binned image, in which nuclei are about 10 pixels wide."""
    signal = smooth_image(image, 0.07 * diameter)
    background, noise_level = estimate_background(signal, _BACKGROUND_WIDTH * diameter, noise_level)
    signal -= background
    # A threshold that follows the local maximum also separates a nucleus from dimly stained cytoplasm.
    local_max = ndimage.maximum_filter(signal, 2 * max(1, round(diameter / 5)) + 1)
    peak_levels = local_max[(signal == local_max) & (signal > 3 * noise_level)]
    typical_level = compute_self_weighted_median(np.append(peak_levels, 3 * noise_level))
    # Without this limit, a bright mitotic cell would raise the threshold inside its neighbors.
    local_max = np.minimum(local_max, np.sqrt(np.abs(local_max) * typical_level))
    threshold = np.maximum(
        _OUTLINE_FRACTION * smooth_image(local_max, diameter / 10),
        max(_MIN_THRESHOLD_FRACTION * typical_level, 1.5 * noise_level),
    )
    return _LocalThreshold(background, threshold, typical_level, noise_level)


def _compute_split_log_odds(
    sides: RegionStatistics, boundaries: RegionStatistics, diameter: float
) -> np.ndarray:
    """Return the log odds that each boundary separates two nuclei."""
    areas = sides.sums[0]
    merged_area = areas.sum(axis=0)
    neck_ratio = boundaries.radius / sides.radius.min(axis=0)
    boundary_ratio, contrast = compare_intensities(sides, boundaries)
    merged_error = np.sqrt(compute_ellipse_error(sides.sums.sum(axis=1)).clip(0.002, 0.2))
    split_errors = (compute_ellipse_error(sides.sums) * areas).sum(axis=0) / merged_area
    split_error = np.sqrt(split_errors.clip(0.002, 0.2))
    # Size is evidence only up to the area of two nuclei, so that giant nuclei are not split.
    log_size = np.log(merged_area / (np.pi / 4 * diameter**2)).clip(-1, 0.7)
    uniformity = ((boundary_ratio - 0.85) / 0.1).clip(0, 1) * (1 - contrast / 0.3).clip(0, 1)
    # Where three typical nuclei meet, the mask is thick, but a boundary is short or has a thicker side.
    has_typical_area = np.abs(np.log(areas / (np.pi / 4 * diameter**2))) < 0.4
    is_short = boundaries.sums[0] < 1.6 * boundaries.radius
    is_in_clump = (has_typical_area & (is_short | (boundaries.radius < 0.93 * sides.radius))).any(0)
    # The weights are a logistic regression on the training fields of BBBC039 and on synthetic pairs, lobed
    # nuclei and giant nuclei. The last term protects a bent nucleus, which has no neck and no dark boundary.
    log_odds: np.ndarray = (
        10.2 - 3.0 * neck_ratio - 9.3 * boundary_ratio.clip(0.5, 1.2) + 6.0 * contrast.clip(max=0.7)
        + 12.5 * merged_error - 14.0 * split_error + 2.1 * log_size
        - 4.5 * ~is_in_clump * uniformity * ((neck_ratio - 0.82) / 0.1).clip(0, 1)
    )  # fmt: skip
    return log_odds
