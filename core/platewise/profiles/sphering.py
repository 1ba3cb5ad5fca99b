"""Regularized sphering, which attenuates the directions in which control wells vary."""

from dataclasses import dataclass

import numpy as np

from .matrices import compute_principal_axes
from .scaling import OUTLIER_SDS

MAX_DIRECTIONS = 256
MIN_DEFAULT_RIDGE = 0.3
PRIOR_CONTROL_COUNT = 100
"""The default ridge is 1 up to this many controls, and inversely proportional to their number beyond."""


@dataclass(frozen=True)
class Sphering:
    """ZCA whitening. It preserves the feature axes, and the scale orthogonal to its directions."""

    directions: np.ndarray
    """Orthonormal, of shape (directions, features). Single precision halves a screen's largest cost."""
    gains: np.ndarray
    """The factor along each direction. Along all other directions it is 1."""

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Sphere centered and scaled `values` in place, and return them. Missing values count as 0."""
        np.copyto(values, 0, where=np.isnan(values))
        projections = values.astype(np.float32, copy=False) @ self.directions.T
        values += (projections * (self.gains - 1)) @ self.directions
        return values


def fit_sphering(controls: np.ndarray, *, ridge: float | None = None) -> Sphering:
    """Fit ``(C + ridge * mean eigenvalue) ** -0.5``, up to a factor, to centered and scaled `controls`.

    Eigenvalues beyond the largest 256 are replaced by their mean.
    """
    controls = np.nan_to_num(controls).clip(-OUTLIER_SDS, OUTLIER_SDS)  # a failed well would dominate
    row_count, features = controls.shape
    ridge = ridge or min(max(PRIOR_CONTROL_COUNT / row_count, MIN_DEFAULT_RIDGE), 1)
    variances, directions = compute_principal_axes(controls, MAX_DIRECTIONS)
    total = np.square(controls).sum(dtype=float)
    residual_variance = max(total - variances.sum(), 0) / max(features - len(variances), 1)
    regularization = ridge * total / features
    gains = np.sqrt((residual_variance + regularization) / (variances + regularization))
    return Sphering(np.ascontiguousarray(directions, np.float32), gains.astype(np.float32))
