"""Compare normalizations on real and simulated well profiles. docs/normalization.md has the results."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
from common import get_shared_path, print_table, select_parts

import platewise
from platewise.profiles import Profiles, Screen, normalize_rows, read_profiles, simulate_profiles
from platewise.profiles.normalization import ProfileSettings
from platewise.profiles.normalizer_chain import load_normalizer
from platewise.profiles.preparation import prepare_screen
from platewise.profiles.scoring import run_scorers

BBBC021 = "tables/bbbc021/wells.parquet"
LINCS = "tables/lincs/SQ00015054_normalized_feature_select.csv.gz"
ATLAS = "tables/pediatric-atlas/BR00147001_bulk_annotated.parquet"
DESIGN = {"negative": "Compound=DMSO", "treatment": ["Compound"]}
SEED_COUNT = 10
CANDIDATES = (
    {},
    {"compress": False, "ridge": 1},
    {"compress": False},
    {"ridge": 1},
    {"sphere": False},
    {"method": "mad_robustize"},
    {"method": "inverse-normal"},
    {"method": "mad_robustize,inverse-normal"},
    {"method": "cell-count"},
    {"method": "coral"},
    {"method": "inverse-normal,coral"},
)
load_recipe = cache(platewise.load_recipe)


def format_settings(settings: dict) -> str:
    return ", ".join(f"`{key}={str(value).lower()}`" for key, value in settings.items()) or "Defaults"


def prepare(wells: Profiles, settings: dict, **design: object) -> Screen:
    options = ProfileSettings(**settings)
    return prepare_screen(wells, options, load_normalizer(load_recipe(), options.method), **design)[0]


def read_real_profiles(path: str) -> Profiles:
    """Read a table. The mean object number of a well is linear in its cell count, so it serves as one."""
    wells = read_profiles(get_shared_path(path))
    if path == LINCS:
        return wells
    numbers = pl.read_parquet(get_shared_path(path))["Cytoplasm_Number_Object_Number"]
    return replace(wells, metadata=wells.metadata.with_columns(Metadata_CellCount=2 * numbers - 1))


def compare_labels(labels: pl.Series) -> np.ndarray:
    return labels.to_numpy()[:, None] == labels.to_numpy()


def measure_retrieval(
    profiles: np.ndarray, is_match: np.ndarray, is_excluded: np.ndarray
) -> tuple[str, float]:
    """Return the number of matching nearest neighbors and the mAP, over the rows that have a match."""
    unit_rows, nearest, precisions = normalize_rows(profiles), [], []
    for similarities, matches, excluded in zip(unit_rows @ unit_rows.T, is_match, is_excluded, strict=True):
        ranked = matches[~excluded][np.argsort(-similarities[~excluded], kind="stable")]
        if ranked.any():
            nearest.append(ranked[0])
            precisions.append((ranked.cumsum() / np.arange(1, len(ranked) + 1))[ranked].mean())
    return f"{sum(nearest)} of {len(nearest)}", float(np.mean(precisions))


def measure_mechanisms(wells: Profiles, settings: dict) -> tuple[str, str, float, float]:
    """Score BBBC021's consensus profiles. The screen does not receive the mechanisms."""
    unlabeled = replace(wells, metadata=wells.metadata.drop("Metadata_MOA"))
    screen = prepare(unlabeled, settings, dose="Concentration", **DESIGN)
    annotations = wells.metadata[[rows[0] for rows in screen.members]]
    batches = [set(wells.metadata["Metadata_Batch"][rows]) for rows in screen.members]
    shares_batch = np.array([[bool(first & second) for second in batches] for first in batches])
    is_match, is_same = (compare_labels(annotations[f"Metadata_{name}"]) for name in ("MOA", "Compound"))
    within, across = (
        measure_retrieval(screen.consensus, is_match, mask) for mask in (is_same, is_same | shares_batch)
    )
    return within[0], across[0], within[1], across[1]


def benchmark_bbbc021() -> None:
    wells = read_real_profiles(BBBC021)
    rows = [(format_settings(settings), *measure_mechanisms(wells, settings)) for settings in CANDIDATES]
    header = ("Settings", "Other compound", "Also other batch", "mAP", "mAP, other batch")
    print_table(header, rows, title="BBBC021: mechanism of the nearest treatment")


def benchmark_stability() -> None:
    wells, rows = read_real_profiles(BBBC021), []
    for settings in CANDIDATES[:2]:
        random, counts = np.random.default_rng(1), []
        for _ in range(20):
            is_kept = random.random(len(wells.features)) < 0.9
            subset = Profiles(
                wells.metadata, wells.values[:, is_kept], tuple(np.array(wells.features)[is_kept])
            )
            counts.append([int(text.split()[0]) for text in measure_mechanisms(subset, settings)[:2]])
        ranges = (f"{column.mean():.1f} ({column.min()} to {column.max()})" for column in np.array(counts).T)
        rows.append((format_settings(settings), *ranges))
    header = ("Settings", "Other compound", "Also other batch")
    print_table(header, rows, title="BBBC021 with 20 random subsets of 90% of the features")


def benchmark_plates() -> None:
    lincs, atlas, rows = read_real_profiles(LINCS), read_real_profiles(ATLAS), []
    for settings in CANDIDATES:
        scores = [None, None]
        if settings.get("method") != "cell-count":
            design = {"treatment": ["broad_sample"], "dose": "mmoles_per_liter"}
            screen = prepare(lincs, settings, negative="pert_type=control", **design)
            is_same = compare_labels(screen.treatments["Metadata_broad_sample"])
            mechanisms = screen.treatments["Metadata_moa"].fill_null(
                screen.treatments["Metadata_broad_sample"]
            )
            scores = [
                measure_retrieval(screen.consensus, is_same, np.eye(len(is_same), dtype=bool))[1],
                measure_retrieval(screen.consensus, compare_labels(mechanisms), is_same)[1],
            ]
        screen = prepare(
            atlas, settings, negative="cell_line=U2-OS", treatment=["cell_line", "seeding_density"]
        )
        treated, profiles = screen.wells.filter(~screen.negative), screen.normalized.values[~screen.negative]
        is_replicate = compare_labels(treated["Treatment"])
        scores += [
            measure_retrieval(profiles, is_replicate, np.eye(len(treated), dtype=bool))[1],
            measure_retrieval(profiles, compare_labels(treated["Metadata_cell_line"]), is_replicate)[1],
        ]
        rows.append((format_settings(settings), *scores))
    header = ("Settings", "LINCS compound", "LINCS mechanism", "Atlas replicate", "Atlas cell line")
    print_table(header, rows, title="mAP on single plates")


def iterate_scores(
    settings: dict, compounds: list[str], counts: np.ndarray | None = None, **options: object
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield the treatments and wells of simulated screens, whose cell counts are multiplied by `counts`."""
    scorers = load_recipe().steps("scorer")
    for seed in range(SEED_COUNT):
        table = simulate_profiles(compounds, seed=seed, **options)
        if counts is not None:
            table = table.with_columns(Metadata_CellCount=table["Metadata_CellCount"] * pl.Series(counts))
        scored = run_scorers(prepare(read_profiles(table), settings, **DESIGN), scorers)
        yield scored.treatments, scored.wells


def benchmark_effects() -> None:
    compounds = ["DMSO"] * 16 + ["active"] * 8 + [f"c{index}" for index in range(72)]
    compounds = np.random.default_rng(0).permutation(compounds)
    is_active, rows = compounds == "active", []
    cases = (
        {"effects": {"active": 10}, "counts": np.where(is_active, 0.6, 1)},
        {"effects": {"active": 50}, "features": 4},
        {"effects": {"active": [10] * 4 + [40] * 4}},
    )
    for settings in CANDIDATES:
        toxic, single, doses = (
            np.median(
                [
                    wells["Effect"].filter(is_active)
                    for _, wells in iterate_scores(settings, compounds, **case)
                ],
                axis=0,
            )
            for case in cases
        )
        ratio = doses[4:].mean() / doses[:4].mean()
        rows.append((format_settings(settings), *map(float, (toxic.mean(), single.mean(), ratio))))
    header = ("Settings", "10 SD with 40% fewer cells", "50 SD in 1 of 4 read-outs", "40 SD / 10 SD")
    print_table(header, rows, title="Simulated effects, in units of `Effect`")


def benchmark_null() -> None:
    rows = []
    for settings in CANDIDATES:
        distances = []
        for control_count, plate_count in ((4, 1), (16, 1), (6, 4)):
            compounds = ["DMSO"] * control_count + [f"c{index}" for index in range(20)] * 2
            screens = iterate_scores(settings, compounds, plates=plate_count)
            medians = [wells.filter(Role="treatment")["Distance"].median() for _, wells in screens]
            distances.append(float(np.median(medians)))
        rows.append((format_settings(settings), *distances))
    header = ("Settings", "4 controls", "16 controls", "4 plates with 6")
    print_table(header, rows, title="Median distance of inactive wells, which should be 1")


def benchmark_speed() -> None:
    compounds, rows = ["DMSO"] * 32 + [f"c{index}" for index in range(352)], []
    screens = [read_profiles(simulate_profiles(compounds, plates=count, features=1000)) for count in (2, 20)]
    for method in ("pooled", "inverse-normal", "cell-count", "coral"):
        seconds = []
        for wells in screens:
            started = time.process_time()
            prepare(wells, {"method": method, "folds": 3}, **DESIGN)
            seconds.append(time.process_time() - started)
        rows.append((f"`{method}`", *seconds))
    print_table(
        ("Method", "2 plates", "20 plates"), rows, title="CPU seconds, 384 x 1,000 per plate, 3 folds"
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for part in select_parts(
        benchmark_bbbc021,
        benchmark_stability,
        benchmark_plates,
        benchmark_effects,
        benchmark_null,
        benchmark_speed,
    )[0]:
        part()
