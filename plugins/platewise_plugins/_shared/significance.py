"""Multiple testing, without `scipy.stats`, whose import would take a third of a small screen's time."""

import numpy as np


def compute_q_values(p_values: np.ndarray) -> np.ndarray:
    """Return the Benjamini-Hochberg q-values of `p_values`. NaN is not counted as a test, and stays NaN."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    scaled = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    q_values = np.full(len(p_values), np.nan)
    q_values[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q_values
