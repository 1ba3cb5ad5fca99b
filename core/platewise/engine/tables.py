"""Assembling a plate's site and well tables from its commits."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from .. import columns
from .._utils.matrix_tables import build_matrix_table
from ..pipeline.pipeline import Pipeline
from ..plates.maps.joining import join_platemap
from ..results.directories import PlateDirectory
from ..results.integrity import is_parquet_complete
from ..results.records import FrameRecord
from ..results.storage import read_arrays, write_parquet

_KEY_SCHEMA = {columns.PLATE: pl.String, columns.WELL: pl.String}
_WELL_COUNTS = (
    columns.CELL_COUNT,
    columns.SITE_COUNT,
    columns.USABLE_SITE_COUNT,
    columns.USABLE_AREA,
    columns.TOTAL_CELL_COUNT,
)
_WELL_SCHEMA = {**_KEY_SCHEMA, **dict.fromkeys((columns.TIME, *_WELL_COUNTS), pl.Int64)}
_SITE_SCHEMA = {
    **_KEY_SCHEMA,
    **dict.fromkeys((columns.SITE, columns.TIME, columns.CELL_COUNT, columns.USABLE_AREA), pl.Int64),
    columns.USED: pl.Boolean,
    columns.FLAGS: pl.String,
    columns.TOTAL_CELL_COUNT: pl.Int64,
}


def write_plate_tables(
    directory: PlateDirectory,
    plate_id: str,
    pipeline: Pipeline,
    frames_by_well: Mapping[str, list[FrameRecord]],
    *,
    time_index: int,
    platemap: pl.DataFrame | None,
) -> None:
    """Write ``sites``, ``wells`` at `time_index` and, for a time-lapse, ``timepoints``.

    A well without frames has no commit, and gets a row of nulls.
    """
    time_count, well_count = pipeline.layout.times, len(frames_by_well)
    indices = [index for index, name in enumerate(pipeline.profile_names) if not columns.is_position(name)]
    names = [pipeline.profile_names[index] for index in indices]
    site_profiles = np.empty((sum(map(len, frames_by_well.values())), len(names)), np.float32, order="F")
    well_profiles = np.full((well_count * time_count, len(names)), np.nan, np.float32, order="F")
    track_names = pipeline.tracking.names if pipeline.tracking else []
    track_profiles = np.full((well_count, len(track_names)), np.nan, np.float32)
    site_rows: list[tuple[object, ...]] = []
    well_rows: list[tuple[object, ...]] = []
    for well_index, (well, frames) in enumerate(frames_by_well.items()):
        if frames:
            _add_total_counts(frames, directory.get_cells_path(well))
            _, arrays = read_arrays(directory.get_commit_path(well))
            site_profiles[len(site_rows) :][: len(frames)] = arrays["sites"][:, indices]
            profiles = arrays["well"][:time_count, indices]
            well_profiles[len(well_rows) :][: len(profiles)] = profiles
            track_profiles[well_index] = arrays.get("tracks", np.nan)
        keys = (plate_id, well)
        site_rows += [(*keys, *_build_site_row(frame, pipeline.site_columns)) for frame in frames]
        frames_by_time = defaultdict(list)
        for frame in frames:
            frames_by_time[frame["time"]].append(frame)
        well_rows += [
            (*keys, index, *_count_well_frames(frames_by_time[index])) for index in range(time_count)
        ]

    def write_table(name: str, metadata: pl.DataFrame, profiles: np.ndarray, features: Sequence[str]) -> None:
        constants = (pl.lit(value).alias(column) for column, value in pipeline.constant_columns.items())
        metadata = metadata.with_columns(constants)
        metadata = metadata if platemap is None else join_platemap(metadata, platemap)
        write_parquet(directory.get_table_path(name), build_matrix_table(metadata, profiles, features))

    quality_schema = dict.fromkeys(pipeline.site_columns, pl.Float64)
    sites = pl.DataFrame(site_rows, {**_SITE_SCHEMA, **quality_schema}, orient="row")
    write_table(
        "sites", sites.with_columns(pl.col(n).fill_nan(None) for n in quality_schema), site_profiles, names
    )
    wells = pl.DataFrame(well_rows, _WELL_SCHEMA, orient="row")
    if time_count > 1:
        write_table("timepoints", wells, well_profiles, names)
    rows = slice(time_index, None, time_count)
    write_table(
        "wells", wells[rows], np.hstack([well_profiles[rows], track_profiles]), [*names, *track_names]
    )


def _add_total_counts(frames: list[FrameRecord], cells_path: Path) -> None:
    """Count the rows of the cell table for the frames of an earlier release."""
    frames = [
        frame for frame in frames if frame["cell_count"] is not None and "total_cell_count" not in frame
    ]
    if frames and is_parquet_complete(cells_path):
        counts = Counter(pl.read_parquet(cells_path, columns=[columns.SITE, columns.TIME], glob=False).rows())
        for frame in frames:
            frame["total_cell_count"] = counts[frame["site"], frame["time"]]


def _build_site_row(frame: FrameRecord, quality_columns: Sequence[str]) -> tuple[object, ...]:
    is_used, flags = not frame["flags"], "; ".join(frame["flags"]) or None
    counts = frame["cell_count"], frame["area"] * is_used
    return (
        frame["site"],
        frame["time"],
        *counts,
        is_used,
        flags,
        frame.get("total_cell_count"),
        *map(frame["values"].get, quality_columns),
    )


def _count_well_frames(frames: list[FrameRecord]) -> tuple[int | None, ...]:
    usable = [frame for frame in frames if not frame["flags"]]
    # Without a usable frame the cell count is unknown, which differs from a well whose cells all died.
    cell_count = sum(frame["cell_count"] or 0 for frame in usable) if usable else None
    total_counts = [frame["total_cell_count"] for frame in usable if "total_cell_count" in frame]
    total_count = sum(total_counts) if total_counts else None
    return cell_count, len(frames), len(usable), sum(frame["area"] for frame in usable), total_count
