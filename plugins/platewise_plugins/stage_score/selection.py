"""Feature selection. Rows are scaled profiles without missing values, and stages count from 0."""

from dataclasses import dataclass

import numpy as np
import scipy.stats

import platewise

from .trees import StageClassifier, compute_stage_statistics

MAX_CANDIDATES = 300
"""The maximum number of features of the preliminary classifier, whose training time is linear in it."""
MAX_PERMUTED_FEATURES = 60
"""The number of features with the highest gain whose permutation importance is computed."""
MAX_PERMUTED_ROWS = 400
PERMUTATION_COUNT = 5
MAX_PEARSON = 0.9


@dataclass(frozen=True)
class Selection:
    """The selected columns, in order of decreasing importance."""

    columns: np.ndarray
    importance: np.ndarray
    """(columns, permutations): the increase in the preliminary classifier's log loss after a shuffle."""


def select_columns(
    values: np.ndarray,
    stages: np.ndarray,
    *,
    max_count: int,
    max_spearman: float,
    is_ordinal: bool,
    seed: int,
) -> Selection:
    """Select up to `max_count` columns by permutation importance, with no correlation above `max_spearman`.

    If `is_ordinal`, correlations are computed within the stages. Across stages all informative features
    correlate, so pruning would leave only uninformative ones.
    """
    shortlist_size = -(-max_count * 5 // 3)  # the paper prunes its best 25 features to 15
    informative = _find_informative_columns(values, stages, min_count=shortlist_size)
    residuals, degrees_of_freedom = values[:, informative], None
    if is_ordinal:
        residuals = residuals - compute_stage_statistics(residuals, stages)[0][stages]
        degrees_of_freedom = len(values) - stages.max() - 1
    uncorrelated = _find_uncorrelated_columns(residuals, MAX_PEARSON, degrees_of_freedom)[:MAX_CANDIDATES]
    candidates = informative[uncorrelated]

    candidate_values = values[:, candidates]
    classifier = StageClassifier.from_data(candidate_values, stages, is_ordinal=is_ordinal, seed=seed)
    gains = classifier.get_gains(len(candidates))
    permuted_count = np.clip(np.count_nonzero(gains), 1, max(MAX_PERMUTED_FEATURES, 2 * max_count))
    permuted = np.argsort(-gains, kind="stable")[:permuted_count]
    importance = _compute_permutation_importance(
        classifier, candidate_values, stages, permuted, np.random.default_rng(seed)
    )
    shortlist = np.argsort(-importance.mean(axis=1), kind="stable")[:shortlist_size]
    ranks = scipy.stats.rankdata(residuals[:, uncorrelated[permuted[shortlist]]], axis=0)
    selected = shortlist[_find_uncorrelated_columns(ranks, max_spearman, degrees_of_freedom)][:max_count]
    return Selection(candidates[permuted[selected]], importance[selected])


def _find_informative_columns(values: np.ndarray, stages: np.ndarray, *, min_count: int) -> np.ndarray:
    """Return the columns that trend with the stage or differ between stages, by ascending p-value."""
    varying = np.flatnonzero(np.ptp(values, axis=0))
    if not len(varying):
        raise platewise.InputError(
            "No feature varies between the training profiles. Check that the input contains measurements."
        )
    centered = values[:, varying] - values[:, varying].mean(axis=0)
    total_squares = np.einsum("ij,ij->j", centered, centered, dtype=np.float64)
    row_count, counts = len(stages), np.bincount(stages)
    centered_stages = (stages - stages.mean()).astype(centered.dtype)
    trend_r2 = (centered_stages @ centered) ** 2 / (centered_stages @ centered_stages) / total_squares
    stage_sums = np.eye(len(counts), dtype=centered.dtype)[stages].T @ centered
    stage_r2 = (1 / counts) @ stage_sums**2 / total_squares
    # Under the null hypothesis, the explained fraction of the variance has a beta distribution.
    p_trend = scipy.stats.beta.sf(trend_r2, 0.5, max(row_count - 2, 1) / 2)
    p_stage = scipy.stats.beta.sf(stage_r2, (len(counts) - 1) / 2, (row_count - len(counts)) / 2)
    p = np.minimum(1, 2 * np.fmin(p_trend, p_stage))
    # With thousands of features and a few dozen wells, trees would select many by chance. Beyond min_count,
    # a column must therefore pass a false discovery rate of 5%, and there are no more columns than rows.
    significant_count = np.sum(scipy.stats.false_discovery_control(p) <= 0.05)
    count = max(min(significant_count, row_count, 3 * MAX_CANDIDATES), min_count)
    return varying[np.lexsort((-stage_r2, p))[:count]]


def _find_uncorrelated_columns(
    values: np.ndarray, max_correlation: float, degrees_of_freedom: int | None
) -> np.ndarray:
    """Greedily select the columns whose correlation with each one selected earlier is within the limit."""
    if degrees_of_freedom is not None and max_correlation < 1:  # allow two standard errors
        max_correlation = np.tanh(np.arctanh(max_correlation) + 2 / np.sqrt(max(degrees_of_freedom - 2, 1)))
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant column gives NaN: uncorrelated
        is_correlated = np.abs(np.atleast_2d(np.corrcoef(values, rowvar=False))) > max_correlation
    selected: list[int] = []
    for column in range(values.shape[1]):
        if not is_correlated[column, selected].any():
            selected.append(column)
    return np.array(selected)


def _compute_permutation_importance(
    classifier: StageClassifier,
    values: np.ndarray,
    stages: np.ndarray,
    columns: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    # The paper uses accuracy, but one shuffled column rarely changes the accuracy on the training rows.
    rows = np.tile(rng.permutation(len(values))[:MAX_PERMUTED_ROWS], PERMUTATION_COUNT)
    copies = values[rows]

    def compute_log_losses() -> np.ndarray:
        likelihoods = classifier.predict_probabilities(copies)[np.arange(len(rows)), stages[rows]]
        losses: np.ndarray = -np.log(likelihoods).reshape(PERMUTATION_COUNT, -1).mean(axis=1)
        return losses

    baseline = compute_log_losses()
    increases = []
    for column in columns:
        copies[:, column] = rng.permuted(copies[:, column].reshape(PERMUTATION_COUNT, -1), axis=1).ravel()
        increases.append(compute_log_losses() - baseline)
        copies[:, column] = values[rows, column]
    return np.array(increases)
