"""The tolerances of shared fits, and the detection of plates that are out of focus.

python benchmarks/plate_fits.py [sharing mismatch focus]
"""

from dataclasses import replace

import numpy as np
from common import print_table, select_parts
from scipy import ndimage
from segmentation import build_artifacts, build_frame, fit_step, load_bbbc039, load_public_plates

import platewise
from platewise_plugins._shared.segmentation.matching import compute_f1_scores
from platewise_plugins.quality import Quality
from platewise_plugins.watershed import Watershed


def benchmark_sharing(arguments):
    step, rng, rows = Watershed(), np.random.default_rng(0), []
    for name, frames in load_public_plates().items():
        surveys, count = [step.survey(frame) for frame in frames], 0
        for _ in range(100):
            subsets = rng.permutation(len(frames))[:6].reshape(2, 3)
            fits = (step.fit([surveys[index] for index in subset], frames[0].layout) for subset in subsets)
            count += step.is_fit_compatible(*fits)
        rows.append([name, count])
    print_table(["Plate", "Compatible"], rows, title="100 pairs of disjoint subsets of 3 sites")


def benchmark_mismatch(arguments):
    images, truths = zip(*load_bbbc039()[2::3], strict=True)
    step, frames, rows = Watershed(), [build_frame({"DNA": image}) for image in images], []
    plate_fit = fit_step(step, frames)
    for key, factors in {"diameter": (1, 0.5, 0.8, 1.25, 1.5, 2, 4), "level": (4, 16, 32)}.items():
        for factor in factors:
            shared = platewise.Fit({**plate_fit.arrays, key: plate_fit.arrays[key] * factor})
            labels = [step.segment(frame, shared)["Nuclei"] for frame in frames]
            score = float(compute_f1_scores(zip(truths, labels, strict=True)).mean())
            count = sum(int(image.max()) for image in labels)
            rows.append([f"{key} x {factor}", count, score, str(step.is_fit_compatible(shared, plate_fit))])
    print_table(["Shared fit", "Nuclei", "Mean F1", "Compatible"], rows, title="BBBC039's test fields")


def count_blurred_sites(frames):
    fit = fit_step(Quality(), frames)
    return sum("blurred DNA" in Quality().check(frame, fit).flags for frame in frames)


def benchmark_focus(arguments):
    rng, rows = np.random.default_rng(0), []
    for name, frames in load_public_plates().items():
        diameter = fit_step(Watershed(), frames[:4]).arrays["diameter"].item()
        for zoom in (0.5, 1, 2):
            sharp = [
                build_frame({"DNA": ndimage.zoom(frame.images["DNA"], zoom, order=1) * 65535})
                for frame in frames[:6]
            ]
            counts = [count_blurred_sites(sharp)]
            for divisor, blurred_count in ((16, 6), (8, 4), (8, 6), (4, 6)):
                blur = build_artifacts(sharp[0], diameter * zoom * 8 / divisor, rng)["blur, diameter / 8"]
                blurred = [replace(frame, images={"DNA": blur(frame.images["DNA"])}) for frame in sharp]
                counts.append(count_blurred_sites(blurred[:blurred_count] + sharp[blurred_count:]))
            rows.append([f"{name} at {zoom}x", *counts])
    header = ["Plate", "Sharp", "1/16 in 6", "1/8 in 4", "1/8 in 6", "1/4 in 6"]
    print_table(header, rows, title="Flagged sites of 6")


if __name__ == "__main__":
    parts, options = select_parts(benchmark_sharing, benchmark_mismatch, benchmark_focus)
    for part in parts:
        part(options)
