"""Ranked lists for each treatment."""

import numpy as np
import polars as pl

from platewise.profiles import Screen


def find_largest(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, rank (from 1) and column of each row's `count` largest finite values."""
    count = min(count, values.shape[1])
    columns = np.sort(np.argpartition(-values, count - 1, axis=1)[:, :count], axis=1)
    best = np.take_along_axis(values, columns, axis=1)
    order = np.argsort(-best, axis=1, kind="stable")
    rows, ranks = np.nonzero(np.isfinite(np.take_along_axis(best, order, axis=1)))
    return rows, ranks + 1, columns[rows, order[rows, ranks]]


def build_treatment_table(
    screen: Screen, treatments: np.ndarray, **columns: np.ndarray | pl.Series
) -> pl.DataFrame:
    """Return a table with the identifying columns of the `treatments` indices, followed by `columns`."""
    return screen.treatments.select(*screen.treatment_columns, "Treatment")[treatments].with_columns(
        **columns
    )


def get_top_ranked_rows(screen: Screen, treatments: np.ndarray, table: pl.DataFrame) -> pl.DataFrame:
    """Return the row of `table` with rank 1 for every treatment of the screen, or nulls if it has none."""
    top_rows = table.with_columns(index=treatments).filter(pl.col("Rank") == 1)
    all_treatments = pl.DataFrame({"index": np.arange(len(screen.treatments))})
    return all_treatments.join(top_rows, on="index", how="left", maintain_order="left")
