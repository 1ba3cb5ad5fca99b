"""Each well's deviation from the null model of its plate, in standard deviations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import digamma, polygamma

from .layout import Layout
from .null_model import NoiseBounds, NullFit, build_position_basis, fit_null_model
from .plate_scores import compute_median, compute_robust_sd
from .power_transform import estimate_power, transform_values

INITIAL_LIMIT = 3.5
"""The deviation, in standard deviations, up to which a well can start as inactive."""
MIN_ADMITTED_REPLICATES = 3
MAX_PILOT_PLATES = 16
"""The number of plates on which the power transformation is estimated."""
LIBRARY_SIZES = ((40, np.inf), (16, 4))
"""The minimum numbers of treatments, each with its maximum mean number of wells, of a library plate."""
MIN_TRIMMED_CONTROLS, GROSS_SDS = 12, 6
MAX_LIBRARY_SPREAD = 1.6
"""The spread of a library plate's polished wells relative to the controls', beyond which many are active."""


@dataclass(frozen=True)
class Deviations:
    """The arrays have one value per well, which is NaN if the well cannot be tested."""

    scores: np.ndarray
    uncorrected: np.ndarray
    """The deviation from the median of the controls, without the position effects."""
    prediction_sds: np.ndarray
    """The error of the prediction, which the wells of a treatment share."""
    degrees: np.ndarray
    layout_degrees: np.ndarray
    is_library: np.ndarray
    """1 on a plate on which most treatments are inactive, and otherwise 0."""
    center_sds: np.ndarray
    """The error of the median of the controls."""
    total_degrees: float
    """The degrees of freedom of all plates together."""
    tail_weight: float
    """The inverse degrees of freedom of a t distribution with the tails of the inactive wells."""

    def omit_layout(self) -> Self:
        """Return the deviations of a test that ignores the positions."""
        return replace(
            self, scores=self.uncorrected, prediction_sds=self.center_sds, is_library=0 * self.is_library
        )


@dataclass(frozen=True)
class _PlateFit:
    rows: np.ndarray
    deviations: np.ndarray
    """The transformed values minus the median of the controls."""
    center: float
    is_library: bool
    null: NullFit

    @property
    def inactive_scores(self) -> np.ndarray:
        """The standardized residuals of the inactive wells."""
        scores = self.null.residuals / np.sqrt(self.null.variance * (1 + self.null.prediction_variances))
        return np.asarray(scores[self.null.is_inactive])


def compute_deviations(values: np.ndarray, polished: np.ndarray, layout: Layout) -> Deviations:
    """Fit every plate. `polished` has the residuals of the median polish."""
    plates = _list_testable_plates(values, layout)
    min_sd = _compute_min_sd(values, layout, plates)
    power = _choose_power(values, polished, layout, plates, min_sd)
    fits = list(_fit_plates(values, polished, layout, plates, min_sd, power))
    arrays = np.full((7, len(values)), np.nan)
    for fit, variance, degrees in zip(
        fits, *_moderate_variances([(fit.null.variance, fit.null.degrees) for fit in fits]), strict=True
    ):
        center_sd = np.sqrt(np.pi / 2 / layout.negative[fit.rows].sum())
        arrays[:3, fit.rows] = (
            fit.null.residuals / np.sqrt(variance),
            fit.deviations / np.sqrt(variance),
            np.sqrt(np.maximum(fit.null.prediction_variances, 0)),
        )
        arrays[3:, fit.rows] = [[degrees], [fit.null.layout_degrees], [fit.is_library], [center_sd]]
    scores = np.concatenate([np.zeros(0), *(fit.inactive_scores for fit in fits)])
    # A t distribution has the excess kurtosis 6 / (df - 4), and about a third of that without its outliers.
    excess = _compute_excess_kurtosis(scores)
    residuals, uncorrected, prediction_sds, plate_degrees, layout_degrees, is_library, center_sds = arrays
    return Deviations(
        residuals,
        uncorrected,
        prediction_sds,
        plate_degrees,
        layout_degrees,
        is_library,
        center_sds,
        total_degrees=sum(fit.null.degrees for fit in fits),
        tail_weight=float(np.clip(excess / 4, 0, 0.3)),
    )


def _list_testable_plates(values: np.ndarray, layout: Layout) -> list[np.ndarray]:
    """Return the assigned wells with a value, for each plate on which a control has one."""
    is_tested = np.isfinite(values) & (layout.negative | (layout.treatments >= 0))
    plates = (rows[is_tested[rows]] for rows in layout.rows_by_plate)
    return [rows for rows in plates if layout.negative[rows].any()]


def _compute_min_sd(values: np.ndarray, layout: Layout, plates: list[np.ndarray]) -> float:
    """Return a lower bound of the noise, which matters if most controls have one value, such as 0."""
    finite = values[np.isfinite(values)]
    if not len(finite) or any(compute_robust_sd(values[rows[layout.negative[rows]]]) > 0 for rows in plates):
        return max(1e-7 * compute_median(np.abs(finite)), 1e-100) if len(finite) else 1
    is_integer = bool((finite == finite.round()).all())
    return max(0.02 * float(np.ptp(finite)), 0.5 * is_integer, 1e-100)


def _fit_plates(
    values: np.ndarray,
    polished: np.ndarray,
    layout: Layout,
    plates: list[np.ndarray],
    min_sd: float,
    power: float,
) -> Iterator[_PlateFit]:
    centers = [compute_median(values[rows[layout.negative[rows]]]) for rows in plates]
    transformed = [
        transform_values(values[rows], center, power) for rows, center in zip(plates, centers, strict=True)
    ]
    controls = (plate[layout.negative[rows]] for plate, rows in zip(transformed, plates, strict=True))
    control_variances, control_degrees = _moderate_variances(
        [_estimate_variance(plate, min_sd) for plate in controls]
    )
    is_near = _select_near_wells(layout, plates, transformed, np.sqrt(control_variances))
    bases: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}
    for index, (rows, deviations) in enumerate(zip(plates, transformed, strict=True)):
        is_control, positions = layout.negative[rows], layout.positions[rows]
        if (key := positions.tobytes()) not in bases:
            bases = {key: build_position_basis(positions)}
        units = np.unique(np.where(is_control, -1 - rows, layout.treatments[rows]), return_inverse=True)[1]
        is_eligible = ~layout.positive[rows] & ~layout.is_high_dose[rows]
        initial = _select_library_wells(values[rows], polished[rows], units, layout, rows)
        noise, is_library = NoiseBounds(min_sd), initial is not None
        if initial is None:
            # The controls vary by position and by noise, so they bound the noise, within two standard errors.
            sd, degrees = np.sqrt(control_variances[index]), control_degrees[index]
            noise = NoiseBounds(min_sd, sd * np.exp(np.sqrt(2 / max(degrees, 0.1))), degrees)
            initial = is_near[rows]
            # Without replicates on the plate, a fit that admits more wells would follow a run of actives.
            if compute_median(np.bincount(units)[units[~is_control]]) < MIN_ADMITTED_REPLICATES:
                is_eligible &= initial
        null = fit_null_model(
            deviations,
            bases[key],
            units,
            is_control=is_control,
            is_eligible=is_eligible,
            is_inactive=is_eligible & initial,
            noise=noise,
        )
        yield _PlateFit(rows, deviations, centers[index], is_library, null)


def _select_near_wells(
    layout: Layout, plates: list[np.ndarray], deviations: list[np.ndarray], sds: np.ndarray
) -> np.ndarray:
    """Return a mask of the wells that are near the controls, as are most wells of their series."""
    is_near, is_far = np.zeros((2, len(layout.series)), bool)
    for rows, plate, sd in zip(plates, deviations, sds, strict=True):
        is_near[rows] = np.abs(plate) <= INITIAL_LIMIT * sd
        is_far[rows] = ~is_near[rows]
    near_counts, far_counts = (np.bincount(layout.series + 1, mask) for mask in (is_near, is_far))
    return np.asarray(is_near & (layout.negative | (near_counts > 2 * far_counts)[layout.series + 1]))


def _estimate_variance(deviations: np.ndarray, min_sd: float) -> tuple[float, float]:
    """Return the variance of a plate's controls without gross outliers, and its degrees of freedom."""
    if len(deviations) >= MIN_TRIMMED_CONTROLS:
        deviations = deviations[np.abs(deviations) <= GROSS_SDS * max(compute_robust_sd(deviations), min_sd)]
    return max(deviations.var(ddof=1) if len(deviations) > 1 else 0, min_sd**2), len(deviations) - 1


def _select_library_wells(
    values: np.ndarray, polished: np.ndarray, units: np.ndarray, layout: Layout, rows: np.ndarray
) -> np.ndarray | None:
    """Return a mask of the wells that the median polish fits, or None unless most treatments are inactive.

    On such a plate, the treatments also show the position effects that the controls cannot.
    """
    is_control = layout.negative[rows]
    is_sample = ~is_control & ~layout.positive[rows]
    count = np.count_nonzero(np.bincount(units[is_sample]))
    is_large = any(count >= size and is_sample.sum() <= count * wells for size, wells in LIBRARY_SIZES)
    if not is_large or layout.is_high_dose[rows].mean() > 0.1:
        return None
    # Not the median, because a polish sets many residuals to zero. 1.036 is that quantile of a normal.
    spread = np.quantile(np.abs(polished[is_sample]), 0.7) / 1.036
    control_spread = compute_robust_sd(values[is_control])
    is_near = np.abs(polished) <= INITIAL_LIMIT * spread
    is_similar = spread <= (MAX_LIBRARY_SPREAD + 4 / is_control.sum()) * control_spread
    return is_near if is_similar and is_near[is_control].mean() > 0.5 else None


def _choose_power(
    values: np.ndarray, polished: np.ndarray, layout: Layout, plates: list[np.ndarray], min_sd: float
) -> float:
    """Return the power, from 0 (logarithm) to 1 (none), under which the inactive wells are normal."""
    centers = [compute_median(values[rows[layout.negative[rows]]]) for rows in plates]
    if not plates or min(centers) <= 0 or (values < 0).any():
        return 1
    pilot = plates[:: -(-len(plates) // MAX_PILOT_PLATES)]
    fits = _fit_plates(values, polished, layout, pilot, min_sd, 0.5)
    roots = np.concatenate([1 + fit.null.residuals[fit.null.is_inactive] / fit.center / 2 for fit in fits])
    return estimate_power(np.maximum(roots, 0) ** 2)


def _compute_excess_kurtosis(scores: np.ndarray) -> float:
    if not len(scores) or not (sd := scores.std()) > 1e-6:
        return 0
    return float((((scores - scores.mean()) / sd) ** 4).mean() - 3)


def _moderate_variances(estimates: list[tuple[float, float]]) -> tuple[np.ndarray, np.ndarray]:
    """Shrink the plates' variances toward each other as far as they agree, as in limma (Smyth 2004).

    `estimates` and the return value have the variances and their degrees of freedom.
    """
    variances, degrees = np.array(estimates, float).reshape(-1, 2).T
    if (is_informative := degrees > 0.5).sum() < 2:
        return variances, degrees
    halves = degrees[is_informative] / 2
    logs = np.log(variances[is_informative]) - digamma(halves) + np.log(halves)
    excess = logs.var(ddof=1) - polygamma(1, halves).mean()
    prior_degrees = min(2 / max(excess, 1e-9), degrees.sum() - degrees.max())
    prior = np.exp(logs.mean() + digamma(prior_degrees / 2) - np.log(prior_degrees / 2))
    prior = prior if excess > 0 else np.average(variances, weights=degrees)
    return (prior_degrees * prior + degrees * variances) / (prior_degrees + degrees), prior_degrees + degrees
