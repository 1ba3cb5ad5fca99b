"""Estimation of the size and the intensity of objects at any magnification."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..filters import compute_self_weighted_median, despeckle_image, downsample_image
from .background import is_mostly_noise, is_noise
from .nuclei import segment_nuclei

_INITIAL_DIAMETERS = (48.0, 12.0)
_MIN_DIAMETER = 4.5
_MAX_NOISE_DIAMETER = 20
_MAX_DUST_COVERAGE = 0.2
"""Real objects that cover a larger fraction of a site would make `is_mostly_noise` false."""

type SegmentFunction = Callable[[np.ndarray, float, float], np.ndarray]
"""Returns consecutive labels from 1, given an image, the typical diameter and the quantization step."""


class CoarseSegmentation(NamedTuple):
    """The labels of an image that was binned by `bin_factor`."""

    labels: np.ndarray
    bin_factor: int

    def measure_levels(self, image: np.ndarray) -> np.ndarray:
        """Return each object's mean intensity above the background in the full-resolution `image`."""
        binned, foreground = downsample_image(image, self.bin_factor), self.labels > 0
        object_indices = self.labels[foreground] - 1
        means = np.bincount(object_indices, binned[foreground]) / np.bincount(object_indices)
        levels: np.ndarray = means - np.quantile(binned[::2, ::2], 0.05)
        return levels

    def measure_objects(self, image: np.ndarray) -> np.ndarray:
        """Return the (2, objects) diameters in pixels and levels, without tiny objects and levels <= 0."""
        diameters = self.bin_factor * np.sqrt(np.bincount(self.labels.ravel())[1:] * 4 / np.pi)
        levels = self.measure_levels(image)
        return np.array([diameters, levels])[:, (diameters >= _MIN_DIAMETER) & (levels > 0)]


def segment_nuclei_coarsely(
    image: np.ndarray, quantization_step: float, diameter: float | None
) -> CoarseSegmentation:
    """Apply `segment_coarsely` to a nuclear stain."""
    return segment_coarsely(image, quantization_step, diameter, segment_nuclei, binned_diameter=9)


def segment_coarsely(
    image: np.ndarray,
    quantization_step: float,
    diameter: float | None,
    segment: SegmentFunction,
    binned_diameter: int,
) -> CoarseSegmentation:
    """Bin `image` until its objects are about `binned_diameter` pixels across, and segment it.

    If `diameter` is None, each segmentation gives the diameter for the next. The initial diameter is large,
    because chromatin texture would be detected as nuclei at a small one. Later diameters are biased low,
    which splits clumps. An image that is pure noise has no objects.
    """
    despeckled = despeckle_image(image)
    may_be_dust = is_mostly_noise(despeckled)

    def segment_at_diameter(estimate: float) -> CoarseSegmentation:
        bin_factor = max(1, int(estimate / binned_diameter))
        binned = (
            downsample_image(despeckled, bin_factor) if bin_factor > 1 else image
        )  # binning spreads hot pixels
        labels = segment(binned, estimate / bin_factor, quantization_step)
        if may_be_dust and estimate < _MAX_NOISE_DIAMETER and np.mean(labels > 0) > _MAX_DUST_COVERAGE:
            labels[:] = 0
        return CoarseSegmentation(labels, bin_factor)

    if not is_noise(despeckled):
        if diameter:
            return segment_at_diameter(diameter)
        for estimate in _INITIAL_DIAMETERS:
            for _ in range(6):
                segmentation = segment_at_diameter(estimate)
                diameters = segmentation.measure_objects(image)[0]
                if len(diameters) == 0:
                    break
                estimate, previous_estimate = 0.65 * compute_self_weighted_median(diameters), estimate
                if 0.85 < estimate / previous_estimate < 1.15:
                    break
            if len(diameters):
                return segmentation
    return CoarseSegmentation(np.zeros(image.shape, np.int32), 1)
