"""Measure the write time and size of both reports, for 96, 384 and 1,536 wells with 9 sites each.

Only one simulated well is measured. The other wells are copies of it, with noise added to their features.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from common import print_table

import platewise
from platewise.columns import select_feature_columns
from platewise.plates import PlateWriter, format_well
from platewise.profiles import ScreenResults
from platewise.report import write_run_report, write_screen_report
from platewise.testing import CHANNELS, simulate_plate

ACTIVE_WELL_COUNT = 40


def replicate_well(source: Path, directory: Path, row_count: int, column_count: int) -> Path:
    """Copy the plate and results in `source`, link all wells to A01, and return the results directory."""
    shutil.copytree(source, directory)
    results, rng = directory / "out" / "P1", np.random.default_rng(0)
    wells = [format_well(row + 1, column + 1) for row in range(row_count) for column in range(column_count)]
    for store, channels in ((directory / "P1.zarr", CHANNELS), (results / "labels.zarr", ())):
        PlateWriter(store, channels).write_plate(wells)
        for well in wells[1:]:
            (store / well[:-2]).mkdir(exist_ok=True)
            (store / well[:-2] / well[-2:]).symlink_to(store / "A" / "01")
    for well in wells[1:]:
        (results / "cells" / f"{well}.parquet").symlink_to("A01.parquet")
    record = json.loads((results / "run.json").read_text())
    record["wells"], record["plate"]["location"] = dict.fromkeys(wells, "done"), str(directory / "P1.zarr")
    (results / "run.json").write_text(json.dumps(record))

    compounds = np.array(["DMSO" if index % 4 == 0 else f"C{index}" for index in range(len(wells))])
    for name in ("wells", "sites"):
        well_table = pl.read_parquet(results / f"{name}.parquet")
        table = well_table[np.tile(range(len(well_table)), len(wells))]
        features = select_feature_columns(table.columns)
        noise = rng.standard_normal((len(table), len(features)), np.float32)
        noise[np.flatnonzero(compounds != "DMSO")[:ACTIVE_WELL_COUNT], ::5] += 10
        table = table.with_columns(
            *pl.DataFrame(table.select(features).to_numpy() * (1 + 0.01 * noise), features, orient="row"),
            Metadata_Well=np.repeat(wells, len(well_table)),
            Metadata_Compound=compounds.repeat(len(well_table)),
        )
        table.write_parquet(results / f"{name}.parquet")
    return results


def measure_report(write: Callable[[], Path]) -> list[float]:
    """Return the duration of `write` in seconds, and the size of its file in megabytes."""
    start = time.perf_counter()
    size = write().stat().st_size
    return [time.perf_counter() - start, size / 1e6]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        root, table = Path(name), []
        plate = simulate_plate(root / "source" / "P1.zarr", wells=["A01"], sites=9, size=512)
        platewise.run(plate.path, out=root / "source" / "out", workers=1)
        for shape in ((8, 12), (16, 24), (32, 48)):
            directory, out = replicate_well(root / "source", root / str(shape[0]), *shape), root / "screen"
            platewise.screen(directory, out=out, negative="Compound=DMSO", treatment="Compound")
            run_metrics = measure_report(partial(write_run_report, platewise.PlateResults(directory)))
            screen_metrics = measure_report(partial(write_screen_report, ScreenResults(out)))
            table.append([shape[0] * shape[1], *run_metrics, *screen_metrics])
    print_table(["Wells", "Run report (s)", "Size (MB)", "Screen report (s)", "Size (MB)"], table)
