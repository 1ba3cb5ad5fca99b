"""The design of a screen: which wells are controls, which form a treatment, and which have a profile."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from .._utils.text import format_truncated_list
from ..columns import METADATA, PLATE, QC, USABLE_SITE_COUNT, WELL, WITHIN_GROUP
from ..errors import InputError, SettingError
from .matrices import iterate_blocks
from .selectors import cast_to_float, cast_to_text, find_column, get_platemap_mask, select_wells
from .spellings import merge_spellings
from .table import Profiles

STATUSES = ("scored", "too few cells", "no usable images")
"""The statuses of wells and treatments. A treatment has the first status that any of its wells has."""


@dataclass(frozen=True)
class Design:
    """The fields of `Screen` that do not depend on a fit."""

    wells: pl.DataFrame
    treatments: pl.DataFrame
    plates: pl.DataFrame
    usable: np.ndarray
    negative: np.ndarray
    positive: np.ndarray
    members: list[np.ndarray]
    treatment_columns: tuple[str, ...]
    dose_column: str | None


def compute_well_statuses(wells: Profiles, counts: np.ndarray | None, min_cells: int) -> np.ndarray:
    """Return each well's status as an index into `STATUSES`."""
    finite_counts = np.concatenate(
        [np.isfinite(wells.values[block]).sum(axis=1) for block in iterate_blocks(*wells.values.shape)]
    )
    statuses = np.where(finite_counts > (0 if wells.readouts else finite_counts.max() / 2), 0, 2)
    if counts is not None:
        statuses[counts < min_cells] = 1
    if USABLE_SITE_COUNT in wells.metadata.columns:
        statuses[wells.numbers(USABLE_SITE_COUNT) == 0] = 2
    return statuses


def select_roles(
    metadata: pl.DataFrame, *, negative: str | Sequence[str], positive: str | None, treatment: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return masks of the negative controls, the positive controls, and all wells that have a treatment."""
    is_negative = select_wells(metadata, negative)
    is_positive = np.zeros(len(metadata), bool) if positive is None else select_wells(metadata, positive)
    if overlap_count := (is_negative & is_positive).sum():
        raise SettingError(
            f"{overlap_count} wells match both negative={negative!r} and positive={positive!r}. "
            "Make the selectors disjoint."
        )
    is_named = np.any(
        [cast_to_text(metadata[find_column(metadata, name)]).is_not_null().to_numpy() for name in treatment],
        axis=0,
    )
    treated = (is_named & get_platemap_mask(metadata) & ~is_negative) | is_positive
    if not treated.any():
        raise SettingError(
            f"There is no treatment: only negative controls have a value in {', '.join(treatment)}. "
            "Check --treatment and --negative."
        )
    return is_negative, is_positive, treated


def build_design(
    metadata: pl.DataFrame,
    statuses: np.ndarray,
    *,
    negative: str | Sequence[str],
    positive: str | None,
    treatment: Sequence[str],
    dose: str | None,
) -> Design:
    """Assign each well its role and treatment. Positive controls are treatments; negative ones are not."""
    is_negative, is_positive, treated = select_roles(
        metadata, negative=negative, positive=positive, treatment=treatment
    )
    dose = None if dose is None else find_column(metadata, dose)
    names = dict.fromkeys([*(find_column(metadata, name) for name in treatment), *([dose] if dose else [])])
    keys = pl.DataFrame([_build_key_column(metadata, name, treated, is_dose=name == dose) for name in names])
    if WITHIN_GROUP in metadata.columns and not _includes_groups(keys, metadata[WITHIN_GROUP], treated):
        keys.insert_column(0, metadata[WITHIN_GROUP])
    columns = tuple(keys.columns)
    groups = keys.with_row_index("row").filter(treated).group_by(columns).agg("row")
    groups = groups.sort(columns, nulls_last=True)
    members = [np.array(rows) for rows in groups["row"].to_list()]
    index = np.full(len(metadata), -1)
    index[np.concatenate(members)] = np.repeat(np.arange(len(members)), groups["row"].list.len())

    usable = statuses == 0
    labels = format_treatment_names(groups.select(columns))
    treatments = groups.select(columns).hstack(_find_shared_columns(metadata.drop(columns), index, members))
    treatments = treatments.with_columns(
        Treatment=labels,
        Role=pl.Series(["positive" if is_positive[rows].all() else "treatment" for rows in members]),
        Status=pl.Series([STATUSES[statuses[rows].min()] for rows in members]),
        Wells=np.bincount(index[treated]),
        ScoredWells=np.bincount(index[treated & usable], minlength=len(members)),
    )
    wells = metadata.with_columns(
        Role=np.select([is_negative, is_positive, treated], ["negative", "positive", "treatment"], "none"),
        Treatment=labels.gather(pl.Series(index).replace(-1, None)),
        Status=np.array(STATUSES)[statuses],
    )
    plates = _count_stratum_wells(
        metadata,
        Wells=np.ones(len(metadata), bool),
        ScoredWells=usable,
        NegativeWells=usable & is_negative,
        PositiveWells=usable & is_positive,
    )
    return Design(wells, treatments, plates, usable, is_negative, is_positive, members, columns, dose)


def format_treatment_names(keys: pl.DataFrame) -> pl.Series:
    """Join the values of each row. Only a positive control can be blank in all columns."""
    parts = [_format_key(pl.col(name), dtype) for name, dtype in keys.schema.items()]
    names = pl.concat_str(parts, separator=", ", ignore_nulls=True).replace("", "positive control")
    return keys.select(names).to_series()


def describe_merged_spellings(wells: pl.DataFrame, columns: Sequence[str]) -> list[str]:
    """Return a message that lists the spellings of each treatment that has several, if there is one."""
    merged: dict[str, None] = {}
    for name in (name for name in columns if not wells[name].dtype.is_numeric()):
        spellings = cast_to_text(wells[name].filter(wells["Treatment"].is_not_null()))
        pairs = pl.DataFrame({"name": merge_spellings(spellings), "spelling": spellings})
        pairs = pairs.filter(pl.col("name") != pl.col("spelling")).unique().sort("name", "spelling")
        merged |= {f"{spelling!r} as {name!r}": None for name, spelling in pairs.iter_rows()}
    listed = format_truncated_list(merged, separator="; ")
    return [f"Names that differ only in letter case or spaces are scored as one: {listed}."] * bool(merged)


def _includes_groups(keys: pl.DataFrame, groups: pl.Series, treated: np.ndarray) -> bool:
    """Return whether the treatment columns already name each group, and differ between the groups."""
    table = keys.with_columns(groups).filter(treated)
    group_count = table[WITHIN_GROUP].n_unique()
    naming = [name for name in keys.columns if table.n_unique([*{name, WITHIN_GROUP}]) == group_count]
    return bool(naming) and table.n_unique(naming) == group_count


def _count_stratum_wells(metadata: pl.DataFrame, **masks: np.ndarray) -> pl.DataFrame:
    """Return one row for each value of `Profiles.plate_indices`, with the number of wells in each mask."""
    indices = Profiles(metadata, np.empty((len(metadata), 0)), ()).plate_indices
    keys = metadata.select(pl.selectors.by_name(PLATE, WITHIN_GROUP, require_all=False))
    return keys[np.unique(indices, return_index=True)[1]].with_columns(
        **{name: np.bincount(indices, mask).astype(int) for name, mask in masks.items()}
    )


def _build_key_column(metadata: pl.DataFrame, name: str, treated: np.ndarray, *, is_dose: bool) -> pl.Series:
    column = metadata[name]
    if not is_dose:
        if column.dtype.is_numeric():
            return column.fill_nan(None)
        return merge_spellings(cast_to_text(column).set(pl.Series(~treated), None))
    doses = cast_to_float(column)
    invalid_rows = np.flatnonzero((doses.is_null() & cast_to_text(column).is_not_null()).to_numpy() & treated)
    if len(invalid_rows):
        well = metadata.row(int(invalid_rows[0]), named=True)
        raise InputError(
            f"The dose of {well[WELL]} on {well[PLATE]} is {well[name]!r}, which is not a number. Write "
            f"{name.removeprefix(METADATA)} in one unit, with a decimal point and without a unit suffix."
        )
    return column if column.dtype.is_integer() else doses


def _format_key(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if dtype.is_float() else text


def _find_shared_columns(
    metadata: pl.DataFrame, index: np.ndarray, members: list[np.ndarray]
) -> list[pl.Series]:
    """Return the columns that are constant within every treatment, such as a mechanism of action."""
    first_rows = np.array([rows[0] for rows in members])
    treated = np.flatnonzero(index >= 0)
    return [
        column[first_rows]
        for column in metadata
        if not column.name.startswith(QC) and column[treated].equals(column[first_rows[index[treated]]])
    ]
