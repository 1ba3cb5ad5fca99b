"""Locating grids that lack row labels, column numbers or both, and are recognized by their shape."""

from collections.abc import Sequence
from itertools import groupby

from ..._utils.tables import Sheet
from ..wells import format_row, format_well, is_well
from .grids import PLATE_SHAPES, Grid
from .transfers import parse_amount

_SHAPES = PLATE_SHAPES[-3:]
"""96, 384 and 1536 wells. Too many other tables have the shape of a smaller plate."""


def find_unlabeled_grids(sheet: Sheet) -> list[Grid]:
    """Return the grids of a sheet that holds nothing but whole plates of values, titles and notes."""
    rows = sheet.rows
    # An empty line of a text file has no separators, whereas a row of empty wells does.
    lines = [line for line, row in enumerate(rows, 1) if len(row) > 1 or any(row) or not sheet.separator]
    value_lines = [line for line in lines if _has_values(rows[line - 1])]
    if not value_lines:
        return []
    has_title = _is_title(rows[lines[0] - 1])
    if not has_title and (grid := _read_block(sheet, lines, "")):
        return [grid]
    runs = groupby(lines, lambda line: _has_values(rows[line - 1]))
    blocks = [list(run) for has_values, run in runs if has_values]
    for candidates in (blocks, [value_lines]):
        grids = [_read_block(sheet, block, _find_title(rows, block[0])) for block in candidates]
        if all(grids):
            return list(filter(None, grids))
    return []


def _has_values(row: Sequence[str]) -> bool:
    return any(row[1:])


def _is_title(row: Sequence[str]) -> bool:
    return any(row) and not _has_values(row)


def _find_title(rows: Sequence[Sequence[str]], line: int) -> str:
    title = rows[line - 2][0] if line > 1 and _is_title(rows[line - 2]) else ""
    return "" if title.startswith(("#", "sep=")) else title


def _read_block(sheet: Sheet, lines: Sequence[int], title: str) -> Grid | None:
    """Read rows that start in the sheet's first column. Empty cells count only if the file has separators."""
    rows = [sheet.rows[line - 1] for line in lines]
    filled_width = max((index + 1 for row in rows for index, cell in enumerate(row) if cell), default=0)
    widths = {filled_width, *([len(rows[0])] if sheet.separator and len(set(map(len, rows))) == 1 else [])}
    for row_count, column_count in _SHAPES:
        has_numbers = [cell.lstrip("0") for cell in rows[0][:column_count]] == [
            str(number) for number in range(1, column_count + 1)
        ] and rows[:1] != rows[1:2]
        has_letters = [cell.upper() for row in rows for cell in row[:1]] == list(
            map(format_row, range(1, row_count + 1))
        )
        if len(rows) - has_numbers != row_count or column_count + has_letters not in widths:
            continue
        values = [[*row[has_letters:], *[""] * column_count][:column_count] for row in rows[has_numbers:]]
        if _has_table_header(values):
            return None
        cells = {
            format_well(row, column): cell
            for row, row_values in enumerate(values, 1)
            for column, cell in enumerate(row_values, 1)
        }
        return Grid(sheet, title, cells, [lines[0] - 1, *lines] if title else lines)
    return None


def _has_table_header(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether the first row has distinct names, one of which is above only numbers or well names."""
    return len(set(rows[0])) == len(rows[0]) and any(
        name and not is_value(name) and all(map(is_value, cells))
        for name, *cells in zip(*rows, strict=True)
        for is_value in (is_well, lambda cell: parse_amount(cell) is not None)
    )
