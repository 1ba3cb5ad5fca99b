"""Training of the phenotype classifier."""

from itertools import combinations
from typing import TypedDict

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.svm import SVC

from platewise import InputError, build_unknown_choice_error
from platewise.models import Inputs, Trained

from .._shared.motion import IN_TRANSITION
from .cells import PLATE, TRACK, WELL, read_shapes
from .classifier import Classifier, append_ratios
from .settings import DEFAULT_CONFIDENCE, ClassifierSettings

MIN_CELLS_PER_CLASS = 10
MAX_CLASSES = 20
FOLD_COUNT = 5


class ClassifierMetrics(TypedDict):
    """The validation results on held-out cells."""

    accuracy: float
    in_transition: float
    confident_accuracy: float | None
    confusion: list[list[int]]


def train_classifier(settings: ClassifierSettings, inputs: Inputs) -> Trained:
    """Fit one-vs-one SVMs, and a logistic regression on their out-of-fold decision values."""
    cells = read_shapes(inputs, settings.columns, settings.compartment, patterns=True)
    cells = (cells.drop_constant_columns() if cells.columns else cells).select_usable_cells()
    labels = cells.get_labels(settings.label)
    if labels.name in (cells.columns or ()):
        raise InputError(
            f"The label column {labels.name} is also one of the feature columns. Remove it from columns."
        )
    for value in settings.names or ():
        if value not in labels:
            raise build_unknown_choice_error(
                f"{settings.label} value", value, labels.drop_nulls().unique().head(MAX_CLASSES)
            )
    features = cells.values if cells.columns else append_ratios(cells.values)
    is_complete = labels.is_not_null().to_numpy() & np.isfinite(features).all(axis=1)
    cells, features = cells.select_cells(is_complete), features[is_complete]
    labels = labels.filter(is_complete).replace(settings.names or {})
    classes = labels.unique().sort().to_list()
    if not 2 <= len(classes) <= MAX_CLASSES or IN_TRANSITION in classes:
        raise InputError(
            f"The label column {settings.label} has {len(classes)} classes ({', '.join(classes[:6])}). Set "
            f"label to a column with 2 to {MAX_CLASSES} classes, none of which is named {IN_TRANSITION}."
        )
    targets = labels.cast(pl.Enum(classes)).to_physical().to_numpy().astype(int)
    is_held_out, holdout_unit = cells.select_held_out_cells(settings.holdout, settings.holdout_wells)
    training_rows = _sample_balanced_rows(targets, ~is_held_out, settings)
    counts = np.bincount(targets[training_rows], minlength=len(classes))
    if counts.min() < MIN_CELLS_PER_CLASS:
        raise InputError(
            f"The class {classes[counts.argmin()]!r} has {counts.min()} training cells, but at least "
            f"{MIN_CELLS_PER_CLASS} are required. Add cells, merge it with another class by setting names, "
            f"or hold out fewer {holdout_unit}."
        )

    # The frames of one track are near duplicates. Split across folds, they would cause overconfidence.
    tracks = (
        cells.compute_group_indices(PLATE, WELL, TRACK)
        if cells.select_existing_columns(TRACK)
        else np.arange(len(targets))
    )
    arrays = fit_calibrated_svm(
        features[training_rows], targets[training_rows], tracks[training_rows], settings
    )
    preprocessing = {"columns": cells.columns, "classes": classes}
    validation: dict[str, object] = {
        "training_cells": len(training_rows),
        "held_out_cells": int(is_held_out.sum()),
        "held_out": holdout_unit,
    }
    summary = f"{len(classes)} classes from {len(training_rows):,} cells."
    if is_held_out.any():
        classifier = Classifier(Trained(arrays=arrays, preprocessing=preprocessing))
        metrics = _compute_metrics(
            classifier.predict_probabilities(cells.values[is_held_out]), targets[is_held_out]
        )
        validation.update(metrics)
        summary += f" Accuracy on held-out {holdout_unit}: {metrics['accuracy']:.1%}."
    return Trained(arrays=arrays, preprocessing=preprocessing, validation=validation, summary=summary)


def _sample_balanced_rows(
    targets: np.ndarray, is_eligible: np.ndarray, settings: ClassifierSettings
) -> np.ndarray:
    """Sample up to `max_cells` rows round-robin over the classes, so that rare classes are not thinned."""
    rows = np.random.default_rng(settings.seed).permutation(np.flatnonzero(is_eligible))
    ranks = pl.DataFrame({"target": targets[rows]}).select(pl.col("target").cum_count().over("target"))
    return np.sort(rows[np.argsort(ranks.to_series().to_numpy(), kind="stable")[: settings.max_cells]])


def fit_calibrated_svm(
    features: np.ndarray, targets: np.ndarray, tracks: np.ndarray, settings: ClassifierSettings
) -> dict[str, np.ndarray]:
    """Return the arrays of a `Classifier`. `targets` and `tracks` are each cell's class and track index."""
    lower, median, upper = np.quantile(features, [0.25, 0.5, 0.75], axis=0)
    fallback_scale = np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), 1)
    scale = np.where(upper > lower, upper - lower, fallback_scale)
    scaled, gamma = (features - median) / scale, settings.gamma or 0.01 * min(1, 21 / len(median))
    svm = SVC(C=settings.cost, gamma=gamma, class_weight="balanced", decision_function_shape="ovo")
    pairs = list(combinations(range(targets.max() + 1), 2))
    decisions = np.empty((len(targets), len(pairs)))
    for train_rows, test_rows in _split_folds(targets, tracks, settings.seed):
        svm.fit(scaled[train_rows], targets[train_rows])
        decisions[test_rows] = svm.decision_function(scaled[test_rows]).reshape(len(test_rows), -1)
    regression = LogisticRegression(max_iter=1000, class_weight="balanced").fit(decisions, targets)
    coefficients, intercepts = regression.coef_.T, regression.intercept_
    if len(pairs) == 1:  # a binary regression has only the logit of the second class
        coefficients, intercepts = np.array([[0, coefficients.item()]]), np.array([0, intercepts.item()])

    svm.fit(scaled, targets)
    support_classes, weights = targets[svm.support_], np.zeros((len(svm.support_), len(pairs)))
    for index, (a, b) in enumerate(pairs):
        weights[support_classes == a, index] = svm.dual_coef_[b - 1, support_classes == a]
        weights[support_classes == b, index] = svm.dual_coef_[a, support_classes == b]
    return {
        "centre": median,
        "spread": scale,
        "gamma": np.array([gamma]),
        "support": svm.support_vectors_,
        "weights": weights @ coefficients,
        "bias": svm.intercept_ @ coefficients + intercepts,
    }


def _split_folds(targets: np.ndarray, tracks: np.ndarray, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return stratified (train, test) rows, split by track, or by cell in a class with too few tracks."""
    rng, folds = np.random.default_rng(seed), np.empty(len(targets), int)
    for rows in (np.flatnonzero(targets == target) for target in range(targets.max() + 1)):
        track_ids, track_indices = np.unique(tracks[rows], return_inverse=True)
        groups = track_indices if len(track_ids) >= FOLD_COUNT else np.arange(len(rows))
        folds[rows] = rng.permutation(groups.max() + 1)[groups] % FOLD_COUNT
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(FOLD_COUNT)]


def _compute_metrics(probabilities: np.ndarray, targets: np.ndarray) -> ClassifierMetrics:
    predictions, is_confident = probabilities.argmax(axis=1), probabilities.max(axis=1) > DEFAULT_CONFIDENCE
    is_correct = predictions == targets
    return {
        "accuracy": float(is_correct.mean()),
        "in_transition": float(1 - is_confident.mean()),
        "confident_accuracy": float(is_correct[is_confident].mean()) if is_confident.any() else None,
        "confusion": confusion_matrix(targets, predictions, labels=range(probabilities.shape[1])).tolist(),
    }
