"""``platewise export``: converting the results of a run or a screen to other tools' formats."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from .._utils.legacy_outputs import is_earlier_table
from .._utils.output_manifests import Ownership
from .._utils.spreadsheet import write_table
from .._utils.staging import StagingArea
from ..errors import SettingError, build_unknown_choice_error, require_extra
from ..exporting.anndata import have_equal_values, write_anndata
from ..exporting.cells import list_cell_tables, write_plate_cells
from ..exporting.tracks import iterate_napari_tables
from ..profiles.results import RECORD_FILENAME, ScreenResults
from ..results.reader import PlateResults, find_results

FORMATS = ("csv", "anndata", "plate", "tracks")

_PROFILE_TABLES = ("wells", "sites", "timepoints", "normalized", "treatments")
_SCORE_TABLES = {"normalized": "well_scores", "treatments": "hits"}
"""For a screen's profile table, the score table that has the same rows."""


def export(
    folder: str | Path,
    *,
    to: str,
    out: str | Path | None = None,
    cells: bool = False,
    per_well: bool = True,
    overwrite: bool = False,
) -> list[Path]:
    """Export the results of a run or a screen.

    Parameters
    ----------
    folder
        The output directory of `run` or `screen`, or one plate's directory inside it.
    to
        The format. ``csv`` converts every table, and ``anndata`` every profile table. ``plate`` adds a run's
        labels and feature tables to the OME-Zarr plates that it measured. ``tracks`` writes a CSV file for
        napari for each site of a time-lapse.
    out
        The directory to write to. If None, write into `folder`. It must be None for ``plate``.
    cells
        Whether ``csv`` and ``anndata`` also convert a run's single-cell and track tables. The cells of each
        plate are written as one file, with the plate map's columns.
    per_well
        Whether `cells` also writes the cells of each well to a separate file.
    overwrite
        Whether to replace files, labels and tables that are not an unchanged earlier export.

    Returns
    -------
    list[Path]
        The files that were written, or for ``plate`` the plates.

    Raises
    ------
    SettingError
        If `to` is unknown or does not apply to these results, if the output cannot be written, or if a file
        would be replaced that requires `overwrite`.
    InputError
        If `folder` has no results, or for ``tracks`` no tracks. For ``plate``, also if a plate is remote or
        has changed since the run, if the run's labels are damaged, or if `overwrite` is required.
    """
    if to not in FORMATS:
        raise build_unknown_choice_error("export format", to, FORMATS)
    directory = Path(folder).resolve()
    screen = ScreenResults(directory) if (directory / RECORD_FILENAME).exists() else None
    plates = [] if screen and not any(directory.glob("*/run.json")) else find_results(directory)
    if not plates and (to in ("plate", "tracks") or cells):
        raise SettingError(
            f"{directory} contains a screen, which has no cells or labels. Specify a run's directory."
        )
    if to == "plate":
        if out is not None:
            raise SettingError(
                f"--to plate writes into the measured plates, and takes no --out. Remove --out {out}."
            )
        from ..exporting.plate import export_to_plate  # imports ome-zarr, which takes about a second

        return [path for plate in plates if (path := export_to_plate(plate, overwrite=overwrite))]
    if to == "anndata":
        require_extra("anndata", "anndata", "Exporting to AnnData")

    staging = StagingArea(Path(directory if out is None else out), "export")
    source_paths: dict[Path, Path] = {}

    def can_replace(path: Path, replacement: Path, ownership: Ownership) -> bool:
        if overwrite or ownership == "edited" or replacement not in source_paths:
            return overwrite
        # 0.2.0 wrote no manifest. If its export is newer than the source, it differs because it was edited.
        is_outdated = path.stat().st_mtime_ns <= source_paths[replacement].stat().st_mtime_ns
        return is_earlier_table(path, replacement) and (
            is_outdated or (to == "anndata" and have_equal_values(path, replacement))
        )

    def get_staged_path(path: Path) -> Path:
        return (staging.path / path.relative_to(directory)).with_suffix(
            ".h5ad" if to == "anndata" else ".csv"
        )

    if to == "tracks":
        tables = iterate_napari_tables(plates)
    else:
        stored_tables = _iterate_tables(screen, plates, cells, per_well, profiles_only=to == "anndata")
        tables = ((path, path, table) for path, table in stored_tables)
    merged_paths: list[Path] = []
    with staging.open():
        for path, source_path, table in tables:
            source_paths[staged_path := get_staged_path(path)] = source_path
            if to == "anndata":
                _write_stored_anndata(table, path, staged_path, screen)
            else:
                write_table(table, staged_path)
        for plate in plates if cells and to != "tracks" else ():
            merged_paths += write_plate_cells(plate, get_staged_path(plate.folder / "cells"))
        staging.commit(can_replace, "Move it, choose another --out, or add --overwrite to replace it.")
    return list(map(staging.get_target_path, [*source_paths, *merged_paths]))


def _write_stored_anndata(
    table: pl.DataFrame, source: Path, path: Path, screen: ScreenResults | None
) -> None:
    scores = screen.table(_SCORE_TABLES[source.stem]) if screen and source.stem in _SCORE_TABLES else None
    is_profile = source.stem in _PROFILE_TABLES
    missing = write_anndata(lambda: [table], path, scores=scores, min_present=0.5 * is_profile)
    if is_profile:  # The plate's file reports the counts for all cells.
        missing.log(source.with_suffix(path.suffix).relative_to(source.parents[1]))


def _iterate_tables(
    screen: ScreenResults | None,
    plates: list[PlateResults],
    cells: bool,
    per_well: bool,
    *,
    profiles_only: bool,
) -> Iterator[tuple[Path, pl.DataFrame]]:
    """Yield the path and content of each stored table, loading one at a time."""
    if screen:
        for name in screen.tables:
            if name in _PROFILE_TABLES or not profiles_only:
                yield screen.folder / f"{name}.parquet", screen.table(name)
    for plate in plates:
        yield plate.folder / "wells.parquet", plate.wells()
        yield plate.folder / "sites.parquet", plate.sites()
        if plate.record["plate"]["times"] > 1:
            yield plate.folder / "timepoints.parquet", plate.timepoints()
        for path in list_cell_tables(plate) if cells and per_well else ():
            yield path, plate.cells(path.stem, platemap=profiles_only)
        for path in sorted(plate.folder.glob("tracks/*.parquet")) if cells else ():
            yield path, plate.tracks(path.stem)
