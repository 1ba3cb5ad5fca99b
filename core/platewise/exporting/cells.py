"""Writing all cells of a plate as one file, with a few wells in memory at a time."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl

from .._utils.files import atomic_path
from .._utils.spreadsheet import write_table
from ..results.reader import PlateResults
from ..results.storage import write_parquet_parts
from .anndata import write_anndata

MIN_PART_VALUES = 2**23
"""Small wells are concatenated up to this size, because each part has a fixed cost for each column."""
PARQUET_PART_FACTOR = 4
"""Parquet needs larger parts, because its writer keeps about 3 kB for each column of each row group."""


def list_cell_tables(plate: PlateResults) -> list[Path]:
    """Return the stored cell table of each measured well."""
    return sorted(plate.folder.glob("cells/*.parquet"))


def write_plate_cells(plate: PlateResults, path: Path) -> list[Path]:
    """Write the cells to an ``.h5ad`` file, or to a ``.csv`` file and its Parquet table.

    Return the exported file, or nothing if no well has been measured.
    """
    if not (wells := [table_path.stem for table_path in list_cell_tables(plate)]):
        return []

    if path.suffix == ".h5ad":
        write_anndata(lambda: _iterate_parts(plate, wells, MIN_PART_VALUES), path).log(
            Path(plate.id, path.name)
        )
        return [path]
    with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        parts = (
            _append_csv(part, file, path.with_suffix(".part.csv"))
            for part in _iterate_parts(plate, wells, PARQUET_PART_FACTOR * MIN_PART_VALUES)
        )
        write_parquet_parts(path.with_suffix(".parquet"), parts, path.parent)
    return [path]


def _iterate_parts(plate: PlateResults, wells: list[str], min_value_count: int) -> Iterator[pl.DataFrame]:
    part = None
    for well in wells:
        cells = plate.cells(well)
        part = cells if part is None else part.extend(cells)
        if part.height * part.width >= min_value_count or well == wells[-1]:
            yield part
            part = None


def _append_csv(part: pl.DataFrame, file: BinaryIO, scratch_path: Path) -> pl.DataFrame:
    """Append `part` to `file`, with a header only if the file is empty. Return `part`."""
    header_size = write_table(part.clear(), scratch_path).stat().st_size if file.tell() else 0
    with write_table(part, scratch_path).open("rb") as part_file:
        part_file.seek(header_size)
        shutil.copyfileobj(part_file, file)
    scratch_path.unlink()
    return part
