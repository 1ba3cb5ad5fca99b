"""The accuracy and the speed of the U-Net.

python benchmarks/unet.py [accuracy transfer speed] [--model DIRECTORY]
"""

from functools import partial

import numpy as np
import tifffile
import torch
from common import get_shared_path, print_table, select_parts
from fields import Field
from segmentation import (
    CPJUMP1_WELLS,
    build_frame,
    build_score_row,
    fit_step,
    load_bbbc039,
    measure_cpu_milliseconds,
    segment_test_fields,
)

import platewise
from platewise_plugins._shared.segmentation.matching import compute_f1_scores
from platewise_plugins.unet import Unet
from platewise_plugins.unet.settings import BUNDLED_MODEL


def segment_nuclei(image, model):
    return platewise.segment({"DNA": image}, segmenter="unet", settings={"unet.model": model})["Nuclei"]


def benchmark_accuracy(model):
    test, rng = load_bbbc039()[2::3], np.random.default_rng(0)

    predict = partial(segment_test_fields, segmenter="unet", settings={"unet.model": model})

    frames, step = [build_frame({"DNA": image}) for image, _ in test], Unet(model=model)
    fit = fit_step(step, frames)
    pairs_with_shared_fit = [
        (truth, step.segment(f, fit)["Nuclei"]) for (_, truth), f in zip(test, frames, strict=True)
    ]
    rows = [
        build_score_row("as published", predict()),
        build_score_row("one size and level for all fields, as in a run", pairs_with_shared_fit),
        *(build_score_row(f"rescaled {zoom}x", predict(zoom=zoom)) for zoom in (0.5, 2)),
        build_score_row("8 bits", predict(lambda image: (image >> 4).astype(np.uint8))),
        build_score_row(
            "a fiftieth of the counts, with shot noise",
            predict(lambda image: rng.poisson(image / 50).astype(np.uint16)),
        ),
    ]
    print_table(
        ["Input", "F1 at 0.5", "Mean F1"], rows, title=f"Nuclei in {len(test)} test fields of BBBC039"
    )


def benchmark_transfer(model):
    fields = [Field.from_cpjump1(well) for well in CPJUMP1_WELLS]
    cpjump1 = [field.images["DNA"] for field in fields]
    bbbc013 = [tifffile.imread(p) for p in sorted(get_shared_path("bbbc013/images").glob("Channel2-*"))[3::6]]
    rows = []
    for name, images, references in (
        ("CPJUMP1", cpjump1, {"CellProfiler": [field.labels["Nuclei"] for field in fields]}),
        ("BBBC013", bbbc013, {}),
    ):
        predicted = [segment_nuclei(image, model) for image in images]
        references["watershed"] = [platewise.segment({"DNA": image})["Nuclei"] for image in images]
        for reference, labels in references.items():
            counts = [
                sum(len(np.unique(field_labels)) - 1 for field_labels in label_images)
                for label_images in (predicted, labels)
            ]
            agreement = float(compute_f1_scores(zip(labels, predicted, strict=True))[0])
            rows.append([f"{name}, {len(images)} fields", reference, *counts, agreement])
    print_table(
        ["Plate", "Reference", "Nuclei", "Reference nuclei", "F1 at 0.5"], rows, title="Other microscopes"
    )


def benchmark_speed(model):
    torch.set_num_threads(1)
    typical = Field.from_cpjump1("D14").images
    bbbc013_image = tifffile.imread(min(get_shared_path("bbbc013/images").glob("Channel2-*")))
    fields = {
        "CPJUMP1, DNA alone": {"DNA": typical["DNA"]},
        "CPJUMP1, with cells": typical,
        "CPJUMP1, dense, with cells": Field.from_cpjump1("M02").images,
        "BBBC013 tiled to 1080 x 1080": {"DNA": np.tile(bbbc013_image, (2, 2))[:1080, :1080]},
        "CPJUMP1 tiled 3 x 3, DNA alone": {"DNA": np.tile(typical["DNA"], (3, 3))},
    }
    rows = []
    for name, images in fields.items():
        frame, step, repeat = build_frame(images), Unet(model=model), 1 if "3 x 3" in name else 5
        fit = fit_step(step, [frame])
        count = int(step.segment(frame, fit)["Nuclei"].max())
        times = [
            measure_cpu_milliseconds(call, repeat=repeat)
            for call in (
                lambda: platewise.segment(images, segmenter="unet", settings={"unet.model": model}),  # noqa: B023
                lambda: step.segment(frame, fit),  # noqa: B023
                lambda: Unet(model=model, precision="bfloat16").segment(frame, fit),  # noqa: B023
            )
        ]
        rows.append([name, count, *times])
    print_table(
        ["Field", "Nuclei", "platewise.segment", "In a run", "bfloat16"], rows, title="CPU milliseconds"
    )


if __name__ == "__main__":
    parts, options = select_parts(
        benchmark_accuracy, benchmark_transfer, benchmark_speed, model={"default": BUNDLED_MODEL}
    )
    for part in parts:
        part(options.model)
