"""Reading back the record and the planes of an imported site."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from ...errors import InputError
from ..ngff import PLATEWISE_KEY, Image, read_attributes
from ..pyramid import count_chunks
from ..site import hash_repr
from ..store import Store
from ..writer import PlateWriter
from .plan import PlaneIndex
from .records import SiteRecord


@dataclass(frozen=True)
class StoredSite:
    """The location of a site in a plate. The site need not exist."""

    store: Store
    path: str

    @classmethod
    def from_writer(cls, writer: PlateWriter, well: str, number: int) -> Self:
        """Locate a site in the plate of `writer`."""
        root = str(writer.path)
        return cls(Store(root), writer.get_image_directory(well, number).removeprefix(f"{root}/"))

    @property
    def directory(self) -> Path:
        """The directory of the site's image."""
        return Path(self.store.root, self.path)

    @cached_property
    def image(self) -> Image:
        """The site's image. Accessing it raises `InputError` if its metadata is absent or damaged."""
        return Image.from_store(self.store, self.path, zarr_format=2)

    def read_record(self) -> SiteRecord:
        """Return the site's record, which is empty unless the site is finished."""
        try:
            attributes = read_attributes(self.store, self.path, zarr_format=2) or {}
        except InputError:
            return {}
        record: SiteRecord = attributes.get(PLATEWISE_KEY, {})
        return record

    def read_plane(self, index: PlaneIndex) -> np.ndarray | None:
        """Return the pixels of a plane, or None if they are absent or damaged."""
        try:
            array = self.image.array
            if any(i >= size for i, size in zip(index, array.shape, strict=False)):
                return None
            pixels, absent_slices = array.read_box([*(range(i, i + 1) for i in index), *array.extent[3:]])
        except InputError:
            return None
        return None if absent_slices else pixels[0, 0, 0]

    def has_image(self, time: int, pixels: np.ndarray) -> bool:
        """Return whether any channel and z plane of a time point equals `pixels`."""
        try:
            indices = np.ndindex(self.image.array.shape[1:3])
        except InputError:
            return False
        return any(is_same_image(pixels, self.read_plane((time, channel, z))) for channel, z in indices)

    def hash_chunks(self, plane_counts: Sequence[int], shape: Sequence[int]) -> str:
        """Hash the sizes and modification times of the full-resolution chunks."""
        counts = *plane_counts, *map(count_chunks, shape)
        keys = ["/".join(index) for index in itertools.product(*(map(str, range(n)) for n in counts))]
        return hash_repr(self.store.read_stamps(f"{self.path}/0", keys))


def is_same_image(pixels: np.ndarray | Exception, stored_pixels: np.ndarray | None) -> bool:
    """Return whether a source image and a stored plane were both read, and are equal."""
    if isinstance(pixels, Exception) or stored_pixels is None:
        return False
    return np.array_equal(pixels, stored_pixels, equal_nan=pixels.dtype.kind == "f")
