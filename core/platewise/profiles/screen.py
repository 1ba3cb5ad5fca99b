"""The input of a scorer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from .._utils.text import format_truncated_list
from ..columns import PLATE, WELL
from .layout import get_positions, index_substances, select_usable_members, spread_to_wells
from .matrices import compute_consensus
from .normalization import Normalization
from .table import Profiles


@dataclass(frozen=True)
class Screen:
    """The wells, roles and profiles of a screen. Masks and row indices refer to the rows of `wells`."""

    wells: pl.DataFrame
    """One row per well: its metadata, ``Role``, ``Treatment``, ``Status`` and earlier scorers' columns."""
    treatments: pl.DataFrame
    """One row per treatment and dose: the metadata that its wells share, ``Treatment``, ``Role``,
    ``Status``, ``Wells``, ``ScoredWells`` and earlier scorers' columns.
    """
    plates: pl.DataFrame
    """One row per plate, sorted by name: ``Metadata_Plate``, well counts and earlier scorers' columns."""

    raw: Profiles
    """All features, as they were read."""
    normalized: Profiles
    """The selected features, as in ``normalized.parquet``. To compare wells with controls, use `folds`."""
    consensus: np.ndarray
    """Shape (treatments, selected features), with NaN for a treatment that is not scored."""
    unsphered: Normalization
    """The fit on all controls, without capping or sphering. Its unit is the normalizer's scale."""
    folds: tuple[Normalization, ...]
    """Fits that each hold out some controls, which are then comparable with inactive treatments."""

    usable: np.ndarray
    """Mask of the wells that have a profile."""
    negative: np.ndarray
    """Mask of the negative controls."""
    positive: np.ndarray
    """Mask of the positive controls."""
    members: list[np.ndarray]
    """The row indices of each treatment's wells."""
    cell_counts: np.ndarray | None
    """Each well's cell count, or None if the profiles have no count column."""
    treatment_columns: tuple[str, ...]
    """The columns that identify a row of `treatments`, including the dose."""
    dose_column: str | None
    """The full name of the dose column, if there is one."""
    position_variances: np.ndarray | None = None
    """The error variance of each well's position correction, relative to the noise of a well.

    It is 0 for a well that was not corrected. The array is None with ``profiles.position_effects=false``.
    """

    @cached_property
    def positions(self) -> np.ndarray:
        """Each well's row and column on its plate, numbered from 1, with the shape (wells, 2)."""
        return get_positions(self.wells)

    @cached_property
    def substances(self) -> np.ndarray:
        """An index for each well, which the doses of a series share. Without a treatment, it is -1."""
        indices = index_substances(self.treatments, self.treatment_columns, self.dose_column)
        return spread_to_wells(indices, self.members, len(self.wells), -1)

    def replicates(self) -> list[np.ndarray]:
        """Return the row indices of each treatment's usable wells.

        Returns
        -------
        list of numpy.ndarray
            One array per row of `treatments`. It is empty if the treatment has no usable well.
        """
        return select_usable_members(self.members, self.usable)

    def numbers(self, name: str) -> np.ndarray:
        """Return each well's value in one column.

        Parameters
        ----------
        name
            An earlier scorer's column, a raw feature or a metadata column.

        Returns
        -------
        numpy.ndarray
            One float per well, with NaN for a missing or non-numeric value.

        Raises
        ------
        SettingError
            If there is no such column.
        """
        if name in self.wells.columns and self.wells[name].dtype.is_numeric():
            return self.wells[name].cast(pl.Float64).to_numpy()
        return self.raw.numbers(name)

    def by_treatment(self, values: np.ndarray) -> np.ndarray:
        """Aggregate well values into the median of each treatment, ignoring NaN.

        Parameters
        ----------
        values
            One value per well.

        Returns
        -------
        numpy.ndarray
            One value per row of `treatments`. It is NaN if all of the treatment's values are.
        """
        return compute_consensus(values.astype(float)[:, None], self.members)[:, 0]

    def name_wells(self, rows: np.ndarray) -> str:
        """Format a list of wells for a message.

        Parameters
        ----------
        rows
            Row indices into `wells`.

        Returns
        -------
        str
            The first eight wells and the number of others, such as ``P1 A01, P1 B02 and 12 more``.
        """
        return format_truncated_list(
            [" ".join(key) for key in self.wells.select(PLATE, WELL)[rows].iter_rows()]
        )
