"""The accuracy and the speed of segmentation, the flat field and the quality check.

    python benchmarks/segmentation.py [nuclei cells translocation illumination quality speed]
                                      [--cellprofiler CP]

CP is the environment that peers/install_cellprofiler.sh creates.
"""

import csv
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import tifffile
from common import get_shared_path, print_table, select_parts
from fields import Field, run_peer
from scipy import ndimage

import platewise
from platewise.testing import simulate_field
from platewise_plugins._shared.segmentation.matching import compute_f1_scores
from platewise_plugins.flatfield import FlatField
from platewise_plugins.quality import Quality
from platewise_plugins.watershed import Bodies, Watershed

CPJUMP1_WELLS = ("A21", "D08", "D14", "E18", "F10", "M02")


@cache
def load_bbbc039():
    """Return (image, ground truth) pairs in name order. The slice 2::3 is the test set."""
    return [
        (tifffile.imread(path), tifffile.imread(get_shared_path("bbbc039/labels") / path.name))
        for path in sorted(get_shared_path("bbbc039/images").glob("*.tif"))
    ]


def build_frame(images, camera_max=65535):
    others = tuple(name for name in sorted(images) if name != "DNA")
    body = tuple(name for name in others if name in ("AGP", "RNA")) or others
    scaled = {name: np.clip(image / np.float32(camera_max), 0, 1) for name, image in images.items()}
    return platewise.Frame(platewise.Layout(tuple(sorted(images)), "DNA", body), scaled, camera_max)


def fit_step(step, frames):
    return step.fit([step.survey(frame) for frame in frames[: step.sample_size]], frames[0].layout)


@cache
def load_public_plates():
    """Return the frames of each public plate, in a fixed shuffled order."""
    directory = get_shared_path("bbbc013/images")
    wells = zip(*(sorted(directory.glob(f"Channel{number}-*")) for number in (1, 2)), strict=True)
    plates = {
        "BBBC013": [
            build_frame({"GFP": tifffile.imread(a), "DNA": tifffile.imread(b)}, 255) for a, b in wells
        ],
        "BBBC039": [build_frame({"DNA": image}, 4095) for image, _ in load_bbbc039()],
        "CPJUMP1": [build_frame(Field.from_cpjump1(well).images) for well in CPJUMP1_WELLS],
    }
    rng = np.random.default_rng(0)
    return {name: [frames[i] for i in rng.permutation(len(frames))] for name, frames in plates.items()}


def build_score_row(name, pairs):
    scores = compute_f1_scores(pairs)
    return [name, float(scores[0]), float(scores.mean())]


def segment_test_fields(transform=np.asarray, zoom=1, **options):
    """Yield the true and the predicted nuclei of each test field. `options` go to `platewise.segment`."""
    for image, truth in load_bbbc039()[2::3]:
        image, truth = (
            ndimage.zoom(array, zoom, order=order, grid_mode=True, mode="nearest")
            for array, order in ((transform(image), 1), (truth, 0))
        )
        yield truth, platewise.segment({"DNA": image}, **options)["Nuclei"]


def benchmark_nuclei(arguments):
    test = load_bbbc039()[2::3]

    rng = np.random.default_rng(0)
    rows = [build_score_row("as published", segment_test_fields())]
    rows += [
        build_score_row(f"rescaled {zoom}x", segment_test_fields(zoom=zoom))
        for zoom in (0.5, 0.75, 1.5, 2, 3)
    ]
    for name, transform in {
        "8 bits": lambda image: (image >> 4).astype(np.uint8),
        "16 bits": lambda image: image * 16,
        "a fiftieth of the counts, with shot noise": lambda image: rng.poisson(image / 50).astype(np.uint16),
    }.items():
        rows.append(build_score_row(name, segment_test_fields(transform)))
    frames, step = [build_frame({"DNA": image}) for image, _ in test], Watershed()
    fit = fit_step(step, frames)
    predicted = (step.segment(frame, fit)["Nuclei"] for frame in frames)
    truths = [truth for _, truth in test]
    rows.append(build_score_row("one size for all fields, as in a run", zip(truths, predicted, strict=True)))
    if arguments.cellprofiler:
        with tempfile.TemporaryDirectory() as directory:
            for number, (image, _) in enumerate(test):
                tifffile.imwrite(f"{directory}/{number}.tif", image)
            run_peer(arguments.cellprofiler, "cp_nuclei.py", directory)
            rows.append(
                build_score_row(
                    "CellProfiler", ((t, np.load(f"{directory}/{n}.npy")) for n, t in enumerate(truths))
                )
            )
    print_table(
        ["Input", "F1 at 0.5", "Mean F1"], rows, title=f"Nuclei in {len(test)} test fields of BBBC039"
    )


def benchmark_cells(arguments):
    def remove_border_objects(labels):
        border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
        return labels * ~np.isin(labels, border)

    fields_by_name = {
        f"simulated, {count} cells": [simulate_field(seed=100 + n, size=512, cells=count) for n in range(3)]
        for count in (30, 120)
    }
    fields_by_name["CPJUMP1, against CellProfiler"] = [Field.from_cpjump1(well) for well in CPJUMP1_WELLS]
    rows = [
        build_score_row(
            f"{segmenter}: {name}",
            (
                (
                    remove_border_objects(field.labels["Cells"]),
                    remove_border_objects(platewise.segment(field.images, **options)["Cells"]),
                )
                for field in fields
            ),
        )
        for segmenter, options in {
            "watershed": {},
            "bodies": {"segmenter": "bodies", "settings": {"bodies.channel": "RNA"}},
        }.items()
        for name, fields in fields_by_name.items()
    ]
    print_table(["Input", "F1 at 0.5", "Mean F1"], rows, title="Cells that do not touch the border")


def benchmark_translocation(arguments):
    platemap, rows = get_shared_path("bbbc013/platemap.csv"), []
    with platemap.open() as file:
        controls = [row["Well"] for row in csv.DictReader(file) if row["Control"]]
    with tempfile.TemporaryDirectory() as directory:
        plate = Path(directory, "bbbc013.zarr")
        pattern = r"Channel(?P<channel>\d)-\d+-(?P<row>[A-H])-(?P<column>\d+)"
        platewise.import_plate(
            get_shared_path("bbbc013/images"), plate, pattern=pattern, channels=["GFP", "DNA"]
        )
        for name, settings in {
            "default": {},
            "no flat field": {"correctors": []},
            "cells follow GFP": {"watershed.cells": "stain"},
        }.items():
            settings = settings | {"featurizers": "colocalization"}
            platewise.run(
                plate, out=Path(directory, name), settings=settings, platemap=platemap, wells=controls
            )
            wells = pl.read_parquet(Path(directory, name, "bbbc013/wells.parquet"))
            low, high = (
                wells.filter(Metadata_Control=kind)["Cells_Correlation_Correlation_DNA_GFP"]
                for kind in ("negative", "positive")
            )
            rows.append([name, 1 - 3 * (low.std() + high.std()) / abs(high.mean() - low.mean())])
    print_table(["Settings", "Z'"], rows, title="The cells' GFP-DNA correlation in BBBC013's 24 controls")


def measure_position_effect(frames, labels, channel):
    """Return the range of a quadratic fit of nuclear intensity to position, relative to its mean."""
    positions, levels = [], []
    for frame, nuclear_labels in zip(frames, labels, strict=True):
        objects, image = platewise.Objects(nuclear_labels), frame.images[channel]
        if len(objects):
            level = np.add.reduceat(objects.gather(image), objects.offsets[:-1]) / objects.area
            level -= np.quantile(image[::4, ::4], 0.05)
            positions.append(2 * objects.centroids / frame.shape - 1)
            levels.append(np.clip(level / np.median(level), 0.3, 2))
    y, x = np.vstack(positions).T
    terms = np.column_stack([y**0, y, x, y * y, x * x, x * y])
    surface = terms @ np.linalg.lstsq(terms, np.concatenate(levels))[0]
    return f"{np.ptp(surface) / surface.mean():.0%}"


def benchmark_illumination(arguments):
    plates = {
        f"simulated, vignette {vignette}": [
            build_frame(simulate_field(seed=seed, size=256, vignette=vignette).images) for seed in range(72)
        ]
        for vignette in (0.4, 0)
    }
    rows = []
    for name, frames in (plates | load_public_plates()).items():
        fit = fit_step(FlatField(), frames[::2])
        print(name, fit.summary)
        if len(frames) >= 24:
            held_out, size_fit = frames[1::2], fit_step(Watershed(cells="band"), frames[:8])
            labels = [Watershed(cells="band").segment(frame, size_fit)["Nuclei"] for frame in held_out]
            corrected = [replace(f, images={**f.images, **FlatField().correct(f, fit)}) for f in held_out]
            rows.append(
                [
                    name,
                    *(
                        measure_position_effect(frame_set, labels, "DNA")
                        for frame_set in (held_out, corrected)
                    ),
                ]
            )
    print_table(["Plate", "Before", "After"], rows, title="The effect of position, on sites outside the fit")


def build_artifacts(frame, diameter, rng):
    """Return functions that add an artifact to one image of `frame`, by name."""
    y, x = np.ogrid[: frame.shape[0], : frame.shape[1]]
    y, x = ((axis - rng.uniform(0.3, 0.7) * axis.size) / diameter for axis in (y, x))

    def blur_image(image, sigma):
        pixel_noise = np.median(np.abs(np.diff(image[::8]))) * rng.standard_normal(image.shape, np.float32)
        return ndimage.gaussian_filter(image, sigma, truncate=3) + pixel_noise

    def add_debris(image, mask):
        return image + 3 * np.quantile(image[::4, ::4], 0.99) * mask

    return {
        "blur, diameter / 16": lambda image: blur_image(image, diameter / 16),
        "blur, diameter / 8": lambda image: blur_image(image, diameter / 8),
        "8% saturated": lambda image: image / np.quantile(image[::4, ::4], 0.92),
        "fibre": lambda image: add_debris(image, (abs(y - 2 * np.sin(x / 4)) < 0.3) & (abs(x) < 6)),
        "lump": lambda image: add_debris(image, np.hypot(y, x) < 2.5),
        "0.3 times as bright": lambda image: 0.3 * image,
    }


def benchmark_quality(arguments):
    step, rng, columns = Quality(), np.random.default_rng(0), {}
    for plate, frames in load_public_plates().items():
        fit, diameter = fit_step(step, frames), fit_step(Watershed(), frames[:4]).arrays["diameter"].item()
        flags = {"none": [step.check(frame, fit).flags for frame in frames]}
        for frame in frames[-12:]:
            for name, transform in build_artifacts(frame, diameter, rng).items():
                images = {**frame.images, "DNA": transform(frame.images["DNA"]).clip(0, 1).astype(np.float32)}
                flags.setdefault(name, []).append(step.check(replace(frame, images=images), fit).flags)
        columns[plate] = [f"{sum(map(bool, sites))} of {len(sites)}" for sites in flags.values()]
    print_table(
        ["Change to DNA", *columns], zip(flags, *columns.values(), strict=True), title="Flagged sites"
    )


def measure_cpu_milliseconds(function, *arguments, repeat=7):
    times = []
    for _ in range(repeat):
        start_time = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start_time)
    return 1000 * min(times)


def benchmark_speed(arguments):
    fields = {
        name: Field.from_cpjump1(well).images
        for name, well in (("sparse", "D08"), ("typical", "D14"), ("dense", "M02"))
    }
    fields["typical, tiled 3 x 3"] = {
        name: np.tile(image, (3, 3)) for name, image in fields["typical"].items()
    }
    sample = [build_frame(fields[name]) for name in ("sparse", "typical", "dense")]
    watershed, bodies, check = Watershed(), Bodies(channel="RNA"), Quality()
    fits = [fit_step(step, sample) for step in (watershed, bodies, check)]
    gain = np.linspace(0.8, 1.2, 33**2, dtype=np.float32).reshape(33, 33)
    rows = []
    for name, images in fields.items():
        frame = build_frame(images)
        shading = {f"{c} {frame.shape[0]}x{frame.shape[1]}": np.array([gain, gain / 100]) for c in images}
        calls = (watershed.segment, bodies.segment, check.check, FlatField().correct)
        times = [
            measure_cpu_milliseconds(call, frame, fit, repeat=3 if "tiled" in name else 9)
            for call, fit in zip(calls, [*fits, platewise.Fit(shading)], strict=True)
        ]
        rows.append([name, int(watershed.segment(frame, fits[0])["Nuclei"].max()), *times])
    print_table(
        ["Field", "Cells", "watershed", "bodies", "quality", "flatfield"], rows, title="CPU milliseconds"
    )


if __name__ == "__main__":
    parts, options = select_parts(
        benchmark_nuclei,
        benchmark_cells,
        benchmark_translocation,
        benchmark_illumination,
        benchmark_quality,
        benchmark_speed,
        cellprofiler={"type": Path},
    )
    for part in parts:
        part(options)
