"""Reading the inputs of a model as single cells, from run results and from tables."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import polars as pl

from ..._utils.tables import translate_table_errors
from ...columns import PLATE, TRACK, USED, WELL, select_feature_columns
from ...errors import InputError, SettingError
from ...plates import join_platemap, parse_well, read_platemap
from ...profiles import cast_to_float, cast_to_text, find_column, get_platemap_mask, open_table
from ...profiles.acquisitions import get_barcode
from ...results.directories import PlateDirectory
from ...results.reader import PlateResults, find_results
from ..model import Inputs
from ..nn.settings import TrainingSettings
from .holdout import held_out_wells

log = logging.getLogger(__name__)

type ColumnLocator = Callable[[Path, list[str]], tuple[list[str], np.ndarray | float]]
"""Takes a table's path and column names. Returns the columns to read, and factors to the model's units."""

SOURCE = "Metadata_Source"
_WELL_LEVEL_COLUMNS = r"^Metadata_(Time|CellCount|TotalCellCount|SiteCount|UsableSiteCount|UsableArea)$"


@dataclass(frozen=True)
class Cells:
    """Single-cell data with one row per cell, as returned by `read_cells`."""

    table: pl.DataFrame
    """All columns of an input table. For a run: the metadata, the plate map and the columns of `values`."""
    values: np.ndarray
    """The model's features, of shape (cells, features). A missing value is NaN."""
    columns: tuple[str, ...] | None
    """The feature names, or None if a ``locate`` function selected the columns."""
    plates: dict[str, PlateResults]
    """The results of each input that is a run, by plate id."""

    def select_existing_columns(self, *names: str) -> list[str]:
        """Return the names that are columns of `table`.

        Parameters
        ----------
        *names
            Exact column names.

        Returns
        -------
        list[str]
            The existing names, in argument order.
        """
        return [name for name in names if name in self.table.columns]

    @property
    def is_usable(self) -> np.ndarray:
        """A mask of the cells that have no missing value and passed quality control."""
        mask: np.ndarray = ~np.isnan(self.values).any(axis=1)
        if USED in self.table.columns:
            mask &= ~cast_to_text(self.table[USED]).str.to_lowercase().eq_missing("false").to_numpy()
        return mask

    def select_usable_cells(self) -> Cells:
        """Select the cells that have no missing value and passed quality control.

        Returns
        -------
        Cells
            At least one cell.

        Raises
        ------
        InputError
            If no cell is usable.
        """
        if not (mask := self.is_usable).any():
            raise InputError(
                "No cell both has a value in all of the model's columns and passed quality control. "
                "Check the input."
            )
        return self.select_cells(mask)

    def drop_constant_columns(self) -> Cells:
        """Drop the features that are constant, or missing in at least half of the cells, with a warning.

        Returns
        -------
        Cells
            The same cells, with fewer `values` and `columns`.

        Raises
        ------
        InputError
            If no feature remains.
        """
        is_variable = np.fmax.reduce(self.values) > np.fmin.reduce(self.values)
        is_selected, names = is_variable & (np.isnan(self.values).mean(axis=0) < 0.5), np.array(self.columns)
        if not is_selected.any():
            raise InputError(
                f"None of the selected columns, such as {names[0]}, contains numbers that vary. "
                "Set columns to other features."
            )
        if not is_selected.all():
            log.warning("Dropping constant or mostly empty columns: %s", ", ".join(names[~is_selected]))
        return Cells(self.table, self.values[:, is_selected], tuple(names[is_selected].tolist()), self.plates)

    def select_cells(self, mask: np.ndarray) -> Cells:
        """Select cells.

        Parameters
        ----------
        mask
            One boolean for each cell.

        Returns
        -------
        Cells
            The cells for which `mask` is true.
        """
        return Cells(self.table.filter(mask), self.values[mask], self.columns, self.plates)

    def get_labels(self, name: str) -> pl.Series:
        """Return a column as class labels.

        Parameters
        ----------
        name
            Column name. Letter case and the ``Metadata_`` prefix are optional.

        Returns
        -------
        pl.Series
            Strings, with integral numbers normalized so that ``3.0`` becomes ``3``. The label is null for a
            blank value, and for a well that is not in the plate map.

        Raises
        ------
        SettingError
            If the column does not exist.
        """
        column = self.table[name if name in self.table.columns else find_column(self.table, name)]
        text = cast_to_text(column).str.replace(r"^(-?\d+)\.0+$", "$1")
        return text.set(pl.Series(~get_platemap_mask(self.table)), None)

    def compute_group_indices(self, *keys: str) -> np.ndarray:
        """Return a group index for each cell.

        Parameters
        ----------
        *keys
            Columns to group by. Columns that do not exist are ignored.

        Returns
        -------
        np.ndarray
            Consecutive integers from 0. Cells from different input tables are never in the same group.
        """
        expressions = [*map(pl.col, self.select_existing_columns(SOURCE, *keys))] or [pl.lit(0)]
        ranks = self.table.with_columns(pl.struct(expressions).rank("dense").alias("\0"))["\0"]
        indices: np.ndarray = ranks.to_numpy().astype(int) - 1
        return indices

    def select_held_out_cells(self, holdout: float, wells: tuple[str, ...] | None) -> tuple[np.ndarray, str]:
        """Select the validation cells.

        The split is by well. If there is only one well, it is by track, or by cell if there are no tracks.

        Parameters
        ----------
        holdout
            Fraction of the wells, tracks or cells to hold out.
        wells
            Wells to hold out instead of that fraction, or None.

        Returns
        -------
        tuple[np.ndarray, str]
            A mask of the held-out cells, and the unit of the split: ``"wells"``, ``"tracks"`` or ``"cells"``.

        Raises
        ------
        SettingError
            If `wells` includes an unknown well or every well, or the input has only one well.
        """
        well_indices = self.compute_group_indices(PLATE, WELL)
        if WELL in self.table.columns and well_indices.max() > 0:
            first_rows = self.table[np.unique(well_indices, return_index=True)[1]].iter_rows(named=True)
            keys = [(str(row.get(PLATE) or row.get(SOURCE)), str(row[WELL])) for row in first_rows]
            held_out_keys = held_out_wells(keys, TrainingSettings(holdout=holdout, holdout_wells=wells))
            return np.array([key in held_out_keys for key in keys])[well_indices], "wells"
        if wells:
            raise SettingError(
                f"holdout_wells={','.join(wells)} needs more than one well in the column {WELL}. "
                "Set holdout instead."
            )
        has_tracks = TRACK in self.table.columns
        unit_indices = self.compute_group_indices(PLATE, TRACK) if has_tracks else np.arange(len(self.values))
        unit_count = unit_indices.max() + 1
        is_held_out = np.random.default_rng(0).permutation(unit_count) < int(holdout * unit_count)
        return is_held_out[unit_indices], "tracks" if has_tracks else "cells"


def read_cells(
    inputs: Inputs,
    columns: Sequence[str] | None,
    *,
    patterns: bool = False,
    locate: ColumnLocator | None = None,
) -> Cells:
    """Read and concatenate the single-cell tables of the inputs.

    Parameters
    ----------
    inputs
        Run directories, and Parquet, CSV or TSV tables with one row per cell.
    columns
        Feature columns to read, in any letter case. If None, `locate` is required.
    patterns
        Whether `columns` are shell-style patterns. They are expanded against the features of the first table.
    locate
        Function that selects the columns of each table if `columns` is None. It takes the table's path and
        column names. It returns the columns to read, and the factors that convert them to the model's units.

    Returns
    -------
    Cells
        All cells in input order, including those that failed quality control.

    Raises
    ------
    InputError
        If an input is repeated or unreadable, lacks a column or has a malformed number, or there is no cell.
    SettingError
        If a pattern matches no feature.
    """
    tables, matrices, plates = [], [], dict[str, PlateResults]()
    for path, well_metadata in _iterate_cell_files(inputs, plates):
        is_run = well_metadata is not None
        with translate_table_errors(path):
            scan = open_table(path)
            schema = scan.collect_schema()
            if patterns and columns:
                columns, patterns = _expand_patterns(columns, schema.names(), path), False
            if locate and not columns:
                names, factors = locate(path, schema.names())
            else:
                names, factors = _resolve_column_names(columns, schema.names(), path), 1
            if is_run:
                scan = scan.select(pl.selectors.starts_with("Metadata_") | pl.selectors.by_name(names))
            elif all(dtype == pl.String for dtype in schema.dtypes()):
                scan = scan.filter(pl.any_horizontal(pl.col(pl.String).str.strip_chars() != ""))  # blank rows
            table = scan.collect()
        matrices.append(_parse_numbers(table.select(pl.selectors.by_name(names)), path) * factors)
        if well_metadata is not None:
            table = table.join(well_metadata, WELL, "left", maintain_order="left")
        elif inputs.platemap:
            table = _join_platemap_file(table, inputs.platemap, inputs.recipe.choices.well_column, path)
        if not is_run and len(inputs.paths) > 1:
            table = table.with_columns(pl.lit(str(path)).alias(SOURCE))
        tables.append(table)
    if not sum(map(len, tables)):
        raise InputError(f"{inputs.paths[0]} contains no cells. Use a table with one row per cell.")
    table = pl.concat(tables, how="diagonal_relaxed")
    return Cells(table, np.vstack(matrices), tuple(columns) if columns else None, plates)


def match_column_names(schema: Sequence[str], names: Sequence[str]) -> list[str]:
    """Look up column names, ignoring letter case and whitespace around the table's names.

    Parameters
    ----------
    schema
        Column names of a table.
    names
        Names to look up. An exact match takes precedence.

    Returns
    -------
    list[str]
        The table's spelling of each name, or an empty string for a name that is missing.
    """
    spellings = {name.strip().casefold(): name for name in schema} | {name: name for name in schema}
    return [spellings.get(name) or spellings.get(name.casefold(), "") for name in names]


def _iterate_cell_files(
    inputs: Inputs, plates: dict[str, PlateResults]
) -> Iterator[tuple[Path, pl.DataFrame | None]]:
    """Yield each cell table's path, with the well metadata if it is from a run. Add the runs to `plates`."""
    paths = [Path(path) for path in inputs.paths]
    resolved_paths = [path.resolve() for path in paths]
    if duplicates := [path for path in resolved_paths if resolved_paths.count(path) > 1]:
        raise InputError(f"The input {duplicates[0]} is specified twice. Remove the duplicate.")
    for path in paths:
        if not path.is_dir():
            yield path, None
            continue
        for results in find_results(path):
            if plates.setdefault(results.id, results) is not results:
                raise InputError(f"The plate {results.id} is in two inputs. Remove one of them.")
            wells = results.wells().select("^Metadata_.*$").drop(_WELL_LEVEL_COLUMNS)
            if inputs.platemap:
                platemap = read_platemap(
                    inputs.platemap, plate=get_barcode(results), well_column=inputs.recipe.choices.well_column
                )
                wells = join_platemap(wells[PLATE, WELL], platemap)
            for well in wells[WELL]:
                if (cells_path := PlateDirectory(results.folder).get_cells_path(well)).exists():
                    yield cells_path, wells.drop(PLATE)


def _join_platemap_file(
    table: pl.DataFrame, platemap: Path, well_column: str | None, path: Path
) -> pl.DataFrame:
    if WELL not in table.columns:
        raise InputError(
            f"{path} has no column {WELL} to join the plate map on. Add the column, or omit --platemap."
        )
    wells = cast_to_text(table[WELL])
    wells = wells.replace({well: parse_well(well) for well in wells.drop_nulls().unique()})
    return join_platemap(table.with_columns(wells), read_platemap(platemap, well_column=well_column))


def _expand_patterns(patterns: Sequence[str], schema: list[str], path: Path) -> list[str]:
    features, names = select_feature_columns(schema), []
    for pattern in patterns:
        if not (matches := [name for name in features if name == pattern or fnmatchcase(name, pattern)]):
            raise SettingError(
                f"{path} has no feature that matches {pattern!r}; position and metadata columns are not "
                f"features. Its features include {', '.join(features[:12])}."
            )
        names += matches
    return list(dict.fromkeys(names))


def _resolve_column_names(columns: Sequence[str] | None, schema: list[str], path: Path) -> list[str]:
    assert columns, "read_cells requires `columns` or `locate`"
    if "" in (names := match_column_names(schema, columns)):
        raise InputError(
            f"{path} has no column {columns[names.index('')]}. Use an input that has the columns that the "
            "model was trained on."
        )
    return names


def _parse_numbers(table: pl.DataFrame, path: Path) -> np.ndarray:
    """Convert `table` to floats. Unparsable text with a digit is an error, and other text is NaN."""
    numbers = pl.DataFrame([cast_to_float(column) for column in table])
    for column, parsed in zip(table, numbers, strict=True):
        if column.dtype != pl.String:
            continue
        if (is_malformed := parsed.is_null() & column.str.contains(r"^[^#]*\d")).any():
            row = is_malformed.arg_true()[0]
            raise InputError(
                f"{path} has {column[row]!r} in data row {row + 1} of {column.name}, which is not a number. "
                "Correct the value."
            )
    return numbers.to_numpy()
