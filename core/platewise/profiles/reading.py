"""Reading results directories and profile tables into one `Profiles`."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from .._utils.text import format_truncated_list
from ..columns import GENERATED, IN_PLATEMAP, PLATE, WELL
from ..errors import InputError, SettingError
from ..plates import find_unmatched_wells, join_platemaps, read_platemaps
from ..results.reader import PlateResults, find_results
from .acquisitions import find_superseded_results, get_barcode
from .files import open_raw_table
from .inputs.aggregation import Level
from .inputs.cellprofiler import Export, read_exports
from .inputs.discovery import open_sources
from .inputs.loading import load_table, read_table
from .inputs.raw_table import RawTable
from .inputs.row_keys import RowKeys
from .table import Profiles

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

type ProfileSource = str | os.PathLike[str] | pl.DataFrame | pd.DataFrame
type _Input = tuple[Any, list[PlateResults]]

MAX_FLOAT64_VALUES = 2**25
"""Profiles with more values are stored in single precision."""


def read_profiles(
    sources: ProfileSource | Iterable[ProfileSource],
    *,
    level: Level = "well",
    platemap: str | Path | None = None,
    well_column: str | None = None,
) -> Profiles:
    """Read and concatenate profiles from one or more sources.

    Parameters
    ----------
    sources
        Output directories of `platewise.run`, plate directories, tables or directories of tables that other
        programs exported, or polars or pandas data frames. If output directories have several acquisitions of
        a barcode, only the latest is read, unless the directory of one is passed itself.
    level
        Whether a profile is a well or a site. The rows of a table of cells or sites are aggregated to this
        level. With ``"site"``, a well may have several rows.
    platemap
        A plate map to join. Its columns replace those of the same name.
    well_column
        The plate map's column with the well names. If None, it is found by its name.

    Returns
    -------
    Profiles
        The rows of all sources, in order, with CellProfiler's exports last. Above 2**25 values, they are in
        single precision.

    Raises
    ------
    InputError
        If a source is malformed, a source or a well occurs twice, or the sources differ in their features,
        measurement settings or generated channels.
    SettingError
        If `sources` is empty.
    """
    parts: dict[str, Profiles] = {}
    value_count = 0
    opened, exports = open_sources(list_sources(sources))
    inputs, notes = _select_acquisitions(opened)
    for name, part in _iterate_parts(inputs, exports, level):
        if name in parts:
            raise InputError(f"{name} occurs twice in the sources. Remove the duplicate.")
        value_count += part.values.size
        parts[name] = _cast_to_float32(part) if value_count > MAX_FLOAT64_VALUES else part
    if not parts:
        raise SettingError("No profiles were passed. Pass an output directory of `platewise run` or a table.")
    generated = _get_generated_channels(parts)
    _validate_compatibility(parts)
    _validate_unique_wells(parts, level)

    tables = [part.metadata for part in parts.values()]
    if any(IN_PLATEMAP in table.columns for table in tables):
        # The wells of a plate that was run without a map must not match a selector of blank values.
        tables = [
            table if IN_PLATEMAP in table.columns else table.with_columns(**{IN_PLATEMAP: not part.identity})
            for table, part in zip(tables, parts.values(), strict=True)
        ]
    metadata = pl.concat(tables, how="diagonal_relaxed")
    features = next(iter(parts.values())).features
    locations = {plate: path for part in parts.values() for plate, path in part.sources.items()}
    identity = next((part.identity for part in parts.values() if part.identity), None)
    notes += [note for part in parts.values() for note in part.notes]
    if generated:
        notes.append(f"A model generated the channels {generated}. Confirm findings with real stains.")
    values = _stack_values(parts, features, np.float32 if value_count > MAX_FLOAT64_VALUES else np.float64)
    if platemap is not None:
        barcodes = {plate.id: get_barcode(plate) for _, plates in inputs for plate in plates}
        metadata, missing = _join_platemap(metadata, platemap, well_column, barcodes)
        notes += _describe_missing_wells(f"Wells in {Path(platemap).name} that have no profile row", missing)
    for note in notes:
        log.warning("%s", note)
    return Profiles(metadata, values, features, locations, identity, tuple(notes))


def list_sources(sources: ProfileSource | Iterable[ProfileSource]) -> list[Any]:
    """Return one source or an iterable of sources as a list."""
    is_single = isinstance(sources, str | os.PathLike) or hasattr(sources, "columns")
    return list(sources) if isinstance(sources, Iterable) and not is_single else [sources]


def _select_acquisitions(sources: list[Any]) -> tuple[list[_Input], list[str]]:
    """Return each source with the run results to read from it, and a message for each that is skipped."""
    inputs: list[_Input] = []
    named: list[PlateResults] = []
    for source in sources:
        plates = []
        if isinstance(source, str | os.PathLike):
            path = Path(source).resolve()
            if path.is_dir():
                plates = find_results(Path(source))
            elif path.name in ("wells.parquet", "sites.parquet") and path.with_name("run.json").is_file():
                plates = [PlateResults(path.parent)]
            named += (plate for plate in plates if path.is_relative_to(plate.folder))
        inputs.append((source, plates))
    skipped = find_superseded_results([plate for _, plates in inputs for plate in plates], named)
    inputs = [(source, [plate for plate in plates if plate not in skipped]) for source, plates in inputs]
    return inputs, list(filter(None, skipped.values()))


def _iterate_parts(
    inputs: list[_Input], exports: list[Export], level: Level
) -> Iterator[tuple[str, Profiles]]:
    for number, (source, plates) in enumerate(inputs, 1):
        if isinstance(source, Path) and source.is_dir():
            for results in plates:
                rows = results.wells() if level == "well" else results.sites()
                name = str(results.folder)
                table = RawTable.from_frame(rows.lazy(), name)
                part, _ = load_table(table, RowKeys(results.id), {}, MAX_FLOAT64_VALUES)
                yield name, _attach_run_record(part, results)
            continue
        if isinstance(source, Path | RawTable):
            table = open_raw_table(source) if isinstance(source, Path) else source
        else:
            frame = source if isinstance(source, pl.DataFrame | pl.LazyFrame) else pl.from_pandas(source)
            table = RawTable.from_frame(frame.lazy(), f"table {number}", plate=f"table{number}")
        if plates and (level == "site" or source.name == "wells.parquet"):
            part, _ = load_table(table, RowKeys(table.plate), {}, MAX_FLOAT64_VALUES)
        else:
            part = read_table(table, level, MAX_FLOAT64_VALUES).profiles
        yield table.name, _attach_run_record(part, plates[0]) if plates else part
    for contents in read_exports(exports, level, MAX_FLOAT64_VALUES):
        yield contents.name, contents.profiles


def _attach_run_record(part: Profiles, results: PlateResults) -> Profiles:
    record, present = results.record, set(part.metadata[WELL])
    unmatched = record.get("platemap")
    unimaged = unmatched["unimaged_wells"] if unmatched else []
    states: Mapping[str, str] = record["wells"]
    outdated = {well for well, state in states.items() if state == "outdated"}
    notes = [
        *_describe_missing_wells(
            f"Wells of {results.id} that are not measured yet", sorted(states.keys() - present - outdated)
        ),
        *_describe_missing_wells(
            f"Wells of {results.id} whose images changed after they were measured (run the plate again)",
            sorted(outdated),
        ),
        *_describe_missing_wells(f"Wells in the plate map of {results.id} that have no images", unimaged),
    ]
    return replace(
        part, sources={results.id: results.folder}, identity=record["identity"], notes=(*part.notes, *notes)
    )


def _describe_missing_wells(cause: str, wells: Sequence[str]) -> list[str]:
    return [f"{cause}: {format_truncated_list(wells)}."] if wells else []


def _cast_to_float32(part: Profiles) -> Profiles:
    return replace(part, values=part.values.astype(np.float32, copy=False))


def _get_generated_channels(parts: dict[str, Profiles]) -> str | None:
    """Return the generated channels, which must be the same in all rows of all parts."""
    source_by_channels: dict[str | None, str] = {
        channels or None: name
        for name, part in parts.items()
        for channels in (part.metadata[GENERATED].unique() if GENERATED in part.metadata.columns else [None])
    }
    if len(source_by_channels) > 1:
        kinds = [
            f"{name} has {f'generated {channels}' if channels else 'real images'}"
            for channels, name in source_by_channels.items()
        ]
        raise InputError(
            f"Profiles of generated channels are not pooled with others: {kinds[0]}, and {kinds[1]}. "
            "Analyze them separately."
        )
    return next(iter(source_by_channels), None)


def _validate_compatibility(parts: dict[str, Profiles]) -> None:
    measured = [(name, part.identity) for name, part in parts.items() if part.identity]
    for name, identity in measured[1:]:
        if difference := _describe_difference(identity, measured[0][1], ""):
            raise InputError(
                f"{name} and {measured[0][0]} were measured with different settings: {difference}. Their "
                "features are not comparable. Run both into one output directory with one recipe, or analyze "
                "them separately."
            )
    (first_name, first), *others = parts.items()
    for name, part in others:
        if unshared := sorted(set(part.features) ^ set(first.features)):
            raise InputError(
                f"{name} and {first_name} have different features: {len(unshared)} are in only one, such as "
                f"{unshared[0]}. Pass profiles that were measured with one recipe, before feature selection."
            )


def _describe_difference(left: Any, right: Any, path: str) -> str | None:
    if isinstance(left, dict) and isinstance(right, dict):
        differences = (
            _describe_difference(left.get(key), right.get(key), f"{path}.{key}") for key in {**left, **right}
        )
        return next(filter(None, differences), None)
    return None if left == right else f"{path[1:]} is {left!r:.100} and {right!r:.100}"


def _validate_unique_wells(parts: dict[str, Profiles], level: Level) -> None:
    source_by_well: dict[tuple[str, str], str] = {}
    for name, part in parts.items():
        keys = part.metadata.select(PLATE, WELL)
        for key in (keys if level == "well" else keys.unique(maintain_order=True)).iter_rows():
            if key in source_by_well:
                location = (
                    f"twice in {name}"
                    if source_by_well[key] == name
                    else f"in both {source_by_well[key]} and {name}"
                )
                raise InputError(
                    f"The well {key[1]} of the plate {key[0]} is {location}. Give each well one row, and "
                    f"each plate a unique name in {PLATE}. Rows of sites or cells need the column Site or "
                    "ObjectNumber."
                )
            source_by_well[key] = name


def _stack_values(parts: dict[str, Profiles], features: tuple[str, ...], dtype: type) -> np.ndarray:
    """Concatenate the values, emptying `parts` so that the profiles are never in memory twice."""
    if len(parts) == 1:
        return parts.popitem()[1].values
    values: np.ndarray = np.empty((sum(map(len, parts.values())), len(features)), dtype)
    stop = len(values)
    while parts:
        part = parts.popitem()[1]
        column_indices = {name: index for index, name in enumerate(part.features)}
        values[stop - len(part) : stop] = part.values.take(
            [column_indices[name] for name in features], axis=1
        )
        stop -= len(part)
    return values


def _join_platemap(
    metadata: pl.DataFrame, platemap: str | Path, well_column: str | None, barcodes: Mapping[str, str]
) -> tuple[pl.DataFrame, list[str]]:
    """Return the metadata with the plate map's columns, and the map's wells that have no row."""
    present = dict(metadata.group_by(PLATE, maintain_order=True).agg(WELL).iter_rows())
    keys = {plate: barcodes.get(plate, plate) for plate in present}
    layouts_by_key = read_platemaps(platemap, list(keys.values()), well_column=well_column)
    layouts = {plate: layouts_by_key[key] for plate, key in keys.items()}
    missing = [
        f"{plate} {well}"
        for plate, wells in present.items()
        for well in find_unmatched_wells(wells, layouts[plate])[1]
    ]
    return join_platemaps(metadata, layouts, replace=True), missing
