"""The sparse assignment problem of Jaqaman et al. (2008), in which any row or column may stay unmatched."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

_COST_RESOLUTION = 2**16


def solve_assignment(
    rows: np.ndarray, columns: np.ndarray, costs: np.ndarray, shape: tuple[int, int], *, auxiliary_cost: float
) -> np.ndarray:
    """Return the row that is matched to each column, or -1.

    Parameters
    ----------
    rows, columns, costs
        The candidate pairs, each listed once, and their costs. An unmatched row or column costs 1.
    shape
        The number of rows and of columns.
    auxiliary_cost
        The cost in the transposed lower right block of the square matrix. Each match incurs it once.
    """
    row_count, column_count = shape
    all_rows, all_columns = np.arange(row_count), np.arange(column_count)
    size = row_count + column_count
    # In order: the candidates, unmatched rows, unmatched columns, and the auxiliary block.
    entry_rows = np.concatenate([rows, all_rows, row_count + all_columns, row_count + columns])
    entry_columns = np.concatenate([columns, column_count + all_rows, all_columns, column_count + rows])
    entry_costs = np.concatenate([costs, np.ones(size), np.full(len(costs), auxiliary_cost)])
    matrix = coo_array((_quantize_costs(entry_costs), (entry_rows, entry_columns)), shape=(size, size))
    matched_rows, matched_columns = min_weight_full_bipartite_matching(matrix)
    matches = matched_rows[np.argsort(matched_columns)[:column_count]]
    return np.where(matches < row_count, matches, -1)


def _quantize_costs(costs: np.ndarray) -> np.ndarray:
    """Round to positive integers, because scipy's solver can be very slow on nearly tied costs."""
    quantized: np.ndarray = np.rint(np.minimum(costs, 4) * _COST_RESOLUTION) + 64
    return quantized
