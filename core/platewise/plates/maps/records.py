"""The result of parsing a plate map, and the phrases that locate its parts in a file."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import polars as pl

from ..._utils.tables import Sheet
from ..._utils.text import format_truncated_list


@dataclass(frozen=True)
class TextPlatemap:
    """A plate map whose columns are still text, and how it was read."""

    table: pl.DataFrame
    layout: str
    well_columns: Sequence[str] = ()
    """The headers from which the wells were read."""
    ignored: Sequence[str] = ()
    """A phrase for each part of the file that is not in `table`."""


def format_location(path: Path, sheet: Sheet) -> str:
    """Return the file and sheet for an error message."""
    return f"{path}, sheet {sheet.name!r}" if sheet.name else str(path)


def describe_unused_rows(sheet: Sheet, used_lines: Container[int]) -> list[str]:
    """Return a phrase for the non-empty rows whose numbers are not in `used_lines`, if there are any."""
    lines = [line for line, row in enumerate(sheet.rows, 1) if line not in used_lines and any(row)]
    if not lines:
        return []
    if sheet.name and len(lines) == sum(map(any, sheet.rows)):
        return [f"sheet {sheet.name!r}"]
    runs = [[line for _, line in run] for _, run in groupby(enumerate(lines), lambda item: item[1] - item[0])]
    spans = format_truncated_list(f"{run[0]}-{run[-1]}" if run[1:] else run[0] for run in runs)
    return [f"{'rows' if lines[1:] else 'row'} {spans}" + (f" of sheet {sheet.name!r}" if sheet.name else "")]
