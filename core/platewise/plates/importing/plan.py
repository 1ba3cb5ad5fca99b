"""Assigning each plane of a scan its site and its time, channel and z indices."""

import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..._utils.text import format_truncated_list
from ...errors import InputError, SettingError
from .. import limits
from ..wells import get_well_position
from .image_files import get_natural_sort_key
from .importer import Plane, Scan

type PlaneIndex = tuple[int, int, int]
"""The time, channel and z indices of a plane."""
type FrameStarts = Sequence[Sequence[Any]]
"""For each time point in order, a JSON pair of its `Plane.time` and its earliest `Plane.seconds`."""


@dataclass(frozen=True)
class SitePlan:
    """The planes of one site."""

    well: str
    number: int
    time_values: list[float]
    """The `Plane.time` of each time index. A later import may assign a value to another index."""
    z_values: list[float]
    """The `Plane.z` of each z index."""
    planes: dict[PlaneIndex, Plane]
    blank: list[PlaneIndex]
    """The indices that no site has, such as those around one brightfield plane in a stack. They are stored as
    zeros, while any other index without a plane is recorded as missing."""
    frame_times: list[float | None]
    """The start of each time point, in seconds after the plate's first image."""

    @property
    def key(self) -> tuple[str, int]:
        """The well and the site number."""
        return self.well, self.number

    @property
    def time_count(self) -> int:
        """The number of time points."""
        return len(self.time_values)

    @property
    def z_count(self) -> int:
        """The number of z planes."""
        return len(self.z_values)


@dataclass(frozen=True)
class ImportPlan:
    """The sites of one plate in a scan."""

    barcode: str | None
    """The id of a new plate: its barcode if it has one, with a suffix for a later measurement."""
    channels: list[str]
    sites: list[SitePlan]
    time_step: float | None
    frame_starts: FrameStarts
    """The time points of this import and of all previous ones."""

    @classmethod
    def from_scan(cls, scan: Scan, source: str, plate_id: str | None, previous: FrameStarts = ()) -> Self:
        """Plan the import of a scan. If it has several barcodes, `plate_id` selects one.

        The `previous` time points keep their indices even if their files have been deleted.
        """
        barcode, planes = _select_plate(scan, source, plate_id)
        used_keys = {plane.channel for plane in planes}
        keys = [key for key in scan.channels if key in used_keys]
        keys += sorted(used_keys - set(scan.channels), key=get_natural_sort_key)
        frame_starts, last_time = _merge_frame_starts(planes, previous), max(plane.time for plane in planes)
        starts = {value: start for value, start in frame_starts if value <= last_time}
        times, depths = list(starts), sorted({plane.z for plane in planes})
        if len(times) * len(keys) * len(depths) > limits.MAX_SITE_CHUNKS:
            raise InputError(
                f"{source} has {len(times)} time points, {len(keys)} channels and {len(depths)} z planes, "
                f"over the limit of {limits.MAX_SITE_CHUNKS} planes per site. Check which part of the file "
                "names is parsed as each of them."
            )

        planes_by_site = _index_planes(_restore_frame_starts(planes, starts), times, keys, depths)
        used_pairs = {index[1:] for site_planes in planes_by_site.values() for index in site_planes}
        origin = min((start for start in starts.values() if start is not None), default=0)
        sites, time_values, z_values = [], list(map(float, times)), list(map(float, depths))
        for well, number in sorted(planes_by_site, key=lambda key: (get_well_position(key[0]), key[1])):
            site_planes = planes_by_site[well, number]
            is_declared = scan.lists_all_planes or _has_stack_files(site_planes)
            z_count = max(index[2] for index in site_planes) + 1 if is_declared else len(depths)
            pairs = itertools.product(range(len(keys)), range(z_count))
            unused_pairs = [pair for pair in pairs if pair not in used_pairs]
            blank = [(time, *pair) for time in range(len(times)) for pair in unused_pairs]
            seconds = _compute_frame_times(site_planes, len(times), origin)
            sites.append(SitePlan(well, number, time_values, z_values[:z_count], site_planes, blank, seconds))
        intervals = _list_intervals(s.frame_times for s in sites) or _list_intervals([list(starts.values())])
        time_step = round(statistics.median(intervals), 3) if intervals else 0
        return cls(
            barcode, _name_channels(keys, scan), sites, time_step if time_step > 0 else None, frame_starts
        )

    def count_missing_images(self) -> int:
        """Return the number of planes that are expected, but have no file."""
        expected = sum(s.time_count * len(self.channels) * s.z_count - len(s.blank) for s in self.sites)
        paths = (plane.path for site in self.sites for plane in site.planes.values())
        return expected - sum(Path(path).exists() for path in paths if path)


def find_measurement_number(source: Path) -> int | None:
    """Return the number in a directory name such as ``<barcode>__<date>T<time>-Measurement 2``."""
    name = source.parent.name if source.name.lower() == "images" else source.name
    match = re.search(r"Measurement[ _-]?(\d+)", name, re.IGNORECASE)
    return int(match[1]) if match else None


def _select_plate(scan: Scan, source: str, plate_id: str | None) -> tuple[str | None, Sequence[Plane]]:
    """Return the plate's id, which depends on no other directory, and its planes."""
    planes = scan.planes
    if not planes:
        raise InputError(f"{source} lists no images. Import it after the microscope has written some.")
    barcodes = sorted({plane.barcode for plane in planes if plane.barcode})
    if len(barcodes) < 2:
        number = find_measurement_number(Path(source)) or 1
        suffix = f"_Measurement{number}" if number > 1 else ""
        return plate_id or scan.plate_id or (barcodes[0] + suffix if barcodes else None), planes
    if plate_id not in barcodes:
        raise SettingError(
            f"{source} has several plates: {format_truncated_list(barcodes)}. Select one with --plate-id."
        )
    return plate_id, [plane for plane in planes if plane.barcode == plate_id]


def _index_planes(
    planes: Sequence[Plane], times: Sequence[float], channel_keys: Sequence[str], depths: Sequence[float]
) -> dict[tuple[str, int], dict[PlaneIndex, Plane]]:
    """Group planes by well and site. Raise `InputError` if two different images have the same index."""
    time_indices, z_indices = ({value: i for i, value in enumerate(values)} for values in (times, depths))
    channel_indices = {key: index for index, key in enumerate(channel_keys)}
    planes_by_site: dict[tuple[str, int], dict[PlaneIndex, Plane]] = defaultdict(dict)
    for plane in planes:
        site_planes = planes_by_site[plane.well, plane.site]
        index = time_indices[plane.time], channel_indices[plane.channel], z_indices[plane.z]
        other = site_planes.setdefault(index, plane)
        is_same_image = (other.path, other.page, other.sample) == (plane.path, plane.page, plane.sample)
        if other.path is None:
            site_planes[index] = plane
        elif plane.path is not None and not is_same_image:
            raise InputError(
                f"{other.path} and {plane.path} are the same well, site, channel, z and time. Import one "
                "acquisition at a time, or distinguish the files with the groups of --pattern."
            )
    return planes_by_site


def _has_stack_files(planes: Mapping[PlaneIndex, Plane]) -> bool:
    """Return whether the z planes of a site are pages of its files, which then declare their number."""
    z_indices = {(plane.path, index[2]) for index, plane in planes.items() if plane.page is not None}
    return len(z_indices) > len(dict(z_indices))


def _merge_frame_starts(planes: Sequence[Plane], previous: FrameStarts) -> FrameStarts:
    starts = {frame[0]: frame[1] for frame in previous}
    for plane in planes:
        start = starts.get(plane.time)
        if start is None or (plane.seconds is not None and plane.seconds < start):
            starts[plane.time] = plane.seconds
    return [[float(value), starts[value]] for value in sorted(starts)]


def _restore_frame_starts(planes: Sequence[Plane], starts: Mapping[float, float | None]) -> Sequence[Plane]:
    """If each time point has one timestamp, use the earliest that any import has seen.

    Such a timestamp was read from one file, and must not change if that file is deleted or damaged.
    """
    timestamps = {(plane.time, plane.seconds) for plane in planes}
    if len(timestamps) > len(dict(timestamps)) or timestamps <= starts.items():
        return planes
    return [plane._replace(seconds=starts[plane.time]) for plane in planes]


def _compute_frame_times(
    planes: Mapping[PlaneIndex, Plane], time_count: int, origin: float
) -> list[float | None]:
    frame_times: list[float | None] = [None] * time_count
    timestamps = [(plane.seconds, index[0]) for index, plane in planes.items() if plane.seconds is not None]
    for seconds, time_index in sorted(timestamps, reverse=True):  # the earliest is assigned last
        frame_times[time_index] = round(seconds - origin, 3)
    return frame_times


def _list_intervals(series: Iterable[Sequence[float | None]]) -> list[float]:
    pairs = (pair for seconds in series for pair in itertools.pairwise(seconds))
    return [end - start for start, end in pairs if start is not None and end is not None]


def _name_channels(keys: Sequence[str], scan: Scan) -> list[str]:
    names = [scan.channels.get(key) or (f"Channel{int(key)}" if key.isdecimal() else key) for key in keys]
    counts = Counter(names)
    return [f"{name}_{number}" if counts[name] > 1 else name for number, name in enumerate(names, 1)]
