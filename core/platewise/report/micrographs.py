"""RGB composites of a site's channels, and object outlines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from ..frames.channels import COLORS, ChannelSettings, assign_channel_colors

_OUTLINE_COLORS = {"yellow": (255, 225, 60), "white": (255, 255, 255)}
_BILINEAR = Image.Resampling.BILINEAR
GAMMA = 0.8
THIN_OUTLINE_FRACTION = 0.12
"""Outlines that cover a smaller fraction of their objects' area are drawn twice as thick."""
RANGE_FACTOR = 1.35
"""The factor that widens the display range, to allow for brighter sites and overlapping stains."""


@dataclass(frozen=True)
class Display:
    """The colors and contrast limits that combine channels into an RGB image.

    Images that are rendered with the same display can be compared by eye.
    """

    channels: dict[str, tuple[str, float, float]]
    """For each displayed channel: the color name, and the values for black and for full intensity."""

    @classmethod
    def from_channels(cls, channels: Sequence[str]) -> Self:
        """Create a display for images that are already scaled to the range 0 to 1.

        Parameters
        ----------
        channels
            The channel names. The nuclear stain is detected from its name, and is blue.

        Returns
        -------
        Display
            A display of all channels.
        """
        return cls({name: (color, 0.0, 1.0) for name, color in assign_channel_colors(channels).items()})

    @classmethod
    def from_images(
        cls, images: Mapping[str, np.ndarray], roles: Mapping[str, Any], *, required_stain: str | None = None
    ) -> Self:
        """Create a display whose contrast is fitted to one site.

        Parameters
        ----------
        images
            The site's 2-D images by channel name, on any scale.
        roles
            The channel roles, as in ``run.json``: ``nuclear`` is a name or None, and ``body`` and
            ``transmitted`` are sequences of names.
        required_stain
            A stain that must be displayed.

        Returns
        -------
        Display
            A display of the nuclear stain in blue and at most two other stains, with a preference for cell
            body stains. If there is no stain, it displays the first channel in gray.
        """
        nuclear = [name for name in images if name == roles["nuclear"]]
        others = [name for name in images if name not in (*nuclear, *roles["transmitted"])]
        others = sorted(others, key=lambda name: (name not in roles["body"], name))
        others = [others[0], required_stain] if required_stain in others[1:] else others[:2]
        stains = ChannelSettings(nuclear=next(iter(nuclear), None), transmitted=())
        channels = {}
        for name, color in assign_channel_colors([*nuclear, *others] or list(images)[:1], stains).items():
            sample = np.nan_to_num(images[name][::3, ::3].astype(np.float32))
            low, high = np.percentile(sample, (5, 99.8))
            channels[name] = (color, float(low), float(low + (RANGE_FACTOR * (high - low) or 1)))
        return cls(channels)

    def format_legend(self) -> str:
        """Return the color legend.

        Returns
        -------
        str
            Text such as ``DNA blue, RNA green``.
        """
        return ", ".join(f"{name} {color}" for name, (color, *_) in self.channels.items())

    def render_image(self, images: Mapping[str, np.ndarray], side: int) -> np.ndarray:
        """Resize and blend images for display.

        Parameters
        ----------
        images
            2-D images of the same shape, by channel name. They must include all of `channels`.
        side
            The length of the result's longer side, in pixels.

        Returns
        -------
        ndarray
            A gamma-corrected uint8 RGB image of shape (rows, columns, 3).
        """
        height, width = next(iter(images.values())).shape
        size = max(1, width * side // max(height, width)), max(1, height * side // max(height, width))
        resized = {
            name: np.asarray(
                Image.fromarray(np.nan_to_num(images[name].astype(np.float32))).resize(size, _BILINEAR)
            )
            for name in self.channels
        }
        pixels: np.ndarray = (self.blend_channels(resized, gamma=GAMMA) * 255).astype(np.uint8)
        return pixels

    def blend_channels(self, images: Mapping[str, np.ndarray], *, gamma: float = 1) -> np.ndarray:
        """Blend channels additively, without resizing.

        Parameters
        ----------
        images
            Arrays of the same shape, with any number of dimensions, by channel name.
        gamma
            The exponent applied to each channel after scaling it to the range 0 to 1.

        Returns
        -------
        ndarray
            RGB values from 0 to 1, along a new last axis.
        """
        colors = np.array([COLORS[color] for color, *_ in self.channels.values()], np.float32)
        if len(colors) > 3:  # Without dimming, the channels would add up to white.
            colors /= np.sqrt(np.maximum(colors.sum(axis=0), 1))
        levels = [(images[name] - low) / (high - low) for name, (_, low, high) in self.channels.items()]
        rgb: np.ndarray = (np.stack(levels, axis=-1).clip(0, 1) ** gamma @ colors).clip(0, 1)
        return rgb


def get_outline_colors(compartments: list[str]) -> dict[str, str]:
    """Return the outline color of up to two compartments. Cytoplasm would duplicate the other outlines."""
    names = sorted((name for name in compartments if name != "Cytoplasm"), key=lambda name: name == "Nuclei")
    return dict(zip(names, _OUTLINE_COLORS, strict=False))


def draw_outlines(pixels: np.ndarray, labels: Mapping[str, np.ndarray], colors: Mapping[str, str]) -> None:
    """Draw the outlines of objects on an RGB image, in place.

    Parameters
    ----------
    pixels
        A uint8 image of shape (rows, columns, 3). The label images are resized to match it.
    labels
        The label images by compartment.
    colors
        The compartments to draw, in drawing order, each with the color ``"yellow"`` or ``"white"``.
    """
    for name, color in colors.items():
        ids = Image.fromarray(labels[name].astype(np.int32))
        resized = np.asarray(ids.resize(pixels.shape[1::-1], Image.Resampling.NEAREST))
        edge = np.zeros(resized.shape, bool)
        edge[:-1] = resized[:-1] != resized[1:]
        edge[:, :-1] |= resized[:, :-1] != resized[:, 1:]
        if np.count_nonzero(edge) < THIN_OUTLINE_FRACTION * np.count_nonzero(resized):
            edge[1:] |= edge[:-1].copy()
            edge[:, 1:] |= edge[:, :-1].copy()
        pixels[edge] = _OUTLINE_COLORS[color]
