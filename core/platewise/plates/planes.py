"""Reading the planes of a rectangular region of an image at one time point."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .array import Box
from .ngff import Image


class StoredPlane(NamedTuple):
    """One plane as Zarr defines it: omitted chunks have the fill value."""

    channel: int
    z: int
    pixels: np.ndarray
    absent_tiles: np.ndarray
    """For each chunk along y and x, whether its file is absent."""


@dataclass(frozen=True)
class FrameRegion:
    """The pixels of `image` in `rows` and `columns` at the index `time`."""

    image: Image
    time: int
    rows: range
    columns: range

    def iterate_planes(self, channels: range | None = None) -> Iterator[StoredPlane]:
        """Yield the planes of `channels`, or of all channels, and decode each chunk once."""
        image = self.image
        channels = channels or range(image.get_size("c"))
        chunk_channels, z_step = image.get_chunk_size("c"), image.get_chunk_size("z")
        # A zarr call costs about 1 ms, so channels are read together, unless deep chunks make that too large.
        for channel_span in _split_range(channels, len(channels) if z_step == 1 else chunk_channels):
            for z_span in _split_range(range(image.get_size("z")), z_step):
                stacks, is_absent = self._read_planes(channel_span, z_span)
                for channel, stack in zip(channel_span, stacks, strict=True):
                    tiles = is_absent[channel // chunk_channels - channel_span.start // chunk_channels, 0]
                    for z, pixels in zip(z_span, stack, strict=True):
                        yield StoredPlane(channel, z, pixels, tiles)

    def read_plane(self, channel: int, z: int) -> StoredPlane:
        """Read one plane."""
        values, is_absent = self._read_planes(range(channel, channel + 1), range(z, z + 1))
        return StoredPlane(channel, z, values[0, 0], is_absent[0, 0])

    def has_files(self, channel: int, z: int | None = None) -> bool:
        """Return whether a plane, or a channel if `z` is None, has a stored file. No pixels are read."""
        z_span = range(self.image.get_size("z")) if z is None else range(z, z + 1)
        stamps = self.image.array.read_stamps(self._build_box(range(channel, channel + 1), z_span))
        return any(stamp is not None for stamp in stamps)

    def has_data(self, channel: int, z: int) -> bool:
        """Return whether a plane is stored and not blank."""
        return self.has_files(channel, z) and not self.image.array.is_blank(
            self.read_plane(channel, z).pixels
        )

    def _read_planes(self, channels: range, z_span: range) -> tuple[np.ndarray, np.ndarray]:
        values, is_absent = self.image.array.read_box(self._build_box(channels, z_span))
        return self.image.transpose_to_czyx(values), self.image.transpose_to_czyx(is_absent)

    def _build_box(self, channels: range, z_span: range) -> Box:
        times = range(self.time, self.time + 1)
        return self.image.build_box(
            {"t": times, "c": channels, "z": z_span, "y": self.rows, "x": self.columns}
        )


def _split_range(span: range, step: int) -> list[range]:
    return [span[start : start + step] for start in range(0, len(span), step)]
