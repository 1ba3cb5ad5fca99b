"""Benchmark the dictionary's foreground against baselines on held-out images, and its speed.

python benchmarks/spd_dictionary.py [cpjump1] [c2c12] [speed]
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from common import get_shared_path, print_table, select_parts
from scipy import ndimage
from skimage.filters import threshold_otsu

import platewise
from platewise.plates import PlateWriter, format_well
from platewise_plugins._shared.segmentation.matching import compute_f1_scores

STAINS = ("Mito", "AGP", "RNA", "ER", "DNA")
TRAINING_WELLS = {"A21": "r01c21", "D08": "r04c08", "D14": "r04c14"}
HELD_OUT_WELLS = {"E18": "r05c18", "F10": "r06c10", "M02": "r13c02"}
WINDOWS = (5, 9, 15, 25, 35)
SEEDS = (0, 1, 2)


def read_image(stem, channel):
    return tifffile.imread(get_shared_path(f"cpjump1/images/{stem}f05p01-ch{channel}sk1fk1fl1.tiff"))


def write_plate(path, images):
    writer = PlateWriter(path, ["Brightfield"], dtype=images[0].dtype)
    wells = [format_well("A", column) for column, _ in enumerate(images, 1)]
    writer.write_plate(wells)
    for well, image in zip(wells, images, strict=True):
        writer.write_image(well, 1, image.shape)
        writer.write_frame(well, 1, 0, [image])
        writer.write_well(well, [1])
    return path


def train_model(directory, images, **settings):
    plate = write_plate(Path(tempfile.mkdtemp(dir=directory), "plate.zarr"), images)
    saved = platewise.train("spd-dictionary", plate, out=plate.with_name("model"), settings=settings)
    return {"segmenter": "spd-dictionary", "spd-dictionary.model": saved.folder}


def segment_cells(image, settings):
    return platewise.segment({"Brightfield": image}, settings=settings)["Cells"]


def compute_ious(truths, predictions):
    pairs = [(truth > 0, mask > 0) for truth, mask in zip(truths, predictions, strict=True)]
    return [float((a & b).sum() / (a | b).sum()) for a, b in pairs]


def threshold_image(image):
    return image > threshold_otsu(image)


def compute_local_variance(image, window):
    mean, square = (ndimage.uniform_filter(image.astype(float) ** power, window) for power in (1, 2))
    return np.maximum(square - mean**2, 1 / 12)


def score_baselines(images, truths):
    """Yield each baseline's name and IoUs, with the polarity or window that scores best on `images`."""

    def select_best_scores(candidates):
        return max((compute_ious(truths, masks) for masks in candidates), key=sum)

    yield "All foreground", compute_ious(truths, [np.ones(image.shape) for image in images])
    bright = [threshold_image(image) for image in images]
    yield "Otsu on intensity", select_best_scores([bright, [~mask for mask in bright]])
    variances = [[compute_local_variance(image, window) for image in images] for window in WINDOWS]
    for name, scale in {"": np.asarray, "the root of ": np.sqrt, "the log of ": np.log}.items():
        masks = (
            [threshold_image(scale(variance)) for variance in window_variances]
            for window_variances in variances
        )
        yield f"Otsu on {name}local variance", select_best_scores(masks)


def compare_methods(title, training, images, truths, variants):
    rows = [
        (name, *scores, np.mean(scores), None, None)
        for name, scores in score_baselines(images.values(), truths)
    ]
    for settings in variants:
        with tempfile.TemporaryDirectory() as directory:
            model = train_model(directory, training, holdout=0, **settings)
            predictions = [segment_cells(image, model) for image in images.values()]
        scores = compute_ious(truths, predictions)
        name = ", ".join(f"{key}={value}" for key, value in settings.items())
        (f1,) = compute_f1_scores(zip(truths, predictions, strict=True), [0.5])
        rows.append((f"spd-dictionary, {name}", *scores, np.mean(scores), count_cells(predictions), f1))
    print_table(["IoU", *images, "Mean", f"Cells, of {count_cells(truths)}", "F1 at 0.5"], rows, title=title)


def count_cells(label_images):
    return sum(np.count_nonzero(np.unique(labels)) for labels in label_images)


def benchmark_cpjump1():
    stains = [
        {name: read_image(stem, i) for i, name in enumerate(STAINS, 1)} for stem in HELD_OUT_WELLS.values()
    ]
    truths = [platewise.segment(images)["Cells"] for images in stains]
    training, images = (
        {well: read_image(stem, 6) for well, stem in part.items()}
        for part in (TRAINING_WELLS, HELD_OUT_WELLS)
    )
    variants = [*({"seed": seed} for seed in SEEDS), {"steps": 1}]
    compare_methods("CPJUMP1 brightfield", list(training.values()), images, truths, variants)


def benchmark_c2c12():
    data = np.load(get_shared_path("timelapse/c2c12/data_small.npz"))
    images = {f"Frame {index}": data["images"][index] for index in range(5, 10)}
    variants = [{"patch": 8}, {"patch": 4}]
    compare_methods(
        "c2c12 phase contrast", list(data["images"][:5]), images, list(data["labels"][5:]), variants
    )


def benchmark_speed():
    import torch

    def measure_seconds(function, *arguments, **options):
        start_time = time.process_time()
        result = function(*arguments, **options)
        return time.process_time() - start_time, result

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        training = [read_image(stem, 6) for stem in TRAINING_WELLS.values()]
        # The first call imports and compiles, so it is not timed.
        train_model(directory, [image[:256, :256] for image in training], steps=1)
        seconds, model = measure_seconds(train_model, directory, training, holdout=0)
        rows = [("Train on 3 sites", "1080 x 1080", seconds)]
        encoder = model | {"featurizers": (), "encoders": "spd-dictionary"}
        field = read_image(HELD_OUT_WELLS["E18"], 6)
        for image in (field[:340, :340], field, np.pad(field, (0, 2335), mode="reflect")):
            size, labels = " x ".join(map(str, image.shape)), {"Cells": segment_cells(image, model)}
            rows.append(("Segment", size, measure_seconds(segment_cells, image, model)[0]))
            seconds, _ = measure_seconds(platewise.measure, {"Brightfield": image}, labels, settings=encoder)
            rows.append(("Encode", size, seconds))
    print_table(["Task", "Pixels", "Seconds"], rows, title="spd-dictionary on one core")


if __name__ == "__main__":
    for part in select_parts(benchmark_cpjump1, benchmark_c2c12, benchmark_speed)[0]:
        part()
