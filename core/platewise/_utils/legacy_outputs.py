"""Recognizing the tables that 0.2.0 and earlier releases wrote, which are in no output manifest."""

import csv
from contextlib import suppress
from pathlib import Path

import polars as pl

from ..columns import METADATA


def is_earlier_table(path: Path, replacement: Path) -> bool:
    """Return whether the columns of `path` identify it as an earlier version of the table `replacement`.

    `replacement` must have all of its columns, and it must have more than half of the non-metadata columns of
    `replacement`. That excludes a plate map, an excerpt, and a table to which a user has added a column.
    """
    old, new = set(read_column_names(path)), set(read_column_names(replacement))
    values = {name for name in new if not name.startswith(METADATA)}
    return old <= new and 2 * len(old & values) > len(values)


def read_column_names(path: Path) -> list[str]:
    """Return the columns of a table, or none if it is unreadable or not formatted as platewise writes it."""
    suffix = path.suffix.lower()
    with suppress(OSError, ValueError, KeyError, csv.Error, pl.exceptions.PolarsError):
        if suffix == ".parquet":
            return list(pl.read_parquet_schema(path))
        if suffix == ".h5ad":
            return _read_anndata_column_names(path)
        if suffix in (".csv", ".tsv"):
            with path.open(encoding="utf-8", newline="") as file:
                header = file.readline()
            if not header.endswith("\r\n"):  # A spreadsheet program has saved a file with this terminator.
                return next(csv.reader([header], delimiter="," if suffix == ".csv" else "\t"))
    return []


def _read_anndata_column_names(path: Path) -> list[str]:
    """Return the names in ``obs`` and ``var``, and the keys of any analysis results."""
    import anndata.io
    import h5py

    with h5py.File(path) as file:
        names = [*file["obs"].attrs["column-order"], *anndata.io.read_elem(file["var"]).index]
        groups = ("var", "obsm", "obsp", "varm", "varp", "layers", "uns")
        return names + [f"{group}/{key}" for group in groups for key in file.get(group, ())]
