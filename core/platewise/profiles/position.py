"""The default position correction: fitted on controls and inactive wells, confirmed on held-out wells."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from .design import Design
from .layout import get_positions, index_substances, spread_to_wells
from .matrices import compute_column_mean, compute_column_quantile, group_rows
from .position_model import PositionModel, encode_indicators, has_position_signal
from .table import Profiles

PROBE_COUNT = 64
"""The number of evenly spaced features on which a plate's model is chosen."""
MIN_TRAINING_WELLS = 24
MIN_SUBSTANCES = 12
"""With fewer substances on a plate, most of them may be active, so only the controls are trained on."""
CONFIRMATION_Z = 3
MAX_EFFECT_SDS = 3
"""A larger difference between the controls and the other wells is not attributed to position."""
MAX_ERROR_VARIANCE = 0.7
"""An estimate with a larger mean variance, relative to the noise of a well, is an extrapolation."""
LINE_SDS = (0, 0.3, 1)


@dataclass(frozen=True)
class _PlateLayout:
    """The design of one plate's wells, with one entry per well."""

    positions: np.ndarray
    strata: np.ndarray
    controls: np.ndarray
    treated: np.ndarray
    """Mask of the usable wells of treatments other than positive controls."""
    substances: np.ndarray
    """An index that the wells of a substance share. Each control has its own."""
    dose_levels: np.ndarray


def remove_confirmed_position_effects(wells: Profiles, design: Design) -> tuple[Profiles, np.ndarray]:
    """Return the corrected wells, and the relative error variance of each correction (0 if there is none)."""
    positions = get_positions(wells.metadata)
    substances = index_substances(design.treatments, design.treatment_columns, design.dose_column)
    well_substances = spread_to_wells(substances, design.members, len(wells), -1)
    dose_levels = spread_to_wells(_compute_dose_levels(design, substances), design.members, len(wells), 0)
    columns = (
        positions,
        wells.plate_indices,
        design.usable & design.negative,
        design.usable & (well_substances >= 0) & ~design.positive,
        np.where(well_substances < 0, -1 - np.arange(len(wells)), well_substances),
        dose_levels,
    )
    probes = np.unique(np.linspace(0, len(wells.features) - 1, PROBE_COUNT).astype(int))
    values, variances = wells.values, np.zeros(len(wells))
    for rows in group_rows(wells.plates).values():
        rows = rows[design.usable[rows] & ((well_substances[rows] >= 0) | design.negative[rows])]
        layout = _PlateLayout(*(column[rows] for column in columns))
        if fit := _fit_plate(wells.values[np.ix_(rows, probes)].astype(float), layout):
            model, training = fit
            values = values.copy() if values is wells.values else values
            values[rows] -= _estimate_effects(values[rows].astype(float), model, training, layout)
            variances[rows] = model.compute_error_variances(training)
    return wells if values is wells.values else replace(wells, values=values), variances


def _compute_dose_levels(design: Design, substances: np.ndarray) -> np.ndarray:
    """Return each treatment's dose rank, or 0 in the lowest third of a series, which is presumed inactive."""
    table = design.treatments
    doses = [name for name in design.treatment_columns if table[name].dtype.is_numeric()]
    if not doses:
        return np.zeros(len(table), int)
    table = pl.DataFrame({"dose": table[design.dose_column or doses[-1]], "substance": substances})
    rank = pl.col("dose").rank("dense").over("substance").fill_null(0)
    levels = pl.when(rank > (rank.max().over("substance") / 3).ceil()).then(rank).otherwise(0)
    return table.select(levels).to_series().to_numpy()


def _fit_plate(values: np.ndarray, layout: _PlateLayout) -> tuple[PositionModel, np.ndarray] | None:
    """Return a confirmed model and its training wells, or None if there is none."""
    options = [layout.controls]
    if len(np.unique(layout.substances[layout.treated])) >= MIN_SUBSTANCES:
        options.insert(0, layout.controls | layout.treated)
    for candidates in options:
        if candidates.sum() < MIN_TRAINING_WELLS or layout.controls.sum() < 2:
            return None
        scores = _standardize(values, candidates, layout.strata)
        if not has_position_signal(scores[candidates].clip(-4, 4), layout.positions[candidates]):
            return None
        groups = np.hstack([encode_indicators(layout.strata), encode_indicators(layout.dose_levels)[:, 1:]])
        model = PositionModel.build(layout.positions, layout.substances, groups)
        if not _is_confirmed(scores.clip(-4, 4), model, candidates):
            return None
        offset_model = replace(model, covariates=np.column_stack([groups, ~layout.controls]))
        training, scores = _find_inactive_wells(scores, offset_model, candidates, layout.controls)
        if training.sum() < max(MIN_TRAINING_WELLS, candidates.sum() / 2):
            continue
        if (others := training & ~layout.controls & (layout.dose_levels == 0)).any():
            residuals = scores - offset_model.predict(scores, training)[0]
            offsets = np.median(residuals[others], axis=0) - np.median(residuals[layout.controls], axis=0)
            model = offset_model if np.mean(offsets**2) > MAX_EFFECT_SDS**2 else model
        model = min(
            map(model.with_line_sd, LINE_SDS),
            key=lambda option: np.square(scores - sum(option.predict(scores, training)))[training].sum(),
        )
        if _is_confirmed(scores, model, training) and _is_plausible(scores, model, training, layout.controls):
            return model, training
    return None


def _standardize(values: np.ndarray, reference: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return robust z-scores, with 0 for a missing value and without the features that have no spread."""
    residuals = values.copy()
    for rows in group_rows(strata).values():
        residuals[rows] -= compute_column_quantile(values[rows[reference[rows]]])
    scales = 1.4826 * compute_column_quantile(np.abs(residuals[reference]))
    scores: np.ndarray = np.nan_to_num(residuals[:, scales > 0] / scales[scales > 0]).clip(-100, 100)
    return scores


def _compute_agreement(targets: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """Return each feature's z statistic for the correlation of `targets` with their predicted `effects`."""
    # A well is both a target and a predictor of the others, which doubles the variance of the sum.
    products = targets * effects
    statistics: np.ndarray = products.sum(axis=0) / np.sqrt(2 * np.square(products).sum(axis=0) + 1e-300)
    return statistics


def _is_confirmed(scores: np.ndarray, model: PositionModel, training: np.ndarray) -> bool:
    """Return whether held-out wells agree with their predictions, in all features together or in one."""
    effects = model.predict(scores, training)[0][training]
    basis = np.linalg.qr(model.covariates[training])[0]
    targets, effects = (part - basis @ (basis.T @ part) for part in (scores[training], effects))
    products = (targets * effects).sum(axis=1, keepdims=True)
    overall = _compute_agreement(products, np.ones(1))[0]
    return bool(max(overall, _compute_agreement(targets, effects).max(initial=0) - 1) > CONFIRMATION_Z)


def _find_inactive_wells(
    scores: np.ndarray, model: PositionModel, candidates: np.ndarray, controls: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `candidates` whose residuals resemble the controls', and `scores` in units of that noise."""
    training, cutoff = candidates, 1.4 + 2.1 / np.sqrt(scores.shape[1])
    for limit in (4, 100, 100):
        residuals = scores - sum(model.predict(scores.clip(-limit, limit), training))
        noise = 1.4826 * compute_column_quantile(np.abs(residuals[training]))
        noise = np.minimum(noise, 1.2 * residuals[controls].std(axis=0, ddof=1)).clip(0.01)
        training = candidates & (np.square((residuals / noise).clip(-10, 10)).mean(axis=1) < cutoff**2)
        if training.sum() < MIN_TRAINING_WELLS:
            break
    return training, scores / noise


def _is_plausible(
    scores: np.ndarray, model: PositionModel, training: np.ndarray, controls: np.ndarray
) -> bool:
    """Return whether the estimate is precise, suits the controls, and is not far larger than their spread."""
    effects, levels = model.predict(scores, training)
    before, after = ((scores - levels - part)[controls].var(axis=0).mean() for part in (0, effects))
    return bool(
        model.compute_error_variances(training).mean() < MAX_ERROR_VARIANCE
        and after < 1.5 * before
        and effects.var(axis=0).mean() < MAX_EFFECT_SDS**2 * max(before, 1)
    )


def _estimate_effects(
    values: np.ndarray, model: PositionModel, training: np.ndarray, layout: _PlateLayout
) -> np.ndarray:
    """Return the position effects of all features, each shrunk to the part that held-out wells confirm."""
    is_variable = np.fmax.reduce(values[layout.controls]) > np.fmin.reduce(values[layout.controls])
    for rows in group_rows(layout.strata).values():
        values[rows] -= compute_column_mean(values[rows[training[rows]]])
    values[np.isnan(values)] = 0
    limits = 4 * values[training].std(axis=0)
    values = values.clip(-limits, limits)
    effects, levels = model.predict(values, training)
    targets, predicted = (values - levels)[training], effects[training]
    slopes = (targets * predicted).sum(axis=0) / (np.square(predicted).sum(axis=0) + 1e-300)
    effects -= effects[layout.controls].mean(axis=0)
    effects *= slopes.clip(0, 1) * (is_variable & (_compute_agreement(targets, predicted) > 1))
    return effects
