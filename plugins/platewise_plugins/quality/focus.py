"""The edge width of a sharp image, for plates whose median site is out of focus.

From 0.25 to 4 times the published magnification of the public plates, the edge width of a sharp plate is
0.6 to 1 times the square root of its nuclear diameter, both in pixels.
"""

from collections.abc import Iterable

import numpy as np

from .._shared.filters import compute_self_weighted_median
from .metrics import BLOCK_SIZE, ChannelSummary, measure_stained_areas

_MIN_SHARP_RATIO, _MAX_SHARP_RATIO = 0.65, 0.78
"""The bounds of the reference width, as multiples of the square root of the nuclear diameter."""
_SHARPEST_QUANTILE = 1 / 8
"""Its index is rounded up, so that one site with sharp debris does not become the reference."""
_MIN_DIAMETER = 10.0
"""Below this diameter, the optics and the pixel grid determine the edge width."""
_MIN_DIAMETER_WITHOUT_NUCLEI = 16.0
"""Higher, because a non-nuclear stain may consist of spots that are much smaller than nuclei."""
_MAX_STAINED_FRACTION, _MERGED_DIAMETER = 0.4, 50.0
"""Objects that cover more of a site have merged, by blur or confluence, so a large diameter is assumed."""


def estimate_nuclear_diameter(nuclear: ChannelSummary | None, stains: Iterable[ChannelSummary]) -> float:
    """Return the nuclear diameter in pixels, or NaN. Without `nuclear`, it is half that of the cells."""
    if nuclear is not None:
        return float(np.maximum(_estimate_diameter(nuclear, 1), _MIN_DIAMETER))
    diameters = [_estimate_diameter(stain, 0.5) for stain in stains]
    return float(np.nanmax([*diameters, _MIN_DIAMETER_WITHOUT_NUCLEI]))


def estimate_sharp_width(nuclear_diameter: float, nuclear_widths: np.ndarray | None) -> float:
    """Return the edge width that a site in focus would have, or NaN if `nuclear_diameter` is NaN.

    It is the width of the sharpest sites in `nuclear_widths`, within the bounds for `nuclear_diameter`. Pass
    None for other stains, whose sharpest sites may show a phenotype, such as spots.
    """
    lower, upper = np.sqrt(nuclear_diameter) * np.array([_MIN_SHARP_RATIO, _MAX_SHARP_RATIO])
    if nuclear_widths is None or np.isnan(nuclear_widths).all():
        return float(upper)
    return float(np.clip(np.nanquantile(nuclear_widths, _SHARPEST_QUANTILE, method="higher"), lower, upper))


def _estimate_diameter(channel: ChannelSummary, factor: float) -> float:
    areas = measure_stained_areas(channel)
    if len(areas) == 0:
        return np.nan
    if areas.sum() > _MAX_STAINED_FRACTION * channel.signal.size * BLOCK_SIZE**2:
        return _MERGED_DIAMETER
    return factor * compute_self_weighted_median(np.sqrt(areas * 4 / np.pi))
