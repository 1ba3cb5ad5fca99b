"""A site: a region of an image, with the metadata that a worker needs to read it."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..errors import InputError
from ..frames.projection import Projection, Projector
from .completeness import CompletenessCheck
from .ngff import Image, join_path
from .planes import FrameRegion, StoredPlane

type ChannelIndices = tuple[tuple[str, int | None], ...]


@dataclass(frozen=True)
class RawFrame:
    """The projected images of one site at one time point, in camera counts."""

    images: dict[str, np.ndarray]
    """A 2-D array in native byte order for each channel. The mean of several planes is floating-point."""
    missing: tuple[str, ...]
    """The channels that have no data, or have lost a chunk or a z plane inside the site."""


@dataclass(frozen=True, slots=True)
class Site:
    """One field of view in a well. It can be pickled."""

    well: str
    """The standard name of the well, such as ``A01``."""
    number: int
    """The field number that the import recorded, or otherwise the position in the well, from 1."""
    image: Image
    """The stored image. The sites of a fused well share one."""
    rows: range
    """The pixel rows of the site in `image`."""
    columns: range
    """The pixel columns of the site in `image`."""
    channels: ChannelIndices
    """The name of each channel of the plate, and its index in `image`, or None if it is not there."""
    reference_images: tuple[Image, ...] = field(default=(), repr=False)
    """A sample of the plate's images, which shows the chunks and z planes that this site should have."""
    declared_depth: int | None = None
    """The number of z planes of this field, if the ROI table of a fused well states it."""

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width in pixels."""
        return len(self.rows), len(self.columns)

    @property
    def times(self) -> int:
        """The number of time points."""
        return self.image.get_size("t")

    @property
    def frame_times(self) -> tuple[float | None, ...] | None:
        """The start of each time point in seconds after the plate's first image, or None if not recorded."""
        seconds = tuple(self.image.platewise_attributes.get("frame_times", ()))
        return seconds if any(second is not None for second in seconds) else None

    def read(self, time: int = 0, projection: Projection = "max") -> RawFrame:
        """Read all channels at one time point.

        Parameters
        ----------
        time
            The index of the time point, from 0.
        projection
            How z planes are combined. Planes that have only zeros or only the fill value are excluded.

        Returns
        -------
        RawFrame
            The images. A channel without data is all zero, and is listed in `RawFrame.missing`.

        Raises
        ------
        IndexError
            If `time` is out of range.
        InputError
            If a chunk is corrupt.
        OSError
            If a chunk exists but cannot be read.
        """
        if not 0 <= time < self.times:
            raise IndexError(
                f"time={time} is out of range for site {self.number} of {self.well}. "
                f"Use a value from 0 to {self.times - 1}."
            )
        region, image = FrameRegion(self.image, time, self.rows, self.columns), self.image
        projectors = [Projector(projection) for _ in range(image.get_size("c"))]
        check = self._scan_planes(region, lambda plane: projectors[plane.channel].add_plane(plane.pixels))
        incomplete_channels = check.find_incomplete_channels()
        images, missing = {}, []
        for name, index in self.channels:
            projector = Projector(projection) if index is None else projectors[index]
            images[name] = projector.get_image(self.shape, image.array.dtype)
            if index is None or index in incomplete_channels:
                missing.append(name)
        return RawFrame(images, tuple(missing))

    def read_stack(self, channel: str, time: int = 0) -> list[np.ndarray]:
        """Read the z planes of one channel.

        Parameters
        ----------
        channel
            A name in `Plate.channels`.
        time
            The index of the time point, from 0.

        Returns
        -------
        list[np.ndarray]
            The planes in camera counts, without those that are blank or have lost a chunk.
        """
        index = dict(self.channels)[channel]
        if index is None:
            return []
        region = FrameRegion(self.image, time, self.rows, self.columns)
        all_planes = region.iterate_planes(range(index, index + 1))
        planes = [plane for plane in all_planes if not self.image.array.is_blank(plane.pixels)]
        if any(plane.absent_tiles.any() for plane in planes):
            check = self._scan_planes(region, lambda plane: None)
            planes = [plane for plane in planes if not check.has_lost_tile(index, plane.z)]
        return [plane.pixels for plane in planes]

    def read_labels(self, name: str, time: int = 0) -> np.ndarray:
        """Read a stored label image, resampled to the shape of the site.

        Parameters
        ----------
        name
            A name in `Plate.stored_labels`.
        time
            The index of the time point, from 0. It is ignored if the label image has one time point.

        Returns
        -------
        np.ndarray
            The object ids. For a 3-D label image, each pixel has its maximum id along z.

        Raises
        ------
        InputError
            If the label image is absent, corrupt or floating-point.
        """
        labels = self._open_labels(name)
        if labels.array.dtype.kind == "f":
            raise InputError(f"{labels.location} has the dtype {labels.array.dtype}. Store integer ids.")
        rows, columns = self._map_to_label_pixels(labels)
        box = range(rows[0], rows[-1] + 1), range(columns[0], columns[-1] + 1)
        projector = Projector("max")
        for plane in FrameRegion(labels, time if labels.get_size("t") > 1 else 0, *box).iterate_planes():
            projector.add_plane(plane.pixels)
        ids = projector.get_image((len(box[0]), len(box[1])), labels.array.dtype)
        return ids if ids.shape == self.shape else ids[np.ix_(rows - rows[0], columns - columns[0])]

    def fingerprint(self, labels: Sequence[str] = ()) -> str:
        """Return a hash that changes when the site's pixels or geometry change.

        It hashes the metadata, and the size and modification time or ETag of each chunk. No pixels are read.

        Parameters
        ----------
        labels
            The names of stored label images to include in the hash.

        Returns
        -------
        str
            24 hexadecimal digits.
        """
        image = self.image
        parts: list[object] = [self.rows, self.columns, self.channels, image.axes, image.scale]
        box = image.build_box({"y": self.rows, "x": self.columns})
        parts += image.array.metadata, image.array.read_stamps(box)
        for name in labels:
            try:
                label_image = self._open_labels(name)
            except InputError as error:
                parts.append(str(error))  # so rewording an error of `Image.from_store` changes stored hashes
                continue
            rows, columns = (range(i[0], i[-1] + 1) for i in self._map_to_label_pixels(label_image))
            parts += label_image.scale, label_image.array.metadata
            parts += label_image.array.read_stamps(label_image.build_box({"y": rows, "x": columns}))
        return hash_repr(parts)

    def list_chunk_sizes(self) -> list[int]:
        """Return the size of each stored chunk of the site. No pixels are read.

        Unlike the fingerprint, the sizes are the same in a copy of the plate.

        Returns
        -------
        list[int]
            The sizes in bytes, with 0 for an absent chunk or an unknown size.
        """
        stamps = self.image.array.read_stamps(self.image.build_box({"y": self.rows, "x": self.columns}))
        sizes = ((stamp or "").partition(" ")[0] for stamp in stamps)
        return [int(size) if size.isdecimal() else 0 for size in sizes]

    def _scan_planes(
        self, region: FrameRegion, add_plane: Callable[[StoredPlane], None]
    ) -> CompletenessCheck:
        """Pass each plane that is not blank to `add_plane`, and record which chunks are absent."""
        is_blank = np.zeros((self.image.get_size("c"), self.image.get_size("z")), bool)
        absent_tiles = {}
        for plane in region.iterate_planes():
            absent_tiles[plane.channel, plane.z] = plane.absent_tiles
            is_blank[plane.channel, plane.z] = self.image.array.is_blank(plane.pixels)
            if not is_blank[plane.channel, plane.z]:
                add_plane(plane)
        is_absent = np.array(
            [[absent_tiles[c, z] for z in range(len(row))] for c, row in enumerate(is_blank)]
        )
        return CompletenessCheck(region, is_absent, is_blank, self.reference_images, self.declared_depth)

    def _open_labels(self, name: str) -> Image:
        array = self.image.array
        return Image.from_store(array.store, join_path(f"{self.image.path}/labels", name), array.zarr_format)

    def _map_to_label_pixels(self, labels: Image) -> list[np.ndarray]:
        """Return the label image's row for each row of the site, and its column for each column."""
        indices = []
        for axis_index, (axis, span) in enumerate(zip("yx", (self.rows, self.columns), strict=True)):
            image_size, label_size = self.image.get_size(axis), labels.get_size(axis)
            step = self.image.scale[axis_index] / labels.scale[axis_index]
            if abs(image_size * step - label_size) >= 1:  # scales that contradict the shapes are defaults
                step = label_size / image_size
            centers = (np.arange(span.start, span.stop) + 0.5) * step
            indices.append(np.minimum(centers.astype(np.intp), label_size - 1))
        return indices


def hash_repr(value: object) -> str:
    """Return a short hash of the ``repr`` of built-in values. Stored results depend on it."""
    return hashlib.blake2b(repr(value).encode(), digest_size=12).hexdigest()


def compute_fingerprints(sites: Sequence[Site], labels: Sequence[str] = ()) -> list[str]:
    """Compute the fingerprints of several sites, concurrently if the plate is remote.

    Parameters
    ----------
    sites
        Sites of one plate.
    labels
        The names of stored label images to include in each fingerprint.

    Returns
    -------
    list[str]
        The fingerprint of each site.

    Raises
    ------
    InputError
        If the plate cannot be read.
    """
    if not sites:
        return []
    try:
        return sites[0].image.array.store.map_reads(lambda site: site.fingerprint(labels), sites)
    except OSError as error:
        raise InputError(f"{str(error).rstrip('.')}. Run again once the plate can be read.") from error
