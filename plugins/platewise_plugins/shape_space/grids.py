"""The grid on which the latent space is plotted, and interpolation of per-cell values onto it."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

AXIS_LIMIT = 3.5
"""The plots show each latent from -AXIS_LIMIT to AXIS_LIMIT."""
AXIS = np.linspace(-AXIS_LIMIT, AXIS_LIMIT, 141)
GRID = np.stack(np.meshgrid(AXIS, AXIS), axis=-1)


def compute_heat_map(latent: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the Gaussian-weighted mean of `values` on `GRID`, or NaN where fewer than 5 points are near."""
    spacing = AXIS[1] - AXIS[0]
    edges = np.append(AXIS - spacing / 2, AXIS_LIMIT + spacing / 2)
    sigma = max(0.15, len(latent) ** (-1 / 6)) / spacing
    sums, counts = (
        gaussian_filter(
            np.histogram2d(latent[:, 1], latent[:, 0], edges, weights=weights)[0], sigma, mode="constant"
        )
        for weights in (values, None)
    )
    means: np.ndarray = sums / np.where(counts * 2 * np.pi * sigma**2 >= 5, counts, np.nan)
    return means


def compute_flow_field(latent: np.ndarray, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return the mean row of `values` over each `grid` point's nearest neighbors, or NaN if none is near.

    The paper uses 10 neighbors. More tracks allow a smoother field, so this uses 5% of the points, clipped to
    the range from 10 to 500.
    """
    neighbor_count = min(len(latent), int(np.clip(len(latent) // 20, 10, 500)))
    distances, nearest = KDTree(latent).query(grid, np.arange(1, neighbor_count + 1))
    return np.where(distances[..., :1] < 0.3, values[nearest].mean(axis=-2), np.nan)
