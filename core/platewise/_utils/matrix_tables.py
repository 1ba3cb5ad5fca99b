"""Conversion of wide numpy matrices to polars tables."""

from collections.abc import Sequence

import numpy as np
import polars as pl

MAX_BLOCK_SIZE = 2**20
"""The number of values that are converted at once, unless a single column has more."""


def build_matrix_table(metadata: pl.DataFrame, matrix: np.ndarray, names: Sequence[str]) -> pl.DataFrame:
    """Append the columns of a float matrix of shape (rows, names) to `metadata`. NaN becomes null."""
    row_count, features = len(matrix), []
    block_width = max(MAX_BLOCK_SIZE // max(row_count, 1), 1)
    for start in range(0, len(names), block_width):
        span = slice(start, start + block_width)
        # Slicing one long series is three times faster than converting each column from numpy.
        block = pl.Series(matrix[:, span].ravel(order="F"), nan_to_null=True)
        features += [block.slice(i * row_count, row_count).alias(name) for i, name in enumerate(names[span])]
    return pl.DataFrame([*metadata.get_columns(), *features])
