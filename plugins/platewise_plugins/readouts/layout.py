"""The positions and roles of a screen's wells, which all read-outs share."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from platewise.profiles import Screen, group_rows


@dataclass(frozen=True)
class Layout:
    """The arrays have one entry per well."""

    plates: np.ndarray
    """The index of the well's plate and group."""
    rows_by_plate: list[np.ndarray]
    positions: np.ndarray
    """The row and the column, from 0."""
    treatments: np.ndarray
    """The index of the well's treatment, or -1."""
    treatment_count: int
    negative: np.ndarray
    positive: np.ndarray
    series: np.ndarray
    """An index that the doses of a series share, or -1."""
    is_high_dose: np.ndarray
    """Whether the well is in the upper half of a dose series."""

    @classmethod
    def from_screen(cls, screen: Screen) -> Self:
        """Return the layout of `screen`."""
        treatments = np.full(len(screen.wells), -1)
        sizes = [len(rows) for rows in screen.members]
        treatments[np.concatenate(screen.members)] = np.repeat(np.arange(len(sizes)), sizes)
        plates = screen.raw.plate_indices
        return cls(
            plates,
            list(group_rows(plates).values()),
            screen.positions - 1,
            treatments,
            len(sizes),
            screen.negative,
            screen.positive,
            screen.substances,
            _find_high_doses(screen),
        )


def get_readout_values(screen: Screen) -> np.ndarray:
    """Return the (wells, read-outs) values, with NaN in failed wells and in controls without cells."""
    is_valid = screen.usable | ((screen.wells["Status"] == "too few cells").to_numpy() & ~screen.negative)
    return np.where(is_valid[:, None], screen.raw.values, np.nan)


def _find_high_doses(screen: Screen) -> np.ndarray:
    """Return a mask of the wells whose dose is above the median dose of their series."""
    if screen.dose_column is None:
        return np.zeros(len(screen.wells), bool)
    wells = pl.DataFrame(
        {"series": screen.substances, "dose": screen.numbers(screen.dose_column)}, nan_to_null=True
    )
    is_high = (pl.col("dose") > pl.col("dose").median().over("series")) & (pl.col("series") >= 0)
    return wells.select(is_high.fill_null(False)).to_series().to_numpy()
