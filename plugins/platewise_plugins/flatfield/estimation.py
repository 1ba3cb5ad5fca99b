"""Estimation of one channel's shading from a sample of pixels from many sites.

The model of a pixel is ``background(x) + gain(x) * stain``. The two surfaces are estimated separately,
because the background includes the camera offset, which the optics do not attenuate.
"""

from collections.abc import Callable

import numpy as np

from .._shared.calibration import GRID_SIZE, MIN_GAIN
from .._shared.filters import compute_self_weighted_median

SAMPLES_PER_SIDE = 64
"""The side length of the pixel sample of a site."""
TILES_PER_SIDE = 8
"""The side length of the grid of tiles whose brightness is compared."""
_JACKKNIFE_GROUPS = 8
_MIN_SIGNAL_TO_ERROR = 4.0
"""A surface is accepted if its variance exceeds its error variance by this factor."""

type TileStatistic = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def sample_pixels(image: np.ndarray) -> np.ndarray:
    """Sample the image on a regular grid."""
    rows, columns = ((_get_bin_centers(SAMPLES_PER_SIDE) + 1) / 2 * length for length in image.shape)
    return image[np.ix_(rows.astype(int), columns.astype(int))]


def estimate_shading(samples: np.ndarray) -> np.ndarray | None:
    """Return (2, `GRID_SIZE`, `GRID_SIZE`): the gain, normalized to a mean of 1, and the background.

    `samples` holds the result of `sample_pixels` for each site. Return None if neither surface varies
    significantly.
    """
    baselines = np.quantile(samples, 0.1, axis=(1, 2), keepdims=True)
    tiles = _split_into_tiles(samples - baselines)
    tile_backgrounds = np.sort(tiles, axis=2)[:, :, : tiles.shape[2] // 8].mean(axis=2)
    background = _fit_surface(
        lambda sites: (np.quantile(tile_backgrounds[sites], 0.3, axis=0), np.ones(TILES_PER_SIDE**2)),
        len(samples),
    )

    signal = samples - _evaluate_surface(background, _get_bin_centers(SAMPLES_PER_SIDE))
    signal = _split_into_tiles(signal - np.quantile(signal, 0.1, axis=(1, 2), keepdims=True))
    noise = np.quantile(np.abs(np.diff(signal, axis=2)), 0.25, axis=(1, 2), keepdims=True) / 0.45
    signal *= signal > 6 * noise
    signal = signal[np.count_nonzero(signal, axis=(1, 2)) >= 8]
    log_gain = np.zeros_like(background)
    for _ in range(3 if len(signal) >= _JACKKNIFE_GROUPS else 0):
        log_gain = _fit_log_gain(
            signal, np.exp(_evaluate_surface(log_gain, _get_bin_centers(TILES_PER_SIDE))).reshape(-1, 1)
        )

    if not (background.any() or log_gain.any()):
        return None
    gain, offset = (
        _evaluate_surface(surface, np.linspace(-1, 1, GRID_SIZE)) for surface in (log_gain, background)
    )
    gain = np.exp(gain - gain.max()).clip(min=MIN_GAIN)
    return np.array([gain / gain.mean(), offset + np.median(baselines)], np.float32)


def _fit_log_gain(signal: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Fit the brightness of stained pixels, which, unlike the mean, does not depend on the cell density.

    `gain` is the previous estimate. Dividing by it applies the same stain threshold to dim and bright tiles.
    """
    normalized = signal / gain
    levels = np.array([compute_self_weighted_median(site[site > 0]) for site in normalized])
    normalized /= levels[:, None, None]
    normalized = np.minimum(normalized, 2) * (normalized > 0.2)
    sums, squares = normalized.sum(axis=2), (normalized**2).sum(axis=2)

    def compute_tile_statistic(sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        total = sums[sites].sum(axis=0)
        return np.log(gain[:, 0] * (squares[sites].sum(axis=0) + 1e-9) / (total + 1e-9)), total

    return _fit_surface(compute_tile_statistic, len(signal))


def _fit_surface(statistic: TileStatistic, site_count: int) -> np.ndarray:
    """Return the coefficients of the highest significant polynomial of degree 2, 3 or 4, or zeros.

    `statistic` returns each tile's value and weight for a selection of sites. The error is the larger of a
    jackknife estimate over sites and an estimate from the residuals, which is also valid for duplicate sites.
    """
    selections = [
        np.arange(site_count) % _JACKKNIFE_GROUPS != group for group in range(-1, _JACKKNIFE_GROUPS)
    ]
    tiles = [statistic(selection) for selection in selections]
    values, weights = tiles[0]
    terms = _compute_monomials(_get_bin_centers(TILES_PER_SIDE)).reshape(TILES_PER_SIDE**2, -1)
    accepted = np.zeros(terms.shape[1])
    if np.count_nonzero(weights) < 0.9 * TILES_PER_SIDE**2:
        return accepted
    for term_count in (6, 10, 15):
        fits = np.zeros((len(tiles), terms.shape[1]))
        for fit, (value, weight) in zip(fits, tiles, strict=True):
            sqrt_weight = np.sqrt(weight)
            fit[:term_count] = np.linalg.lstsq(
                terms[:, :term_count] * sqrt_weight[:, None], value * sqrt_weight
            )[0]
        surfaces = fits @ terms.T
        residual_error = (
            np.average((values - surfaces[0]) ** 2, weights=weights)
            * term_count
            / (TILES_PER_SIDE**2 - term_count)
        )
        jackknife_error = (_JACKKNIFE_GROUPS - 1) * (surfaces[1:] - surfaces[1:].mean(axis=0)).var(
            axis=1
        ).mean()
        if (surfaces[0] - terms @ accepted).var() > _MIN_SIGNAL_TO_ERROR * max(
            residual_error, jackknife_error, 1e-16
        ):
            accepted = fits[0]
    return accepted


def _get_bin_centers(count: int) -> np.ndarray:
    """Return the centers of `count` equal bins from -1 to 1."""
    return (2 * np.arange(count) + 1) / count - 1


def _compute_monomials(positions: np.ndarray) -> np.ndarray:
    """Evaluate the monomials up to degree 4 on a square grid, in order of increasing degree."""
    y, x = positions[:, None], positions
    return np.dstack([y**i * x ** (degree - i) for degree in range(5) for i in range(degree + 1)])


def _evaluate_surface(coefficients: np.ndarray, positions: np.ndarray) -> np.ndarray:
    surface: np.ndarray = _compute_monomials(positions) @ coefficients
    return surface


def _split_into_tiles(samples: np.ndarray) -> np.ndarray:
    """Reshape the samples to (sites, tiles, pixels)."""
    side = SAMPLES_PER_SIDE // TILES_PER_SIDE
    return (
        samples.reshape(-1, TILES_PER_SIDE, side, TILES_PER_SIDE, side)
        .swapaxes(2, 3)
        .reshape(-1, TILES_PER_SIDE**2, side**2)
    )
