"""Derivation of the cytoplasm labels, shared by all segmenters."""

import numpy as np


def derive_cytoplasm(cells: np.ndarray, nuclei: np.ndarray) -> np.ndarray:
    """Subtract the interior of the nuclei from the cells, keeping the ids and dtype of `cells`.

    As in CellProfiler, the outline of a nucleus belongs to the cytoplasm. The outline is the pixels that have
    an 8-neighbor with another label or lie on the image border. Unlike in CellProfiler, a cell with no pixel
    outside the nuclei has no cytoplasm.
    """
    equals_right = nuclei[:, 1:] == nuclei[:, :-1]
    equals_both_sides = equals_right[:, 1:] & equals_right[:, :-1]
    equals_below = nuclei[1:, 1:-1] == nuclei[:-1, 1:-1]
    in_nucleus = nuclei != 0
    interior = np.zeros(nuclei.shape, bool)
    interior[1:-1, 1:-1] = (
        in_nucleus[1:-1, 1:-1]
        & equals_both_sides[:-2] & equals_both_sides[1:-1] & equals_both_sides[2:]
        & equals_below[:-1] & equals_below[1:]
    )  # fmt: skip
    result = cells.copy()
    np.copyto(result, 0, where=interior)

    # Every run of cell pixels outside the nuclei begins at one of these pixels, so only they need a test.
    is_run_start = np.ones(nuclei.shape, bool)
    is_run_start[:, 1:] = in_nucleus[:, :-1] | (cells[:, 1:] != cells[:, :-1])
    outline = np.flatnonzero(in_nucleus & ~interior)
    has_no_cytoplasm = ~np.isin(cells.take(outline), cells.take(np.flatnonzero(is_run_start & ~in_nucleus)))
    result.put(outline[has_no_cytoplasm], 0)
    return result
