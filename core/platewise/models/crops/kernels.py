"""Kernels for masked, rotated and scaled crops. Each object is binned into a patch, which is resampled."""

import numpy as np

from ..._utils.jit import kernel


@kernel
def compute_moments(runs: np.ndarray, run_offsets: np.ndarray) -> np.ndarray:
    """Return (objects, 5): the mean row and column, the row and column variances, and their covariance."""
    result = np.empty((len(run_offsets) - 1, 5))
    for i in range(len(result)):
        top, left = runs[run_offsets[i], 0], runs[run_offsets[i], 1]
        area = sum_y = sum_x = sum_yy = sum_xx = sum_xy = 0.0
        for run in range(run_offsets[i], run_offsets[i + 1]):
            length = float(runs[run, 2] - runs[run, 1])
            y, x = float(runs[run, 0] - top), runs[run, 1] - left + (length - 1) / 2
            area += length
            sum_y += length * y
            sum_x += length * x
            sum_yy += length * y * y
            sum_xx += length * (x * x + (length * length - 1) / 12)
            sum_xy += length * x * y
        y, x = sum_y / area, sum_x / area
        result[i, 0], result[i, 1] = top + y, left + x
        result[i, 2], result[i, 3] = sum_yy / area - y * y, sum_xx / area - x * x
        result[i, 4] = sum_xy / area - x * y
    return result


@kernel
def compute_principal_axes(
    runs: np.ndarray, run_offsets: np.ndarray, moments: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Return (objects, 2, 2): the major and minor unit axes, signed so that the skewness is not negative."""
    axes = np.empty((len(moments), 2, 2))
    for i in range(len(moments)):
        angle = np.arctan2(2 * moments[i, 4], moments[i, 2] - moments[i, 3]) / 2
        for axis in range(2):
            dy, dx = (np.cos(angle), np.sin(angle)) if axis == 0 else (-np.sin(angle), np.cos(angle))
            skew = 0.0
            for run in range(run_offsets[i], run_offsets[i + 1]):
                length = float(runs[run, 2] - runs[run, 1])
                x = runs[run, 1] + (length - 1) / 2
                projection = (runs[run, 0] - centers[i, 0]) * dy + (x - centers[i, 1]) * dx
                skew += length * projection * (projection * projection + dx * dx * (length * length - 1) / 4)
            sign = -1.0 if skew < 0 else 1.0
            axes[i, axis, 0], axes[i, axis, 1] = sign * dy, sign * dx
    return axes


@kernel(fastmath=True)
def bin_objects(
    image: np.ndarray,
    black_level: np.float32,
    gain: np.float32,
    runs: np.ndarray,
    run_offsets: np.ndarray,
    windows: np.ndarray,
    bin_size: int,
    patches: np.ndarray,
) -> None:
    """Write each object's ``(image - black_level) * gain`` to `patches` as block means.

    Pixels outside the object count as 0, and a `gain` of 0 produces the object's mask. A row of `windows` is
    the top and left in pixels, the row and column counts in blocks, and the start index in `patches`.
    """
    max_width = windows[:, 3].max() * bin_size
    sums = np.zeros(windows[:, 2].max() * max_width, np.float32)
    weight = np.float32(1 / bin_size**2)
    for i in range(len(windows)):
        top, left, rows, columns, start = windows[i]
        width = columns * bin_size
        target = patches[start : start + rows * columns] if bin_size == 1 else sums[: rows * width]
        target[:] = 0
        for run in range(run_offsets[i], run_offsets[i + 1]):
            y = runs[run, 0]
            run_start, run_stop = max(runs[run, 1], left), min(runs[run, 2], left + width)
            if y < top or y >= top + rows * bin_size or run_stop <= run_start:
                continue
            index = (y - top) // bin_size * width + run_start - left
            line, source = target[index : index + run_stop - run_start], image[y, run_start:run_stop]
            if gain == 0:
                for x in range(len(line)):
                    line[x] += weight
            else:
                for x in range(len(line)):
                    line[x] += (source[x] - black_level) * (gain * weight)
        if bin_size > 1:
            blocks = patches[start : start + rows * columns]
            blocks[:] = 0
            for offset in range(bin_size):
                for block in range(len(blocks)):
                    blocks[block] += target[np.uint64(block * bin_size + offset)]


@kernel(fastmath=True)
def sample_patches(
    patches: np.ndarray, windows: np.ndarray, transforms: np.ndarray, images: np.ndarray, masks: np.ndarray
) -> None:
    """Fill zeroed (objects, channels, pixels) images and (objects, pixels) masks by bilinear sampling.

    A row of `transforms` is the patch position of the crop's first pixel, followed by the increments for one
    row and for one column. The last row of `patches` is the mask. Image values are clipped to the range 0 to
    1, and their square root is taken.
    """
    side = int(np.sqrt(masks.shape[1]) + 0.5)
    sources, targets = np.empty(side * side, np.uint64), np.empty(side * side, np.uint64)
    row_weights, column_weights = np.empty(side * side, np.float32), np.empty(side * side, np.float32)
    coverage, values = np.empty(side * side, np.float32), np.empty(side * side, np.float32)
    one, zero, next_column = np.float32(1), np.float32(0), np.uint64(1)
    for i in range(len(windows)):
        rows, columns, start = windows[i, 2], windows[i, 3], windows[i, 4]
        next_row = np.uint64(columns)
        origin_y, origin_x, down_y, down_x, right_y, right_x = transforms[i]
        count = 0
        for row in range(side):
            line_y, line_x = origin_y + row * down_y, origin_x + row * down_x
            begin, end = _clip_step_range(line_y, right_y, rows - 1, 0, side)
            begin, end = _clip_step_range(line_x, right_x, columns - 1, begin, end)
            for column in range(begin, end):
                y, x = line_y + column * right_y, line_x + column * right_x
                top_row, left_column = min(max(int(y), 0), rows - 2), min(max(int(x), 0), columns - 2)
                index = np.uint64(count + column - begin)
                sources[index], targets[index] = start + top_row * columns + left_column, row * side + column
                row_weights[index], column_weights[index] = y - top_row, x - left_column
            count += max(end - begin, 0)
        for channel in range(len(patches) - 1, -1, -1):
            patch, is_mask = patches[channel], channel == len(patches) - 1
            samples = coverage if is_mask else values
            for k in range(count):
                index = sources[k]
                upper = patch[index] + column_weights[k] * (patch[index + next_column] - patch[index])
                index += next_row
                lower = patch[index] + column_weights[k] * (patch[index + next_column] - patch[index])
                samples[k] = upper + row_weights[k] * (lower - upper)
            if is_mask:
                for k in range(count):
                    coverage[k] = min(max(coverage[k], zero), one)
            else:  # the square root applies to the intensity, not to the coverage of an edge pixel
                for k in range(count):
                    values[k] = np.sqrt(min(max(values[k], zero), coverage[k]) * coverage[k])
            result = masks[i] if is_mask else images[i, channel]
            for k in range(count):
                result[targets[k]] = samples[k]


@kernel(inline="always")
def _clip_step_range(origin: float, increment: float, limit: int, begin: int, end: int) -> tuple[int, int]:
    """Return the steps from `begin` to `end` for which ``0 <= origin + step * increment <= limit``."""
    if abs(increment) < 1e-6:
        return (begin, end) if 0 <= origin <= limit else (0, 0)
    zero_step, limit_step = -origin / increment, (limit - origin) / increment
    first_step, last_step = min(zero_step, limit_step), max(zero_step, limit_step)
    return max(begin, int(np.ceil(first_step))), min(end, int(np.floor(last_step)) + 1)
