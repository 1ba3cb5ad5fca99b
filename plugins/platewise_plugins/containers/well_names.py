"""Finding wells in the names of files and stage positions, where ``P1`` or ``D7`` may mean something else."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from platewise import InputError
from platewise.plates import format_well

_TOKEN = r"(?P<row>A[A-F]|[A-Z])(?P<column>4[0-8]|[1-3]\d|0?[1-9])"
"""A well of a plate with up to 1,536 wells."""
_FLAGS = re.IGNORECASE | re.ASCII
_MARKED_PATTERNS = (
    re.compile(rf"Well[ _-]?{_TOKEN}(?!\d)", _FLAGS),
    re.compile(rf"(?<![A-Z])Point{_TOKEN}_\d", _FLAGS),
    re.compile(rf"(?<![A-Z\d]){_TOKEN}-Site_\d", _FLAGS),
)
_UNMARKED_PATTERN = re.compile(rf"(?<![A-Z\d]){_TOKEN}(?![A-Z\d])", _FLAGS)
WELL_NAME_PATTERN = re.compile(
    rf"(?:Well[ _-]?)?{_TOKEN}(?P<site>[ _#-]+(?:Site|Pos|Position|Region|Field|[FPRS])?[ _#-]*\d+)?", _FLAGS
)
"""A name that has only a well and an optional site."""
_FIRST_ROWS = frozenset("ABCDEFGH")
_UNAMBIGUOUS_ROWS = frozenset("ABGHIJKO")
"""The rows whose letters are not also short for channel, day, experiment, field, plate and so on."""
_ROWS_BEFORE_P = frozenset("ABCDEFGHIJKLMNO")
_CERTAIN_ROW_COUNT = 8
"""The number of distinct letters in one field from which all are rows, including those after P."""


class _Candidate(NamedTuple):
    row: str
    column: str
    prefix: str
    """The text before the candidate, without digits. It identifies the same field in other names."""


def parse_well_names(names: Iterable[str]) -> dict[str, str]:
    """Return the standard well name for each of `names` that certainly identifies one well.

    A well that the acquisition software marks, as in ``WellP01`` or ``P1-Site_0``, is always accepted. Any
    other letter and number needs evidence that it is not a counter, such as several rows in the same field.
    """
    candidates, marked_names = {}, set()
    for name in names:
        matches = [match for pattern in _MARKED_PATTERNS for match in pattern.finditer(name)]
        if matches:
            marked_names.add(name)
        candidates[name] = [
            _Candidate(
                match["row"].upper(), match["column"], re.sub(r"\d", "", name[: match.start()]).upper()
            )
            for match in matches or _UNMARKED_PATTERN.finditer(name)
        ]
    rows_by_prefix = defaultdict(set)
    for name_candidates in candidates.values():
        for candidate in name_candidates:
            rows_by_prefix[candidate.prefix].add(candidate.row)
    first_rows = _FIRST_ROWS & {found[0].row for found in candidates.values() if len(found) == 1}

    def is_well(name: str, candidate: _Candidate) -> bool:
        row, column, prefix = candidate
        rows = rows_by_prefix[prefix]
        if name in marked_names or len(rows) >= _CERTAIN_ROW_COUNT:
            return True
        if row not in _ROWS_BEFORE_P:
            return row == "P" and bool(rows & _UNAMBIGUOUS_ROWS)
        if len(rows & _ROWS_BEFORE_P) > 1:
            return True
        if match := WELL_NAME_PATTERN.fullmatch(name):
            is_long = len(column) == 2 or bool(match["site"])
            return not prefix and (is_long or row in _FIRST_ROWS | _UNAMBIGUOUS_ROWS)
        if row in _UNAMBIGUOUS_ROWS and len(column) == 2:
            return True
        return len(candidates[name]) == 1 and row in first_rows and len(first_rows) > 1

    wells = {
        name: {format_well(*candidate[:2]) for candidate in name_candidates if is_well(name, candidate)}
        for name, name_candidates in candidates.items()
    }
    return {name: name_wells.pop() for name, name_wells in wells.items() if len(name_wells) == 1}


def has_marked_well(name: str) -> bool:
    """Return whether `name` has a well that the acquisition software marked as one."""
    return any(pattern.search(name) for pattern in _MARKED_PATTERNS)


def parse_well_position(row: int, column: int, name: str) -> str:
    """Return the well of plate metadata. Raise `ValueError` if it is invalid or contradicts its `name`."""
    try:
        well = format_well(row, column)
    except InputError as error:
        raise ValueError(str(error)) from error
    if (match := WELL_NAME_PATTERN.fullmatch(name)) and format_well(match["row"], match["column"]) != well:
        raise ValueError(f"its plate metadata names row {row}, column {column} {name!r}")
    return well
