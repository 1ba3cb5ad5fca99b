"""Label prediction: each foreground pixel follows the predicted offsets to the center of its object."""

import numpy as np
import torch
from scipy import ndimage

from platewise import kernel
from platewise.models import Precision, in_tiles, mixed_precision, resize, zoomed_shape

from .._shared.segmentation.kernels import BARRIER_COST, fill_holes, flood_labels
from .network import TOTAL_STRIDE, Network
from .preprocessing import compute_zoom

_TILE_SIZE, _TILE_MARGIN = 640, 48
_ITERATION_COUNT = 32
_MIN_CENTER_VOTES = 10
"""An output pixel is a center if at least this many pixels of the network's input converge to it."""


def predict_labels(
    network: Network,
    signal: np.ndarray,
    diameter: float,
    min_area_fraction: float,
    precision: Precision = "float32",
) -> np.ndarray:
    """Return consecutive labels from 1 for the objects in the normalized (channels, rows, columns) `signal`.

    Objects below `min_area_fraction` of the area of a disk with `diameter` pixels are removed.
    """
    device, shape = next(network.parameters()).device, (signal.shape[1], signal.shape[2])
    resized = torch.from_numpy(resize(signal, zoomed_shape(shape, compute_zoom(diameter))))

    def predict_tile(tile: torch.Tensor) -> torch.Tensor:
        tile_output: torch.Tensor = network(tile[None].to(device, memory_format=torch.channels_last))
        return tile_output[0]

    with torch.inference_mode(), mixed_precision(device, precision):
        output = in_tiles(
            predict_tile, resized, size=_TILE_SIZE, margin=_TILE_MARGIN, multiple=TOTAL_STRIDE, stride=2
        )
    logits = torch.nn.functional.pixel_shuffle(output[:4], 2)[:, : resized.shape[1], : resized.shape[2]]
    foreground = resize(logits[0].numpy(), shape) > 0
    zooms = np.divide(resized.shape[1:], shape)
    return decode_offsets(foreground, output[4:].numpy(), zooms, min_area_fraction * np.pi / 4 * diameter**2)


def decode_offsets(
    foreground: np.ndarray, offsets: np.ndarray, zooms: np.ndarray, min_area: float
) -> np.ndarray:
    """Label the `foreground` pixels by the center that they reach, and remove objects below `min_area`.

    `offsets` is (2, rows, columns), at half the resolution of the image after resizing it by `zooms`.
    """
    pixels = np.nonzero(foreground)
    rows, columns = (
        ((indices + 0.5) * zoom / 2 - 0.5).astype(np.float32)
        for indices, zoom in zip(pixels, zooms, strict=True)
    )
    padded_offsets = np.pad(offsets.transpose(1, 2, 0), ((0, 1), (0, 1), (0, 0)), "edge").copy("C")
    _follow_offsets(padded_offsets, rows, columns)
    endpoints = np.rint(rows).astype(np.intp) * offsets.shape[2] + np.rint(columns).astype(np.intp)
    votes = np.bincount(endpoints, minlength=offsets[0].size).reshape(offsets.shape[1:]) * zooms.prod()
    centers, center_count = ndimage.label(votes >= _MIN_CENTER_VOTES, np.ones((3, 3)))
    ids = centers.ravel()[endpoints]
    is_valid = np.bincount(ids, minlength=center_count + 1) >= min_area
    is_valid[0] = False

    labels = np.zeros(foreground.shape, np.int32)
    labels[pixels] = (np.cumsum(is_valid) * is_valid)[ids]
    # Pixels that converged to no center are assigned to the nearest object.
    cost = np.full(foreground.shape, BARRIER_COST, np.uint8)
    cost[pixels] = np.where(ids == 0, 0, BARRIER_COST)
    labels = flood_labels(labels, cost, distance_cost=10, min_distance=0, max_distance=8 / float(zooms[0]))
    fill_holes(labels)
    return labels


@kernel(fastmath=True)
def _follow_offsets(offsets: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
    """Move the points in place along the bilinearly interpolated (rows + 1, columns + 1, 2) `offsets`."""
    zero, bottom, right = np.float32(0), np.float32(offsets.shape[0] - 2), np.float32(offsets.shape[1] - 2)
    for start in range(0, len(rows), 256):
        # Iterations of one point depend on each other, so interleaving points hides their latency.
        for _ in range(_ITERATION_COUNT):
            for i in range(start, min(start + 256, len(rows))):
                y, x = min(max(rows[i], zero), bottom), min(max(columns[i], zero), right)
                top, left = np.uint32(y), np.uint32(x)
                y_fraction, x_fraction = y - np.float32(top), x - np.float32(left)
                for axis in range(2):
                    a, b = offsets[top, left, axis], offsets[top, left + 1, axis]
                    c, d = offsets[top + 1, left, axis], offsets[top + 1, left + 1, axis]
                    upper = a + x_fraction * (b - a)
                    offset = upper + y_fraction * (c + x_fraction * (d - c) - upper)
                    if axis == 0:
                        rows[i] = min(max(y + offset, zero), bottom)
                    else:
                        columns[i] = min(max(x + offset, zero), right)
