"""How much wells differ through their positions, estimated from wells that have the same treatment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ENTRY_Z = 2
"""A term is in the variogram if its estimate exceeds this many standard errors."""
TREND_EXPONENT = 1.5
"""Between local variation, whose variance grows as the distance, and a gradient, with the exponent 2."""
LOCAL_RANGE = 4
"""The distance, in wells, over which local variation is correlated."""
SPARSE_WELL_COUNT = 200
"""With this many wells and one pattern, the fitted variance is added once more as local variation."""
UNSEEN_SLOPE_ERRORS = 1.5
"""A trend that the wells cannot rule out is assumed to be present, up to this many standard errors."""


@dataclass(frozen=True)
class Variogram:
    """Half the expected squared difference of two wells, as a mean over features."""

    noise: float
    """The part that does not depend on position."""
    weights: np.ndarray
    """The weight of each term of `compute_terms`."""
    dimension: float
    """The effective number of independent features."""
    is_significant: bool
    """Whether the wells show any position effect. If not, `weights` has only what they cannot rule out."""

    def compute_position_part(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the variogram without its noise, for each pair of a well in `first` and one in `second`."""
        part: np.ndarray = np.tensordot(self.weights, compute_terms(first, second), 1)
        return part


def compute_terms(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the terms for each pair of a well in `first` and a well in `second`.

    The terms are a trend along each axis, local variation, and whether row, column and edge status differ.
    The inputs have the shape (..., wells, 3), and the result (6, ..., wells of `first`, wells of `second`).
    """
    rows, columns, edges = (
        np.abs(first[..., :, None, axis] - second[..., None, :, axis]) for axis in range(3)
    )
    local = 1 - np.exp(-(rows**2 + columns**2) / LOCAL_RANGE**2)
    return np.array([rows**TREND_EXPONENT, columns**TREND_EXPONENT, local, rows > 0, columns > 0, edges])


def fit_variogram(batches: Sequence[tuple[np.ndarray, np.ndarray]], max_unseen_slope: float) -> Variogram:
    """Regress the products of residuals within groups on the terms, which are added by forward selection.

    Each batch has the values (groups, wells, features) and the coordinates of equally large groups.
    `max_unseen_slope` limits the trend that is assumed without evidence, relative to the noise.
    """
    products, terms = [], []
    for values, coordinates in batches:
        size = values.shape[1]
        centering = np.eye(size) - 1 / size
        residuals = centering @ values
        products.append((residuals @ residuals.transpose(0, 2, 1)).ravel() / values.shape[2])
        covariances = -centering @ compute_terms(coordinates, coordinates) @ centering
        terms.append(
            np.vstack([np.tile(centering.ravel(), len(values)), covariances.reshape(len(covariances), -1)])
        )
    targets, design = np.concatenate(products), np.hstack(terms)
    gram, moments = design @ design.T, design @ targets
    total = moments[0] / gram[0, 0]

    def solve_weights(selected: list[int]) -> tuple[np.ndarray, float]:
        inverse = np.linalg.inv(gram[np.ix_(selected, selected)] + 1e-9 * np.eye(len(selected)))
        return inverse @ moments[selected], float(np.sqrt(abs(inverse[-1, -1])))

    degrees = sum(len(values) * (values.shape[1] - 1) * values.shape[1] for values, _ in batches)
    error = np.sqrt(2 * np.square(targets - total * design[0]).sum() / degrees) + 1e-12
    selected, weights = [0], np.array([total])
    while len(selected) < len(gram):
        trials = {term: solve_weights([*selected, term]) for term in range(len(gram)) if term not in selected}
        scores = {
            term: trial[-1] / (unit_error * error) if (trial[1:] > 0).all() else 0
            for term, (trial, unit_error) in trials.items()
        }
        if scores[best := max(scores, key=scores.__getitem__)] < ENTRY_Z:
            break
        selected, weights = [*selected, best], trials[best][0]
    all_weights = np.zeros(len(gram))
    all_weights[selected] = weights
    spread = np.square(targets - all_weights @ design).sum() / degrees
    if len(selected) > 1:
        # An effect that was seen in few wells, and in few independent patterns, may be much larger elsewhere.
        fitted = all_weights[1:] @ design[1:]
        variance, pattern_count = (
            fitted @ design[0] / gram[0, 0],
            (fitted @ design[0]) ** 2 / (fitted @ fitted),
        )
        all_weights[3] += min(2 * total, SPARSE_WELL_COUNT * variance / (pattern_count * gram[0, 0]))
    for axis in (1, 2):
        trend, unit_error = solve_weights([*(term for term in selected if term != axis), axis])
        # A trend along one axis suggests that the other has one too.
        limit = max(max_unseen_slope * total, all_weights[3 - axis])
        all_weights[axis] = max(
            all_weights[axis], min(trend[-1] + UNSEEN_SLOPE_ERRORS * unit_error * error, limit)
        )
    noise = max(all_weights[0], 0.1 * total, 1e-12)
    dimension = np.clip(total**2 / max(spread, 1e-300), 1, batches[0][0].shape[2])
    return Variogram(noise, all_weights[1:], float(dimension), len(selected) > 1)
