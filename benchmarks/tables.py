"""Benchmark the aggregation of single-cell tables to wells, for one plate and for ten.

python benchmarks/tables.py

A plate has 384 wells of 4 sites with 25 cells each, and 100 features. Each table is read in its own process.
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
from processes import read_peak_megabytes

from platewise.plates import format_well
from platewise.profiles import read_profiles


def write_tables(directory, plate_count):
    """Write the same cells as one CSV file and as a CellProfiler database."""
    wells = [format_well(row + 1, column + 1) for row, column in np.ndindex(16, 24)]
    values = np.random.default_rng(0).normal(100, 20, (384 * 100, 100)).round(4)
    features = pl.DataFrame(values, [f"Cells_Feature{index}" for index in range(100)])
    indices = np.arange(len(features))
    with (
        (directory / "cells.csv").open("w") as file,
        closing(sqlite3.connect(directory / "cells.db")) as database,
    ):
        for plate in range(plate_count):
            cells = features.with_columns(
                ImageNumber=plate * 384 * 4 + indices // 25 + 1,
                ObjectNumber=indices % 25 + 1,
                Metadata_Plate=pl.lit(f"P{plate}"),
                Metadata_Well=pl.Series(np.repeat(wells, 100)),
            )
            cells.write_csv(file, include_header=not plate)
            images = cells.select("ImageNumber", "^Metadata_.*$").unique(maintain_order=True)
            for name, table in (("Per_Image", images), ("Per_Cells", cells.drop("^Metadata_.*$"))):
                table.to_pandas().to_sql(name, database, index=False, if_exists="append", chunksize=4096)


def measure_reading(path):
    start = time.process_time()
    wells = read_profiles(path)
    seconds, megabytes = time.process_time() - start, path.stat().st_size / 1e6
    peak = read_peak_megabytes(os.getpid())
    print(f"{path.name}: {megabytes:.0f} MB, {len(wells)} wells, {seconds:.1f} CPU s, peak {peak:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure_reading(Path(sys.argv[1]))
    else:
        for count in (1, 10):
            with tempfile.TemporaryDirectory() as name:
                write_tables(Path(name), count)
                for table_path in sorted(Path(name).iterdir()):
                    subprocess.run([sys.executable, __file__, table_path], check=True)
