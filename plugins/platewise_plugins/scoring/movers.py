"""The features with the largest shifts."""

import numpy as np
import polars as pl

from platewise.profiles import (
    Scores,
    Screen,
    compute_column_mean,
    compute_column_quantile,
    compute_consensus,
    group_rows,
    iterate_blocks,
)

from .ranking import build_treatment_table, find_largest, get_top_ranked_rows

MIN_TIE_FRACTION = 0.25
"""A feature is quantized if more pairs of controls are equal in it. Its noise is then one step or less."""
PAIRS_PER_CONTROL = 4
TOLERANCE = 1e-6
"""Values with a smaller relative difference are equal."""


def find_movers(screen: Screen, *, count: int) -> Scores:
    """List each treatment's largest median shifts, in units of the normalizer's scale, before sphering.

    The controls underestimate the scale of a quantized feature, whose shift is therefore limited.
    """
    replicates, features = screen.replicates(), screen.normalized.features
    quantized = _find_quantized_features(screen)
    bounds = _scale_quantized_features(screen, screen.unsphered.kept[quantized])
    blocks = []
    for block in iterate_blocks(len(replicates), len(features) * len(screen.wells) // len(replicates)):
        wells = np.concatenate(replicates[block])
        groups = np.split(np.arange(len(wells)), np.cumsum([len(rows) for rows in replicates[block]])[:-1])
        shifts = compute_consensus(screen.unsphered.transform(wells), groups)
        if len(quantized):
            limits = np.abs(compute_consensus(bounds[wells], groups))
            shifts[:, quantized] = shifts[:, quantized].clip(-limits, limits)
        rows, ranks, columns = find_largest(np.abs(shifts), count)
        blocks.append((rows + block.start, ranks, columns, shifts[rows, columns]))
    treatments, ranks, columns, shifts = map(np.concatenate, zip(*blocks, strict=True))
    movers = build_treatment_table(
        screen, treatments, Rank=ranks, Feature=pl.Series(features)[columns], Shift=shifts
    )
    top = get_top_ranked_rows(screen, treatments, movers)
    return Scores(
        treatments={"TopFeature": top["Feature"], "TopFeatureShift": top["Shift"]},
        tables={"movers": movers},
    )


def _find_quantized_features(screen: Screen) -> np.ndarray:
    """Return the indices of the selected features in which a plate's controls are often equal."""
    kept, controls = screen.unsphered.kept, np.flatnonzero(screen.negative & screen.usable)
    tie_counts, pair_count = np.zeros(len(kept)), 0
    for rows in group_rows(screen.raw.plate_indices[controls]).values():
        values = screen.raw.values[np.ix_(controls[rows], kept)]
        tolerances = TOLERANCE * np.abs(values)
        for lag in range(1, PAIRS_PER_CONTROL + 1):
            is_tied = np.abs(values[lag:] - values[:-lag]) <= tolerances[lag:]
            tie_counts, pair_count = tie_counts + is_tied.sum(axis=0), pair_count + len(is_tied)
    return np.flatnonzero(tie_counts > MIN_TIE_FRACTION * pair_count)


def _scale_quantized_features(screen: Screen, columns: np.ndarray) -> np.ndarray:
    """Return each well's deviation from its controls in the raw `columns`, divided by a minimum scale.

    That scale is the feature's step. For a feature that saturates, and so has no step, it is the spread of
    all wells, unless the feature has a scale floor and so may be the assay's response.
    """
    deviations = screen.raw.values[:, columns].astype(float)
    if not len(columns):
        return deviations
    deviations[~screen.usable] = np.nan
    ordered = np.sort(deviations, axis=0)
    gaps = np.diff(ordered, axis=0)
    steps = np.min(gaps, axis=0, where=gaps > TOLERANCE * np.abs(ordered[1:]), initial=np.inf)
    steps[~(ordered % 1 > 0).any(axis=0)] = 1
    for rows in group_rows(screen.raw.plate_indices).values():
        controls = rows[(screen.negative & screen.usable)[rows]]
        deviations[rows] -= compute_column_quantile(deviations[controls if len(controls) else rows])
    spreads = np.sqrt(compute_column_mean(deviations**2))
    has_floor = np.isfinite(screen.unsphered.context.scale_floors[columns])
    return np.asarray(deviations / np.fmax(steps, np.where(has_floor, 0, spreads)))
