"""Reading and grouping of the single-cell tables that the models take as input."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from platewise import InputError
from platewise.models import Cells, Inputs, match_column_names, read_cells

from .._shared.morphometry import (
    COLUMN_FAMILY,
    MEASURES,
    PUBLISHED_PIXEL_SIZE,
    compute_unit_factors,
    list_measure_columns,
)

log = logging.getLogger(__name__)

PLATE, WELL, SITE, TIME, TRACK = (f"Metadata_{key}" for key in ("Plate", "Well", "Site", "Time", "Track"))


def read_shapes(
    inputs: Inputs, columns: Sequence[str] | None, compartment: str, *, patterns: bool = False
) -> Cells:
    """Read `columns` with `read_cells`. If None, read the 13 measures of `compartment`, in micrometers."""
    pixel_size = inputs.recipe.choices.pixel_size

    def locate_measures(path: Path, schema: list[str]) -> tuple[list[str], np.ndarray | float]:
        naming_schemes = list_measure_columns(compartment), MEASURES
        expected = min(naming_schemes, key=lambda names: match_column_names(schema, names).count(""))
        if "" in (matches := match_column_names(schema, expected)):
            raise InputError(
                f"{path} has no column {expected[matches.index('')]}. Run with --set "
                f"featurizers=defaults,morphometry, or pass a table with the columns {', '.join(MEASURES)}."
            )
        if expected is not MEASURES:
            return matches, 1.0
        if not pixel_size:
            log.info(
                "%s: measures without %s_ in their names are read as pixels of %.4g um, as in the paper's "
                "tables. For another unit, set pixel_size.",
                path,
                COLUMN_FAMILY,
                PUBLISHED_PIXEL_SIZE,
            )
        return matches, compute_unit_factors(pixel_size or PUBLISHED_PIXEL_SIZE)

    return read_cells(inputs, columns, patterns=patterns, locate=locate_measures)


def group_by_treatment(cells: Cells, column: str | None) -> tuple[list[str], np.ndarray]:
    """Return the sorted treatment names, and each cell's index in them.

    If `column` is None, use Compound or Treatment. If neither exists, all cells form one group.
    """
    if column is None:
        names = {name.casefold().removeprefix("metadata_"): name for name in cells.table.columns}
        column = names.get("compound") or names.get("treatment")
    labels = (
        cells.get_labels(column).fill_null("(none)")
        if column
        else pl.repeat("All cells", len(cells.values), eager=True)
    )
    return labels.unique().sort().to_list(), labels.rank("dense").to_numpy().astype(int) - 1
