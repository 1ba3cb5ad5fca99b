"""Feature selection."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .correlations import compute_moments, iterate_correlations

BLOCKLIST = (
    "Nuclei_Correlation_Manders_*", "Nuclei_Correlation_RWC_*", "Nuclei_Granularity_1[456]_*",
    "*ExecutionTime_*", "*ModuleError_*", "*Group_Index", "*Group_Number",
)  # fmt: skip
"""The families in pycytominer's list of noisy features, and CellProfiler's bookkeeping columns."""


@dataclass(frozen=True)
class Selection:
    """The result of `select_features`."""

    kept: np.ndarray
    """The column indices of the selected features, ascending."""
    dropped: dict[str, str]
    """The reason why each other feature was dropped, by feature name."""


def select_features(
    values: np.ndarray,
    features: Sequence[str],
    *,
    blocklist: Sequence[str] = BLOCKLIST,
    max_missing: float = 0.05,
    min_variance: float = 1e-6,
    max_correlation: float = 0.9,
    also_in: np.ndarray | None = None,
) -> Selection:
    """Select features by pycytominer's rules, applied in the order of the parameters.

    Parameters
    ----------
    values
        Normalized profiles of shape (rows, features), with NaN for missing values.
    features
        The name of each column.
    blocklist
        Names of features to drop, with shell wildcards. The default has pycytominer's noisy families and
        CellProfiler's bookkeeping columns.
    max_missing
        A feature that is missing in a larger fraction of the rows is dropped.
    min_variance
        A feature whose variance does not exceed this value is dropped.
    max_correlation
        Of two features with a higher Pearson correlation, the one with the larger sum of absolute
        correlations is dropped, or the later one in a tie. With 1, correlations are not computed.
    also_in
        A row mask. If set, a feature must exceed `max_missing` or `max_correlation` within these rows too.

    Returns
    -------
    Selection
        The selected columns, which may be none, and the reason for dropping each of the others.
    """
    missing, _, variance = moments = compute_moments(values)
    is_incomplete = missing > max_missing
    if also_in is not None:
        is_incomplete[is_incomplete] = np.isnan(values[:, is_incomplete][also_in]).mean(axis=0) > max_missing
    dropped, blocked_names = {}, re.compile("|".join(map(fnmatch.translate, blocklist)))
    for index, name in enumerate(features):
        if blocklist and blocked_names.match(name):
            dropped[name] = "blocklist"
        elif is_incomplete[index]:
            dropped[name] = f"missing in {missing[index]:.0%} of the rows"
        elif not variance[index] > min_variance:
            dropped[name] = "constant"
    selected = np.flatnonzero([name not in dropped for name in features])
    if max_correlation < 1 and len(selected) > 1:
        redundant, partners = _find_redundant_columns(values, selected, moments, max_correlation, also_in)
        for index, partner in zip(redundant.tolist(), partners.tolist(), strict=True):
            dropped[features[index]] = f"correlated with {features[partner]}"
        selected = np.setdiff1d(selected, redundant)
    return Selection(selected, dropped)


def _find_redundant_columns(
    values: np.ndarray,
    columns: np.ndarray,
    moments: np.ndarray,
    max_correlation: float,
    also_in: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the redundant `columns`, and for each the most correlated column that makes it redundant."""
    totals, pair_indices, pair_correlations = np.empty(len(columns)), [], []
    for block, correlations in iterate_correlations(values, columns, moments[:, columns]):
        np.fill_diagonal(correlations[:, block], 0)
        indices = np.flatnonzero(correlations > max_correlation)
        pair_indices.append(indices + block.start * len(columns))
        pair_correlations.append(correlations.take(indices))
        totals[block] = np.abs(correlations, out=correlations).sum(axis=1, dtype=float)
    rank = np.argsort(np.argsort(totals.round(9), kind="stable"))
    first, second = np.divmod(np.concatenate(pair_indices), len(columns))
    is_redundant = rank[first] > rank[second]
    if also_in is not None and len(first):
        is_paired = np.zeros(len(columns), bool)
        is_paired[first] = is_paired[second] = True
        subset, positions = values[np.ix_(also_in, columns[is_paired])], is_paired.cumsum() - 1
        blocks = iterate_correlations(subset, np.arange(subset.shape[1]), compute_moments(subset))
        is_confirmed = np.concatenate([correlations > max_correlation for _, correlations in blocks])
        is_redundant &= is_confirmed[positions[first], positions[second]]
    first, second = first[is_redundant], second[is_redundant]
    strengths, maxima = np.concatenate(pair_correlations)[is_redundant].astype(float), np.zeros(len(columns))
    np.maximum.at(maxima, first, strengths)
    is_strongest = strengths >= maxima[first] - 1e-9  # duplicates tie, up to rounding
    redundant, starts = np.unique(first[is_strongest], return_index=True)
    return columns[redundant], columns[second[is_strongest][starts]]
