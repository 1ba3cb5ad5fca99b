"""Selecting the columns that identify the imaged well and plate in a table that may also have a source's."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..._utils.tables import Sheet, normalize_column_name
from ..._utils.text import format_truncated_list
from ...errors import InputError
from ..wells import is_well
from .layouts import HEADER_SEARCH_ROWS, TextTable, find_well_columns, match_columns, parse_wells

DESTINATION = "(destination|dest|dst|dispensed|dispense|target|assay|daughter|to)"
SOURCE = "(source|src|library|lib|mother|stock|from|compound)"
WELL_REMEDY = "Name the column of the imaged wells with --well-column NAME."
_WELL = "(plate)?wells?(id|name|position|pos|location|address)?"
SOURCE_WELL = f"{SOURCE}{_WELL}|well{SOURCE}"
_CERTAIN_DESTINATION = r".*(dest|dst|dispense).*"


def find_named_column(header: Iterable[str], name: str | None) -> str | None:
    """Return the header that equals `name`, or else the only one that equals it after normalization."""
    if not name:
        return None
    key = normalize_column_name(name)
    matches = [cell for cell in header if cell and normalize_column_name(cell) == key]
    return name if name in matches else matches[0] if len(matches) == 1 else None


def find_destination_columns(header: Sequence[str]) -> list[list[str]]:
    """Return each destination well column, and then a pair of destination row and column, as a list."""
    wells = match_columns(header, f"{DESTINATION}{_WELL}|well{DESTINATION}|(destination|dest|dst)position")
    pair = [
        *match_columns(header, f"{DESTINATION}(plate|well)?row")[:1],
        *match_columns(header, f"{DESTINATION}(plate|well)?col(umn)?")[:1],
    ]
    return [[name] for name in wells] + ([pair] if len(pair) == 2 else [])


def select_well_columns(
    table: TextTable, well_column: str | None, location: str
) -> tuple[list[str], list[str]]:
    """Return the columns of the imaged wells, and the standard well columns if they name other wells."""
    header = list(table.columns)
    destinations = [
        names
        for names in find_destination_columns(header)
        if any(map(is_well if len(names) == 1 else bool, table.columns[names[0]]))
    ]
    destination_names = {name for names in destinations for name in names}
    other_columns = {name: cells for name, cells in table.columns.items() if name not in destination_names}
    standard = find_well_columns(TextTable(other_columns, table.row_numbers))

    def is_equal(first: list[str], second: list[str]) -> bool:
        try:
            return parse_wells(table, first, location) == parse_wells(table, second, location)
        except InputError:
            return False

    if named := find_named_column(header, well_column):
        return [named], standard if named in destination_names and standard and not is_equal(
            standard, [named]
        ) else []
    if not destinations:
        return standard or find_destination_columns(header)[0], []
    selected = min(destinations, key=lambda names: not match_columns(names, _CERTAIN_DESTINATION))
    conflicts = [names for names in destinations if names != selected and len(names) == 1]
    conflicts = [names for names in conflicts if not is_equal(names, selected)]
    preferred = find_well_columns(table)
    if not conflicts and (preferred in ([], selected) or is_equal(preferred, selected)):
        return preferred or selected, []
    # "Well" is the source, unless another column is, or the other header may describe something else.
    if (
        standard
        and (standard[1:] or any(map(is_well, table.columns[standard[0]])))
        and (match_columns(header, SOURCE_WELL) or not match_columns(selected, _CERTAIN_DESTINATION))
    ):
        conflicts.append(standard)
    if conflicts:
        raise InputError(
            f"{location} has different wells in {' and '.join(map(repr, conflicts[0]))} and in "
            f"{' and '.join(map(repr, selected))}. {WELL_REMEDY}"
        )
    return selected, standard


def find_well_candidates(sheet: Sheet) -> list[str]:
    """Return the headers of the columns that have only well names below them."""
    rows = [row for row in sheet.rows[:HEADER_SEARCH_ROWS] if len(set(row) - {""}) > 1]
    start = next((index for index, row in enumerate(rows) if any(map(is_well, row))), 0)
    if not start:
        return []
    return [
        name
        for index, name in enumerate(rows[start - 1])
        if name and all(index < len(row) and is_well(row[index]) for row in rows[start:])
    ]


def build_missing_column_error(
    path: Path, sheets: Sequence[Sheet], well_column: str | None
) -> InputError | None:
    """Return the error for a file that lacks `well_column`, or has its wells under an unknown header."""
    candidates = format_truncated_list(repr(name) for sheet in sheets for name in find_well_candidates(sheet))
    if not (well_column or candidates):
        return None
    cause = f"has no column {well_column!r}" if well_column else "has no column with a standard well header"
    hint = f" Well names are in {candidates}." if candidates else ""
    return InputError(f"{path} {cause}.{hint} {WELL_REMEDY}")
