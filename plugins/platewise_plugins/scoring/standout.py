"""Tests of single features. A change in a few of thousands barely affects a distance or a cosine."""

import numpy as np
import polars as pl
from scipy.special import stdtr

from platewise.profiles import Scores, Screen, compute_column_mean, group_rows, iterate_blocks

from .._shared.significance import compute_q_values

MARGIN = 2
"""Replicates must deviate this many times as much as any control, since real tails are heavier than t's."""


def find_standouts(screen: Screen) -> Scores:
    """Find each replicated treatment's most significant feature, by t tests with Bonferroni correction."""
    values, selected = screen.unsphered.wells.values, screen.unsphered.kept
    plate_indices = screen.raw.plate_indices
    controls = np.flatnonzero(screen.negative & screen.usable)
    centers = np.full((len(screen.plates), len(selected)), np.nan)
    squares, control_degrees, max_residuals = np.zeros((3, len(selected)))
    for plate, rows in group_rows(plate_indices[controls]).items():
        wells = values[np.ix_(controls[rows], selected)].astype(float)
        centers[plate] = compute_column_mean(wells)
        residuals = np.abs(wells - centers[plate])
        squares += np.nansum(residuals**2, axis=0)
        control_degrees += np.maximum(np.isfinite(wells).sum(axis=0) - 1, 0)
        max_residuals = np.fmax(max_residuals, np.fmax.reduce(residuals, axis=0))
    control_counts = np.bincount(plate_indices[controls], minlength=len(screen.plates)).clip(1)
    max_residuals[control_degrees < 2] = np.inf

    replicates = screen.replicates()
    p_values = np.full(len(replicates), np.nan)
    names: list[str | None] = [None] * len(replicates)
    for replicate_count, members in group_rows(np.array([len(rows) for rows in replicates])).items():
        for block in iterate_blocks(
            len(members) if replicate_count > 1 else 0, 4 * replicate_count * values.shape[1]
        ):
            rows = np.array([replicates[index] for index in members[block]])
            shifts = values[rows].take(selected, axis=2) - centers[plate_indices[rows]]
            consistent_shifts = _compute_consistent_shifts(shifts)
            p_values[members[block]] = 1
            for row in np.flatnonzero((consistent_shifts > MARGIN * max_residuals).any(axis=1)):
                candidates = np.flatnonzero(consistent_shifts[row] > MARGIN * max_residuals)
                candidate_shifts, plate_well_counts = (
                    shifts[row][:, candidates],
                    np.bincount(plate_indices[rows[row]], minlength=len(centers)),
                )
                counts, mean = (
                    np.isfinite(candidate_shifts).sum(axis=0),
                    compute_column_mean(candidate_shifts),
                )
                degrees = control_degrees[candidates] + counts - 1
                variance = (squares[candidates] + np.nansum((candidate_shifts - mean) ** 2, axis=0)) / degrees
                error = np.sqrt(
                    variance
                    * (1 / counts + ((plate_well_counts / replicate_count) ** 2 / control_counts).sum())
                )
                t_values = np.minimum(consistent_shifts[row, candidates], np.abs(mean)) / np.maximum(
                    error, 1e-300
                )
                feature_p_values = 2 * len(selected) * stdtr(degrees, -t_values)
                if (best := feature_p_values.min()) < 1:
                    index = members[block][row]
                    p_values[index] = best
                    names[index] = screen.normalized.features[candidates[feature_p_values.argmin()]]
    q_values = compute_q_values(p_values)
    features = pl.Series(names, dtype=pl.String)
    return Scores(treatments={"Standout": features, "Standout_P": p_values, "Standout_Q": q_values})


def _compute_consistent_shifts(shifts: np.ndarray) -> np.ndarray:
    """Return the shift that all of up to three wells, or a majority of more, reach in one direction.

    `shifts` has the shape (treatments, wells, features).
    """
    well_count = shifts.shape[1]
    required_count = max(min(well_count, 3), well_count // 2 + 1)
    ordered = np.sort(np.where(np.isnan(shifts), 0, shifts), axis=1)
    return np.maximum(ordered[:, well_count - required_count], -ordered[:, required_count - 1])
