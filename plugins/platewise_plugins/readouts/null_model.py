"""The values that inactive wells would have on one plate, given their positions.

A linear mixed model has smooth gradients, edge effects, and row and column effects. Each kind has a variance
that is estimated from the plate (MacKay's evidence updates), so an absent effect costs almost no power. The
model is fitted to controls and inactive treatments, and predicts a treatment's wells without using them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from platewise.profiles import group_rows

PRIOR_VARIANCES = np.array([1e6, 0.1, 0.1, 0.1, 0.05, 0.05])
"""Relative to the noise: of the level, slopes, curvatures, edge rings, rows and columns."""
MAX_ROUNDS = 6
MIN_LAYOUT_DEGREES = 8
ACTIVE_P, OUTLIER_P = 0.003, 0.0002
"""The p-values below which a treatment and a single well are left out of the fit."""


@dataclass(frozen=True)
class NoiseBounds:
    """The range of a plate's standard deviation. `max_sd` stops weak actives from passing for noise."""

    min_sd: float
    max_sd: float = np.inf
    degrees: float = 0
    """The degrees of freedom of `max_sd`."""


@dataclass(frozen=True)
class NullFit:
    """A plate's fit. The arrays have one value per well."""

    residuals: np.ndarray
    """The value minus its prediction from the wells of other treatments."""
    prediction_variances: np.ndarray
    """The variance of the mean prediction for the well's treatment, relative to `variance`."""
    is_inactive: np.ndarray
    variance: float
    degrees: float
    """The degrees of freedom of `variance`."""
    layout_degrees: float
    """The degrees of freedom of `prediction_variances`."""


def build_position_basis(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a (wells, terms) design matrix, and each term's index into `PRIOR_VARIANCES`."""
    offsets = positions - positions.min(axis=0)
    extent = offsets.max(axis=0)
    y, x = (2 * offsets / np.maximum(extent, 1) - 1).T
    ring = np.minimum(offsets, extent - offsets).min(axis=1)
    terms = [
        np.ones((len(x), 1)),
        np.column_stack([x, y]),
        np.column_stack([x * x, y * y, x * y]),
        ring[:, None] == np.arange(3),
        *(line[:, None] == np.unique(line) for line in offsets.T),
    ]
    return np.hstack(terms), np.repeat(np.arange(len(terms)), [term.shape[1] for term in terms])


def fit_null_model(
    values: np.ndarray,
    basis: tuple[np.ndarray, np.ndarray],
    units: np.ndarray,
    *,
    is_control: np.ndarray,
    is_eligible: np.ndarray,
    is_inactive: np.ndarray,
    noise: NoiseBounds,
) -> NullFit:
    """Alternate between fitting the inactive wells, and selecting them among the eligible ones.

    `units` numbers the treatments from 0, with each control as a unit of its own. `values` are centered on
    the controls.
    """
    design, kinds = basis
    sizes, order = np.bincount(units), np.argsort(units, kind="stable")
    blocks = [order[rows].reshape(-1, size) for size, rows in group_rows(sizes[units[order]]).items()]
    ratios, selected = PRIOR_VARIANCES, is_inactive
    for _ in range(MAX_ROUNDS):
        is_inactive = selected
        coefficients, covariance, ratios, variance, degrees = _fit_mixed_model(
            values[is_inactive], design[is_inactive], kinds, ratios, noise
        )
        residuals, well_variances, unit_variances = _predict_held_out(
            values - design @ coefficients, design, covariance, is_inactive, blocks
        )
        unit_limit, well_limit = (
            stdtrit(max(degrees, noise.degrees, 1), [ACTIVE_P / 2, OUTLIER_P / 2]) ** 2 * variance
        )
        means = (np.bincount(units, residuals) / sizes)[units]
        is_active = (sizes[units] > 1) & (means**2 > unit_limit * (1 / sizes[units] + unit_variances))
        selected = is_eligible & ~is_active & (residuals**2 <= well_limit * (1 + well_variances))
        if np.array_equal(selected, is_inactive) or not (selected & is_control).any():
            break
    column_count = design[is_inactive][:, kinds == kinds[-1]].any(axis=0).sum()
    return NullFit(
        residuals, unit_variances, is_inactive, variance, degrees, max(column_count - 2, MIN_LAYOUT_DEGREES)
    )


def _fit_mixed_model(
    values: np.ndarray, design: np.ndarray, kinds: np.ndarray, ratios: np.ndarray, noise: NoiseBounds
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, float]:
    """Return the coefficients, their relative covariance, the new `ratios`, and the variance with its df."""
    gram, moments = design.T @ design, design.T @ values
    for _ in range(3):
        covariance = np.linalg.inv(gram + np.diag(1 / ratios[kinds]))
        coefficients = covariance @ moments
        parameter_counts = np.bincount(kinds, 1 - covariance.diagonal() / ratios[kinds])
        degrees = max(len(values) - parameter_counts.sum(), 1e-3)
        variance = np.square(values - design @ coefficients).sum() / degrees
        variance = max(min(variance, noise.max_sd**2), noise.min_sd**2)
        ratios = (np.bincount(kinds, coefficients**2) / variance + PRIOR_VARIANCES) / (parameter_counts + 1)
        ratios = np.minimum(ratios, PRIOR_VARIANCES[0])
    return coefficients, covariance, ratios, variance, degrees


def _predict_held_out(
    residuals: np.ndarray,
    design: np.ndarray,
    covariance: np.ndarray,
    training: np.ndarray,
    blocks: list[np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the residuals without each unit, and the prediction variances of its wells and of their mean."""
    projected = design @ covariance
    held_out, well_variances, unit_variances = np.empty((3, len(residuals)))
    for rows in blocks:
        leverage = projected[rows] @ design[rows].mT
        complement = np.eye(rows.shape[1]) - leverage * training[rows][:, None, :]
        inverse = 1 / complement if rows.shape[1] == 1 else np.linalg.inv(complement)
        held_out[rows] = np.matvec(inverse, residuals[rows])
        variances = inverse @ leverage
        well_variances[rows] = variances.diagonal(axis1=1, axis2=2)
        unit_variances[rows] = variances.mean(axis=(1, 2))[:, None]
    return held_out, well_variances, unit_variances
