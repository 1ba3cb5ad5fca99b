"""Importer for Micro-Manager's image stack files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import numpy as np

from platewise.plates import Plane, Scan

from .._shared.metadata import parse_timestamp
from .container import Container, Position, build_channel_keys, parse_length, validate_axes
from .importer import ContainerImporter

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

_METADATA_TAG = 51123
_INDEX_MAP_MARKER = 54773648


class MicroManagerStack(ContainerImporter):
    """Micro-Manager's ``_MMStack`` files, with wells in position names such as ``B3-Site_0``."""

    name = "micro-manager-stack"
    priority = -2
    format_name = "a Micro-Manager stack"
    filename_pattern = r".*_MMStack.*\.tiff?"

    @override
    def recognises(self, source: Path) -> bool:
        # A converted file keeps its name, but loses Micro-Manager's header.
        return any(map(_has_index_map, super().list_files(source)[:3])) and super().recognises(source)

    @override
    def list_files(self, source: Path) -> Sequence[Path]:
        """Return one file of each acquisition, which stands for all files with its prefix."""
        return list({_get_prefix(path): path for path in reversed(super().list_files(source))}.values())[::-1]

    @override
    def scan_file(self, path: Path) -> Container:
        paths = [p for p in super().list_files(path.parent) if _get_prefix(p) == _get_prefix(path)]
        summary: dict[str, Any] = {}
        planes, tags, read_errors = defaultdict[int, list[Plane]](list), dict[int, Any](), {}
        for part in paths:
            try:
                summary = summary or _read_header(part, "Summary")
                part_planes, part_tags = _scan_stack(part, _get_channel_keys(summary))
            except Exception as error:  # tifffile has no common exception class
                read_errors[part] = error
                continue
            tags = part_tags | tags
            for plane in part_planes:
                planes[plane.site].append(plane)
        if not planes:
            raise next(iter(read_errors.values()), ValueError("it has no images"))
        entries = summary.get("StagePositions") or summary.get("InitialPositionList") or ()
        entries = entries if len(entries) == summary.get("Positions") else ()  # the list may not be in use
        names = {
            index: str(entry.get("Label") or entry.get("label") or "") for index, entry in enumerate(entries)
        }
        names |= {index: str(tag["PositionName"]) for index, tag in tags.items() if tag.get("PositionName")}

        # A position without a readable file is recorded as missing.
        placeholder = min(planes[min(planes)], key=lambda plane: plane.time)._replace(page=None, seconds=None)
        unread_indices = {name: index for index, name in names.items() if index not in planes}
        for part, cause in read_errors.items():
            name = re.sub(r".*_MMStack_|(\.ome)?\.tiff?$", "", part.name, flags=re.IGNORECASE)
            if name not in unread_indices:
                raise self.build_read_error(part, cause)
            planes[unread_indices[name]] = [placeholder._replace(path=str(part))]
        positions = [
            Position(names.get(index, ""), planes.get(index) or [placeholder._replace(path=None)])
            for index in sorted(names.keys() | planes.keys())
        ]
        return Container(path, positions, _describe_acquisition(summary, tags[min(tags)]))

    @override
    def read(self, path: str, planes: Sequence[Plane]) -> Iterator[np.ndarray]:
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            for plane in planes:
                if plane.page is None:
                    raise ValueError("its index map is incomplete or damaged")
                yield _read_page(tiff, plane.page).asarray(maxworkers=1)


def _has_index_map(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(12)[8:] in (_INDEX_MAP_MARKER.to_bytes(4, order) for order in ("little", "big"))


def _get_prefix(path: Path) -> str:
    return path.name.lower().partition("_mmstack")[0]


def _get_channel_keys(summary: Mapping[str, Any]) -> list[str]:
    return build_channel_keys([str(name) for name in summary.get("ChNames") or [""]])


def _read_header(path: Path, key: str) -> Any:
    import tifffile

    with path.open("rb") as file:
        header = tifffile.read_micromanager_metadata(file, {key})
    if key not in header:
        raise ValueError(f"its header has no {key}")
    return header[key]


def _read_page(tiff: TiffFile, offset: int) -> TiffPage:
    import tifffile

    tiff.filehandle.seek(offset)
    return tifffile.TiffPage(tiff, index=0)


def _scan_stack(path: Path, keys: Sequence[str]) -> tuple[list[Plane], dict[int, Any]]:
    """Return the planes of one file, and the metadata of the first image of each position.

    `Plane.site` is the index of the position, and `Plane.page` is the offset of the TIFF page.
    """
    import tifffile

    index_map = _read_header(path, "IndexMap")
    validate_axes(path, (), len(index_map))
    planes, tags, timestamps = [], dict[int, Any](), {}
    with tifffile.TiffFile(path) as tiff:
        for channel, z, time, position, offset in index_map[index_map[:, 4] > 0].tolist():
            if (position, time) not in timestamps:
                tag = dict(_read_page(tiff, offset).tags[_METADATA_TAG].value)
                tags.setdefault(position, tag)
                elapsed = tag.get("ElapsedTime-ms")
                timestamps[position, time] = None if elapsed is None else float(elapsed) / 1000
            seconds = timestamps[position, time]
            planes.append(Plane("", position, keys[channel], str(path), z, time, offset, None, seconds))
    if not planes:
        raise ValueError("its index map is empty")
    return planes, tags


def _describe_acquisition(summary: Mapping[str, Any], tag: Mapping[str, Any]) -> Scan:
    """Return the metadata. Version 1.4 has the camera's in `summary`, and version 2 in each image's `tag`."""
    start_time = re.fullmatch(
        r"\d{4}-\d\d-\d\d [\d:.]+ [+-]\d{4}", str(summary.get("StartTime", summary.get("Time")))
    )
    return Scan(
        (),
        {key: key for key in _get_channel_keys(summary)},
        parse_length(tag.get("PixelSizeUm") or summary.get("PixelSize_um")),
        parse_length(summary.get("z-step_um")),
        int(tag.get("BitDepth") or summary.get("BitDepth") or 0),
        str(summary.get("UUID") or "") or None,
        start_time=parse_timestamp("".join(start_time[0].rsplit(" ", 1))) if start_time else None,
    )
