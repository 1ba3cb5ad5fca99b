"""Assigning the wells of a screen to batches, and to groups that share a scale."""

import re

import numpy as np
import polars as pl

from ..columns import PLATE, WITHIN_GROUP
from .matrices import group_rows
from .selectors import cast_to_text, find_column
from .table import Profiles

BATCH_COLUMN = re.compile(r"metadata_(batch|experiment|run)[ _]?(id|name|number|date)?", re.IGNORECASE)
MIN_GROUP_DEGREES = 5
"""The degrees of freedom that the reference wells of a group need for a scale of their own."""


def find_batches(wells: Profiles, column: str | None) -> np.ndarray:
    """Return each well's batch as an index from 0. Blank values form one batch.

    Without `column`, a column with a standard name is used if it is constant within each plate, which a
    compound's batch is not. Otherwise each plate is a batch.
    """
    if column is None:
        plate_count = wells.metadata[PLATE].n_unique()
        names = filter(BATCH_COLUMN.fullmatch, sorted(wells.metadata.columns, key=str.casefold))
        column = next(
            (name for name in names if wells.metadata.n_unique([PLATE, name]) == plate_count), PLATE
        )
    return _number_labels(wells.metadata[find_column(wells.metadata, column)])


def find_scale_groups(wells: Profiles, reference: np.ndarray) -> np.ndarray:
    """Return each well's ``within`` group as an index from 0, or 0 unless every group can be scaled alone."""
    if WITHIN_GROUP in wells.metadata.columns:
        groups = _number_labels(wells.metadata[WITHIN_GROUP])
        plates = wells.plate_indices[reference]
        rows_by_group = group_rows(groups[reference]).values()
        if all(len(rows) - len(np.unique(plates[rows])) >= MIN_GROUP_DEGREES for rows in rows_by_group):
            return groups
    return np.zeros(len(wells), int)


def _number_labels(labels: pl.Series) -> np.ndarray:
    return (cast_to_text(labels).fill_null("").rank("dense").cast(pl.Int64) - 1).to_numpy()
