"""Grouping cells or sites by a metadata column, for the plots of an explanation page."""

import numpy as np
import polars as pl

from ... import columns
from ..._utils.text import strip_column_prefix
from ...errors import SettingError
from ...profiles import cast_to_float, cast_to_text, find_column

MAX_GROUP_COUNT = 24
_KEY_COLUMNS = (
    columns.PLATE,
    columns.WELL,
    columns.SITE,
    columns.TIME,
    columns.OBJECT_NUMBER,
    columns.IN_PLATEMAP,
)


def value_groups(column: pl.Series) -> dict[str, np.ndarray]:
    """Group rows by the value of a column.

    Parameters
    ----------
    column
        Values to group by. Rows with a blank or null value are in no group.

    Returns
    -------
    dict[str, np.ndarray]
        A boolean row mask for each distinct value. Numbers are in ascending order, and text is in order of
        first appearance. The result is empty if there are more than 24 distinct values.
    """
    text = cast_to_text(column)
    names = text.drop_nulls().unique(maintain_order=True)
    if not cast_to_float(names).null_count():
        names = names.gather(cast_to_float(names).arg_sort())
    return {name: text.eq_missing(name).to_numpy() for name in names} if len(names) <= MAX_GROUP_COUNT else {}


def label_groups(table: pl.DataFrame, label: str | None) -> tuple[str, dict[str, np.ndarray]]:
    """Group the rows of a table by a named or automatically selected column.

    Parameters
    ----------
    table
        Table with plate map columns.
    label
        Column to group by. If None, select among the plate map columns that have 2 to 24 distinct values:
        the first with "control" in its name, or else the first.

    Returns
    -------
    tuple[str, dict[str, np.ndarray]]
        The column name without its prefix, and its `value_groups` with text in alphabetical order. Both are
        empty if `label` is None and no column qualifies.

    Raises
    ------
    SettingError
        If the column `label` does not exist, or has more than 24 distinct values.
    """
    if label is None:
        candidates = [
            name
            for name in table.columns
            if name.startswith(columns.METADATA)
            and not name.startswith(columns.QC)
            and name not in _KEY_COLUMNS
            and len(value_groups(table[name])) >= 2
        ]
        if not candidates:
            return "", {}
        label = min(candidates, key=lambda name: "control" not in name.casefold())
    column = table[find_column(table, label)]
    values = cast_to_text(column).drop_nulls().unique().sort()
    if len(values) > MAX_GROUP_COUNT:
        raise SettingError(
            f"The column {label} has {len(values)} values. Set label to a column with at most "
            f"{MAX_GROUP_COUNT} distinct values."
        )
    groups = value_groups(column)
    return strip_column_prefix(column.name), {name: groups[name] for name in value_groups(values)}
