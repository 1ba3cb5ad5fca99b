"""Aggregating wells again without some of their sites, from the stored tables of a run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from .. import columns
from .._utils.text import format_count, format_truncated_list
from ..errors import SettingError
from ..results.reader import PlateResults
from .matrices import compute_column_mean, compute_column_quantile, group_rows
from .table import Profiles

_SUMMED_COLUMNS = (columns.CELL_COUNT, columns.TOTAL_CELL_COUNT, columns.USABLE_AREA)


def exclude_sites(wells: Profiles, sites_by_row: Mapping[int, set[int]]) -> tuple[Profiles, list[str]]:
    """Return `wells` with the profiles and counts of the remaining sites, and messages."""
    values, metadata = wells.values.copy(), wells.metadata
    counts = {
        name: metadata[name].to_list()
        for name in (*_SUMMED_COLUMNS, columns.USABLE_SITE_COUNT)
        if name in metadata.columns
    }
    rows, names = np.array(sorted(sites_by_row)), []
    is_lost = np.zeros(len(wells.features), bool)
    for plate, members in group_rows(wells.plates[rows]).items():
        results = _open_results(wells, plate)
        plate_sites = results.sites()
        for row in rows[members].tolist():
            excluded, key = sorted(sites_by_row[row]), metadata.row(row, named=True)
            sites = plate_sites.filter(pl.col(name) == key[name] for name in (columns.WELL, columns.TIME))
            if unknown := set(excluded).difference(sites[columns.SITE]):
                raise SettingError(
                    f"The well {key[columns.WELL]} of {plate} has no site {min(unknown)} to exclude. "
                    f"Its sites are {format_truncated_list(sites[columns.SITE])}."
                )
            names += [f"{plate} {key[columns.WELL]} site {number}" for number in excluded]
            sites = sites.filter(columns.USED)
            remaining = sites.filter(~pl.col(columns.SITE).is_in(excluded))
            if len(remaining) == len(sites):
                continue
            tables = _iterate_source_tables(results, key, sites)
            values[row], is_verified = _aggregate_again(wells.values[row], wells.features, tables, excluded)
            is_lost |= ~is_verified & ~np.isnan(wells.values[row])
            for name, column in counts.items():
                column[row] = _count_remaining(remaining, name)
    messages = [f"Excluded {format_count(len(names), 'site')}: {format_truncated_list(names)}."]
    if is_lost.any():
        messages.append(
            "These features are neither the median nor the mean of a stored table, and are missing in the "
            f"wells with excluded sites: {format_truncated_list(np.array(wells.features)[is_lost])}."
        )
    metadata = metadata.with_columns(pl.Series(name, counts[name], metadata[name].dtype) for name in counts)
    return replace(wells, metadata=metadata, values=values), messages


def _open_results(wells: Profiles, plate: str) -> PlateResults:
    source = wells.sources.get(plate)
    if source is None or not source.is_dir():
        raise SettingError(
            f"Sites of {plate} cannot be excluded, because its profiles are from a table. Pass the output "
            "directory of `platewise run`, delete the sites' rows from the table, or exclude entire wells."
        )
    return PlateResults(source)


def _count_remaining(sites: pl.DataFrame, name: str) -> int | None:
    if name == columns.USABLE_SITE_COUNT:
        return len(sites)
    is_known = name in sites.columns and (len(sites) or name == columns.USABLE_AREA)
    return int(sites[name].sum()) if is_known else None


def _iterate_source_tables(
    results: PlateResults, key: Mapping[str, Any], sites: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """Yield the cells, frames and tracks that a well's profile was aggregated from."""
    cells = results.cells(key[columns.WELL], platemap=False)
    yield cells.filter(columns.USED, pl.col(columns.TIME) == key[columns.TIME])
    yield sites.select(columns.SITE, pl.selectors.starts_with(f"{columns.FRAME_FEATURE_PREFIX}_"))
    if results.is_tracked:
        yield results.tracks(key[columns.WELL])


def _aggregate_again(
    profile: np.ndarray, features: tuple[str, ...], tables: Iterator[pl.DataFrame], excluded: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the profile without the `excluded` sites, and a mask of the features that have a known rule.

    A step defines its aggregation, but reading results loads no step. Each feature therefore gets the rule,
    median or mean, that reproduces its stored value.
    """
    result, is_verified = np.full(len(features), np.nan), np.zeros(len(features), bool)
    for table in tables:
        available = set(table.columns)
        if not len(indices := np.flatnonzero([name in available for name in features])):
            continue
        values = table[[features[index] for index in indices]].to_numpy().astype(float)
        is_kept = ~table[columns.SITE].is_in(excluded).to_numpy()
        errors = [
            np.abs(aggregate(values).astype(np.float32) - profile[indices])
            for aggregate in (compute_column_quantile, compute_column_mean)
        ]
        is_median = errors[0] <= errors[1]
        is_verified[indices] = np.minimum(*errors) <= 1e-5 * compute_column_mean(np.abs(values))
        kept = values[is_kept]
        result[indices] = np.where(is_median, compute_column_quantile(kept), compute_column_mean(kept))
    return np.where(is_verified, result.astype(np.float32), np.nan), is_verified
