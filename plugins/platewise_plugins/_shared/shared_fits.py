"""Whether the sizes and intensity levels that were fitted on one plate are valid for another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from platewise import Fit

_MAX_SIZE_RATIO = 1.3
"""Subsets of one plate differ in nuclear size by up to 1.15 times, and 1.33 changes counts by 2% to 6%."""
_MAX_CLIPPED_FRACTION = 0.05
"""The fraction of a plate's foreground pixels that may exceed the shared white level."""
_MIN_RANGE_FRACTION = 0.25
"""The fraction of the shared intensity range that a plate's own range must reach."""
_MAX_BLACK_OFFSET = 0.05
"""As a fraction of the shared intensity range."""


@dataclass(frozen=True)
class _LevelsFit(Fit):
    """A new fit with the lowest acceptable white level of each channel, which is not stored."""

    min_white_levels: np.ndarray = field(kw_only=True)


def is_size_compatible(shared_size: float, plate_size: float) -> bool:
    """Return whether two lengths differ by no more than those of plates with the same magnification."""
    return 1 / _MAX_SIZE_RATIO <= plate_size / shared_size <= _MAX_SIZE_RATIO


def build_levels_fit(
    surveys: Sequence[Mapping[str, np.ndarray]], arrays: Mapping[str, np.ndarray], summary: str = ""
) -> Fit:
    """Return a fit for `are_levels_compatible`. ``arrays["levels"]`` is `fit_levels` of `surveys`."""
    foreground = np.concatenate([survey["inside"] for survey in surveys], axis=1)
    min_white_levels = np.quantile(foreground, 1 - _MAX_CLIPPED_FRACTION, axis=1)
    return _LevelsFit(arrays, summary, min_white_levels=min_white_levels)


def are_levels_compatible(shared: Fit, plate_fit: Fit) -> bool:
    """Return whether the shared levels neither clip nor compress any channel of the plate."""
    (black, white), (plate_black, plate_white) = shared.arrays["levels"].T, plate_fit.arrays["levels"].T
    # The plate's white level is no measure of clipping, because a few bright cells can double it.
    min_white = plate_fit.min_white_levels if isinstance(plate_fit, _LevelsFit) else plate_white
    return bool(
        np.all(white >= min_white)
        and np.all(plate_white - plate_black >= _MIN_RANGE_FRACTION * (white - black))
        and np.all(np.abs(plate_black - black) <= _MAX_BLACK_OFFSET * (white - black))
    )
