"""Conversion between a frame's intensities and the network's range of -1 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from platewise.models import resize, zoomed_shape

MISSING_VALUE = -1.0
"""The encoded value of a missing stain or a missing reference."""
BRIGHTFIELD_PERCENTILES = (2, 98)
STAIN_PERCENTILES = (1, 99)
ILLUMINATION_BLOCK_SIZE = 16
"""The side of the blocks from which the illumination is estimated, in the model's pixels."""


@dataclass(frozen=True)
class Levels:
    """The black and white levels of the brightfield and of each stain. The field names are stored."""

    brightfield: tuple[float, float] | None
    """The levels of the transmission. None uses each image's percentiles, as the MONET authors' code does."""
    stains: Sequence[tuple[float, float]]

    def encode_brightfield(self, image: np.ndarray) -> np.ndarray:
        """Return the network input for a brightfield image at the model's scale."""
        if self.brightfield is None:
            return _encode_image(image, *compute_levels(image, BRIGHTFIELD_PERCENTILES))
        return _encode_image(compute_transmission(image), *self.brightfield)

    def encode_stains(self, images: Sequence[np.ndarray | None], shape: tuple[int, ...]) -> np.ndarray:
        """Return the network input for stains at the model's scale. An entry of None is a missing stain."""
        return np.array(
            [
                np.full(shape, MISSING_VALUE, np.float32) if image is None else _encode_image(image, *levels)
                for image, levels in zip(images, self.stains, strict=True)
            ]
        )

    def decode_stains(self, encoded: np.ndarray) -> np.ndarray:
        """Return the intensities of a network output. They may exceed the white level, but not 1."""
        black, white = np.array(self.stains, np.float32).T[..., None, None]
        decoded: np.ndarray = black + (white - black) * np.square(np.maximum(encoded + 1, 0) / 2)
        return decoded.clip(0, 1)

    def normalize_stains(self, stains: np.ndarray) -> np.ndarray:
        """Scale and clip ``(..., stains, rows, columns)`` so that each black level is 0 and white is 1."""
        black, white = np.array(self.stains, np.float32).T[..., None, None]
        normalized: np.ndarray = (stains - black) / (white - black)
        return normalized.clip(0, 1)


def compute_levels(values: np.ndarray, percentiles: tuple[int, int]) -> tuple[float, float]:
    """Return the black and white levels. They differ even if `values` is constant."""
    black, white = map(float, np.percentile(values, percentiles))
    return black, max(white, black + 1e-6)


def compute_transmission(image: np.ndarray) -> np.ndarray:
    """Divide a brightfield image by a smoothed copy, which removes exposure and shading."""
    coarse = resize_cubic(image, zoomed_shape(image.shape, 1 / ILLUMINATION_BLOCK_SIZE))
    illumination = resize_cubic(ndimage.gaussian_filter(coarse, 2, mode="nearest"), image.shape)
    # The floor handles images whose mean is near 0, such as phase gradients.
    divisor = np.maximum(illumination, max(float(image.std()), 1e-6))
    transmission: np.ndarray = 1 + (image - illumination) / divisor
    return transmission


def resize_cubic(images: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resize ``(..., rows, columns)`` with the cubic interpolation that all models were trained with."""
    return resize(images, shape, cubic=True)


def _encode_image(image: np.ndarray, black: float, white: float) -> np.ndarray:
    encoded: np.ndarray = 2 * np.sqrt(np.clip((image - black) / (white - black), 0, 1)) - 1
    return encoded.astype(np.float32)
