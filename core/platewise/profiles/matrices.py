"""Small operations on (rows, features) matrices in which NaN is a missing value."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

BLOCK_VALUES = 2**22


def iterate_blocks(count: int, width: int) -> Iterator[slice]:
    """Split a range into blocks of about four million values, to bound the size of temporary arrays.

    Parameters
    ----------
    count
        Number of items.
    width
        Number of values per item.

    Returns
    -------
    iterator of slice
        Consecutive slices of at least one item. The last one may extend past `count`.
    """
    step = max(1, BLOCK_VALUES // max(1, width))
    return (slice(start, start + step) for start in range(0, count, step))


def group_rows(labels: np.ndarray) -> dict[Any, np.ndarray]:
    """Group row indices by label.

    Parameters
    ----------
    labels
        One label per row.

    Returns
    -------
    dict
        The ascending row indices of each distinct label, with the labels in sorted order.
    """
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    spans = itertools.pairwise([*starts.tolist(), len(order)])
    return {label: order[start:stop] for label, (start, stop) in zip(distinct.tolist(), spans, strict=True)}


def compute_column_quantile(values: np.ndarray, quantile: float = 0.5) -> np.ndarray:
    """Compute a quantile of each column, ignoring NaN.

    This equals ``np.nanquantile(values, quantile, axis=0)``, and is many times faster.

    Parameters
    ----------
    values
        Floats of shape (rows, columns).
    quantile
        From 0 to 1. The default gives the median.

    Returns
    -------
    numpy.ndarray
        One value per column, or NaN for a column without values.
    """
    if not len(values):
        return np.full(values.shape[1], np.nan, values.dtype)
    ordered = np.array(values.T, order="C")
    ordered.sort(axis=1)
    position = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=1) - 1, 0) * quantile
    columns = np.arange(len(ordered))
    low, high = (
        ordered[columns, np.floor(position).astype(int)],
        ordered[columns, np.ceil(position).astype(int)],
    )
    quantiles: np.ndarray = low + (high - low) * (position % 1).astype(values.dtype)
    return quantiles


def compute_column_mean(values: np.ndarray) -> np.ndarray:
    """Compute the mean of each column, ignoring NaN and summing in double precision.

    Parameters
    ----------
    values
        Floats of shape (rows, columns).

    Returns
    -------
    numpy.ndarray
        One value per column in the dtype of `values`, or NaN for a column without values.
    """
    sums, counts = values.sum(axis=0, dtype=float), np.full(values.shape[1], len(values))
    if (has_missing := np.isnan(sums)).any():
        present = ~np.isnan(columns := values[:, has_missing])
        sums[has_missing], counts[has_missing] = (
            columns.sum(axis=0, where=present, dtype=float),
            present.sum(axis=0),
        )
    with np.errstate(invalid="ignore"):
        means: np.ndarray = (sums / counts).astype(values.dtype)
    return means


def compute_principal_axes(values: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Compute the axes through the origin along which the rows have the largest sums of squares.

    Parameters
    ----------
    values
        Floats of shape (rows, columns), without missing values.
    max_count
        The maximum number of axes. Axes whose sum of squares is within rounding error of 0 are omitted.

    Returns
    -------
    squares : numpy.ndarray
        The sum of squares along each axis, descending.
    axes : numpy.ndarray
        Orthonormal rows, of shape (axes, columns).
    """
    is_wide = len(values) < values.shape[1]
    squares, vectors = np.linalg.eigh(values @ values.T if is_wide else values.T @ values)
    leading = np.flatnonzero(squares > 1e-5 * squares.sum() / values.shape[1])[::-1][:max_count]
    squares, axes = squares[leading], vectors[:, leading].T
    return squares, axes @ values / np.sqrt(squares)[:, None] if is_wide else axes


def normalize_rows(values: np.ndarray) -> np.ndarray:
    """Scale rows to unit length, so that their dot products are cosine similarities.

    Parameters
    ----------
    values
        Floats of shape (rows, columns). NaN counts as 0.

    Returns
    -------
    numpy.ndarray
        The scaled rows. A row of zeros is unchanged.
    """
    values = np.nan_to_num(values)
    lengths = np.linalg.norm(values, axis=1, keepdims=True)
    unit_rows: np.ndarray = values / np.where(lengths > 0, lengths, 1)
    return unit_rows


def compute_consensus(values: np.ndarray, groups: Sequence[np.ndarray], *, mean: bool = False) -> np.ndarray:
    """Aggregate groups of rows, ignoring NaN.

    Parameters
    ----------
    values
        Floats of shape (rows, columns).
    groups
        The row indices of each group.
    mean
        Whether to use the mean instead of the median.

    Returns
    -------
    numpy.ndarray
        Shape (groups, columns), with NaN for an empty group.
    """
    reduce = compute_column_mean if mean else compute_column_quantile
    width = values.shape[1]
    result = np.full((len(groups), width), np.nan, values.dtype)
    for size, members in group_rows(np.array([len(rows) for rows in groups])).items():
        for block in iterate_blocks(len(members) if size else 0, size * width):
            stacked = values[np.array([groups[index] for index in members[block]]).T]
            reduced = stacked if size == 1 else reduce(stacked.reshape(size, -1))
            result[members[block]] = reduced.reshape(-1, width)
    return result
