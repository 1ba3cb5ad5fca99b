"""Per-object means of the upsampled reconstructions, computed without upsampling them."""

from typing import NamedTuple

import numpy as np
from numpy import uintp

import platewise

from .._shared import vectors
from .reconstruction import LANES, PADDING, Reconstructions, get_padded_shape
from .resampling import Resampler, Taps


class Footprints(NamedTuple):
    """Weights over the padded, downsampled image. Upsampling is linear, so they give each object's sum."""

    pixels: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    """Object ``i`` has the slice ``offsets[i]:offsets[i + 1]`` of `pixels` and `weights`."""


def compute_footprints(objects: platewise.Objects, resampler: Resampler) -> Footprints:
    """Compute the downsampled pixels that contribute to each object, and their weights."""
    height, stride = get_padded_shape(*(len(taps.weights) for taps in resampler.down_taps))
    rows, columns = (Taps(taps.positions + PADDING, taps.weights) for taps in resampler.up_taps)
    _, starts, stops = objects.runs.T
    capacity = 2 * int((columns.positions[stops - 1, 1] - columns.positions[starts, 0] + 1).sum())
    footprints = Footprints(
        np.empty(capacity + 1, np.uint32), np.empty(capacity + 1), np.zeros(len(objects) + 1, np.int64)
    )
    _accumulate_footprints(
        objects.runs,
        objects.run_offsets,
        rows,
        columns,
        np.zeros(stride),
        np.zeros((height, stride)),
        footprints,
    )
    return footprints


def compute_spectra(
    reconstructed: Reconstructions, footprints: Footprints, intensities: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Return (objects, padded steps): the intensity that each step removes, in percent of the raw intensity.

    An object whose raw mean is not positive gives NaN.
    """
    raw_sums = np.empty(len(offsets) - 1)
    step_sums = np.zeros((len(offsets) - 1, reconstructed.heights.shape[1]))
    _sum_reconstructions(reconstructed, footprints, intensities, offsets, raw_sums, step_sums)
    raw_sums = np.where(raw_sums > np.finfo(float).eps * np.diff(offsets), raw_sums, np.nan)[:, None]
    return -100 * np.diff(step_sums, prepend=raw_sums) / raw_sums


@platewise.kernel
def _accumulate_footprints(
    runs: np.ndarray,
    run_offsets: np.ndarray,
    rows: Taps,
    columns: Taps,
    line: np.ndarray,
    accumulator: np.ndarray,
    footprints: Footprints,
) -> None:
    """Sum each object's weights in `accumulator`, then move them to `footprints`, which resets it to 0."""
    count = 0
    for i in range(len(run_offsets) - 1):
        for run in range(run_offsets[i], run_offsets[i + 1]):
            row, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
            for x in range(uintp(start), uintp(stop)):
                line[columns.positions[x, 0]] += columns.weights[x, 0]
                line[columns.positions[x, 1]] += columns.weights[x, 1]
            above, below = rows.positions[row, 0], rows.positions[row, 1]
            for x in range(uintp(columns.positions[start, 0]), uintp(columns.positions[stop - 1, 1] + 1)):
                accumulator[above, x] += rows.weights[row, 0] * line[x]
                accumulator[below, x] += rows.weights[row, 1] * line[x]
                line[x] = 0
        for run in range(run_offsets[i], run_offsets[i + 1]):
            for side in range(2):
                y = rows.positions[runs[run, 0], side]
                for x in range(
                    uintp(columns.positions[runs[run, 1], 0]),
                    uintp(columns.positions[runs[run, 2] - 1, 1] + 1),
                ):
                    if accumulator[y, x] != 0:
                        footprints.pixels[count], footprints.weights[count] = (
                            y * accumulator.shape[1] + x,
                            accumulator[y, x],
                        )
                        accumulator[y, x] = 0
                        count += 1
        footprints.offsets[i + 1] = count


@platewise.kernel(fastmath={"reassoc", "nsz", "nnan"})
def _sum_reconstructions(
    reconstructed: Reconstructions,
    footprints: Footprints,
    intensities: np.ndarray,
    offsets: np.ndarray,
    raw_sums: np.ndarray,
    step_sums: np.ndarray,
) -> None:
    image, basins, heights = reconstructed
    step_count = heights.shape[1]
    for i in range(len(raw_sums)):
        total = 0.0
        for j in range(uintp(offsets[i]), uintp(offsets[i + 1])):
            total += intensities[j]
        raw_sums[i] = total
        for k in range(0, step_count, LANES):
            sums = vectors.load_vector(step_sums, i * step_count + k, LANES)
            for j in range(uintp(footprints.offsets[i]), uintp(footprints.offsets[i + 1])):
                p = footprints.pixels[j]
                values = vectors.select_min(
                    vectors.load_vector(heights, basins[p] * step_count + k, LANES), image[p]
                )
                sums = sums + vectors.widen_vector(values, np.float64) * footprints.weights[j]
            vectors.store_vector(step_sums, i * step_count + k, sums)
