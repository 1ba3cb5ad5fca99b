"""The numba kernels of `Objects`, in a separate module so that importing the class does not import numba."""

import numpy as np
from numpy import uintp

from .._utils.jit import kernel


@kernel
def gather_pixels(image: np.ndarray, runs: np.ndarray, run_pixels: np.ndarray, values: np.ndarray) -> None:
    """Copy the pixels of each run from `image` to `values`."""
    flat = image.ravel()
    for run in range(len(runs)):
        source, target = uintp(runs[run, 0] * image.shape[1] + runs[run, 1]), uintp(run_pixels[run])
        for x in range(uintp(runs[run, 2] - runs[run, 1])):
            values[target + x] = flat[source + x]


@kernel
def count_same_label_neighbors(
    runs: np.ndarray,
    run_offsets: np.ndarray,
    run_pixels: np.ndarray,
    height: int,
    width: int,
    counts: np.ndarray,
) -> None:
    """Count each object pixel's 4-neighbors that have the same label or lie outside the image.

    `counts` must be initialized to 2, for the left and right neighbors, and is updated in place.
    """
    for i in range(len(run_offsets) - 1):
        first_above = run_offsets[i]
        for run in range(run_offsets[i], run_offsets[i + 1]):
            row, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
            run_counts = counts[run_pixels[run] : run_pixels[run + 1]]
            run_counts[0] -= start > 0
            run_counts[-1] -= stop < width
            for x in range(len(run_counts) if row == 0 or row == height - 1 else 0):
                run_counts[x] += 2 if height == 1 else 1
            while runs[first_above, 0] + (runs[first_above, 2] > start) < row:
                first_above += 1
            for above in range(first_above, run):
                if runs[above, 0] != row - 1 or runs[above, 1] >= stop:
                    break
                left, right = max(start, runs[above, 1]), min(stop, runs[above, 2])
                lower = run_counts[left - start :]
                upper = counts[run_pixels[above] + left - runs[above, 1] :]
                for x in range(right - left):
                    lower[x] += 1
                    upper[x] += 1
