"""Single wells that differ from the controls as failed wells do. No replicate can confirm or refute them."""

import re

import numpy as np
from scipy.special import pdtrc

from platewise.profiles import Screen, cast_to_float, compute_column_quantile, iterate_blocks, normalize_rows

SUSPECT_STATUS = "possibly failed well"
FAILURE_RATE = 0.01
"""The fraction of wells that are presumed to fail."""
MAX_CHANCE = 0.02
"""Suspects are accepted if so many failures have a lower probability than this."""
MIN_FEATURES = 20
"""With fewer features, a change in most of them is no sign of failure."""
GROSS_SDS = 3
"""A well is suspect if most features are this far from the controls."""
BROAD_SDS = 1.25
"""The same for a well that lost half its cells, or if other wells failed. A typical control is at 0.67."""
MIN_COSINE = 0.7
MAX_FAILED_CONTROLS = 256
QUALITY_SDS = 6
QUALITY_PATTERN = re.compile(
    r"^Metadata_(QC_|.*(Focus|Blur|Saturat|PowerLogLog|ImageQuality))", re.IGNORECASE
)


def find_suspect_wells(
    screen: Screen, rows: np.ndarray, viability: np.ndarray, tested_count: int
) -> np.ndarray:
    """Return a mask of the outliers `rows`, among `tested_count` single wells, that failure explains.

    A well is suspect if most of its features changed grossly, or if it resembles a failed control. It is not
    if another dose of its substance resembles it, or if there are more suspects than failures are plausible.
    Poor image quality makes a well suspect in any case.
    """
    failed = np.flatnonzero((screen.wells["Status"] == "failed well").to_numpy())[:MAX_FAILED_CONTROLS]
    templates = np.nan_to_num(screen.unsphered.transform(failed))
    is_gross, is_broad, resembles_failed = np.zeros((3, len(rows)), bool)
    # The scale of few controls is imprecise, which raises the z-scores of all wells.
    broad_limit = BROAD_SDS * (1 + 3 / max(1, int((screen.negative & screen.usable).sum())))
    for block in iterate_blocks(len(rows), templates.shape[1]):
        values = np.nan_to_num(screen.unsphered.transform(rows[block]))
        if values.shape[1] >= MIN_FEATURES:
            limits = np.where(viability[rows[block]] < 0.5, BROAD_SDS, GROSS_SDS)
            medians = np.median(np.abs(values), axis=1)
            is_gross[block], is_broad[block] = medians > limits, medians > broad_limit
        resembles_failed[block] = (
            (normalize_rows(values) @ normalize_rows(templates).T > MIN_COSINE)
            & (values @ templates.T > np.square(templates).sum(axis=1) / 4)
        ).any(axis=1)
    is_suspect = resembles_failed & is_chance_count(len(rows), tested_count)
    if is_chance_count(int(is_gross.sum()), tested_count):
        is_suspect |= is_gross
        # Failure has degrees: where some wells fail grossly, a few times as many fail in part.
        if (len(failed) or is_gross.any()) and is_chance_count(int(is_broad.sum()) // 3, tested_count):
            is_suspect |= is_broad
    for index in np.flatnonzero(is_suspect):
        is_suspect[index] = not _is_supported_by_series(screen, rows[index])
    suspects: np.ndarray = is_suspect | _find_poor_images(screen)[rows]
    return suspects


def is_chance_count(count: int, tested_count: int) -> bool:
    """Return whether `count` of `tested_count` wells can plausibly have failed."""
    return count == 0 or bool(pdtrc(count - 1, FAILURE_RATE * tested_count) > MAX_CHANCE)


def _is_supported_by_series(screen: Screen, row: int) -> bool:
    """Return whether another dose of the substance in the well `row` responds in the same direction."""
    others = np.flatnonzero((screen.substances == screen.substances[row]) & screen.usable)
    others = others[(others != row) & (screen.numbers("Distance")[others] > 2)]
    profiles = normalize_rows(screen.normalized.values[np.append(others, row)])
    return bool((profiles[:-1] @ profiles[-1] > 0.5).any())


def _find_poor_images(screen: Screen) -> np.ndarray:
    """Return a mask of the wells that are outliers in a numeric image quality column."""
    is_poor = np.zeros(len(screen.wells), bool)
    for name in filter(QUALITY_PATTERN.search, screen.wells.columns):
        values = cast_to_float(screen.wells[name]).to_numpy()[:, None]
        deviations = np.abs(values - compute_column_quantile(values[screen.usable]))
        if (scale := 1.4826 * compute_column_quantile(deviations[screen.usable])[0]) > 0:
            is_poor |= deviations[:, 0] > QUALITY_SDS * scale
    return is_poor
