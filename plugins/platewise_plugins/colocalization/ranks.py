"""Dense ranks of float32 values, computed without sorting."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy import uintp

import platewise

from .._shared.geometry.nesting import find_nested_spans
from .._shared.vectors import count_bits

_BITMAP_BITS = 12 << 23
"""The number of floats below the maximum that the bitmap covers: a range of 4096 to 1, in 12 MB."""
_MAX_EXACT_RANK = 2**24
"""float32 represents every integer up to this value."""


class Ranks(NamedTuple):
    """Zero-based dense ranks."""

    values: np.ndarray
    """float32: for each input, the number of distinct smaller inputs."""
    distinct_count: int


def iterate_compartment_ranks(
    frame: platewise.Frame, compartments: Sequence[str], channels: Sequence[str]
) -> Iterator[tuple[str, list[Ranks]]]:
    """Yield the name of each compartment and its ranks in each channel.

    For a compartment that is nested in the largest, as nuclei are in cells, the ranks of the largest are
    reranked, which is faster.
    """
    ranker = Ranker()
    largest, *others = sorted(compartments, key=lambda name: -frame.objects(name).offsets[-1])
    outer_ranks = [ranker.rank_values(frame.intensities(largest, channel)) for channel in channels]
    yield largest, outer_ranks
    for name in others:
        inner = frame.objects(name)
        spans = find_nested_spans(inner, frame.objects(largest))
        if spans is None or max(ranks.distinct_count for ranks in outer_ranks) > _MAX_EXACT_RANK:
            yield name, [ranker.rank_values(frame.intensities(name, channel)) for channel in channels]
        else:
            yield name, [_rank_subset(ranks, spans.starts, inner.run_pixels) for ranks in outer_ranks]


def _rank_subset(ranks: Ranks, starts: np.ndarray, run_pixels: np.ndarray) -> Ranks:
    subset_ranks = np.empty(run_pixels[-1], np.float32)
    present, table = np.zeros(ranks.distinct_count, np.uint8), np.empty(ranks.distinct_count, np.int32)
    return Ranks(subset_ranks, _rerank_spans(ranks.values, starts, run_pixels, present, table, subset_ranks))


@platewise.kernel
def _rerank_spans(
    outer_ranks: np.ndarray,
    starts: np.ndarray,
    run_pixels: np.ndarray,
    present: np.ndarray,
    table: np.ndarray,
    ranks: np.ndarray,
) -> int:
    keys = ranks.view(np.int32)
    for run in range(len(starts)):
        source, target = uintp(starts[run]), uintp(run_pixels[run])
        for x in range(uintp(run_pixels[run + 1] - run_pixels[run])):
            keys[target + x] = np.int32(outer_ranks[source + x])
    for i in range(len(keys)):
        present[np.uint32(keys[i])] = 1
    count = 0
    for key in range(len(table)):
        table[key] = count
        count += present[key]
    for i in range(len(keys)):
        ranks[i] = table[np.uint32(keys[i])]
    return count


class Ranker:
    """Ranks arrays in reusable buffers, because allocating them costs as much as ranking."""

    def __init__(self) -> None:
        self._bitmap, self._prefix_counts = (
            np.empty(_BITMAP_BITS // 64 + 1, np.int64),
            np.empty(_BITMAP_BITS // 64 + 1, np.int32),
        )

    def rank_values(self, values: np.ndarray) -> Ranks:
        """Return the dense ranks of float32 values.

        Positive floats keep their order when their bits are read as integers. Each value therefore sets one
        bit in a bitmap, and its rank is the number of lower bits that are set. The rare values below the
        range of the bitmap are sorted instead.
        """
        keys, ranks = values.view(np.int32), np.empty_like(values)
        if len(keys) == 0:
            return Ranks(ranks, 0)
        min_key, max_key = int(keys.min()), max(int(keys.max()), 0)
        base_key = max(min_key, max_key - _BITMAP_BITS, 0)
        bitmap = self._bitmap[: (max_key - base_key) // 64 + 1]
        bitmap.fill(0)
        count = _rank_with_bitmap(keys, base_key, bitmap, self._prefix_counts, ranks)
        if min_key < base_key:
            is_below_range = keys <= base_key
            distinct = np.unique(values[is_below_range])
            ranks += len(distinct) - 1
            ranks[is_below_range] = np.searchsorted(distinct, values[is_below_range])
            count += len(distinct) - 1
        return Ranks(ranks, count)


@platewise.kernel
def _rank_with_bitmap(
    keys: np.ndarray, base_key: int, bitmap: np.ndarray, prefix_counts: np.ndarray, ranks: np.ndarray
) -> int:
    """Rank `keys`, treating all up to `base_key` as equal, and return the number of distinct ranks."""
    for i in range(len(keys)):
        key = max(keys[i] - base_key, 0)
        bitmap[uintp(key >> 6)] |= 1 << (key & 63)
    count = 0
    for i in range(len(bitmap)):
        prefix_counts[i] = count
        count += count_bits(bitmap[i])
    for i in range(len(keys)):
        key = max(keys[i] - base_key, 0)
        word, lower_bits = uintp(key >> 6), ~(-1 << (key & 63))
        ranks[i] = np.int32(prefix_counts[word] + count_bits(bitmap[word] & lower_bits))
    return count
