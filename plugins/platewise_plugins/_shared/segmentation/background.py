"""Background estimation, and detection of images that contain only noise."""

import numpy as np
from numpy.polynomial.legendre import legvander

from ..filters import approximate_opening, downsample_image, estimate_noise_std, smooth_image


def estimate_background(image: np.ndarray, width: float, noise_level: float) -> tuple[np.ndarray, float]:
    """Estimate the background under all structures that are narrower than `width` pixels.

    Return the background image, and `noise_level` raised to the error of the estimate if that is larger.
    """
    shading = _fit_shading(image, noise_level)
    background = shading + approximate_opening(image - shading, width) + np.float32(0.7 * noise_level)
    return background, max(noise_level, 0.03 * float(np.ptp(shading[::4, ::4])))


def is_noise(image: np.ndarray) -> bool:
    """Return whether the high-pass component of `image` is normally distributed.

    A threshold cannot decide this, because smoothed noise resembles small nuclei. The limits are wider if the
    component is close to the pixel noise, whose variance may change across the field.
    """
    binned = downsample_image(image, 2)
    high_pass = _sample_high_pass(binned)
    high_pass -= high_pass.mean()
    deviation = high_pass.std()
    high_pass /= deviation or 1
    squares = high_pass * high_pass
    skewness, excess_kurtosis = abs(np.mean(squares * high_pass)), np.mean(squares * squares) - 3
    sampling_error = 12 / np.sqrt(high_pass.size)
    if deviation < 3 * estimate_noise_std(binned):
        return bool(skewness < 0.2 + sampling_error / 2 and excess_kurtosis < 1 + sampling_error)
    return bool(skewness < 0.15 and abs(excess_kurtosis) < 0.25)


def is_mostly_noise(image: np.ndarray) -> bool:
    """Return whether the high-pass component is normal except for its brightest 5%, which may be dust."""
    high_pass = _sample_high_pass(downsample_image(image, 2))
    p5, p25, p50, p75, p95 = np.quantile(high_pass, [0.05, 0.25, 0.5, 0.75, 0.95])
    is_symmetric = 0.8 * (p50 - p5) < p95 - p50 < 1.25 * (p50 - p5)
    return bool(is_symmetric and 2.25 * (p75 - p25) < p95 - p5 < 2.8 * (p75 - p25))  # 2.44 if normal


def _sample_high_pass(image: np.ndarray) -> np.ndarray:
    """Sample the high-pass component away from the borders, where a gradient would bias it."""
    margin = min(8, min(image.shape) // 4)
    rows, columns = (slice(margin, length - margin, 2) for length in image.shape)
    sample: np.ndarray = (image - smooth_image(image, 6))[rows, columns].astype(float)
    return sample


def _fit_shading(image: np.ndarray, noise_level: float) -> np.ndarray:
    """Return a robust polynomial fit to a sparse field, or zeros if its residuals are large."""
    # An opening alone would leave the peak of a vignette, which can be the brightest part of such a field.
    bases = [legvander(np.linspace(-1, 1, length), 4) for length in image.shape]
    rows, columns = (np.linspace(0, length - 1, 20).astype(int) for length in image.shape)
    values, terms = image[np.ix_(rows, columns)].ravel(), np.kron(bases[0][rows], bases[1][columns])
    is_inlier = np.ones(len(values), bool)
    for _ in range(5):
        coefficients = np.linalg.solve(
            terms[is_inlier].T @ terms[is_inlier] + 1e-6 * np.eye(25), terms[is_inlier].T @ values[is_inlier]
        )
        residuals = values - terms @ coefficients
        residual_scale = np.quantile(np.abs(residuals), 0.75)
        is_inlier = residuals <= 2.5 * residual_scale
    if residual_scale > noise_level + 0.02 * np.ptp(values - residuals):
        coefficients[:] = 0
    return (bases[0] @ coefficients.reshape(5, 5)).astype(np.float32) @ bases[1].T.astype(np.float32)
