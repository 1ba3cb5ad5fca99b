"""Flags for cells that are probably segmented incorrectly."""

import numpy as np

from platewise import Frame, Layout

_MAX_FRAGMENT_AREA, _MIN_CLUMP_AREA = 0.2, 4.0
"""Multiples of the median object area in the site."""


def declare_cell_flags(layout: Layout) -> dict[str, bool]:
    """Return the flags that apply to the layout's compartments, and whether each excludes a cell.

    Only Displaced excludes a cell, because the other flags can be phenotypes.
    """
    flags = {"Fragment": False, "Clump": False} if layout.compartments else {}
    if len(layout.compartments) > 1:
        flags["Incomplete"] = False
    if {"Nuclei", "Cells"} <= set(layout.compartments):
        flags["Displaced"] = True
    return flags


def find_flagged_cells(frame: Frame) -> dict[str, np.ndarray]:
    """Return the ids of the cells that have each declared flag."""
    compartments, flags = frame.layout.compartments, declare_cell_flags(frame.layout)
    if not flags:
        return {}
    objects = frame.objects("Nuclei" if "Nuclei" in compartments else compartments[0])
    is_interior = ~objects.touches_border
    median_area = np.median(objects.area[is_interior]) if is_interior.any() else np.nan
    ids_by_flag = {
        "Fragment": objects.ids[is_interior & (objects.area < _MAX_FRAGMENT_AREA * median_area)],
        "Clump": objects.ids[objects.area > _MIN_CLUMP_AREA * median_area],
    }
    if "Incomplete" in flags:
        ids, counts = np.unique(
            np.concatenate([frame.objects(c).ids for c in compartments]), return_counts=True
        )
        ids_by_flag["Incomplete"] = ids[counts < len(compartments)]
    if "Displaced" in flags:
        cells = frame.objects("Cells")
        ids_by_flag["Displaced"] = objects.ids[:0]
        if len(objects):
            in_other_cell = objects.gather(frame.labels["Cells"]).astype(np.int64)
            in_other_cell = (in_other_cell != 0) & (in_other_cell != np.repeat(objects.ids, objects.area))
            is_displaced = np.add.reduceat(in_other_cell, objects.offsets[:-1], dtype=int) > objects.area / 2
            ids_by_flag["Displaced"] = objects.ids[is_displaced & np.isin(objects.ids, cells.ids)]
    return ids_by_flag
