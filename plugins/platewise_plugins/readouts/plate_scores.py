"""The classical scores of one read-out on one plate."""

import numpy as np

from platewise.profiles import compute_column_quantile

MAD_TO_SD = 1.482602218505602
SWEEP_COUNT = 10
WELL_SCORES = ("PercentOfControl", "PercentInhibition", "RobustZ", "BScore")


def compute_median(values: np.ndarray) -> float:
    """Return the median of values without NaN, or NaN if there are none."""
    ordered = np.sort(values)
    return (
        float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2 if len(ordered) else np.nan
    )


def compute_robust_sd(values: np.ndarray) -> float:
    """Return the median absolute deviation, scaled to estimate a normal standard deviation."""
    return MAD_TO_SD * compute_median(np.abs(values - compute_median(values)))


def compute_polish_residuals(
    values: np.ndarray, plates: np.ndarray, positions: np.ndarray, training: np.ndarray
) -> np.ndarray:
    """Subtract each plate's row and column effects, from Tukey's median polish of the `training` wells.

    `positions` has each well's row and column from 0. A line without training wells has no effect of its own.
    """
    shape = (plates.max() + 1, *(positions.max(axis=0) + 1))
    grid = np.full(shape, np.nan)
    grid[plates[training], *positions[training].T] = values[training]
    levels = compute_column_quantile(grid.reshape(len(grid), -1).T)
    grid -= levels[:, None, None]
    residuals: np.ndarray = values - levels[plates]
    for axis in (2, 1) * SWEEP_COUNT:
        lines = np.moveaxis(grid, axis, 0).reshape(shape[axis], -1)
        effects = np.nan_to_num(compute_column_quantile(lines)).reshape(len(grid), -1)
        grid -= np.expand_dims(effects, axis)
        residuals -= effects[plates, positions[:, 2 - axis]]
    return residuals


def score_wells(
    values: np.ndarray,
    residuals: np.ndarray,
    negative: np.ndarray,
    positive: np.ndarray,
    polished: np.ndarray,
) -> np.ndarray:
    """Return the `WELL_SCORES` as rows. The last three arguments mask wells with a value."""
    center, spread = compute_median(values[negative]), compute_robust_sd(residuals[polished])
    full_effect = compute_median(values[positive]) if positive.any() else 0
    # A polish that fits most wells exactly leaves only rounding errors.
    spread = spread if spread > 1e-9 * np.abs(values[polished]).max(initial=0) else np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.array(
            [
                100 * values / center,
                100 * (center - values) / (center - full_effect),
                (values - center) / compute_robust_sd(values[negative]),
                residuals / spread,
            ]
        )
    return np.where(np.isfinite(scores), scores, np.nan)


def compute_mean_and_sd(values: np.ndarray) -> tuple[float, float]:
    """Return the mean and the sample standard deviation, or NaN where there are too few values."""
    return values.mean() if len(values) else np.nan, values.std(ddof=1) if len(values) > 1 else np.nan
