"""Locating grids in the shape of the plate, with column numbers at the top and row labels on the left."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile, zip_longest
from string import ascii_uppercase

from ..._utils.tables import MAX_CELLS, Sheet, normalize_column_name
from ..._utils.text import format_truncated_list
from ..wells import MAX_ROWS, format_well, parse_row

PLATE_SHAPES = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))
_UNTITLED_CORNERS = ("", "row", "rows", "well", "rowcol", "rowcolumn")
_ROW_LABEL = re.compile(
    r"(?P<prefix>row[\W_]*|r(?=\d)|)(?P<row>[a-z]{1,2}|\d{1,2})", re.IGNORECASE | re.ASCII
)
_SUMMARY_LABELS = (
    "sum",
    "avg",
    "sd",
    "std",
    "sem",
    "cv",
    "%cv",
    "cv%",
    "min",
    "max",
    "key",
    "nb",
    "nm",
    "um",
    "μm",
)
_ROW_SEQUENCES_1536 = (
    [first + second for first in "ABCDEFGH" for second in "ABCD"],
    [first + second for first in ascii_uppercase[:16] for second in "AB"],
    [*ascii_uppercase, *"ABCDEF"],
    [*ascii_uppercase, *(letter * 2 for letter in "ABCDEF")],
)
"""Other labels for the 32 rows of a 1536-well plate, in upper case."""

type NumberedRow = tuple[int, list[str]]


@dataclass(frozen=True)
class Grid:
    """The cells of one grid."""

    sheet: Sheet
    title: str
    cells: dict[str, str]
    """The text of each well."""
    lines: Sequence[int]
    """The numbers of the sheet's rows that the grid occupies."""
    has_row_letters: bool = False
    error: str = ""
    """The reason why the grid cannot be read, as the end of a message that starts with the file's name."""


def find_grids(sheet: Sheet) -> list[Grid]:
    """Return the grids of a sheet, which may be arranged vertically and horizontally.

    A grid is a row of increasing column numbers above rows that start with a row label. Its title is in its
    top left corner, or else alone on the preceding row. Empty rows and columns are skipped.
    """
    nonempty_columns = {index for row in sheet.rows for index, cell in enumerate(row) if cell}
    rows = [
        (line, [cell for index, cell in enumerate(row) if index in nonempty_columns])
        for line, row in enumerate(sheet.rows, 1)
        if any(row)
    ]
    grids: list[Grid] = []
    last_lines: dict[int, int] = {}  # For each column, the last row that belongs to a grid.
    for index, (line, header) in enumerate(rows[:-1]):
        for corner, numbers in _find_number_runs(header):
            if last_lines.get(corner, 0) < line and (grid := _read_grid(sheet, rows, index, corner, numbers)):
                grids.append(grid)
                if grid.has_row_letters or not grid.error:
                    last_lines |= dict.fromkeys(range(corner, corner + len(numbers) + 1), grid.lines[-1])
    return grids


def find_transposed_grids(sheet: Sheet) -> list[Grid]:
    """Return the grids that have row letters at the top and column numbers on the left."""
    if len(sheet.rows) * max(map(len, sheet.rows), default=0) > MAX_CELLS:
        return []
    transposed = Sheet(sheet.name, list(map(list, zip_longest(*sheet.rows, fillvalue=""))), sheet.separator)
    return [
        Grid(sheet, grid.title, grid.cells, range(1, len(sheet.rows) + 1), error=error)
        for grid in find_grids(transposed)
        if grid.has_row_letters and len(grid.lines) > 2
        for error in [grid.error.replace(", row ", ", column ", 1)]
    ]


def _read_grid(
    sheet: Sheet, rows: Sequence[NumberedRow], index: int, corner: int, numbers: list[int]
) -> Grid | None:
    """Read the grid whose header is ``rows[index]``, or return None if no row labels follow."""
    header_line, header = rows[index]
    span = slice(corner, corner + len(numbers) + 1)
    following = [(line, row[span] or [""]) for line, row in rows[index + 1 : index + 2 * MAX_ROWS]]
    labels = _collect_labels(following)
    is_numbered = bool(labels) and labels[0].isdecimal()
    if labels and parse_row(header[corner]) == _get_row_number(labels[0]) - 1:
        return None  # The header is a row of increasing values.
    if header[corner] == str(numbers[0] - 1) and not _is_consecutive(list(map(_get_row_number, labels[:3]))):
        return None  # The corner is the first column number, so the rows have no labels.
    if not labels or (is_numbered and not _is_numbered_grid(header[corner], numbers, labels)):
        return None
    body, remainder = following[: len(labels)], following[len(labels) :]
    plate_rows = _parse_row_labels(labels)
    cells = {
        format_well(plate_row, number): _get_cell(row, offset)
        for plate_row, (_, row) in zip(plate_rows, body, strict=False)
        for offset, number in enumerate(numbers, 1)
    }
    is_whole_plate = (len(plate_rows), len(numbers)) in PLATE_SHAPES
    repeat = next((i for i, plate_row in enumerate(plate_rows) if plate_row in plate_rows[:i]), None)
    if not plate_rows:
        error = (
            f", row {body[0][0]}, starts a grid with unknown row labels: {format_truncated_list(labels, 32)}."
            " Label the rows A to Z and then AA to AF, or number them from 1."
        )
    elif repeat is not None:
        well = format_well(plate_rows[repeat], numbers[0])
        error = f", row {body[repeat][0]}, repeats the well {well}. Remove the duplicate row."
    elif _get_cell(header, span.stop + 1) == str(numbers[-1] + 2):
        error = f", row {header_line}, has {header[span.stop]!r} in place of {numbers[-1] + 1}. Correct it."
    elif not is_whole_plate and (unread := _find_unread_row(remainder, body[-1][0], labels, len(numbers))):
        error = (
            f", row {unread[0]}, continues a grid, but {unread[1][0]!r} is not a row label. Label the row, "
            "or move it to another sheet."
        )
    else:
        error = ""
    titles = set(rows[index - 1][1][span] if index else []) - {""}
    title = "" if normalize_column_name(header[corner]) in _UNTITLED_CORNERS else header[corner]
    lines = [header_line, *(line for line, _ in body)]
    if not title and len(titles) == 1:
        title, lines = titles.pop(), [rows[index - 1][0], *lines]
    return Grid(sheet, title, cells, lines, not is_numbered, error)


def _collect_labels(rows: Sequence[NumberedRow]) -> list[str]:
    """Return the letters or numbers, without a prefix such as "Row", of the leading rows in one style."""
    labels: list[str] = []
    styles = set()
    for _, row in rows:
        if not (match := _ROW_LABEL.fullmatch(row[0])):
            break
        styles.add((match["prefix"].lower(), match["row"].isdecimal()))
        if len(styles) > 1:
            break
        labels.append(match["row"])
    if [label.upper() for label in labels[:32]] in _ROW_SEQUENCES_1536:
        return labels[:32]
    # Two letters that are no row, such as "ID" or "nM", are the title of the next grid, or a note.
    return list(takewhile(lambda label: label.isdecimal() or parse_row(label), labels))


def _is_numbered_grid(corner: str, numbers: Sequence[int], labels: Sequence[str]) -> bool:
    """Return whether numbers at the top and on the left are labels, and not the values of a table."""
    return (
        not re.fullmatch(r"\d{1,2}|-?\d*\.\d+", corner)
        and _is_consecutive(numbers)
        and _is_consecutive(list(map(int, labels[:2])))
    )


def _is_consecutive(numbers: Sequence[int]) -> bool:
    return len(numbers) > 1 and all(second == first + 1 for first, second in pairwise(numbers))


def _parse_row_labels(labels: Sequence[str]) -> list[int]:
    """Return the number of each row, or an empty list if the labels follow no known convention."""
    if [label.upper() for label in labels] in _ROW_SEQUENCES_1536:
        return list(range(1, 33))
    rows = [int(label) if label.isdecimal() else parse_row(label) or 0 for label in labels]
    # "Aa" and "BB" are rows 1 and 28 in other conventions, but would be read as rows 27 and 54.
    is_other_convention = (max(rows) > 48 and not _is_consecutive(rows)) or (
        rows[0] == 27 and labels[0] == "Aa"
    )
    return [] if is_other_convention or min(rows) < 1 or max(rows) > MAX_ROWS else rows


def _find_unread_row(
    rows: Sequence[NumberedRow], last_line: int, labels: Sequence[str], column_count: int
) -> NumberedRow | None:
    """Return the row that ended a grid, if it or a later row seems to belong to the grid."""
    for index, (line, row) in enumerate(rows):
        if _is_grid_header(row):
            break
        value_count = sum(map(bool, row[1:]))
        if index == 0:
            is_title = len(set(row) - {""}) == 1 and any(_is_grid_header(row) for _, row in rows[1:2])
            is_label = len(row[0]) <= 3 and row[0].casefold() not in _SUMMARY_LABELS
            if line == last_line + 1 and is_label and not is_title and 2 * value_count > column_count:
                return rows[0]
        elif (
            value_count > 1
            and row[0].isdecimal() == labels[-1].isdecimal()
            and _get_row_number(row[0]) > max(map(_get_row_number, labels))
        ):
            return rows[0]
    return None


def _get_row_number(label: str) -> int:
    return int(label) if label.isdecimal() and len(label) < 3 else parse_row(label) or 0


def _is_grid_header(row: Sequence[str]) -> bool:
    return not _get_row_number(row[0]) and any(
        corner == 0 and numbers[1] == numbers[0] + 1 for corner, numbers in _find_number_runs(row)
    )


def _get_cell(row: Sequence[str], index: int) -> str:
    return row[index] if index < len(row) else ""


def _find_number_runs(row: Sequence[str]) -> list[tuple[int, list[int]]]:
    """Return each run of two or more increasing column numbers, with the index of the preceding cell."""
    runs: list[tuple[int, list[int]]] = []
    for index, cell in enumerate(row):
        if index and cell.isdecimal() and len(cell) < 3 and int(cell):
            if runs and runs[-1][0] + len(runs[-1][1]) + 1 == index and int(cell) > runs[-1][1][-1]:
                runs[-1][1].append(int(cell))
            else:
                runs.append((index - 1, [int(cell)]))
    return [run for run in runs if len(run[1]) > 1]
