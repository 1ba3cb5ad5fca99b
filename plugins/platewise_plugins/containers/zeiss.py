"""Importer for Zeiss CZI files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, override
from xml.etree.ElementTree import Element

import numpy as np

from platewise import require_extra
from platewise.plates import Plane, Scan

from .._shared.metadata import parse_barcode, parse_timestamp
from .container import (
    Container,
    Position,
    build_channel_keys,
    parse_length,
    validate_axes,
)
from .importer import ContainerImporter
from .well_names import WELL_NAME_PATTERN, parse_well_position

_IMAGE_PATH = "Metadata/Information/Image"
_BARCODE_PATH = "Metadata/AttachmentInfos/AttachmentInfo/Label/Barcodes/Barcode/Content"
_KNOWN_AXES = frozenset("TCZYXS")


class Czi(ContainerImporter):
    """CZI files with wells in their scenes or file names. Each scene, or each of its tiles, is a site."""

    name = "czi"
    format_name = "CZI"
    filename_pattern = r".*\.czi"

    @override
    def scan_file(self, path: Path) -> Container:
        require_extra("czifile", "czi", "Importing CZI files")
        import czifile

        with czifile.CziFile(path) as file:
            if file.header.update_pending or (root := file.xml_element) is None:
                raise ValueError("its metadata is not written yet")
            channels = root.findall(f"{_IMAGE_PATH}/Dimensions/Channels/Channel")
            keys = build_channel_keys([c.get("Name") or c.findtext("Fluor") or "" for c in channels])
            tiles = _list_tiles(file, path, keys, parse_barcode(root.findtext(_BARCODE_PATH)))
            acquisition_id = str(file.header.file_guid)
        width, height, z_step = (
            parse_length(root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value"), 1e6)
            for axis in "XYZ"
        )
        metadata = Scan(
            (),
            {key: key for key in keys},
            width,
            z_step,
            int(root.findtext(f"{_IMAGE_PATH}/ComponentBitCount") or 0),
            acquisition_id,
            start_time=parse_timestamp(root.findtext(f"{_IMAGE_PATH}/AcquisitionDateAndTime")),
            pixel_height=height,
        )
        scenes = _match_scenes(root, {scene for scene, _ in tiles})
        positions = [_build_position(scenes[scene], planes) for (scene, _), planes in sorted(tiles.items())]
        # ZEN can save each scene to its own file, and names the scenes of a well P1, P2 and so on.
        match = re.fullmatch(r"(?:P|TR)(\d{1,4})", ",".join(s.get("Name", "") for s in scenes.values()))
        return Container(path, positions, metadata, int(match[1]) if match else None)

    @override
    def read(self, path: str, planes: Sequence[Plane]) -> Iterator[np.ndarray]:
        import czifile

        with czifile.CziFile(path) as file:
            for plane in planes:
                if plane.page is None:
                    raise ValueError("its metadata is incomplete or damaged")
                subblock = czifile.CziSubBlockSegmentData(czifile.CziSegment(file, plane.page))
                axes, pixels = subblock.directory_entry.dims, subblock.data()
                yield pixels.squeeze(
                    tuple(i for i, axis in enumerate(axes) if axis not in "YX" and pixels.shape[i] == 1)
                )


def _list_tiles(
    file: Any, path: Path, keys: Sequence[str], barcode: str | None
) -> dict[tuple[int, int], list[Plane]]:
    """Return the planes by scene and tile index. `Plane.page` is the offset of the subblock in the file."""
    tiles, starts_by_axis = defaultdict(list), defaultdict(set)
    timestamps: dict[tuple[int, int, int], float | None] = {}
    for entry in file.filtered_subblock_directory:
        starts = dict(zip(entry.dims, entry.start, strict=True))
        for axis in starts.keys() - _KNOWN_AXES:
            starts_by_axis[axis].add(starts[axis])
        tile, (channel, z, time) = (entry.scene_index, entry.mosaic_index), (starts.get(a, 0) for a in "CZT")
        if (*tile, time) not in timestamps:
            timestamp = entry.read_segment_data(file).datetime
            timestamps[*tile, time] = (
                None if timestamp is None else (timestamp - np.datetime64(0, "s")) / np.timedelta64(1, "s")
            )
        key = keys[channel] if keys else str(channel + 1)
        tiles[tile].append(
            Plane("", 0, key, str(path), z, time, entry.file_position, None, timestamps[*tile, time], barcode)
        )
    unknown_axes = sorted(axis for axis, starts in starts_by_axis.items() if len(starts) > 1)
    validate_axes(path, unknown_axes, len(file.filtered_subblock_directory))
    return tiles


def _match_scenes(root: Element, indices: set[int]) -> dict[int, Element]:
    """Return the element of each scene index, or an empty one. A file with one scene may omit the index."""
    elements = root.findall(f"{_IMAGE_PATH}/Dimensions/S/Scenes/Scene")
    if len(elements) == len(indices) == 1:
        return {min(indices): elements[0]}
    by_index = {int(element.get("Index", index)): element for index, element in enumerate(elements)}
    if len(by_index) < len(elements):
        raise ValueError("two scenes have the same index")
    return {index: by_index.get(index, Element("Scene")) for index in indices}


def _build_position(scene: Element, planes: Sequence[Plane]) -> Position:
    """Return a tile of `scene`. An unnamed shape is a drawn region, whose row and column are not a well."""
    shape_name = next((shape.get("Name", "") for shape in scene.iterfind("Shape")), "").strip()
    name = shape_name or (scene.findtext("ArrayName") or scene.get("Name", "")).strip()
    row, column = (int(scene.findtext(f"Shape/{tag}") or 0) for tag in ("RowIndex", "ColumnIndex"))
    has_well = WELL_NAME_PATTERN.fullmatch(shape_name) and row > 0 and column > 0
    return Position(name, planes, parse_well_position(row, column, shape_name) if has_well else None)
