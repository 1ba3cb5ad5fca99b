"""Reducing a table with a row for each cell, site or time point to one row for each well or site."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from ..._utils.tables import normalize_column_name
from ..._utils.text import format_truncated_list
from ...columns import CELL_COUNT, PLATE, QC, SITE, SITE_COUNT, TIME, USABLE_SITE_COUNT, USED, WELL
from ...errors import InputError
from ..selectors import cast_to_float, cast_to_text
from .cell_counts import PROFILE_SITE_COUNT
from .raw_table import RawTable
from .row_keys import RowKeys
from .row_store import GROUP, OFFSET, ROW_COUNT, ROW_INDICES, RowStore

type Level = Literal["well", "site"]

_TOTAL_COUNT, _FIRST_OBJECT, _OBJECT, _IS_USED = "\0total count", "\0first object", "\0object", "\0is used"
_COUNT_COLUMN = re.compile(r"(?i)Metadata_((Total)?Cell_?Count|Object_Count|Count_.*|UsableArea)")
"""The columns that are summed over the sites of a well."""
_WELL_PROPERTY = re.compile(
    r".*plate(name|id|number|no)?|.*barcode|compound(name|id)?|treatment|(concentration|dose).{0,3}|"
    r"measurement(set)?id|runsettingsid"
)
"""The columns that differ within a well only if its rows are from different plates or analyses."""


@dataclass(frozen=True)
class Aggregate:
    """The result of `aggregate_rows`."""

    table: pl.DataFrame
    """The plate and well, the metadata that is constant in each group, the counts and the features."""
    row_level: str
    """What a row of the input was: ``cell``, ``site`` or ``well``."""
    row_count: int
    notes: tuple[str, ...]


def has_repeated_wells(table: RawTable, keys: RowKeys) -> bool:
    """Return whether a well has several rows. Reading stops at the first batch that shows it."""
    seen: set[tuple[str, str]] = set()
    for batch in table.iterate_batches(keys.locations):
        wells = keys.read_locations(batch, table.name).drop_nulls()
        if wells.is_duplicated().any() or not seen.isdisjoint(rows := wells.rows()):
            return True
        seen.update(rows)
    return False


def aggregate_rows(
    table: RawTable, keys: RowKeys, features: Sequence[str], metadata: Sequence[str], level: Level
) -> Aggregate:
    """Aggregate the rows of each well at the last time point, or of each site at each time point."""
    with RowStore(features) as store:
        runs, varying, row_count = _store_rows(table, keys, metadata, store)
        _validate_unique_rows(runs, keys, table.name)
        notes: list[str] = []
        group_keys = [PLATE, WELL]
        if level == "site":
            group_keys += filter(None, (keys.site, keys.time))
        elif keys.time:
            runs, notes = _select_last_time(runs, keys, table.name)
        runs = runs.with_row_index(GROUP).with_columns(pl.col(GROUP).min().over(group_keys).rank("dense") - 1)
        counts = list(filter(_COUNT_COLUMN.fullmatch, runs.columns))
        labels = runs.drop(pl.selectors.by_name([*counts, OFFSET, ROW_COUNT, _TOTAL_COUNT, _FIRST_OBJECT]))
        varying |= _find_varying_columns(labels, [GROUP])
        groups = _select_first_values(labels.drop(pl.selectors.by_name(varying, require_all=False)), [GROUP])
        values = store.aggregate_runs(runs, len(groups), use_means=level == "well")
    for column in sorted(varying):
        if _WELL_PROPERTY.fullmatch(normalize_column_name(column)):
            raise InputError(
                f"{table.name} has several values of {column} in one well, so its rows cannot be pooled. "
                f"Give each plate a unique name in {PLATE}, or export one analysis of each plate."
            )
    row_level = "cell" if keys.object else "site" if groups.height < runs.height else "well"
    sums = [pl.col(ROW_COUNT).alias(CELL_COUNT)] if keys.object else []
    if row_level != "cell":
        sums += [(pl.lit(cast_to_float(runs[name])) * pl.col(ROW_COUNT)).alias(name) for name in counts]
    if row_level == "site":
        sums.append(pl.col(ROW_COUNT).alias(PROFILE_SITE_COUNT))
        if USED in table.columns:
            sums += [pl.col(_TOTAL_COUNT).alias(SITE_COUNT), pl.col(ROW_COUNT).alias(USABLE_SITE_COUNT)]
    totals = (
        runs.select(GROUP, *sums)
        .group_by(GROUP, maintain_order=True)
        .agg(pl.when(pl.all().count() > 0).then(pl.all().sum()))
    )
    groups = groups.with_columns(totals).drop(GROUP, pl.selectors.starts_with(QC))
    if level == "site":
        groups = groups.with_columns(
            groups[old].alias(new) for old, new in ((keys.site, SITE), (keys.time, TIME)) if old
        )
    return Aggregate(groups.hstack(values.get_columns()), row_level, row_count, tuple(notes))


def validate_locations(
    locations: pl.DataFrame, values: np.ndarray, name: str, first_row: int = 0
) -> np.ndarray:
    """Return the mask of the rows that have a plate and a well. Any other row must have no values."""
    is_labeled: np.ndarray = (locations[PLATE].is_not_null() & locations[WELL].is_not_null()).to_numpy()
    if len(invalid_rows := np.flatnonzero(~is_labeled)[~np.isnan(values[~is_labeled]).all(axis=1)]):
        raise InputError(
            f"{name} has no plate or well in data row {first_row + invalid_rows[0] + 1}. Complete or "
            "delete the row."
        )
    return is_labeled


def _store_rows(
    table: RawTable, keys: RowKeys, metadata: Sequence[str], store: RowStore
) -> tuple[pl.DataFrame, set[str], int]:
    """Return the runs of each image with their metadata, the columns that vary in one, and the row count."""
    run_keys, objects = [PLATE, WELL, *keys.images], [*filter(None, [keys.object])]
    columns = list(dict.fromkeys([*keys.locations, *keys.images, *objects, *metadata, *store.features]))
    parts, varying, row_count = [], set(objects), 0
    for batch in table.iterate_batches(columns):
        values = store.parse_batch(batch, table.name, row_count)
        locations = keys.read_locations(batch, table.name)
        is_labeled = validate_locations(locations, values, table.name, row_count)
        row_count += len(batch)
        kept = [
            name for name in dict.fromkeys([*metadata, *sorted(store.text_columns)]) if name not in varying
        ]
        labels = batch.select(pl.selectors.by_name(kept)).with_columns(
            *locations, *(cast_to_text(batch[name]) for name in keys.images)
        )
        varying |= _find_varying_columns(labels.filter(is_labeled), run_keys)
        is_used = pl.repeat(True, len(batch), eager=True)
        if USED in batch.columns:
            is_used = ~cast_to_text(batch[USED]).str.to_lowercase().eq_missing("false")
        numbers = cast_to_text(batch[keys.object]) if keys.object else pl.repeat("", len(batch), eager=True)
        # A site without objects may have a row without an object number.
        is_used &= numbers.is_not_null() | pl.Series(~np.isnan(values).all(axis=1))
        labels = labels.with_columns(is_used.alias(_IS_USED), numbers.alias(_OBJECT)).with_row_index(
            ROW_INDICES
        )
        runs = _select_first_values(
            labels.filter(is_labeled).drop(pl.selectors.by_name(varying, require_all=False)),
            run_keys,
            pl.col(ROW_INDICES).filter(_IS_USED),
            pl.len().alias(_TOTAL_COUNT),
            # Null if an object number occurs twice.
            pl.when(pl.col(_OBJECT).drop_nulls().n_unique() == pl.col(_OBJECT).count())
            .then(pl.col(_OBJECT).min().fill_null(""))
            .alias(_FIRST_OBJECT),
        )
        parts.append(store.append_runs(values, runs.drop(_IS_USED, _OBJECT)))
    if not sum(map(len, parts)):
        raise InputError(f"{table.name} has no rows. Export it again.")
    return (
        pl.concat(parts, how="diagonal_relaxed"),
        varying,
        sum(int(part[_TOTAL_COUNT].sum()) for part in parts),
    )


def _find_varying_columns(table: pl.DataFrame, keys: Collection[str]) -> set[str]:
    others = [column.name for column in table if column.name not in keys and column.n_unique() > 1]
    counts = table.group_by(keys).agg(pl.selectors.by_name(others).drop_nulls().n_unique())
    return {name for name in others if (counts[name] > 1).any()}


def _select_first_values(table: pl.DataFrame, keys: list[str], *aggregations: pl.Expr) -> pl.DataFrame:
    others = pl.selectors.all() - pl.selectors.by_name([*keys, ROW_INDICES], require_all=False)
    return table.group_by(keys, maintain_order=True).agg(others.first(ignore_nulls=True), *aggregations)


def _validate_unique_rows(runs: pl.DataFrame, keys: RowKeys, name: str) -> None:
    if keys.object and not keys.site:  # the numbers may restart in each site
        return
    images = runs.select(pl.selectors.by_name([PLATE, WELL, *keys.images, _FIRST_OBJECT]))
    if len(repeated := runs.filter(images.is_duplicated() | runs[_FIRST_OBJECT].is_null())):
        columns = ", ".join(filter(None, (*keys.images, keys.object)))
        raise InputError(
            f"The well {repeated[WELL][0]} of the plate {repeated[PLATE][0]} is twice in {name} with the "
            f"same {columns}. Give each plate a unique name in {PLATE}, and add the column Site, Timepoint "
            "or ObjectNumber if it distinguishes the rows."
        )


def _select_last_time(runs: pl.DataFrame, keys: RowKeys, name: str) -> tuple[pl.DataFrame, list[str]]:
    """Return the runs at the last time point of each plate that is a time series, and a note about it."""
    times = runs[str(keys.time)]
    # A time that differs only between sites is their acquisition time.
    site = [PLATE, WELL] if keys.is_image_number else [PLATE, WELL, str(keys.site)]
    is_series = runs.select(
        (pl.selectors.by_name(times.name).n_unique().over(site) > 1).any().over(PLATE)
    ).to_series()
    if not is_series.any():
        return runs, []
    numbers = cast_to_float(times)
    last = runs.with_columns(numbers.alias(GROUP)).filter(
        ~is_series | (pl.col(GROUP) == pl.col(GROUP).max().over(PLATE))
    )
    wells = runs.select(PLATE, WELL).unique(maintain_order=True)
    missing = [
        f"{plate} {well}"
        for plate, well in wells.join(last, [PLATE, WELL], "anti", maintain_order="left").rows()
    ]
    if numbers.filter(is_series).has_nulls() or len(missing) > len(wells) / 2:
        raise InputError(
            f"{name} has several values of {times.name} in one well, but they are not numbered time points "
            "that the wells share. Keep the rows of one time point, or add the column Timepoint."
        )
    selected = format_truncated_list(last[times.name].unique(maintain_order=True))
    notes = [f"{name} has several time points, and only the last is used: {times.name} {selected}."]
    notes += [f"Wells without rows at that time point: {format_truncated_list(missing)}."] * bool(missing)
    return last.drop(GROUP), notes
