"""Neighbor counts and outline contact of objects within a distance."""

import numpy as np

from platewise import Objects, kernel

_TILE_WIDTH = 32


def expand_objects(objects: Objects) -> Objects:
    """Expand the objects until every pixel belongs to the nearest one."""
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(objects.dense == 0, return_distances=False, return_indices=True)
    return Objects(objects.dense[tuple(nearest)]) if len(objects) else objects


def measure_contacts(objects: Objects, distance: int) -> np.ndarray:
    """Return (objects, 2): the number of other objects within `distance`, and the percentage in contact.

    The percentage counts the pixels of the 8-connected outline that have another object within ``distance +
    0.5``. Pixels on the image border belong to the outline.
    """
    height, width = objects.shape
    rows, _, stops = objects.runs.T
    tiles_per_row = width // _TILE_WIDTH + 1
    ends = rows.astype(np.int64) * tiles_per_row * _TILE_WIDTH + stops
    raster_order = np.argsort(ends)
    first_runs = np.append(0, np.cumsum(np.bincount(ends // _TILE_WIDTH, minlength=height * tiles_per_row)))
    object_indices = np.repeat(np.arange(len(objects), dtype=np.int32), np.diff(objects.run_offsets))
    half_widths = np.sqrt(
        np.subtract.outer([distance**2, (distance + 0.5) ** 2], np.arange(distance + 1) ** 2)
    )
    result = np.empty((len(objects), 2))
    _scan_runs(
        objects.runs,
        objects.run_offsets,
        np.column_stack([object_indices, objects.runs[:, 1:]])[raster_order],
        first_runs,
        tiles_per_row,
        half_widths.astype(np.int64),
        np.full(len(objects), -1),
        np.zeros((2, width + 1), np.int64),
        result,
    )
    return result


@kernel
def _scan_runs(
    runs: np.ndarray,
    run_offsets: np.ndarray,
    raster_runs: np.ndarray,
    first_runs: np.ndarray,
    tiles_per_row: int,
    half_widths: np.ndarray,
    counted_by: np.ndarray,
    deltas: np.ndarray,
    result: np.ndarray,
) -> None:
    """Compare each run with the runs near it.

    `raster_runs` holds the object index, start and stop of every run in raster order. Each row is divided
    into tiles, and `first_runs` holds the first run that stops in or after each tile.

    A disk is represented by a half width per row, so a run of another object is in contact with an interval
    of the current run. A run of the same object in an adjacent row covers an interval, and pixels that are
    covered from both sides are not outline. `deltas` holds both kinds of interval as difference arrays.
    """
    distance, height = half_widths.shape[1] - 1, (len(first_runs) - 1) // tiles_per_row
    contact_deltas, cover_deltas = deltas[0], deltas[1]
    for i in range(len(result)):
        neighbor_count, outline_count, touching_count = 0, 0, 0
        for run in range(run_offsets[i], run_offsets[i + 1]):
            y, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
            for row in range(max(y - distance, 0), min(y + distance + 1, height)):
                count_radius, contact_radius = half_widths[0, abs(row - y)], half_widths[1, abs(row - y)]
                tile = row * tiles_per_row + max(start - contact_radius, 0) // _TILE_WIDTH
                for other in range(first_runs[tile], first_runs[(row + 1) * tiles_per_row]):
                    other_object, left, right = (
                        raster_runs[other, 0],
                        raster_runs[other, 1],
                        raster_runs[other, 2],
                    )
                    if left - contact_radius >= stop:
                        break
                    if right + contact_radius <= start:
                        continue
                    if other_object != i:
                        contact_deltas[max(left - contact_radius, start) - start] += 1
                        contact_deltas[min(right + contact_radius, stop) - start] -= 1
                        if (
                            counted_by[other_object] != i
                            and left - count_radius < stop
                            and right + count_radius > start
                        ):
                            counted_by[other_object] = i
                            neighbor_count += 1
                    elif abs(row - y) == 1 and max(left, start) + 2 < min(right, stop):
                        cover_deltas[max(left, start) + 1 - start] += 1
                        cover_deltas[min(right, stop) - 1 - start] -= 1
            contact_count, cover_count = 0, 0
            for x in range(stop - start):
                contact_count += contact_deltas[x]
                cover_count += cover_deltas[x]
                contact_deltas[x] = cover_deltas[x] = 0
                outline_count += cover_count < 2
                touching_count += (cover_count < 2) & (contact_count > 0)
            contact_deltas[stop - start] = 0
        result[i, 0], result[i, 1] = neighbor_count, 100 * touching_count / outline_count
