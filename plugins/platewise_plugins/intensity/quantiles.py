"""Quartiles and median absolute deviation of objects, computed without a full sort.

An object's values are partitioned into ordered buckets. A bucket is sorted only when a rank in it is needed.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uintp

from platewise import kernel

_MAX_BUCKET_COUNT = 8192


class _Buckets(NamedTuple):
    values: np.ndarray
    bounds: np.ndarray
    """Bucket ``b`` is ``values[bounds[b]:bounds[b + 1]]``."""
    indices: np.ndarray
    """The bucket index of each input value, in input order."""
    is_sorted: np.ndarray


class _Grid(NamedTuple):
    start: np.float32
    buckets_per_unit: np.float32
    last: np.float32
    """The index of the last bucket. The first and last buckets also hold all values out of range."""


def compute_quantiles(
    values: np.ndarray, offsets: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Return (4, objects): the three quartiles and the median absolute deviation.

    As in CellProfiler, quantile q lies at the zero-based position n * q, clamped to the last value. The
    buckets of each object initially span `low` to `high`, which affects only the speed.
    """
    max_area = np.diff(offsets).max(initial=0)
    buckets = _Buckets(
        np.empty(max_area, float32),
        np.empty(_MAX_BUCKET_COUNT + 2, np.uint32),
        np.empty(max_area, np.uint16),
        np.empty(_MAX_BUCKET_COUNT + 2, bool),
    )
    result = np.empty((4, len(low)))
    _select_quantiles(values, offsets, low, high, buckets, result)
    return result


@kernel
def _select_quantiles(
    values: np.ndarray,
    offsets: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    buckets: _Buckets,
    result: np.ndarray,
) -> None:
    for i in range(len(low)):
        n = offsets[i + 1] - offsets[i]
        grid = _partition_values(values[offsets[i] : offsets[i + 1]], low[i], high[i], buckets)
        for quarter in range(1, 4):
            rank, fraction = n * quarter // 4, n * quarter % 4 / 4
            lower, upper = (
                _select_value(buckets, grid, rank),
                _select_value(buckets, grid, min(rank + 1, n - 1)),
            )
            result[quarter - 1, i] = lower + (upper - lower) * fraction
        lower_deviation = _select_deviation(buckets, grid, n, result[1, i], n // 2)
        upper_deviation = (
            _select_deviation(buckets, grid, n, result[1, i], n // 2 + 1)
            if n % 2 and n > 1
            else lower_deviation
        )
        result[3, i] = (lower_deviation + upper_deviation) / 2


@kernel
def _get_bucket_index(value: np.float32, grid: _Grid) -> np.int32:
    index = (value - grid.start) * grid.buckets_per_unit
    return np.int32(min(index, grid.last) if index > 0 else float32(0))


@kernel
def _partition_values(values: np.ndarray, low: float, high: float, buckets: _Buckets) -> _Grid:
    """Partition `values` into buckets. If the middle half falls into too few, narrow the range and retry."""
    partitioned, bounds, indices, is_sorted = buckets
    bucket_count = min(len(values) // 4 + 1, _MAX_BUCKET_COUNT)
    for _ in range(3):
        width = abs(high - low) / bucket_count
        grid = _Grid(float32(low), float32(min(1 / width, 1e30)), float32(bucket_count - 1))
        for k in range(len(values)):
            indices[k] = _get_bucket_index(values[k], grid)
        for bucket in range(bucket_count + 2):
            bounds[bucket], is_sorted[bucket] = 0, False
        for k in range(len(values)):
            bounds[uintp(indices[k] + 2)] += 1
        total = lower = spread = 0
        for bucket in range(2, bucket_count + 2):
            spread += 4 * total <= 3 * len(values)
            total += bounds[bucket]
            lower += 4 * total <= len(values)
            bounds[bucket] = total
        spread -= lower
        if 32 * spread > bucket_count:
            break
        low, high = low + (lower - spread) * width, low + (lower + 2 * spread) * width
    for k in range(len(values)):
        next_bucket = uintp(indices[k] + 1)
        position = bounds[next_bucket]
        bounds[next_bucket] = position + 1
        partitioned[position] = values[k]
    return grid


@kernel
def _select_value(buckets: _Buckets, grid: _Grid, rank: int) -> float:
    """Return the value with the zero-based `rank`."""
    values, bounds, _, is_sorted = buckets
    bucket = _get_bucket_index(values[rank], grid)
    if not is_sorted[bucket]:
        _sort_bucket(values[bounds[bucket] : bounds[bucket + 1]])
        is_sorted[bucket] = True
    return np.float64(values[rank])


@kernel
def _sort_bucket(values: np.ndarray) -> None:
    """Sort in place with Shellsort, which compiles quickly and is fast on few or equal values."""
    gap, is_sorted = 1, True
    for k in range(1, len(values)):
        is_sorted &= values[k - 1] <= values[k]
    while gap < len(values) // 9:
        gap = 3 * gap + 1
    while gap and not is_sorted:
        for k in range(gap, len(values)):
            value, position = values[k], k
            while position >= gap and values[position - gap] > value:
                values[position] = values[position - gap]
                position -= gap
            values[position] = value
        gap //= 3


@kernel
def _select_deviation(buckets: _Buckets, grid: _Grid, n: int, center: float, rank: int) -> float:
    """Return the distance from `center` with the zero-based `rank`, by bisecting for the nearest values.

    If the bucket indices of a window's ends already show on which side of `center` it lies, no sort is
    needed.
    """
    low, high = int(np.int64(0)), n - 1 - rank
    while low < high:
        middle = (low + high) // 2
        first, last = (
            _get_bucket_index(buckets.values[middle], grid),
            _get_bucket_index(buckets.values[middle + rank + 1], grid),
        )
        imbalance = float(first + last + 1 - 2 * (center - grid.start) * grid.buckets_per_unit)
        if abs(imbalance) < 1.1 or first == 0 or last == grid.last:
            imbalance = (
                _select_value(buckets, grid, middle)
                + _select_value(buckets, grid, middle + rank + 1)
                - 2 * center
            )
        low, high = (middle + 1, high) if imbalance < 0 else (low, middle)
    return max(center - _select_value(buckets, grid, low), _select_value(buckets, grid, low + rank) - center)
