"""Resolving column names and well selectors as users type them: ``Compound`` and ``Compound=DMSO``."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ..columns import IN_PLATEMAP, METADATA, PLATEMAP_PREFIX
from ..errors import SettingError, build_unknown_choice_error
from .spellings import fold_names, list_units

MAX_LISTED_CHOICES = 30


def find_column(metadata: pl.DataFrame, name: str) -> str:
    """Resolve a column name, with or without ``Metadata_`` and in any letter case.

    Without the prefix, a plate map's column such as ``Time`` takes precedence over platewise's column of the
    same name.

    Parameters
    ----------
    metadata
        The table to search.
    name
        The name as the user typed it.

    Returns
    -------
    str
        The full column name.

    Raises
    ------
    SettingError
        If no column matches, or several match and none has the same letter case.
    """
    name = name.strip()
    for candidate in (PLATEMAP_PREFIX + name, METADATA + name.removeprefix(METADATA), name):
        similar = [column for column in metadata.columns if column.casefold() == candidate.casefold()]
        if len(similar) == 1 or candidate in similar:
            return candidate if candidate in similar else similar[0]
    choices = [column.removeprefix(METADATA) for column in metadata.columns]
    raise build_unknown_choice_error("column", name.removeprefix(METADATA), choices)


def cast_to_text(column: pl.Series) -> pl.Series:
    """Convert a column to strings without surrounding whitespace.

    Parameters
    ----------
    column
        A column of any scalar type.

    Returns
    -------
    polars.Series
        Strings, with null for blank values and NaN.
    """
    column = column.fill_nan(None) if column.dtype.is_float() else column
    return column.cast(pl.String).str.strip_chars().replace("", None)


def cast_to_float(column: pl.Series) -> pl.Series:
    """Convert a column to floats.

    Parameters
    ----------
    column
        A column of numbers or text.

    Returns
    -------
    polars.Series
        Float64 values, with null for anything that is not a finite number.
    """
    numbers = (column if column.dtype.is_numeric() else cast_to_text(column)).cast(pl.Float64, strict=False)
    return numbers.set(~numbers.is_finite().fill_null(False), None)


def get_platemap_mask(metadata: pl.DataFrame) -> np.ndarray:
    """Return a mask of the rows that can be controls or treatments.

    Parameters
    ----------
    metadata
        The metadata of wells, sites or cells.

    Returns
    -------
    numpy.ndarray
        False for the rows that are missing from a joined plate map. Without a plate map, all are True.
    """
    if IN_PLATEMAP not in metadata.columns:
        return np.ones(len(metadata), bool)
    return ~cast_to_text(metadata[IN_PLATEMAP]).str.to_lowercase().eq_missing("false").to_numpy()


def select_wells(metadata: pl.DataFrame, selector: str | Sequence[str]) -> np.ndarray:
    """Return a mask of the rows that match a selector.

    Parameters
    ----------
    metadata
        The metadata of wells, sites or cells.
    selector
        ``COL=VALUE``, or ``COL=`` for blank values. Text matches in any letter case and spacing, and numbers
        by value. ``COL=A,B`` and a sequence of selectors match the rows of each.

    Returns
    -------
    numpy.ndarray
        One boolean per row. Rows that are missing from the plate map never match.

    Raises
    ------
    SettingError
        If `selector` is malformed, names an unknown column, or matches no row.
    """
    if not isinstance(selector, str):
        masks = [select_wells(metadata, item) for item in selector or [""]]
        return np.asarray(np.logical_or.reduce(masks))
    name, equals, value = (part.strip() for part in selector.partition("="))
    if not name or not equals:
        raise SettingError(f"The selector {selector!r} is not COL=VALUE, such as Compound=DMSO.")
    column = find_column(metadata, name)
    text, mapped = cast_to_text(metadata[column]), get_platemap_mask(metadata)
    matches = _match_spellings(text, value) if value else text.is_null()
    numbers, number = cast_to_float(text), cast_to_float(pl.Series([value])).item()
    # In a column that also contains text, 1E4 and 010 are identifiers.
    if number is not None and numbers.null_count() == text.null_count():
        matches |= numbers.eq_missing(number)
    rows: np.ndarray = matches.to_numpy() & mapped
    if rows.any():
        return rows
    if "," in value:
        return select_wells(
            metadata, [item if "=" in item else f"{name}={item}" for item in value.split(",") if item.strip()]
        )
    by_frequency = text.filter(mapped).drop_nulls().value_counts(sort=True).to_series().to_list()
    partial_matches = [
        choice for choice in by_frequency[MAX_LISTED_CHOICES:] if value and value.lower() in choice.lower()
    ]
    error = build_unknown_choice_error(
        f"{name} value", value, by_frequency[:MAX_LISTED_CHOICES] + partial_matches[:MAX_LISTED_CHOICES]
    )
    suffix = (
        f" The column has {len(by_frequency)} distinct values."
        if len(by_frequency) > MAX_LISTED_CHOICES
        else ""
    )
    raise SettingError(f"No well matches {selector}. {error}{suffix}")


def _match_spellings(text: pl.Series, value: str) -> pl.Series:
    """Match `value` in any letter case and spacing. Where both mM and MM occur, only its own unit matches."""
    names = text.drop_nulls().unique()
    spellings = names.filter(fold_names(names) == fold_names(pl.Series([value]))).to_list()
    same_units = [name for name in spellings if list_units(name) == list_units(value)]
    return text.is_in(pl.Series(same_units or spellings, dtype=pl.String).implode()).fill_null(False)
