"""The null distribution of a distance, extrapolated from the most distant controls."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaln

POWER_LAW_MIN_CONTROLS = 64
MAX_FEW_FEATURES = 10
FEW_FEATURE_EXPONENT = 1.5
TAIL_SIZE = 12
"""The number of most distant controls that the tail is fitted to, up to three quarters of all."""


def choose_tail_exponent(control_count: int, feature_count: int) -> float:
    """Return the `exponent` for `compute_tail_probability`.

    The distance in a few features has a nearly normal tail. In many features, the tail is that of the wells'
    noise levels. Many controls need little extrapolation, so they can afford a power law.
    """
    if feature_count <= MAX_FEW_FEATURES:
        return FEW_FEATURE_EXPONENT
    return 0 if control_count >= POWER_LAW_MIN_CONTROLS else 1


def compute_tail_probability(
    distances: np.ndarray, well_counts: np.ndarray, controls: np.ndarray, exponent: float = 1
) -> np.ndarray:
    """Return the probability that most wells of an inactive treatment reach each of `distances`.

    Up to the largest of the `controls` distances, the probability follows from ranks. Beyond it, the tail is
    exponential in ``distances ** exponent``, or a power law if `exponent` is 0. The probability is averaged
    over the rates that the largest twelve allow, so fewer controls give a heavier tail.
    """
    ordered, count = np.sort(controls), len(controls)
    beyond = count - np.searchsorted(ordered, distances)
    if exponent:
        ordered, distances = ordered**exponent, distances**exponent
    else:
        ordered, distances = np.log(ordered), np.log(distances)
    size = min(TAIL_SIZE, 3 * count // 4)
    excess = (ordered[-size:] - ordered[-size - 1]).sum() if np.ptp(ordered[-size - 1 :]) > 1e-9 else size
    majority = well_counts // 2 + 1

    def compute_log_rising_factorial(first: np.ndarray | int) -> np.ndarray:
        result: np.ndarray = gammaln(first + majority) - gammaln(first)
        return result

    # The last term is a safety margin: replicates share their plate's center, so they are not independent.
    log_combinations = (
        compute_log_rising_factorial(well_counts - majority + 1)
        - compute_log_rising_factorial(1)
        + np.log(majority)
    )
    by_rank = compute_log_rising_factorial(beyond + 1) - compute_log_rising_factorial(count + 1)
    # The gaps between an exponential sample's largest values are independent, with means 1, 1/2, 1/3, ...
    overshoot = majority * np.maximum(distances - ordered[-1], 0) / excess
    log_decay = sum(np.log1p(overshoot / (1 + majority / rank)) for rank in range(1, size + 1))
    probabilities: np.ndarray = np.exp(np.minimum(log_combinations + by_rank - log_decay, 0))
    return probabilities


def compute_bulk_probability(distances: np.ndarray, singles: np.ndarray) -> np.ndarray:
    """Return the tail probability of `distances` in a few features, from those of many single wells.

    The tail is extrapolated from two quantiles of `singles`. Active wells among them only make it heavier.
    """
    low, high = np.quantile(singles, (0.6, 0.92)) ** FEW_FEATURE_EXPONENT
    excess = (distances**FEW_FEATURE_EXPONENT - low).clip(0) / max(high - low, low / 4, 1e-9)
    probabilities: np.ndarray = np.where(excess > 1, 0.4 * 0.2**excess, 1)
    return probabilities


def solve_threshold(probability: float, compute_probability: Callable[[np.ndarray], np.ndarray]) -> float:
    """Return the distance at which `compute_probability` falls to `probability`, or NaN if there is none."""
    low, high = -50.0, 300.0
    for _ in range(7):  # each pass narrows the interval of the log distance by a factor of 63
        grid = np.linspace(low, high, 64)
        is_below = compute_probability(np.exp(grid)) <= probability
        if not is_below.any():
            return np.nan
        low, high = grid[is_below.argmax() - 1], grid[is_below.argmax()]
    return float(np.exp(high))
