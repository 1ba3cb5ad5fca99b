"""The points of a set of tracks, with lookup by track and time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True)
class TrackPoints:
    """Points sorted by track and then by time. A track may skip frames."""

    track_count: int
    track: np.ndarray
    """The track index of each point."""
    time: np.ndarray
    """The frame index of each point."""
    coordinates: np.ndarray
    """A (points, dimensions) array."""

    def drop_nonfinite(self) -> Self:
        """Return the points whose coordinates are all finite. Track indices do not change."""
        rows = np.isfinite(self.coordinates).all(axis=1)
        return type(self)(self.track_count, self.track[rows], self.time[rows], self.coordinates[rows])

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the points at the ascending indices `rows`, with their tracks renumbered from 0."""
        track_ids, track = np.unique(self.track[rows], return_inverse=True)
        return type(self)(len(track_ids), track, self.time[rows], self.coordinates[rows])

    def find_rows(self, track: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the (`track`, `time`) pairs that have a point, and those points' rows."""
        query_keys = track << 32 | time
        rows = np.minimum(np.searchsorted(self._keys, query_keys), len(self._keys) - 1)
        matches = np.flatnonzero(self._keys[rows] == query_keys)
        return matches, rows[matches]

    def compute_displacements(self, lag: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows whose track has a point `lag` frames later, and the displacement to that point."""
        starts, ends = self.find_rows(self.track, self.time + lag)
        return starts, self.coordinates[ends] - self.coordinates[starts]

    def compute_turn_cosines(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows between two nonzero one-frame steps, and the cosine of the angle between them."""
        starts, steps = self.compute_displacements()
        lengths = np.linalg.norm(steps, axis=1)
        first = np.flatnonzero((np.diff(starts) == 1) & (lengths[:-1] * lengths[1:] > 0))
        products = (steps[first] * steps[first + 1]).sum(axis=1)
        return starts[first + 1], np.clip(products / (lengths[first] * lengths[first + 1]), -1, 1)

    def sum_by_track(self, rows: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """Sum the `values` of `rows` for each track, and append the total. If None, count the rows."""
        sums = np.bincount(self.track[rows], values, self.track_count).astype(float)
        return np.append(sums, sums.sum())

    def average_by_track(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Average the `values` of `rows` for each track, and append the mean of all rows."""
        return divide_or_nan(self.sum_by_track(rows, values), self.sum_by_track(rows))

    @cached_property
    def _keys(self) -> np.ndarray:
        keys: np.ndarray = self.track << 32 | self.time
        return keys


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the elementwise quotient, with NaN where `denominator` is not positive."""
    quotient: np.ndarray = numerator / np.where(denominator > 0, denominator, np.nan)
    return quotient
