"""Reading the layout of an OME-TIFF from its XML. tifffile would open every file of a multi-file set."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

from ...errors import InputError
from .. import limits
from ..wells import format_well
from .layout import MICROMETERS_PER_UNIT, FileImage, FileLayout
from .tiff import open_tiff

_AXIS_NAMES = {"C": "channel", "Z": "z", "T": "time"}
_SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "µs": 1e-6, "min": 60.0, "h": 3600.0, "d": 86400.0}
_AUXILIARY_IMAGE_NAME = re.compile(r"(label|macro|overview|thumbnail)( image)?", re.IGNORECASE)
_ROOT_UUID = re.compile(r'(<(?:\w+:)?OME\b[^>]*?)\sUUID="([^"]*)"')

type _ImagesByFile = dict[str, list[tuple[FileImage, Element]]]
"""Each image and its ``Pixels`` element, by file UUID and by file name. "" is the file that has the XML."""


def read_ome_layout(path: str, xml: str) -> FileLayout | None:
    """Return the images that the XML assigns to the file `path`, or None if there are none."""
    uuid = match[2] if (match := _ROOT_UUID.search(xml)) else None
    if match := re.search(r'BinaryOnly\b[^>]*\bMetadataFile="([^"]+)"', xml):
        xml = _read_companion(Path(path).parent / Path(match[1]).name)
    images_by_file = _parse_images(_ROOT_UUID.sub(r"\1", xml, count=1))
    entries = next((images_by_file[key] for key in (uuid, Path(path).name, "") if key in images_by_file), [])
    if not entries:
        return None
    elements = list(dict.fromkeys(pixels for _, pixels in entries))
    sizes = {(_read_length(pixels, "X"), _read_length(pixels, "Y")) for pixels in elements}
    if len({round(width, 3) for width, _ in sizes if width}) > 1:
        raise InputError(f"{path} has series with different pixel sizes. Export the fields of one objective.")
    width, height = max(sizes, key=lambda size: size[0] or 0)
    bit_depth = int(elements[0].get("SignificantBits", 0))
    return FileLayout(
        [image for image, _ in entries],
        pixel_size=(width, height or width) if width else None,
        z_step=_read_length(elements[0], "Z"),
        # Writers fill in the size of the pixel type if they do not know the camera.
        bit_depth=bit_depth if 0 < bit_depth < 16 and bit_depth != 8 else None,
    )


def _read_companion(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path} is absent, but it has the metadata of the OME-TIFF files. Restore it.")
    if path.suffix.lower() in (".ome", ".xml"):
        limits.validate_index_size(path)
        return path.read_text(encoding="utf-8")
    with open_tiff(str(path)) as tiff:
        return tiff.ome_metadata or ""


@functools.lru_cache(maxsize=1)  # the files of a set repeat the same XML
def _parse_images(xml: str) -> _ImagesByFile:
    root = fromstring(xml)
    wells = {
        reference.get("ID"): format_well(int(well.attrib["Row"]) + 1, int(well.attrib["Column"]) + 1)
        for well in root.iterfind("{*}Plate/{*}Well")
        for reference in well.iterfind("{*}WellSample/{*}ImageRef")
    }
    images_by_file: _ImagesByFile = defaultdict(list)
    for series, image in enumerate(root.iterfind("{*}Image")):
        pixels = image.find("{*}Pixels")
        if pixels is None or _AUXILIARY_IMAGE_NAME.fullmatch(image.get("Name", "")):
            continue
        for file, entry in _iterate_images(pixels):
            located = entry._replace(series=series, well=wells.get(image.get("ID")))
            for key in {""} if file is None else {(file.text or "").strip(), file.get("FileName", "")} - {""}:
                images_by_file[key].append((located, pixels))
    return dict(images_by_file)


def _iterate_images(pixels: Element) -> Iterator[tuple[Element | None, FileImage]]:
    """Yield each image of a series, with the ``UUID`` element that names its file."""
    channels = pixels.findall("{*}Channel")
    names = dict(
        enumerate((channel.get("Name") or channel.get("Fluor") or "").strip() for channel in channels)
    )
    sample_count = int(channels[0].get("SamplesPerPixel", 1)) if channels else 1
    sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in pixels.attrib["DimensionOrder"][2:]}
    if not 0 < math.prod(sizes.values()) <= limits.MAX_SITE_CHUNKS or not 0 < sample_count <= sizes["C"]:
        raise ValueError(f"a series has the sizes {sizes}")
    sizes["C"] //= sample_count
    strides = {axis: math.prod(list(sizes.values())[:position]) for position, axis in enumerate(sizes)}
    frame_count, interval = math.prod(sizes.values()), _read_seconds(pixels, "TimeIncrement")
    seconds_by_frame = {
        sum(int(plane.get(f"The{axis}", 0)) * strides[axis] for axis in sizes): _read_seconds(plane, "DeltaT")
        for plane in pixels.iterfind("{*}Plane")
    }
    for block in pixels.iterfind("{*}TiffData"):
        first_frame = sum(int(block.get(f"First{axis}", 0)) * strides[axis] for axis in sizes)
        count = int(block.get("PlaneCount", block.get("NumPlanes", 1 if "IFD" in block.attrib else 0)))
        frames = range(max(first_frame, 0), frame_count)[: count or None]
        for page, frame in enumerate(frames, int(block.get("IFD", 0))):
            axes = {_AXIS_NAMES[axis]: frame // strides[axis] % size for axis, size in sizes.items()}
            seconds = axes["time"] * interval if interval else seconds_by_frame.get(frame)
            image = FileImage(axes, page, frame=frame, channel_name=names.get(axes["channel"], ""))
            for sample in range(sample_count):
                yield (
                    block.find("{*}UUID"),
                    image._replace(
                        axes=axes | {"sample": sample},
                        sample=sample if sample_count > 1 else None,
                        seconds=seconds if sizes["T"] > 1 else None,
                    ),
                )


def _read_length(pixels: Element, axis: str) -> float | None:
    unit = pixels.get(f"PhysicalSize{axis}Unit", "µm")
    length = float(pixels.get(f"PhysicalSize{axis}", 0)) * MICROMETERS_PER_UNIT.get(unit, 0)
    return length if 0 < length < math.inf else None


def _read_seconds(element: Element, name: str) -> float | None:
    unit = _SECONDS_PER_UNIT.get(element.get(f"{name}Unit", "s"), math.nan)
    seconds = float(element.get(name, "nan")) * unit
    return seconds if math.isfinite(seconds) else None
