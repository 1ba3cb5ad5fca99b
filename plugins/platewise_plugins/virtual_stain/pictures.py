"""Rows of panels and movies for the report page."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from platewise.models import resize, zoomed_shape
from platewise.report import Picture

FRAME_MILLISECONDS = 250
ROW_WIDTH = 1100
"""The displayed width of a row of panels, in pixels."""


def get_center_region(shape: Sequence[int], side: int) -> tuple[slice, ...]:
    """Return the slices of the central square of an image."""
    return tuple(slice(max(length - side, 0) // 2, (length + side) // 2) for length in shape)


def render_grayscale(image: np.ndarray) -> np.ndarray:
    """Return `image` as contrast-stretched RGB from 0 to 1."""
    black, white = np.percentile(image, (0.2, 99.8))
    stretched: np.ndarray = np.clip((image - black) / ((white - black) or 1), 0, 1)
    return stretched[..., None].repeat(3, -1)


def join_panels(panels: Sequence[np.ndarray], max_side: int) -> np.ndarray:
    """Return RGB `panels` in a row, each reduced to at most `max_side` pixels per side."""
    shape = zoomed_shape(panels[0].shape[:2], min(max_side / max(panels[0].shape), 1))
    resized = [resize(panel.transpose(2, 0, 1), shape).transpose(1, 2, 0) for panel in panels]
    padded = [np.pad(panel, [(0, 0), (0, 4), (0, 0)], constant_values=1) for panel in resized]
    return np.hstack(padded)[:, :-4]


def encode_movie(frames: Sequence[np.ndarray], caption: str) -> Picture:
    """Return a looping WebP animation of RGB `frames` from 0 to 1."""
    first, *rest = (Image.fromarray((frame.clip(0, 1) * 255).round().astype(np.uint8)) for frame in frames)
    stream = io.BytesIO()
    first.save(stream, "webp", save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0)
    return Picture(f"data:image/webp;base64,{base64.b64encode(stream.getvalue()).decode()}", caption)
