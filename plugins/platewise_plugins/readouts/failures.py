"""Single-well hits that look like failed wells. No replicate can confirm or refute them."""

import numpy as np
from scipy.special import pdtrc

from platewise.profiles import Screen

from .layout import Layout
from .plate_scores import compute_median

FAILURE_RATE = 0.01
MAX_CHANCE = 0.03
"""Suspects remain hits if so many failures have a lower probability than this."""
PROFILE_DEVIATION = "Metadata_QC_ProfileDeviation"
MAX_PROFILE_DEVIATION = 3
MIN_VIABILITY = 0.25
MIN_FAILURE_SDS = 6


def find_suspect_treatments(
    screen: Screen, layout: Layout, name: str, scores: np.ndarray, is_hit: np.ndarray
) -> np.ndarray:
    """Return a mask of the hits of the read-out `name` that have one well, which may have failed.

    `scores` has each well's deviation from the null model, which is NaN for an excluded control.
    """
    is_tested = (layout.treatments >= 0) & ~layout.positive & np.isfinite(scores)
    counts = np.bincount(layout.treatments[is_tested], minlength=layout.treatment_count)
    is_single = is_tested & (counts == 1)[layout.treatments]
    is_candidate = is_single & is_hit[layout.treatments]
    # The doses of a series confirm each other.
    is_candidate &= (
        np.bincount(layout.series + 1, is_tested & is_hit[layout.treatments])[layout.series + 1] == 1
    )

    values, changes, ratios = screen.raw.numbers(name), np.empty(len(scores)), np.empty(len(scores))
    for rows in layout.rows_by_plate:
        center = compute_median(values[rows][layout.negative[rows] & np.isfinite(scores[rows])])
        changes[rows], ratios[rows] = values[rows] - center, values[rows] / (center or np.nan)
    viability, deviations = (
        screen.numbers(column) if column in screen.wells.columns else np.full(len(scores), np.nan)
        for column in ("Viability", PROFILE_DEVIATION)
    )
    measures_cell_loss = (viability < 0.5) & (np.abs(ratios - viability) < 0.1)
    is_abnormal = ~measures_cell_loss & ((viability < MIN_VIABILITY) | (deviations > MAX_PROFILE_DEVIATION))
    failed = changes[layout.negative & ~(np.abs(scores) <= MIN_FAILURE_SDS)]
    resembles_failed = (changes >= failed[failed > 0].min(initial=np.inf) / 2) | (
        changes <= failed[failed < 0].max(initial=-np.inf) / 2
    )

    def is_plausible(count: int) -> bool:
        return bool(count and pdtrc(count - 1, FAILURE_RATE * is_single.sum()) > MAX_CHANCE)

    is_suspect = is_candidate & (
        (is_abnormal & is_plausible((is_candidate & is_abnormal).sum()))
        | (resembles_failed & is_plausible(is_candidate.sum()))
    )
    return np.isin(np.arange(layout.treatment_count), layout.treatments[is_suspect])
