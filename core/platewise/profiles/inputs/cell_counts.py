"""Finding the cell count of a table that does not have it under a standard name."""

from dataclasses import replace

import numpy as np
import polars as pl

from ...columns import CELL_COUNT, METADATA, TOTAL_CELL_COUNT
from ..table import COUNT_COLUMNS, Profiles
from .column_names import find_site_count, is_cell_count

PROFILE_SITE_COUNT = "Metadata_Site_Count"
"""pycytominer's name for the number of sites in a profile. Viability is computed for each site."""
MIN_MEDIAN_COUNT = 10
"""A column with a lower median may be a fraction or a z-score, and must not exclude wells as empty."""


def find_standard_count(columns: list[str]) -> str | None:
    """Return the ``Metadata_`` column that has a standard name of the cell count."""
    names = {name.casefold(): name for name in columns}
    return next((names[key] for suffix in COUNT_COLUMNS if (key := f"metadata_{suffix}") in names), None)


def add_cell_count(profiles: Profiles, *, is_site_mean: bool = False) -> tuple[Profiles, str | None]:
    """Copy the feature that counts all cells to ``Metadata_CellCount``, and return the count's column.

    Of several such features, the largest is used. With `is_site_mean`, the features are means over sites.
    """
    if standard := find_standard_count(profiles.metadata.columns):
        return profiles, standard
    candidates = {}
    for name in filter(is_cell_count, profiles.features):
        counts = profiles.numbers(name) * (profiles.numbers(PROFILE_SITE_COUNT) if is_site_mean else 1)
        positive = counts[counts > 0]
        # A constant is the number of seeded cells.
        is_count = len(positive) > 0 and np.median(positive) >= MIN_MEDIAN_COUNT and not (counts < 0).any()
        if is_count and np.nanmin(counts) < np.nanmax(counts):
            candidates[name] = counts
    if not candidates:
        return profiles, None
    name = max(candidates, key=lambda name: np.nansum(candidates[name]))
    metadata = profiles.metadata.with_columns(
        pl.Series(CELL_COUNT, candidates[name].round(6), nan_to_null=True)
    )
    if PROFILE_SITE_COUNT not in metadata.columns and (site_count := find_site_count(metadata.columns)):
        metadata = metadata.with_columns(
            pl.Series(PROFILE_SITE_COUNT, profiles.numbers(site_count), nan_to_null=True)
        )
    return replace(profiles, metadata=metadata), name


def use_count_as_feature(profiles: Profiles) -> Profiles:
    """Return profiles without features with their cell count as the feature, if they have one."""
    columns = profiles.metadata.columns
    for column in filter(
        None, (TOTAL_CELL_COUNT * (TOTAL_CELL_COUNT in columns), find_standard_count(columns))
    ):
        if ((counts := profiles.numbers(column)) > 0).any():
            return replace(profiles, values=counts[:, None].copy(), features=(column.removeprefix(METADATA),))
    return profiles
