"""Converting the text cells of a plate map to typed columns."""

import re

import polars as pl

from ..._utils.tables import Sheet
from ...columns import METADATA, PLATE, WELL
from ...errors import InputError

_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][+-]\d+)?")
_THOUSANDS_SEPARATED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}(,\d+)?")
_NUMBER = re.compile(r"-?(?:(?:0|[1-9]\d{0,14})(?:\.\d+)?|\.\d+)(?:[eE][+-]\d\d?)?", re.ASCII)
_IDENTIFIER_HEADER = re.compile(r"(?i:barcode|plate[\W_]?(map|id)|[\W_]id$)|[a-z]I[Dd]$")


def infer_column_types(table: pl.DataFrame) -> pl.DataFrame:
    """Move the key columns to the front, and cast each other column of plain numbers to a numeric type."""
    keys = [name for name in (PLATE, WELL) if name in table.columns]
    return table.select(
        *keys, *(_infer_column_type(table[name]) for name in table.columns if name not in keys)
    )


def add_metadata_prefix(name: str) -> str:
    """Return `name` with exactly one ``Metadata_`` prefix."""
    return METADATA + re.sub(f"^{METADATA}", "", name, flags=re.IGNORECASE)


def build_dataframe(keys: dict[str, list[str]], values: dict[str, list[str]], location: str) -> pl.DataFrame:
    """Return a table of string columns, with nulls for empty cells and a prefix on the names in `values`."""
    columns = dict(keys)
    for name, cells in values.items():
        if columns.setdefault(add_metadata_prefix(name), cells) != cells:
            raise InputError(
                f"{location} has two columns that map to {add_metadata_prefix(name)}. Rename one of them."
            )
    return pl.DataFrame(
        [pl.Series(name, [cell or None for cell in cells], pl.String) for name, cells in columns.items()]
    )


def convert_decimal_commas(cells: list[str], sheet: Sheet, location: str) -> list[str]:
    """Replace decimal commas with periods in a numeric column of a semicolon-separated file."""
    if sheet.separator != ";":  # spreadsheets use semicolons in locales with a decimal comma
        return cells
    cells_with_period = [cell for cell in cells if "." in cell]
    if cells_with_period and all(map(_THOUSANDS_SEPARATED.fullmatch, cells_with_period)):
        raise InputError(
            f"{location} contains {cells_with_period[0]}, in which the period may separate thousands or "
            "decimals. Save the file as xlsx, or with decimal commas and no thousands separators."
        )
    is_numeric = all(
        not cell or cell.lstrip("-").isdecimal() or _DECIMAL_COMMA.fullmatch(cell) for cell in cells
    )
    return [cell.replace(",", ".") for cell in cells] if is_numeric else cells


def _infer_column_type(column: pl.Series) -> pl.Series:
    texts = column.drop_nulls().unique().to_list()
    if not texts or _IDENTIFIER_HEADER.search(column.name) or not all(map(_NUMBER.fullmatch, texts)):
        return column
    if all(text.lstrip("-").isdecimal() for text in texts):
        return column.cast(pl.Int64)
    # If both 1.1 and 1.10 occur, the values are identifiers, such as clone names.
    stripped_decimals = [text.rstrip("0") for text in texts if re.fullmatch(r"[1-9]\d*\.[1-9]\d?", text)]
    return column if len(set(stripped_decimals)) < len(stripped_decimals) else column.cast(pl.Float64)
