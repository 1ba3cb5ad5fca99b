"""Distinguishing lost chunks from those that a writer omitted because they have only the fill value.

Zarr stores no difference between the two, so an absent chunk counts as lost unless other data explains it.
``docs/plates.md`` lists the rules. A *tile* is the part of one chunk that is in one plane of a site.
"""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..errors import InputError
from .ngff import Image
from .planes import FrameRegion

MAX_BORDER_DENSITY_RATIO = 0.05
"""A border is dark if its fraction of non-fill pixels is at most this multiple of the stored data's."""
LEVEL_MARGIN = 2
"""The pixels at a tile's edge in a lower resolution level into which downsampling may blur its neighbors."""


@dataclass(frozen=True)
class CompletenessCheck:
    """The evidence about the absent chunks and blank planes of one frame."""

    region: FrameRegion
    is_absent: np.ndarray
    """For each channel, z, tile row and tile column, whether the chunk's file is absent."""
    is_blank: np.ndarray
    """For each channel and z, whether the plane has only zeros or only the fill value."""
    reference_images: Sequence[Image]
    """Images of the plate with the same channels and number of planes. They may include this one."""
    declared_depth: int | None
    """The number of z planes that were acquired, if the metadata states it apart from the array's shape."""

    def find_incomplete_channels(self) -> set[int]:
        """Return the channels that have no data, or have lost some."""
        is_suspect = self.is_absent.any(axis=(2, 3)) | self.is_blank.all(axis=0)
        return {
            channel
            for channel, is_blank in enumerate(self.is_blank)
            if is_blank.all()
            or any(
                self._is_plane_lost(channel, z) if is_blank[z] else self.has_lost_tile(channel, z)
                for z in np.flatnonzero(is_suspect[channel, : self.declared_depth]).tolist()
            )
        }

    def has_lost_tile(self, channel: int, z: int) -> bool:
        """Return whether a plane that has data has lost a chunk."""
        image, is_absent = self.region.image, self.is_absent[channel, z]
        tiles = [(row, column) for row, column in np.argwhere(is_absent).tolist()]
        if not tiles:
            return False
        if self._levels is None or not all(level.has_files(channel, z) for level in self._levels[:1]):
            return True  # a copy has not reached the lower levels
        for level in self._levels:
            if (remaining := self._compare_with_level(level, channel, z, tiles)) is None:
                return True
            if not (tiles := remaining):
                return False
        if image.platewise_attributes:  # `PlateWriter` stores every chunk
            return True
        has_signal = ~image.array.is_fill_value(self.region.read_plane(channel, z).pixels)
        if self._stores_empty_chunks(has_signal, is_absent):
            return True
        stored_area = sum(has_signal[self._get_slices(*tile)].size for tile in np.argwhere(~is_absent))
        max_density = MAX_BORDER_DENSITY_RATIO * np.count_nonzero(has_signal) / stored_area
        return not self._has_same_tiles_in_all_planes and not all(
            self._get_border_density(has_signal, is_absent, *tile) <= max_density
            or self._is_absent_in_references(channel, z, *tile)
            for tile in tiles
        )

    def _is_plane_lost(self, channel: int, z: int) -> bool:
        """Return whether a blank plane of a channel that has data should have data too."""
        is_absent = bool(self.is_absent[channel, z].any())
        if self.region.image.platewise_attributes:
            return is_absent
        if is_absent and any(_has_readable_data(level, channel, z) for level in self._levels or ()):
            return True
        if references := [region for region in self._references if region.has_files(channel)]:
            is_expected = any(_has_readable_data(region, channel, z) for region in references)
        else:  # a channel may have a single plane, as brightfield does beside a fluorescence stack
            plane_counts = np.count_nonzero(~self.is_blank, axis=1)
            is_expected = is_absent and not plane_counts[channel] == 1 < plane_counts.max()
        return is_expected and not self._has_dark_adjacent_planes(channel, z)

    @cached_property
    def _levels(self) -> list[FrameRegion] | None:
        """The site in each lower level that has the same planes, or None if a level's metadata is absent."""
        image = self.region.image
        try:
            levels = image.read_lower_levels()
        except InputError:
            return None
        return [
            FrameRegion(
                level, self.region.time, *self._scale_spans(level, self.region.rows, self.region.columns)
            )
            for level in levels
            if all(level.get_size(axis) == image.get_size(axis) for axis in "tcz")
        ]

    @cached_property
    def _references(self) -> list[FrameRegion]:
        """The same region in the other reference images, cropped to their size."""
        rows, columns = self.region.rows, self.region.columns
        regions = (
            FrameRegion(
                image,
                self.region.time,
                range(rows.start, min(rows.stop, image.get_size("y"))),
                range(columns.start, min(columns.stop, image.get_size("x"))),
            )
            for image in self.reference_images
            if image.path != self.region.image.path
        )
        return [region for region in regions if region.rows and region.columns]

    @cached_property
    def _tile_spans(self) -> list[list[range]]:
        """The pixel rows of each tile row, and the pixel columns of each tile column, in the image."""
        spans = []
        for axis, span in zip("yx", (self.region.rows, self.region.columns), strict=True):
            step = self.region.image.get_chunk_size(axis)
            edges = [span.start, *range((span.start // step + 1) * step, span.stop, step), span.stop]
            spans.append(list(itertools.starmap(range, itertools.pairwise(edges))))
        return spans

    @cached_property
    def _has_same_tiles_in_all_planes(self) -> bool:
        """Whether planes in different files lack the same minority of tiles. A copy proceeds by plane."""
        image = self.region.image
        shard_sizes = dict(zip(image.axes, image.array.shard_shape, strict=True))
        files = np.argwhere(~self.is_blank) // [shard_sizes.get(axis, 1) for axis in "cz"]
        patterns = self.is_absent[~self.is_blank]
        return bool(
            set(image.axes[-2:]) == {"y", "x"}
            and (files != files[0]).any()
            and (patterns == patterns[0]).all()
            and patterns[0].mean() < 0.5
        )

    def _compare_with_level(
        self, level: FrameRegion, channel: int, z: int, tiles: list[tuple[int, int]]
    ) -> list[tuple[int, int]] | None:
        """Return the tiles that are absent in `level` too, or None if `level` shows that data was lost."""
        remaining = []
        for row, column in tiles:
            spans = self._scale_spans(level.image, self._tile_spans[0][row], self._tile_spans[1][column])
            rows, columns = (_remove_margin(span) for span in spans)
            plane = replace(level, rows=rows, columns=columns).read_plane(channel, z)
            # The tolerance allows for interpolation, which may round a constant down.
            is_fill = np.allclose(plane.pixels, self.region.image.array.fill_value, rtol=0.02, equal_nan=True)
            if not is_fill and not plane.absent_tiles.all():
                return None
            if plane.absent_tiles.any():
                remaining.append((row, column))
        return remaining

    def _stores_empty_chunks(self, has_signal: np.ndarray, is_absent: np.ndarray) -> bool:
        """Return whether a stored chunk has only the fill value, which shows that the writer omits none."""
        image = self.region.image
        tile_size = image.get_chunk_size("y") * image.get_chunk_size("x")
        if np.prod(image.array.shard_shape) != tile_size:  # the file may have data in another tile or plane
            return False
        tiles = (has_signal[self._get_slices(*tile)] for tile in np.argwhere(~is_absent))
        return any(tile.size == tile_size and not tile.any() for tile in tiles)

    def _get_border_density(
        self, has_signal: np.ndarray, is_absent: np.ndarray, row: int, column: int
    ) -> float:
        """Return the fraction of the stored pixels adjacent to a tile that differ from the fill value."""
        rows, columns = self._get_slices(row, column)
        lines = []
        for step, y, x in ((-1, rows.start - 1, columns.start - 1), (1, rows.stop, columns.stop)):
            if 0 <= row + step < is_absent.shape[0] and not is_absent[row + step, column]:
                lines.append(has_signal[y, columns])
            if 0 <= column + step < is_absent.shape[1] and not is_absent[row, column + step]:
                lines.append(has_signal[rows, x])
        return float(np.concatenate(lines).mean()) if lines else 0.0

    def _is_absent_in_references(self, channel: int, z: int, row: int, column: int) -> bool:
        """Return whether other images of the same shape have the plane, and all of them lack the tile."""
        rows, columns = self._tile_spans[0][row], self._tile_spans[1][column]
        has_tile = [
            replace(region, rows=rows, columns=columns).has_files(channel, z)
            for region in self._references
            if region.image.array.shape == self.region.image.array.shape and region.has_files(channel, z)
        ]
        return bool(has_tile) and not any(has_tile)

    def _has_dark_adjacent_planes(self, channel: int, z: int) -> bool:
        """Return whether the signal fades out before a blank plane, as in a background-subtracted stack."""
        if channel not in self._signal_counts:
            array, planes = self.region.image.array, self.region.iterate_planes(range(channel, channel + 1))
            self._signal_counts[channel] = np.array([(~array.is_fill_value(p.pixels)).sum() for p in planes])
        counts, stored = self._signal_counts[channel], np.flatnonzero(~self.is_blank[channel])
        adjacent = [*stored[stored < z][-1:], *stored[stored > z][:1]]
        return bool(counts[adjacent].max() <= MAX_BORDER_DENSITY_RATIO * counts.max())

    @cached_property
    def _signal_counts(self) -> dict[int, np.ndarray]:
        """A cache of each plane's number of non-fill pixels, by channel."""
        return {}

    def _get_slices(self, row: int, column: int) -> tuple[slice, slice]:
        """Return the pixels of a tile, relative to the site."""
        rows, columns = self._tile_spans[0][row], self._tile_spans[1][column]
        top, left = self.region.rows.start, self.region.columns.start
        return slice(rows.start - top, rows.stop - top), slice(columns.start - left, columns.stop - left)

    def _scale_spans(self, level: Image, rows: range, columns: range) -> tuple[range, range]:
        """Convert full-resolution rows and columns to those of `level`."""

        def scale_span(axis: str, span: range) -> range:
            size, full_size = level.get_size(axis), self.region.image.get_size(axis)
            return range(span.start * size // full_size, -(-span.stop * size // full_size))

        return scale_span("y", rows), scale_span("x", columns)


def _remove_margin(span: range) -> range:
    margin = min(LEVEL_MARGIN, (len(span) - 1) // 2)
    return range(span.start + margin, span.stop - margin)


def _has_readable_data(region: FrameRegion, channel: int, z: int) -> bool:
    with suppress(InputError):  # a corrupt chunk of another image must not fail this site
        return region.has_data(channel, z)
    return True
