"""Accuracy and speed of the shape measures, the shape space, tracking and dynamics.

python benchmarks/live_cells.py shapes|latent|comparison|links|walks|drug|speed|linking|run|models
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import tifffile
from common import get_shared_path, print_table, select_parts
from scipy import ndimage

import platewise
from platewise.testing import Motility, simulate_timelapse, simulate_walks
from platewise_plugins._shared.morphometry import (
    MEASURES,
    PUBLISHED_DIVISORS,
    PUBLISHED_PIXEL_SIZE,
    compute_unit_factors,
)
from platewise_plugins._shared.motion.points import TrackPoints
from platewise_plugins._shared.motion.statistics import compute_msd_exponent
from platewise_plugins.tracking import Lap

SPHEROID_TABLE = "tables/spheroid-shapes/Spheroid_3p0mgmL_2kr.csv"
SHAPE_SPACE_SETTINGS = {"featurizers": "morphometry", "encoders": "shape-latent,shape-classifier"}
PLATEWISE_COMMAND = (sys.executable, "-m", "platewise")


def measure_best_time(function: Callable[[], object], repeats: int = 3) -> float:
    seconds = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start_time)
    return min(seconds)


def measure_with_platewise(labels: np.ndarray) -> pl.DataFrame:
    settings = {"featurizers": "morphometry"}
    return platewise.measure({}, {"Cells": labels}, settings=settings, pixel_size=1).select(r"^Cells_.*$")


def read_matlab_reference() -> tuple[list[np.ndarray], np.ndarray]:
    """Return the masks that were measured in MATLAB, and their reference values."""
    directory = get_shared_path("tables/shape-truth")
    links = pl.read_csv(directory / "row_to_mask.csv")
    reference, masks = pl.read_csv(directory / "Example_Data.csv")[links["row"]], []
    for name, x, y in zip(links["mask"], reference["CenterX"], reference["CenterY"], strict=True):
        labels = ndimage.label(tifffile.imread(directory / name), np.ones((3, 3)))[0]
        label = labels[int(y) - 1, int(x) - 1]
        masks.append(labels[ndimage.find_objects(labels)[label - 1]] == label)
    return masks, reference.select(MEASURES).to_numpy()


def tile_masks(masks: list[np.ndarray]) -> np.ndarray:
    side, tiles_per_side = max(max(mask.shape) for mask in masks) + 2, int(np.ceil(len(masks) ** 0.5))
    labels = np.zeros((tiles_per_side * side, tiles_per_side * side), np.int32)
    for index, mask in enumerate(masks):
        row, column = np.multiply(divmod(index, tiles_per_side), side) + 1
        labels[row : row + mask.shape[0], column : column + mask.shape[1]][mask] = index + 1
    return labels


def measure_with_scikit_image(labels: np.ndarray) -> np.ndarray:
    """Compute the 13 measures with scikit-image, on bounding boxes and with two sweeps per skeleton path."""
    from skimage import graph, measure, morphology

    def measure_longest_path(skeleton: np.ndarray) -> float:
        components, count = ndimage.label(skeleton, np.ones((3, 3)))
        path_finder, max_length = graph.MCP_Geometric(np.where(skeleton, 1.0, -1.0)), 0.0
        for component in (components == label for label in range(1, count + 1)):
            start = np.unravel_index(component.argmax(), component.shape)
            for _ in range(2):
                costs = np.where(component, path_finder.find_costs([start])[0], -1)
                start = np.unravel_index(costs.argmax(), costs.shape)
            max_length = max(max_length, costs.max())
        return max_length

    rows = []
    for cell in measure.regionprops(labels):
        mask = np.pad(cell.image, 1)
        depth = ndimage.distance_transform_edt(
            ndimage.binary_erosion(np.pad(cell.image_filled, 1), np.ones((3, 3)))
        )
        skeleton, (y, x) = morphology.skeletonize(mask), np.indices(mask.shape)
        row, column = np.unravel_index(depth.argmax(), depth.shape)
        rows.append([
            cell.area, cell.axis_major_length, cell.axis_minor_length, cell.eccentricity, cell.area_convex,
            cell.equivalent_diameter_area, cell.solidity, cell.extent, measure.perimeter_crofton(mask),
            measure.perimeter_crofton(cell.image_convex), measure_longest_path(skeleton), depth.max(),
            measure_longest_path(skeleton & (np.hypot(y - row, x - column) >= np.ceil(depth.max()))),
        ])  # fmt: skip
    return np.array(rows)


def benchmark_shapes() -> None:
    """Compare the 13 measures with the MATLAB reference."""
    masks, reference = read_matlab_reference()
    labels = tile_masks(masks)
    errors, baseline_errors = (
        100 * abs(values - reference) / np.maximum(reference, 1e-9)
        for values in (measure_with_platewise(labels).to_numpy(), measure_with_scikit_image(labels))
    )
    columns = np.median(errors, 0), np.quantile(errors, 0.95, 0), np.median(baseline_errors, 0)
    rows = [[name, *(f"{value:.2f}" for value in row)] for name, *row in zip(MEASURES, *columns, strict=True)]
    header = ["Measure", "Median error, %", "95th percentile, %", "scikit-image's median, %"]
    print_table(header, rows, title=f"{len(masks)} cells against MATLAB")


def benchmark_latent() -> None:
    """Cross-validate the latent space on the paper's table, with five folds and one seed per fold."""
    from sklearn.decomposition import PCA
    from sklearn.neighbors import KNeighborsClassifier

    table = pl.read_csv(get_shared_path(SPHEROID_TABLE)).drop("")
    scaled = (
        table.select(MEASURES).to_numpy() * compute_unit_factors(PUBLISHED_PIXEL_SIZE) / PUBLISHED_DIVISORS
    )
    classes, published = table["Class"].to_numpy(), table["Latent-0", "Latent-1"].to_numpy()
    folds, rows = np.random.default_rng(2024).permutation(len(table)) % 5, []
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(5):
            is_test, is_train, model = folds == seed, folds != seed, Path(directory, "model")
            table.filter(is_train).write_csv(training := Path(directory, "training.csv"))
            platewise.train("shape-latent", training, out=model, settings={"seed": seed, "holdout": 0})
            applied = pl.read_parquet(
                platewise.apply(model, get_shared_path(SPHEROID_TABLE), out=Path(directory, "applied"))
            )
            points, pca = applied["Latent_0", "Latent_1"].to_numpy(), PCA(2).fit(scaled[is_train])
            errors = (
                applied["Latent_Error"].filter(is_test).mean(),
                abs(pca.inverse_transform(pca.transform(scaled[is_test])) - scaled[is_test]).mean(),
            )
            accuracies = [
                KNeighborsClassifier(15)
                .fit(z[is_train], classes[is_train])
                .score(z[is_test], classes[is_test])
                for z in (points, published)
            ]
            means, stds = points[is_test].mean(0), points[is_test].std(0)
            rows.append([*errors, abs(means).max(), stds.min(), stds.max(), *accuracies])
    labeled_rows = [*enumerate(rows), ("median", np.median(rows, 0)), ("mean", np.mean(rows, 0))]
    header = [
        "Seed",
        "Error",
        "Error of PCA",
        "Largest mean",
        "Smallest s.d.",
        "Largest s.d.",
        "15-NN",
        "15-NN, published latents",
    ]
    print_table(header, [[name, *map(float, row)] for name, row in labeled_rows], title="Held-out cells")


def benchmark_comparison() -> None:
    """Compare the adversarial autoencoder with the baseline methods."""
    settings = {"compare": "pca,kernel-pca,umap,ae,vae", "label": "Class"}
    with tempfile.TemporaryDirectory() as directory:
        saved = platewise.train(
            "shape-latent", get_shared_path(SPHEROID_TABLE), out=directory, settings=settings
        )
    methods = saved.trained.validation["methods"].items()
    print_table(["Method", "Error", "15-NN"], [[k, m["error"], m["neighbour_accuracy"]] for k, m in methods])


def read_reference_tracks() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the times, observations and true links of the reference masks, with shuffled ids."""
    directory, rng = get_shared_path("timelapse/migration/full_masks/02_GT/TRA"), np.random.default_rng(0)
    mothers = dict(np.loadtxt(directory / "man_track.txt", int)[:, [0, 3]])
    layout = platewise.Layout((), compartments=("Nuclei",))
    times, observed, reference, last_rows = [], [], [], {}
    for time_index, path in enumerate(sorted(directory.glob("*.tif"))):
        shuffled = np.append(0, 1 + rng.permutation(max(mothers)))
        frame = platewise.Frame(layout, {}, labels={"Nuclei": shuffled[tifffile.imread(path)]})
        observed.append(Lap().observe(frame, platewise.Fit()))
        tracks = np.argsort(shuffled)[frame.objects("Nuclei").ids]
        reference += [last_rows.get(track, last_rows.get(mothers[track], -1)) for track in tracks]
        last_rows |= {track: len(times) + index for index, track in enumerate(tracks)}
        times += [time_index] * len(tracks)
    return np.array(times), np.concatenate(observed), np.array(reference)


def link_with_platewise(times: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return Lap().link(times, observed, platewise.Layout(()), platewise.Fit())


def link_with_laptrack(times: np.ndarray, observed: np.ndarray, max_distance: float = 20) -> np.ndarray:
    from laptrack import LapTrack

    tracker = LapTrack(
        cutoff=max_distance**2, gap_closing_cutoff=max_distance**2, splitting_cutoff=max_distance**2
    )
    starts, predecessors = np.searchsorted(times, np.unique(times)), np.full(len(times), -1)
    for (t0, i0), (t1, i1) in tracker.predict(np.split(observed[:, :2], starts[1:])).edges:
        predecessors[starts[t1] + i1] = starts[t0] + i0
    return predecessors


def benchmark_links() -> None:
    """Score links and divisions against the reference tracks, at three frame rates."""

    def list_events(predecessors: np.ndarray) -> tuple[set[tuple[int, ...]], set[tuple[int, ...]]]:
        mothers = np.flatnonzero(np.bincount(predecessors[predecessors >= 0]) > 1)
        pairs = {(before, after) for after, before in enumerate(predecessors) if before >= 0}
        return pairs, {(mother, *np.flatnonzero(predecessors == mother)) for mother in mothers}

    times, observed, reference = read_reference_tracks()
    rows = []
    for name, tracker in {"lap": link_with_platewise, "LapTrack, 20 pixels": link_with_laptrack}.items():
        for stride in (1, 2, 4):
            selected, before = np.flatnonzero(times % stride == 0), reference
            for _ in range(stride - 1):
                before = np.where(before < 0, -1, reference[before])
            detected = list_events(tracker(times[selected] // stride, observed[selected]))
            expected = list_events(
                np.where(before[selected] < 0, -1, np.searchsorted(selected, before[selected]))
            )
            scores = [
                f"{2 * len(a & b) / (len(a) + len(b)):.4f}" for a, b in zip(detected, expected, strict=True)
            ]
            rows.append([name, f"1 in {stride}", *scores, len(detected[1]), len(expected[1])])
    print_table(["Tracker", "Frames", "Link F1", "Division F1", "Detected divisions", "True divisions"], rows)


def benchmark_walks() -> None:
    """Estimate the MSD exponents of simulated walks, from coordinates and from images."""
    exponents = {"A01": 0.5, "A02": 1.0, "A03": 2.0}
    effects = {well: Motility(2.0, exponent) for well, exponent in exponents.items()}
    with tempfile.TemporaryDirectory() as directory:
        layout = dict(zip(exponents, exponents, strict=True))
        plate = simulate_timelapse(
            Path(directory, "walks.zarr"), layout, effects, times=41, size=768, cells=100
        )
        platewise.run(plate.path, out=Path(directory, "out"), settings={"featurizers": ""}, workers=1)
        image_exponents = platewise.find_results(Path(directory, "out"))[0].wells()["Track_MSDExponent"]
    rows = []
    for exponent, image_exponent in zip(exponents.values(), image_exponents, strict=True):
        track, time_index = np.indices((100, 41)).reshape(2, -1)
        paths = (simulate_walks(100, 41, exponent=exponent, seed=seed).reshape(-1, 2) for seed in range(20))
        estimates = np.array(
            [compute_msd_exponent(TrackPoints(100, track, time_index, path), 10) for path in paths]
        )
        max_error = abs(estimates[:, -1] - exponent).max()
        rows.append(
            [
                exponent,
                estimates[:, -1].mean(),
                f"{max_error:.3f}",
                np.median(estimates[:, :-1]),
                image_exponent,
            ]
        )
    header = ["Exponent", "Well, mean of 20", "Largest error", "Median track", "Well, from images"]
    print_table(header, rows, title="100 tracks of 41 frames")


def benchmark_drug() -> None:
    """Screen a simulated plate with compounds that change only motility."""
    compounds = ["DMSO"] * 16 + ["Slower", "Straighter", "Inert-1", "Inert-2"] * 4
    shuffled = np.random.default_rng(0).permutation(compounds).tolist()
    layout = {f"{'ABCD'[index // 8]}{index % 8 + 1:02}": name for index, name in enumerate(shuffled)}
    effects = {"Slower": Motility(step=1.4), "Straighter": Motility(exponent=1.5)}
    with tempfile.TemporaryDirectory() as directory:
        plate = simulate_timelapse(
            Path(directory, "drug.zarr"), layout, effects, times=12, cells=36, size=320
        )
        for name, settings in {"default recipe": {}, "without tracking": {"tracker": ""}}.items():
            out = Path(directory, name)
            platewise.run(plate.path, out=out, platemap=plate.platemap, settings=settings, workers=1)
            platewise.screen(out, out=out / "screen", negative="Compound=DMSO", treatment="Compound")
            hits = pl.read_parquet(out / "screen/hits.parquet").select(
                "Metadata_Compound", "Hit", "HitBy", "Standout"
            )
            print_table(hits.columns, hits.rows(), title=name)


def benchmark_speed() -> None:
    """Time the 13 measures against scikit-image."""
    masks, _ = read_matlab_reference()
    enlarged = [ndimage.zoom(mask.astype(float), 3, order=1) > 0.5 for mask in masks[::5]]
    fields = {
        "MATLAB's cells": tile_masks(masks),
        "MATLAB's cells, enlarged 3 times": tile_masks(enlarged),
        "A confluent CPJUMP1 field": tifffile.imread(
            min(get_shared_path("cpjump1/cellprofiler").glob("*/cells.tif"))
        ),
    }
    fields["That field, tiled 9 times"] = np.block([
        [np.where(field > 0, field + 1000 * (3 * row + column), 0) for column in range(3)]
        for row in range(3) for field in [fields["A confluent CPJUMP1 field"].astype(np.int32)]
    ])  # fmt: skip
    rows = []
    for name, labels in fields.items():
        count = len(measure_with_platewise(labels))
        seconds, baseline_seconds = (
            measure_best_time(lambda f=f, x=labels: f(x), 3)
            for f in (measure_with_platewise, measure_with_scikit_image)
        )
        rows.append([name, count, 1000 * seconds, 1000 * baseline_seconds, baseline_seconds / seconds])
    print_table(["Labels", "Cells", "platewise, ms", "scikit-image, ms", "Ratio"], rows)


def benchmark_linking() -> None:
    """Time the tracker against laptrack."""
    times, observed, _ = read_reference_tracks()
    rows = []
    for copies in (1, 10):
        order = np.argsort(np.tile(times, copies), kind="stable")
        replicated = np.concatenate([observed + np.array([0, 1100 * copy, 0, 0]) for copy in range(copies)])
        inputs = np.tile(times, copies)[order], replicated[order]
        baseline_seconds = measure_best_time(lambda x=inputs: link_with_laptrack(*x), 1)
        rows.append(
            [len(order), measure_best_time(lambda x=inputs: link_with_platewise(*x)), baseline_seconds]
        )
    print_table(["Detections in 86 frames", "lap, s", "LapTrack.predict, s"], rows)


def benchmark_run() -> None:
    """Time ``platewise run`` on time-lapses. The peak memory is that of the largest process."""
    rows = []
    for times in (2, 10, 100):
        with tempfile.TemporaryDirectory() as directory:
            plate = simulate_timelapse(
                Path(directory, "p.zarr"), {"A01": "DMSO"}, times=times, size=1024, cells=300
            )
            for name, recipe in {"shape space": SHAPE_SPACE_SETTINGS, "default": {}}.items():
                settings = [
                    argument for key, value in recipe.items() for argument in ("--set", f"{key}={value}")
                ]
                command = [*PLATEWISE_COMMAND, "run", plate.path, "--out", Path(directory, name)]
                start_time = time.perf_counter()
                process = subprocess.Popen([*command, "--workers", "1", *settings], stdout=subprocess.DEVNULL)
                _, status, usage = os.wait4(process.pid, 0)
                seconds = time.perf_counter() - start_time
                if status:
                    raise SystemExit(f"platewise run failed with wait status {status} for {times} frames.")
                steps = json.loads(Path(directory, name, "p/run.json").read_text())["step_seconds"]
                rows.append(
                    [
                        name,
                        times,
                        seconds,
                        steps["tracker.lap"],
                        steps["aggregate and commit"],
                        usage.ru_maxrss / 1024,
                    ]
                )
    print_table(["Recipe", "Frames", "Run, s", "Tracking, s", "Well task, s", "Peak, MB"], sorted(rows))


def benchmark_models() -> None:
    """Time the model commands on the paper's table, and on 100 copies of it."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        pl.concat([pl.read_csv(get_shared_path(SPHEROID_TABLE))] * 100).write_csv(
            large := Path(directory, "large.csv")
        )
        for kind in ("shape-latent", "shape-classifier"):
            for subcommand in ("train", "apply", "explain"):
                command = [*PLATEWISE_COMMAND, subcommand, kind, "--out", Path(directory, kind, subcommand)]
                calls = (
                    partial(subprocess.run, [*command, table], check=True, capture_output=True)
                    for table in (get_shared_path(SPHEROID_TABLE), large)
                )
                rows.append([f"{subcommand} {kind}", *(measure_best_time(call, 1) for call in calls)])
    print_table(["Command", "2,000 cells, s", "200,000 cells, s"], rows)


if __name__ == "__main__":
    for part in select_parts(
        benchmark_shapes,
        benchmark_latent,
        benchmark_comparison,
        benchmark_links,
        benchmark_walks,
        benchmark_drug,
        benchmark_speed,
        benchmark_linking,
        benchmark_run,
        benchmark_models,
    )[0]:
        part()
