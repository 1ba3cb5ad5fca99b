"""Benchmark the public array and table functions on a small input, a usual one, and one ten times as large.

python benchmarks/functions.py [NAME...]

Each function runs in a separate process on one core, and its second call is timed. A baseline is the same
operation in a widely used library, at the usual size.
"""

import os
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path

import numpy as np
from common import print_growth
from processes import build_affinity_options, read_peak_megabytes, run_python

import platewise
from platewise_plugins import spd

SIZES = {"small": 0.056, "usual": 1, "ten times": 10}
"""Multiples of a field of 1080 x 1080 x 5, a plate of 384 wells, and 100,000 matrices of 8 x 8."""


class Inputs:
    """Inputs that are created on first use, so that a process holds only what its function needs."""

    def __init__(self, directory, factor):
        self.directory, self.factor = directory, factor
        self.side, self.wells = round(1080 * factor**0.5), round(384 * factor)

    def write_files(self):
        images, labels = platewise.testing.simulate_field(size=min(self.side, 1080), diameter=32)
        tiles = np.ones((-(-self.side // 1080),) * 2, np.int32)
        label_offsets = np.kron(
            np.arange(tiles.size).reshape(tiles.shape), np.full(images["DNA"].shape, 1000)
        )
        crop = np.s_[: self.side, : self.side]
        np.savez(
            self.directory / "images",
            **{name: np.tile(array, tiles.shape)[crop] for name, array in images.items()},
        )
        labels = {name: np.tile(ids, tiles.shape) for name, ids in labels.items()}
        np.savez(
            self.directory / "labels",
            **{name: np.where(array, array + label_offsets, 0)[crop] for name, array in labels.items()},
        )
        profiles = self.simulate_profiles()
        profiles.write_parquet(self.directory / "profiles.parquet")
        profiles.select("^Metadata_.*$").write_csv(self.directory / "map.csv")

    def simulate_profiles(self):
        compounds = [f"C{index}" for index in range(min(self.wells, 384))]
        return platewise.profiles.simulate_profiles(compounds, plates=-(-self.wells // 384), features=3500)

    @cached_property
    def images(self):
        return dict(np.load(self.directory / "images.npz"))

    @cached_property
    def labels(self):
        return dict(np.load(self.directory / "labels.npz"))

    @cached_property
    def stack(self):
        return np.array(list(self.images.values()), np.float32)

    @cached_property
    def matrices(self):
        samples = np.random.default_rng(0).normal(size=(round(100_000 * self.factor), 8, 8)) / 3
        return samples @ samples.mT + np.eye(8)

    @cached_property
    def vectors(self):
        return spd.to_vectors(self.matrices)


def segment_with_skimage(images):
    """Segment nuclei and cells with Otsu's threshold and a watershed, as in scikit-image's examples."""
    from scipy import ndimage
    from skimage import feature, filters, segmentation

    dna, body = (filters.gaussian(images[name], 2) for name in ("DNA", "RNA"))
    mask = dna > filters.threshold_otsu(dna)
    distance, markers = ndimage.distance_transform_edt(mask), np.zeros(mask.shape, int)
    peaks = feature.peak_local_max(distance, min_distance=12)
    markers[tuple(peaks.T)] = np.arange(len(peaks)) + 1
    nuclei = segmentation.watershed(-distance, markers, mask=mask)
    return nuclei, segmentation.watershed(-body, nuclei, mask=body > filters.threshold_otsu(body))


def build_baseline(module, name, get_arguments):
    """Return the label and the callable of a baseline, which imports `module` only when it is called."""

    def call_baseline(inputs):
        return getattr(__import__(module, fromlist=[name]), name)(*get_arguments(inputs))

    return f"{module.split('.')[0]}'s `{name}`", call_baseline


def build_spd_entry(name, get_arguments, module=None, baseline_name=None):
    baseline = module and build_baseline(module, baseline_name or name, get_arguments)
    return f"spd.{name}", (lambda inputs: getattr(spd, name)(*get_arguments(inputs)), baseline)


def get_unary_arguments(inputs):
    return (inputs.matrices,)


def get_binary_arguments(inputs):
    return inputs.matrices, inputs.matrices[0]


PYRIEMANN_PREFIX = "pyriemann.geometry."
CALLS = {
    "segment": (
        lambda inputs: platewise.segment(inputs.images),
        ("scikit-image's Otsu and watershed", lambda inputs: segment_with_skimage(inputs.images)),
    ),
    "segment, by unet": (lambda inputs: platewise.segment(inputs.images, segmenter="unet"), None),
    "measure": (lambda inputs: platewise.measure(inputs.images, inputs.labels), None),
    "Objects": (
        lambda inputs: platewise.Objects(inputs.labels["Cells"]).boxes,
        build_baseline("scipy.ndimage", "find_objects", lambda inputs: [inputs.labels["Cells"]]),
    ),
    "read_platemap": (
        lambda inputs: platewise.read_platemap(inputs.directory / "map.csv"),
        build_baseline("pandas", "read_csv", lambda inputs: [inputs.directory / "map.csv"]),
    ),
    "read_profiles": (
        lambda inputs: platewise.profiles.read_profiles(inputs.directory / "profiles.parquet"),
        build_baseline("polars", "read_parquet", lambda inputs: [inputs.directory / "profiles.parquet"]),
    ),
    "simulate_field": (lambda inputs: platewise.testing.simulate_field(size=inputs.side, diameter=32), None),
    "simulate_profiles": (Inputs.simulate_profiles, None),
    "spd.object_covariances": (
        lambda inputs: spd.object_covariances(inputs.stack, inputs.labels["Cells"]),
        None,
    ),
    "spd.patch_covariances": (lambda inputs: spd.patch_covariances(inputs.stack, size=16), None),
    **dict(
        [
            *(build_spd_entry(name, get_unary_arguments, "numpy.linalg") for name in ("eigh", "cholesky")),
            *(
                build_spd_entry(name, get_unary_arguments, PYRIEMANN_PREFIX + "base")
                for name in ("logm", "expm", "sqrtm", "invsqrtm")
            ),
            build_spd_entry("nearest_spd", get_unary_arguments),
            build_spd_entry(
                "stein_divergence", get_binary_arguments, PYRIEMANN_PREFIX + "distance", "distance_logdet"
            ),
            build_spd_entry(
                "log_euclidean_distance",
                get_binary_arguments,
                PYRIEMANN_PREFIX + "distance",
                "distance_logeuclid",
            ),
            build_spd_entry(
                "affine_invariant_distance",
                get_binary_arguments,
                PYRIEMANN_PREFIX + "distance",
                "distance_riemann",
            ),
            build_spd_entry(
                "log_euclidean_mean", get_unary_arguments, PYRIEMANN_PREFIX + "mean", "mean_logeuclid"
            ),
            build_spd_entry(
                "affine_invariant_mean", get_unary_arguments, PYRIEMANN_PREFIX + "mean", "mean_riemann"
            ),
            build_spd_entry("tangent_vectors", get_unary_arguments),
            build_spd_entry("from_tangent_vectors", lambda inputs: [inputs.vectors]),
            build_spd_entry("to_vectors", get_unary_arguments, PYRIEMANN_PREFIX + "tangentspace", "upper"),
            build_spd_entry(
                "from_vectors", lambda inputs: [inputs.vectors], PYRIEMANN_PREFIX + "tangentspace", "unupper"
            ),
        ]
    ),
}


def measure_in_process(directory, size, name, implementation):
    call, baseline = CALLS[name]
    inputs = Inputs(Path(directory), SIZES[size])
    for _ in range(2):
        start_time = time.perf_counter()
        (baseline[1] if implementation == "baseline" else call)(inputs)
    seconds = time.perf_counter() - start_time
    print(seconds, read_peak_megabytes(os.getpid()))


def main(names):
    def measure_in_subprocess(size, name, implementation="platewise"):
        usage = run_python(
            __file__,
            "--child",
            Path(temporary_directory, size),
            size,
            name,
            implementation,
            **build_affinity_options(1),
        )
        return tuple(map(float, usage.output.split()[-2:]))

    with tempfile.TemporaryDirectory() as temporary_directory:
        for size, factor in SIZES.items():
            Path(temporary_directory, size).mkdir()
            Inputs(Path(temporary_directory, size), factor).write_files()
        usages = {name: [measure_in_subprocess(size, name) for size in SIZES] for name in names}
        baselines = {
            name: (CALLS[name][1][0], measure_in_subprocess("usual", name, "baseline")[0])
            for name in names
            if CALLS[name][1]
        }
    print_growth("Functions", usages, baselines)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure_in_process(*sys.argv[2:])
    elif set(sys.argv[1:]) <= set(CALLS):
        main(sys.argv[1:] or list(CALLS))
    else:
        raise SystemExit(f"{__doc__}\nThe names are: {', '.join(CALLS)}.")
