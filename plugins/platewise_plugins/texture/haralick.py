"""Haralick's features, computed from histograms of the levels, sums and differences of pixel pairs."""

import math

import numpy as np
from numpy import uintp

import platewise

from .._shared.vectors import broadcast_scalar, load_vector, store_vector, widen_vector

LANES = 16
"""Counts per bin: four directions at each of up to four scales."""
LEVEL_OFFSET, SUM_OFFSET, DIFFERENCE_OFFSET, BIN_COUNT = 0, 256, 768, 1024
"""The first bin of each histogram, and the total number of bins."""
TOTAL_COUNT = 11
"""The number of sums per lane from which the features are computed."""

_ALL_BINS = np.arange(BIN_COUNT, dtype=np.uint16)
_INVERSE_DIFFERENCE_WEIGHTS = 1 / (1 + np.arange(256.0) ** 2)


def build_n_log_n_table(max_area: int) -> np.ndarray:
    """Tabulate n log2 n for every count that an object of up to `max_area` pixels can have."""
    counts = np.arange(2.0 * max_area + 1)
    counts[1:] *= np.log2(counts[1:])
    return counts


@platewise.kernel
def compute_haralick_features(
    bins: np.ndarray,
    min_level: np.int64,
    max_level: np.int64,
    n_log_n: np.ndarray,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out`, of shape (lanes, features), for each scale with pairs in all directions, and clear `bins`.

    The first two rows of `totals` must hold the matrix's sums of n^2 and n log n. Because the matrix is
    symmetric, the variance and covariance follow from the variances of the sum and the difference, and both
    of Haralick's cross entropies equal twice the entropy of the levels.
    """
    span = max_level - min_level
    histograms = (
        (LEVEL_OFFSET + min_level, span),
        (SUM_OFFSET + 2 * min_level, 2 * span),
        (np.int64(DIFFERENCE_OFFSET), span),
    )
    for row, (first, extent) in enumerate(histograms):
        sum_n_log_n(bins, _ALL_BINS[first : first + extent + 1], len(out), n_log_n, totals[2 + row])
    _sum_histogram_moments(bins, min_level, span, totals[5:])

    for lane in range(len(out)):
        if not totals[5, lane - lane % 4 :][:4].all():
            continue
        squares, entry_logs, level_logs, sum_logs, difference_logs = totals[:5, lane]
        pair_count, squared_differences, inverse_differences, difference_squares, sums, sum_squares = totals[
            5:, lane
        ]
        pair_logs, off_diagonal = (
            n_log_n[int(pair_count)],
            pair_count - bins[LANES * DIFFERENCE_OFFSET + lane],
        )
        entropy = (pair_logs - entry_logs + off_diagonal) / pair_count
        level_entropy = (n_log_n[int(2 * pair_count)] - level_logs) / (2 * pair_count)
        information = 2 * level_entropy - entropy
        contrast, sum_variance = (
            squared_differences / pair_count,
            sum_squares / pair_count - (sums / pair_count) ** 2,
        )
        out[lane, 0] = squares / (2 * pair_count * pair_count)
        out[lane, 1] = contrast
        out[lane, 2] = (sum_variance - contrast) / (sum_variance + contrast) if level_entropy > 0 else 1
        out[lane, 3] = (sum_variance + contrast) / 4
        out[lane, 4] = inverse_differences / pair_count
        out[lane, 5] = 2 * min_level + sums / pair_count
        out[lane, 6] = sum_variance
        out[lane, 7] = (pair_logs - sum_logs) / pair_count
        out[lane, 8] = entropy
        out[lane, 9] = (difference_squares / (pair_count * pair_count) - 1 / (max_level + 1)) / (
            max_level + 1
        )
        out[lane, 10] = (pair_logs - difference_logs) / pair_count
        out[lane, 11] = -information / level_entropy if level_entropy > 0 else 0
        out[lane, 12] = math.sqrt(max(0.0, 1 - math.exp(-2 * information)))

    for first, extent in histograms:
        for index in range(first, first + extent + 1):
            store_vector(bins, LANES * index, broadcast_scalar(np.uint32(0), LANES))


@platewise.kernel
def sum_n_log_n(
    counts: np.ndarray, rows: np.ndarray, lane_count: int, n_log_n: np.ndarray, totals: np.ndarray
) -> None:
    """Write each lane's sum of n log n over `rows` of the flattened (rows, `LANES`) array `counts`."""
    for lane in range(0, lane_count, 4):
        a = b = c = d = 0.0
        for j in range(len(rows)):
            index = LANES * rows[j] + lane
            a += n_log_n[counts[uintp(index)]]
            b += n_log_n[counts[uintp(index + 1)]]
            c += n_log_n[counts[uintp(index + 2)]]
            d += n_log_n[counts[uintp(index + 3)]]
        totals[lane], totals[lane + 1], totals[lane + 2], totals[lane + 3] = a, b, c, d


@platewise.kernel
def _sum_histogram_moments(bins: np.ndarray, min_level: np.int64, span: np.int64, totals: np.ndarray) -> None:
    pair_count = squared_differences = inverse_differences = difference_squares = sums = sum_squares = (
        broadcast_scalar(0.0, LANES)
    )
    for k in range(span + 1):
        n = widen_vector(load_vector(bins, LANES * (DIFFERENCE_OFFSET + k), LANES), np.float64)
        pair_count = pair_count + n
        squared_differences = squared_differences + n * (k * k)
        inverse_differences = inverse_differences + n * _INVERSE_DIFFERENCE_WEIGHTS[k]
        difference_squares = difference_squares + n * n
    for k in range(2 * span + 1):
        n = widen_vector(load_vector(bins, LANES * (SUM_OFFSET + 2 * min_level + k), LANES), np.float64)
        sums = sums + n * k
        sum_squares = sum_squares + n * (k * k)
    for row, total in enumerate(
        (pair_count, squared_differences, inverse_differences, difference_squares, sums, sum_squares)
    ):
        store_vector(totals, LANES * row, total)
