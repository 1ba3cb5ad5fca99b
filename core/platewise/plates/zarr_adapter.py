"""Reading an array with zarr from a `Store`, which supplies the retries and reports absent chunks."""

import asyncio
import copy
from typing import NoReturn, override

import numpy as np
import zarr
from zarr.abc import store as zarr_store
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.errors import PickleCodecDisabledError
from zarr.storage import StorePath
from zarr.types import AnyArray

from ..errors import InputError
from .store import JsonObject, Store


def read_selection(
    store: Store, path: str, metadata: JsonObject, slices: tuple[slice, ...]
) -> tuple[np.ndarray, set[str]]:
    """Return part of the array at `path`, and the keys of its chunk or shard files that do not exist.

    Raise `InputError` if the array is corrupt, and `OSError` if I/O fails.
    """
    adapter = _StoreAdapter(store, path)
    try:
        return np.asarray(_open_array(adapter, metadata)[slices]), adapter.absent_keys
    except PickleCodecDisabledError as error:
        raise InputError(
            f"{store.root}/{path} is pickled, which is unsafe to read. Write it with another codec."
        ) from error
    except Exception as error:  # the exception types depend on the codec, and include OSError
        if adapter.read_error is not None:
            raise adapter.read_error from None
        raise InputError(
            f"{store.root}/{path} is corrupt ({error}). Restore it, or import the plate again."
        ) from error


def parse_fill_value(store: Store, path: str, metadata: JsonObject) -> float:
    """Return the fill value of a numeric array that `read_selection` has read."""
    fill_value: float = _open_array(_StoreAdapter(store, path), metadata).fill_value
    return fill_value


def _open_array(adapter: _StoreAdapter, metadata: JsonObject) -> AnyArray:
    metadata = copy.deepcopy(metadata)  # the original is a hash input, and must not be normalized
    if "chunks" in metadata:  # format 2: accept the omitted and empty values that some writers produce
        metadata = {"zarr_format": 2, "order": "C", **metadata}
        metadata["fill_value"] = metadata.get("fill_value") or None
        metadata["filters"] = metadata.get("filters") or None
        metadata["dimension_separator"] = metadata.get("dimension_separator") or "."
    return zarr.Array.from_dict(StorePath(adapter), metadata)


class _StoreAdapter(zarr_store.Store):
    """A read-only zarr store for one array. It records absent keys and I/O errors."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, store: Store, path: str) -> None:
        super().__init__(read_only=True)
        self._store, self._path = store, path
        self.absent_keys: set[str] = set()
        self.read_error: Exception | None = None

    @override
    def __eq__(self, other: object) -> bool:
        return self is other

    @override
    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: zarr_store.ByteRequest | None = None
    ) -> Buffer | None:
        start = end = None
        match byte_range:
            case zarr_store.RangeByteRequest():
                start, end = byte_range.start, byte_range.end
            case zarr_store.OffsetByteRequest():
                start = byte_range.offset
            case zarr_store.SuffixByteRequest():
                start = -byte_range.suffix
        try:
            data = await asyncio.to_thread(self._store.read_bytes, f"{self._path}/{key}", start, end)
        except Exception as error:
            self.read_error = error
            raise
        if data is None:
            self.absent_keys.add(key)
            return None
        return prototype.buffer.from_bytes(data)

    def _reject_call(self, *arguments: object, **options: object) -> NoReturn:
        raise NotImplementedError("This store supports only get().")

    get_partial_values = exists = set = delete = list = list_prefix = list_dir = _reject_call
