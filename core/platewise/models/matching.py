"""Matching a plate's channels and pixel size to those that a model was trained on."""

from collections.abc import Sequence

from pydantic import Field

from ..errors import SettingError, build_unknown_choice_error
from ..frames.frame import Layout
from ..settings import Settings
from .nn.device import Precision

PIXEL_SIZE_TOLERANCE = 0.01
"""Pixel sizes with a smaller relative difference are treated as equal, because metadata rounds them."""
MAX_ZOOM = 32


class ModelUse(Settings):
    """Settings for using a trained image model on a plate, in a recipe step, `apply` or `explain`."""

    channel_map: dict[str, str] = {}  # noqa: RUF012  pydantic copies defaults
    """Maps a model channel to a plate channel with a different name, such as DNA:Hoechst."""
    zoom: float | None = Field(None, ge=1 / MAX_ZOOM, le=MAX_ZOOM)
    """Model pixels per plate pixel. Required if only one of the model and the plate has a pixel size."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto selects a GPU if one is available."""
    precision: Precision = "float32"
    """bfloat16 is faster on hardware that supports it, and has about two significant digits."""

    def match_channels(self, trained: Sequence[str], layout: Layout) -> tuple[str, ...]:
        """Return the plate channel for each model channel.

        Parameters
        ----------
        trained
            Channels that the model was trained on.
        layout
            Layout of the plate.

        Returns
        -------
        tuple[str, ...]
            Plate channel names, in the order of `trained`.

        Raises
        ------
        SettingError
            If a key of `channel_map` is not in `trained`, or the plate lacks a required channel.
        """
        for name in self.channel_map:
            if name not in trained:
                raise build_unknown_choice_error("channel of the model", name, trained)
        plate_channels = tuple(self.channel_map.get(name, name) for name in trained)
        for model_channel, plate_channel in zip(trained, plate_channels, strict=True):
            if plate_channel not in layout.channels:
                raise SettingError(
                    f"The model reads the channel {plate_channel}, but the plate has "
                    f"{', '.join(layout.channels)}. If one of these is the same stain, set "
                    f"channel_map={model_channel}:NAME."
                )
        return plate_channels

    def match_scale(self, trained: float | None, layout: Layout) -> float:
        """Return the factor that resizes the plate's images to the model's pixel size.

        Parameters
        ----------
        trained
            Pixel size of the training images in micrometers, or None if it is unknown.
        layout
            Layout of the plate.

        Returns
        -------
        float
            `zoom` if it is set, otherwise the plate's pixel size divided by `trained`. The result is 1 if
            the two sizes differ by less than 1%, or if both are unknown.

        Raises
        ------
        SettingError
            If `zoom` is not set and only one pixel size is known, or they differ by a factor above 32.
        """
        if self.zoom is not None:
            return self.zoom
        pixel_size = layout.pixel_size
        if trained is None and pixel_size is None:
            return 1.0
        if trained is None:
            raise SettingError(
                "The model was trained on images of unknown pixel size, and the plate's pixel size is "
                f"{pixel_size:.3g} um. Set zoom to the factor that resizes the plate's cells to the size of "
                "the training cells, or to 1."
            )
        if pixel_size is None:
            raise SettingError(
                f"The model was trained at a pixel size of {trained:.3g} um, and the plate has no pixel "
                "size. Set pixel_size, or set zoom to the factor that resizes the plate's cells to the size "
                "of the training cells."
            )
        zoom = pixel_size / trained
        if not 1 / MAX_ZOOM <= zoom <= MAX_ZOOM:
            raise SettingError(
                f"The plate's pixel size of {pixel_size:.3g} um differs from the model's {trained:.3g} um by "
                f"a factor above {MAX_ZOOM}. Check the plate's pixel size, or set zoom."
            )
        return 1.0 if abs(zoom - 1) < PIXEL_SIZE_TOLERANCE else zoom
