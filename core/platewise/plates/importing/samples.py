"""Assigning wells to named samples, for images that were not taken in a plate."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ...errors import InputError
from ..wells import MAX_COLUMNS, MAX_ROWS, format_well
from .image_files import get_natural_sort_key
from .importer import Scan

_COLUMN_RANGES = (range(1, 25), range(25, MAX_COLUMNS + 1))


def assign_wells(samples: Iterable[str], previous: Mapping[str, str]) -> dict[str, str]:
    """Return the well of each sample. New samples get unused wells in natural order, 24 in a row."""
    used_wells = set(previous.values())
    rows = range(1, MAX_ROWS + 1)
    wells = (format_well(*pair) for columns in _COLUMN_RANGES for pair in itertools.product(rows, columns))
    names = sorted(set(samples) - previous.keys(), key=lambda name: (get_natural_sort_key(name), name))
    if len(previous) + len(names) > MAX_ROWS * MAX_COLUMNS:
        raise InputError(
            f"{len(previous) + len(names):,} samples, such as {names[0]}, are over the limit of "
            f"{MAX_ROWS * MAX_COLUMNS:,} wells in a plate. Split the images into several directories."
        )
    return {
        **previous,
        **dict(zip(names, itertools.filterfalse(used_wells.__contains__, wells), strict=False)),
    }


def restore_wells(scan: Scan, previous: Mapping[str, str]) -> Scan:
    """Move each sample to the well that it has in an earlier import, which adding files must not change."""
    if not (scan.samples and previous):
        return scan
    wells = assign_wells(scan.samples, previous)
    moves = {well: wells[sample] for sample, well in scan.samples.items()}
    planes = [plane._replace(well=moves.get(plane.well, plane.well)) for plane in scan.planes]
    return replace(scan, planes=planes, samples=wells)
