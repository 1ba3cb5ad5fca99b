"""Minimum scales for read-outs that do not vary in the reference wells, such as percent positive cells."""

import re

import numpy as np

from .matrices import group_rows
from .scaling import MIN_PROFILE_FEATURES, ROUNDING_TOLERANCE, fit_scaling
from .table import Profiles

FULL_RESPONSE_SDS = 20
"""The z-score of the largest response in a feature whose noise the reference wells do not show."""
NAMED_RESOLUTIONS = {r"percent|pct|%": 1.0, r"fraction|proportion": 0.01}
"""The smallest meaningful difference of a feature whose name matches a pattern."""


def compute_scale_floors(wells: Profiles, usable: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return each feature's minimum scale, or NaN if the reference wells alone determine its scale.

    A feature has a floor if most reference wells of a plate are equal in it, and another well differs. The
    floor is at least the feature's resolution, so that one positive cell is not a response.
    """
    rows_by_plate = group_rows(wells.plate_indices[reference])
    reference_rows = np.flatnonzero(reference)
    tie_counts, pair_counts = np.zeros((2, len(wells.features)))
    for rows in rows_by_plate.values():
        values = wells.values[reference_rows[rows]]
        differences = np.abs(np.diff(values, axis=0))
        tie_counts += (differences <= ROUNDING_TOLERANCE * np.abs(values[1:])).sum(axis=0)
        pair_counts += np.isfinite(differences).sum(axis=0)
    floors = np.full(len(wells.features), np.nan, wells.values.dtype)
    if len(tied := np.flatnonzero(tie_counts > pair_counts / 2)):
        values = wells.values[np.ix_(usable, tied)]
        scaling = fit_scaling(values, wells.plate_indices[usable], reference[usable])
        deviations = np.abs(values - scaling.center[wells.plate_indices[usable]])
        is_profile = len(wells.features) >= MIN_PROFILE_FEATURES
        for index, column, deviation in zip(tied, values.T, deviations.T, strict=True):
            treated = ~reference[usable] & np.isfinite(deviation)
            floors[index] = _compute_floor(
                wells.features[index], column[treated], deviation[treated], is_profile=is_profile
            )
    return floors


def _compute_floor(name: str, values: np.ndarray, deviations: np.ndarray, *, is_profile: bool) -> float:
    responses = values[deviations > ROUNDING_TOLERANCE * np.abs(values)]
    if not len(responses):
        return np.nan
    resolution = next(
        (step for pattern, step in NAMED_RESOLUTIONS.items() if re.search(pattern, name, re.I)), 0
    )
    # A concentration is also 0 in all controls, but repeats a few values in most other wells.
    is_annotation = len(responses) > max(len(values) / 2, 2 * len(np.unique(responses)) - 1)
    if is_annotation and not resolution:
        return np.nan
    resolution = resolution or float((responses % 1 == 0).all())
    floor = float(deviations.max()) / FULL_RESPONSE_SDS
    # Among hundreds of features, some quantized ones are constant in the controls by chance.
    if is_profile and not 0 < resolution <= floor:
        return np.nan
    return max(floor, resolution)
