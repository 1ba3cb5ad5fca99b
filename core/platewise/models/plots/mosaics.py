"""Color composites of multichannel images, and grids of cell crops."""

from collections.abc import Sequence

import numpy as np

from ...report import Display, Picture

DISPLAY_SIDE = 64
"""Smaller crops are enlarged by an integer factor to at most this side length, in pixels."""


def composite(images: np.ndarray, channels: Sequence[str]) -> np.ndarray:
    """Blend channels into RGB images.

    Parameters
    ----------
    images
        Array of shape (..., channels, rows, columns), from 0 to 1.
    channels
        Channel names, which determine the colors.

    Returns
    -------
    np.ndarray
        Array of shape (..., rows, columns, 3), from 0 to 1.
    """
    return Display.from_channels(channels).blend_channels(
        dict(zip(channels, np.moveaxis(images, -3, 0), strict=True))
    )


def mosaic(crops: np.ndarray, channels: Sequence[str], caption: str = "") -> Picture:
    """Arrange crops in a grid, as one color picture.

    Parameters
    ----------
    crops
        Array of shape (grid rows, grid columns, channels, side, side), from 0 to 1.
    channels
        Channel names, which determine the colors.
    caption
        Caption of the picture. If there are several channels, their colors are appended.

    Returns
    -------
    Picture
        Picture for `Page.pictures`.
    """
    if len(channels) > 1:
        caption += f" {Display.from_channels(channels).format_legend()}."
    zoom = max(DISPLAY_SIDE // crops.shape[-1], 1)
    tiles = composite(crops, channels).swapaxes(1, 2).repeat(zoom, 1).repeat(zoom, 3)
    tiles = np.pad(tiles, [(0, 0), (0, 1), (0, 0), (0, 1), (0, 0)], constant_values=0.2)
    return Picture.of(tiles.reshape(-1, tiles.shape[2] * tiles.shape[3], 3), caption.strip(), lossless=True)
