"""Gray-level co-occurrence matrices of objects, and their reduction to histograms.

An object's matrix is symmetric, and is indexed by codes that number the object's gray levels from 1. It is
stored as a triangle, in which entry ``high * (high + 1) / 2 + low`` has one count per SIMD lane, that is per
scale and direction. Code 0 represents level 0 and pixels outside the object. Pairs with code 0 are dropped.

Indices in the inner loops are unsigned, because numba checks signed indices for wraparound.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import uintp

import platewise

from .._shared.geometry.nesting import PixelSpans, complement_spans, find_nested_spans, get_all_spans
from .._shared.vectors import (
    allocate_aligned,
    broadcast_scalar,
    compare_greater,
    load_vector,
    select_max,
    select_min,
    store_vector,
    widen_vector,
)
from .definitions import FEATURES
from .haralick import (
    BIN_COUNT,
    DIFFERENCE_OFFSET,
    LANES,
    LEVEL_OFFSET,
    SUM_OFFSET,
    TOTAL_COUNT,
    build_n_log_n_table,
    compute_haralick_features,
    sum_n_log_n,
)

_HIGH_CODES, _LOW_CODES = (indices.astype(np.uint8) for indices in np.tril_indices(256))
_VECTOR_WIDTH = 32
"""Pixels per vector. Loops over a run write past its end, and the next write replaces the excess."""
_BLOCK_SIZE = 288
"""The number of pixels whose matrix entries are buffered before they are counted."""


def measure_textures(
    frame: platewise.Frame,
    compartments: Sequence[str],
    channels: Sequence[str],
    scales: Sequence[int],
    levels: int,
) -> dict[str, np.ndarray]:
    """Return (objects, channels x scales x 4 directions x `FEATURES`) for each compartment.

    All features of a scale are 0 if any direction has no pair. If a compartment covers most of the next
    larger one, as the cytoplasm covers the cell, their common pairs are counted once.
    """
    features: dict[str, np.ndarray] = {}
    pending = sorted(compartments, key=lambda name: frame.objects(name).offsets[-1])
    while pending:
        name = pending.pop()
        outer, spans = frame.objects(name), None
        if pending and 2 * frame.objects(pending[-1]).offsets[-1] > outer.offsets[-1]:
            spans = find_nested_spans(frame.objects(pending[-1]), outer)
        gray_channels = [
            _quantize_intensities(frame.intensities(name, channel), levels) for channel in channels
        ]
        features[name], inner_features = _measure_compartment(gray_channels, outer, spans, scales)
        if spans:
            inner_name = pending.pop()
            features[inner_name] = inner_features[np.searchsorted(outer.ids, frame.objects(inner_name).ids)]
    return features


def _measure_compartment(
    gray_channels: Sequence[np.ndarray],
    objects: platewise.Objects,
    inner: PixelSpans | None,
    scales: Sequence[int],
) -> np.ndarray:
    """Return the features of `objects` and those of their `inner` pixels, stacked on the first axis."""
    features = np.zeros((2, len(objects), len(gray_channels), 4 * len(scales), len(FEATURES)), np.float32)
    if len(objects):
        crops, size = _build_crops(objects, inner, max(scales))
        scratch = _Scratch.allocate_buffers(size, objects.area.max())
        for channel, gray in enumerate(gray_channels):
            for lane in range(0, 4 * len(scales), LANES):
                scale_group = tuple(scales[lane // 4 :][: LANES // 4])
                _measure_objects(gray, crops, scale_group, scratch, features, channel, lane)
    return features.reshape(2, len(objects), math.prod(features.shape[2:]))


def _quantize_intensities(intensities: np.ndarray, levels: int) -> np.ndarray:
    """Round intensities from 0 to 1 to 8 bits. For fewer than 256 levels, rescale and truncate the result."""
    gray = np.empty(len(intensities), np.uint8)
    _round_to_bytes(intensities, gray)
    return gray if levels == 256 else (np.arange(256) / 255 * (levels - 1)).astype(np.uint8)[gray]


class _Crops(NamedTuple):
    """The layout of each bounding box as a flat array, padded so that a pair is a constant offset apart."""

    runs: np.ndarray
    """(runs, 3): the position in the crop, the length, and the index of the first pixel in its object."""
    run_offsets: np.ndarray
    """(3, objects + 1): the first run of each object, of its inner pixels and of its remaining pixels."""
    offsets: np.ndarray
    strides: np.ndarray
    min_sides: np.ndarray
    """The shorter side of each bounding box. From this scale on, at least one direction has no pair."""


def _build_crops(objects: platewise.Objects, inner: PixelSpans | None, max_scale: int) -> tuple[_Crops, int]:
    """Return the crop layout and the buffer size that fits every crop."""
    top, left, bottom, right = objects.boxes.T.astype(np.int64)
    min_sides = np.minimum(bottom - top, right - left)
    margins = np.minimum(min_sides, max_scale)
    strides = right - left + margins
    origins = (top - margins - 1) * strides + left
    stride, origin, first = np.repeat(
        [strides, origins, objects.offsets[:-1]], np.diff(objects.run_offsets), 1
    )
    shifts = objects.runs[:, 0] * stride + objects.runs[:, 1] - origin - objects.run_pixels[:-1]

    layers = [get_all_spans(objects), *([inner, complement_spans(inner, objects)] if inner else [])]
    runs, starts, stops = np.hstack(layers)
    table = np.column_stack([starts + shifts[runs], stops - starts, starts - first[runs]])
    run_offsets, run_count = np.zeros((3, len(objects) + 1), np.int64), 0
    for row, layer in zip(run_offsets, layers, strict=False):
        row[:] = run_count + np.searchsorted(layer.starts, objects.offsets)
        run_count = row[-1]
    size = ((bottom - top + 2 * margins + 2) * strides).max() + 2 * _VECTOR_WIDTH
    return _Crops(table, run_offsets, objects.offsets, strides, min_sides), size


class _Scratch(NamedTuple):
    """Reusable buffers. The crops, `counts` and `bins` are all 0 between objects."""

    crop: np.ndarray
    inner_crop: np.ndarray
    pixel_codes: np.ndarray
    """The code of each pixel of the current object."""
    level_codes: np.ndarray
    """The code of each gray level. `levels` is the inverse mapping."""
    levels: np.ndarray
    steps: np.ndarray
    """(2, lanes): the offset from a pair's first pixel to its second, and its negative."""
    entries: np.ndarray
    """Flattened (lanes, `_BLOCK_SIZE`): the matrix entry of the pair that starts at each pixel."""
    counts: np.ndarray
    """Flattened (entries, lanes)."""
    occupied: np.ndarray
    bins: np.ndarray
    """Flattened (bins, lanes)."""
    n_log_n: np.ndarray
    totals: np.ndarray
    """Sums for `compute_haralick_features`. The first two rows are the sums of n^2 and n log n."""

    @classmethod
    def allocate_buffers(cls, size: int, max_area: int) -> _Scratch:
        return cls(
            crop=np.zeros(size, np.uint8),
            inner_crop=np.zeros(size, np.uint8),
            pixel_codes=np.zeros(size, np.uint8),
            level_codes=np.zeros(256, np.uint8),
            levels=np.zeros(256, np.uint8),
            steps=np.zeros((2, LANES), np.int64),
            entries=allocate_aligned((LANES * _BLOCK_SIZE,), np.uint16),
            counts=allocate_aligned((LANES * len(_HIGH_CODES),), np.uint32),
            occupied=np.empty(len(_HIGH_CODES), np.uint16),
            bins=allocate_aligned((LANES * BIN_COUNT,), np.uint32),
            n_log_n=build_n_log_n_table(max_area),
            totals=allocate_aligned((TOTAL_COUNT, LANES), float),
        )


@platewise.kernel
def _round_to_bytes(intensities: np.ndarray, gray: np.ndarray) -> None:
    for i in range(len(gray)):
        level = np.rint(intensities[i] * np.float32(255))
        gray[i] = np.int32(min(max(level, np.float32(0)), np.float32(255)))


@platewise.kernel
def _measure_objects(
    gray: np.ndarray,
    crops: _Crops,
    scales: tuple[int, ...],
    scratch: _Scratch,
    features: np.ndarray,
    channel: int,
    first_lane: int,
) -> None:
    """Fill ``features[:, :, channel, first_lane:]``. `scales` is a tuple, so that loops over it are unrolled.

    An object's pairs are the sum of three sets: those within the inner pixels, those from an inner to a
    remaining pixel, and those that start at a remaining pixel.
    """
    crop, inner_crop, pixel_codes, level_codes, levels, steps, entries, counts = scratch[:8]
    starts, lanes = crops.run_offsets, slice(first_lane, first_lane + 4 * len(scales))
    for i in range(features.shape[1]):
        code_count = _encode_levels(
            gray[crops.offsets[i] : crops.offsets[i + 1]], level_codes, levels, pixel_codes
        )
        for s, scale in enumerate(scales):
            column_step = min(scale, crops.min_sides[i])
            row_step = column_step * crops.strides[i]
            for direction, step in enumerate(
                (column_step, row_step + column_step, row_step, row_step - column_step)
            ):
                steps[0, 4 * s + direction], steps[1, 4 * s + direction] = step, -step
        runs, inner = crops.runs[starts[0, i] : starts[0, i + 1]], crops.runs[starts[1, i] : starts[1, i + 1]]
        size = runs[-1, 0] + runs[-1, 1]
        _write_runs(pixel_codes, runs, crop)
        if len(inner):
            runs = crops.runs[starts[2, i] : starts[2, i + 1]]
            _write_runs(pixel_codes, inner, inner_crop)
            _count_pairs(inner_crop, inner_crop, inner, scales, steps[0], entries, counts)
            max_code = _find_max_code(inner_crop[:size])
            _summarize_matrix(scratch, code_count, max_code, np.True_, features[1, i, channel, lanes])
            _count_pairs(crop, inner_crop, runs, scales, steps[1], entries, counts)
        _count_pairs(crop, crop, runs, scales, steps[0], entries, counts)
        _summarize_matrix(scratch, code_count, code_count, np.False_, features[0, i, channel, lanes])
        for position in range(size):
            crop[position] = inner_crop[position] = 0


@platewise.kernel
def _find_max_code(crop: np.ndarray) -> int:
    max_code = np.uint8(0)
    for position in range(len(crop)):
        max_code = max(max_code, crop[position])
    return int(np.int64(max_code))


@platewise.kernel
def _summarize_matrix(
    scratch: _Scratch, code_count: int, max_code: int, keep_counts: np.bool_, out: np.ndarray
) -> None:
    """Compute the features of the matrix up to `max_code`. Clear its counts unless `keep_counts` is true."""
    counts, levels, bins, totals = scratch.counts, scratch.levels, scratch.bins, scratch.totals
    occupied = scratch.occupied[: _list_occupied_entries(counts, code_count, scratch.occupied)]
    if len(occupied):
        sum_n_log_n(counts, occupied, len(out), scratch.n_log_n, totals[1])
        _accumulate_histograms(occupied, counts, levels, keep_counts, bins, totals)
        compute_haralick_features(
            bins, np.int64(levels[1]), np.int64(levels[max_code]), scratch.n_log_n, totals, out
        )


@platewise.kernel
def _encode_levels(
    gray: np.ndarray, level_codes: np.ndarray, levels: np.ndarray, pixel_codes: np.ndarray
) -> int:
    """Assign codes to an object's gray levels and pixels, and return the number of codes.

    Absent levels are skipped only if their empty matrix entries would cost more than finding them.
    """
    base_level, max_level = np.uint8(255), np.uint8(0)
    for j in range(len(gray)):
        base_level, max_level = min(base_level, np.uint8(gray[j] - 1)), max(max_level, gray[j])
    count = max(np.int64(max_level) - base_level, 0)
    if count * count < 5 * len(gray):
        for code in range(1, count + 1):
            levels[code] = base_level + code
        for j in range(len(gray)):
            pixel_codes[j] = max(gray[j], base_level) - base_level
        return count
    for level in range(256):
        level_codes[level] = 0
    for j in range(len(gray)):
        level_codes[gray[j]] = 1
    level_codes[0] = count = 0
    for level in range(base_level + 1, max_level + 1):
        if level_codes[level]:
            count += 1
            level_codes[level], levels[count] = count, level
    for j in range(len(gray)):
        pixel_codes[j] = level_codes[gray[j]]
    return count


@platewise.kernel
def _write_runs(pixel_codes: np.ndarray, runs: np.ndarray, crop: np.ndarray) -> None:
    for run in range(len(runs)):
        position, length, pixel = runs[run, 0], runs[run, 1], runs[run, 2]
        for x in range(0, length, _VECTOR_WIDTH):
            store_vector(crop, position + x, load_vector(pixel_codes, pixel + x, _VECTOR_WIDTH))
        store_vector(crop, position + length, broadcast_scalar(np.uint8(0), _VECTOR_WIDTH))


@platewise.kernel
def _count_pairs(
    first_crop: np.ndarray,
    second_crop: np.ndarray,
    runs: np.ndarray,
    scales: tuple[int, ...],
    steps: np.ndarray,
    entries: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Compute a block of entries with SIMD, then count them. Alternating lanes avoids pipeline stalls."""
    buffered = 0
    for run in range(len(runs)):
        start, stop = runs[run, 0], runs[run, 0] + runs[run, 1]
        for position in range(start, stop, _VECTOR_WIDTH):
            first = widen_vector(load_vector(first_crop, position, _VECTOR_WIDTH), np.uint16)
            for lane in range(4 * len(scales)):
                second = widen_vector(
                    load_vector(second_crop, position + steps[lane], _VECTOR_WIDTH), np.uint16
                )
                high = select_max(first, second)
                store_vector(
                    entries,
                    lane * _BLOCK_SIZE + buffered,
                    (high * (high + 1) >> 1) + select_min(first, second),
                )
            buffered += min(stop - position, _VECTOR_WIDTH)
            if buffered > _BLOCK_SIZE - _VECTOR_WIDTH or (
                run == len(runs) - 1 and position + _VECTOR_WIDTH >= stop
            ):
                for j in range(buffered):
                    for lane in range(4 * len(scales)):
                        counts[uintp(LANES * entries[uintp(lane * _BLOCK_SIZE + j)] + lane)] += 1
                buffered = 0


@platewise.kernel
def _list_occupied_entries(counts: np.ndarray, code_count: int, occupied: np.ndarray) -> int:
    """Drop the pairs with code 0, list the nonzero entries without branching, and return their number."""
    for high in range(code_count + 1):
        store_vector(counts, LANES * (high * (high + 1) // 2), broadcast_scalar(np.uint32(0), LANES))
    occupied_count = 0
    for entry in range((code_count + 1) * (code_count + 2) // 2):
        occupied[uintp(occupied_count)] = entry
        occupied_count += compare_greater(load_vector(counts, LANES * entry, LANES), 0) != 0
    return occupied_count


@platewise.kernel
def _accumulate_histograms(
    occupied: np.ndarray,
    counts: np.ndarray,
    levels: np.ndarray,
    keep_counts: np.bool_,
    bins: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add the matrix to the histograms in `bins`, and write its sum of squares to `totals`."""
    squares = broadcast_scalar(0.0, LANES)
    for j in range(len(occupied)):
        entry = occupied[j]
        high, low = np.int64(levels[_HIGH_CODES[entry]]), np.int64(levels[_LOW_CODES[entry]])
        n = load_vector(counts, LANES * entry, LANES)
        n_float = widen_vector(n, np.float64)
        squares = squares + n_float * n_float * (1 + (high == low))  # diagonal entries count twice
        store_vector(counts, LANES * entry, n * keep_counts)
        for index in (
            LEVEL_OFFSET + high,
            LEVEL_OFFSET + low,
            SUM_OFFSET + high + low,
            DIFFERENCE_OFFSET + high - low,
        ):
            store_vector(bins, LANES * index, load_vector(bins, LANES * index, LANES) + n)
    store_vector(totals, 0, squares)
