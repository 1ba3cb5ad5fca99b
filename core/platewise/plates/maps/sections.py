"""Locating the table of wells in a sheet, which may be a section of an Echo or Tecan D300e report."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..._utils.tables import Sheet, normalize_column_name
from ...errors import InputError
from ..wells import is_well
from .layouts import HEADER_SEARCH_ROWS, TextTable, build_table, match_columns
from .well_columns import find_destination_columns

_ECHO_MARKER = re.compile(r"\[(EXCEPTIONS|DETAILS)\]", re.IGNORECASE)
_ECHO_SECTION_END = re.compile(r"\[[A-Z ]+\]|Instrument .*|Run ID", re.IGNORECASE)


@dataclass(frozen=True)
class WellTable:
    """The rows that describe wells in a sheet."""

    table: TextTable
    header_lines: Sequence[int]
    exception_lines: frozenset[int] = frozenset()
    """The rows of an Echo report's ``[EXCEPTIONS]`` sections."""
    is_echo_report: bool = False


def is_d300e_header(row: Sequence[str]) -> bool:
    """Return whether a row is the header of a D300e report's "Tabular" or "Tabular detail" table."""
    return bool(match_columns((cell for cell in row if cell[:1] in "Dd"), "dispensedwell"))


def is_d300e_detail(header: Sequence[str]) -> bool:
    """Return whether a D300e table has a row for each dispense, and not for each well."""
    return bool(match_columns(header, "dispensed(conc(entration)?|volume).*"))


def find_d300e_header_index(sheet: Sheet) -> int | None:
    """Return the index of the "Tabular" header, or else of the "Tabular detail" header."""
    # A CSV report has all tabs in one file, so the header can be in any row.
    rows = sheet.rows if sheet.separator else sheet.rows[:HEADER_SEARCH_ROWS]
    indices = (index for index, row in enumerate(rows) if is_d300e_header(row))
    return min(indices, key=lambda index: is_d300e_detail(rows[index]), default=None)


def read_well_rows(sheet: Sheet, start: int, location: str) -> WellTable:
    """Read the table whose first header is the row `start`."""
    stop = len(sheet.rows)
    if is_d300e_header(sheet.rows[start]):
        return WellTable(_read_d300e_table(sheet, start, location), [start + 1])
    if find_destination_columns(sheet.rows[start]):
        if any(_ECHO_MARKER.fullmatch(_get_key(row)) for row in sheet.rows):
            return _read_echo_report(sheet, start, location)
        stop = _find_echo_footer(sheet.rows, start, stop)
    return WellTable(build_table(sheet, start, stop, location), [start + 1])


def _get_key(row: Sequence[str]) -> str:
    """Return the first cell of a section marker or a key-value row, and an empty string for other rows."""
    return next(filter(None, row), "") if len(row) - row.count("") <= 2 else ""


def _find_echo_footer(rows: Sequence[Sequence[str]], start: int, stop: int) -> int:
    """Return the index of the key-value rows at the end of ``rows[start:stop]``, or `stop` if it has none."""
    footer = stop
    for index in range(stop - 1, start, -1):
        if _ECHO_SECTION_END.fullmatch(key := _get_key(rows[index])):
            footer = index
        elif any(rows[index]) and (not key or any(map(is_well, rows[index][:1]))):
            break
    return footer


def _read_echo_report(sheet: Sheet, first_header: int, location: str) -> WellTable:
    """Concatenate the ``[EXCEPTIONS]`` and ``[DETAILS]`` sections, which may have different columns."""
    keys = list(map(_get_key, sheet.rows))
    boundaries = [index for index, key in enumerate(keys) if _ECHO_SECTION_END.fullmatch(key)]
    if not any(map(_ECHO_MARKER.fullmatch, keys[:first_header])):
        raise InputError(
            f"{location}, row {first_header + 1}, starts a table outside the sections of an Echo report. Add "
            "a row with [DETAILS] or [EXCEPTIONS] above it."
        )
    tables, header_lines, exception_lines = [], [], set()
    for marker, stop in pairwise([*boundaries, len(keys)]):
        indices = [index for index in range(marker + 1, stop) if any(sheet.rows[index])]
        if not indices or not _ECHO_MARKER.fullmatch(keys[marker]):
            continue
        # Only titles may precede the header, so that no transfer is skipped.
        start = next((index for index in indices if not keys[index] or index == first_header), indices[0])
        if not find_destination_columns(sheet.rows[start]):
            raise InputError(
                f"{location}, row {start + 1}, is not a header with a Destination Well column, although it "
                f"follows {keys[marker]}. Export the Echo's transfer report with that column."
            )
        tables.append(table := build_table(sheet, start, stop, location))
        header_lines.append(start + 1)
        if keys[marker].upper() == "[EXCEPTIONS]":
            exception_lines.update(table.row_numbers)
    columns = {
        name: [cell for table in tables for cell in table.columns.get(name, [""] * len(table.row_numbers))]
        for name in dict.fromkeys(name for table in reversed(tables) for name in table.columns)
    }
    table = TextTable(columns, [line for table in tables for line in table.row_numbers])
    return WellTable(table, header_lines, frozenset(exception_lines), is_echo_report=True)


def _read_d300e_table(sheet: Sheet, start: int, location: str) -> TextTable:
    """Read up to the next tab of a CSV report. Each repeated "Units" header gets its quantity's name."""
    rows = sheet.rows
    stop = next(
        (index for index in range(start + 1, len(rows)) if _is_d300e_tab_start(rows, index, start)), len(rows)
    )
    names = [" ".join(cell.split()) for cell in rows[start]]
    header = [
        f"{previous} {name}" if normalize_column_name(name) == "units" and names.count(name) > 1 else name
        for previous, name in pairwise(["", *names])
    ]
    return build_table(sheet, start, stop, location, header)


def _is_d300e_tab_start(rows: Sequence[Sequence[str]], index: int, start: int) -> bool:
    """Return whether a row is another table's header, or a title that no row of the table `start` follows."""
    if is_d300e_header(rows[index]):
        return rows[index] != rows[start]
    if not _get_key(rows[index]) or any(map(is_well, rows[index])):
        return False
    column = rows[start].index(match_columns(rows[start], "dispensedwell")[0])
    following = next((row for row in rows[index + 1 : index + 10] if any(row) and not _get_key(row)), [])
    return following != rows[start] and not any(map(is_well, following[column : column + 1]))
