"""Aggregation of per-cell phenotypes to fractions per group."""

from collections.abc import Sequence

import numpy as np
import polars as pl


def compute_state_fractions(names: Sequence[str], states: np.ndarray, groups: np.ndarray) -> pl.DataFrame:
    """Return a row for each group: the number of cells with a state, and the fraction in each state.

    `states` is each cell's index in `names`, or -1 for none. `groups` is each cell's group index.
    """
    counts = np.zeros((groups.max() + 1, len(names)), int)
    np.add.at(counts, (groups[states >= 0], states[states >= 0]), 1)
    table = pl.DataFrame(counts, [f"Phenotype_{name}" for name in names], orient="row")
    total = pl.sum_horizontal(pl.all())
    return table.select(total.alias("Metadata_CellCount"), (pl.all() / total).fill_nan(None))
