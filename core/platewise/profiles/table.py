"""Profiles in memory: a metadata table and a float matrix."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from .._utils.matrix_tables import build_matrix_table
from ..columns import PLATE, WITHIN_GROUP
from ..results.records import PlateIdentity
from .selectors import cast_to_float, find_column

COUNT_COLUMNS = ("cellcount", "cell_count", "count_cells", "object_count", "count_nuclei")


@dataclass(frozen=True)
class Profiles:
    """Feature values and their metadata, with one row per well or site."""

    metadata: pl.DataFrame
    """The ``Metadata_`` columns. ``Metadata_Plate`` and ``Metadata_Well`` are always present, as strings."""
    values: np.ndarray
    """Shape (rows, features), with NaN for missing values and no infinity."""
    features: tuple[str, ...]
    """The name of each column of `values`."""
    sources: dict[str, Path] = field(default_factory=dict)
    """The results directory or table of each plate that was read from disk."""
    identity: PlateIdentity | None = None
    """The settings that the plates were measured with, if they came from `platewise.run`."""
    notes: tuple[str, ...] = ()
    """Warnings about missing wells and generated channels."""
    readouts: tuple[str, ...] = ()
    """The features that decide the hits of a screen of single read-outs. Empty in a profiling screen."""

    def __len__(self) -> int:
        return len(self.metadata)

    @cached_property
    def plates(self) -> np.ndarray:
        """The name of each row's plate."""
        return self.metadata[PLATE].to_numpy().astype(str)

    @cached_property
    def strata(self) -> np.ndarray:
        """The name of each row's stratum: its plate, followed by any ``--within`` group."""
        if WITHIN_GROUP not in self.metadata.columns:
            return self.plates
        return self.metadata.select(pl.format("{} ({})", PLATE, WITHIN_GROUP)).to_numpy()[:, 0].astype(str)

    @cached_property
    def plate_indices(self) -> np.ndarray:
        """Each row's stratum, as an index into the sorted `strata`. Wells are compared within a stratum."""
        return np.unique(self.strata, return_inverse=True)[1]

    def take(self, rows: np.ndarray) -> Self:
        """Return a subset of the rows.

        Parameters
        ----------
        rows
            Row indices or a row mask.

        Returns
        -------
        Profiles
            A copy of those rows.
        """
        return replace(self, metadata=self.metadata[np.arange(len(self))[rows]], values=self.values[rows])

    def table(self) -> pl.DataFrame:
        """Return the metadata and the features as one table.

        Returns
        -------
        polars.DataFrame
            The metadata columns followed by the features, with null for missing values.
        """
        return build_matrix_table(self.metadata, self.values, self.features)

    def cell_counts(self, column: str | None = None) -> np.ndarray | None:
        """Return each row's cell count.

        Parameters
        ----------
        column
            The count column. If None, a column with a standard name such as ``Metadata_CellCount`` is used.

        Returns
        -------
        numpy.ndarray or None
            The counts, with NaN where unknown. None if `column` is None and no standard column counts a cell.

        Raises
        ------
        SettingError
            If `column` does not exist.
        """
        if column is None:
            names = {name.casefold(): name for name in self.metadata.columns}
            column = next(
                (names[key] for suffix in COUNT_COLUMNS if (key := f"metadata_{suffix}") in names), None
            )
            # A run that only embeds entire sites has a count of 0 everywhere.
            if column is None or not (self.numbers(column) > 0).any():
                return None
        return self.numbers(column)

    def numbers(self, column: str) -> np.ndarray:
        """Return one column as floats.

        Parameters
        ----------
        column
            A feature or a metadata column.

        Returns
        -------
        numpy.ndarray
            One value per row, with NaN for a missing or non-numeric value.

        Raises
        ------
        SettingError
            If `column` does not exist.
        """
        if column in self.features:
            return self.values[:, self.features.index(column)].astype(float)
        return cast_to_float(self.metadata[find_column(self.metadata, column)]).to_numpy()
