"""Describing how a plate map is read, for ``platewise inspect``."""

from pathlib import Path
from typing import Any

from ...columns import PLATE, WELL
from ..wells import get_well_position
from .reading import read_text_platemap
from .values import infer_column_types


def describe_platemap(path: str | Path, *, well_column: str | None = None) -> dict[str, Any]:
    """Describe what `read_platemap` understands of a file.

    Parameters
    ----------
    path
        A file in any layout that `read_platemap` accepts.
    well_column
        The header of the column with the well names. If None, the column is found by its standard name.

    Returns
    -------
    dict[str, Any]
        A JSON-serializable dictionary with these keys:

        - ``layout``: ``long table``, ``transfer list``, ``Echo report``, ``D300e report``, ``grids``,
          ``transposed grids``, ``unlabeled grids`` or ``barcode table``.
        - ``well_column``: the header that the wells are read from, several headers joined by commas (such as
          ``Row, Column``), or None for grids.
        - ``plates``: the plate ids. The list is empty if the map applies to any plate.
        - ``wells``: the wells of any plate, sorted by row and column.
        - ``columns``: the distinct non-null values of each other column, in order of first occurrence.
        - ``ignored``: a phrase for each part of the file that is not in the table, such as titles, other
          sheets and failed transfers.

    Raises
    ------
    InputError
        If the file contains no valid plate map.
    """
    platemap = read_text_platemap(Path(path), None, well_column)
    values = {
        column.name: column.drop_nulls().unique(maintain_order=True).to_list()
        for column in infer_column_types(platemap.table)
    }
    return {
        "layout": platemap.layout,
        "well_column": ", ".join(dict.fromkeys(platemap.well_columns)) or None,
        "plates": values.pop(PLATE, []),
        "wells": sorted(values.pop(WELL), key=get_well_position),
        "columns": values,
        "ignored": list(platemap.ignored),
    }
