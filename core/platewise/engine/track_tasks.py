"""Tracking in the worker tasks: the site task links cells, and the well task measures the tracks."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from .. import columns
from .._utils.matrix_tables import build_matrix_table
from ..frames.frame import Frame
from ..frames.tracks import Tracks, number_tracks
from ..pipeline.pipeline import ObjectTable, Pipeline
from ..pipeline.tracking import Tracking
from ..results.storage import abort_on_write_error


@dataclass
class SiteTracker:
    """Collects the observations of each cell of a site, and links the cells after the last frame."""

    pipeline: Pipeline
    tracking: Tracking
    _observed: list[np.ndarray] = field(default_factory=list)
    _frames: list[dict[str, np.ndarray]] = field(default_factory=list)

    def add_frame(
        self, frame: Frame, cells: ObjectTable, is_included: np.ndarray, *, is_flagged: bool
    ) -> None:
        """Record the cells of a frame. Tracks skip a flagged frame, so its cells have no track."""
        tracker = self.tracking.tracker
        position = np.full((len(cells.ids), 2), np.nan)
        if not is_flagged:
            objects = frame.objects(tracker.tracked(frame.layout))
            position[np.searchsorted(cells.ids, objects.ids)] = objects.centroids
            with self.pipeline.enter_step(tracker, frame) as fit:
                observed = np.array(tracker.observe(frame, fit))
                if observed.ndim != 2 or len(observed) != len(objects):
                    raise ValueError(f"The step must observe ({len(objects)}, any), not {observed.shape}.")
            self._observed.append(observed)
        values = cells.features[:, list(self.tracking.input_columns.values())]
        times = np.full(len(cells.ids), frame.time)
        self._frames.append({"time": times, "position": position, "included": is_included, "values": values})

    def stage_tracks(self, path: Path) -> None:
        """Link the cells, and save one row for each, in frame order. Without frames, write nothing."""
        if not self._frames:
            return
        cells = {key: np.concatenate([frame[key] for frame in self._frames]) for key in self._frames[0]}
        is_observed = ~np.isnan(cells["position"][:, 0])
        track, parent = np.full(len(is_observed), -1), np.empty(0, int)
        if is_observed.any():
            tracker, times = self.tracking.tracker, cells["time"][is_observed]
            with self.pipeline.enter_step(tracker) as fit:
                predecessors = tracker.link(times, np.concatenate(self._observed), self.pipeline.layout, fit)
                track[is_observed], parent = number_tracks(times, predecessors)
        with abort_on_write_error(path):
            np.savez(path, allow_pickle=False, track=track, parent=parent, **cells)


class WellTracks:
    """The staged tracks of a well's sites, numbered consecutively. Cells are ordered by time, then site."""

    def __init__(self, pipeline: Pipeline, tracking: Tracking, staged: dict[int, Path]) -> None:
        self._pipeline, self._tracking = pipeline, tracking
        empty = np.empty(0, int)
        parts: list[dict[str, np.ndarray]] = [
            {"site": empty, "parent": empty, "track": empty, "time": empty, "included": empty > 0}
            | {"position": np.empty((0, 2)), "values": np.empty((0, len(tracking.input_columns)), np.float32)}
        ]
        for site, path in sorted(staged.items()):
            with np.load(path) as stored:
                part = dict(stored)
            offset = sum(len(other["parent"]) for other in parts)
            for key in ("track", "parent"):
                part[key] = np.where(part[key] < 0, -1, part[key] + offset)
            parts.append(part | {"site": np.full(len(part["parent"]), site)})
        joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        self._site, self._parent = joined.pop("site"), joined.pop("parent")
        order = np.argsort(joined["time"], kind="stable")
        self._cells = {key: values[order] for key, values in joined.items()}

    def build_cell_columns(self, times: np.ndarray) -> list[pl.Series]:
        """Return the track columns for the cells of consecutive time points, given each cell's time."""
        first = np.searchsorted(self._cells["time"], times[0]) if len(times) else 0
        rows = slice(first, first + len(times))
        track, (y, x) = self._cells["track"][rows], self._cells["position"][rows].T
        return [
            _build_id_column(columns.TRACK, track),
            _build_id_column(columns.PARENT_TRACK, np.append(self._parent, -1)[track]),
            pl.Series(columns.TRACK_Y, y, nan_to_null=True),
            pl.Series(columns.TRACK_X, x, nan_to_null=True),
        ]

    def measure_tracks(self, time_count: int) -> tuple[pl.DataFrame, np.ndarray]:
        """Return a table with one row for each track, and the well's value for each of `Tracking.names`."""
        cells, count = self._cells, len(self._parent)
        by_track = np.argsort(cells["track"], kind="stable")[np.count_nonzero(cells["track"] < 0) :]
        points = by_track[cells["included"][by_track]]
        tracks = Tracks(
            self._pipeline.layout,
            time_count,
            self._site,
            self._parent,
            cells["track"][points],
            cells["time"][points],
            cells["position"][points],
            {
                name: cells["values"][points, i].astype(float)
                for i, name in enumerate(self._tracking.input_columns)
            },
        )
        blocks = [np.empty((count + 1, 0))]
        for step, names in self._tracking.featurizers:
            blocks.append(np.full((count + 1, len(names)), np.nan))
            if len(points):
                with self._pipeline.enter_step(step):
                    track_values, well_values = step.measure(tracks)
                    if (np.shape(track_values), np.shape(well_values)) != (
                        expected := ((count, len(names)), (len(names),))
                    ):
                        raise ValueError(f"The step must return arrays of the shapes {expected}.")
                blocks[-1][:-1], blocks[-1][-1] = track_values, well_values
        with np.errstate(over="ignore"):
            values = np.hstack(blocks).astype(np.float32)
        values[np.isinf(values)] = np.nan

        bounds = np.searchsorted(cells["track"][by_track], np.arange(count + 1))
        metadata = [
            pl.Series(columns.SITE, self._site),
            _build_id_column(columns.TRACK, np.arange(count)),
            _build_id_column(columns.PARENT_TRACK, self._parent),
            pl.Series(columns.TRACK_START, cells["time"][by_track[bounds[:-1]]]),
            pl.Series(columns.TRACK_END, cells["time"][by_track[bounds[1:] - 1]]),
            pl.Series(columns.CELL_COUNT, np.bincount(tracks.track, minlength=count)),
        ]
        return build_matrix_table(pl.DataFrame(metadata), values[:-1], self._tracking.names), values[-1]


def _build_id_column(name: str, tracks: np.ndarray) -> pl.Series:
    """Convert track indices to ids, which start at 1 and are null for no track."""
    return pl.Series(name, tracks + 1, pl.Int64).replace(0, None)
