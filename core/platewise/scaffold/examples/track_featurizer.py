"""A track featurizer measures each track of a time-lapse well, and the well itself."""

from collections.abc import Sequence
from typing import override

import numpy as np

import platewise


class ExampleTrackFeaturizer(platewise.TrackFeaturizer):
    """The maximum distance of each cell from the start of its track, in pixels."""

    name = "example"

    @override
    def columns(self, layout: platewise.Layout, measured: Sequence[str]) -> Sequence[str]:
        return ["Example_MaxDisplacement"]

    @override
    def measure(self, tracks: platewise.Tracks) -> tuple[np.ndarray, np.ndarray]:
        starts = tracks.position[np.searchsorted(tracks.track, tracks.track)]
        displacement = np.full(len(tracks), np.nan)
        np.fmax.at(displacement, tracks.track, np.linalg.norm(tracks.position - starts, axis=1))
        return displacement[:, np.newaxis], np.array([np.nanmedian(displacement)])


@platewise.hookimpl
def platewise_track_featurizers() -> list[type[platewise.TrackFeaturizer]]:
    return [ExampleTrackFeaturizer]
