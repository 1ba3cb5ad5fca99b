"""Opening one table, in the format that its file name states."""

from pathlib import Path

import polars as pl

from .._utils.tables import translate_table_errors
from ..errors import InputError
from .inputs.raw_table import RawTable
from .inputs.text_tables import open_text_table, open_workbook

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".atf")


def open_table(path: Path) -> pl.LazyFrame:
    """Open a parquet, CSV, TSV or xlsx file.

    Parameters
    ----------
    path
        The file. A text file may be gzipped.

    Returns
    -------
    polars.LazyFrame
        The table. All columns of a text file or a workbook are strings.

    Raises
    ------
    InputError
        If the file does not exist, has an unknown suffix, or is malformed.
    """
    with translate_table_errors(path):
        return open_raw_table(path).scan()


def open_raw_table(path: Path) -> RawTable:
    """Open a table without reading its rows. Its default plate is named after the file."""
    name, plate = path.name.lower(), get_table_stem(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    if name.endswith((".parquet", ".pq")):
        with translate_table_errors(path):
            return RawTable.from_frame(pl.scan_parquet(path, glob=False), str(path), "parquet", plate, path)
    if name.endswith((".xlsx", ".xlsm")):
        return open_workbook(path, plate)
    if not name.removesuffix(".gz").endswith(TEXT_SUFFIXES):
        raise InputError(
            f"{path} is not a profile table. Pass a parquet, CSV, TSV, xlsx or SQLite file, or an output "
            "directory."
        )
    return open_text_table(path, plate)


def get_table_stem(path: Path) -> str:
    """Return a file's name without its suffix and ``.gz``."""
    return path.name.removesuffix(".gz").rsplit(".", 1)[0]
