"""Conversion from a frame to the network's input, and from the grid of patches back to pixels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from platewise import Frame
from platewise.models import Precision, in_tiles, mixed_precision, resize, zoomed_shape

from .._shared.filters import estimate_noise_std, smooth_image
from .network import Dictionary

TILE_SIZE = 384
_NOISE_GAIN = 0.42
"""The fraction of white noise that is measured after smoothing, which hides 8-bit quantization steps."""


def estimate_noise_level(frame: Frame, channel: str) -> float:
    """Return the standard deviation of the camera noise, and at least that of quantization to counts."""
    return max(
        estimate_noise_std(smooth_image(frame.images[channel], 0.5)) / _NOISE_GAIN,
        12**-0.5 / frame.camera_max,
    )


def prepare_input(
    frame: Frame, channels: Sequence[str], units: Sequence[float | None], zoom: float
) -> np.ndarray:
    """Return (channels, rows, columns), centered, divided by `units` (None: the noise level) and resized."""
    planes = [
        (frame.images[name] - frame.images[name].mean())
        / np.float32(unit or estimate_noise_level(frame, name))
        for name, unit in zip(channels, units, strict=True)
    ]
    return resize(np.stack(planes), zoomed_shape(frame.shape, zoom))


def encode_patches(
    network: Dictionary, pixels: np.ndarray, precision: Precision = "float32"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, of shape (patch rows, patch columns, atoms), and each patch's contrast.

    The image is divided into squares of ``network.stride`` pixels, and one patch is centered on each.
    """
    stride, device = network.stride, network.origin.device
    margin = -(-network.receptive_margin // stride) * stride

    def encode_tile(tile: Tensor) -> Tensor:
        cropped = functional.pad(tile, [network.receptive_margin - margin] * 4)
        encoded: Tensor = network(cropped.to(device)[None])[0]
        return encoded

    with torch.no_grad(), mixed_precision(device, precision):
        output = in_tiles(
            encode_tile,
            torch.from_numpy(pixels),
            size=TILE_SIZE,
            margin=margin,
            multiple=stride,
            stride=stride,
        )
    return output[:-1].movedim(0, -1).contiguous().numpy(), output[-1].numpy()


def upsample_nearest(grid: np.ndarray, shape: tuple[int, ...], pitch: float) -> np.ndarray:
    """Return an image of `shape` with the value of the nearest patch. Patches are `pitch` pixels apart."""
    rows, columns = (
        axis.round().astype(np.intp) for axis in _compute_grid_positions(shape, grid.shape, pitch)
    )
    return grid.take(columns, axis=1).take(rows, axis=0)


def upsample_bilinear(grid: np.ndarray, shape: tuple[int, ...], pitch: float) -> np.ndarray:
    """Return an image of `shape` by bilinear interpolation between patches that are `pitch` pixels apart."""
    rows, columns = _compute_grid_positions(shape, grid.shape, pitch)
    for axis, positions in ((1, columns), (0, rows)):
        indices = positions.astype(np.intp)
        fraction = np.expand_dims((positions - indices).astype(np.float32), 1 - axis)
        low, high = grid.take(indices, axis), grid.take(indices + 1, axis, mode="clip")
        grid = low + fraction * (high - low)
    return grid


def _compute_grid_positions(
    shape: tuple[int, ...], grid_shape: tuple[int, ...], pitch: float
) -> list[np.ndarray]:
    """Return the fractional patch index of each pixel row and of each pixel column."""
    return [
        ((np.arange(length) + 0.5) / pitch - 0.5).clip(0, patch_count - 1)
        for length, patch_count in zip(shape, grid_shape, strict=False)
    ]
