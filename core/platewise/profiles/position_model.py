"""A cross-validated ridge regression of one plate's values on the positions of its wells."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander

FOLD_COUNT = 8
DEGREE_SDS = (2, 1.5, 0.5, 0.3)
"""The prior standard deviation of a polynomial term of degree 1 to 4, relative to the noise of a well."""
RING_SDS = (2, 0.7)
"""The same for the outermost wells, and for the ring inside them."""
COVARIATE_SD = 100
SCREENING_Z = 2.5


@dataclass(frozen=True)
class PositionModel:
    """The terms of the regression. Each array has one row per well, and each term a prior variance of 1."""

    surface: np.ndarray
    """Polynomials and edge indicators."""
    lines: np.ndarray
    """Indicators of the rows and the columns."""
    covariates: np.ndarray
    """Indicators of groups of wells. Their effects are estimated, but are not position effects."""
    folds: np.ndarray
    """Each well's fold. A well is predicted from the other folds."""
    line_sd: float = 0.5
    """The prior standard deviation of a row's or a column's effect."""

    @classmethod
    def build(cls, positions: np.ndarray, units: np.ndarray, covariates: np.ndarray) -> Self:
        """Build the model for (row, column) `positions`. Wells with equal `units` share a fold."""
        # Random folds cannot coincide with the period of a layout. They do not depend on the row order.
        order = np.lexsort(positions.T)
        _, first, inverse = np.unique(units[order], return_index=True, return_inverse=True)
        folds = np.empty(len(units), int)
        folds[order] = np.random.default_rng(0).permutation(len(first))[first.argsort().argsort()][inverse]
        return cls(*_build_position_terms(positions), covariates, folds % FOLD_COUNT)

    def with_line_sd(self, line_sd: float) -> Self:
        """Return the model with another prior for the rows and columns."""
        return replace(self, line_sd=line_sd)

    def predict(self, values: np.ndarray, training: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each well's position and covariate effects, fitted on `training` wells of other folds."""
        terms, split = self._build_terms(training), -self.covariates.shape[1]
        members = [np.flatnonzero(self.folds == fold) for fold in range(FOLD_COUNT)]
        parts = [rows[training[rows]] for rows in members]
        grams = np.array([terms[rows].T @ terms[rows] for rows in parts])
        moments = np.array([terms[rows].T @ values[rows] for rows in parts])
        coefficients = np.linalg.solve(
            grams.sum(axis=0) - grams + np.eye(terms.shape[1]), moments.sum(axis=0) - moments
        )
        position, covariate = np.empty((2, *values.shape))
        for rows, fold_coefficients in zip(members, coefficients, strict=True):
            position[rows] = terms[rows, :split] @ fold_coefficients[:split]
            covariate[rows] = terms[rows, split:] @ fold_coefficients[split:]
        return position, covariate

    def compute_error_variances(self, training: np.ndarray) -> np.ndarray:
        """Return the variance of each well's predicted position effect, relative to the noise of a well."""
        terms, split = self._build_terms(training), -self.covariates.shape[1]
        gram = terms[training].T @ terms[training] * (1 - 1 / FOLD_COUNT)
        covariance = np.linalg.inv(gram + np.eye(len(gram)))[:split, :split]
        variances: np.ndarray = (terms[:, :split] @ covariance * terms[:, :split]).sum(axis=1)
        return variances

    def _build_terms(self, training: np.ndarray) -> np.ndarray:
        terms = np.hstack([self.surface, self.line_sd * self.lines]) if self.line_sd else self.surface
        return np.hstack([terms - terms[training].mean(axis=0), COVARIATE_SD * self.covariates])


def has_position_signal(scores: np.ndarray, positions: np.ndarray) -> bool:
    """Return whether the terms explain more of `scores` than chance. It is far quicker than a validation."""
    scores = scores - scores.mean(axis=0)
    variances = np.square(scores).mean(axis=0) + 1e-300
    for basis in _get_orthonormal_bases(positions.astype(np.int64).tobytes()):
        rank = max(len(basis), 1)
        statistics = (np.square(basis @ scores).sum(axis=0) / variances - rank) / np.sqrt(2 * rank)
        pooled = statistics.sum() / np.sqrt(max(len(statistics), 1))
        if max(pooled, statistics.max(initial=0) - 1.5) > SCREENING_Z:
            return True
    return False


@lru_cache(maxsize=8)
def _get_orthonormal_bases(position_bytes: bytes) -> list[np.ndarray]:
    bases = []
    for terms in _build_position_terms(np.frombuffer(position_bytes, np.int64).reshape(-1, 2)):
        terms = terms - terms.mean(axis=0)
        variances, vectors = np.linalg.eigh(terms.T @ terms)
        bases.append((terms @ (vectors[:, variances > 1e-6] / np.sqrt(variances[variances > 1e-6]))).T)
    return bases


def _build_position_terms(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `PositionModel.surface` and `PositionModel.lines`."""
    offsets = positions - positions.min(axis=0)
    spans = offsets.max(axis=0)
    y, x = legvander((2 * offsets / spans.clip(1) - 1).T, 4) * np.sqrt(2 * np.arange(5) + 1)
    depths = np.minimum(offsets, spans - offsets).min(axis=1)
    terms = [
        sd * y[:, i] * x[:, degree - i] for degree, sd in enumerate(DEGREE_SDS, 1) for i in range(degree + 1)
    ]
    terms += [sd * (depths == depth) for depth, sd in enumerate(RING_SDS)]
    return np.column_stack(terms), np.hstack([encode_indicators(axis) for axis in offsets.T])


def encode_indicators(labels: np.ndarray) -> np.ndarray:
    """Return one column for each distinct label, which is 1 in the rows that have it and otherwise 0."""
    indicators: np.ndarray = (labels[:, None] == np.unique(labels)).astype(float)
    return indicators
