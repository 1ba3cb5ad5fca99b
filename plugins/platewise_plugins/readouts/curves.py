"""The four-parameter logistic curve."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit, fdtrc, fdtri, logit

MIN_DOSES = 4
NO_TREND = "no trend with dose"
SIGNIFICANCE = 0.05
SLOPE_BOUNDS = (0.3, 8.0)


@dataclass(frozen=True)
class Curve:
    """A fitted curve, or the reason why the fit failed. Positions are on the fitted axis."""

    failure_reason: str | None = None
    bottom: float = np.nan
    """The response without treatment. It exceeds `top` if the curve decreases."""
    top: float = np.nan
    slope: float = np.nan
    midpoint: float = np.nan
    low: float = np.nan
    high: float = np.nan
    """With `low`, the 95% interval of the midpoint. An end that the data do not bound is NaN."""
    r_squared: float = np.nan

    def find_position(self, response: float) -> float:
        """Return the position at which the curve has the value `response`, or NaN if it never has."""
        fraction = (response - self.bottom) / (self.top - self.bottom)
        return float(self.midpoint + logit(fraction) / self.slope) if 0 < fraction < 1 else np.nan


def fit_curve(x: np.ndarray, y: np.ndarray) -> Curve:
    """Fit a curve by least squares. `x` has natural logarithms or ranks, with -inf for untreated wells.

    The interval comes from the profile likelihood, and is asymmetric if a plateau is not reached.
    """
    doses, dose_indices, weights = np.unique(x, return_inverse=True, return_counts=True)
    tested, degrees_of_freedom = doses[np.isfinite(doses)], len(x) - 4
    if len(tested) < MIN_DOSES:
        return Curve(f"fewer than {MIN_DOSES} usable doses")
    if degrees_of_freedom < 1:
        return Curve("fewer than 5 usable wells")
    if not (spread := y.std()) > 1e-12 * np.abs(y).max():
        return Curve(NO_TREND)
    means = np.bincount(dose_indices, (y - y.mean()) / spread) / weights

    # For a fixed midpoint and slope, the plateaus are a linear regression. A grid avoids local minima.
    margin = (tested[-1] - tested[0]) / 2
    midpoints, slopes = (
        np.linspace(tested[0] - margin, tested[-1] + margin, 401),
        np.geomspace(*SLOPE_BOUNDS, 25),
    )
    errors = np.array([_compute_grid_errors(doses, means, weights, midpoints, slope) for slope in slopes])
    best_slope, best_midpoint = np.unravel_index(errors.argmin(), errors.shape)
    if (
        fdtrc(
            3,
            degrees_of_freedom,
            (len(x) - errors.min()) / 3 / max(errors.min() / degrees_of_freedom, 1e-300),
        )
        > SIGNIFICANCE
    ):
        return Curve(NO_TREND)

    def fit_plateaus(shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        design = np.column_stack([np.ones(len(x)), expit(shape[1] * (x - shape[0]))])
        plateaus = np.linalg.lstsq(design, y)[0]
        return plateaus, (design @ plateaus - y) / spread

    refined = least_squares(
        lambda shape: fit_plateaus(shape)[1],
        [midpoints[best_midpoint], slopes[best_slope]],
        bounds=([midpoints[0], slopes[0]], [midpoints[-1], slopes[-1]]),
    )
    (midpoint, slope), error = refined.x, 2 * refined.cost
    if not tested[0] <= midpoint <= tested[-1]:
        return Curve("EC50 below the lowest dose" if midpoint < tested[0] else "EC50 above the highest dose")
    plausible = midpoints[
        errors.min(axis=0) <= error * (1 + fdtri(1, degrees_of_freedom, 0.95) / degrees_of_freedom)
    ]
    step = midpoints[1] - midpoints[0]
    low, high = plausible.min(initial=midpoint), plausible.max(initial=midpoint)
    low, high = (
        (np.nan if low == midpoints[0] else low - step),
        (np.nan if high == midpoints[-1] else high + step),
    )
    if np.isnan(low) and np.isnan(high):
        return Curve("the doses do not locate the EC50")
    bottom, rise = fit_plateaus(refined.x)[0]
    return Curve(None, bottom, bottom + rise, slope, midpoint, low, high, 1 - error / len(x))


def _compute_grid_errors(
    doses: np.ndarray, means: np.ndarray, weights: np.ndarray, midpoints: np.ndarray, slope: float
) -> np.ndarray:
    """Return the residual sum of squares at each midpoint, for responses with mean 0 and variance 1."""
    shapes = expit(slope * (doses - midpoints[:, None]))
    shapes -= (shapes @ weights / weights.sum())[:, None]
    explained = (shapes @ (weights * means)) ** 2 / np.maximum(shapes**2 @ weights, 1e-20)
    errors: np.ndarray = np.maximum(weights.sum() - explained, 0)
    return errors
