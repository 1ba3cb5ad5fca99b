"""Pearson correlations between the columns of a matrix with missing values."""

from collections.abc import Iterator

import numpy as np

from .matrices import compute_column_mean, iterate_blocks

MAX_FLOAT64_VALUES = 2**22
"""Larger tables are correlated in single precision, which is twice as fast and accurate to about 1e-6."""
MAX_STREAMED_ROWS = 128
"""With more rows, one symmetric product is faster than a product for each block of the result."""


def compute_moments(values: np.ndarray) -> np.ndarray:
    """Return each column's fraction of missing values, mean and variance, with the shape (3, columns)."""
    missing, mean, variance = moments = np.empty((3, values.shape[1]))
    for block in iterate_blocks(values.shape[1], len(values)):
        columns = values[:, block]
        missing[block] = np.count_nonzero(np.isnan(columns), axis=0) / len(values)
        mean[block] = center = compute_column_mean(columns)
        residuals = columns - center
        variance[block] = compute_column_mean(np.square(residuals, out=residuals))
    return moments


def iterate_correlations(
    values: np.ndarray, columns: np.ndarray, moments: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the correlation matrix of `columns` in blocks of rows that fit in the CPU cache.

    Each pair is correlated over the rows that have both values. An undefined correlation is 0. `moments` is
    the result of `compute_moments` for `columns`.
    """
    missing, mean, variance = moments
    dtype = np.float32 if values.size > MAX_FLOAT64_VALUES else values.dtype
    incomplete, value_counts = np.flatnonzero(missing), (len(values) * (1 - missing)).round()
    norms = np.sqrt(np.where(variance > 0, variance * value_counts, np.inf))
    is_streamed = len(values) <= MAX_STREAMED_ROWS
    products = np.zeros((0 if is_streamed else len(columns), len(columns)), dtype)
    # Each column's sums over the rows in which an incomplete column is missing.
    excluded_counts, excluded_sums, excluded_squares = np.zeros((3, len(columns), len(incomplete)), dtype)
    for block in iterate_blocks(len(values), 0 if is_streamed else len(columns) // 8):
        scores = np.empty((len(values[block]), len(columns)), dtype)
        for part in iterate_blocks(len(scores), 32 * len(columns)):
            scores[part] = (values[block][part].take(columns, axis=1) - mean) / norms
        if len(incomplete) and (rows := np.isnan(scores[:, incomplete]).any(axis=1)).any():
            is_missing = np.isnan(scores[rows]).astype(dtype)
            np.nan_to_num(scores, copy=False)
            excluded_counts += (1 - is_missing).T @ is_missing[:, incomplete]
            excluded_sums += scores[rows].T @ is_missing[:, incomplete]
            excluded_squares += (scores[rows] ** 2).T @ is_missing[:, incomplete]
        if not is_streamed:
            products += scores.T @ scores

    counts = np.maximum(value_counts[:, None] - excluded_counts, 1).astype(dtype)
    pair_squares = 1 - excluded_squares - excluded_sums**2 / counts
    gains = 1 / np.sqrt(np.where(pair_squares > 16 * np.finfo(dtype).eps, pair_squares, np.inf))
    for block in iterate_blocks(len(columns), 64 * len(columns)):
        correlations = scores[:, block].T @ scores if is_streamed else products[block]
        if len(incomplete):
            positions = slice(*np.searchsorted(incomplete, (block.start, block.stop)))
            indices = incomplete[positions]
            correlations[np.ix_(indices - block.start, incomplete)] -= (
                excluded_sums[indices] * excluded_sums[incomplete, positions].T / counts[indices]
            )
            correlations[:, incomplete] *= gains[block]
            correlations[indices - block.start] *= gains[:, positions].T
        yield block, correlations
