"""A microscope's calibration of one channel, which an importer reads and `flatfield` applies."""

import base64
from typing import TypedDict

import numpy as np

GRID_SIZE = 33
"""The side length of a stored surface, which spans from the first pixel to the last."""
MIN_GAIN = 0.1


class Calibration(TypedDict, total=False):
    """The keys are part of the stored format of a plate."""

    description: str
    """What the calibration corrects, for `inspect`."""
    shape: list[int]
    """The height and width of the images that it applies to."""
    shading: str
    """The result of `encode_shading`."""
    affine: list[float]
    """``a, b, c, d, e, f`` in ``x' = a x + b y + c`` and ``y' = d x + e y + f``, in pixels. The transform
    maps between the channel and the reference channel, in either direction."""


def encode_shading(gain: np.ndarray, background: np.ndarray) -> str:
    """Encode the surfaces of ``background + gain * stain``. `background` is in camera counts.

    Raise `ValueError` unless they are finite, and `gain` is positive on most of the field.
    """
    if not (np.abs([gain, background]) < 2**32).all() or np.quantile(gain, 0.1) <= 0:
        raise ValueError("the shading is not finite and positive")
    surfaces = np.array([(gain / gain.clip(min=0).mean()).clip(min=MIN_GAIN), background], "<f4")
    return base64.b64encode(surfaces.tobytes()).decode()


def decode_shading(text: str) -> np.ndarray:
    """Return the gain and the background, as an array of shape (2, `GRID_SIZE`, `GRID_SIZE`)."""
    return np.frombuffer(base64.b64decode(text), "<f4").reshape(2, GRID_SIZE, GRID_SIZE)
