"""Ranking of the latents by their importance in a decision tree that predicts a label."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from platewise.models import deal_folds

FOLD_COUNT = 5
MIN_LEAF_FRACTION = 0.01


@dataclass(frozen=True)
class Ranking:
    """A tree's feature importances, and its scores on wells that it was not fitted on."""

    importances: np.ndarray
    auc: float | None = None
    """The mean one-vs-rest AUC. None if a class occurs in fewer than two wells."""
    f1: float | None = None
    """The macro-averaged F1 score."""
    test_description: str = ""
    """A description of the test cells."""


def rank_latents(
    codes: np.ndarray, classes: np.ndarray, wells: np.ndarray, is_held_out: np.ndarray
) -> Ranking:
    """Fit a decision tree to `codes`, and score it on other wells.

    `classes` and `wells` are the class index and well id of each cell, and `is_held_out` marks the encoder's
    validation cells. These are the test set if both they and the remaining cells contain every class.
    Otherwise the tree is cross-validated by well.
    """
    importances, class_count = _fit_tree(codes, classes).feature_importances_, classes.max() + 1
    if all(len(np.unique(classes[mask])) == class_count for mask in (is_held_out, ~is_held_out)):
        test_masks, source = [is_held_out], "the wells that were held out from training"
    else:
        folds = deal_folds(wells, classes, FOLD_COUNT)
        test_masks = [folds == fold for fold in np.unique(folds)]
        source = "wells that the tree was not fitted on"
    if any(len(np.unique(classes[~mask])) < class_count for mask in test_masks):
        return Ranking(importances)
    targets = np.concatenate([classes[mask] for mask in test_masks])
    probabilities = np.vstack(
        [_fit_tree(codes[~mask], classes[~mask]).predict_proba(codes[mask]) for mask in test_masks]
    )
    auc = np.mean([roc_auc_score(targets == index, probabilities[:, index]) for index in range(class_count)])
    f1 = f1_score(targets, probabilities.argmax(axis=1), average="macro")
    return Ranking(importances, float(auc), float(f1), f"{len(targets):,} cells from {source}")


def _fit_tree(codes: np.ndarray, classes: np.ndarray) -> DecisionTreeClassifier:
    # Pure leaves would predict only the probabilities 0 and 1, which give no ranking for an AUC.
    min_leaf_size = max(round(MIN_LEAF_FRACTION * len(codes)), 5)
    tree = DecisionTreeClassifier(min_samples_leaf=min_leaf_size, class_weight="balanced", random_state=0)
    return tree.fit(codes, classes)
