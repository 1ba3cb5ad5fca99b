"""Metrics for the agreement of virtual with real stains, and for their stability over time."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from platewise.models import Backbone, deal_folds

PATCH_SIZE = 112
"""The side of the patches that a backbone embeds, in the plate's pixels."""


def compute_pearson(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the correlation of each pair of ``(..., rows, columns)`` images, or NaN if one is constant."""
    x, y = (image - image.mean((-2, -1), np.float64, keepdims=True) for image in (first, second))
    norms = np.sqrt((x * x).sum((-2, -1)) * (y * y).sum((-2, -1)))
    with np.errstate(invalid="ignore"):
        correlations: np.ndarray = (x * y).sum((-2, -1)) / norms
    return correlations


def embed_patches(backbone: Backbone, images: np.ndarray, max_count: int) -> np.ndarray:
    """Return ``(patches, channels, features)`` for random patches of ``(channels, rows, columns)``."""
    side = min(PATCH_SIZE, *images.shape[1:])
    row_count, column_count = (length // side for length in images.shape[1:])
    indices = np.sort(np.random.default_rng(0).permutation(row_count * column_count)[:max_count])
    corners = np.column_stack(np.divmod(indices, column_count)) * side
    patches = np.array([images[:, top : top + side, left : left + side] for top, left in corners])
    return backbone.embed(patches, size=PATCH_SIZE, precision="auto").reshape(*patches.shape[:2], -1)


def estimate_drift(before: np.ndarray, after: np.ndarray) -> tuple[int, int]:
    """Return the integer shift in rows and columns from `before` to `after`, by phase correlation."""
    window = np.outer(*map(np.hanning, before.shape))
    first, second = (np.fft.rfft2((image - image.mean()) * window) for image in (before, after))
    product = second * first.conj()
    # With full whitening, the camera's fixed-pattern noise would determine the peak.
    correlation = np.fft.irfft2(product / np.sqrt(np.abs(product) + 1e-30), before.shape)
    peak = np.array(np.unravel_index(correlation.argmax(), before.shape))
    half_shape = np.array(before.shape) // 2
    row_shift, column_shift = (peak + half_shape) % before.shape - half_shape
    return int(row_shift), int(column_shift)


def compute_flicker(brightfield: Sequence[np.ndarray], stains: Sequence[np.ndarray]) -> float:
    """Return the root mean square change of `stains` between frames, after correcting for drift."""
    squared_changes = []
    for brightfield_pair, (before, after) in zip(pairwise(brightfield), pairwise(stains), strict=True):
        axes = list(zip(estimate_drift(*brightfield_pair), brightfield_pair[0].shape, strict=True))
        before_region = [slice(max(-shift, 0), length - max(shift, 0)) for shift, length in axes]
        after_region = [slice(max(shift, 0), length - max(-shift, 0)) for shift, length in axes]
        squared_changes.append(np.square(after[:, *after_region] - before[:, *before_region]).mean())
    return float(np.sqrt(np.mean(squared_changes)))


def compute_auc(features: np.ndarray, is_positive: np.ndarray, wells: np.ndarray) -> float:
    """Return the AUC of a logistic regression for `is_positive`, cross-validated with folds grouped by well.

    The result is NaN unless each class has at least two wells.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    fold_count = min(5, *(len(set(wells[mask])) for mask in (is_positive, ~is_positive)))
    if fold_count < 2:
        return np.nan
    scores = []
    for is_test in np.arange(fold_count)[:, None] == deal_folds(wells, is_positive, fold_count):
        model = make_pipeline(
            StandardScaler(), LogisticRegression(alpha=10, class_weight="balanced", max_iter=500)
        )
        model.fit(features[~is_test], is_positive[~is_test])
        scores.append(roc_auc_score(is_positive[is_test], model.decision_function(features[is_test])))
    return float(np.mean(scores))
