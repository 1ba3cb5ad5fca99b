"""A tracker links the cells of a time-lapse. platewise builds tracks and lineages from the links."""

import itertools
from typing import override

import numpy as np

import platewise


class ExampleTracker(platewise.Tracker):
    """Links each cell to the nearest cell in the previous frame. Two links to one cell are a division."""

    name = "example"

    max_distance: float = 20.0
    """The maximum length of a link, in pixels."""

    @override
    def link(
        self, times: np.ndarray, observed: np.ndarray, layout: platewise.Layout, fit: platewise.Fit
    ) -> np.ndarray:
        from scipy.spatial import KDTree

        predecessors = np.full(len(times), -1)
        frames = [np.flatnonzero(times == time) for time in np.unique(times)]
        for previous, current in itertools.pairwise(frames):
            distances, nearest = KDTree(observed[previous, :2]).query(observed[current, :2])
            predecessors[current] = np.where(distances <= self.max_distance, previous[nearest], -1)
        return predecessors


@platewise.hookimpl
def platewise_trackers() -> list[type[platewise.Tracker]]:
    return [ExampleTracker]
