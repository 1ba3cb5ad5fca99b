"""Writing the Zarr format 2 nodes of a plate. zarr's `LocalStore` replaces each file atomically."""

import functools
import itertools
import json
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import zarr
from zarr.buffer import cpu
from zarr.core.array_spec import ArrayConfig, ArraySpec
from zarr.storage import LocalStore, MemoryStore, StorePath
from zarr.types import AnyArray

from .pyramid import count_chunks, get_chunk_length
from .store import JsonObject

if TYPE_CHECKING:
    from zarr.core.codec_pipeline import FusedCodecPipeline

_GROUP_METADATA = {"zarr_format": 2}
_FUSED_PIPELINE = {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}
"""It has a synchronous interface. `Array.__setitem__` passes each chunk through an event loop and two more
threads, which takes longer than compressing it."""
_CONFIG_LOCK = threading.Lock()  # zarr's configuration is global


def write_group(root: Path, path: str, attributes: Mapping[str, object]) -> None:
    """Create a group or replace its attributes, which are written last and in one step."""
    # `zarr.open_group` would first write empty attributes, which would mark an unfinished well as finished.
    _write_json(root, path, ".zgroup", _GROUP_METADATA)
    _write_json(root, path, ".zattrs", attributes)


def require_group(root: Path, path: str) -> None:
    """Create a group without attributes, or repair it. An intact one keeps its modification time."""
    stored = _get_store(root).get_sync(f"{path}/.zgroup")
    if stored is None or stored.to_bytes() != json.dumps(_GROUP_METADATA).encode():
        _write_json(root, path, ".zgroup", _GROUP_METADATA)


def write_array_metadata(root: Path, path: str, shape: Sequence[int], dtype: np.dtype) -> None:
    """Create or resize an array with the axes t, c, z, y and x. Its chunks are not modified."""
    # `zarr.create_array` orders the keys differently, which would change the fingerprint of a rewritten site.
    _write_json(root, path, ".zarray", _build_array_metadata(shape, dtype))


def write_array_plane(root: Path, path: str, index: tuple[int, int, int], plane: np.ndarray) -> None:
    """Write all chunks of the plane at a (t, c, z) index. The array's metadata need not exist yet."""
    array, spec = _build_template(plane.shape, plane.dtype)
    height, width = spec.shape[3:]
    for row, column in itertools.product(*(range(count_chunks(length)) for length in plane.shape)):
        tile = plane[
            None, None, None, row * height : (row + 1) * height, column * width : (column + 1) * width
        ]
        key = array.metadata.encode_chunk_key((*index, row, column))
        selection = tuple(slice(0, length) for length in tile.shape)
        cast("FusedCodecPipeline", array.async_array.codec_pipeline).write_sync(
            [(StorePath(_get_store(root), f"{path}/{key}"), spec, selection, selection, True)],
            cpu.NDBuffer.from_numpy_array(tile),
        )


@functools.lru_cache(maxsize=128)
def _build_template(plane_shape: tuple[int, ...], dtype: np.dtype) -> tuple[AnyArray, ArraySpec]:
    """Return an array with the codecs that all sites of one shape share, and the description of a chunk."""
    with _CONFIG_LOCK, zarr.config.set(_FUSED_PIPELINE):
        metadata = _build_array_metadata([1, 1, 1, *plane_shape], dtype)
        array = zarr.Array.from_dict(StorePath(MemoryStore()), metadata)
    # Empty chunks are written, so that an absent chunk means missing data.
    config = ArrayConfig(order="C", write_empty_chunks=True)
    return array, ArraySpec(
        array.chunks, array.metadata.dtype, array.fill_value, config, cpu.buffer_prototype
    )


_get_store = functools.lru_cache(maxsize=16)(LocalStore)


def _build_array_metadata(shape: Sequence[int], dtype: np.dtype) -> JsonObject:
    shuffle = int(
        dtype != np.uint32
    )  # label images have long constant runs, which compress faster unshuffled
    return {
        "zarr_format": 2,
        "shape": list(shape),
        "chunks": [1, 1, 1, *map(get_chunk_length, shape[3:])],
        "dtype": dtype.str,
        "compressor": {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": shuffle, "blocksize": 0},
        "fill_value": 0,
        "filters": None,
        "order": "C",
        "dimension_separator": "/",
    }


def _write_json(root: Path, path: str, name: str, document: Mapping[str, object]) -> None:
    content = cpu.Buffer.from_bytes(json.dumps(document).encode())
    _get_store(root).set_sync(f"{path}/{name}".removeprefix("/"), content)
