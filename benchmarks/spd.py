"""Benchmark the SPD kernels on one core: accuracy, `logm` against other libraries, and the featurizer.

python benchmarks/spd.py [accuracy] [speed] [featurizer]
"""

import json
import os
import subprocess
import sys
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from common import get_shared_path, print_table, select_parts

from platewise_plugins import spd

MATRIX_COUNT = 100_000
SIZES = (8, 16)
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def measure_seconds(function, *arguments, repeats=3):
    return min(
        timeit.repeat(partial(function, *arguments), number=1, repeat=repeats, timer=time.process_time)
    )


def sample_wishart(n, count):
    samples = np.random.default_rng(0).normal(size=(count, n, 2 * n))
    return samples @ samples.mT / n


def compute_logm_by_eigh(xp, matrices):
    values, vectors = xp.linalg.eigh(matrices)
    return (vectors * xp.log(values)[..., None, :]) @ vectors.mT


def time_peers():
    """Print the timings as JSON. This runs in a subprocess, because OpenBLAS selects its kernels at load."""
    import threadpoolctl
    import torch
    from pyriemann.geometry.base import logm

    timings = {}
    for n in SIZES:
        matrices = sample_wishart(n, MATRIX_COUNT)
        timings[n] = {
            "numpy": measure_seconds(compute_logm_by_eigh, np, matrices, repeats=2),
            "torch": measure_seconds(compute_logm_by_eigh, torch, torch.from_numpy(matrices), repeats=2),
            "pyriemann": measure_seconds(logm, matrices, repeats=2),
        }
    kernels = {pool["architecture"] for pool in threadpoolctl.threadpool_info() if "architecture" in pool}
    print(json.dumps([", ".join(sorted(kernels)), timings]))


def benchmark_speed():
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    environment |= ONE_THREAD
    settings = [{}, *([{"OPENBLAS_CORETYPE": "Haswell"}] if "avx2" in spd.targets() else [])]
    command = [sys.executable, "-c", "import spd; spd.time_peers()"]
    directory = Path(__file__).parent
    runs = [
        json.loads(subprocess.check_output(command, env=environment | extra, cwd=directory))
        for extra in settings
    ]
    rows = []
    for n in SIZES:
        timings = [
            (n, f"{peer} (OpenBLAS {blas})", s) for blas, run in runs for peer, s in run[str(n)].items()
        ]
        fastest, matrices = min(timing[-1] for timing in timings), sample_wishart(n, MATRIX_COUNT)
        for target in spd.targets()[: spd.targets().index("baseline") + 1]:
            with spd.running_on(target):
                timings.append((n, f"platewise ({target})", measure_seconds(spd.logm, matrices, repeats=5)))
        rows += [(*timing, fastest / timing[-1]) for timing in timings]
    header = ["n", "logm by", "Seconds", "Times the fastest peer"]
    print_table(header, rows, title=f"logm of {MATRIX_COUNT:,} float64 matrices on one core")


def benchmark_accuracy():
    import scipy.linalg
    from pyriemann.geometry import distance, mean, tangentspace

    def compute_relative_error(actual, expected):
        return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))

    def generate_comparisons(a, b):
        for name in ("logm", "expm", "sqrtm"):
            yield name, "scipy", getattr(spd, name)(a), [getattr(scipy.linalg, name)(m) for m in a]
        yield "cholesky", "scipy", spd.cholesky(a), scipy.linalg.cholesky(a, lower=True)
        yield "eigh", "scipy", spd.eigh(a)[0], scipy.linalg.eigvalsh(a)
        for function, arguments, reference in [
            (spd.stein_divergence, (a, b), partial(distance.distance_logdet, squared=True)),
            (spd.log_euclidean_distance, (a, b), distance.distance_logeuclid),
            (spd.affine_invariant_distance, (a, b), distance.distance_riemann),
            (spd.log_euclidean_mean, (a,), mean.mean_logeuclid),
            (spd.affine_invariant_mean, (a,), partial(mean.mean_riemann, tol=1e-13)),
        ]:
            yield function.__name__, "pyriemann", function(*arguments), reference(*arguments)
        actual = spd.tangent_vectors(a, reference=b[0])
        yield "tangent_vectors", "pyriemann", actual, tangentspace.tangent_space(a, b[0])

    by_size = [
        [
            (name, library, compute_relative_error(actual, expected))
            for name, library, actual, expected in generate_comparisons(*np.split(sample_wishart(n, 100), 2))
        ]
        for n in (3, 8, 16, 32)
    ]
    max_errors = [max(matches, key=lambda row: row[-1]) for matches in zip(*by_size, strict=True)]
    print_table(["Function", "Against", "Relative error"], max_errors, title="Well-conditioned float64")

    rows = []
    vectors = np.linalg.qr(np.random.default_rng(0).normal(size=(200, 16, 16))).Q
    for condition in (1e3, 1e6, 1e9, 1e12):
        values = np.geomspace(1, condition, 16)
        matrices, expected_logarithm = (
            (vectors * diagonal) @ vectors.mT for diagonal in (values, np.log(values))
        )
        rows.append(
            (
                f"{condition:.0e}",
                compute_relative_error(spd.logm(matrices), expected_logarithm),
                compute_relative_error(compute_logm_by_eigh(np, matrices), expected_logarithm),
            )
        )
    print_table(["Condition number", "platewise", "numpy"], rows, title="Error of logm at 16 x 16")


def benchmark_featurizer():
    import tifffile

    from platewise import Frame, load_recipe
    from platewise.pipeline.pipeline import Pipeline

    names = ("Mito", "AGP", "RNA", "ER", "DNA")
    recipe = load_recipe()
    layout = recipe.channels.build_layout(names)
    default_pipeline = Pipeline.from_recipe(recipe, layout)
    rows = []
    for first in sorted(get_shared_path("cpjump1/images").glob("*-ch1sk*")):
        paths = {name: str(first).replace("-ch1sk", f"-ch{i}sk") for i, name in enumerate(names, 1)}
        frame = Frame(
            layout, {name: tifffile.imread(path) / np.float32(65535) for name, path in paths.items()}
        )

        def process_site(pipeline, frame):
            corrected = pipeline.correct_images(frame)
            pipeline.check_frame(corrected)
            pipeline.measure_objects(segmented := pipeline.segment_objects(corrected))
            return segmented

        pipeline = default_pipeline.fit_to_frame(frame)
        segmented = process_site(pipeline, frame)
        site_seconds = measure_seconds(process_site, pipeline, frame)
        covariance_seconds = measure_seconds(spd.Covariance().measure, segmented, None)
        rows.append(
            (
                first.name[:6],
                len(segmented.objects("Cells")),
                site_seconds * 1e3,
                covariance_seconds * 1e3,
                100 * covariance_seconds / site_seconds,
            )
        )
    header = ["Well", "Cells", "Default site without reading, ms", "covariance, ms", "%"]
    print_table(header, rows, title="The covariance featurizer on CPJUMP1, 1080 x 1080 x 5")


if __name__ == "__main__":
    for part in select_parts(benchmark_accuracy, benchmark_speed, benchmark_featurizer)[0]:
        part()
