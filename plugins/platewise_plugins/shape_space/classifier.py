"""Inference with a trained phenotype classifier, without scikit-learn."""

from dataclasses import dataclass

import numpy as np

from platewise.models import Trained

from .._shared.motion import IN_TRANSITION

_BLOCK_SIZE = 1024


@np.errstate(divide="ignore", invalid="ignore")
def append_ratios(measures: np.ndarray) -> np.ndarray:
    """Return the 13 measures, followed by the 8 ratios of them that the paper's classifier also uses."""
    area, major, minor, *_, perimeter, convex_perimeter, fiber, radius, bleb = measures.T
    width = (perimeter - np.sqrt(np.maximum(perimeter**2 - 4 * np.pi * area, 0))) / np.pi
    ratios = [
        major / minor, area / perimeter**2, perimeter / convex_perimeter, major / width, major / fiber,
        2 * radius / major, np.pi * major**2 / radius, bleb / radius,
    ]  # fmt: skip
    return np.column_stack([measures, *ratios])


@dataclass(frozen=True, eq=False)
class Classifier:
    """RBF kernels centered on the support vectors, and a linear map from their values to class logits."""

    trained: Trained

    @property
    def classes(self) -> list[str]:
        """The class names, in the column order of `predict_probabilities`."""
        return list(self.trained.preprocessing["classes"])

    @property
    def states(self) -> list[str]:
        """The class names, followed by `IN_TRANSITION`."""
        return [*self.classes, IN_TRANSITION]

    def predict_probabilities(self, values: np.ndarray) -> np.ndarray:
        """Return (cells, classes) probabilities. A missing feature or an undefined ratio gives NaN."""
        arrays = self.trained.arrays
        features = values if self.trained.preprocessing["columns"] else append_ratios(values)
        scaled = np.where(np.isfinite(features), features - arrays["centre"], np.nan) / arrays["spread"]
        support, logits = arrays["support"], np.empty((len(values), len(self.classes)))
        for start in range(0, len(values), _BLOCK_SIZE):
            rows = slice(start, start + _BLOCK_SIZE)
            block = scaled[rows]
            squared_distances = (
                np.square(block).sum(axis=1)[:, None] - 2 * block @ support.T + np.square(support).sum(1)
            )
            logits[rows] = np.exp(-arrays["gamma"] * squared_distances) @ arrays["weights"] + arrays["bias"]
        probabilities: np.ndarray = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def assign_states(self, probabilities: np.ndarray, confidence: float) -> np.ndarray:
        """Return each cell's index in `states`, or -1 if its probabilities are NaN."""
        maxima = probabilities.max(axis=1)
        return np.select(
            [maxima > confidence, maxima <= confidence], [probabilities.argmax(1), len(self.classes)], -1
        )
