"""The header of a barcode table, and its columns that select an assay or a recipe for each plate."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..._utils.tables import normalize_column_name, read_sheets
from ..plate import build_plate_id
from .layouts import HEADER_SEARCH_ROWS, find_table, is_well_header
from .well_columns import find_destination_columns, find_named_column

PLATE_HEADERS = (
    "assayplatebarcode", "platebarcode", "destinationplatebarcode", "plate", "plateid", "platename",
    "barcode",
)  # fmt: skip
PLATEMAP_HEADERS = ("platemapname", "platemap", "platemapfile", "layout")
_ASSAY_HEADERS = ("assay", "assayname")
_RECIPE_HEADERS = ("recipe", "recipename", "recipefile")


class BarcodeRow(NamedTuple):
    """What a barcode table states for one plate. A blank cell or an absent column is an empty string."""

    assay: str
    recipe: str
    platemap: str


def is_barcode_header(row: Sequence[str]) -> bool:
    """Return whether a row is the header of a table that assigns a plate map file to each plate."""
    names = set(map(normalize_column_name, row))
    return not (names.isdisjoint(PLATE_HEADERS) or names.isdisjoint(PLATEMAP_HEADERS))


def read_barcode_rows(path: Path, *, well_column: str | None = None) -> dict[str, list[BarcodeRow]]:
    """Return the distinct rows of each plate id. The result is empty if `path` is not a barcode table.

    A sheet that has a standard well column, or `well_column`, is a plate map.
    """

    def is_header(row: Sequence[str]) -> bool:
        names = set(map(normalize_column_name, row))
        values = (*_ASSAY_HEADERS, *_RECIPE_HEADERS, *PLATEMAP_HEADERS)
        return not (names.isdisjoint(PLATE_HEADERS) or names.isdisjoint(values))

    for sheet in read_sheets(path):
        if any(
            is_well_header(row) or find_destination_columns(row) or find_named_column(row, well_column)
            for row in sheet.rows[:HEADER_SEARCH_ROWS]
        ):
            continue
        if table := find_table(sheet, is_header, str(path)):
            columns = (
                table.columns[header]
                if (header := table.find_column(names))
                else [""] * len(table.row_numbers)
                for names in (PLATE_HEADERS, _ASSAY_HEADERS, _RECIPE_HEADERS, PLATEMAP_HEADERS)
            )
            rows = defaultdict(list)
            for plate, *cells in dict.fromkeys(zip(*columns, strict=True)):
                if plate and any(cells):
                    rows[build_plate_id(plate, "")].append(BarcodeRow(*cells))
            return dict(rows)
    return {}
