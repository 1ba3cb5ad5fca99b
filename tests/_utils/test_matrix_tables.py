import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from platewise._utils import matrix_tables


@pytest.mark.parametrize("row_count", [0, 1, 4, 30])
@pytest.mark.parametrize("order", ["C", "F"])
def test_converts_matrix_to_columns_with_null_for_nan(monkeypatch, row_count, order):
    monkeypatch.setattr(matrix_tables, "MAX_BLOCK_SIZE", 13)
    matrix = np.random.default_rng(0).random((row_count, 7), np.float32).copy(order)
    matrix[::3, ::2] = np.nan
    names, metadata = list("abcdefg"), pl.DataFrame({"row": np.arange(row_count)})
    expected = metadata.hstack(pl.DataFrame(dict(zip(names, matrix.T, strict=True))).fill_nan(None))
    assert_frame_equal(matrix_tables.build_matrix_table(metadata, matrix, names), expected, check_exact=True)
