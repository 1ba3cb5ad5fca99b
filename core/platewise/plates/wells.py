"""Well names. Rows and columns are numbered from 1, and the standard form of a name is ``A01``."""

import re

from ..errors import InputError

MAX_ROWS, MAX_COLUMNS = 64, 99

_LETTER_FORM = re.compile(r"([A-Z]{1,2})\s*[/_:.-]?\s*(\d{1,3})", re.ASCII)
_NUMERIC_FORM = re.compile(r"R(\d{1,3})[\s/_-]?C(\d{1,3})", re.ASCII)


def format_row(row: int) -> str:
    """Return the letters of a row: ``A`` for 1, and ``AA`` for 27."""
    first, last = divmod(row - 1, 26)
    return (chr(64 + first) if first else "") + chr(65 + last)


_ROW_NUMBERS = {format_row(row): row for row in range(1, MAX_ROWS + 1)}


def parse_row(name: str) -> int | None:
    """Return the number of a row: 1 for ``A`` or ``a``, 27 for ``AA``, and None for any other text."""
    return _ROW_NUMBERS.get(name.strip().upper())


def format_well(row: int | str, column: int | str) -> str:
    """Return the standard name of the well in a row and column.

    Parameters
    ----------
    row
        The row's letters, or its number from 1 to 64.
    column
        The column's number, from 1 to 99.

    Returns
    -------
    str
        A name such as ``A01``.

    Raises
    ------
    InputError
        If `row` or `column` is out of range.
    """
    number = int(row) if str(row).strip().isdecimal() else parse_row(str(row)) or 0
    if not (1 <= number <= MAX_ROWS and str(column).strip().isdecimal() and 1 <= int(column) <= MAX_COLUMNS):
        raise InputError(
            f"Row {row!r} and column {column!r} are not a well: rows run from A or 1 to "
            f"{format_row(MAX_ROWS)} or {MAX_ROWS}, and columns from 1 to {MAX_COLUMNS}."
        )
    return f"{format_row(number)}{int(column):02}"


def is_well(text: str) -> bool:
    """Return whether `text` has the form of a well name."""
    return _match_well(text) is not None


def parse_well(text: str) -> str:
    """Convert a well name to its standard form.

    Parameters
    ----------
    text
        A name such as ``A1``, ``a01``, ``A/1``, ``A - 1`` or ``r01c01``.

    Returns
    -------
    str
        A name such as ``A01``.

    Raises
    ------
    InputError
        If `text` is not a well name, or its row or column is out of range.
    """
    if not (match := _match_well(text)):
        raise InputError(f"{text!r} is not a well name. Write it as A01, A1 or r01c01.")
    return format_well(*match.groups())


def get_well_position(name: str) -> tuple[int, int]:
    """Return the row and column of a well. As a sort key, this gives row-major plate order.

    Parameters
    ----------
    name
        A well name in any form that `parse_well` accepts.

    Returns
    -------
    tuple[int, int]
        The row and the column, both numbered from 1.

    Raises
    ------
    InputError
        If `name` is not a well name.
    """
    standard_name = parse_well(name)
    return _ROW_NUMBERS[standard_name[:-2]], int(standard_name[-2:])


def _match_well(text: str) -> re.Match[str] | None:
    normalized = text.strip().upper()
    return _LETTER_FORM.fullmatch(normalized) or _NUMERIC_FORM.fullmatch(normalized)
