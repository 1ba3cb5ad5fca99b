"""Local filters and statistics of object pixels.

A filter is evaluated at the pixels (`ys`, `xs`), which are in raster order, in a zero-padded patch.
"""

import numpy as np

from platewise import kernel

BLOB_SENSITIVITY = 0.5
"""Frangi's beta."""
STRUCTURE_SENSITIVITY = 0.01
"""Frangi's c."""


@kernel(fastmath=True)
def compute_local_std(patch: np.ndarray, ys: np.ndarray, xs: np.ndarray, result: np.ndarray) -> None:
    """Write the sample standard deviation of each 5 x 5 window to `result`."""
    for k in range(len(result)):
        center, total, sum_of_squares = patch[ys[k], xs[k]], np.float32(0), np.float32(0)
        for dy in range(5):
            for dx in range(5):
                value = patch[np.uint64(ys[k] + dy - 2), np.uint64(xs[k] + dx - 2)] - center
                total += value
                sum_of_squares += value * value
        result[k] = np.sqrt(abs(sum_of_squares - total * total / 25) / 24)


@kernel
def compute_local_entropy(patch: np.ndarray, ys: np.ndarray, xs: np.ndarray, result: np.ndarray) -> None:
    """Write the entropy of each 9 x 9 window to `result`, in bits, from a sliding 256-bin histogram."""
    levels, counts = np.empty(patch.shape, np.uint8), np.zeros(256, np.uint8)
    for y in range(patch.shape[0]):
        for x in range(patch.shape[1]):
            levels[y, x] = np.uint8(patch[y, x] * 255 + 0.5)
    increments = np.zeros(82)
    for count in range(1, 82):  # the change in n log n when a bin's count n increases by 1
        increments[count] = (count + 1) * np.log2(count + 1) - count * np.log2(count)
    total = 0.0
    for k in range(len(result)):
        is_same_run = k > 0 and ys[k] == ys[k - 1] and xs[k] == xs[k - 1] + 1
        if not is_same_run:
            counts[:] = 0
            total = 0.0
        for dy in range(9):
            row = levels[ys[k] + dy - 4]
            if is_same_run:
                level = row[np.uint64(xs[k] - 5)]
                counts[level] -= 1
                total -= increments[counts[level]]
            for dx in range(8 if is_same_run else 0, 9):
                level = row[np.uint64(xs[k] + dx - 4)]
                total += increments[counts[level]]
                counts[level] += 1
        result[k] = max(np.log2(81) - total / 81, 0)


@kernel(fastmath=True)
def update_ridge_response(
    patch: np.ndarray, sigma: float, ys: np.ndarray, xs: np.ndarray, result: np.ndarray
) -> None:
    """Set `result` to the maximum of itself and Frangi's bright-ridge response. `patch` is smoothed."""
    for k in range(len(result)):
        y, x = ys[k], xs[k]
        yy = patch[y - 1, x] + patch[y + 1, x] - 2 * patch[y, x]
        xx = patch[y, x - 1] + patch[y, x + 1] - 2 * patch[y, x]
        if yy + xx >= 0:  # the dominant eigenvalue is not negative, so this is not a bright ridge
            continue
        xy = (patch[y + 1, x + 1] + patch[y - 1, x - 1] - patch[y - 1, x + 1] - patch[y + 1, x - 1]) / 4
        mean, half_difference = (yy + xx) / 2, np.sqrt((yy - xx) ** 2 / 4 + xy * xy)
        minor, major = (mean + half_difference) * sigma**2, (mean - half_difference) * sigma**2
        elongation = np.exp(np.float32(-((minor / major) ** 2) / (2 * BLOB_SENSITIVITY**2)))
        if elongation > result[k]:
            flatness = np.exp(np.float32(-(minor * minor + major * major) / (2 * STRUCTURE_SENSITIVITY**2)))
            result[k] = max(result[k], elongation * (1 - flatness))


@kernel
def compute_object_statistics(
    values: np.ndarray,
    dy: np.ndarray,
    dx: np.ndarray,
    relative_radii: np.ndarray,
    offsets: np.ndarray,
    correct_bias: bool,
) -> np.ndarray:
    """Return an (objects, 6) array of statistics of `values`. `dy` and `dx` are relative to the centroid.

    The columns are the mean, the sample variance, the skewness, the kurtosis, the distance of the weighted
    centroid from the centroid, and the mean of ``values * relative_radii``.
    """
    result = np.empty((len(offsets) - 1, 6))
    for i in range(len(result)):
        n = float(offsets[i + 1] - offsets[i])
        total = y = x = radial = m2 = m3 = m4 = 0.0
        for k in range(offsets[i], offsets[i + 1]):
            total += values[k]
            y += values[k] * dy[k]
            x += values[k] * dx[k]
            radial += values[k] * relative_radii[k]
        for k in range(offsets[i], offsets[i + 1]):
            deviation = values[k] - total / n
            m2 += deviation * deviation
            m3 += deviation * deviation * deviation
            m4 += deviation * deviation * deviation * deviation
        skewness, kurtosis = m3 / n / (m2 / n) ** 1.5, m4 / n / (m2 / n) ** 2
        if correct_bias:
            skewness = skewness * np.sqrt(n * (n - 1)) / (n - 2) if n > 2 else np.nan
            kurtosis = (
                (n - 1) / ((n - 2) * (n - 3)) * ((n + 1) * kurtosis - 3 * (n - 1)) + 3 if n > 3 else np.nan
            )
        result[i, 0], result[i, 1], result[i, 2] = total / n, m2 / (n - 1), skewness
        result[i, 3], result[i, 4], result[i, 5] = kurtosis, np.hypot(y, x) / total, radial / n
    return result
