"""Distance from the negative controls."""

import numpy as np

from platewise.profiles import Normalization, Scores, Screen, group_rows, iterate_blocks


def score_distance(screen: Screen) -> Scores:
    """Score each control under the fit that held it out, and other wells by their mean over all fits."""
    log_distances = np.full(len(screen.wells), np.nan)
    non_control_rows = np.flatnonzero(screen.usable & ~screen.negative)
    for fold in screen.folds:
        log_distances[fold.held_out] = _compute_log_distances(screen, fold, fold.held_out)
    if screen.folds:
        log_distances[non_control_rows] = np.mean(
            [_compute_log_distances(screen, fold, non_control_rows) for fold in screen.folds], axis=0
        )
        log_distances -= np.nanmedian(log_distances[screen.negative])
    distances = np.exp(log_distances)
    # More than half of a treatment's wells reach the lower median, so one failed well cannot raise it.
    replicates = screen.replicates()
    lower_medians = np.full(len(replicates), np.nan)
    for size, members in group_rows(np.array(list(map(len, replicates)))).items():
        if size:
            rows = np.concatenate([replicates[index] for index in members.tolist()]).reshape(-1, size)
            lower_medians[members] = np.sort(distances[rows], axis=1)[:, (size - 1) // 2]
    effects = np.sqrt(np.maximum(distances**2 - 1, 0))
    return Scores(wells={"Distance": distances, "Effect": effects}, treatments={"Distance": lower_medians})


def _compute_log_distances(screen: Screen, fold: Normalization, rows: np.ndarray) -> np.ndarray:
    squares = np.empty(len(rows))
    for block in iterate_blocks(len(rows), len(fold.kept)):
        squares[block] = np.nansum(np.square(fold.transform(rows[block]), dtype=float), axis=1)
    # Controls that are all equal in a feature would be at distance 0, so its scale floor counts as noise.
    squares += np.isfinite(fold.context.scale_floors[fold.kept]).sum()
    # A median of n wells adds an error of about 1.5 / (n + 0.5) times a well's variance.
    reference_counts = np.array([fold.plate_references[plate] for plate in screen.raw.plates[rows]])
    log_distances: np.ndarray = np.log(np.maximum(squares / (1 + 1.5 / (reference_counts + 0.5)), 1e-12)) / 2
    return log_distances
