"""Conversion of images to the scale and the intensity range of the network."""

from collections.abc import Sequence

import numpy as np

from .._shared.filters import downsample_image, estimate_noise_std, smooth_image, upsample_image
from .._shared.segmentation.background import estimate_background

NETWORK_DIAMETER = 28.0
"""The diameter of a typical object at the network's input, in pixels."""
_MIN_DIAMETER, _MAX_DIAMETER = 17.0, 34.0
"""An image whose typical diameter is in this range is not rescaled."""
_BACKGROUND_WIDTH = 10
"""Structures wider than this many diameters are background."""


def compute_zoom(diameter: float) -> float:
    """Return the factor by which to resize an image. Upsampling is minimal, because it increases run time."""
    return NETWORK_DIAMETER / diameter if diameter > _MAX_DIAMETER else max(_MIN_DIAMETER / diameter, 1.0)


def normalize_nuclear_stain(image: np.ndarray, diameter: float, level: float) -> np.ndarray:
    """Return `image` as (1, rows, columns), with the background at 0 and `level` above it at 1."""
    bin_factor = max(1, round(diameter / 7))
    binned = downsample_image(image, bin_factor)
    background, _ = estimate_background(
        smooth_image(binned, 0.7), _BACKGROUND_WIDTH * diameter / bin_factor, estimate_noise_std(binned)
    )
    signal: np.ndarray = (image - upsample_image(background, bin_factor, image.shape)) / np.float32(level)
    return signal[np.newaxis]


def normalize_channels(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return (channels, rows, columns), each channel with its median at 0 and most values from -1 to 1."""
    signal = np.stack(images)
    for plane in signal:
        binned = downsample_image(plane, 3)
        median = np.median(binned)
        # The second term prevents the amplification of a channel that contains only noise.
        scale = max(np.quantile(np.abs(binned - median), 0.999), 12 * estimate_noise_std(plane))
        plane -= median
        plane /= scale or 1
    return signal
