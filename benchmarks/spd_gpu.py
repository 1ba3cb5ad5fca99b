"""Check the SPD kernels on a GPU against the CPU, and time `logm` against torch on that GPU.

    python benchmarks/spd_gpu.py

This needs torch, and platewise installed with its CUDA module. With ``--emulate`` it runs the GPU's thread
code on the CPU. That tests the script without a GPU, but shows nothing about a GPU.
"""

import argparse
import sys
import timeit
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from common import print_table

from platewise_plugins import spd

TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-3}
TARGET_SPEEDUP = 5


def sample_wishart(n, count, dtype, device="cpu"):
    samples = torch.randn(count, n, 2 * n + 2, dtype=dtype, device=device)
    return samples @ samples.mT / n


def generate_cases(dtype):
    """Yield a name, a function of one array, and its argument."""
    for n in (1, 3, 8, 16, 32):
        matrices = sample_wishart(n, 150, dtype)
        with_invalid = torch.cat([matrices, matrices[:2] * torch.tensor([torch.nan, -1])[:, None, None]])
        for name in ("logm", "expm", "sqrtm", "invsqrtm", "nearest_spd", "cholesky"):
            yield name, getattr(spd, name), matrices
        for name in ("log_euclidean_mean", "affine_invariant_mean"):
            yield name, getattr(spd, name), matrices[:10]
        for name in ("stein_divergence", "log_euclidean_distance", "affine_invariant_distance"):
            yield name, lambda m, name=name: getattr(spd, name)(m[1:], m[0]), matrices
        yield "tangent_vectors", lambda m: spd.tangent_vectors(m[1:], reference=m[0]), matrices
        yield "eigh", lambda m: spd.eigh(m)[0], matrices
        yield "logm of strided and invalid matrices", lambda m: spd.logm(m.mT), with_invalid
    images, labels = torch.rand(5, 40, 50, dtype=dtype), np.random.default_rng(0).integers(9, size=(40, 50))
    yield "patch_covariances", partial(spd.patch_covariances, size=8, step=3), images
    yield "object_covariances", partial(spd.object_covariances, labels=labels), images


def compute_relative_difference(actual, expected):
    actual, expected = torch.as_tensor(actual).cpu(), expected.cpu()
    if not torch.equal(actual.isnan(), expected.isnan()):
        return float("inf")
    return float((actual - expected).nan_to_num().norm() / expected.nan_to_num().norm())


def compute_with_gradient(function, array):
    array = array.clone().requires_grad_()
    result = function(array)
    result.square().nansum().backward()
    return result.detach(), array.grad


def check_against_cpu(device, target):
    """Return whether tensors on a non-default stream, their gradients and NumPy arrays match the CPU."""
    max_errors = {}
    for dtype in TOLERANCES:
        for name, function, array in generate_cases(dtype):
            value, gradient = compute_with_gradient(function, array)
            stream = torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else nullcontext()
            with spd.running_on(target), stream:
                actual = (*compute_with_gradient(function, array.to(device)), function(array.numpy()))
                errors = map(compute_relative_difference, actual, (value, gradient, value), strict=True)
                max_errors[name, dtype] = max(max_errors.get((name, dtype), 0.0), *errors)
    rows = [
        (*key, error, "ok" if error < TOLERANCES[key[1]] else "FAILED") for key, error in max_errors.items()
    ]
    print_table(["Function", "Type", "Relative difference", ""], rows, title=f"{target} against the CPU")
    return all(row[-1] == "ok" for row in rows)


def compute_torch_logm(matrices, chunk_size=25_000):
    """Return the logarithms in chunks, because some cuSOLVER versions reject very large batches."""
    parts = (torch.linalg.eigh(part) for part in matrices.split(chunk_size))
    return [(vectors * values.log()[:, None]) @ vectors.mT for values, vectors in parts]


def time_logm(device, target, count):
    def measure_milliseconds(function, matrices):
        def run_synchronously():
            function(matrices)
            if matrices.is_cuda:
                torch.cuda.synchronize()

        return 1e3 * min(timeit.repeat(run_synchronously, number=1, repeat=5))

    rows = []
    for dtype, tolerance in TOLERANCES.items():
        for n in (8, 16, 32):
            matrices = sample_wishart(n, count, dtype, device)
            with spd.running_on(target):
                expected = torch.cat(compute_torch_logm(matrices))
                if compute_relative_difference(spd.logm(matrices), expected) > tolerance:
                    sys.exit(f"logm of {count:,} {dtype} matrices of size {n} differs from torch's.")
                platewise_ms = measure_milliseconds(spd.logm, matrices)
                torch_ms = measure_milliseconds(compute_torch_logm, matrices)
            speedup = torch_ms / platewise_ms
            rows.append((dtype, n, platewise_ms, torch_ms, speedup, speedup >= TARGET_SPEEDUP))
    header = ["Type", "n", "platewise, ms", "torch eigh, ms", "Ratio", f"At least {TARGET_SPEEDUP}"]
    device_name = torch.cuda.get_device_name() if device == "cuda" else "the CPU, emulating a GPU"
    print_table(header, rows, title=f"logm of {count:,} matrices on {device_name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emulate", action="store_true", help="run the GPU's code on the CPU")
    emulate = parser.parse_args().emulate
    if not (emulate or torch.cuda.is_available()):
        sys.exit("torch detects no GPU. Use --emulate to test this script without one.")
    if not (emulate or spd.gpu_count()):
        sys.exit("The SPD kernels cannot use the GPU. Check that platewise was installed with nvcc on PATH.")
    device, target, count = ("cpu", "emulated-cuda", 200) if emulate else ("cuda", "cuda", 100_000)
    torch.manual_seed(0)
    print(f"The kernels can use {spd.gpu_count()} GPU(s).\n")
    if not check_against_cpu(device, target):
        sys.exit("The GPU's results differ from the CPU's.")
    time_logm(device, target, count)


if __name__ == "__main__":
    main()
