"""A Zarr array whose absent chunks are distinguished from stored zeros."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from ..errors import InputError
from . import limits
from .store import JsonObject, Store

type Box = Sequence[range]
"""A range of indices for each axis."""


@dataclass(frozen=True, slots=True)
class Array:
    """An array in Zarr format 2 or 3.

    zarr reads the values. Opening and fingerprinting use only the JSON metadata, so they do not import zarr.
    """

    store: Store
    path: str
    metadata: JsonObject = field(compare=False, repr=False)
    """The metadata as stored. Its ``repr`` is part of a site's fingerprint."""
    shape: tuple[int, ...]
    dtype: np.dtype
    """The data type, in native byte order."""
    chunk_shape: tuple[int, ...]
    """The unit of decoding."""
    shard_shape: tuple[int, ...]
    """The unit of storage. It equals `chunk_shape` if the array is not sharded."""

    @classmethod
    def from_store(cls, store: Store, path: str, zarr_format: int) -> Self:
        """Read the metadata of the array at `path`."""
        metadata = store.read_json(f"{path}/{'.zarray' if zarr_format == 2 else 'zarr.json'}")
        if metadata is None:
            raise InputError(f"{store.root}/{path} has no array metadata; it may still be being written.")
        if zarr_format == 2:
            dtype = metadata["dtype"]
            chunks = shards = metadata["chunks"]
        else:
            dtype = "O" if metadata["data_type"] == "string" else metadata["data_type"]
            shards = metadata["chunk_grid"]["configuration"]["chunk_shape"]
            chunks = metadata["codecs"][0].get("configuration", {}).get("chunk_shape", shards)
        shape, dtype = tuple(metadata["shape"]), np.dtype(dtype).newbyteorder("=")
        if len(chunks) != len(shape) or min(*shape, *chunks, *shards) < 1:
            raise InputError(f"{store.root}/{path} has the shape {shape} in chunks of {chunks}. Restore it.")
        if math.prod(chunks) * dtype.itemsize > limits.MAX_CHUNK_BYTES:
            raise InputError(
                f"{store.root}/{path} has chunks of {chunks}, over the limit of "
                f"{limits.MAX_CHUNK_BYTES >> 20} MiB each. Write it with smaller chunks."
            )
        return cls(store, path, metadata, shape, dtype, tuple(chunks), tuple(shards))

    @property
    def zarr_format(self) -> Literal[2, 3]:
        """The Zarr format, 2 or 3."""
        return 2 if "chunks" in self.metadata else 3

    @property
    def extent(self) -> Box:
        """The box that covers the array."""
        return [range(size) for size in self.shape]

    @property
    def file_count(self) -> int:
        """The number of chunk or shard files, absent ones included."""
        return math.prod(-(-size // step) for size, step in zip(self.shape, self.shard_shape, strict=True))

    @property
    def fill_value(self) -> float:
        """The value of the pixels of an omitted chunk."""
        from .zarr_adapter import parse_fill_value

        return (
            parse_fill_value(self.store, self.path, self.metadata) if self.metadata.get("fill_value") else 0
        )

    def read_stamps(self, box: Box) -> list[str | None]:
        """Return the `Store.read_stamps` of the files that intersect `box`."""
        return self.store.read_stamps(self.path, self._list_keys(_get_grid_box(box, self.shard_shape)))

    def read_box(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Return the values in `box`, and for each chunk that intersects it, whether its file is absent.

        An absent chunk has the fill value. A chunk that a stored shard omits does not count as absent.
        """
        from .zarr_adapter import read_selection

        slices = tuple(slice(span.start, span.stop) for span in box)
        values, absent_keys = read_selection(self.store, self.path, self.metadata, slices)
        grid = _get_grid_box(box, self.chunk_shape)
        is_absent = np.zeros([len(span) for span in grid], bool)
        if absent_keys:
            shard_indices = [
                [index * chunk_size // shard_size for index in span]
                for span, chunk_size, shard_size in zip(grid, self.chunk_shape, self.shard_shape, strict=True)
            ]
            is_absent.flat = [key in absent_keys for key in self._list_keys(shard_indices)]
        return np.ascontiguousarray(values, self.dtype), is_absent

    def is_fill_value(self, values: np.ndarray) -> np.ndarray:
        """Return for each of `values` whether it equals the fill value, which may be NaN."""
        fill_value = self.fill_value
        matches: np.ndarray = np.isnan(values) if np.isnan(fill_value) else values == fill_value
        return matches

    def is_blank(self, plane: np.ndarray) -> bool:
        """Return whether a plane has only zeros or only the fill value."""
        if not (plane[0].any() or plane.any()):
            return True
        return bool(self.metadata.get("fill_value") and self.is_fill_value(plane).all())

    def _list_keys(self, grid: Sequence[Sequence[int]]) -> list[str]:
        if self.zarr_format == 2:
            prefix, separator = "", self.metadata.get("dimension_separator") or "."
        else:
            encoding = self.metadata["chunk_key_encoding"]
            is_v2 = encoding["name"] == "v2"
            separator = encoding.get("configuration", {}).get("separator", "." if is_v2 else "/")
            prefix = "" if is_v2 else f"c{separator}"
        return [prefix + separator.join(index) for index in itertools.product(*(map(str, s) for s in grid))]


def _get_grid_box(box: Box, chunk_shape: Sequence[int]) -> Box:
    """Return the indices of the chunks that intersect `box`."""
    return [range(s.start // n, (s.stop - 1) // n + 1) for s, n in zip(box, chunk_shape, strict=True)]
