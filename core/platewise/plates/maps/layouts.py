"""Locating a table in a sheet, and parsing its well column."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._utils.tables import Sheet, normalize_column_name, read_sheets
from ...errors import InputError
from ..wells import format_well, is_well, parse_well

_WELL_HEADERS = (
    "well", "wellposition", "wellid", "wellname", "wells", "destinationwell", "destwell", "welllocation",
    "position",
)  # fmt: skip
_ROW_HEADERS = ("row", "wellrow", "rowname", "platerow")
_COLUMN_HEADERS = ("column", "col", "wellcolumn", "wellcol", "columnname", "platecolumn")
HEADER_SEARCH_ROWS = 100


@dataclass(frozen=True)
class TextTable:
    """A table of unparsed text cells."""

    columns: dict[str, list[str]]
    """The cells of each column, by header. An empty cell is an empty string."""
    row_numbers: list[int]
    """The row of the file, counted from 1, for each entry of a column."""

    def find_column(self, names: Sequence[str]) -> str | None:
        """Return the header of the first column in `names` that exists.

        Parameters
        ----------
        names
            Candidates in order of preference, in lower case and without punctuation or the ``Metadata_``
            prefix.

        Returns
        -------
        str or None
            The header as written in the file, or None if no candidate matches.
        """
        return _find_column(list(self.columns), names)


def match_columns(header: Iterable[str], pattern: str) -> list[str]:
    """Return the headers whose normalized name matches all of the regular expression `pattern`."""
    return [name for name in header if re.fullmatch(pattern, normalize_column_name(name))]


def _find_column(header: Sequence[str], names: Sequence[str]) -> str | None:
    by_normalized_name = {normalize_column_name(cell): cell for cell in reversed(header)}
    return next((by_normalized_name[name] for name in names if name in by_normalized_name), None)


def is_well_header(header: Sequence[str]) -> bool:
    """Return whether a row is the header of a long plate map."""
    return bool(
        _find_column(header, _WELL_HEADERS)
        or (_find_column(header, _ROW_HEADERS) and _find_column(header, _COLUMN_HEADERS))
    )


def find_header_index(sheet: Sheet, is_header: Callable[[Sequence[str]], bool]) -> int | None:
    """Return the index of the first header among the top rows of a sheet."""
    return next((index for index, row in enumerate(sheet.rows[:HEADER_SEARCH_ROWS]) if is_header(row)), None)


def find_table(sheet: Sheet, is_header: Callable[[Sequence[str]], bool], location: str) -> TextTable | None:
    """Return the table below the first header, or None if the sheet has no header."""
    start = find_header_index(sheet, is_header)
    return None if start is None else build_table(sheet, start, len(sheet.rows), location)


def build_table(
    sheet: Sheet, start: int, stop: int, location: str, header: Sequence[str] | None = None
) -> TextTable:
    """Return the table in the rows `start` to `stop`, without empty rows, repeated headers and notes.

    `header` replaces the names in the row `start`.
    """
    header = header or sheet.rows[start]
    if duplicates := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{location} has two columns named {duplicates[0]!r}. Rename one of them.")
    rows = sheet.rows[start:stop]
    lines = enumerate(rows[: _find_table_end(rows)], start + 1)
    body = {line: row for line, row in lines if any(row) and row != rows[0]}
    for line, row in body.items():
        if sheet.separator and any(row[len(header) :]):
            raise InputError(
                f"{location}, row {line}, has more cells than the header. Put quotes around each value that "
                f"contains {sheet.separator!r}."
            )
    columns = {
        name: [row[index] if index < len(row) else "" for row in body.values()]
        for index, name in enumerate(header)
        if name
    }
    return TextTable(columns, list(body))


def _find_table_end(rows: Sequence[Sequence[str]]) -> int:
    """Return the index of the empty row before trailing notes (rows with one text that is not a well)."""
    end = len(rows)
    for index in reversed(range(end)):
        texts = set(rows[index]) - {""}
        if len(texts) > 1 or any(map(is_well, texts)):
            break
        end = end if texts else index
    return end


def find_well_columns(table: TextTable) -> list[str]:
    """Return the column with a standard well header, or a row and a column header, or an empty list."""
    pair = [name for name in (table.find_column(_ROW_HEADERS), table.find_column(_COLUMN_HEADERS)) if name]
    candidates = [[name] for header in _WELL_HEADERS[:-1] if (name := table.find_column([header]))]
    candidates += [pair] if len(pair) == 2 else []
    candidates += [[name]] if (name := table.find_column(_WELL_HEADERS[-1:])) else []
    # Some instruments number the wells in "Well", and name them in "Well Position".
    usable = (names for names in candidates if len(names) == 2 or any(map(is_well, table.columns[names[0]])))
    return next(usable, candidates[0] if candidates else [])


def parse_wells(table: TextTable, names: Sequence[str], location: str) -> list[str]:
    """Return the standard well name of each row, from one column or from a row and a column in `names`."""
    wells = []
    for line, *cells in zip(table.row_numbers, *(table.columns[name] for name in names), strict=True):
        if not any(cells):
            raise InputError(f"{location}, row {line}, has no well name. Add the name, or delete the row.")
        try:
            wells.append(parse_well(*cells) if len(names) == 1 else format_well(*cells))
        except InputError as error:
            raise InputError(f"{location}, row {line}: {error}") from None
    return wells


def read_well_table(path: Path) -> tuple[TextTable, list[str]]:
    """Read a table that has a well on each row, without converting its values.

    Parameters
    ----------
    path
        A CSV or TSV file, which may be gzipped, or an xlsx workbook, of which the first visible sheet is
        read.

    Returns
    -------
    tuple[TextTable, list[str]]
        The table, and the standard well name of each row. The table has `columns` (text cells by header),
        `row_numbers` (the row of the file for each entry) and the method `find_column`.

    Raises
    ------
    InputError
        If the file cannot be read, has no well column, or has an invalid well name.
    """
    table = find_table(read_sheets(path)[0], is_well_header, str(path))
    if table is None:
        raise InputError(f"{path} has no well column. Add the column Metadata_Well.")
    return table, parse_wells(table, find_well_columns(table), str(path))
