"""Boosted trees that predict stage probabilities. Rows are scaled profiles, and stages count from 0."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xgboost

from platewise.profiles import compute_column_mean

ROUND_COUNT = 120
AUGMENTED_ROW_COUNT = 300
"""A smaller training set is augmented to at most this many rows with noisy copies."""
REVERSAL_STANDARD_ERRORS = 3
"""A feature is unconstrained if its stage means both rise and fall by this many standard errors."""
MIN_PROBABILITY = 1e-6

_BOOSTING_PARAMETERS = {
    "tree_method": "hist",
    "max_bin": 64,
    "max_depth": 3,
    "eta": 0.15,
    "min_child_weight": 0.1,  # the default of 1 prevents nearly every split of a few dozen wells
    "nthread": 1,  # gives the same trees on every machine; threads gain little at this size
}


@dataclass(frozen=True)
class StageClassifier:
    """Histogram gradient boosting in which all stages have the same total weight.

    The ordinal classifier predicts whether a row's stage exceeds k, with k as an additional column. The rows
    of all stages then contribute to each threshold, and a feature that rises with the stage can only raise
    the score. The multiclass classifier treats the stages as unrelated, as the paper does.
    """

    booster: xgboost.Booster
    stage_count: int
    is_ordinal: bool

    @classmethod
    def from_data(cls, values: np.ndarray, stages: np.ndarray, *, is_ordinal: bool, seed: int) -> Self:
        """Train a classifier on (rows, features) `values` and the stage of each row."""
        counts = np.bincount(stages)
        weights = counts.mean() / counts[stages]
        parameters: dict[str, object] = {**_BOOSTING_PARAMETERS, "seed": seed}
        if is_ordinal:
            threshold_count = len(counts) - 1
            means, deviations = compute_stage_statistics(values, stages)
            copy_count = max(1, AUGMENTED_ROW_COUNT // len(values))
            if copy_count > 1:  # noise smooths the coarse step function that a dozen wells would give
                values = np.tile(values, (copy_count, 1))
                values = values + deviations * np.random.default_rng(seed).standard_normal(values.shape)
            expanded = _expand_by_threshold(values, threshold_count)
            matrix = xgboost.DMatrix(
                expanded,
                label=np.tile(stages, copy_count).repeat(threshold_count) > expanded[:, -1],
                weight=np.tile(weights, copy_count).repeat(threshold_count) / copy_count,
                feature_weights=[1] * values.shape[1] + [100 * values.shape[1]],  # k is nearly always sampled
                nthread=1,
            )
            parameters |= {
                "objective": "binary:logistic",
                "monotone_constraints": (*_find_directions(means, deviations, counts).tolist(), -1),
                "colsample_bytree": min(1, max(0.3, 3.5 / expanded.shape[1])),
            }
        else:
            matrix = xgboost.DMatrix(values, label=stages, weight=weights, nthread=1)
            parameters |= {"objective": "multi:softprob", "num_class": len(counts), "colsample_bytree": 0.5}
        return cls(xgboost.train(parameters, matrix, ROUND_COUNT), len(counts), is_ordinal)

    @classmethod
    def from_bytes(cls, content: bytes, stage_count: int, *, is_ordinal: bool) -> Self:
        """Load the result of `to_bytes`."""
        return cls(xgboost.Booster({"nthread": 1}, model_file=bytearray(content)), stage_count, is_ordinal)

    def to_bytes(self) -> bytes:
        """Return the trees in xgboost's UBJSON format."""
        return bytes(self.booster.save_raw("ubj"))

    def predict_probabilities(self, values: np.ndarray) -> np.ndarray:
        """Return (rows, stages) probabilities. Each row sums to 1."""
        if self.is_ordinal:
            rows = _expand_by_threshold(values, self.stage_count - 1)
        else:
            rows = np.ascontiguousarray(values)
        predicted = self.booster.inplace_predict(rows).astype(np.float64).reshape(len(values), -1)
        if self.is_ordinal:
            predicted = -np.diff(predicted, prepend=1, append=0)
        predicted = np.maximum(predicted, MIN_PROBABILITY)
        probabilities: np.ndarray = predicted / predicted.sum(axis=1, keepdims=True)
        return probabilities

    def get_gains(self, column_count: int) -> np.ndarray:
        """Return the total decrease in training loss from the splits on each column."""
        gains = self.booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{column}", 0) for column in range(column_count)])


def compute_stage_statistics(values: np.ndarray, stages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (stages, columns) means, and each column's pooled standard deviation within the stages."""
    means = np.nan_to_num([compute_column_mean(values[stages == stage]) for stage in range(stages.max() + 1)])
    squares = np.nansum((values - means[stages]) ** 2, axis=0)
    return means, np.sqrt(squares / max(len(values) - len(means), 1))


def _expand_by_threshold(values: np.ndarray, threshold_count: int) -> np.ndarray:
    """Repeat each row once per threshold k, with k as the last column."""
    thresholds = np.tile(np.arange(threshold_count, dtype=np.float32), len(values))
    return np.column_stack([values.astype(np.float32).repeat(threshold_count, axis=0), thresholds])


def _find_directions(means: np.ndarray, deviations: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return 1 for a column that rises with the stage, -1 for one that falls, and 0 if it does both."""
    earlier, later = np.triu_indices(len(means), 1)
    changes = means[later] - means[earlier]
    limits = REVERSAL_STANDARD_ERRORS * deviations * np.sqrt(1 / counts[earlier] + 1 / counts[later])[:, None]
    is_reversing = (changes > limits).any(axis=0) & (changes < -limits).any(axis=0)
    return np.where(is_reversing, 0, np.sign(changes.sum(axis=0))).astype(int)
