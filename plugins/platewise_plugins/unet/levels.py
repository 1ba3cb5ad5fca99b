"""Corrections for sites whose intensity level differs from that of their plate."""

import numpy as np

from .._shared.filters import downsample_image, estimate_noise_std
from .._shared.segmentation.base import DEBRIS_LEVEL_FRACTION
from .._shared.segmentation.size import segment_nuclei_coarsely

_MIN_NUCLEUS_COUNT = 5


def estimate_site_level(
    image: np.ndarray, diameter: float, plate_level: float, quantization_step: float
) -> float:
    """Return the median level of the site's nuclei if there are several and it is below `plate_level`.

    Otherwise return `plate_level`.
    """
    if np.ptp(np.quantile(image[::5, ::5], [0.05, 0.99])) > 0.6 * plate_level:
        return plate_level
    levels = segment_nuclei_coarsely(image, quantization_step, diameter).measure_objects(image)[1]
    if np.sum(levels > DEBRIS_LEVEL_FRACTION * plate_level) < _MIN_NUCLEUS_COUNT:
        return plate_level
    return min(plate_level, float(np.median(levels)))


def remove_noise_objects(labels: np.ndarray, signal: np.ndarray, diameter: float) -> np.ndarray:
    """Remove, in place, the objects whose mean `signal` is within the noise, and renumber the rest from 1.

    The network can mistake upsampled noise for nuclei.
    """
    foreground = labels > 0
    ids = labels[foreground]
    noise_level = estimate_noise_std(downsample_image(signal, max(1, round(diameter / 10))))
    is_valid = np.bincount(ids, signal[foreground], 1) > 3 * noise_level * np.bincount(ids, minlength=1)
    labels[foreground] = (np.cumsum(is_valid) * is_valid)[ids]
    return labels
