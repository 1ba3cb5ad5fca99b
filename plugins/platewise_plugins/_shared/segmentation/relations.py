"""Assignment of subcellular objects to cells."""

import numpy as np


def relabel_by_parent(children: np.ndarray, cells: np.ndarray, *, first_unused_id: int) -> np.ndarray:
    """Return the label image `children` with each object's id replaced by that of the cell it overlaps most.

    A tie goes to the cell with the child's id, and then to the lowest id. Children of one cell are merged.
    A child that overlaps no cell keeps its id. If a cell has that id, it gets one from `first_unused_id` up.
    """
    foreground = children != 0
    child_ids, child_indices = np.unique(children[foreground], return_inverse=True)
    cell_ids, cell_indices = np.unique(cells[foreground], return_inverse=True)
    child_ids, cell_ids = child_ids.astype(np.int64), cell_ids.astype(np.int64)
    pairs, overlap_areas = np.unique(child_indices * len(cell_ids) + cell_indices, return_counts=True)
    pair_children, pair_cells = pairs // max(len(cell_ids), 1), cell_ids[pairs % max(len(cell_ids), 1)]
    order = np.lexsort(
        (pair_cells, pair_cells != child_ids[pair_children], -overlap_areas, pair_cells == 0, pair_children)
    )
    new_ids = pair_cells[order[np.unique(pair_children[order], return_index=True)[1]]]
    if (orphans := np.flatnonzero(new_ids == 0)).size:
        collisions = orphans[np.isin(child_ids[orphans], cells)]
        new_ids[orphans] = child_ids[orphans]
        new_ids[collisions] = first_unused_id + np.arange(len(collisions))
    if np.array_equal(new_ids, child_ids):
        return children
    result = np.zeros(children.shape, np.int32 if new_ids.max() < 2**31 else np.int64)
    result[foreground] = new_ids[child_indices]
    return result
