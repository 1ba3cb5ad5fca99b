"""Cross-validation folds, and evaluation of classifiers on held-out rows."""

import warnings
from collections.abc import Mapping
from typing import Literal

import numpy as np
import scipy.stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, LinearSVC

import platewise
from platewise.models import deal_folds

from .records import Anova, TukeyTable
from .settings import StageTrainingSettings
from .trees import StageClassifier

MAX_BASELINE_ROWS = 2000
"""The maximum number of training rows of the baseline classifiers. A kernel SVM takes quadratic time."""

type Holdout = Literal["wells", "plates"]


def assign_folds(
    stages: np.ndarray,
    wells: np.ndarray,
    plates: np.ndarray,
    *,
    holdout: Holdout | None,
    fold_count: int,
    seed: int,
) -> tuple[Holdout, np.ndarray]:
    """Return the held-out unit and each row's fold.

    If `holdout` is None, plates are held out if every training set then has every stage, and otherwise wells.
    """
    rng = np.random.default_rng(seed)
    groups_by_unit: dict[Holdout, np.ndarray] = {"plates": plates, "wells": wells}
    for unit, groups in groups_by_unit.items():
        if holdout in (None, unit):
            folds = deal_folds(groups, stages, fold_count, rng)
            if all(len(set(stages[folds != fold])) == stages.max() + 1 for fold in set(folds)):
                return unit, folds
    raise platewise.InputError(
        f"Holding out {holdout or 'wells'} in {fold_count} folds removes all training rows of a stage. "
        + ("Use --set holdout=wells." if holdout == "plates" else "Add wells, or increase --set folds=N.")
    )


def evaluate_classifiers(
    settings: StageTrainingSettings,
    values: np.ndarray,
    stages: np.ndarray,
    train_rows: np.ndarray,
    test_rows: np.ndarray,
) -> tuple[np.ndarray, dict[str, float]]:
    """Return the boosted trees' probabilities for `test_rows`, and the accuracy of all six classifiers."""
    seed = settings.seed
    classifier = StageClassifier.from_data(
        values[train_rows], stages[train_rows], is_ordinal=settings.is_ordinal, seed=seed
    )
    probabilities = classifier.predict_probabilities(values[test_rows])
    # The classifier names are stored keys of the validation record.
    accuracies = {"Histogram boosting": float(np.mean(probabilities.argmax(axis=1) == stages[test_rows]))}
    baselines = {
        "Nearest neighbours": KNeighborsClassifier(min(5, len(train_rows))),
        "Linear SVM": LinearSVC(random_state=seed),
        "Stochastic gradient descent": SGDClassifier(random_state=seed),
        "RBF SVM": SVC(),
        "Random forest": RandomForestClassifier(random_state=seed),
    }
    train_rows = np.random.default_rng(seed).permutation(train_rows)[:MAX_BASELINE_ROWS]
    imputed = np.nan_to_num(values)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for name, baseline in baselines.items():
            baseline.fit(imputed[train_rows], stages[train_rows])
            accuracies[name] = baseline.score(imputed[test_rows], stages[test_rows])
    return probabilities, accuracies


def compute_spearman(first: np.ndarray, second: np.ndarray) -> float:
    """Return Spearman's correlation, or NaN if either array is constant."""
    return scipy.stats.spearmanr(first, second).statistic if np.ptp(first) and np.ptp(second) else np.nan


def compare_groups(scores: Mapping[str, np.ndarray]) -> Anova:
    """Return a one-way ANOVA and Tukey's test, with 95% intervals, of the groups with two or more wells.

    The result is empty if there are fewer than two such groups, or if each of them is constant.
    """
    names = [name for name, group in scores.items() if len(group) > 1]
    groups = [scores[name] for name in names]
    if len(groups) < 2 or not any(np.ptp(group) for group in groups):
        return Anova()
    anova, tukey = scipy.stats.f_oneway(*groups), scipy.stats.tukey_hsd(*groups)
    interval = tukey.confidence_interval()
    first, second = np.triu_indices(len(groups), 1)
    pairs = TukeyTable(
        Condition=[names[i] for i in second],
        Against=[names[i] for i in first],
        Difference=tukey.statistic[second, first].tolist(),
        Low=interval.low[second, first].tolist(),
        High=interval.high[second, first].tolist(),
        p=tukey.pvalue[second, first].tolist(),
    )
    return Anova(F=anova.statistic, p=anova.pvalue, tukey=pairs)
