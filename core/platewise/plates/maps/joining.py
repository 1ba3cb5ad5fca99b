"""Joining plate maps to tables of wells, sites or cells."""

from collections.abc import Iterable, Mapping

import polars as pl

from ... import columns
from ...columns import IN_PLATEMAP, METADATA, PLATE, PLATEMAP_PREFIX, WELL
from ...errors import InputError
from ..wells import get_well_position

_RESERVED_COLUMNS = {name for key, name in vars(columns).items() if key.isupper() and isinstance(name, str)}
_ROW_INDEX = "__row__"


def join_platemap(table: pl.DataFrame, platemap: pl.DataFrame) -> pl.DataFrame:
    """Add the columns of a plate map to a table with a left join.

    Parameters
    ----------
    table
        Wells, sites or cells, with the column ``Metadata_Well``.
    platemap
        A result of `read_platemap`. ``Metadata_Plate`` is a second join key if both tables have it.

    Returns
    -------
    polars.DataFrame
        All rows of `table` in their original order, with the plate map's columns and ``Metadata_InPlateMap``.
        A well that is not in the plate map has nulls. A plate map column whose name is already in `table`, or
        is reserved by platewise, is renamed to ``Metadata_PlateMap_<name>``.

    Raises
    ------
    InputError
        If `platemap` covers several plates and `table` has no ``Metadata_Plate`` column.
    """
    keys = [name for name in (PLATE, WELL) if name in table.columns and name in platemap.columns]
    if platemap.select(keys).is_duplicated().any():
        raise InputError(
            f"The plate map covers several plates, but the table has no {PLATE} column. Add that column, or "
            "select one plate with read_platemap(path, plate=...)."
        )
    renames = {
        name: _add_platemap_prefix(name)
        for name in platemap.columns
        if name not in keys and (name in table.columns or _is_reserved(name))
    }
    marked = platemap.rename(renames).with_columns(pl.lit(True).alias(IN_PLATEMAP))
    joined = table.drop(IN_PLATEMAP, strict=False).join(marked, on=keys, how="left", maintain_order="left")
    return joined.with_columns(pl.col(IN_PLATEMAP).fill_null(False))


def join_platemaps(
    table: pl.DataFrame, platemaps: Mapping[str, pl.DataFrame | None], *, replace: bool = False
) -> pl.DataFrame:
    """Apply `join_platemap` to the rows of each plate in a table.

    Parameters
    ----------
    table
        Wells, sites or cells, with the columns ``Metadata_Plate`` and ``Metadata_Well``.
    platemaps
        The plate map for each plate id. A plate that is absent or maps to None has nulls in the added
        columns.
    replace
        Whether plate map columns replace the columns of the same name in `table`. Columns that are reserved
        by platewise are never replaced.

    Returns
    -------
    polars.DataFrame
        All rows of `table` in their original order, with the columns of all plate maps.
    """
    parts = []
    for (plate,), rows in table.with_row_index(_ROW_INDEX).group_by(PLATE, maintain_order=True):
        if (platemap := platemaps.get(str(plate))) is not None:
            stale = [_add_platemap_prefix(name) if _is_reserved(name) else name for name in platemap.columns]
            rows = join_platemap(rows.drop(stale if replace else [], strict=False), platemap)
        parts.append(rows)
    return pl.concat(parts, how="diagonal_relaxed").sort(_ROW_INDEX).drop(_ROW_INDEX) if parts else table


def find_unmatched_wells(wells: Iterable[str], platemap: pl.DataFrame) -> tuple[list[str], list[str]]:
    """Compare the imaged wells of one plate with its plate map.

    Parameters
    ----------
    wells
        Standard names of the imaged wells, such as ``A01``.
    platemap
        The plate map of that plate.

    Returns
    -------
    tuple[list[str], list[str]]
        The imaged wells that are not in the plate map, and the wells of the plate map that were not imaged.
        Both lists are sorted by row, then by column.
    """
    imaged, mapped = set(wells), set(platemap[WELL])
    return sorted(imaged - mapped, key=get_well_position), sorted(mapped - imaged, key=get_well_position)


def _is_reserved(name: str) -> bool:
    return name in _RESERVED_COLUMNS or name.startswith(columns.QC)


def _add_platemap_prefix(name: str) -> str:
    return name.replace(METADATA, PLATEMAP_PREFIX, 1)
