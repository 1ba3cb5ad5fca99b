"""Selection of the largest connected component of each object."""

import numpy as np

from platewise import Objects, kernel


def select_largest_components(objects: Objects) -> Objects:
    """Reduce each object to its largest 8-connected component. On a tie, select the first in raster order."""
    roots = np.arange(len(objects.runs))
    _merge_runs(objects.runs, objects.run_offsets, roots)
    if np.count_nonzero(roots == np.arange(len(roots))) == len(objects):
        return objects
    run_lengths = np.diff(objects.run_pixels)
    object_indices = np.repeat(np.arange(len(objects)), np.diff(objects.run_offsets))
    areas = np.bincount(roots, run_lengths, len(roots))
    largest_roots = np.lexsort((-areas, object_indices))[objects.run_offsets[:-1]]
    labels = objects.dense.copy()
    labels.flat[objects.pixels[np.repeat(roots != largest_roots[object_indices], run_lengths)]] = 0
    return Objects(labels)


@kernel
def _merge_runs(runs: np.ndarray, run_offsets: np.ndarray, roots: np.ndarray) -> None:
    """Set `roots` to the first run of each run's component, by union-find over adjacent runs."""
    for i in range(len(run_offsets) - 1):
        above = run_offsets[i]
        for run in range(run_offsets[i], run_offsets[i + 1]):
            row, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
            while runs[above, 0] < row - 1 or (runs[above, 0] < row and runs[above, 2] < start):
                above += 1
            adjacent = above
            while runs[adjacent, 0] < row and runs[adjacent, 1] <= stop:
                a, b = adjacent, run
                while roots[a] != a:
                    a = roots[a]
                while roots[b] != b:
                    b = roots[b]
                roots[a] = roots[b] = roots[adjacent] = roots[run] = min(a, b)
                adjacent += 1
    for run in range(len(roots)):
        roots[run] = roots[roots[run]]
