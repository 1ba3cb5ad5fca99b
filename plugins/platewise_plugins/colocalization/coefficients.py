"""Colocalization coefficients of objects, computed in one vectorized pass per channel pair."""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy import float32, uintp

import platewise

from .definitions import FEATURES, Metric
from .ranks import Ranks

_BLOCK_SIZE = 4096
"""Pixels per partial sum. Partial sums use float32 for twice the SIMD lanes, and totals use float64."""
_FASTMATH_FLAGS = {"reassoc", "nsz", "contract"}


class _ChannelStatistics(NamedTuple):
    values: np.ndarray
    ranks: np.ndarray
    """Used only for RWC. If RWC is not requested, `values` is the placeholder."""
    rank_count: int
    means: np.ndarray
    """One value per object, as are the following fields."""
    thresholds: np.ndarray
    is_zero: np.ndarray


def compute_coefficients(
    channels: Sequence[np.ndarray],
    offsets: np.ndarray,
    *,
    metrics: Collection[Metric],
    fraction: float,
    costes: np.ndarray | None,
    ranks: Sequence[Ranks] | None,
) -> np.ndarray:
    """Return (objects, channel pairs x `FEATURES` of `metrics`) from the per-pixel values in `channels`.

    `fraction` is the threshold relative to each object's maximum, and `costes` has two thresholds per pair.
    """
    pair_count = len(channels) * (len(channels) - 1) // 2
    if len(offsets) == 1 or pair_count == 0:
        return np.empty(
            (len(offsets) - 1, pair_count * sum(len(FEATURES[metric]) for metric in set(metrics)))
        )
    statistics = [_compute_channel_statistics(values, offsets, fraction) for values in channels]
    if ranks:
        statistics = [
            channel._replace(ranks=rank_values, rank_count=rank_count)
            for channel, (rank_values, rank_count) in zip(statistics, ranks, strict=True)
        ]
    columns = []
    for pair, (x, y) in enumerate(combinations(statistics, 2)):
        coefficients = _compute_pair_coefficients(
            x, y, offsets, np.zeros(2, float32) if costes is None else costes[pair]
        )
        columns += [column for metric in FEATURES if metric in metrics for column in coefficients[metric]]
    return np.transpose(columns)


def _compute_channel_statistics(
    values: np.ndarray, offsets: np.ndarray, fraction: float
) -> _ChannelStatistics:
    means = np.empty(len(offsets) - 1, float32)
    _compute_means(values, offsets, means)
    maxima = np.maximum.reduceat(values, offsets[:-1])
    return _ChannelStatistics(
        values, values, 1, means, float32(fraction) * maxima, (maxima == 0) & (means == 0)
    )


def _compute_pair_coefficients(
    x: _ChannelStatistics, y: _ChannelStatistics, offsets: np.ndarray, costes: np.ndarray
) -> dict[Metric, list[np.ndarray]]:
    sums = np.zeros((len(offsets) - 1, 16))
    _accumulate_pair_sums(x, y, offsets, costes, sums)
    centered, thresholded, products, rank_differences, costes_sums = np.split(sums.T, [3, 7, 10, 12])
    is_zero = np.array([x.is_zero, y.is_zero])
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = thresholded[:2] + thresholded[2:]
        overlap = products[0] / [np.sqrt(products[1] * products[2]), products[1], products[2]]
        costes_fractions = costes_sums[:2] / (costes_sums[:2] + costes_sums[2:])
        # CellProfiler gives 0 for 0 / 0 if no object at all has a pixel above both thresholds.
        if not products.any():
            overlap[:] = np.where(is_zero.any(axis=0), np.nan, 0)
        if not costes_sums[:2].any():
            costes_fractions = np.where(is_zero, np.nan, 0)
        return {
            "correlation": [np.clip(centered[0] / np.sqrt(centered[1] * centered[2]), -1, 1)],
            "overlap": [*overlap],
            "manders": [*thresholded[:2] / totals],
            "rwc": [*(thresholded[:2] - rank_differences / max(x.rank_count, y.rank_count)) / totals],
            "costes": [*costes_fractions],
        }


@platewise.kernel(fastmath=_FASTMATH_FLAGS)
def _compute_means(values: np.ndarray, offsets: np.ndarray, means: np.ndarray) -> None:
    for i in range(len(means)):
        total = 0.0
        for j in range(uintp(offsets[i]), uintp(offsets[i + 1])):
            total += values[j]
        means[i] = total / (offsets[i + 1] - offsets[i])


@platewise.kernel(fastmath=_FASTMATH_FLAGS)
def _accumulate_pair_sums(
    first: _ChannelStatistics,
    second: _ChannelStatistics,
    offsets: np.ndarray,
    costes: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Accumulate the 16 sums per object from which all coefficients follow.

    Each denominator is summed as the numerator plus a remainder, so that a fraction of 1 is exact.
    """
    zero = float32(0)
    xs, ys, x_ranks, y_ranks = first.values, second.values, first.ranks, second.ranks
    x_costes, y_costes = costes[0], costes[1]
    for i in range(len(sums)):
        x_mean, y_mean = first.means[i], second.means[i]
        x_threshold, y_threshold = first.thresholds[i], second.thresholds[i]
        for start in range(offsets[i], offsets[i + 1], _BLOCK_SIZE):
            dxy = dxx = dyy = x_both = y_both = x_only = y_only = xy = xx = yy = x_rank_diff = y_rank_diff = (
                zero
            )
            x_above = y_above = x_other = y_other = zero
            for j in range(uintp(start), uintp(min(start + _BLOCK_SIZE, offsets[i + 1]))):
                x, y = xs[j], ys[j]
                dx, dy = x - x_mean, y - y_mean
                dxy += dx * dy
                dxx += dx * dx
                dyy += dy * dy

                both = (x >= x_threshold) & (y >= y_threshold)
                x_masked, y_masked = x if both else zero, y if both else zero
                x_both += x_masked
                y_both += y_masked
                x_only += x if (x >= x_threshold) & ~both else zero
                y_only += y if (y >= y_threshold) & ~both else zero
                xy += x_masked * y_masked
                xx += x_masked * x_masked
                yy += y_masked * y_masked
                rank_diff = abs(x_ranks[j] - y_ranks[j])
                x_rank_diff += x_masked * rank_diff
                y_rank_diff += y_masked * rank_diff

                above = (x > x_costes) & (y > y_costes)
                x_above += x if above else zero
                y_above += y if above else zero
                x_other += x if (x >= x_costes) & ~above else zero
                y_other += y if (y >= y_costes) & ~above else zero
            for k, total in enumerate((
                dxy, dxx, dyy, x_both, y_both, x_only, y_only, xy, xx, yy, x_rank_diff, y_rank_diff,
                x_above, y_above, x_other, y_other,
            )):  # fmt: skip
                sums[i, k] += total
