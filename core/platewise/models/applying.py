"""Applying an encoder to the cells of plates or runs, in the calling process."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from .. import columns
from .._utils.files import atomic_path
from .._utils.matrix_tables import build_matrix_table
from .._utils.progress import Progress
from .._utils.spreadsheet import write_table
from .._utils.write_errors import translate_full_disk_errors
from ..engine.fitting import restart_when_scale_widens
from ..engine.frame_sources import FrameSource, PlateFrames
from ..engine.frames import FrameStream, MissingChannels
from ..errors import SettingError
from ..pipeline.pipeline import ObjectTable, Pipeline, get_step_key
from ..plates import Well
from ..plates.maps.joining import join_platemaps
from ..steps import Featurizer
from .data.frames import build_frame_inputs
from .destinations import validate_output_path
from .model import Inputs
from .workspace import scratch_folder

log = logging.getLogger(__name__)

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")


@dataclass(frozen=True)
class _EncodedFrame:
    site_number: int
    cells: ObjectTable
    is_used: np.ndarray
    frame_features: np.ndarray


def apply_encoder(
    step: Featurizer, inputs: Inputs, out: Path, *, level: Literal["cells", "wells"] = "cells"
) -> Path:
    """Encode the cells of plates or runs, with the values that `run` gives for `step`.

    Frames that are flagged or have missing data contribute no cells.

    Parameters
    ----------
    step
        The encoder or featurizer.
    inputs
        Plates, microscope directories or output directories of runs.
    out
        A directory for ``cells.parquet`` and ``wells.parquet``, or a ``.csv``, ``.tsv`` or ``.parquet`` file
        for the table of `level` alone. The well table has one row for each well and time point.
    level
        The main table.

    Returns
    -------
    pathlib.Path
        The path of the table of `level`.

    Raises
    ------
    SettingError
        If `out` would replace an input or is a file of another type, or if `step` does not match a plate.
    InputError
        If an input cannot be read.
    """
    is_file = out.suffix.lower() in TABLE_SUFFIXES
    validate_output_path(out if is_file else out / "wells.parquet", inputs)
    if out.is_file() and not is_file:
        raise SettingError(
            f"--out {out} is a file. Pass a directory, or a name that ends in {', '.join(TABLE_SUFFIXES)}."
        )
    paths: dict[str, Path] = (
        {level: out} if is_file else {name: out / f"{name}.parquet" for name in ("cells", "wells")}
    )
    frame_inputs = build_frame_inputs(inputs, is_segmented=True)
    with scratch_folder(inputs) as directory:
        tables = restart_when_scale_widens(
            lambda: _encode_plates(step, frame_inputs.open_plates(), directory)
        )
        for name, path in paths.items():
            table = tables[name].select(f"^{columns.METADATA}.*$", pl.exclude(f"^{columns.METADATA}.*$"))
            if path.suffix.lower() == ".parquet":
                with atomic_path(path) as temporary_path:
                    table.sink_parquet(temporary_path)
            else:
                write_table(table.collect(), path)
    return paths[level]


def _encode_plates(step: Featurizer, plates: list[PlateFrames], directory: Path) -> dict[str, pl.LazyFrame]:
    """Return the cell and well tables. The cells are stored in temporary files in `directory`."""
    pipelines = {
        plate: replace(plate.stream.pipeline, featurizers=(step,)).validate_steps() for plate in plates
    }
    cell_paths: list[Path] = []
    well_tables = []
    with Progress("Encoding", sum(len(plate.wells) for plate in plates), "wells") as progress:
        for plate, pipeline in pipelines.items():
            with plate.fitter.widen_scale_on_error():
                stream = replace(plate.stream, pipeline=pipeline).require_channels(pipeline.required_channels)
                stream = plate.fitter.fit_pipeline(stream)
                if (fit := stream.pipeline.fits.get(get_step_key(step))) and fit.summary:
                    log.info("%s: %s", plate.id, fit.summary)
                platemaps = {plate.id: plate.platemap}
                for well in plate.wells:
                    for cells, profile in _encode_well(plate, stream, well):
                        well_tables.append(join_platemaps(profile, platemaps))
                        cell_paths.append(directory / f"{len(cell_paths)}.parquet")
                        cells = join_platemaps(cells, platemaps)
                        with translate_full_disk_errors(cell_paths[-1]):
                            cells.write_parquet(cell_paths[-1], compression="lz4", statistics=False)
                    progress.advance()
    return {
        "cells": pl.concat(
            [pl.scan_parquet(path, glob=False) for path in cell_paths], how="diagonal_relaxed"
        ),
        "wells": pl.concat(well_tables, how="diagonal_relaxed").lazy(),
    }


def _encode_well(
    plate: PlateFrames, stream: FrameStream, well: Well
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield the cells and the profile of one well for each time point."""
    pipeline = stream.pipeline
    frames_by_time: dict[int, list[_EncodedFrame]] = {index: [] for index in range(plate.layout.times)}
    for site in well.sites:
        for time_index, checked in stream.iterate_frames(site):
            if isinstance(checked, MissingChannels):
                continue
            # As in a run, flagged frames are measured too, because the step may update ``frame.memory``.
            cells = pipeline.measure_objects(checked.frame)
            frame_features = pipeline.measure_frame(checked.frame)
            if checked.verdict.flags:
                continue
            if stream.stored:
                is_used = np.isin(cells.ids, FrameSource(plate, site, time_index).used_cells(checked.frame))
            else:
                is_used = pipeline.get_inclusion_mask(cells)
            frames_by_time[time_index].append(_EncodedFrame(site.number, cells, is_used, frame_features))
    for time_index, frames in frames_by_time.items():
        keys = {
            columns.PLATE: plate.id,
            columns.WELL: well.name,
            columns.TIME: time_index,
            **pipeline.constant_columns,
        }
        yield _build_tables(pipeline, pl.DataFrame(keys), frames)


def _build_tables(
    pipeline: Pipeline, keys: pl.DataFrame, frames: list[_EncodedFrame]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    ids = np.concatenate([np.zeros(0, np.int64), *(frame.cells.ids for frame in frames)])
    is_used = np.concatenate([np.zeros(0, bool), *(frame.is_used for frame in frames)])
    no_features = np.zeros((0, len(pipeline.features)), np.float32)
    features = np.concatenate([no_features, *(frame.cells.features for frame in frames)])
    metadata = keys[np.zeros(len(ids), int)].with_columns(
        pl.Series(columns.SITE, [frame.site_number for frame in frames for _ in frame.cells.ids], pl.Int64),
        pl.Series(columns.OBJECT_NUMBER, ids),
        pl.Series(columns.USED, is_used),
    )
    profile = pipeline.aggregate_profile(
        features[is_used], np.array([frame.frame_features for frame in frames])
    )
    well_metadata = keys.with_columns(
        pl.Series(columns.CELL_COUNT, [int(is_used.sum()) if frames else None], pl.Int64)
    )
    return (
        build_matrix_table(metadata, features, pipeline.features),
        build_matrix_table(well_metadata, profile[np.newaxis], pipeline.profile_names),
    )
