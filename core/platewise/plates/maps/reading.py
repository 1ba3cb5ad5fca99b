"""Reading plate maps, which describe the contents of each well."""

import logging
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from ..._utils.tables import Sheet, read_sheets
from ..._utils.text import format_truncated_list
from ...columns import PLATE, WELL
from ...errors import InputError
from ..plate import build_plate_id
from .barcodes import PLATE_HEADERS, PLATEMAP_HEADERS, is_barcode_header
from .layouts import find_table
from .parsing import parse_platemap
from .records import TextPlatemap, format_location
from .values import add_metadata_prefix, build_dataframe, infer_column_types

log = logging.getLogger(__name__)

_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".xlsx", ".xml")


def read_platemap(
    path: str | Path, *, plate: str | None = None, well_column: str | None = None
) -> pl.DataFrame:
    """Read a plate map from a long table, grids, a dispenser's transfer list or a barcode table.

    Parameters
    ----------
    path
        A CSV, TSV, xlsx or Excel XML file.
    plate
        The id of the plate to select if the file covers several plates. If None, all plates are returned,
        with the column ``Metadata_Plate``. It is ignored if the file has no plate ids.
    well_column
        The header of the column with the well names. If None, the column is found by its standard name.

    Returns
    -------
    polars.DataFrame
        One row per well, sorted by plate row and column, with ``Metadata_Well`` and the file's columns
        prefixed with ``Metadata_``. Blank cells are null. A column of plain numbers is numeric, but values
        such as ``000123`` and ``1E4``, barcodes and ids remain text. The transfers into a well
        are merged into one row, and a well whose transfer failed has no row.

    Raises
    ------
    InputError
        If the file contains no valid plate map, or has plate ids and does not list `plate`.
    """
    if plate is not None:
        return read_platemaps(path, [plate], well_column=well_column)[plate]
    return infer_column_types(read_text_platemap(Path(path), None, well_column).table)


def read_platemaps(
    path: str | Path, plates: Sequence[str], *, well_column: str | None = None
) -> dict[str, pl.DataFrame]:
    """Read the plate maps of several plates, parsing the file once.

    Parameters
    ----------
    path
        A file in any layout that `read_platemap` accepts.
    plates
        The plate ids.
    well_column
        The header of the column with the well names. If None, the column is found by its standard name.

    Returns
    -------
    dict[str, polars.DataFrame]
        The result of `read_platemap` for each plate id. If the file has no plate ids, all plates get the same
        map.

    Raises
    ------
    InputError
        If the file contains no valid plate map, or has plate ids and does not list one of `plates`.
    """
    table = read_text_platemap(Path(path), plates, well_column).table
    if PLATE not in table.columns:
        return dict.fromkeys(plates, infer_column_types(table))
    parts = table.partition_by(PLATE, as_dict=True, include_key=False)
    file_ids = _match_plate_ids(Path(path), table[PLATE], plates)
    return {plate: infer_column_types(parts[name,]) for plate, name in zip(plates, file_ids, strict=True)}


def read_text_platemap(path: Path, plates: Sequence[str] | None, well_column: str | None) -> TextPlatemap:
    """Read a plate map in any layout, without converting its values. `plates` are the requested plate ids."""
    sheets = read_sheets(path)
    platemap = parse_platemap(path, sheets, plates or (), well_column)
    return _read_barcode_table(path, sheets, plates, well_column) if platemap is None else platemap


def _read_barcode_table(
    path: Path, sheets: Sequence[Sheet], requested_plates: Sequence[str] | None, well_column: str | None
) -> TextPlatemap:
    tables = (find_table(sheet, is_barcode_header, format_location(path, sheet)) for sheet in sheets)
    table = next(filter(None, tables))
    plate_column, map_column = (
        str(table.find_column(PLATE_HEADERS)),
        str(table.find_column(PLATEMAP_HEADERS)),
    )
    other_columns = {name: cells for name, cells in table.columns.items() if name != plate_column}
    plates = build_dataframe({PLATE: table.columns[plate_column]}, other_columns, str(path)).unique(
        maintain_order=True
    )
    plates = plates.drop_nulls([PLATE, add_metadata_prefix(map_column)])
    if requested_plates is not None:
        plates = plates.filter(pl.col(PLATE).is_in(_match_plate_ids(path, plates[PLATE], requested_plates)))
    if plates.is_empty():
        raise InputError(
            f"{path} has no row with both {plate_column} and {map_column}. Fill in both columns."
        )
    if len(duplicates := plates.filter(pl.col(PLATE).is_duplicated())):
        raise InputError(f"{path} has conflicting rows for the plate {duplicates[PLATE][0]}. Keep one row.")
    parts, missing, well_columns, ignored = [], [], list[str](), []
    for (name,), rows in plates.group_by(add_metadata_prefix(map_column), maintain_order=True):
        directories = (path.parent, path.parent / "platemap", path.parent / "platemaps")
        candidates = (directory / f"{name}{suffix}" for directory in directories for suffix in _SUFFIXES)
        file = next((candidate for candidate in candidates if candidate.is_file()), None)
        if file is None:
            missing.append(str(name))
        elif (platemap := parse_platemap(file, read_sheets(file), (), well_column)) is None:
            raise InputError(f"{file}, listed in {path}, contains no plate map. Add a long table or a grid.")
        elif (layout := platemap.table)[WELL].is_duplicated().any():
            raise InputError(f"{file}, listed in {path}, covers several plates. Keep one plate in each file.")
        else:
            well_columns += platemap.well_columns
            ignored += [f"{file.name}: {note}" for note in platemap.ignored]
            parts.append(
                rows.join(layout.drop(rows.columns, strict=False), how="cross", maintain_order="left_right")
            )
    if missing:
        message = (
            f"{path} lists plate maps that are not in its directory, platemap/ or platemaps/: "
            f"{format_truncated_list(missing)}"
        )
        if not parts or requested_plates is not None:
            raise InputError(f"{message}. Copy the files to one of those directories.")
        log.warning("%s. The plates that use them are skipped.", message)
        ignored.append(f"the plates whose plate maps are missing: {format_truncated_list(missing)}")
    return TextPlatemap(pl.concat(parts, how="diagonal"), "barcode table", well_columns, ignored)


def _match_plate_ids(path: Path, file_ids: pl.Series, plates: Sequence[str]) -> list[str]:
    """Return the file's spelling of each plate id, which may have been sanitized as a directory name."""
    unique_ids = file_ids.unique(maintain_order=True).to_list()
    ids_by_name = {build_plate_id(name, ""): name for name in reversed(unique_ids)} | {
        name: name for name in unique_ids
    }
    for plate in plates:
        if plate not in ids_by_name:
            raise InputError(
                f"{path} does not list the plate {plate!r}; it lists {format_truncated_list(unique_ids)}. "
                "Add the plate, or import it with --plate-id."
            )
    return [ids_by_name[plate] for plate in plates]
