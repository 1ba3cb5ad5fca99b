"""What a normalizer knows about the wells, besides their feature values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class NormalizerContext:
    """The covariates of the rows and columns of the values that a `ContextNormalizer` receives."""

    plates: np.ndarray
    """Each row's plate, as an index from 0. A plate with several ``within`` groups has an index for each."""
    batches: np.ndarray
    """Each row's batch, as an index from 0. A batch can lack reference wells."""
    scale_groups: np.ndarray
    """Each row's ``within`` group, as an index from 0. It is 0 if the groups are too small to scale apart."""
    usable: np.ndarray
    """Mask of the rows that have a profile."""
    cell_counts: np.ndarray
    """Each row's cell count, or NaN if it is unknown."""
    scale_floors: np.ndarray
    """Each feature's minimum scale if most reference wells are equal in it, and otherwise NaN."""

    @classmethod
    def from_plates(cls, plates: np.ndarray, feature_count: int) -> Self:
        """Build a context in which all rows are usable, each plate is a batch, and the rest is unknown.

        Parameters
        ----------
        plates
            Each row's plate index.
        feature_count
            The number of features.

        Returns
        -------
        NormalizerContext
            The context.
        """
        row_count = len(plates)
        return cls(
            plates,
            plates,
            np.zeros(row_count, int),
            np.ones(row_count, bool),
            np.full(row_count, np.nan),
            np.full(feature_count, np.nan),
        )

    def take(
        self, rows: np.ndarray | slice = slice(None), features: np.ndarray | slice = slice(None)
    ) -> Self:
        """Return the context of a subset of the values.

        Parameters
        ----------
        rows, features
            Indices, masks or slices.

        Returns
        -------
        NormalizerContext
            The covariates of those rows and features.
        """
        return replace(
            self,
            plates=self.plates[rows],
            batches=self.batches[rows],
            scale_groups=self.scale_groups[rows],
            usable=self.usable[rows],
            cell_counts=self.cell_counts[rows],
            scale_floors=self.scale_floors[features],
        )
