"""Recognizing the layout of a plate map file, and combining its sheets."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from ..._utils.tables import Sheet
from ...columns import PLATE, WELL
from ...errors import InputError
from ..plate import build_plate_id
from ..wells import get_well_position
from .barcodes import is_barcode_header
from .grids import Grid, find_grids, find_transposed_grids
from .layouts import find_header_index, is_well_header
from .long_tables import parse_long_table
from .records import TextPlatemap, describe_unused_rows, format_location
from .sections import find_d300e_header_index, is_d300e_detail, is_d300e_header
from .transfers import parse_amount
from .unlabeled_grids import find_unlabeled_grids
from .values import build_dataframe, convert_decimal_commas
from .well_columns import (
    build_missing_column_error,
    find_destination_columns,
    find_named_column,
)

_DEFAULT_SHEET_NAME = re.compile(r"(Sheet|Tabelle|Feuil|Hoja) ?\d*|")
_D300E_SHEET_NAME = re.compile(
    r"summary|fluids|plates?\b|events|dispens|start time|spatial|^\d+ ", re.IGNORECASE
)
_PLATE_NAME = re.compile(r".*plate[\W_]*#[a-z]?|plate[\W_]+[a-z]")

type HeaderIndices = dict[int, int]
"""The index of the header row for the index of each sheet that has one."""


def parse_platemap(
    path: Path, sheets: Sequence[Sheet], plates: Collection[str], well_column: str | None
) -> TextPlatemap | None:
    """Return the plate map in `sheets`, or None if they hold a barcode table.

    The layouts are tried from the most explicit to the least, so that an auxiliary sheet does not replace a
    long table or a labeled grid. `plates` are the requested plate ids, which may be the names of sheets.
    """
    has_barcodes = bool(_find_headers(sheets, is_barcode_header))
    if well_column:
        if headers := _find_headers(sheets, lambda row: bool(find_named_column(row, well_column))):
            return _parse_tables(path, sheets, _prefer_d300e_wells(sheets, headers), plates, well_column)
        if not has_barcodes:
            raise _build_no_platemap_error(path, sheets, well_column)
        return None
    headers = {
        index: start
        for index, start in _find_headers(sheets, is_well_header).items()
        if sum(cell.isdecimal() for cell in sheets[index].rows[start]) < 2  # "Well" may be a grid's corner.
    }
    other_sheets = {index: sheet for index, sheet in enumerate(sheets) if index not in headers}
    d300e_headers = {
        index: start
        for index, sheet in other_sheets.items()
        if (start := find_d300e_header_index(sheet)) is not None
    }
    grids = [
        grid
        for index, sheet in other_sheets.items()
        if not (d300e_headers and (index in d300e_headers or _D300E_SHEET_NAME.search(sheet.name)))
        for grid in find_grids(sheet)
    ]
    lettered = [grid for grid in grids if grid.has_row_letters]
    if any(map(_has_content, lettered)):
        if headers:
            raise _build_several_maps_error(path, [*(sheets[index] for index in headers), lettered[0].sheet])
        layouts = {frozenset(grid.cells) for grid in lettered}
        grids = [
            grid
            for grid in grids
            if grid.has_row_letters or frozenset(grid.cells) in layouts or len(grid.cells) in (96, 384, 1536)
        ]
        return _combine_grids(path, sheets, grids, plates, "grids")
    headers = (
        headers or d300e_headers or _find_headers(sheets, lambda row: bool(find_destination_columns(row)))
    )
    if headers:
        return _parse_tables(path, sheets, _prefer_d300e_wells(sheets, headers), plates, None)
    if has_barcodes:
        return None
    if any(map(_has_content, grids)):
        return _combine_grids(path, sheets, grids, plates, "grids")
    if not lettered:
        grids = [grid for sheet in sheets for grid in find_transposed_grids(sheet)]
        if any(map(_has_content, grids)):
            return _combine_grids(path, sheets, grids, plates, "transposed grids")
        grids = [grid for sheet in sheets for grid in find_unlabeled_grids(sheet)]
        if grids:
            return _combine_grids(path, sheets, grids, plates, "unlabeled grids")
    raise _build_no_platemap_error(path, sheets, None)


def _find_headers(sheets: Sequence[Sheet], is_header: Callable[[Sequence[str]], bool]) -> HeaderIndices:
    starts = (find_header_index(sheet, is_header) for sheet in sheets)
    return {index: start for index, start in enumerate(starts) if start is not None}


def _prefer_d300e_wells(sheets: Sequence[Sheet], headers: HeaderIndices) -> HeaderIndices:
    """Drop a D300e report's "Tabular detail" sheet if it also has "Tabular", which has the same wells."""
    if not all(is_d300e_header(sheets[index].rows[start]) for index, start in headers.items()):
        return headers
    return {i: start for i, start in headers.items() if not is_d300e_detail(sheets[i].rows[start])} or headers


def _has_content(grid: Grid) -> bool:
    return bool(grid.error) or any(grid.cells.values())


def _build_no_platemap_error(path: Path, sheets: Sequence[Sheet], well_column: str | None) -> InputError:
    return build_missing_column_error(path, sheets, well_column) or InputError(
        f"{path} contains no plate map. Provide a Well column (or Row and Column, or --well-column NAME); a "
        "non-empty grid with column numbers from 1 at the top and row letters or numbers on the left; "
        "exactly 8 x 12, 16 x 24 or 32 x 48 values that start in the first column; or the columns "
        "Assay_Plate_Barcode and Plate_Map_Name."
    )


def _build_several_maps_error(path: Path, sheets: Sequence[Sheet]) -> InputError:
    return InputError(
        f"{path} contains several plate maps (see the sheets {', '.join(sheet.name for sheet in sheets)}). "
        "Keep one, or add a Plate column with the plate id to each."
    )


def _are_plate_ids(
    names: Collection[str], requested_plates: Collection[str], may_be_barcodes: bool = True
) -> bool:
    """Return whether sheet names or grid titles identify plates, and not variables."""
    names = set(names)
    if len(names) < 2:
        return False
    forms = {re.sub(r"\d+", "#", name.casefold()) for name in names}
    prefixes = {form.partition("plate")[0] for form in forms}
    is_barcode_series = len(forms) == 1 and all(re.search(r"\d{4}", name) for name in names)
    is_requested = any(
        name in requested_plates or build_plate_id(name, "") in requested_plates for name in names
    )
    return (
        (len(prefixes) == 1 and all(map(_PLATE_NAME.fullmatch, forms)))
        or names == {f"P{number}" for number in range(1, len(names) + 1)}
        or (is_barcode_series and may_be_barcodes)
        or (is_requested and all("#" in form for form in forms))
    )


def _parse_tables(
    path: Path,
    sheets: Sequence[Sheet],
    headers: HeaderIndices,
    plates: Collection[str],
    well_column: str | None,
) -> TextPlatemap:
    """Concatenate the long tables of one or more sheets, which must describe different plates."""
    used = [sheets[index] for index in headers]
    parts = [
        parse_long_table(sheet, start, well_column, format_location(path, sheet))
        for sheet, start in zip(used, headers.values(), strict=True)
    ]
    tables = [part.table for part in parts]
    if not any(PLATE in table.columns for table in tables) and _are_plate_ids([s.name for s in used], plates):
        tables = [
            t.with_columns(pl.lit(sheet.name).alias(PLATE)) for t, sheet in zip(tables, used, strict=True)
        ]
    table = pl.concat(tables, how="diagonal")
    if tables[1:] and (
        not all(PLATE in table.columns for table in tables) or table.select(PLATE, WELL).is_duplicated().any()
    ):
        raise _build_several_maps_error(path, used)
    ignored = [note for part in parts for note in part.ignored]
    ignored += [
        note
        for index, sheet in enumerate(sheets)
        if index not in headers
        for note in describe_unused_rows(sheet, ())
    ]
    well_columns = [name for part in parts for name in part.well_columns]
    return replace(parts[0], table=table, well_columns=well_columns, ignored=ignored)


def _name_grids(grids: Sequence[Grid], requested_plates: Collection[str]) -> list[tuple[str, str]]:
    """Return the plate id, which may be empty, and the column name of each grid."""
    grid_counts = Counter(grid.sheet.name for grid in grids)
    sheet_names = {name: "" if _DEFAULT_SHEET_NAME.fullmatch(name) else name for name in grid_counts}
    filled = list(filter(_has_content, grids))
    # A grid of numbers may hold the doses of a compound whose name looks like a barcode.
    has_text = any(cell and parse_amount(cell) is None for grid in filled for cell in grid.cells.values())
    are_sheets_plates = _are_plate_ids(
        {sheet_names[grid.sheet.name] for grid in filled}, requested_plates, has_text
    )
    if _are_plate_ids([grid.title for grid in filled], requested_plates, has_text):
        return [
            (grid.title, (not are_sheets_plates and sheet_names[grid.sheet.name]) or "Treatment")
            for grid in grids
        ]
    names = [
        (grid_counts[grid.sheet.name] == 1 and sheet_names[grid.sheet.name]) or grid.title or "Treatment"
        for grid in grids
    ]
    filled_names = [name for name, grid in zip(names, grids, strict=True) if _has_content(grid)]
    if are_sheets_plates or (len(set(filled_names)) < len(filled_names) and all(sheet_names.values())):
        return [(grid.sheet.name, grid.title or "Treatment") for grid in grids]
    return [("", name) for name in names]


def _combine_grids(
    path: Path, sheets: Sequence[Sheet], grids: Sequence[Grid], requested_plates: Collection[str], layout: str
) -> TextPlatemap:
    """Make each grid a column of its plate."""
    plates: dict[str, dict[str, Mapping[str, str]]] = defaultdict(dict)
    used_lines = defaultdict[str, set[int]](set)
    for grid, (plate, name) in zip(grids, _name_grids(grids, requested_plates), strict=True):
        location = format_location(path, grid.sheet)
        if grid.error:
            raise InputError(location + grid.error)
        if not _has_content(grid):
            continue
        if name in plates[plate]:
            raise InputError(f"{location} has two grids for {name!r}. Rename one in its top left cell.")
        values = convert_decimal_commas(list(grid.cells.values()), grid.sheet, location)
        plates[plate][name] = dict(zip(grid.cells, values, strict=True))
        used_lines[grid.sheet.name].update(grid.lines)
    tables = []
    for plate, columns in plates.items():
        wells = sorted({well for cells in columns.values() for well in cells}, key=get_well_position)
        keys = {WELL: wells, PLATE: [plate] * len(wells)} if plate else {WELL: wells}
        by_name = {name: [cells.get(well, "") for well in wells] for name, cells in columns.items()}
        tables.append(build_dataframe(keys, by_name, str(path)))
    ignored = [note for sheet in sheets for note in describe_unused_rows(sheet, used_lines[sheet.name])]
    return TextPlatemap(pl.concat(tables, how="diagonal"), layout, (), ignored)
