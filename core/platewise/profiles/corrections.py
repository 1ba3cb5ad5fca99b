"""Optional corrections. Neither receives the negative control mask, so neither is biased toward controls."""

from dataclasses import replace

import numpy as np

from ..columns import WELL
from ..plates import get_well_position
from .matrices import compute_column_quantile, group_rows
from .table import Profiles

MIN_LINE_WELLS = 4
SWEEP_COUNT = 3


def remove_position_effects(wells: Profiles, training: np.ndarray) -> Profiles:
    """Subtract each plate's row and column effects, estimated by median polish of the wells in `training`.

    A row or column with fewer than `MIN_LINE_WELLS` such wells is not corrected.
    """
    positions = np.array([get_well_position(name) for name in wells.metadata[WELL]])
    values = wells.values.copy()
    for rows in group_rows(wells.plates).values():
        plate, is_training = values[rows], training[rows]
        level = np.nan_to_num(compute_column_quantile(plate[is_training]))
        plate -= level
        lines = [line for axis in positions[rows].T for line in group_rows(axis).values()]
        for line in lines * SWEEP_COUNT:
            if is_training[line].sum() >= MIN_LINE_WELLS:
                plate[line] -= np.nan_to_num(compute_column_quantile(plate[line[is_training[line]]]))
        values[rows] = plate + level
    return replace(wells, values=values)


def run_harmony(values: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Correct (wells, features) `values` with Harmony (Korsunsky et al. 2019). Missing values count as 0."""
    import harmonypy

    cluster_count = int(np.clip(round(len(values) / 30), 2, 100))
    # harmonypy reads a square matrix as (features, wells), so always pass that orientation.
    result = harmonypy.run_harmony(
        np.nan_to_num(values).T,
        {"batch": batches},
        "batch",
        nclust=cluster_count,
        verbose=False,
        random_state=0,
    )
    return np.asarray(result.Z_corr, values.dtype)
