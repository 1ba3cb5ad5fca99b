"""Verifying a microscope's shading profile on a plate's pixels, and combining it with an estimate."""

import numpy as np

from .._shared.calibration import GRID_SIZE
from .estimation import SAMPLES_PER_SIDE, TILES_PER_SIDE, estimate_shading

_MIN_RELATIVE_CHANGE = 0.01
"""A correction that changes the background by a smaller fraction cannot be tested on it."""


def is_shading_contradicted(samples: np.ndarray, shading: np.ndarray) -> bool:
    """Return whether the darkest pixels in `samples` show that the images are already corrected.

    That is so if they are far below the background, or have significantly less than half of the variation
    that `shading` removes. The correction would then make them less flat.
    """
    side = SAMPLES_PER_SIDE // TILES_PER_SIDE
    tiles = samples.reshape(-1, TILES_PER_SIDE, side, TILES_PER_SIDE, side)
    levels = np.median(np.quantile(tiles, 0.1, axis=(2, 4)), axis=0).ravel()
    gain, background = _interpolate_shading(shading, TILES_PER_SIDE).reshape(2, -1)
    if levels.mean() < background.mean() / 4:
        return True
    change = background + (levels - background).clip(min=0) * (1 - 1 / gain)
    levels, change = levels - levels.mean(), change - change.mean()
    if change.std() <= _MIN_RELATIVE_CHANGE * background.mean():
        return False
    slope = levels @ change / (change @ change)
    standard_error = np.sqrt(np.var(levels - slope * change) / (change @ change))
    return bool(slope + 2 * standard_error < 0.5)


def refine_shading(samples: np.ndarray, shading: np.ndarray) -> np.ndarray | None:
    """Return `shading` combined with what remains in `samples` after it, or None if that is insignificant."""
    gain, background = _interpolate_shading(shading, SAMPLES_PER_SIDE)
    if (residual := estimate_shading((samples - background) / gain + shading[1].mean())) is None:
        return None
    gain = shading[0] * residual[0]
    background = shading[1] + shading[0] * (residual[1] - shading[1].mean())
    return np.array([gain / gain.mean(), background], np.float32)


def _interpolate_shading(shading: np.ndarray, count: int) -> np.ndarray:
    """Return the gain and the background at the centers of `count` x `count` bins."""
    centers = (np.arange(count) + 0.5) / count * (GRID_SIZE - 1)
    weights = (1 - np.abs(centers[:, None] - np.arange(GRID_SIZE))).clip(min=0)
    return np.asarray(weights @ shading @ weights.T)
