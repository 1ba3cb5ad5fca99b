"""Importer for Nikon ND2 files."""

import json
import math
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, override

import numpy as np

from platewise import InputError, require_extra
from platewise.plates import Plane, Scan

from .container import Container, Position, build_channel_keys, validate_axes
from .importer import ContainerImporter, cache_by_file
from .well_names import parse_well_position

_WELL_CHUNK = b"CustomData|WellPlateFrameInfoZJSON!"
_MAX_WELL_CHUNK_BYTES = 2**28
_LOOP_TYPES = ("TimeLoop", "NETimeLoop", "XYPosLoop", "ZStackLoop")
_SECONDS_PER_DAY = 86400
_UNIX_EPOCH_JULIAN_DAY = 2440587.5


class Nd2(ContainerImporter):
    """ND2 files with wells in their plate metadata, position names or file names."""

    name = "nd2"
    priority = 0
    format_name = "ND2"
    filename_pattern = r".*\.nd2"

    @override
    def recognises(self, source: Path) -> bool:
        return bool(self.list_files(source))

    @override
    def scan_file(self, path: Path) -> Container:
        require_extra("nd2", "nd2", "Importing ND2 files")
        import nd2

        with nd2.ND2File(path) as file:
            channels = file.metadata.channels or []
            keys = build_channel_keys([channel.channel.name for channel in channels])
            validate_axes(
                path,
                [loop.type for loop in file.experiment if loop.type not in _LOOP_TYPES and loop.count > 1],
                math.prod(loop.count for loop in file.experiment) * len(keys),
            )
            positions = _list_positions(file, path, keys)
            volume = channels[0].volume
            pixel_size, _, z_step = (
                spacing if is_calibrated and math.isfinite(spacing) else None
                for spacing, is_calibrated in zip(volume.axesCalibration, volume.axesCalibrated, strict=True)
            )
            metadata = Scan(
                (),
                {key: key for key in keys},
                pixel_size,
                z_step,
                file.attributes.bitsPerComponentSignificant,
                start_time=(positions[0].planes[0].seconds or 0) - _UNIX_EPOCH_JULIAN_DAY * _SECONDS_PER_DAY,
            )
            return Container(path, positions, metadata)

    @override
    def read(self, path: str, planes: Sequence[Plane]) -> Iterator[np.ndarray]:
        import nd2

        readers = _get_thread_storage(Path(path))
        if not hasattr(readers, "file"):
            readers.file = nd2.ND2File(path)
        with readers.file as file:  # a reader keeps its parsed index while it is closed
            for plane in planes:
                frame = file.read_frame(plane.page or 0)
                # Copy, because the frame is a view of the memory-mapped file.
                yield (frame if plane.sample is None else frame[plane.sample]).copy()


@cache_by_file
def _get_thread_storage(path: Path) -> threading.local:
    return threading.local()


def _list_positions(file: Any, path: Path, keys: Sequence[str]) -> list[Position]:
    frame_count, wells_by_frame = file.attributes.sequenceCount, _read_frame_wells(file, path)
    planes, wells = defaultdict[int, list[Plane]](list), defaultdict[int, set[str]](set)
    timestamps: dict[tuple[int, int], float] = {}
    for page, index in enumerate(file.loop_indices):
        position, time = index.get("P", 0), index.get("T", 0)
        is_acquired = page < frame_count
        if is_acquired and (position, time) not in timestamps:
            julian_day = file.frame_metadata(page).channels[0].time.absoluteJulianDayNumber
            timestamps[position, time] = julian_day * _SECONDS_PER_DAY
        if page in wells_by_frame:
            wells[position].add(wells_by_frame[page])
        for sample, key in enumerate(keys):
            plane_index = index.get("Z", 0), time, page, sample if len(keys) > 1 else None
            source = str(path) if is_acquired else None
            planes[position].append(Plane("", 0, key, source, *plane_index, timestamps.get((position, time))))
    for position, position_wells in wells.items():
        if len(position_wells) > 1:
            raise InputError(
                f"The plate metadata of {path} assigns position {position + 1} to several wells: "
                f"{', '.join(sorted(position_wells)[:3])}. Split the file by well in NIS-Elements."
            )
    points = next((loop.parameters.points for loop in file.experiment if loop.type == "XYPosLoop"), None)
    return [
        Position(
            str(points[index].name or "") if points else "", planes[index], min(wells[index], default=None)
        )
        for index in planes
    ]


def _read_frame_wells(file: Any, path: Path) -> dict[int, str]:
    """Return the well of each frame that the well plate metadata lists. nd2 has no public API for it."""
    if _WELL_CHUNK not in file._rdr.chunkmap:
        return {}
    chunk = file._rdr._load_chunk(_WELL_CHUNK)
    frames = json.loads(zlib.decompressobj().decompress(chunk, _MAX_WELL_CHUNK_BYTES))
    if len({frame.get("plateIndex") for frame in frames}) > 1:
        raise InputError(f"{path} has several plates. Split the file by plate in NIS-Elements.")
    return {
        frame["seqIndex"]: parse_well_position(
            frame["wellRowIndex"] + 1,
            frame["wellColIndex"] + 1,
            frame.get("wellName") or frame.get("wellCompactName") or "",
        )
        for frame in frames
    }
