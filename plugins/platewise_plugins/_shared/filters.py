"""Fast filters for 2-D float32 images. Unless stated otherwise, the border is padded with edge values."""

import numpy as np
from scipy import ndimage

from platewise import kernel


def smooth_image(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian filter that is truncated at three times `sigma`, in pixels."""
    taps = np.exp(-0.5 * (np.arange(int(3 * sigma + 0.5) + 1) / sigma) ** 2)
    result = np.empty(image.shape, np.float32)
    _convolve_separable(prepare_kernel_input(image), (taps / (2 * taps.sum() - 1)).astype(np.float32), result)
    return result


def downsample_image(image: np.ndarray, factor: int) -> np.ndarray:
    """Downsample to the means of `factor` x `factor` blocks. Blocks at the far edges may be smaller."""
    if factor == 1:
        return image
    result = np.empty([-(-length // factor) for length in image.shape], np.float32)
    _compute_block_means(prepare_kernel_input(image), factor, result)
    return result


def upsample_image(blocks: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    """Upsample block means to `shape`, by bilinear interpolation between the block centers."""
    if factor == 1:
        return blocks
    result = np.empty(shape, np.float32)
    _interpolate_bilinear(prepare_kernel_input(blocks), factor, result)
    return result


def despeckle_image(image: np.ndarray) -> np.ndarray:
    """Remove hot pixels with a vertical and then a horizontal 3-pixel median. The border is mirrored."""
    result = np.empty(image.shape, np.float32)
    _apply_separable_median(prepare_kernel_input(image), result)
    return result


def approximate_opening(image: np.ndarray, width: float) -> np.ndarray:
    """Estimate a smooth background with an approximate opening of `width` pixels."""
    factor = max(1, int(width / 20))
    window = 2 * int(width / factor / 2) + 1
    rows, columns = (
        np.minimum(np.arange(0, length, factor) + factor // 2, length - 1) for length in image.shape
    )
    opened = ndimage.grey_opening(image[np.ix_(rows, columns)], window, mode="nearest")
    return upsample_image(smooth_image(opened, window / 12), factor, image.shape)


def estimate_noise_std(image: np.ndarray, lag: int = 1) -> float:
    """Estimate the standard deviation of the noise from second differences at a spacing of `lag` pixels.

    The estimate is robust to edges and gradients. It is 0 if most of the image is constant.
    """
    step = max(1, int((image.size / 8000) ** 0.5))
    row_count, column_count = (length - 2 * lag for length in image.shape)
    if min(row_count, column_count) < 1:
        return 0.0

    def compute_row_difference(row_offset: int) -> np.ndarray:
        left, middle, right = (
            image[row_offset:, column_offset:][:row_count:step, :column_count:step]
            for column_offset in (0, lag, 2 * lag)
        )
        difference: np.ndarray = left - 2 * middle + right
        return difference

    differences = (
        compute_row_difference(0) - 2 * compute_row_difference(lag) + compute_row_difference(2 * lag)
    )
    return float(np.quantile(np.abs(differences), 0.25)) / (6 * 0.3186)


def compute_self_weighted_median(values: np.ndarray) -> float:
    """Return the median of positive values, each weighted by itself so that small values matter little."""
    sorted_values = np.sort(values)
    cumulative_weights = np.cumsum(sorted_values, dtype=float)
    return float(sorted_values[np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2)])


def prepare_kernel_input(image: np.ndarray) -> np.ndarray:
    """Return the image as a read-only, C-contiguous float32 array, so that each kernel compiles only once."""
    view = np.ascontiguousarray(image, np.float32).view()
    view.flags.writeable = False
    return view


@kernel(fastmath=True)
def _convolve_separable(image: np.ndarray, taps: np.ndarray, result: np.ndarray) -> None:
    height, width = image.shape
    radius = len(taps) - 1
    padded = np.empty(width + 2 * radius, np.float32)
    line = padded[radius:]
    for y in range(height):
        for x in range(width):
            line[x] = taps[0] * image[y, x]
        for k in range(1, radius + 1):
            above, below, tap = image[max(y - k, 0)], image[min(y + k, height - 1)], taps[k]
            for x in range(width):
                line[x] += tap * (above[x] + below[x])
        for k in range(radius):
            padded[k], line[width + k] = line[0], line[width - 1]
        out = result[y]
        for x in range(width):
            out[x] = taps[0] * line[x]
        for k in range(1, radius + 1):
            left, right, tap = padded[radius - k :], padded[radius + k :], taps[k]
            for x in range(width):
                out[x] += tap * (left[x] + right[x])


@kernel(fastmath=True)
def _compute_block_means(image: np.ndarray, factor: int, result: np.ndarray) -> None:
    height, width = image.shape
    sums = np.empty(width, np.float32)
    for row in range(result.shape[0]):
        top, bottom = row * factor, min((row + 1) * factor, height)
        for x in range(width):
            sums[x] = 0
        for y in range(top, bottom):
            for x in range(width):
                sums[x] += image[y, x]
        pair_count = width // 2 if factor == 2 else 0  # a vectorizable loop for the most common factor
        out, weight = result[row], np.float32(0.5 / (bottom - top))
        for column in range(pair_count):
            out[column] = (sums[2 * column] + sums[2 * column + 1]) * weight
        for column in range(pair_count, result.shape[1]):
            count = min(factor, width - column * factor)
            total = np.float32(0)
            for x in range(count):
                total += sums[np.uintp(column * factor + x)]
            result[row, column] = total / np.float32(count * (bottom - top))


@kernel(fastmath=True)
def _interpolate_bilinear(blocks: np.ndarray, factor: int, result: np.ndarray) -> None:
    row_count, column_count = blocks.shape
    height, width = result.shape
    upsampled_rows = np.empty((row_count, width), np.float32)
    for x in range(width):
        position = max((x + 0.5) / factor - 0.5, 0.0)
        left = int(position)
        right, weight = min(left + 1, column_count - 1), np.float32(position - left)
        for row in range(row_count):
            upsampled_rows[row, x] = blocks[row, left] + weight * (blocks[row, right] - blocks[row, left])
    for y in range(height):
        position = max((y + 0.5) / factor - 0.5, 0.0)
        top = int(position)
        above, below, weight = (
            upsampled_rows[top],
            upsampled_rows[min(top + 1, row_count - 1)],
            np.float32(position - top),
        )
        for x in range(width):
            result[y, x] = above[x] + weight * (below[x] - above[x])


@kernel(fastmath=True)
def _apply_separable_median(image: np.ndarray, result: np.ndarray) -> None:
    height, width = image.shape
    line = np.empty(width + 2, np.float32)
    for y in range(height):
        above, below = image[abs(y - 1) % height], image[y + 1 if y + 1 < height else max(y - 1, 0)]
        for x in range(width):
            a, b, c = above[x], image[y, x], below[x]
            line[x + 1] = max(min(a, b), min(max(a, b), c))
        line[0], line[width + 1] = line[min(2, width)], line[max(width - 1, 1)]
        for x in range(width):
            a, b, c = line[x], line[x + 1], line[x + 2]
            result[y, x] = max(min(a, b), min(max(a, b), c))
