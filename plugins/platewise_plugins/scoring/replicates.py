"""Replicate mean average precision (mAP), as copairs defines phenotypic activity, with held-out controls."""

import itertools
import math
from functools import lru_cache

import numpy as np

from platewise.profiles import Scores, Screen, group_rows, iterate_blocks, normalize_rows

from .._shared.significance import compute_q_values

MAX_REPLICATES = 128
"""A treatment with more wells is scored on this many, evenly spaced."""


def score_replicates(screen: Screen) -> Scores:
    """Compute each treatment's mAP, p-value, q-value, and the smallest p-value that its design allows."""
    held_out = np.concatenate([np.array([], int), *(fold.held_out for fold in screen.folds)])
    plate_indices = screen.raw.plate_indices
    plate_control_counts = np.bincount(plate_indices[held_out], minlength=len(screen.plates))
    groups, control_counts = {}, {}
    for index, rows in enumerate(screen.replicates()):
        if len(rows) > MAX_REPLICATES:
            rows = rows[np.linspace(0, len(rows) - 1, MAX_REPLICATES).astype(int)]
        if len(rows) > 1 and (count := int(plate_control_counts[np.unique(plate_indices[rows])].sum())):
            groups[index], control_counts[index] = rows, count

    scores, p_values, q_values, min_p_values = np.full((4, len(screen.treatments)), np.nan)
    tested = list(groups)
    draw_count = int(np.clip(400 * len(tested), 20_000, 200_000))
    for index, ahead in zip(
        tested, _count_controls_ahead(screen, list(groups.values()), plate_indices), strict=True
    ):
        scores[index] = compute_average_precision(np.sort(ahead, axis=1)).mean()
        p_values[index], min_p_values[index] = compute_p_value(
            scores[index], len(ahead) - 1, control_counts[index], draw_count
        )
    q_values[tested] = compute_q_values(p_values[tested])
    return Scores(
        treatments={"mAP": scores, "mAP_P": p_values, "mAP_Q": q_values, "mAP_SmallestP": min_p_values}
    )


def compute_average_precision(ahead: np.ndarray) -> np.ndarray:
    """Return the average precision from ascending counts (last axis) of controls ahead of each replicate."""
    ranks = np.arange(1, ahead.shape[-1] + 1)
    precision: np.ndarray = (ranks / (ranks + ahead)).mean(axis=-1)
    return precision


def compute_p_value(score: float, replicates: int, controls: int, draw_count: int) -> tuple[float, float]:
    """Return the fraction of rankings that reach `score`, and the smallest possible value of that fraction.

    A ranking orders `replicates` wells among `controls` wells. As in copairs, a treatment counts as one
    ranking, because the rankings of its wells are not independent.
    """
    ranking_count = math.comb(replicates + controls, replicates)
    null = _compute_null_distribution(replicates, controls, min(draw_count, 4_000_000 // replicates))
    exceeding_count = len(null) - int(np.searchsorted(null, score - 1e-9))
    min_p_value = max(1 / ranking_count, 1e-300)
    if len(null) == ranking_count:
        return exceeding_count / ranking_count, min_p_value
    # Exactly one ranking is perfect. For other scores, sampling cannot resolve less than 1 / draw_count.
    return min_p_value if score == 1 else max(
        min_p_value, (exceeding_count + 1) / (len(null) + 1)
    ), min_p_value


@lru_cache(maxsize=64)
def _compute_null_distribution(replicates: int, controls: int, draw_count: int) -> np.ndarray:
    """Return the sorted scores of all rankings, or of `draw_count` random ones if there are more."""
    if math.comb(replicates + controls, replicates) <= draw_count:
        ahead = np.array(list(itertools.combinations_with_replacement(range(controls + 1), replicates)))
    else:
        rng = np.random.default_rng(0)
        gaps = rng.multinomial(controls, rng.dirichlet(np.ones(replicates + 1), draw_count))
        ahead = gaps[:, :-1].cumsum(axis=1)
    return np.sort(compute_average_precision(ahead))


def _count_controls_ahead(
    screen: Screen, groups: list[np.ndarray], plate_indices: np.ndarray
) -> list[np.ndarray]:
    """Count, for each pair of wells in a group, the controls that are at least as similar to the first.

    Only the controls on the group's plates are counted.
    Each control is compared under the fit that held it out. Under any other fit, replicates would share an
    error of the center that the control does not have, which would inflate their similarity.
    """
    ahead = [np.zeros((len(rows), len(rows)), int) for rows in groups]
    for fold in screen.folds if groups else ():
        controls = normalize_rows(fold.transform(fold.held_out))
        rows_by_plate = group_rows(plate_indices[fold.held_out])
        cached_plates, plate_controls = None, controls
        for block in iterate_blocks(len(groups), max(map(len, groups)) * controls.shape[1]):
            wells = normalize_rows(fold.transform(np.concatenate(groups[block])))
            parts = np.split(wells, np.cumsum([len(rows) for rows in groups[block]]))
            for rows, part, counts in zip(groups[block], parts, ahead[block], strict=False):
                if (plates := set(plate_indices[rows].tolist())) != cached_plates:
                    cached_plates = plates
                    plate_controls = controls[
                        [row for plate in plates for row in rows_by_plate.get(plate, ())]
                    ]
                counts += ((part @ plate_controls.T)[:, None, :] >= (part @ part.T)[:, :, None]).sum(axis=2)
    return [counts[~np.eye(len(counts), dtype=bool)].reshape(len(counts), -1) for counts in ahead]
