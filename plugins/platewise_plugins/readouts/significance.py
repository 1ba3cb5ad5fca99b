"""Testing whether the wells of each treatment deviate from the null model."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import betainc, ndtr, ndtri, stdtr

from .deviations import Deviations
from .layout import Layout
from .plate_scores import MAD_TO_SD, compute_median

DISCORDANCE = 5
"""A well that exceeds the majority of its replicates by this many standard deviations is left out."""
MIN_CALIBRATION_TREATMENTS = 16


@dataclass(frozen=True)
class Significance:
    """The arrays have one value per treatment, which is NaN if it was not tested."""

    p_values: np.ndarray
    statistics: np.ndarray
    """The t statistic, which is negative for a decrease."""


def compute_significance(deviations: Deviations, layout: Layout, sign: int) -> Significance:
    """Test the mean of each treatment's scores, limited to what a majority of its wells supports.

    `sign` is 1 or -1 for a one-sided test, and 0 for a two-sided test.
    """
    rows = np.flatnonzero((layout.treatments >= 0) & np.isfinite(deviations.scores))
    wells = pl.DataFrame(
        {
            "index": layout.treatments[rows],
            "plate": layout.plates[rows],
            "score": deviations.scores[rows],
            "prediction_sd": deviations.prediction_sds[rows],
            "degrees": deviations.degrees[rows],
            "layout_degrees": deviations.layout_degrees[rows],
            "center_sd": deviations.center_sds[rows],
            "is_library": deviations.is_library[rows],
        }
    )
    score = pl.col("score")
    wells = wells.with_columns(sign=pl.when(score.median().over("index") < 0).then(-1).otherwise(1))
    wells = _add_majority_score(wells.with_columns(score * pl.col("sign")))
    wells = _add_majority_score(wells.filter(score <= pl.col("majority") + DISCORDANCE))
    table = (
        wells.group_by("index")
        .agg(pl.all().mean(), count=pl.len(), plate_count=pl.col("plate").n_unique())
        .sort("index")
    )
    column = {name: table[name].to_numpy().astype(float) for name in table.columns}

    count, shared_variance = column["count"], column["prediction_sd"] ** 2
    variance = 1 / count + shared_variance
    # Replicates can share errors that the model lacks. Where most treatments are inactive, they show these.
    is_calibrating = (count > 1) & (column["is_library"] > 0.5)
    if is_calibrating.sum() >= MIN_CALIBRATION_TREATMENTS:
        inflation = MAD_TO_SD * compute_median(np.abs(column["score"] / np.sqrt(variance))[is_calibrating])
        variance = np.where(count > 1, variance * max(inflation, 1) ** 2, variance)
    effect = np.minimum(column["score"], _convert_majority_to_mean(column["majority"], count)).clip(0)
    statistic = column["sign"] * effect / np.sqrt(variance)
    # A few controls cannot show the tail that a single well is compared with, so presume a heavy one.
    unseen_tail_weight = (count == 1) * (1 - column["is_library"]) * column["center_sd"] ** 2 / 2
    # The variances of different plates have separate errors.
    degrees = 1 / (
        1 / np.minimum(column["degrees"] * column["plate_count"], deviations.total_degrees)
        + (shared_variance / variance) ** 2 / (column["layout_degrees"] * column["plate_count"])
        + deviations.tail_weight / count
        + unseen_tail_weight
    )
    p_values, statistics = np.full((2, layout.treatment_count), np.nan)
    p_values[table["index"]] = (
        stdtr(degrees, -sign * statistic) if sign else 2 * stdtr(degrees, -np.abs(statistic))
    )
    statistics[table["index"]] = statistic
    return Significance(p_values, statistics)


def _add_majority_score(wells: pl.DataFrame) -> pl.DataFrame:
    """Add the score that more than half of each treatment's wells reach."""
    return wells.with_columns(majority=pl.col("score").quantile(0.5, "lower").over("index"))


def _convert_majority_to_mean(majority: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return the mean of `count` standard normal values that is as improbable as their `majority` score."""
    rank = count // 2 + 1
    probability = betainc(rank, count - rank + 1, ndtr(-majority))
    return np.where(probability > 1e-300, -ndtri(probability) / np.sqrt(count), majority)
