"""The Box-Cox transformation of a positive read-out."""

import numpy as np
from scipy.special import boxcox, softmax

from .plate_scores import compute_median, compute_robust_sd

MIN_RATIO = 0.1
"""Below this fraction of the center, the transformation continues linearly."""
POWERS = np.linspace(0, 1, 11)
MIN_OUTLIER_DENSITY = 0.005
"""The fraction of wells per standard deviation that are active or failed."""
TAIL_SDS = 2.5


def transform_values(values: np.ndarray, center: float, power: float) -> np.ndarray:
    """Return the transformation that is 0, with a slope of 1, at `center`."""
    if power == 1:
        return np.asarray(values - center)
    ratios = values / center
    low = np.minimum(ratios - MIN_RATIO, 0) * MIN_RATIO ** (power - 1)
    return np.asarray(center * (boxcox(np.maximum(ratios, MIN_RATIO), power) + low))


def estimate_power(ratios: np.ndarray) -> float:
    """Return the posterior mean of the power, for `ratios` near 1 that are normal apart from outliers."""
    if not (spread := compute_robust_sd(ratios)) > 0:
        return 1
    outlier_density, likelihoods = _estimate_outlier_densities(ratios), []
    for power in POWERS:
        values, slopes = transform_values(ratios, 1, power), np.maximum(ratios, MIN_RATIO) ** (power - 1)
        mean, variance = compute_median(values), spread**2
        for _ in range(4):  # expectation-maximization
            densities = (
                slopes * np.exp(-((values - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
            )
            weights = densities / (densities + outlier_density)
            mean = float(np.average(values, weights=weights))
            variance = max(np.average((values - mean) ** 2, weights=weights), 1e-4 * spread**2)
        likelihoods.append(np.log(densities + outlier_density).sum())
    return float(softmax(likelihoods) @ POWERS)


def _estimate_outlier_densities(ratios: np.ndarray) -> np.ndarray:
    """Return the density of outliers at each ratio. Weak actives in one tail must not pass for skewness."""
    roots = np.sqrt(np.maximum(ratios, 1e-4))
    scores = (roots - compute_median(roots)) / (spread := max(compute_robust_sd(roots), 1e-12))
    densities = np.full(len(ratios), MIN_OUTLIER_DENSITY)
    for is_tail in (scores < -TAIL_SDS, scores > TAIL_SDS):
        densities[is_tail] = max(MIN_OUTLIER_DENSITY, is_tail.mean())
    return np.asarray(densities / (2 * roots * spread))
