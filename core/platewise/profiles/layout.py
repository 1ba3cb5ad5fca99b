"""The positions of wells, and the substances that they contain."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import polars as pl

from ..columns import WELL
from ..plates import get_well_position

_get_cached_position = cache(get_well_position)


def get_positions(metadata: pl.DataFrame) -> np.ndarray:
    """Return each well's row and column number, with the shape (wells, 2)."""
    names = metadata[WELL].unique().sort()
    indices = metadata[WELL].rank("dense").to_numpy() - 1
    positions: np.ndarray = np.array(list(map(_get_cached_position, names)))[indices]
    return positions


def index_substances(treatments: pl.DataFrame, columns: Sequence[str], dose_column: str | None) -> np.ndarray:
    """Return an index for each treatment, which the doses of a series share.

    Without a `dose_column`, numeric treatment columns count as doses if there is also a text column.
    """
    keys = [name for name in columns if name != dose_column]
    if dose_column is None:
        keys = [name for name in keys if not treatments[name].dtype.is_numeric()] or keys
    if not keys:
        return np.zeros(len(treatments), int)
    return (
        treatments.select(keys)
        .with_row_index()
        .select(pl.col("index").min().over(keys))
        .to_series()
        .to_numpy()
    )


def spread_to_wells(
    values: np.ndarray, members: list[np.ndarray], well_count: int, default: int
) -> np.ndarray:
    """Return each well's entry of the treatments' `values`, or `default` if it is not in `members`."""
    result = np.full(well_count, default)
    result[np.concatenate(members)] = np.repeat(values, list(map(len, members)))
    return result


def select_usable_members(members: list[np.ndarray], usable: np.ndarray) -> list[np.ndarray]:
    """Return `members` without the rows that are not in the mask `usable`."""
    if usable.all():
        return members.copy()
    owners = spread_to_wells(np.arange(len(members)), members, len(usable), -1)
    replicates = members.copy()
    for index in np.unique(owners[~usable & (owners >= 0)]):
        replicates[index] = members[index][usable[members[index]]]
    return replicates
