"""Scaling of plates on a reference condition that they share."""

from dataclasses import dataclass

import numpy as np

import platewise
from platewise.profiles import Profiles, compute_column_quantile, fit_scaling, group_rows, select_wells

from .sites import compute_well_ids

MIN_DEGREES_OF_FREEDOM = 3
"""A plate whose reference wells have fewer degrees of freedom uses the stored scale."""


@dataclass(frozen=True)
class Reference:
    """Each feature's median and robust standard deviation over a set of reference wells."""

    center: np.ndarray
    scale: np.ndarray
    """NaN for a feature that is constant in these wells."""
    degrees_of_freedom: int


def find_reference_rows(sites: Profiles, selector: str, *, required: bool, remedy: str) -> np.ndarray:
    """Return a mask of the measured rows that match `selector`.

    If `required` and a plate has no such row, raise `InputError` with a message that ends with `remedy`.
    """
    is_measured, cause = ~np.isnan(sites.values).all(axis=1), ""
    try:
        is_reference: np.ndarray = select_wells(sites.metadata, selector) & is_measured
    except platewise.SettingError as error:
        is_reference, cause = np.zeros(len(sites), bool), f" {error}"
    missing = np.setdiff1d(sites.plates[is_measured], sites.plates[is_reference])
    if required and len(missing):
        raise platewise.InputError(
            f"These plates have no usable well of the reference {selector}, so they cannot be scaled: "
            f"{', '.join(missing)}.{cause} {remedy}"
        )
    return is_reference


def fit_reference(rows: Profiles) -> Reference:
    """Pool the reference `rows` of all plates. Each well counts once, as the median of its sites."""
    wells = list(group_rows(compute_well_ids(rows)).values())
    medians = np.array([compute_column_quantile(rows.values[well]) for well in wells])
    scaling = fit_scaling(medians, rows.plates[[well[0] for well in wells]])
    degrees_of_freedom = len(wells) - len(scaling.plates)
    return Reference(compute_column_quantile(scaling.center), scaling.scale[0], degrees_of_freedom)


def scale_on_reference(sites: Profiles, is_reference: np.ndarray, stored: Reference) -> np.ndarray:
    """Center and scale each plate on its reference rows, or with `stored` if it has none."""
    scaled = np.empty(sites.values.shape, np.float32)
    for rows in group_rows(sites.plates).values():
        center, scale = stored.center, np.nan_to_num(stored.scale, nan=1)
        if is_reference[rows].any():
            plate_reference = fit_reference(sites.take(rows[is_reference[rows]]))
            center, scale = plate_reference.center, scale * _estimate_gain(plate_reference, stored)
        scaled[rows] = (sites.values[rows] - center) / scale
    return scaled


def scale_on_plate(sites: Profiles) -> np.ndarray:
    """Scale each plate by the median and the interquartile range of all its rows, as the paper does."""
    scaling = fit_scaling(sites.values, sites.plates, method="robustize")
    return scaling.apply(sites.values, sites.plates).astype(np.float32)


def _estimate_gain(plate: Reference, stored: Reference) -> np.ndarray:
    """Return each feature's ratio of the plate's scale to the stored scale, shrunk toward 1."""
    # A brighter stain must be corrected, but a few wells give a noisy scale. James-Stein shrinkage is
    # therefore applied to the mean of the log ratios, and then to each feature's difference from that mean.
    log_ratios = np.log(plate.scale / stored.scale)
    is_finite = np.isfinite(log_ratios)
    gain = np.ones(len(is_finite))
    if min(plate.degrees_of_freedom, stored.degrees_of_freedom) >= MIN_DEGREES_OF_FREEDOM and is_finite.any():
        # The log of a standard deviation with d degrees of freedom has variance 1/(2d) and bias -1/(2d).
        plate_variance, stored_variance = 0.5 / plate.degrees_of_freedom, 0.5 / stored.degrees_of_freedom
        unbiased = log_ratios[is_finite] + plate_variance - stored_variance
        variance = plate_variance + stored_variance
        mean = unbiased.mean(keepdims=True)
        gain[is_finite] = np.exp(
            _shrink_estimates(mean, variance / len(unbiased)) + _shrink_estimates(unbiased - mean, variance)
        )
    return gain


def _shrink_estimates(estimates: np.ndarray, variance: float) -> np.ndarray:
    shrunk: np.ndarray = estimates * (1 - variance / max(np.mean(estimates**2), variance))
    return shrunk
