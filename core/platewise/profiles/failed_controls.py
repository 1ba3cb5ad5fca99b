"""Finding negative controls that failed, before anything is fitted on them."""

from dataclasses import replace

import numpy as np
import polars as pl

from .design import Design
from .matrices import compute_column_quantile, group_rows
from .table import Profiles

FAILED_STATUS = "failed well"
FAILED_SDS = 5
"""A control has failed if the RMS of its robust z-scores exceeds this, plus a margin if controls are few."""
MIN_DEGREES = 5
MAX_FEATURES = 256


def find_failed_controls(wells: Profiles, controls: np.ndarray) -> np.ndarray:
    """Return a mask of the `controls` that are gross outliers. Each plate retains at least half."""
    failed = np.zeros(len(wells), bool)
    rows = np.flatnonzero(controls)
    groups = [group for group in group_rows(wells.plate_indices[rows]).values() if len(group) > 1]
    if (degrees := sum(len(group) - 1 for group in groups)) < MIN_DEGREES:
        return failed
    values = wells.values[rows, :: -(-len(wells.features) // MAX_FEATURES)].astype(float)
    residuals = np.full(values.shape, np.nan)
    for group in groups:
        residuals[group] = values[group] - compute_column_quantile(values[group])
    scales = compute_column_quantile(np.abs(residuals), 0.7) / 1.036  # 70% of |z| are below 1.036
    if not (has_spread := scales > 0).any():
        return failed
    magnitudes, offsets = (
        _compute_magnitudes(part[:, has_spread] / scales[has_spread])
        for part in (residuals, values - compute_column_quantile(values))
    )
    limit = FAILED_SDS * (1 + 10 / (degrees * np.sqrt(has_spread.sum())))
    for group in groups:
        if len(group) == 2:  # both are equally far from their median, so the other plates decide
            group = group[[offsets[group].argmax()]]
            failed[rows[group]] = magnitudes[group] > limit
        else:
            failed[rows[group]] = magnitudes[group] > max(limit, 3 * np.median(magnitudes[group]))
    return failed


def exclude_controls(design: Design, failed: np.ndarray, plate_indices: np.ndarray) -> Design:
    """Return `design` with the negative controls in the mask `failed` marked as unusable."""
    counts = pl.Series(np.bincount(plate_indices[failed], minlength=len(design.plates)))
    return replace(
        design,
        usable=design.usable & ~failed,
        wells=design.wells.with_columns(design.wells["Status"].set(pl.Series(failed), FAILED_STATUS)),
        plates=design.plates.with_columns(pl.col("ScoredWells", "NegativeWells") - counts),
    )


def _compute_magnitudes(scores: np.ndarray) -> np.ndarray:
    """Return each row's RMS with its largest 5% capped, because a spike in a few features is no failure."""
    ordered = np.sort(np.nan_to_num(np.abs(scores)), axis=1)
    magnitudes: np.ndarray = np.sqrt(
        np.square(np.minimum(ordered, ordered[:, [-1 - ordered.shape[1] // 20]])).mean(axis=1)
    )
    return magnitudes
