"""Exact medians over groups of rows, in memory that does not grow with the number of rows."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import override

import numpy as np
import polars as pl

from ..matrices import compute_consensus
from .column_names import is_cell_count, split_words
from .numbers import build_mixed_column_error, parse_numbers
from .raw_table import BATCH_VALUES

OFFSET, ROW_COUNT, GROUP = "\0offset", "\0row count", "\0group"
"""The columns of a table of runs. A run is a range of rows in the store that have the same keys."""
ROW_INDICES = "\0row indices"
MAX_MEMORY_BYTES = 2**25
_COUNT = re.compile(r"\b(count|number of)\b")


class RowStore(AbstractContextManager["RowStore"]):
    """The feature values of many rows, in a temporary file once they exceed `MAX_MEMORY_BYTES`."""

    def __init__(self, features: Sequence[str]) -> None:
        self.features = list(features)
        self.text_columns: set[str] = set()
        """The members of `features` that contain text."""
        self._file = tempfile.SpooledTemporaryFile(MAX_MEMORY_BYTES)  # noqa: SIM115
        self._row_count = 0
        self._has_numbers = np.zeros(len(features), bool)
        self._is_binary = np.ones(len(features), bool)

    @override
    def __exit__(self, *details: object) -> None:
        self._file.close()

    def parse_batch(self, batch: pl.DataFrame, name: str, first_row: int) -> np.ndarray:
        """Return the features of a batch of the table `name` as floats."""
        if not self.features:
            return np.empty((len(batch), 0))
        values, text_columns = parse_numbers(
            batch.select(pl.selectors.by_name(self.features)), name, first_row
        )
        is_missing = np.isnan(values)
        self.text_columns.update(text_columns)
        self._has_numbers |= ~is_missing.all(axis=0)
        self._is_binary &= (is_missing | (values == 0) | (values == 1)).all(axis=0)
        for feature, has_numbers in zip(self.features, self._has_numbers, strict=True):
            if has_numbers and feature in self.text_columns:
                raise build_mixed_column_error(name, feature, "text in some rows")
        return values

    def append_runs(self, values: np.ndarray, runs: pl.DataFrame) -> pl.DataFrame:
        """Store the rows that each run lists in `ROW_INDICES`, and return `runs` with their range instead."""
        counts = runs[ROW_INDICES].list.len().cast(pl.Int64)
        offsets = counts.cum_sum() - counts + self._row_count
        rows = runs[ROW_INDICES].explode().drop_nulls().to_numpy()
        self._file.write(np.ascontiguousarray(values[rows]).tobytes())
        self._row_count += len(rows)
        return runs.drop(ROW_INDICES).with_columns(offsets.alias(OFFSET), counts.alias(ROW_COUNT))

    def aggregate_runs(self, runs: pl.DataFrame, group_count: int, *, use_means: bool) -> pl.DataFrame:
        """Return the median of each numeric feature for each `GROUP`, or NaN for a group without runs.

        With `use_means`, counts and 0/1 flags get the mean, because their median hides most changes.
        """
        is_mean = np.array(
            [is_cell_count(name) or bool(_COUNT.search(split_words(name))) for name in self.features], bool
        )
        is_mean = (is_mean | self._is_binary) & use_means
        result = np.full((group_count, len(self.features)), np.nan)
        groups = runs.group_by(GROUP).agg(OFFSET, ROW_COUNT).sort(GROUP)
        sizes = groups[ROW_COUNT].list.sum()
        block_indices = (sizes.cum_sum() * len(self.features) // BATCH_VALUES).alias(ROW_INDICES)
        for block in groups.with_columns(block_indices).partition_by(ROW_INDICES) if self.features else ():
            values = self._read_rows(
                block[OFFSET].explode().to_numpy(), block[ROW_COUNT].explode().to_numpy()
            )
            members = np.split(np.arange(len(values)), block[ROW_COUNT].list.sum().cum_sum().to_numpy()[:-1])
            reduced = compute_consensus(values, members)
            if is_mean.any():
                reduced[:, is_mean] = compute_consensus(values[:, is_mean], members, mean=True)
            result[block[GROUP].to_numpy()] = reduced
        columns = zip(self.features, result.T, strict=True)
        return pl.DataFrame({name: column for name, column in columns if name not in self.text_columns})

    def _read_rows(self, offsets: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the concatenated ranges of rows, with one read for adjacent ranges."""
        row_bytes, data = 8 * len(self.features), bytearray()
        starts = np.flatnonzero(np.r_[True, offsets[1:] != offsets[:-1] + counts[:-1]])
        for offset, count in zip(
            offsets[starts].tolist(), np.add.reduceat(counts, starts).tolist(), strict=True
        ):
            self._file.seek(offset * row_bytes)
            data += self._file.read(count * row_bytes)
        return np.frombuffer(data).reshape(-1, len(self.features))
