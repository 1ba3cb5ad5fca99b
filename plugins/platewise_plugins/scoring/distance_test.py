"""The test of treatments that have too few replicates for mAP."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from platewise.profiles import Screen

from .._shared.significance import compute_q_values
from .failures import find_suspect_wells
from .tail import (
    MAX_FEW_FEATURES,
    choose_tail_exponent,
    compute_bulk_probability,
    compute_tail_probability,
    solve_threshold,
)
from .toxicity import compute_viability

MIN_CONTROLS = 3
MIN_BULK_WELLS = 64
MIN_OUTLIER_GAP = 1.5
"""Outlying controls are excluded only if they are this many times as distant as the next control."""


@dataclass
class DistanceTest:
    """The result, with one entry per treatment in each array. The p-value of a suspect is NaN."""

    p_values: np.ndarray
    thresholds: np.ndarray
    is_suspect: np.ndarray
    expected_false: float
    messages: list[str]


def run_distance_test(screen: Screen, tested: np.ndarray, fdr: float) -> DistanceTest:
    """Compare the distances of the treatments in the mask `tested` with those of the held-out controls."""
    table = screen.treatments
    p_values, thresholds = np.full((2, len(table)), np.nan)
    result = DistanceTest(p_values, thresholds, np.zeros(len(table), bool), 0, [])
    if not tested.any():
        return result
    controls, result.messages = _get_calibration_distances(screen)
    units = "treatment doses" if screen.dose_column else "treatments"
    cause = f"{tested.sum()} of {len(table)} {units} have too few replicates to reach significance by mAP"
    if len(controls) < MIN_CONTROLS:
        result.messages.append(
            f"{cause}, and {len(controls)} held-out controls cannot calibrate a distance threshold. They "
            "are not tested by distance either. Add negative controls."
        )
        return result
    well_counts = table["ScoredWells"].to_numpy().astype(int)
    feature_count, distances = len(screen.normalized.features), table["Distance"].to_numpy()
    exponent = choose_tail_exponent(len(controls), feature_count)
    is_single = tested & (well_counts == 1) & (table["Role"] == "treatment").to_numpy()

    def compute_probability(values: np.ndarray, well_count: int) -> np.ndarray:
        probabilities = compute_tail_probability(values, np.array(well_count), controls, exponent)
        if well_count == 1 and feature_count <= MAX_FEW_FEATURES and is_single.sum() >= MIN_BULK_WELLS:
            probabilities = np.fmin(probabilities, compute_bulk_probability(values, distances[is_single]))
        return probabilities

    groups = {count: tested & (well_counts == count) for count in np.unique(well_counts[tested])}
    for count, members in groups.items():
        p_values[members] = compute_probability(distances[members], count)
    if len(outliers := np.flatnonzero(is_single & (compute_q_values(p_values) <= fdr))):
        replicates = screen.replicates()
        rows = np.concatenate([replicates[index] for index in outliers])
        result.is_suspect[outliers] = find_suspect_wells(
            screen, rows, compute_viability(screen), is_single.sum()
        )
        p_values[result.is_suspect] = np.nan
    result.expected_false = fdr * max(1, int((compute_q_values(p_values) <= fdr).sum()))
    probability = result.expected_false / max(1, int(np.isfinite(p_values).sum()))
    for count, members in groups.items():
        thresholds[members] = solve_threshold(probability, partial(compute_probability, well_count=count))
    if len(finite := thresholds[np.isfinite(thresholds)]):
        span = " to ".join(dict.fromkeys(f"{end:.3g}" for end in (finite.min(), finite.max())))
        result.messages.append(
            f"{cause} at FDR {fdr:g}. Their distance threshold is {span}, calibrated on {len(controls)} "
            f"held-out controls. At most {result.expected_false:.2g} hits by distance are expected "
            "to be false."
        )
    return result


def _get_calibration_distances(screen: Screen) -> tuple[np.ndarray, list[str]]:
    """Return the held-out controls' distances and any warnings. A few isolated outliers are excluded."""
    distances = screen.numbers("Distance")
    rows = np.flatnonzero(screen.negative & np.isfinite(distances))
    if len(rows) < 8:
        return distances[rows], []
    rows = rows[np.argsort(-distances[rows])]
    ordered = distances[rows]
    # The median is 1, and the upper quartile of a normal variable is 0.67 standard deviations above it.
    outlier_count = int((ordered > max(2, 1 + 6 * (np.quantile(ordered, 0.75) - 1) / 0.67)).sum())
    if not outlier_count:
        return ordered, []
    names = screen.name_wells(rows[:outlier_count])
    is_isolated = ordered[outlier_count - 1] > MIN_OUTLIER_GAP * ordered[outlier_count]
    if is_isolated and outlier_count <= 2:
        return ordered[outlier_count:], [
            f"These controls are up to {ordered[0]:.3g} times as distant as the others, and are excluded "
            f"from the distance threshold: {names}. Treated wells can fail too, so inspect the hits' images."
        ]
    return ordered, [
        f"These controls are up to {ordered[0]:.3g} times as distant as the others, and raise the distance "
        f"threshold: {names}. If their images show that they failed, drop them with --exclude."
    ]
