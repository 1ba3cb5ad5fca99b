"""Building a scan from the fields in file names, and from the layout of the files."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import InputError
from ..plate import SCALE_TOLERANCE
from ..wells import format_well, parse_well
from .decoding import read_pages
from .image_files import get_natural_sort_key
from .importer import Plane, Scan
from .layout import FileImage, FileLayout
from .layout_reading import read_layout
from .pseudocolor import find_stain_component
from .samples import assign_wells
from .times import parse_times

FIELD_NAMES = ("well", "row", "column", "sample", "channel", "site", "z", "time", "plate")
_COLOR_SAMPLE_COUNT = 8
"""The number of RGB files that decide whether a channel is one stain. The others are checked on reading."""
_NAMED_AXES = ("channel", "sample", "z", "time")

type _Fields = Mapping[str, str]


@dataclass(frozen=True)
class _File:
    plane: Plane
    """What the name states. Its well is empty if the name has a sample instead."""
    fields: _Fields
    layout: FileLayout | None = None


def scan_files(directory: Path, fields_by_name: Mapping[str, Mapping[str, str]]) -> Scan:
    """List the planes of image files whose names have been parsed.

    Stacks are split by their axes, and series become sites. An RGB image of one stain is one channel. Channel
    names and the calibration are read from OME-TIFF, ImageJ, Flex, Cytation and Cellomics metadata.

    Parameters
    ----------
    directory
        The directory of the files.
    fields_by_name
        For each path relative to `directory`, the text of the groups that ``--pattern`` accepts.

    Returns
    -------
    Scan
        The planes, and the metadata in the files.

    Raises
    ------
    InputError
        If a field is invalid, the axes of a stack are ambiguous, or the files have different pixel sizes.
    """
    try:
        times = parse_times(fields["time"] for fields in fields_by_name.values() if fields.get("time"))
    except InputError as error:
        raise InputError(f"{directory}: {error}") from None
    files_by_channel: dict[str, list[_File]] = defaultdict(list)
    for name, fields in fields_by_name.items():
        plane = _parse_plane(f"{directory}/{name}", fields, times)
        files_by_channel[plane.channel].append(_File(plane, fields))
    files: list[_File] = []
    for channel in sorted(files_by_channel, key=get_natural_sort_key):
        files += _read_layouts(files_by_channel[channel])
    unplaced = (
        file for file in files if not (file.plane.well or (file.layout and file.layout.images[0].well))
    )
    samples = assign_wells((file.fields["sample"] for file in unplaced), {})

    planes: list[Plane] = []
    channels: dict[str, str] = {}
    first_keys: dict[str, str] = {}
    for file in sorted(files, key=lambda file: file.layout is None):
        plane = (
            file.plane
            if file.plane.well
            else file.plane._replace(well=samples.get(file.fields["sample"], ""))
        )
        if file.layout is None:  # an unreadable multichannel file must not add a channel
            planes.append(plane._replace(channel=first_keys.get(plane.channel, plane.channel)))
            continue
        for image_plane, name in _expand_file(plane, file.fields, file.layout):
            planes.append(image_plane)
            first_keys.setdefault(plane.channel, image_plane.channel)
            channels.setdefault(image_plane.channel, name)
    layouts = {str(file.plane.path): file.layout for file in files if file.layout}
    width, height = _find_pixel_size(layouts)
    return Scan(
        planes,
        channels if any(channels.values()) else {},
        pixel_size=width,
        pixel_height=height,
        z_step=next((layout.z_step for layout in layouts.values() if layout.z_step), None),
        bit_depth=max((layout.bit_depth or 0 for layout in layouts.values()), default=0) or None,
        samples=samples,
    )


def _parse_plane(path: str, fields: _Fields, times: Mapping[str, tuple[float, float | None]]) -> Plane:
    try:
        well = "" if fields.get("sample") else _parse_well(*map(fields.get, ("well", "row", "column")))
        site, z = (_parse_number(name, fields.get(name) or "1") for name in ("site", "z"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    time, seconds = times.get(fields.get("time", ""), (1.0, None))
    channel, barcode = fields.get("channel", ""), fields.get("plate") or None
    return Plane(well, int(site), channel, path, z, time, seconds=seconds, barcode=barcode)


@functools.lru_cache(maxsize=4096)
def _parse_well(well: str | None, row: str | None, column: str | None) -> str:
    return parse_well(well) if well else format_well(row or "", column or "")


@functools.lru_cache(maxsize=4096)
def _parse_number(name: str, text: str) -> float:
    numbers = re.findall(r"(?:^-)?\d+(?:\.\d+)?" if name == "z" else r"\d+", text)
    if len(numbers) != 1:
        raise InputError(f"The pattern group {name} matches {text!r}, which is not one number.")
    return float(numbers[0])


def _read_layouts(files: Sequence[_File]) -> list[_File]:
    """Add the layouts to the files of one channel. Opening a file is slow, so only stacks are all opened."""
    layouts = ((file, read_layout(str(file.plane.path))) for file in files)
    first_file, first = next((pair for pair in layouts if pair[1]), (files[0], None))
    if first is None:
        return list(files)
    if len({image.page for image in first.images}) > 1 or first.images[0].well:
        remaining = {file.plane.path: layout for file, layout in layouts} | {first_file.plane.path: first}
        result = [replace(file, layout=remaining.get(file.plane.path)) for file in files]
    else:
        result = [_File(file.plane, file.fields, first) for file in files]
    may_be_stain = first.is_color or (first.images[0].sample is not None and first_file.plane.channel)
    if not (may_be_stain and _is_one_stain(result)):
        return result
    return [replace(file, layout=file.layout and _merge_samples(file.layout)) for file in result]


def _is_one_stain(files: Sequence[_File]) -> bool:
    """Return whether evenly spaced RGB files each have one stain, and have it in the same color."""
    components = set()
    for file in files[:: math.ceil(len(files) / _COLOR_SAMPLE_COUNT)]:
        path = str(file.plane.path)
        for page in (
            {image.channel_name: image.page for image in file.layout.images}.values() if file.layout else ()
        ):
            try:
                (pixels,) = read_pages(path, [page])
            except Exception:  # the cause is reported when the pixels are read
                continue
            if pixels.ndim == 3 and pixels[..., :3].any():
                if (component := find_stain_component(pixels, path)) is None:
                    return False
                components.add((page, component))
    return bool(files[0].plane.channel) or len(components) == len(dict(components))


def _merge_samples(layout: FileLayout) -> FileLayout:
    return replace(
        layout, images=[image._replace(sample=None) for image in layout.images if not image.sample]
    )


def _expand_file(plane: Plane, fields: _Fields, layout: FileLayout) -> Iterator[tuple[Plane, str]]:
    """Yield the planes of a file, each with the name that the file has for its channel, if any."""
    images = layout.images
    if len(images) == 1:
        name = images[0].channel_name if plane.channel.isdecimal() or not plane.channel else ""
        is_placed = plane.well and not (images[0].well and "sample" in fields)
        yield plane if is_placed else plane._replace(well=images[0].well or plane.well), name
        return
    names = [image.channel_name for image in images]
    if (
        len({image.series for image in images}) == len(set(names) - {""}) == len(images)
    ):  # a series per channel
        images = [image._replace(series=0, axes={"channel": index}) for index, image in enumerate(images)]
    roles = _assign_axes(str(plane.path), images, fields)
    has_unique_names = "" not in names and all(
        len(set(group.values())) == len(group) for group in _group_channel_names(images)
    )
    uses_wells = not plane.well or len({image.well for image in images}) > 1
    series_by_well: dict[str, dict[int, int]] = defaultdict(dict)
    for image in images:
        sites = series_by_well[(uses_wells and image.well) or plane.well]
        sites.setdefault(image.series, len(sites) + 1)
    for image in images:
        well = (uses_wells and image.well) or plane.well
        if not well:
            raise InputError(f"Series {image.series} of {plane.path} is in no well. Export only the plate.")
        index = {role: image.axes.get(axis, 0) for axis, role in roles.items()}
        parts = [plane.channel, *(str(index[role] + 1) for role in ("channel", "sample") if role in index)]
        name = (
            image.channel_name if "channel" in index or plane.channel.isdecimal() or not plane.channel else ""
        )
        if has_unique_names and "channel" in index:  # files may order their channels differently
            parts[1] = name
        sites = series_by_well[well]
        yield (
            plane._replace(
                well=well,
                site=sites[image.series] if len(sites) > 1 else plane.site,
                channel="_".join(filter(None, parts)),
                z=index.get("z", plane.z),
                time=index.get("time", plane.time),
                page=image.page,
                sample=image.sample,
                seconds=image.seconds if "time" in index else plane.seconds,
            ),
            name,
        )


def _group_channel_names(images: Sequence[FileImage]) -> list[dict[int, str]]:
    """Return the channel names of each series, by index."""
    groups: dict[int, dict[int, str]] = defaultdict(dict)
    for image in images:
        groups[image.series][image.axes.get("channel", 0)] = image.channel_name
    return list(groups.values())


def _assign_axes(path: str, images: Sequence[FileImage], fields: _Fields) -> dict[str, str]:
    """Return the role of each axis that varies in a file. An unnamed axis takes the first unused role."""
    axes = [axis for axis in images[0].axes if len({image.axes.get(axis) for image in images}) > 1]
    used_roles = {*fields, *axes, *(["channel"] if "sample" in axes else [])}
    unused_role = next((role for role in ("channel", "z", "time") if role not in used_roles), "")
    roles = [axis if axis in _NAMED_AXES else unused_role for axis in axes]
    if "" in roles or len(set(roles)) < len(roles) or any(r in fields and r in ("z", "time") for r in roles):
        raise InputError(
            f"{path} contains {len(images)} images, and with this pattern it is not clear which are channel, "
            "z and time. Save it with named axes, as OME-TIFF or ImageJ TIFF."
        )
    return dict(zip(axes, roles, strict=True))


def _find_pixel_size(layouts: Mapping[str, FileLayout]) -> tuple[float, float] | tuple[None, None]:
    paths_by_size = {
        layout.pixel_size: path for path, layout in reversed(list(layouts.items())) if layout.pixel_size
    }
    if not paths_by_size:
        return None, None
    smallest, largest = min(paths_by_size), max(paths_by_size)
    if not math.isclose(smallest[0], largest[0], rel_tol=SCALE_TOLERANCE):
        raise InputError(
            f"{paths_by_size[smallest]} has pixels of {smallest[0]:g} µm, and {paths_by_size[largest]} of "
            f"{largest[0]:g} µm. Import the images of each objective separately."
        )
    return max(paths_by_size, key=lambda size: abs(size[0] - size[1]))
