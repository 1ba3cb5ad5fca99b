"""False and true hits of single read-outs, in simulations and on relabeled controls, and their time.

python benchmarks/readouts.py null|power|real|time [--screens N]
"""

import argparse
import logging
import tempfile
import time
from dataclasses import replace

import numpy as np
import polars as pl
from common import get_shared_path

import platewise
from platewise.plates import format_well, get_well_position
from platewise.profiles.normalization import ProfileSettings
from platewise.profiles.preparation import prepare_screen

LAYOUTS = ("single", "pairs", "blocks", "rows", "columns", "scattered", "3 plates", "96 columns")
EFFECTS = ("none", "gradient", "edge", "stripes", "skewed", "heavy tails", "failed")


def build_layout(layout: str, rng: np.random.Generator) -> pl.DataFrame:
    """Return plates whose first and last column (two for 384 wells) hold the controls."""
    height, width = (8, 12) if layout.startswith("96") else (16, 24)
    margin = width // 12
    row, column = np.divmod(np.arange(height * width), width)
    inner, is_control = column - margin, (column < margin) | (column >= width - margin)
    order = np.zeros(len(row), int)
    order[~is_control] = rng.permutation((~is_control).sum())
    ids = {
        "pairs": row * width + inner // 2,
        "blocks": row // 2 * width + inner // 2,
        "rows": row * width + inner // 4,
        "columns": row // 4 * width + inner,
        "scattered": order // 4,
        "96 columns": inner,
    }.get(layout, order)
    plate = pl.DataFrame(
        {
            "Metadata_Well": [format_well(*position) for position in zip(row + 1, column + 1, strict=True)],
            "Metadata_Compound": np.where(is_control, "DMSO", ids.astype(str)),
        }
    )
    count = 3 if layout == "3 plates" else 1
    return pl.concat(plate.with_columns(Metadata_Plate=pl.lit(f"Plate{n}")) for n in range(count))


def simulate_values(table: pl.DataFrame, effect: str, rng: np.random.Generator) -> np.ndarray:
    """Return inactive wells with the mean 1,000 and, unless they are skewed, the standard deviation 50."""
    row, column = (np.array([get_well_position(name) for name in table["Metadata_Well"]]) - 1).T
    y, x = 2 * row / row.max() - 1, 2 * column / column.max() - 1
    ring = np.min([row, column, row.max() - row, column.max() - column], axis=0)
    noise = rng.standard_t(5, len(row)) / 1.29 if effect == "heavy tails" else rng.normal(size=len(row))
    if effect == "skewed":
        return np.asarray(1000 * np.exp(0.3 * noise))
    offsets = {
        "gradient": rng.normal(0, 2, 3) @ [x, y, x * x + y * y],
        "edge": rng.choice([-4, 4]) * np.exp(-ring / 1.2),
        "stripes": rng.normal(size=16)[row] + rng.normal(size=24)[column],
    }
    values = 1000 + 50 * (noise + offsets.get(effect, 0))
    is_failed = (rng.random(len(row)) < 0.01) & (effect == "failed")
    return np.where(is_failed, values * rng.uniform(0, 0.5, len(row)), values)


def list_hits(table: pl.DataFrame, readout: str = "Signal") -> set[str]:
    """Screen `table`, and return the hits."""
    with tempfile.TemporaryDirectory() as directory:
        results = platewise.screen(
            table,
            out=directory,
            negative="Compound=DMSO",
            treatment="Compound",
            readout=readout,
            report=False,
        )
        return set(results.hits().filter("Hit")["Treatment"])


def measure_simulations(screen_count: int, *, size: float, seed: int) -> None:
    """Print the percentage of null screens with a hit, or of actives found if `size` is not 0.

    Each layout is prepared once, and only the scorer runs on each simulated screen.
    """
    recipe = platewise.load_recipe()
    scorer, normalizer = recipe.step("scorer", "readouts"), recipe.step("normalizer", "pooled")
    print("| Replicates |", " | ".join(EFFECTS), "|")
    for index, layout in enumerate(LAYOUTS):
        rng, cells = np.random.default_rng([index, seed]), []
        table = build_layout(layout, rng)
        raw = platewise.profiles.read_profiles(table.with_columns(Signal=rng.uniform(size=len(table))))
        screen, _ = prepare_screen(
            raw, ProfileSettings(), normalizer, negative="Compound=DMSO", treatment=["Compound"]
        )
        for effect in EFFECTS:
            outcomes = []
            for _ in range(screen_count):
                actives = rng.choice(len(screen.members), min(10, len(screen.members) // 5), replace=False)
                values = simulate_values(table, effect, rng)
                rows = np.concatenate([screen.members[active] for active in actives])
                values[rows] -= values[rows] * (1 - np.exp(-0.3 * size)) if effect == "skewed" else 50 * size
                simulated = replace(screen, raw=replace(raw, values=values[:, None], readouts=raw.features))
                is_hit = np.asarray(scorer.score(simulated).treatments["Hit"])
                outcomes.append(is_hit[actives].mean() if size else is_hit.any())
            cells.append(f"{100 * np.mean(outcomes):.0f}")
        print(f"| {layout} |", " | ".join(cells), "|", flush=True)


def measure_real_controls(screen_count: int) -> None:
    """Print the percentage of screens with a hit, each on one random feature of relabeled DMSO wells."""
    wells = platewise.profiles.read_profiles(get_shared_path("tables/bbbc021/wells.parquet"))
    wells = wells.take(platewise.profiles.select_wells(wells.metadata, "Compound=DMSO"))
    keys = wells.metadata.select("Metadata_Plate", "Metadata_Well")
    rng = np.random.default_rng(1)
    for replicate_count in (1, 2, 3):
        outcomes = []
        for feature in rng.choice(len(wells.features), screen_count, replace=False):
            # Two of each plate's six wells become treatments, whose replicates are on consecutive plates.
            rank = np.empty(len(wells), int)
            for rows in platewise.profiles.group_rows(wells.plates).values():
                rank[rows] = rng.permutation(len(rows))
            ids = 2 * (wells.plate_indices // replicate_count) + rank
            compounds = np.where(rank < 2, ids.astype(str), "DMSO")
            if np.ptp(values := wells.values[:, feature]):
                outcomes.append(
                    bool(list_hits(keys.with_columns(Metadata_Compound=compounds, Signal=values)))
                )
        print(
            f"BBBC021, {replicate_count} wells: {100 * np.mean(outcomes):.0f}% of {len(outcomes)}", flush=True
        )


def measure_time() -> None:
    """Print the CPU time of 200 plates with 64,000 treatments."""
    rng = np.random.default_rng(0)
    plate = build_layout("single", rng)
    compound = pl.col("Metadata_Compound")
    table = pl.concat(
        plate.with_columns(
            pl.when(compound == "DMSO").then(compound).otherwise(compound + f"-{index}"),
            Metadata_Plate=pl.lit(f"Plate{index}"),
            **{f"Signal{n}": simulate_values(plate, "edge", rng) for n in range(5)},
        )
        for index in range(200)
    )
    for count in (1, 5):
        start = time.process_time()
        hits = list_hits(table, ",".join(f"Signal{n}" for n in range(count)))
        print(f"{count} read-outs: {time.process_time() - start:.1f} s, {len(hits)} hits")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["null", "power", "real", "time"])
    parser.add_argument("--screens", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    if arguments.measurement == "time":
        measure_time()
    elif arguments.measurement == "real":
        measure_real_controls(arguments.screens)
    else:
        measure_simulations(
            arguments.screens, size=6 * (arguments.measurement == "power"), seed=arguments.seed
        )
