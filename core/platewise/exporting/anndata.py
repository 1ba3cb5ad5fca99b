"""Writing a table as AnnData whose ``X`` is finite, because scanpy's PCA and neighbors reject NaN."""

import io
import logging
from collections.abc import Buffer, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, override

import numpy as np
import polars as pl

from .._utils.files import atomic_path
from .._utils.text import format_count
from ..columns import select_feature_columns

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

IMPUTED_LAYER = "imputed"
IMPUTED_COUNT = "ImputedFeatures"
OMITTED_ROWS = "omitted_rows"
_ROW_INDEX, _IS_KEPT = "__row__", "__kept__"

type TableParts = Callable[[], Iterable[pl.DataFrame]]
"""Returns the consecutive parts of a table. There is at least one, and all have the same schema."""


@dataclass(frozen=True)
class MissingValues:
    """The changes that made ``X`` finite."""

    omitted_row_count: int
    imputed_value_count: int

    def log(self, name: Path) -> None:
        """Log a warning for each kind of change to the file `name`."""
        if self.omitted_row_count:
            rows = format_count(self.omitted_row_count, "row")
            log.warning("%s omits %s without a profile. See uns[%r].", name, rows, OMITTED_ROWS)
        if self.imputed_value_count:
            values = format_count(self.imputed_value_count, "missing value")
            log.warning("%s has the feature's mean for %s. See layers[%r].", name, values, IMPUTED_LAYER)


def write_anndata(
    read_parts: TableParts, path: Path, *, scores: pl.DataFrame | None = None, min_present: float = 0
) -> MissingValues:
    """Write the features to ``X``, and the other columns and `scores` to ``obs``.

    A row is omitted unless it has more than `min_present` times the values of its part's most complete row.
    The remaining missing values are replaced with the feature's mean. The file records both changes. Only
    ``obs`` and the features of one part are in memory at a time.
    """
    import anndata.io
    import h5py
    import pandas as pd
    from scipy.sparse import csr_matrix

    metadata, features, means, present_counts = _scan_parts(read_parts(), min_present)
    if scores is not None:
        metadata = metadata.hstack(scores.drop(metadata.columns, strict=False))
    obs = _convert_to_pandas(metadata.filter(_IS_KEPT))
    omitted = _convert_to_pandas(metadata.filter(~pl.col(_IS_KEPT)).drop(IMPUTED_COUNT))
    var = pd.DataFrame({"ImputedRows": len(obs) - present_counts}, pd.Index(features, dtype=object))
    skeleton = anndata.AnnData(obs=obs, var=var, uns={OMITTED_ROWS: omitted})
    with (
        atomic_path(path) as temporary_path,
        _DeferredErrorFile(temporary_path, "w+") as stream,
        h5py.File(stream, "w") as file,
    ):
        anndata.io.write_elem(file, "/", skeleton)
        stream.raise_deferred_error()
        matrix = file.create_dataset("X", skeleton.shape, np.float32)
        matrix.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        layers = file.require_group("layers")
        empty = csr_matrix((0, len(features)), dtype=bool)
        anndata.io.write_elem(layers, IMPUTED_LAYER, empty, dataset_kwargs={"indptr_dtype": np.int64})
        imputed, start = anndata.io.sparse_dataset(layers[IMPUTED_LAYER]), 0
        for part in read_parts():
            values = _read_values(part, features)
            values = values[_find_kept_rows(values, min_present)]
            is_missing = ~np.isfinite(values)
            np.copyto(values, means, where=is_missing)
            matrix[start : start + len(values)] = values
            imputed.append(csr_matrix(is_missing))
            start += len(values)
            stream.raise_deferred_error()
    return MissingValues(len(omitted), int(var["ImputedRows"].sum()))


def have_equal_values(old_path: Path, new_path: Path) -> bool:
    """Return whether an earlier export has the values of a new one. It may have NaN, and the omitted rows."""
    import anndata

    old, new = map(anndata.read_h5ad, (old_path, new_path))
    if set(old.obs_names).difference(new.uns[OMITTED_ROWS].index) != set(new.obs_names):
        return False
    old = old[new.obs_names]
    return (
        old.var_names.equals(new.var_names)
        and old.obs.astype(object).equals(new.obs[old.obs.columns].astype(object))
        and np.array_equal(np.where(np.isnan(old.X), new.X, old.X), new.X)
    )


class _DeferredErrorFile(io.FileIO):
    """A file that defers its first write error until it closes. HDF5 crashes the process on such errors."""

    _error: OSError | None = None

    @override
    def write(self, data: Buffer, /) -> int:
        remaining = content = memoryview(data).cast("B")
        try:
            while remaining:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self._error = self._error or error
        return len(content)

    @override
    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return size or 0

    @override
    def __exit__(self, *exception: object) -> None:
        self.close()
        self.raise_deferred_error()

    def raise_deferred_error(self) -> None:
        if self._error:
            raise self._error


def _scan_parts(
    parts: Iterable[pl.DataFrame], min_present: float
) -> tuple[pl.DataFrame, list[str], np.ndarray, np.ndarray]:
    """Return the metadata, the features, and each feature's mean and number of values in the kept rows."""
    metadata, sums, counts = [], np.zeros(1), np.zeros(1, np.int64)
    for part in parts:
        features = select_feature_columns(part.columns)
        values = _read_values(part, features)
        is_present, is_kept = np.isfinite(values), _find_kept_rows(values, min_present)
        flags = pl.DataFrame({IMPUTED_COUNT: len(features) - is_present.sum(axis=1), _IS_KEPT: is_kept})
        metadata.append(part.drop(features).hstack(flags))
        is_present[~is_kept] = False
        sums = sums + values.sum(axis=0, dtype=float, where=is_present)
        counts = counts + is_present.sum(axis=0)
    means = (sums / np.maximum(counts, 1)).astype(np.float32)
    return pl.concat(metadata).with_row_index(_ROW_INDEX), features, means, counts


def _read_values(part: pl.DataFrame, features: list[str]) -> np.ndarray:
    if not features:
        return np.empty((len(part), 0), np.float32)
    with np.errstate(over="ignore"):
        return part[features].to_numpy().astype(np.float32)


def _find_kept_rows(values: np.ndarray, min_present: float) -> np.ndarray:
    counts = np.isfinite(values).sum(axis=1)
    is_kept: np.ndarray = (counts > min_present * counts.max(initial=0)) | (values.shape[1] == 0)
    return is_kept


def _convert_to_pandas(metadata: pl.DataFrame) -> pd.DataFrame:
    """Convert the metadata. The index is the row number in the source table, as text."""
    import pandas as pd

    columns = {
        column.name.replace("/", "_"): _convert_column(column)
        for column in metadata.drop(_ROW_INDEX, _IS_KEPT)
    }
    return pd.DataFrame(columns, pd.Index(metadata[_ROW_INDEX].cast(pl.String).to_numpy(), dtype=object))


def _convert_column(column: pl.Series) -> object:
    """Convert a column to a type that HDF5 can store with its null values."""
    import pandas as pd

    if column.dtype.is_float() or (not column.has_nulls() and column.dtype in (pl.Boolean, pl.Int64)):
        return column.to_numpy()
    if column.dtype.is_integer() or column.dtype == pl.Boolean:
        return pd.array(column.to_list(), dtype="Int64" if column.dtype.is_integer() else "boolean")
    if column.dtype != pl.String:
        column = pl.Series([None if value is None else str(value) for value in column], dtype=pl.String)
    categories = pd.Index(column.drop_nulls().unique().sort().to_list(), dtype=object)
    codes = (column.rank("dense").cast(pl.Int64) - 1).fill_null(-1).to_numpy()
    return pd.Categorical.from_codes(codes, categories)
