"""The form in which every reader returns a table: its column names, and its rows in batches."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from ...errors import InputError

BATCH_VALUES = 2**20


@dataclass(frozen=True)
class RawTable:
    """A table whose columns have not been interpreted."""

    name: str
    """The name in messages."""
    format: str
    columns: tuple[str, ...]
    iterate_batches: Callable[[Sequence[str]], Generator[pl.DataFrame]]
    """Yields the given columns of all rows, in batches of bounded size. It may be called repeatedly."""
    plate: str
    """The plate's name if no column has it."""
    path: Path | None = None
    layout_columns: tuple[str, ...] = ()
    """The columns that the format defines as part of the plate layout."""
    frame: pl.LazyFrame | None = None
    """The table, if its columns can be read separately."""

    @classmethod
    def from_frame(
        cls,
        frame: pl.LazyFrame,
        name: str,
        format: str = "data frame",
        plate: str = "",
        path: Path | None = None,
    ) -> Self:
        """Wrap a data frame or a parquet scan."""

        def iterate_batches(columns: Sequence[str]) -> Generator[pl.DataFrame]:
            selected, row_count = frame.select(pl.selectors.by_name(columns)), 0
            for batch in selected.collect_batches(chunk_size=get_batch_size(len(columns)), lazy=True):
                row_count += len(batch)
                yield batch
            # If polars panics in a damaged row group, the batches end without an exception.
            if row_count != frame.select(pl.len()).collect().item():
                raise InputError(f"{name} is damaged after row {row_count}. Save or export it again.")

        return cls(name, format, tuple(frame.collect_schema()), iterate_batches, plate, path, frame=frame)

    def scan(self, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        """Return all rows. A table without `frame` is read into memory."""
        if self.frame is not None:
            return self.frame if columns is None else self.frame.select(pl.selectors.by_name(columns))
        columns = self.columns if columns is None else columns
        batches = list(self.iterate_batches(columns)) or [_build_empty_frame(columns)]
        return pl.concat(batches, how="vertical_relaxed").lazy()

    def read_first_batch(self, columns: Sequence[str]) -> pl.DataFrame:
        """Return the given columns of the first rows."""
        with closing(self.iterate_batches(columns)) as batches:
            return next(batches, _build_empty_frame(columns))


def get_batch_size(column_count: int) -> int:
    """Return the number of rows in a batch."""
    return max(1, BATCH_VALUES // max(column_count, 8))


def _build_empty_frame(columns: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
