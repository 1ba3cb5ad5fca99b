"""Benchmark virtual staining on CPJUMP1, with four training wells, a validation well and a test well.

    python benchmarks/virtual_stain.py [train steps flicker test seams speed] --folder FOLDER

The plate, the model and a picture of the test well are written to FOLDER. By default, all parts run.
"""

import subprocess
import sys
import time
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
from common import get_shared_path, print_table, select_parts
from PIL import Image
from scipy import ndimage

import platewise
from platewise import models
from platewise.plates import PlateWriter, open_plate
from platewise_plugins._shared.segmentation.matching import compute_f1_scores, compute_overlap_ious
from platewise_plugins.virtual_stain import metrics, pictures, sampling
from platewise_plugins.virtual_stain.corrector import VirtualStains
from platewise_plugins.virtual_stain.intensities import compute_transmission

TRAINING, VALIDATION, TEST = ("A21", "D08", "E18", "M02"), "F10", "D14"
CHANNELS = ("Mito", "AGP", "RNA", "ER", "DNA", "Brightfield")
LAYOUT = platewise.Layout(("Brightfield",), transmitted=("Brightfield",))


@cache
def read_field(well):
    images = open_plate(PLATE, wells=[well]).wells[well].sites[0].read().images
    return {name: image / np.float32(65535) for name, image in images.items()}


def create_generator(**settings):
    return VirtualStains(model=MODEL, device="cpu", **settings).create_generator(LAYOUT)


def normalize_stains(images):
    return create_generator().levels.normalize_stains(images)


def get_stain_names():
    return VirtualStains(model=MODEL).stains


def read_real_stains(well):
    return np.array([read_field(well)[name] for name in get_stain_names()])


def segment_nuclei(images):
    return platewise.segment({"DNA": images[get_stain_names().index("DNA")]})["Nuclei"]


def compute_ssim(first, second):
    normalized = (torch.tensor(normalize_stains(images)) for images in (first, second))
    return models.ssim(*normalized).numpy()


def embed_stains(images):
    """Return the features of all 81 patches of each stain."""
    normalized = normalize_stains(images)
    return metrics.embed_patches(models.load_backbone(device="cpu"), normalized, 81).swapaxes(0, 1)


def benchmark_train():
    wells = {"wells": [*TRAINING, VALIDATION], "holdout_wells": [VALIDATION]}
    start_time = time.process_time()
    saved = platewise.train("virtual-stain", PLATE, out=MODEL, settings=wells)
    print(saved.trained.summary, f"{time.process_time() - start_time:.0f} CPU seconds.\n")


def benchmark_steps():
    truth = read_real_stains(VALIDATION)
    features, labels, rows = embed_stains(truth), segment_nuclei(truth), []
    for step_count in (1, 2, 3, 5, 10, 20):
        virtual = create_generator(sampling_steps=step_count).generate_stains(
            read_field(VALIDATION)["Brightfield"]
        )
        distance = np.mean(list(map(models.frechet_distance, features, embed_stains(virtual), strict=True)))
        scores = compute_f1_scores([(labels, segment_nuclei(virtual))])
        correlation = metrics.compute_pearson(truth, virtual)
        rows.append(
            (
                step_count,
                distance,
                scores[0],
                scores.mean(),
                correlation[get_stain_names().index("DNA")],
                correlation.mean(),
            )
        )
    header = ["Steps", "Frechet", "F1 at IoU 0.5", "F1, 0.5 to 0.9", "Pearson, DNA", "Pearson, mean"]
    print_table(header, rows, title=f"Sampling steps, on {VALIDATION}")


def predict_by_ridge(side=15, strides=(1, 2, 4)):
    """Predict the test well by ridge regression, with each stain's best stride and penalty on F10."""
    rng, best = np.random.default_rng(0), {}

    def extract_patches(well, stride):
        brightfield = ndimage.gaussian_filter(
            compute_transmission(read_field(well)["Brightfield"]) - 1, (stride - 1) / 2
        )
        padded = np.pad(brightfield / 0.02, side // 2 * stride, mode="reflect")
        span = (side - 1) * stride + 1
        return np.lib.stride_tricks.sliding_window_view(padded, (span, span))[..., ::stride, ::stride]

    def sample_pixels(well, stride):
        rows, columns = rng.integers(1080, size=(2, 40_000))
        patches = extract_patches(well, stride)[rows, columns].reshape(len(rows), -1)
        return patches, read_real_stains(well)[:, rows, columns].T

    for stride in strides:
        x, y = (
            np.concatenate(part) for part in zip(*(sample_pixels(w, stride) for w in TRAINING), strict=True)
        )
        x, (validation_patches, truth) = x - x.mean(0), sample_pixels(VALIDATION, stride)
        for penalty in (1e1, 1e3, 1e5):
            weights = np.linalg.solve(x.T @ x + penalty * np.eye(side**2), x.T @ (y - y.mean(0)))
            scores = metrics.compute_pearson((validation_patches @ weights).T[:, None], truth.T[:, None])
            for index, score in enumerate(scores):
                if score > best.get(index, (-1,))[0]:
                    best[index] = score, stride, weights[:, index].reshape(side, side).astype(np.float32)
    return np.array(
        [np.einsum("yxab,ab->yx", extract_patches(TEST, s), w) for _, s, w in map(best.get, sorted(best))]
    )


def benchmark_test():
    truth, brightfield = read_real_stains(TEST), read_field(TEST)["Brightfield"]
    virtual = create_generator().generate_stains(brightfield)
    columns = (
        metrics.compute_pearson(truth, virtual),
        metrics.compute_pearson(truth, predict_by_ridge()),
        compute_ssim(truth, virtual),
    )
    rows = zip(get_stain_names(), *(column.tolist() for column in columns), strict=True)
    print_table(["Stain", "Pearson", "Pearson of the ridge", "SSIM"], rows, title=f"The test well, {TEST}")
    labels, virtual_labels = segment_nuclei(truth), segment_nuclei(virtual)
    print(
        f"{(compute_overlap_ious(labels, virtual_labels) > 0.5).sum()} "
        f"of {len(np.unique(labels)) - 1} real nuclei "
        f"are matched at IoU 0.5, among {len(np.unique(virtual_labels)) - 1} virtual ones.\n"
    )
    normalized = [normalize_stains(images) for images in (virtual, truth)]
    panels = [
        pictures.render_grayscale(compute_transmission(brightfield)),
        *(models.composite(images, get_stain_names()) for images in normalized),
    ]
    picture = pictures.join_panels([panel[270:810, 270:810] for panel in panels], 540)
    Image.fromarray((picture * 255).astype(np.uint8)).save(OUTPUT_DIRECTORY / "test.jpg", quality=85)


def benchmark_flicker(frame_count=5, side=512):
    """Measure flicker in a window that drifts over a field, with new noise and exposure in every frame."""
    rng, brightfield = np.random.default_rng(0), read_field(VALIDATION)["Brightfield"]
    noise = 1.4826 * np.median(np.abs(np.diff(brightfield))) / np.sqrt(2)
    corners = 280 + rng.integers(1, 8, (frame_count, 2)).cumsum(0)
    windows = [(slice(top, top + side), slice(left, left + side)) for top, left in corners]
    frame_images = [
        (brightfield[window] * rng.normal(1, 0.01) + rng.normal(0, noise / 2, (side, side))).astype(
            np.float32
        )
        for window in windows
    ]
    rows, transmissions = [], list(map(compute_transmission, frame_images))
    for step_count, reference, noise_mode in product((None, 5), ("first", "none"), ("shared", "fresh")):
        generator = create_generator(sampling_steps=step_count, time_reference=reference, noise=noise_mode)
        memory = {}
        generated = [
            generator.generate_stains(image, time_index, memory)
            for time_index, image in enumerate(frame_images)
        ]
        later_frames = zip(generated[1:], windows[1:], strict=True)
        correlations = [
            metrics.compute_pearson(images, read_real_stains(VALIDATION)[:, *window])
            for images, window in later_frames
        ]
        change = metrics.compute_flicker(transmissions, [normalize_stains(images) for images in generated])
        rows.append((step_count or "default", reference, noise_mode, change, float(np.mean(correlations))))
    print_table(["Steps", "time_reference", "noise", "Flicker", "Pearson, mean"], rows, title="Flicker")


def benchmark_seams(tile=192):
    """Compare the differences between adjacent pixels at tile overlaps, with and without tiling."""
    brightfield = read_field(TEST)["Brightfield"]
    rows = []
    for step_count in (None, 5):
        untiled, tiled = (
            normalize_stains(
                create_generator(sampling_steps=step_count, tile=size).generate_stains(brightfield)
            )
            for size in (None, tile)
        )
        # Filling each tile with its index reveals where tiles overlap.
        tile_indices = iter(range(10_000))
        blended = models.in_tiles(
            lambda part, tile_indices=tile_indices: torch.full_like(part, next(tile_indices)),
            torch.zeros(540, 540),
            size=tile - 2 * sampling.TILE_MARGIN - sampling.BLEND_WIDTH,
            margin=sampling.TILE_MARGIN,
            blend=sampling.BLEND_WIDTH,
            multiple=8,
        )
        is_seam = (np.abs(np.diff(blended[0].numpy(), append=blended[0, -1])) > 1e-5).repeat(2)[:-1]
        with_tiles, without_tiles = (
            np.abs(np.diff(images)).mean((0, 1)) + np.abs(np.diff(images.swapaxes(1, 2))).mean((0, 1))
            for images in (tiled, untiled)
        )
        rows.append(
            (
                step_count or "default",
                *(
                    float(edge[is_seam].mean() / edge[~is_seam].mean())
                    for edge in (with_tiles, without_tiles)
                ),
                float((with_tiles / without_tiles).max()),
                float(np.abs(tiled - untiled)[:, 64:-64, 64:-64].mean()),
            )
        )
    header = [
        "Steps",
        "Seams / elsewhere",
        "Seams / elsewhere, untiled",
        "Worst line, tiled / untiled",
        "Mean difference",
    ]
    print_table(header, rows, title=f"Seams, with tiles of {tile}")


def benchmark_speed():
    brightfield, rows = read_field(TEST)["Brightfield"], []
    for name, image in (
        ("540", brightfield[:540, :540]),
        ("1080", brightfield),
        ("3240", np.tile(brightfield, (3, 3))),
    ):
        row = [f"{name} x {name}"]
        for precision in ("float32", "bfloat16"):
            generator = create_generator(precision=precision)
            generator.generate_stains(brightfield[:128, :128])
            start_time = time.perf_counter()
            generator.generate_stains(image)
            row.append(time.perf_counter() - start_time)
        rows.append(row)
    print_table(["Pixels", "float32, s", "bfloat16, s"], rows, title="One frame, in Python")
    writer = PlateWriter(OUTPUT_DIRECTORY / "lapse.zarr", ["Brightfield"], bit_depth=16)
    writer.write_plate([TEST])
    for time_index in range(10):
        writer.write_frame(TEST, 1, time_index, [(np.roll(brightfield, time_index, 0) * 65535).round()])
    writer.write_image(TEST, 1, brightfield.shape, times=10)
    writer.write_well(TEST, [1])
    rows = []
    for name, plate in (("1 frame", PLATE), ("10 frames", writer.path)):
        out = OUTPUT_DIRECTORY / f"generated-{time.time_ns()}.zarr"
        start_time = time.perf_counter()
        command = ["-m", "platewise", "apply", MODEL, plate, "--out", out, "--set", f"wells={TEST}"]
        subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True)
        rows.append((name, time.perf_counter() - start_time))
    print_table(["platewise apply", "Seconds"], rows)


if __name__ == "__main__":
    parts, options = select_parts(
        benchmark_train,
        benchmark_steps,
        benchmark_flicker,
        benchmark_test,
        benchmark_seams,
        benchmark_speed,
        folder={"type": Path, "required": True},
    )
    OUTPUT_DIRECTORY = options.folder
    PLATE, MODEL = OUTPUT_DIRECTORY / "cpjump1.zarr", OUTPUT_DIRECTORY / "model"
    if not PLATE.exists():
        platewise.import_plate(get_shared_path("cpjump1/images"), PLATE, channels=CHANNELS)
    for part in parts:
        part()
