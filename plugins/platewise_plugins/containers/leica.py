"""Importer for Leica LIF files."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override
from xml.etree.ElementTree import Element

import numpy as np
from pydantic import Field

from platewise import InputError, SettingError, require_extra
from platewise.plates import Plane, Scan

from .container import (
    PIXEL_SIZE_TOLERANCE,
    Container,
    Position,
    build_channel_keys,
    parse_length,
    validate_axes,
)
from .importer import ContainerImporter, cache_by_file
from .well_names import WELL_NAME_PATTERN, parse_well_names

log = logging.getLogger(__name__)

_DESCRIPTION_PATH = "Data/Image/ImageDescription"
_WIDEFIELD_PATH = "Data/Image/Attachment/ATLCameraSettingDefinition/WideFieldChannelConfigurator/*"
_MICROMETERS_PER_UNIT = {"m": 1e6, "mm": 1e3, "um": 1, "\N{MICRO SIGN}m": 1, "nm": 1e-3}
_ROW_AND_COLUMN_PATTERN = re.compile(r"(?:^|(?<=/))(A[A-F]|[A-Z])/(\d{1,2})(?=$|[/_ ])")
_DERIVED_SUFFIX_PATTERN = re.compile(
    r"[_ ](Merged|Merging|Processed|Crop|ICC|[LS]VCC|Lng)[^/]*$", re.IGNORECASE
)


@dataclass(frozen=True)
class _Image:
    """The metadata of one image in a file."""

    path: str
    """The names of the image's directories in the project, and its own name."""
    sizes: Mapping[str, int]
    """The length of each axis, in stored order."""
    dtype: np.dtype
    offset: int | None
    """The start of the pixels in the file, or None if they are absent or are not one contiguous array."""
    channels: Sequence[str]
    spacings: Sequence[float | None]
    """The distances between pixels along x, y and z, in micrometers."""
    bit_depth: int
    timestamps: np.ndarray
    """The Unix time of each frame, or an empty array."""

    @property
    def frame_sizes(self) -> dict[str, int]:
        """The axes that select a 2-D frame."""
        return {axis: size for axis, size in self.sizes.items() if axis not in ("Y", "X", "S")}


class Lif(ContainerImporter):
    """LIF files with wells in their image names or file names. Each image or tile is a site."""

    name = "lif"
    format_name = "LIF"
    filename_pattern = r".*\.lif"

    group: str | None = Field(None, exclude_if=lambda value: value is None)
    """The directory in the project to import, such as ``TileScan 1``, if several of them have wells."""

    @override
    def scan_file(self, path: Path) -> Container:
        require_extra("liffile", "lif", "Importing LIF files")
        images, acquisition_id = _read_index(path)
        names = self._select_images(path, images)
        first = images[min(names)]
        positions = []
        for index, name in names.items():
            image = images[index]
            if not math.isclose(image.spacings[0] or 0, first.spacings[0] or 0, rel_tol=PIXEL_SIZE_TOLERANCE):
                raise InputError(
                    f"The images {first.path!r} and {image.path!r} in {path} have different pixel sizes. "
                    "Save each magnification to its own file."
                )
            positions += [Position(name, planes) for planes in _list_tiles(path, image, index)]
        metadata = Scan(
            (),
            {key: key for index in names for key in images[index].channels},
            first.spacings[0],
            next(filter(None, (images[index].spacings[2] for index in names)), None),
            max(images[index].bit_depth for index in names),
            acquisition_id,
            start_time=float(first.timestamps[0]) if len(first.timestamps) else None,
            pixel_height=first.spacings[1],
        )
        return Container(path, positions, metadata)

    def _select_images(self, path: Path, images: Sequence[_Image]) -> dict[int, str]:
        """Return the position name of each image of the plate, by index. Derived copies are omitted."""
        paths = {image.path for image in images}
        parts = {
            index: _split_image_path(image.path)
            for index, image in enumerate(images)
            if (original := _DERIVED_SUFFIX_PATTERN.sub("", image.path)) == image.path
            or original not in paths
        }
        if not parts:
            raise ValueError("it has no images")
        wells = parse_well_names(name for _, name in parts.values())
        groups = defaultdict[str, dict[int, str]](dict)
        for index, (group, name) in parts.items():
            if name in wells or not wells:
                groups[group][index] = name
        if self.group is None and len(groups) == 1:
            (names,) = groups.values()
        elif self.group is not None and self.group in groups:
            names = groups[self.group]
        else:
            raise SettingError(
                f"{path} has images in the groups {', '.join(map(repr, list(groups)[:10]))}. Select one of "
                "them with --set lif.group=NAME."
            )
        if skipped := [
            images[index].path for index, (_, name) in parts.items() if wells and name not in wells
        ]:
            log.warning("%s: skipping %d images without a well, such as %r.", path, len(skipped), skipped[0])
        return names

    @override
    def read(self, path: str, planes: Sequence[Plane]) -> Iterator[np.ndarray]:
        images, _ = _read_index(Path(path))
        for plane in planes:
            if plane.page is None or (offset := (image := images[plane.page]).offset) is None:
                raise ValueError("its pixels are incomplete, or are stored with padding")
            pixels = np.memmap(path, image.dtype, "r", offset, tuple(image.sizes.values()))
            indices = np.unravel_index(plane.sample or 0, tuple(image.frame_sizes.values()))
            index_by_axis = dict(zip(image.frame_sizes, indices, strict=True))
            yield np.array(pixels[*(index_by_axis.get(axis, slice(None)) for axis in image.sizes)])


def _split_image_path(path: str) -> tuple[str, str]:
    """Return the group of an image and its position name. LAS X writes a well as ``B/2`` or ``B2``."""
    if match := _ROW_AND_COLUMN_PATTERN.search(path):
        return path[: match.start()].rstrip("/"), f"Well{match[1]}{match[2]}"
    parts = path.split("/")
    index = next((i for i, part in enumerate(parts) if WELL_NAME_PATTERN.fullmatch(part)), len(parts) - 1)
    return "/".join(parts[:index]), parts[index]


def _list_tiles(path: Path, image: _Image, image_index: int) -> list[list[Plane]]:
    """Return the planes of each tile. `Plane.page` is `image_index`, and `Plane.sample` the frame's index."""
    sizes = image.frame_sizes
    frame_count = math.prod(sizes.values())
    validate_axes(path, [axis for axis in sizes if axis not in ("M", "T", "C", "Z")], frame_count)
    tiles: list[list[Plane]] = [[] for _ in range(sizes.get("M", 1))]
    timestamps = image.timestamps.tolist() if len(image.timestamps) == frame_count else [None] * frame_count
    for frame, indices in enumerate(np.ndindex(*sizes.values())):
        index_by_axis = dict(zip(sizes, indices, strict=True))
        tile, time, channel, z = (index_by_axis.get(axis, 0) for axis in "MTCZ")
        key = image.channels[channel]
        tiles[tile].append(Plane("", 0, key, str(path), z, time, image_index, frame, timestamps[frame]))
    return tiles


@cache_by_file
def _read_index(path: Path) -> tuple[list[_Image], str | None]:
    """Return the images of a file and the project's id."""
    import liffile

    with liffile.LifFile(path) as file:
        images = [_describe_image(file, image) for image in file.images if not image.is_flim]
        return images, file.uuid


def _describe_image(file: Any, image: Any) -> _Image:
    element: Element = image.xml_element
    memory = element.find("Memory")
    block = None if memory is None else file.memory_blocks.get(memory.get("MemoryBlockID"))
    channels = element.findall(f"{_DESCRIPTION_PATH}/Channels/ChannelDescription")
    timestamps = image.timestamps
    return _Image(
        image.path,
        image.sizes,
        image.dtype,
        block.offset if block is not None and block.size == image.nbytes else None,
        build_channel_keys(_read_channel_names(image)),
        [_read_spacing(element, dimension_id) for dimension_id in (1, 2, 3)],
        max(int(channel.attrib["Resolution"]) for channel in channels),
        np.empty(0) if timestamps is None else (timestamps - np.datetime64(0, "s")) / np.timedelta64(1, "s"),
    )


def _read_channel_names(image: Any) -> list[str]:
    """Return the names of a camera's channels, or otherwise the dyes. An unknown name is empty."""
    count = image.sizes.get("C", 1)
    settings = [e for e in image.xml_element.findall(_WIDEFIELD_PATH) if e.tag == "WideFieldChannelInfo"]
    if len(settings) == count:
        return [_get_widefield_name(setting) for setting in settings]
    # `coords` omits the name of a single channel.
    dyes = image._channel_names
    return [re.sub(r"^Ch\d+$", "", dye) for dye in dyes] if len(dyes) == count else [""] * count


def _get_widefield_name(setting: Element) -> str:
    method = setting.get("ContrastingMethodName", "")
    return setting.get("UserDefName") or (setting.get("FluoCubeName", "") if method == "FLUO" else method)


def _read_spacing(element: Element, dimension_id: int) -> float | None:
    """Return a spacing in micrometers. ``Length`` spans from the center of the first pixel to the last."""
    dimension = element.find(f"{_DESCRIPTION_PATH}/Dimensions/DimensionDescription[@DimID='{dimension_id}']")
    if dimension is None or (count := int(dimension.attrib["NumberOfElements"])) < 2:
        return None
    scale = _MICROMETERS_PER_UNIT.get(dimension.attrib["Unit"], 0)
    return parse_length(dimension.attrib["Length"], scale / (count - 1))
