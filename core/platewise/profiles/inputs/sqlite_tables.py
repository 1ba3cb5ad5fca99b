"""Reading the tables of an SQLite database without changing it."""

import sqlite3
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl

from ...errors import InputError
from .raw_table import RawTable, get_batch_size

SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


def open_database(path: Path, plate: str) -> dict[str, RawTable]:
    """Return the ordinary tables by name. Views, virtual tables and generated columns are never evaluated."""
    with _connect(path) as connection:
        names = connection.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        ).fetchall()
        query = "SELECT name FROM pragma_table_info(?) WHERE type NOT LIKE '%blob%'"
        columns = {str(name): [row[0] for row in connection.execute(query, [name])] for (name,) in names}
    return {name: _open_table(path, name, tuple(columns[name]), plate) for name in columns}


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            yield connection
    except (sqlite3.Error, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as an SQLite database: {error}. Export it again.") from None


def _open_table(path: Path, name: str, columns: tuple[str, ...], plate: str) -> RawTable:
    def iterate_batches(selected: Sequence[str]) -> Generator[pl.DataFrame]:
        with _connect(path) as connection:
            cursor = connection.execute(
                f"SELECT {', '.join(map(_quote_name, selected))} FROM {_quote_name(name)}"
            )
            while rows := cursor.fetchmany(get_batch_size(len(selected))):
                yield pl.DataFrame(list(map(_build_column, selected, zip(*rows, strict=True), strict=True)))

    return RawTable(f"{path} ({name})", "CellProfiler SQLite", columns, iterate_batches, plate, path)


def _quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _build_column(name: str, values: tuple[object, ...]) -> pl.Series:
    """Return numbers, or strings if any value is not a number, since SQLite has a type for each value."""
    types = set(map(type, values)) - {type(None)}
    if types <= {int, float}:
        return pl.Series(name, values, pl.Float64 if float in types else pl.Int64, strict=False)
    return pl.Series(name, [None if value is None else str(value) for value in values], pl.String)
