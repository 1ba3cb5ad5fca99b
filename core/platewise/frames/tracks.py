"""The input of a track featurizer, and the construction of tracks from a tracker's links."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .frame import Layout
from .read_only import ReadOnlyArrays, freeze_array


@dataclass(frozen=True, eq=False)
class Tracks:
    """The tracks of all sites of one well.

    A track follows one cell until it divides or is lost. A point is one cell at one time point. `site` and
    `parent` have an entry for each track, and tracks are numbered from 0. `track`, `time`, `position` and the
    arrays in `columns` have an entry for each point, sorted by track and then by time.

    Only cells that are included in a profile have a point. A track therefore has gaps where its cell was not
    detected or touched the image border, and where the frame was flagged or missing. A track may have no
    points.

    All track featurizers share the arrays, so they are read-only.
    """

    layout: Layout
    """The layout of the plate, with its pixel size and frame interval."""
    times: int
    """The maximum number of time points of any site in the well."""
    site: np.ndarray
    """The site number of each track."""
    parent: np.ndarray
    """For each track, the index of the mother cell's track, or -1 if it did not start with a division."""
    track: np.ndarray
    """The track index of each point."""
    time: np.ndarray
    """The zero-based time index of each point."""
    position: np.ndarray
    """The centroid of the tracked compartment as row and column in pixels: float64, of shape (points, 2)."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each name in `TrackFeaturizer.reads_columns`, the float64 value of each point."""

    def __post_init__(self) -> None:
        for name in ("site", "parent", "track", "time", "position"):
            object.__setattr__(self, name, freeze_array(getattr(self, name)))
        object.__setattr__(self, "columns", ReadOnlyArrays(self.columns))

    def __len__(self) -> int:
        """Return the number of tracks."""
        return len(self.parent)


def number_tracks(times: np.ndarray, predecessors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Assign observations to tracks, numbered from 0 in the order of their first observations.

    A division ends the mother's track, and starts a new track for each daughter.

    Parameters
    ----------
    times
        The time index of each observation.
    predecessors
        The result of `Tracker.link`.

    Returns
    -------
    track : ndarray
        The track of each observation.
    parent : ndarray
        The parent track of each track, or -1.

    Raises
    ------
    ValueError
        If `predecessors` has the wrong shape or dtype, or a link does not point to an earlier time.
    """
    predecessors = np.asarray(predecessors)
    if predecessors.shape != times.shape or predecessors.dtype.kind != "i":
        raise ValueError(
            f"The step must return {len(times)} integers, not {predecessors.dtype} {predecessors.shape}."
        )
    is_linked = predecessors >= 0
    targets = predecessors[is_linked]
    if predecessors.max(initial=-1) >= len(times) or (times[targets] >= times[is_linked]).any():
        raise ValueError("The step must link each cell to one of an earlier time, or to -1.")
    continues_track = is_linked.copy()
    continues_track[is_linked] = np.bincount(targets)[targets] == 1
    track_start = np.where(continues_track, predecessors, np.arange(len(times)))
    while continues_track[track_start].any():
        track_start = track_start[track_start]
    track = (np.cumsum(~continues_track) - 1)[track_start]
    return track, np.where(is_linked, track[np.maximum(predecessors, 0)], -1)[~continues_track]
