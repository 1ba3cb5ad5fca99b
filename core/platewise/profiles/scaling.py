"""Centering and scaling each plate on its reference wells."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from .._utils.text import format_truncated_list
from ..errors import InputError
from .matrices import compute_column_mean, compute_column_quantile, group_rows

type ScalingMethod = Literal["pooled", "standardize", "robustize", "mad_robustize"]

ROUNDING_TOLERANCE = 2 * float(np.finfo(np.float32).eps)
"""A spread below this fraction of the center is rounding error."""
OUTLIER_SDS = 5
FAILED_SDS = 2
"""A reference well has failed if the RMS of its z-scores, each capped at `OUTLIER_SDS`, exceeds this."""
SPIKE_SDS = 8
LINEAR_SDS = 2
"""Tail compression is linear up to this z-score, or up to half of a well's RMS if that is larger."""
MIN_PROFILE_FEATURES = 100
"""In a table with fewer features, each is a read-out whose extreme values are preserved."""


@dataclass(frozen=True)
class Scaling:
    """A center and a scale for each plate and feature."""

    plates: np.ndarray
    """The plate labels, sorted."""
    center: np.ndarray
    """Shape (plates, features)."""
    scale: np.ndarray
    """Shape (plates, features), with NaN for a feature without spread."""

    def apply(self, values: np.ndarray, plates: np.ndarray) -> np.ndarray:
        """Return ``(values - center) / scale``.

        Parameters
        ----------
        values
            Floats of shape (rows, features).
        plates
            Each row's plate label.

        Returns
        -------
        numpy.ndarray
            A new array with the shape and dtype of `values`.

        Raises
        ------
        InputError
            If the scaling was not fitted on one of `plates`.
        """
        scaled = np.empty(values.shape, values.dtype)
        for plate, rows in group_rows(plates).items():
            index = np.searchsorted(self.plates, plate)
            if index == len(self.plates) or self.plates[index] != plate:
                raise InputError(f"No scaling was fitted for the plate {plate}. Include it in fit_scaling.")
            if rows[-1] - rows[0] + 1 == len(rows):  # contiguous rows, the usual case, need no copy
                part = scaled[rows[0] : rows[-1] + 1]
                np.subtract(values[rows[0] : rows[-1] + 1], self.center[index], out=part)
                part /= self.scale[index]
            else:
                scaled[rows] = (values[rows] - self.center[index]) / self.scale[index]
        return scaled

    def take(self, features: np.ndarray) -> Self:
        """Return the scaling of a subset of the features.

        Parameters
        ----------
        features
            Column indices or a column mask.

        Returns
        -------
        Scaling
            The centers and scales of those columns.
        """
        return replace(self, center=self.center[:, features], scale=self.scale[:, features])


def fit_scaling(
    values: np.ndarray,
    plates: np.ndarray,
    reference: np.ndarray | None = None,
    *,
    method: ScalingMethod = "pooled",
) -> Scaling:
    """Estimate a center and a scale for each plate and feature.

    Parameters
    ----------
    values
        Floats of shape (rows, features), with NaN for missing values.
    plates
        Each row's plate label.
    reference
        Mask of the rows to fit on. If None, all rows are used.
    method
        ``pooled`` uses each plate's median, and one standard deviation from the residuals of all plates,
        because a few wells suffice for a center but not for a scale. The residuals of failed wells are
        capped. The other methods are pycytominer's, for each plate: ``standardize`` uses the mean and
        standard deviation, ``robustize`` the median and IQR, and ``mad_robustize`` the median and 1.4826 MAD.

    Returns
    -------
    Scaling
        The fit. A feature whose spread is within rounding error of 0 has the scale NaN.

    Raises
    ------
    InputError
        If a plate has no reference row.
    """
    rows_by_plate = group_rows(plates)
    if reference is not None:
        rows_by_plate = {plate: rows[reference[rows]] for plate, rows in rows_by_plate.items()}
    if missing := [str(plate) for plate, rows in rows_by_plate.items() if not len(rows)]:
        raise InputError(
            f"These plates have no usable reference wells for scaling: {format_truncated_list(missing)}. "
            "Check the plate map, or omit these plates."
        )
    centers, spreads = [], []
    for rows in rows_by_plate.values():
        wells = values[rows]
        centers.append(
            compute_column_mean(wells) if method == "standardize" else compute_column_quantile(wells)
        )
        spreads.append(_compute_spread(wells - centers[-1], method))
    center = np.array(centers)
    if method == "pooled":
        scale = _compute_pooled_deviation(spreads)
        scale[scale <= ROUNDING_TOLERANCE * compute_column_quantile(np.abs(center))] = np.nan
        scale = np.broadcast_to(scale, center.shape)
    else:
        scale = np.array(spreads)
        scale[scale <= ROUNDING_TOLERANCE * np.abs(center)] = np.nan
    return Scaling(np.array(list(rows_by_plate)), center, scale)


def cap_spikes(scaled: np.ndarray) -> np.ndarray:
    """Cap each row's most extreme 1% of values in place, at twice the next value or at 8 if that is larger.

    A feature that is almost constant in the controls can put one well at a million standard deviations, which
    would dominate all other features. An effect on many features raises the cap, and is preserved.
    """
    spike_count = scaled.shape[1] // MIN_PROFILE_FEATURES
    rows = np.flatnonzero(((scaled > SPIKE_SDS) | (scaled < -SPIKE_SDS)).any(axis=1))
    if spike_count and len(rows):
        magnitudes = np.fmax(np.abs(scaled[rows]), 0)
        caps = np.maximum(
            2 * np.partition(magnitudes, -spike_count - 1, axis=1)[:, [-spike_count - 1]], SPIKE_SDS
        )
        scaled[rows] = scaled[rows].clip(-caps, caps)
    return scaled


def compress_tails(scaled: np.ndarray) -> np.ndarray:
    """Make each row's large values logarithmic in place, and restore the row's length.

    The few features that respond most would otherwise decide a cosine, and their gain differs most between
    batches. Only a profile's direction changes, so distances and dose responses are preserved.
    """
    width = scaled.shape[1]
    if width < MIN_PROFILE_FEATURES:
        return scaled
    squares = np.vecdot(scaled, scaled)
    is_incomplete = np.isnan(squares)
    squares[is_incomplete] = np.nansum(np.square(scaled[is_incomplete]), axis=1)
    thresholds = np.maximum(np.sqrt(squares / width) / 2, LINEAR_SDS)
    indices = np.flatnonzero(np.abs(scaled) > thresholds[:, None])
    rows, tails = indices // width, scaled.take(indices)
    limits = thresholds[rows]
    compressed = np.copysign(limits * (1 + np.log(np.abs(tails) / limits)), tails)
    scaled.put(indices, compressed)
    remaining = squares - np.bincount(rows, tails**2 - compressed**2, len(scaled))
    scaled *= np.sqrt(squares / np.where(remaining > 0, remaining, 1)).astype(scaled.dtype)[:, None]
    return scaled


def _compute_spread(residuals: np.ndarray, method: ScalingMethod) -> np.ndarray:
    spread: np.ndarray = residuals  # pooled later, over all plates
    if method == "standardize":
        spread = np.sqrt(compute_column_mean(residuals**2))
    elif method == "robustize":
        spread = compute_column_quantile(residuals, 0.75) - compute_column_quantile(residuals, 0.25)
    elif method == "mad_robustize":
        spread = 1.4826 * compute_column_quantile(np.abs(residuals))
    return spread


def _compute_pooled_deviation(residuals_by_plate: list[np.ndarray]) -> np.ndarray:
    # A plate with one reference well has a residual of 0, which carries no information about spread.
    plates = [residuals for residuals in residuals_by_plate if len(residuals) > 1] or residuals_by_plate
    magnitudes = np.abs(np.concatenate(plates))
    robust_scale = compute_column_quantile(magnitudes, 0.75) / 1.15  # the upper quartile of |z| is 1.15
    # Cap only failed wells: many features are 0 in most wells, so isolated outliers are part of the spread.
    with np.errstate(invalid="ignore", divide="ignore"):
        squares = np.minimum(magnitudes / np.where(robust_scale > 0, robust_scale, np.nan), OUTLIER_SDS) ** 2
    failed = compute_column_mean(squares.T) > FAILED_SDS**2
    magnitudes[failed] = np.minimum(magnitudes[failed], OUTLIER_SDS * robust_scale)
    correction = len(magnitudes) / max(len(magnitudes) - len(plates), 1)
    deviation: np.ndarray = np.sqrt(compute_column_mean(magnitudes**2) * correction)
    return deviation
