"""The radial features of a compartment, as blocks of (objects, columns)."""

from collections.abc import Iterator, Sequence

import numpy as np

from platewise import Objects, kernel

from .._shared.geometry.hull import compute_convex_hulls, compute_enclosing_circles
from .._shared.geometry.moments import compute_zernike_moments
from .._shared.vectors import allocate_aligned, load_vector, pack_vector, store_vector
from .sectors import WEDGE_COUNT, divide_into_sectors

_CHANNELS_PER_PASS, _LANES = 6, 8


@np.errstate(divide="ignore", invalid="ignore")
def measure_rings(
    objects: Objects, channels: Sequence[np.ndarray], *, bins: int, radius: int | None
) -> list[np.ndarray]:
    """Return one block of `RING_FEATURES` per channel.

    If `radius` is set, the rings have a fixed width and an overflow ring follows them.
    """
    ring_count = bins if radius is None else bins + 1
    sectors = divide_into_sectors(objects, bins=bins, radius=radius)
    channel_sums = _iterate_sector_sums(
        objects, sectors, [np.ones(len(sectors), np.float32), *channels], ring_count
    )
    areas = next(channel_sums)
    ring_areas, wedge_counts = areas.sum(axis=2), np.count_nonzero(areas, axis=2)
    area_fraction = ring_areas / ring_areas.sum(axis=1, keepdims=True)
    has_no_edge = objects.area == np.prod(objects.shape)
    blocks = []
    for sums in channel_sums:
        ring_sums = sums.sum(axis=2)
        total = ring_sums.sum(axis=1, keepdims=True)
        fraction = np.where(total != 0, ring_sums / total, np.nan)
        means = sums / np.maximum(areas, 1)
        mean = means.sum(axis=2) / np.maximum(wedge_counts, 1)
        std = np.sqrt(((means - mean[..., None]) ** 2 * (areas > 0)).sum(axis=2) / wedge_counts)
        variation = np.where(mean != 0, std / mean, 0)
        block = np.hstack([fraction, fraction / np.where(wedge_counts > 0, area_fraction, 1), variation])
        block[has_no_edge] = np.nan
        blocks.append(block)
    return blocks


def _iterate_sector_sums(
    objects: Objects, sectors: np.ndarray, channels: Sequence[np.ndarray], ring_count: int
) -> Iterator[np.ndarray]:
    """Yield the (objects, rings, wedges) intensity sums of each channel."""
    for first in range(0, len(channels), _CHANNELS_PER_PASS):
        group = channels[first : first + _CHANNELS_PER_PASS]
        sums = allocate_aligned((len(objects), (ring_count + 2) * WEDGE_COUNT, _LANES), np.float32)
        _accumulate_sectors(
            (*group, *[group[0]] * (_CHANNELS_PER_PASS - len(group))), sectors, objects.offsets, sums
        )
        for k in range(len(group)):
            yield (
                sums[:, : ring_count * WEDGE_COUNT, k].astype(np.float64).reshape(-1, ring_count, WEDGE_COUNT)
            )


@kernel
def _accumulate_sectors(
    channels: tuple[np.ndarray, ...], sectors: np.ndarray, offsets: np.ndarray, sums: np.ndarray
) -> None:
    """Sum in float32 and in raster order, as CellProfiler does, because rounding affects a small RadialCV.

    The loop is bound by the latency of the additions, so six channels take little longer than one.
    """
    a, b, c, d, e, f = channels
    for i in range(len(sums)):
        object_sums = sums[i]
        for k in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            index = _LANES * sectors[k]
            store_vector(
                object_sums,
                index,
                load_vector(object_sums, index, _LANES)
                + pack_vector((a[k], b[k], c[k], d[k], e[k], f[k], e[k], f[k])),
            )


def measure_zernike_moments(
    objects: Objects, channels: Sequence[np.ndarray], *, degree: int, phases: bool
) -> list[np.ndarray]:
    """Return the magnitudes of each channel's Zernike moments, and their phases if `phases` is true."""
    circles = compute_enclosing_circles(compute_convex_hulls(objects))
    blocks = []
    for values in channels:
        moments = compute_zernike_moments(objects, circles, degree, weights=values)
        blocks.append(abs(moments) / objects.area[:, None])
        if phases:
            blocks.append(np.arctan2(moments.real, moments.imag))  # CellProfiler's order of arguments
    return blocks
