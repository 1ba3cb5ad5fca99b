"""Costes thresholds: the point on the regression line of two channels below which they do not correlate.

A search needs, for many candidate points, the correlation of the pixels that lie below the point in either
channel. One pass adds each pixel's moments to the bin of the first gray level that includes the pixel.
Cumulative sums over the bins then give the correlation at every candidate.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy import uintp

import platewise

from .._shared import vectors
from .definitions import CostesSearch

_MAX_CAMERA_LEVEL = 65535
_MAX_LEVEL_COUNT = 4 * _MAX_CAMERA_LEVEL
_BLOCK_SIZE = 256
_EXTRA_BINS = 8
"""Level 0 holds many pixels. Spreading them over this many bins avoids a serial chain of additions."""
_HALF_ULP = 2.0**-24
"""The relative increment that puts a float32 pixel above the thresholds that would round to its value."""


class _Channel(NamedTuple):
    pixels: np.ndarray
    minimum: float
    """The origin of the moments, so that those of a constant background are exactly 0."""
    maximum: float


class _Line(NamedTuple):
    slope: float
    intercept: float

    def evaluate_at(self, x: float) -> float:
        return self.slope * x + self.intercept


def compute_costes_thresholds(
    images: Sequence[np.ndarray], camera_max: int, search: CostesSearch
) -> np.ndarray:
    """Return float32 (pairs, 2): the thresholds of each image pair, or NaN if it has no regression line."""
    max_level = min(camera_max, _MAX_CAMERA_LEVEL)
    channels = [_Channel(image.ravel(), float(image.min()), float(image.max())) for image in images]
    with np.errstate(all="ignore"):
        return np.array(
            [_compute_pair_thresholds(x, y, max_level, search) for x, y in combinations(channels, 2)],
            np.float32,
        )


def _compute_pair_thresholds(
    x: _Channel, y: _Channel, max_level: int, search: CostesSearch
) -> tuple[float, float]:
    line = _fit_regression_line(x, y)
    if not abs(line.slope) > 0:
        return math.nan, math.nan
    channel_pairs = [(x, y), (x, x), (y, y)] if search == "fast" else [(x, y)]
    moments = _compute_moments_below(x, y, line, max_level, channel_pairs)
    if search == "faster":
        threshold = _search_by_bisection(moments[0], max_level)
    else:
        xy, *squares = (_compute_scatter(*table.T) for table in moments)
        # The accurate search needs only the sign. A magnitude of 0.1 selects steps of one level.
        correlations = xy / np.sqrt(squares[0] * squares[1]) if squares else 0.1 * np.sign(xy)
        correlations[moments[0, :, 0] < 2] = 0
        threshold = _search_descending(x, y, line, max_level, correlations.tolist())
    return threshold, line.evaluate_at(threshold)


def _fit_regression_line(x: _Channel, y: _Channel) -> _Line:
    """Fit an orthogonal regression to the pixels that are positive in either channel."""
    n, sum_x, sum_y, xy, xx, yy = np.array(_sum_positive_moments(x, y))
    scatter, variance_difference = (
        _compute_scatter(n, sum_x, sum_y, xy),
        (n * yy - sum_y**2) - (n * xx - sum_x**2),
    )
    slope = (variance_difference + np.hypot(variance_difference, 2 * scatter)) / (2 * scatter)
    return _Line(float(slope), float(y.minimum + sum_y / n - slope * (x.minimum + sum_x / n)))


def _compute_scatter(n: np.ndarray, sum_x: np.ndarray, sum_y: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Return the covariance times n^2, or NaN if it is only rounding error, as for a constant channel."""
    scatter = n * xy - sum_x * sum_y
    return np.where(abs(scatter) > 1e-11 * n * xy, scatter, np.nan)


def _compute_moments_below(
    x: _Channel, y: _Channel, line: _Line, max_level: int, channel_pairs: Sequence[tuple[_Channel, _Channel]]
) -> np.ndarray:
    """Return (channel pairs, levels, 4): the moments of the pixels below each level's point on `line`.

    The moments are the count, the two sums and the sum of products. The last level represents all higher
    ones.
    """
    overflow_level = int(min(max(x.maximum, 0) * max_level, _MAX_LEVEL_COUNT)) + 3

    def build_histograms(line: _Line) -> np.ndarray:
        tables = vectors.allocate_aligned((len(channel_pairs), _EXTRA_BINS + overflow_level + 1, 4), float)
        for (first, second), table in zip(channel_pairs, tables, strict=True):
            _bin_moments(x.pixels, y.pixels, line, max_level, first, second, table.ravel())
        tables[:, _EXTRA_BINS] += tables[:, :_EXTRA_BINS].sum(axis=1)
        return tables[:, _EXTRA_BINS:]

    if line.slope > 0:
        return _accumulate_tables(build_histograms(line))[:, :-1]
    # With a negative slope, a pixel is included until it is above the point in y or below it in x,
    # and again at all levels where it is below the point in x.
    reverse_sums = _accumulate_tables(build_histograms(line)[:, ::-1].copy())[:, ::-1]
    moments: np.ndarray = (
        reverse_sums[:, 1:] + _accumulate_tables(build_histograms(_Line(1.0, -math.inf)))[:, :-1]
    )
    return moments


def _accumulate_tables(tables: np.ndarray) -> np.ndarray:
    """Compute ``np.cumsum(tables, axis=1)`` in place, several times faster. Each table must be contiguous."""
    for table in tables:
        _accumulate_rows(table)
    return tables


def _search_by_bisection(moments: np.ndarray, max_level: int) -> float:
    """Run CellProfiler's Faster search, which splits its interval at five sixths and stops at a NaN."""
    left, right, valid, last = 1, max_level, 1, 0
    middle = int((right - left) // 1.2) + left
    while middle != last:
        below = moments[min(middle, len(moments) - 1)].tolist()
        scatter = float(_compute_scatter(*below))
        if below[0] <= 2 or scatter < 0:
            left = middle - 1
        elif scatter > 0:
            right, valid = middle + 1, middle
        last, middle = middle, int((right - left) // (1.2 if right - left > 6 else 2)) + left
    return (valid - 1) / max_level


def _search_descending(
    x: _Channel, y: _Channel, line: _Line, max_level: int, correlations: Sequence[float]
) -> float:
    """Run CellProfiler's Fast or Accurate search, whose step size decreases with the correlation."""
    step = 1 / max_level
    threshold = candidate = step * (min(max(x.maximum, y.maximum) // step, _MAX_LEVEL_COUNT) + 1)
    while candidate > max(x.maximum, step) and line.evaluate_at(candidate) > y.maximum:
        candidate -= step
    while candidate > step:
        threshold, r = candidate, correlations[min(round(candidate * max_level), len(correlations) - 1)]
        if r <= 0:
            break
        stride = 10 if r > 0.45 else 5 if r > 0.35 else 2 if r > 0.25 else 1
        candidate -= step if candidate < 10 * step else step * stride
    return threshold


@platewise.kernel(fastmath={"reassoc", "nsz", "contract"})
def _sum_positive_moments(first: _Channel, second: _Channel) -> tuple[float, ...]:
    xs, ys = first.pixels, second.pixels
    n = sum_x = sum_y = xy = xx = yy = 0.0
    for i in range(len(xs)):
        is_positive = (xs[i] > 0) | (ys[i] > 0)
        x, y = xs[i] - first.minimum if is_positive else 0.0, ys[i] - second.minimum if is_positive else 0.0
        n += is_positive
        sum_x += x
        sum_y += y
        xy += x * y
        xx += x * x
        yy += y * y
    return n, sum_x, sum_y, xy, xx, yy


@platewise.kernel(fastmath={"contract"})
def _bin_moments(
    xs: np.ndarray,
    ys: np.ndarray,
    line: _Line,
    max_level: int,
    first: _Channel,
    second: _Channel,
    table: np.ndarray,
) -> None:
    """Add each pixel's moments to the first level whose point on `line` exceeds the pixel in either channel.

    The levels of a block are computed in a separate loop, so that it vectorizes.
    """
    levels_per_x, levels_per_y = (1 + _HALF_ULP) * max_level, max_level / line.slope
    overflow_level = float(len(table) // 4 - _EXTRA_BINS - 1)
    rows, us, vs = np.empty(_BLOCK_SIZE, np.uint32), np.empty(_BLOCK_SIZE), np.empty(_BLOCK_SIZE)
    u_mask, not_u_mask = vectors.pack_vector((0.0, 1.0, 0.0, 1.0)), vectors.pack_vector((1.0, 0.0, 1.0, 0.0))
    v_mask, not_v_mask = vectors.pack_vector((0.0, 0.0, 1.0, 1.0)), vectors.pack_vector((1.0, 1.0, 0.0, 0.0))
    first_pixels, second_pixels = first.pixels, second.pixels
    for start in range(0, len(xs), _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, len(xs) - start)
        for k in range(count):
            i = uintp(start + k)
            y = np.float64(ys[i])
            level = min(xs[i] * levels_per_x, (y + abs(y) * _HALF_ULP - line.intercept) * levels_per_y) + 1
            rows[k] = 4 * (
                np.int32(min(level, overflow_level)) + _EXTRA_BINS
                if level >= 1
                else np.int32(k) & _EXTRA_BINS - 1
            )
            us[k], vs[k] = first_pixels[i] - first.minimum, second_pixels[i] - second.minimum
        for k in range(count):
            moments = (u_mask * us[k] + not_u_mask) * (v_mask * vs[k] + not_v_mask)  # 1, u, v, uv
            vectors.store_vector(table, rows[k], vectors.load_vector(table, rows[k], 4) + moments)


@platewise.kernel
def _accumulate_rows(table: np.ndarray) -> None:
    total = vectors.pack_vector((0.0, 0.0, 0.0, 0.0))
    for row in range(0, table.size, 4):
        total = total + vectors.load_vector(table, row, 4)
        vectors.store_vector(table, row, total)
