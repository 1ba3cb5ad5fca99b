"""The worker task that combines a well's staged sites into a cell table and a profile, and commits them."""

import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from .. import columns
from .._utils.matrix_tables import build_matrix_table
from ..pipeline.pipeline import ObjectTable
from ..results.integrity import compute_checksums
from ..results.records import CommitRecord, FrameRecord
from ..results.storage import abort_on_write_error, write_arrays, write_parquet, write_parquet_parts
from .site_task import PlateJob
from .track_tasks import WellTracks

BATCH_BYTES = 2**25
"""The approximate size of the part of a cell table that is in memory. A time point is never split."""

type StagedFrames = dict[int, Path]
"""The staged file of each frame, by its index in the commit's ``frames``."""


@dataclass(frozen=True)
class WellResult:
    """The return value of a well task."""

    seconds: dict[str, float]


def commit_well(job: PlateJob, well: str, commit: CommitRecord) -> WellResult:
    """Write a well's cell table, and then the commit, which contains its profiles."""
    start_time, directory, pipeline = time.perf_counter(), job.directory, job.stream.pipeline
    # dask reruns a task whose worker died before reporting, and the staged files may be deleted by then.
    if (existing := directory.read_commit(well)) and existing["run"] == commit["run"]:
        return WellResult({})
    frames = commit["frames"]
    time_count = max(frame["time"] for frame in frames) + 1
    staged = {
        index: job.get_staged_frame_path(well, frame["site"], frame["time"])
        for index, frame in enumerate(frames)
        if frame["cell_count"] is not None
    }
    site_numbers = {frames[index]["site"] for index in staged}
    profiles = {
        "sites": np.full((len(frames), len(pipeline.profile_names)), np.nan, np.float32),
        "well": np.full((time_count, len(pipeline.profile_names)), np.nan, np.float32),
    }
    staged_tracks = {number: job.get_staged_tracks_path(well, number) for number in site_numbers}
    tracks = WellTracks(pipeline, pipeline.tracking, staged_tracks) if pipeline.tracking else None

    batches = _split_into_batches(frames, staged)
    tables = (_build_cell_table(job, well, frames, batch, tracks, profiles) for batch in batches)
    if len(batches) == 1:
        write_parquet(directory.get_cells_path(well), next(tables))
    else:
        write_parquet_parts(directory.get_cells_path(well), tables, job.staging_directory)
    if tracks:
        table, profiles["tracks"] = tracks.measure_tracks(time_count)
        write_parquet(
            directory.get_tracks_path(well), _build_key_columns(job, well, len(table)).hstack(table)
        )
    if site_numbers:
        with abort_on_write_error(directory.labels_path):
            job.label_writer.write_well(well, site_numbers)
    paths = [directory.get_cells_path(well), directory.get_tracks_path(well)]
    paths += directory.get_well_labels_path(well).rglob("*")
    names = (str(path.relative_to(directory.path)) for path in paths if path.is_file())
    commit = {**commit, "files": compute_checksums(directory.path, names)}
    write_arrays(directory.get_commit_path(well), commit, profiles)
    for path in (*staged.values(), *staged_tracks.values()):
        path.unlink(missing_ok=True)
    return WellResult({"aggregate and commit": time.perf_counter() - start_time})


def _split_into_batches(frames: list[FrameRecord], staged: StagedFrames) -> list[StagedFrames]:
    """Order the staged frames by time and then by site, and split them into at least one batch."""
    by_time: dict[int, StagedFrames] = defaultdict(dict)
    for index, path in staged.items():
        by_time[frames[index]["time"]][index] = path
    batches: list[StagedFrames] = [{}]
    byte_count = 0
    for _, paths in sorted(by_time.items()):
        if byte_count >= BATCH_BYTES:
            batches.append({})
            byte_count = 0
        batches[-1] |= paths
        byte_count += sum(path.stat().st_size for path in paths.values())
    return batches


def _build_cell_table(
    job: PlateJob,
    well: str,
    frames: list[FrameRecord],
    batch: StagedFrames,
    tracks: WellTracks | None,
    profiles: dict[str, np.ndarray],
) -> pl.DataFrame:
    """Return the cells of `batch`, and fill in the rows of `profiles` for its frames and time points."""
    pipeline, site_profiles = job.stream.pipeline, profiles["sites"]
    no_flags = np.zeros((0, len(pipeline.cell_flags)), bool)
    parts = [ObjectTable(np.zeros(0, np.int64), site_profiles[:0, : len(pipeline.features)], no_flags)]
    for index, path in batch.items():
        with np.load(path) as staged:
            site_profiles[index] = staged["profile"]
            parts.append(ObjectTable(staged["ids"], staged["features"], staged["flags"]))
    cells = ObjectTable(
        np.concatenate([part.ids for part in parts]),
        np.concatenate([part.features.T for part in parts], axis=1).T,
        np.concatenate([part.flags for part in parts]),
    )
    frame_indices = np.repeat(np.array(list(batch), int), [len(part.ids) for part in parts[1:]])
    del parts
    frame_sites, frame_times = np.array([(frame["site"], frame["time"]) for frame in frames]).T
    is_frame_used = np.array([not frame["flags"] for frame in frames])
    sites, times = frame_sites[frame_indices], frame_times[frame_indices]
    is_used = pipeline.get_inclusion_mask(cells) & is_frame_used[frame_indices]
    for time_index in {frames[index]["time"] for index in batch}:
        profiles["well"][time_index] = pipeline.aggregate_profile(
            cells.select_features(is_used & (times == time_index)),
            site_profiles[is_frame_used & (frame_times == time_index)],
        )

    metadata = _build_key_columns(job, well, len(is_used)).hstack(
        [
            pl.Series(columns.SITE, sites),
            pl.Series(columns.TIME, times),
            pl.Series(columns.OBJECT_NUMBER, cells.ids),
            *(tracks.build_cell_columns(times) if tracks else ()),
            *map(pl.Series, pipeline.cell_flags, cells.flags.T, strict=True),
            pl.Series(columns.USED, is_used),
        ]
    )
    return build_matrix_table(metadata, cells.features, pipeline.features)


def _build_key_columns(job: PlateJob, well: str, row_count: int) -> pl.DataFrame:
    keys = {columns.PLATE: job.plate_id, columns.WELL: well, **job.stream.pipeline.constant_columns}
    return pl.DataFrame(
        {name: pl.repeat(v, row_count, dtype=pl.String, eager=True) for name, v in keys.items()}
    )
