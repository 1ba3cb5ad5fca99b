"""Accuracy, false hits, speed and memory of the screen: ``python benchmarks/screening.py [PART...]``.

The parts are bbbc013, null, positions, artifacts, power, lincs, sparse, curves, speed and scale;
by default, all run. ``$SCREEN_COUNT`` sets the number of null screens of each design.
"""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from common import get_shared_path, print_table, select_parts
from processes import build_affinity_options, run_platewise
from screen_simulations import (
    CONTROL_LAYOUTS,
    FAILURES,
    REPLICATE_LAYOUTS,
    build_plate_layout,
    simulate_plate,
)

import platewise
from platewise.columns import select_feature_columns
from platewise.profiles import (
    Normalizer,
    Profiles,
    Scorer,
    fit_scaling,
    group_rows,
    read_profiles,
    select_features,
    select_wells,
    simulate_profiles,
)
from platewise.profiles.layout import get_positions
from platewise.profiles.normalization import ProfileSettings
from platewise.profiles.preparation import prepare_screen
from platewise.profiles.scoring import ScoredScreen, run_scorers

SCREEN_COUNT = int(os.environ.get("SCREEN_COUNT", "100"))
POWER_SCREEN_COUNT = SCREEN_COUNT // 5
SEED = int(os.environ.get("SCREEN_SEED", "2027"))
"""The defaults were tuned with seeds below 10."""
NULL_PREFIX = "relabeled "
POWER_DESIGNS = (
    ("single", 8, 200, 10, "none", 0),
    ("single", 16, 200, 6, "none", 0),
    ("single", 32, 200, 4, "none", 0),
    ("single", 32, 200, 6, "none", 0),
    ("single", 32, 200, 6, "none", 2),
    ("single", 64, 200, 6, "none", 2),
    ("single", "both sides", 200, 6, "gradient and edge", 2),
    ("single", 32, 1, 6, "none", 0),
    ("single", 32, 1, 6, "none", 2),
    ("single", 64, 3, 6, "none", 2),
    ("single", "both sides", 1, 6, "gradient and edge", 2),
    ("adjacent", "both sides", 200, 2, "none", 0),
    ("adjacent", "both sides", 200, 2, "gradient and edge", 0),
)
"""Replicates, controls (a layout, or a number of first wells), features, shift, pattern, failed controls."""
BBBC021 = "tables/bbbc021/wells.parquet"
LINCS = "tables/lincs/SQ00015054_normalized_feature_select.csv.gz"
DESIGN = {"negative": "Compound=DMSO", "treatment": ["Compound"]}
Random = np.random.Generator


@cache
def load_steps(method: str) -> tuple[Normalizer, tuple[Scorer, ...]]:
    recipe = platewise.load_recipe(None, {"scorers": "distance,replicates,standout,hits,toxicity,dose"})
    return recipe.step("normalizer", method), recipe.steps("scorer")


def score_wells(wells: Profiles, dose: str | None = None, **options: Any) -> ScoredScreen:
    """Score a screen with the default settings, without writing files."""
    settings = ProfileSettings(**options)
    normalizer, scorers = load_steps(settings.method)
    return run_scorers(prepare_screen(wells, settings, normalizer, dose=dose, **DESIGN)[0], scorers)


def build_layout(controls: int, treatments: int, replicates: int = 1) -> list[str]:
    return ["DMSO"] * controls + [f"c{index}" for index in range(treatments) for _ in range(replicates)]


def benchmark_bbbc013(directory: Path) -> None:
    """Screen BBBC013 from its images, or from the output directory in ``$BBBC013_RESULTS``."""
    if not (measured := os.environ.get("BBBC013_RESULTS")):
        pattern = r"Channel(?P<channel>\d)-\d+-(?P<row>[A-H])-(?P<column>\d+)\.tif"
        plate, measured = directory / "bbbc013.zarr", str(directory / "results")
        platewise.import_plate(
            get_shared_path("bbbc013/images"), plate, pattern=pattern, channels=["GFP", "DNA"]
        )
        platewise.run(plate, out=measured)
    results = platewise.screen(
        measured,
        out=directory / "screen",
        platemap=get_shared_path("bbbc013/platemap.csv"),
        negative="Control=negative",
        positive="Control=positive",
        treatment="Series,DoseRank",
        dose="DoseRank",
    )
    features = results.table("feature_separation")
    features = features.filter(pl.col("Feature").str.contains("Correlation_Correlation"))
    rows = [*features.rows(), ("ControlAxis", *results.plates().select("ZPrime", "SSMD").row(0))]
    print_table(("Readout", "Z'", "SSMD"), rows, title="BBBC013: all controls")
    hits = results.hits().select("Treatment", "Role", "HitBy", "Distance", "mAP")
    print_table(hits.columns, hits.rows())
    fitted = results.table("dose_curves").select("Series", "Fit", "EC50", "EC50_Low", "EC50_High", "R2")
    print_table(fitted.columns, fitted.rows())

    wells = read_profiles(measured, platemap=get_shared_path("bbbc013/platemap.csv"))
    is_control = wells.metadata["Metadata_Well"].str.ends_with("02").to_numpy()
    wells = rename_compounds(wells, np.where(is_control, "DMSO", wells.metadata["Metadata_Series"]))
    hits = score_wells(wells, "DoseRank").treatments
    hits = hits.select("Treatment", "Hit", "Status", "Distance", "Position_P", "EC50")
    print_table(hits.columns, hits.rows(), title="BBBC013: only column 2 as controls")


def relabel_controls(
    controls: Profiles, random: Random, *, per_plate: int, size: int, within: str | None
) -> Profiles:
    """Relabel some of each plate's controls as treatments, whose `size` replicates agree in `within`."""
    chosen = [random.permutation(rows)[:per_plate] for rows in group_rows(controls.plates).values()]
    chosen = random.permutation(np.concatenate(chosen))
    sets = controls.metadata[f"Metadata_{within}"].to_numpy()[chosen] if within else np.zeros(len(chosen))
    names = np.full(len(controls), "DMSO", object)
    for name, positions in group_rows(sets).items():
        for start in range(0, len(positions) - size + 1, size):
            names[chosen[positions[start : start + size]]] = f"{name}-{start}"
    return rename_compounds(controls, names)


def iterate_null_designs() -> Iterator[tuple[str, Callable[[Random], Profiles]]]:
    bbbc021 = [(2, 3, None), (2, 6, "Batch"), (3, 3, "Plate"), (2, 2, None), (2, 1, None), (4, 1, None)]
    lincs = [(8, 4, None), (12, 3, None), (8, 2, None), (12, 1, None)]
    for name, path, negative, designs in (
        ("BBBC021", BBBC021, "Compound=DMSO", bbbc021),
        ("LINCS", LINCS, "pert_type=control", lincs),
    ):
        wells = read_profiles(get_shared_path(path))
        controls = wells.take(select_wells(wells.metadata, negative))
        for per_plate, size, within in designs:
            label = f"{name}, {per_plate} per plate, in sets of {size}"
            label += f" within a {within.lower()}" if within else ""
            yield label, partial(relabel_controls, controls, per_plate=per_plate, size=size, within=within)

    def simulate_null_screen(random: Random, design: tuple[int, int, int], **options: int) -> Profiles:
        return read_profiles(
            simulate_profiles(build_layout(*design), seed=int(random.integers(2**31)), **options)
        )

    for design, plates, features in (
        ((8, 8, 4), 1, 1000),
        ((16, 20, 4), 1, 200),
        ((16, 40, 2), 1, 200),
        ((6, 10, 3), 2, 200),
        ((16, 368, 1), 1, 200),
    ):
        label = "Simulated, {} controls and {} x {} wells per plate".format(*design)
        build_profiles = partial(simulate_null_screen, design=design, plates=plates, features=features)
        yield f"{label}, {plates} plate(s), {features} features", build_profiles


def iterate_position_designs() -> Iterator[tuple[str, Callable[[Random], Profiles]]]:
    bbbc021, lincs = read_profiles(get_shared_path(BBBC021)), read_lincs()
    controls = bbbc021.take(select_wells(bbbc021.metadata, "Compound=DMSO"))
    for label, options in {
        "2 adjacent wells": {"well_sets": ["B02 C02", "C02 D02", "E11 F11", "F11 G11"], "plate_span": 1},
        "a column of 3": {"well_sets": ["B02 C02 D02", "E11 F11 G11"], "plate_span": 1},
        "a column of 3 on 3 plates": {"well_sets": ["B02 C02 D02", "E11 F11 G11"], "plate_span": 3},
        "one position on 3 plates": {
            "well_sets": ["B02", "C02", "D02", "E11", "F11", "G11"],
            "plate_span": 3,
        },
    }.items():
        yield f"BBBC021, {label}", partial(relabel_positions, controls, **options)
    controls = lincs.take(select_wells(lincs.metadata, "Compound=DMSO"))
    for scope, wells in (("controls only", controls), ("whole plate", lincs)):
        for label, shape, count in (
            ("2 x 2 adjacent", (2, 2), 1),
            ("two columns of 2", (2, 1), 2),
            ("two rows of 3", (1, 3), 2),
            ("a row of 6", (1, 6), 1),
        ):
            yield f"LINCS, {scope}, {label}", partial(relabel_blocks, wells, shape=shape, count=count)


def read_lincs() -> Profiles:
    wells = read_profiles(get_shared_path(LINCS))
    metadata = wells.metadata.select(
        "Metadata_Plate",
        "Metadata_Well",
        Metadata_Compound="Metadata_broad_sample",
        Metadata_Dose=pl.col("Metadata_mmoles_per_liter").cast(pl.Float64),
    )
    return Profiles(metadata, wells.values, wells.features)


def relabel_positions(
    controls: Profiles, random: Random, *, well_sets: list[str], plate_span: int
) -> Profiles:
    """Relabel the same wells on a random half of the plates, as one treatment per `plate_span` plates."""
    wells, plates = random.choice(well_sets).split(), np.unique(controls.plates)
    chosen = np.sort(random.permutation(len(plates) // plate_span)[: len(plates) // plate_span // 2])
    numbers = controls.plate_indices // plate_span
    is_relabeled = np.isin(numbers, chosen) & controls.metadata["Metadata_Well"].is_in(wells).to_numpy()
    return rename_compounds(
        controls, np.where(is_relabeled, np.char.add(NULL_PREFIX, numbers.astype(str)), "DMSO")
    )


def relabel_blocks(wells: Profiles, random: Random, *, shape: tuple[int, int], count: int) -> Profiles:
    """Relabel `count` rectangles of controls with the given (rows, columns), each as one treatment."""
    positions, names = get_positions(wells.metadata), wells.metadata["Metadata_Compound"].to_numpy().copy()
    while count:
        offsets = positions - positions[random.choice(np.flatnonzero(names == "DMSO"))]
        is_inside = ((offsets >= 0) & (offsets < shape)).all(axis=1) & (names == "DMSO")
        if is_inside.sum() == shape[0] * shape[1]:
            names[is_inside], count = f"{NULL_PREFIX}{count}", count - 1
    return rename_compounds(wells, names)


def rename_compounds(wells: Profiles, names: np.ndarray) -> Profiles:
    metadata = wells.metadata.with_columns(Metadata_Compound=pl.Series(names.tolist()))
    return Profiles(metadata, wells.values, wells.features)


def iterate_simulated_designs() -> Iterator[tuple[str, Callable[[Random], Profiles]]]:
    def simulate_null_plate(
        random: Random, replicates: str | None = None, pattern: str | None = None
    ) -> Profiles:
        names = build_plate_layout(
            random, replicates or random.choice(REPLICATE_LAYOUTS), random.choice(CONTROL_LAYOUTS)
        )
        pattern = pattern or random.choice(["gradient", "edge", "gradient and edge"])
        return simulate_plate(random, names, pattern=pattern, feature_count=random.choice([1, 3, 30, 100]))

    def simulate_failures(random: Random, failure: str) -> Profiles:
        names = build_plate_layout(random, "single", random.choice(CONTROL_LAYOUTS))
        return simulate_plate(
            random, names, failed=np.flatnonzero(random.random(384) < 0.01), failure=failure
        )

    for replicates in REPLICATE_LAYOUTS:
        yield f"Gradients and edge effects, {replicates}", partial(simulate_null_plate, replicates=replicates)
    for pattern in ("none", "stripes", "patches"):
        yield f"Any layout, {pattern}", partial(simulate_null_plate, pattern=pattern)
    for failure in FAILURES:
        yield f"Single wells, 1% failed: {failure}", partial(simulate_failures, failure=failure)


def print_null_rates(designs: Iterator[tuple[str, Callable[[Random], Profiles]]]) -> None:
    """Print in how many screens a treatment is a hit, other than a real compound of a whole LINCS plate."""
    rows = []
    for number, (label, build_profiles) in enumerate(designs):
        random, hit_count, withheld_count = np.random.default_rng([SEED, number]), 0, 0
        for _ in range(SCREEN_COUNT):
            table = score_wells(build_profiles(random)).treatments
            table = table.filter(~pl.col("Treatment").str.starts_with("BRD-"))
            hit_count += table["Hit"].any()
            withheld_count += (table["Status"] != "scored").any()
        rows.append((label, f"{hit_count / SCREEN_COUNT:.1%}", f"{withheld_count / SCREEN_COUNT:.1%}"))
        print(*rows[-1], sep=" | ", file=sys.stderr)
    title = f"{SCREEN_COUNT} null screens of each design, FDR 0.05"
    print_table(("Design", "With a hit", "With a withheld hit"), rows, title=title)


def benchmark_null(directory: Path) -> None:
    print_null_rates(iterate_null_designs())


def benchmark_positions(directory: Path) -> None:
    print_null_rates(iterate_position_designs())


def benchmark_artifacts(directory: Path) -> None:
    print_null_rates(iterate_simulated_designs())


def benchmark_power(directory: Path) -> None:
    actives, rows = {f"c{index}" for index in range(10)}, []
    for number, (replicates, controls, feature_count, effect, pattern, failed_count) in enumerate(
        POWER_DESIGNS
    ):
        random, counts = np.random.default_rng([SEED, number]), []
        for _ in range(POWER_SCREEN_COUNT):
            names = (
                build_layout(controls, 384 - controls)
                if isinstance(controls, int)
                else build_plate_layout(random, replicates, controls)
            )
            failed = random.permutation(np.flatnonzero(np.array(names) == "DMSO"))[:failed_count]
            options = {"pattern": pattern, "feature_count": feature_count, "effect": effect, "failed": failed}
            wells = simulate_plate(random, names, failure=random.choice(FAILURES[:2]), **options)
            hits = set(score_wells(wells).treatments.filter("Hit")["Treatment"])
            counts.append((len(hits & actives), len(hits - actives)))
        true, false = np.array(counts).T
        design = (replicates, controls, feature_count, effect, pattern, failed_count)
        rows.append((*design, float(true.mean()), int((true >= 9).sum()), float(false.mean())))
        print(*rows[-1], sep=" | ", file=sys.stderr)
    header = ("Replicates", "Controls", "Features", "Shift (SD)", "Position effect", "Failed controls")
    header += ("Detected of 10", "Screens with 9 or more", "False hits")
    print_table(header, rows, title=f"{POWER_SCREEN_COUNT} plates of 384 wells with 10 actives")


def benchmark_lincs(directory: Path) -> None:
    wells, rows = read_lincs(), []
    for dose in ("Dose", None):
        before, after = (
            score_wells(wells, dose, position_effects=mode).treatments for mode in (False, "auto")
        )
        for low, high in ((0, 1.5), (1.5, 2.5), (2.5, np.inf)):
            selected = before["Distance"].is_between(low, high, closed="left")
            counts = (int(table["Hit"].filter(selected).sum()) for table in (before, after))
            rows.append(("doses" if dose else "compounds", f"{low} to {high}", int(selected.sum()), *counts))
    print_table(
        ("Unit", "Distance", "Count", "Hits with position_effects=false", "Hits"), rows, title="LINCS"
    )


def benchmark_sparse(directory: Path) -> None:
    rows = []
    for controls, replicates in ((6, 3), (8, 4), (16, 2), (16, 4)):
        result = dict.fromkeys((6, 10, 15), 0)
        for seed in range(10):
            wells = read_profiles(
                simulate_profiles(build_layout(controls, 5, replicates), features=2000, seed=seed)
            )
            for size in result:
                values = wells.values.copy()
                values[controls : controls + replicates, :3] += size * wells.values[:, :3].std(axis=0, ddof=1)
                result[size] += score_wells(Profiles(wells.metadata, values, wells.features)).treatments[
                    "Hit"
                ][0]
        rows.append((controls, replicates, *(f"{count} of 10" for count in result.values())))
    header = ("Controls", "Replicates", "6 SD", "10 SD", "15 SD")
    print_table(header, rows, title="Hits for a shift in 3 of 2,000 features")


def benchmark_curves(directory: Path) -> None:
    rows = []
    for replicates in (1, 3):
        for size in (0, 5, 15):
            doses = np.repeat(np.geomspace(0.01, 30, 8), replicates)
            fitted = []
            for seed in range(50):
                effects = {f"c{index}": size * doses / (doses + 0.5) for index in range(4)}
                table = simulate_profiles(build_layout(16, 4, len(doses)), effects=effects, seed=seed)
                table = table.with_columns(Metadata_Dose=np.concatenate([np.zeros(16), np.tile(doses, 4)]))
                fitted.append(score_wells(read_profiles(table), "Dose").tables["dose_curves"])
            fits = pl.concat(fitted).filter(Fit="fit")
            covered = (fits["EC50_Low"].fill_null(0) <= 0.5) & (fits["EC50_High"].fill_null(np.inf) >= 0.5)
            statistics = (fits["EC50"].median(), f"{covered.mean():.0%}") if size else (None, None)
            rows.append((replicates, size, f"{len(fits)} of 200", *statistics))
    header = ("Replicates", "Shift (SD)", "Fits", "Median EC50", "Interval coverage")
    print_table(header, rows, title="Eight doses, true EC50 0.5")


def benchmark_speed(directory: Path) -> None:
    import pandas as pd
    import pycytominer

    table = simulate_profiles(build_layout(32, 352), plates=20, features=3500)
    features = select_feature_columns(table.columns)
    # As in real profiles, many features nearly repeat another.
    values = table.select(features).to_numpy(writable=True)
    values[:, 1:2000:2] += (
        values[:, :2000:2] * 5 * values[:384, 1:2000:2].std(0) / values[:384, :2000:2].std(0)
    )
    table = table.with_columns(pl.DataFrame(values, features))
    frame = table.to_pandas()

    def run_platewise_steps() -> list[str]:
        wells = read_profiles(table)
        controls = select_wells(wells.metadata, "Compound=DMSO")
        scaling = fit_scaling(wells.values, wells.plates, controls, method="mad_robustize")
        selected = select_features(scaling.apply(wells.values, wells.plates), features).kept
        return [features[index] for index in selected]

    def run_pycytominer() -> list[str]:
        options = {"features": features, "method": "mad_robustize", "samples": "Metadata_Compound == 'DMSO'"}
        plates = [pycytominer.normalize(plate, **options) for _, plate in frame.groupby("Metadata_Plate")]
        operations = ["blocklist", "drop_na_columns", "variance_threshold", "correlation_threshold"]
        selected = pycytominer.feature_select(pd.concat(plates), features=features, operation=operations)
        return select_feature_columns(selected.columns)

    def measure_cpu_time(function: Callable[[], list[str]]) -> tuple[float, list[str]]:
        started = time.process_time()
        selected = function()
        return time.process_time() - started, selected

    (platewise_seconds, platewise_features), (pycytominer_seconds, pycytominer_features) = (
        measure_cpu_time(run_platewise_steps),
        measure_cpu_time(run_pycytominer),
    )
    print_table(
        ("platewise (CPU s)", "pycytominer (CPU s)", "Ratio", "Features selected", "By only one"),
        [
            (
                platewise_seconds,
                pycytominer_seconds,
                pycytominer_seconds / platewise_seconds,
                len(platewise_features),
                len(set(platewise_features) ^ set(pycytominer_features)),
            )
        ],
        title="Normalizing (MAD) and selecting 20 plates of 384 x 3,500",
    )


def write_plates(directory: Path, plates: int) -> None:
    """Write one file per plate, with a new set of 352 treatments on every fourth plate."""
    first = simulate_profiles(build_layout(32, 352), effects={"c0": 10}, features=3500)
    features = select_feature_columns(first.columns)
    values, random = first.select(features).to_numpy(), np.random.default_rng(0)
    for number in range(plates):
        wells = values[np.concatenate([np.arange(33), 33 + random.permutation(351)])]
        others = np.delete(values, 32, axis=0)
        wells = wells + others[random.integers(383, size=384)] + others[random.integers(383, size=384)]
        metadata = first.drop(features).with_columns(Metadata_Plate=number, Metadata_Set=number // 4)
        plate = metadata.hstack(pl.DataFrame(wells, features, orient="row"))
        plate.write_parquet(directory / f"{number:03}.parquet", compression="uncompressed", statistics=False)


def benchmark_scale(directory: Path) -> None:
    write_plates(directory, 200)
    paths, rows = sorted(directory.glob("*.parquet")), []
    for plates in (1, 20, 200):
        command = ["screen", *paths[:plates], "--out", directory / "out"]
        command += ["--negative", "Compound=DMSO", "--treatment", "Set,Compound"]
        usage = run_platewise(*command, **build_affinity_options(1))
        rows.append((plates, usage.seconds, usage.megabytes / 1000))
    print_table(("Plates", "Seconds", "Peak GB"), rows, title="`platewise screen`, 384 x 3,500 per plate")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for part in select_parts(
        benchmark_bbbc013,
        benchmark_null,
        benchmark_positions,
        benchmark_artifacts,
        benchmark_power,
        benchmark_lincs,
        benchmark_sparse,
        benchmark_curves,
        benchmark_speed,
        benchmark_scale,
    )[0]:
        with tempfile.TemporaryDirectory() as directory:
            part(Path(directory))
