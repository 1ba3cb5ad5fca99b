"""Calling hits."""

import numpy as np
import polars as pl

from platewise import SettingError
from platewise.profiles import Scores, Screen, group_rows

from .._shared.significance import compute_q_values
from .confounding import PositionTest
from .distance_test import run_distance_test
from .failures import SUSPECT_STATUS

CONFOUNDED_STATUS = "confounded with position"
STANDOUT_FDR_FRACTION = 0.2
"""The standout test is a second test of every treatment, so it uses this fraction of the FDR."""
TESTS = ("mAP", "distance", "feature")


def call_hits(screen: Screen, *, fdr: float) -> Scores:
    """Call hits by mAP, by distance where mAP cannot reach significance, and by a standout feature."""
    table = screen.treatments
    if not {"Distance", "mAP"} <= set(table.columns):
        raise SettingError("The scorer hits requires the scorers distance and replicates before it.")
    is_map_testable = (table["mAP_SmallestP"] * table["mAP"].count() <= fdr).fill_null(False).to_numpy()
    distance = run_distance_test(screen, (table["Status"] == "scored").to_numpy() & ~is_map_testable, fdr)
    standout = (
        table["Standout_P"].to_numpy() if "Standout_P" in table.columns else np.full(len(table), np.nan)
    )
    p_values = np.array([table["mAP_P"].to_numpy(), distance.p_values, standout])
    levels = fdr * np.array([[1], [1], [STANDOUT_FDR_FRACTION]])
    q_values = np.array([compute_q_values(row) for row in p_values])
    is_significant = q_values <= levels
    passed, position_p_values = _test_positions(screen, p_values, is_significant, levels)
    is_confounded = is_significant.any(axis=0) & ~passed.any(axis=0)
    hit_by = np.select(list(passed), TESTS, "")

    statuses = table["Status"].set(pl.Series(is_confounded), CONFOUNDED_STATUS)
    is_suspect = np.zeros(len(screen.wells), bool)
    for index in np.flatnonzero(distance.is_suspect):
        is_suspect[screen.members[index]] = screen.usable[screen.members[index]]
    return Scores(
        treatments={
            "Hit": hit_by != "",
            "HitBy": pl.Series(hit_by).replace("", None),
            "Distance_P": distance.p_values,
            "Distance_Q": q_values[1],
            "Distance_Threshold": distance.thresholds,
            "Position_P": position_p_values,
        },
        revisions={"Status": statuses.set(pl.Series(distance.is_suspect), SUSPECT_STATUS)},
        well_revisions={"Status": screen.wells["Status"].set(pl.Series(is_suspect), SUSPECT_STATUS)},
        summary={
            "fdr": fdr,
            **{f"by_{name.lower()}": (hit_by == name).sum() for name in TESTS},
            "judged_by_distance": np.isfinite(distance.p_values).sum(),
            "expected_false_by_distance": distance.expected_false,
        },
        messages=distance.messages + _describe_withheld(screen, is_confounded, is_suspect),
    )


def _test_positions(
    screen: Screen, p_values: np.ndarray, is_significant: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return which of the three tests each treatment passes given position, and its position p-value."""
    position = np.full(p_values.shape, np.nan)
    if screen.position_variances is None or not is_significant.any():
        return is_significant, position[0]

    def find_passed() -> np.ndarray:
        combined = np.where(position > p_values, position, p_values)
        passed: np.ndarray = np.array([compute_q_values(row) for row in combined]) <= levels
        return passed

    test, indices = (
        PositionTest(screen, screen.position_variances),
        np.flatnonzero(is_significant[:2].any(axis=0)),
    )
    position[:2, indices] = test.compute_p_values(indices)
    indices = np.flatnonzero(is_significant[2] & ~find_passed()[:2].any(axis=0))
    if len(indices):
        features = screen.normalized.features
        for name, members in group_rows(
            screen.treatments["Standout"][indices].to_numpy().astype(str)
        ).items():
            feature_p_values = test.compute_p_values(indices[members], features.index(name))
            position[2, indices[members]] = np.minimum(len(features) * feature_p_values, 1)
    return find_passed(), np.fmin(position[0], position[2])


def _describe_withheld(screen: Screen, is_confounded: np.ndarray, is_suspect: np.ndarray) -> list[str]:
    messages = []
    if count := is_confounded.sum():
        messages.append(
            f"{count} of {len(is_confounded)} treatments differ from the controls, but no more than "
            "untreated wells in the same positions could. They are not hits, and have the Status "
            f"{CONFOUNDED_STATUS!r}. To resolve them, scatter replicates and controls over the plate."
        )
    if is_suspect.any():
        messages.append(
            "These single wells differ from the controls as failed wells do, and are not hits: "
            f"{screen.name_wells(np.flatnonzero(is_suspect))}. Inspect their images, or repeat them."
        )
    return messages
