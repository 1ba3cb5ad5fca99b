"""The resolution levels and chunk sizes of the images that platewise writes."""

import numpy as np

MAX_CHUNK_LENGTH = 2560


def count_chunks(size: int) -> int:
    """Return the number of chunks along an axis of `size` pixels."""
    return -(-size // MAX_CHUNK_LENGTH)


def get_chunk_length(size: int) -> int:
    """Return the chunk length that divides an axis of `size` pixels most evenly."""
    return -(-size // count_chunks(size))


def downsample_plane(plane: np.ndarray) -> np.ndarray:
    """Return the mean of each 2 x 2 block, in the dtype of `plane`. An odd last row or column is dropped."""
    # ome-zarr's `local_mean` takes 30 times as long, and truncates instead of rounding.
    if min(plane.shape) < 2:
        return plane[::2, ::2][: max(plane.shape[0] // 2, 1), : max(plane.shape[1] // 2, 1)]
    height, width = (length // 2 * 2 for length in plane.shape)
    is_small_integer = plane.dtype.kind in "iu" and plane.itemsize <= 2
    sum_dtype = f"i{2 * plane.itemsize}" if is_small_integer else "f8"
    rows = np.add(plane[0:height:2], plane[1:height:2], dtype=sum_dtype)
    total: np.ndarray = rows[:, 0:width:2] + rows[:, 1:width:2]
    if is_small_integer:
        total += 2
        total >>= 2
    else:
        total /= 4
    return total.astype(plane.dtype)
