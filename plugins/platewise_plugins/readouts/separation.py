"""The separation of the positive from the negative controls."""

import numpy as np
import polars as pl

from platewise import format_truncated_list
from platewise.profiles import Scores, Screen, compute_column_mean, compute_column_quantile, group_rows

from .layout import get_readout_values
from .plate_scores import compute_mean_and_sd, compute_median, compute_robust_sd


def score_separation(screen: Screen, *, readout: str | None) -> Scores:
    """Compute Z' and SSMD for each plate on one readout, and for each raw feature as a median over plates."""
    if not screen.positive.any():
        return Scores()
    axis = compute_control_axis(screen)
    features, usable = screen.raw.values, screen.usable
    if screen.raw.readouts:  # a lethal positive control has a cell count, but no profile
        readout = readout or screen.raw.readouts[0]
        features = get_readout_values(screen)
        usable = np.isfinite(features).any(axis=1)
    values = (axis if readout is None else screen.numbers(readout))[:, None]
    by_plate, by_feature = [], []
    for rows in group_rows(screen.raw.plate_indices).values():
        positive, negative = (
            rows[(role_mask & usable)[rows]] for role_mask in (screen.positive, screen.negative)
        )
        by_plate.append(compute_separation(values[positive], values[negative])[:, 0])
        by_feature.append(compute_separation(features[positive], features[negative]))
    z_prime, ssmd = np.transpose(by_plate)
    medians = map(compute_column_quantile, np.stack(by_feature, axis=1))
    table = pl.DataFrame(
        {"Feature": screen.raw.features, **dict(zip(("ZPrime", "SSMD"), medians, strict=True))}
    )
    messages = []
    for mask, message in (
        (z_prime < 0, "The positive and negative controls overlap (Z' below 0) on"),
        (np.isnan(z_prime), "Z' requires two usable controls of each kind, and is missing for"),
    ):
        if names := np.unique(screen.raw.strata)[mask].tolist():
            messages.append(f"{message} {format_truncated_list(names)}.")
    return Scores(
        wells={"ControlAxis": axis} | ({"SeparationValue": values[:, 0]} if readout else {}),
        plates={"ZPrime": z_prime, "SSMD": ssmd},
        tables={"feature_separation": table.fill_nan(None).sort("ZPrime", descending=True, nulls_last=True)},
        summary={"readout": readout or "ControlAxis"},
        messages=messages,
    )


def compute_separation(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Return Z' (Zhang et al. 1999) and SSMD (Zhang 2007) for each column.

    Both are NaN without spread, or with fewer than two wells in a group.
    """
    groups = positive.astype(float), negative.astype(float)
    means = [compute_column_mean(group) for group in groups]
    counts = [np.isfinite(group).sum(axis=0) for group in groups]
    with np.errstate(invalid="ignore", divide="ignore"):
        variances = np.array(
            [
                compute_column_mean((group - mean) ** 2) * count / (count - 1)
                for group, mean, count in zip(groups, means, counts, strict=True)
            ]
        )
        difference = means[0] - means[1]
        statistics = np.array(
            [
                1 - 3 * np.sqrt(variances).sum(axis=0) / np.abs(difference),
                difference / np.sqrt(variances.sum(axis=0)),
            ]
        )
    return np.where(np.isfinite(statistics).all(axis=0), statistics, np.nan)


def describe_controls(positive: np.ndarray, negative: np.ndarray) -> dict[str, float]:
    """Return the quality measures of one read-out on one plate, from the values of its controls."""
    (negative_mean, negative_sd), (positive_mean, positive_sd) = map(
        compute_mean_and_sd, (negative, positive)
    )
    z_prime = ssmd = robust_z_prime = np.nan
    if len(positive) > 1:
        z_prime, ssmd = compute_separation(positive[:, None], negative[:, None])[:, 0]
        window = abs(compute_median(positive) - compute_median(negative)) or np.nan
        robust_z_prime = 1 - 3 * (compute_robust_sd(positive) + compute_robust_sd(negative)) / window
    return {
        "NegativeMean": negative_mean,
        "NegativeSD": negative_sd,
        "PositiveMean": positive_mean,
        "PositiveSD": positive_sd,
        "ZPrime": z_prime,
        "RobustZPrime": robust_z_prime,
        "SSMD": ssmd,
    }


def compute_control_axis(screen: Screen) -> np.ndarray:
    """Project each control on the line from the negative controls (0) to the positive controls (1).

    The line that a well is projected on is fitted without that well.
    """
    positions = np.full(len(screen.wells), np.nan)
    positives = np.flatnonzero(screen.positive & screen.usable)
    for fold_index, fold in enumerate(screen.folds if len(positives) > 1 else ()):
        is_held_out = np.arange(len(positives)) % len(screen.folds) == fold_index
        profiles = np.nan_to_num(fold.transform(positives))
        direction = profiles[~is_held_out].mean(axis=0)
        if length := direction @ direction:
            positions[positives[is_held_out]] = profiles[is_held_out] @ direction / length
            positions[fold.held_out] = np.nan_to_num(fold.transform(fold.held_out)) @ direction / length
    return positions
