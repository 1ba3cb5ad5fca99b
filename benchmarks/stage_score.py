"""The stage score's accuracy on BBBC013, and its run time on simulated plates.

python benchmarks/stage_score.py [accuracy speed] [--results DIRECTORY]
"""

import importlib
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import scipy.stats
from common import get_shared_path, print_table, select_parts

import platewise

SERIES = ("ABCD", "EFGH")
MAX_RANK = 5
PATTERN = r"Channel(?P<channel>\d)-\d+-(?P<row>[A-H])-(?P<column>\d+)\.tif"


def load_bbbc013_wells(results: Path | None, work_directory: Path) -> pl.DataFrame:
    if results is None:
        plate, results = work_directory / "bbbc013.zarr", work_directory / "results"
        platewise.import_plate(
            get_shared_path("bbbc013/images"), plate, pattern=PATTERN, channels=["GFP", "DNA"]
        )
        platewise.run(plate, out=results, platemap=get_shared_path("bbbc013/platemap.csv"))
    (plate_results,) = platewise.find_results(results)
    wells = plate_results.wells().with_columns(pl.col("Metadata_DoseRank").cast(pl.Int64))
    return wells.filter(pl.col("Metadata_DoseRank") <= MAX_RANK)


def score_held_out_rows(wells: pl.DataFrame, test_rows: str, work_directory: Path) -> pl.DataFrame:
    """Train without the plate rows `test_rows`, score the plate, and return the scores of those rows."""
    held_out = pl.col("Metadata_Well").str.head(1).is_in(list(test_rows))
    wells.filter(~held_out).write_parquet(work_directory / "train.parquet")
    wells.write_parquet(work_directory / "plate.parquet")
    settings = {"label": "DoseRank", "folds": 2}
    platewise.train(
        "stage-score", work_directory / "train.parquet", out=work_directory / "model", settings=settings
    )
    scores = platewise.apply(
        work_directory / "model", work_directory / "plate.parquet", out=work_directory / "scores"
    )
    return pl.read_parquet(scores).filter(held_out)


def compute_spearman(scores: pl.DataFrame, rows: str) -> float:
    series = scores.filter(pl.col("Metadata_Well").str.head(1).is_in(list(rows)))
    return float(scipy.stats.spearmanr(series["Score"], series["Metadata_DoseRank"]).statistic)


def benchmark_accuracy(results: Path | None, work_directory: Path) -> None:
    """Evaluate every combination of one or two held-out rows per series."""
    wells, table = load_bbbc013_wells(results, work_directory), []
    for count in (1, 2):
        for is_pooled in (True, False):
            correlations: dict[str, list[float]] = {rows: [] for rows in SERIES}
            for indices in itertools.combinations(range(4), count):
                for group in [SERIES] if is_pooled else [(rows,) for rows in SERIES]:
                    group_wells = wells.filter(
                        pl.col("Metadata_Well").str.head(1).is_in(list("".join(group)))
                    )
                    scores = score_held_out_rows(
                        group_wells, "".join(rows[i] for rows in group for i in indices), work_directory
                    )
                    for rows in group:
                        correlations[rows].append(compute_spearman(scores, rows))
            table_cells = [
                f"{np.mean(values):.2f} ({min(values):.2f} to {max(values):.2f})"
                for values in correlations.values()
            ]
            table.append([count, "both series" if is_pooled else "the same series", *table_cells])
    print_table(["Rows held out", "Trained on", "Rows A to D", "Rows E to H"], table)


def simulate_sites(plate_count: int, feature_count: int = 2600) -> pl.DataFrame:
    """Simulate the paper's plates: 5 stages, 10 wells each, 9 sites per well, 10% informative features."""
    rng = np.random.default_rng(0)
    well = np.repeat(np.arange(plate_count * 50), 9)
    stage = well % 5
    values = rng.standard_normal((len(well), feature_count), np.float32)
    values += 0.5 * rng.standard_normal((plate_count * 50, feature_count), np.float32)[well]
    values[:, ::10] += stage[:, None] * rng.normal(0, 0.5, feature_count // 10)
    metadata = {
        "Metadata_Plate": [f"P{number // 50}" for number in well],
        "Metadata_Well": [f"{'ABCDE'[number % 5]}{number % 50 // 5 + 1:02}" for number in well],
        "Metadata_Site": np.arange(len(well)) % 9 + 1,
        "Metadata_Stage": stage,
    }
    return pl.DataFrame(metadata).hstack(pl.DataFrame(values, [f"Cells_F{n}" for n in range(feature_count)]))


def benchmark_speed(results: Path | None, work_directory: Path) -> None:
    for module in ("training", "scoring"):  # exclude the imports from the timing
        importlib.import_module(f"platewise_plugins.stage_score.{module}")

    table, path = [], work_directory / "sites.parquet"
    for plate_count in (3, 30):
        simulate_sites(plate_count).write_parquet(path)
        start = time.perf_counter()
        platewise.train("stage-score", path, out=work_directory / "model", settings={"label": "Stage"})
        trained = time.perf_counter()
        platewise.apply(work_directory / "model", path, out=work_directory / "scores")
        table.append([plate_count, f"{450 * plate_count:,}", trained - start, time.perf_counter() - trained])
    print_table(["Plates", "Sites", "train (s)", "apply (s)"], table)


if __name__ == "__main__":
    parts, options = select_parts(
        benchmark_accuracy,
        benchmark_speed,
        results={"type": Path, "help": "the output directory of a run of BBBC013; by default a new run"},
    )
    with tempfile.TemporaryDirectory() as directory:
        for part in parts:
            part(options.results, Path(directory))
