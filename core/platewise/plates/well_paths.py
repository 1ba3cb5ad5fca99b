"""Naming the wells that a plate's metadata lists."""

import re
from collections.abc import Sequence

from ..errors import InputError
from .ngff import join_path
from .store import JsonObject
from .wells import format_well, is_well, parse_row, parse_well


def get_well_paths(attributes: JsonObject, location: str) -> dict[str, str]:
    """Return the path of each well by its standard name, from the attributes of the plate at `location`."""
    plate = attributes["plate"]
    rows, columns = (
        [str(item["name"] if isinstance(item, dict) else item) for item in plate.get(key) or ()]
        for key in ("rows", "columns")
    )
    row_numbers, column_numbers = _parse_numbers(rows), _parse_numbers(columns)
    has_zero_column = 0 in column_numbers
    is_bioformats2raw = "bioformats2raw.layout" in attributes
    lists_are_complete = _is_complete(row_numbers) and _is_complete(column_numbers)

    def get_well_name(path: str, entry: JsonObject) -> str:
        row, column = path.split("/")
        if is_well(path) or not ("rowIndex" in entry or row.isdecimal()):
            return (
                format_well(row, int(column) + 1) if has_zero_column and parse_row(row) else parse_well(path)
            )
        if "rowIndex" not in entry:  # early bioformats2raw names rows and columns by their zero-based index
            return format_well(int(row) + 1, int(column) + 1)
        row_index, column_index = entry["rowIndex"], entry["columnIndex"]
        if rows and parse_row(rows[row_index]) and columns[column_index].isdecimal():
            return format_well(rows[row_index], int(columns[column_index]) + has_zero_column)
        is_numeric = row.isdecimal() and column.isdecimal()
        # bioformats2raw may list only the rows and columns in use, even if they start at "1".
        if lists_are_complete and not (is_bioformats2raw and is_numeric):
            return format_well(row_index + 1, column_index + 1)
        if is_numeric and (is_bioformats2raw or has_zero_column or 0 in row_numbers):
            return format_well(int(row) + 1, int(column) + 1)
        raise InputError(
            f"The well {path} of {location} has rowIndex={row_index} and columnIndex={column_index}, but the "
            f"plate's rows ({', '.join(rows)}) or columns ({', '.join(columns)}) skip numbers, so its "
            "position is ambiguous. In the plate's metadata, list all rows and columns in order, or name "
            "the rows with letters."
        )

    paths: dict[str, str] = {}
    for entry in plate["wells"]:
        path = join_path("", entry["path"])
        name = get_well_name(path, entry)
        if paths.setdefault(name, path) != path:
            raise ValueError(f"{paths[name]} and {path} are both the well {name}")
    return paths


def _parse_numbers(names: Sequence[str]) -> list[int]:
    """Return the numbers that names such as ``2`` or ``Row2`` end in."""
    return [int(match[0]) for name in names if (match := re.search(r"\d+$", name))]


def _is_complete(numbers: list[int]) -> bool:
    """Return whether `numbers` count up from 0 or 1, as they do in a list of all rows or all columns."""
    return numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
