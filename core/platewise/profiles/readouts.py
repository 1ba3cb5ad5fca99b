"""Resolving ``--readout``: columns and ratios of columns. The text is looked up, and never evaluated."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from .._utils.text import format_truncated_list
from ..columns import CELL_COUNT, METADATA, QC, TOTAL_CELL_COUNT, USABLE_AREA
from ..errors import InputError, SettingError, build_unknown_choice_error
from .inputs.column_names import is_cell_count
from .matrices import compute_column_quantile, group_rows
from .table import Profiles

MAX_READOUTS = 100
MAX_LISTED_COLUMNS = 20
MIN_QUALITY_FEATURES, MAX_QUALITY_FEATURES = 20, 128
PROFILE_DEVIATION = QC + "ProfileDeviation"


def select_readouts(
    wells: Profiles, readout: str | Sequence[str], *, counts: np.ndarray | None, min_cells: int
) -> Profiles:
    """Return `wells` with the read-outs as its only features.

    In a well with fewer than `min_cells` of `counts`, only a read-out that counts cells has a value.
    """
    columns = {name.removeprefix(METADATA): name for name in wells.metadata.columns}
    columns |= {name: name for name in (*wells.metadata.columns, *wells.features)}
    columns = {name.casefold(): column for name, column in columns.items()} | columns
    texts = [readout] if isinstance(readout, str) else readout
    terms = list(dict.fromkeys(term for text in texts for term in _parse_list(text, columns)))
    if not 0 < len(terms) <= MAX_READOUTS:
        raise SettingError(f"--readout names {len(terms)} read-outs. Name from 1 to {MAX_READOUTS}.")
    names = tuple("/".join(name.removeprefix(METADATA) for name in term) for term in terms)
    values = np.empty((len(wells), len(terms)))
    for index, (numerator, *denominators) in enumerate(terms):
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            column = _read_column(wells, numerator) / np.prod(
                [_read_column(wells, n) for n in denominators], axis=0
            )
        if not (is_valid := np.isfinite(column)).any():
            raise InputError(f"The read-out {names[index]} has no finite number in any well. Choose another.")
        if counts is not None and (denominators or not _counts_cells(wells, numerator, counts)):
            is_valid &= ~(counts < min_cells)
        values[:, index] = np.where(is_valid, column, np.nan)
    return replace(wells, values=values, features=names, readouts=names)


def find_default_readouts(wells: Profiles, counts: np.ndarray | None) -> tuple[str, ...]:
    """Return the only measurement of `wells`, or nothing if it has several and is a table of profiles."""
    if len(wells.features) != 1:
        return ()
    return wells.features if counts is None or _counts_cells(wells, wells.features[0], counts) else ()


def add_profile_deviations(wells: Profiles, measured: Profiles, controls: np.ndarray) -> Profiles:
    """Add each well's median absolute z-score over the features of `measured`, if these are numerous.

    A well in which nearly all features changed may have failed, which its read-outs alone cannot show.
    """
    if len(measured.features) < MIN_QUALITY_FEATURES:
        return wells
    deviations = measured.values[:, :: -(-len(measured.features) // MAX_QUALITY_FEATURES)].astype(np.float32)
    for rows in group_rows(wells.plate_indices).values():
        deviations[rows] = np.abs(
            deviations[rows] - compute_column_quantile(deviations[rows[controls[rows]]])
        )
    scales = 1.4826 * compute_column_quantile(deviations[controls])
    medians = compute_column_quantile((deviations[:, scales > 0] / scales[scales > 0]).T)
    return replace(
        wells, metadata=wells.metadata.with_columns(pl.Series(PROFILE_DEVIATION, medians, nan_to_null=True))
    )


def _counts_cells(wells: Profiles, name: str, counts: np.ndarray) -> bool:
    is_named = METADATA + name.removeprefix(METADATA) == TOTAL_CELL_COUNT or is_cell_count(
        name.removeprefix(METADATA)
    )
    return is_named or np.array_equal(wells.numbers(name), counts, equal_nan=True)


def _read_column(wells: Profiles, name: str) -> np.ndarray:
    """Return a column. A run's cell count is scaled to the full area, to allow for unusable sites."""
    values = wells.numbers(name)
    is_run_count = METADATA + name.removeprefix(METADATA) in (CELL_COUNT, TOTAL_CELL_COUNT)
    if is_run_count and USABLE_AREA in wells.metadata.columns:
        area = wells.numbers(USABLE_AREA)
        return np.asarray(values * (np.nanmax(area, initial=0) / area))
    return values


def _parse_list(text: str, columns: dict[str, str]) -> list[tuple[str, ...]]:
    """Split at commas, except those inside a column's name."""
    parts, terms = text.split(","), []
    while parts:
        for count in range(min(len(parts), 8), 0, -1):
            if term := _parse_term(",".join(parts[:count]), columns):
                terms.append(term)
                break
        if not term and parts[0].strip():
            raise _build_unknown_readout_error(parts[0], columns)
        del parts[:count]
    return terms


def _parse_term(text: str, columns: dict[str, str]) -> tuple[str, ...] | None:
    """Return one column, or a numerator and a denominator. A column's name may contain a slash."""
    if name := _find_name(text, columns):
        return (name,)
    for slash in re.finditer("/", text):
        numerator, denominator = (
            _find_name(text[: slash.start()], columns),
            _find_name(text[slash.end() :], columns),
        )
        if numerator and denominator:
            return numerator, denominator
    return None


def _find_name(text: str, columns: dict[str, str]) -> str | None:
    return columns.get(text.strip()) or columns.get(text.strip().casefold())


def _build_unknown_readout_error(text: str, columns: dict[str, str]) -> SettingError:
    name = next((part for part in text.split("/") if not _find_name(part, columns)), text).strip()
    choices = [column.removeprefix(METADATA) for column in dict.fromkeys(columns.values())]
    suggestion = str(build_unknown_choice_error("read-out", name, choices)).partition(" The choices are:")[0]
    return SettingError(
        f"{suggestion} A read-out is a column, or a ratio of two columns such as A/B. The columns are "
        f"{format_truncated_list(choices, MAX_LISTED_COLUMNS)}."
    )
