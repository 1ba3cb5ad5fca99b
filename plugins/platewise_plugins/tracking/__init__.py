"""Tracking by linear assignment, with gap closing and division detection."""

from typing import override

import numpy as np
from pydantic import Field, PositiveFloat

import platewise


class Lap(platewise.Tracker):
    """Links cells by position and size, closes gaps, and detects divisions."""

    name = "lap"

    max_distance: PositiveFloat | None = None
    """The maximum step between frames, in pixels. Defaults to 5 median steps, within 1 to 10 diameters."""
    max_gap: int = Field(2, ge=0, le=20)
    """The maximum number of consecutive frames without the cell. Flagged and missing frames do not count."""
    divisions: bool = True
    """Whether to detect divisions."""

    @override
    def link(
        self, times: np.ndarray, observed: np.ndarray, layout: platewise.Layout, fit: platewise.Fit
    ) -> np.ndarray:
        from .linking import link_detections

        return link_detections(
            times,
            observed[:, :2],
            observed[:, 2],
            on_border=observed[:, 3] > 0,
            max_distance=self.max_distance,
            max_gap=self.max_gap,
            divisions=self.divisions,
        )


@platewise.hookimpl
def platewise_trackers() -> list[type[platewise.Tracker]]:
    return [Lap]
