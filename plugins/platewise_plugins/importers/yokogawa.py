"""Importer for Yokogawa CellVoyager CV7000 and CV8000 microscopes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, override

from platewise.plates import Importer, Plane, Scan, format_well

from .._shared.metadata import (
    estimate_z_step,
    find_start_time,
    iterate_xml_records,
    list_matching_paths,
    parse_barcode,
    parse_timestamp,
    translate_parse_errors,
)

_INDEX_FILENAME = r"MeasurementData\.mlf"


class _Record(NamedTuple):
    timeline: str
    action: int
    plane: Plane


class Yokogawa(Importer):
    """A CellVoyager measurement directory with its ``MeasurementData.mlf``."""

    name = "yokogawa"

    @override
    def recognises(self, source: Path) -> bool:
        return bool(list_matching_paths(source, _INDEX_FILENAME))

    @override
    def scan(self, source: Path) -> Scan:
        barcode, cameras, targets = None, {}, {}
        for path in list_matching_paths(source, r"MeasurementDetail\.mrf"):
            with translate_parse_errors(path):
                details = list(iterate_xml_records(path, ("MeasurementSamplePlate", "MeasurementChannel")))
                barcode = parse_barcode(
                    next((fields["Name"] for _, fields in details if "Name" in fields), None)
                )
                cameras = {
                    fields["Ch"]: (
                        float(fields["HorizontalPixelDimension"]),
                        int(fields["InputBitDepth"]),
                        float(fields.get("VerticalPixelDimension", fields["HorizontalPixelDimension"])),
                    )
                    for _, fields in details
                    if "Ch" in fields
                }
        for path in list_matching_paths(source, r".*\.mes")[:1]:
            with translate_parse_errors(path):
                targets = {
                    fields["Ch"]: fields.get("Target", "")
                    for _, fields in iterate_xml_records(path, ("Channel",))
                }
        records, z_positions = [], defaultdict[str, dict[int, float]](dict)
        with translate_parse_errors(index := list_matching_paths(source, _INDEX_FILENAME)[0]):
            for _, fields in iterate_xml_records(index, ("MeasurementRecord",)):
                if fields["Type"] != "IMG" and not (fields["Type"] == "ERR" and "FieldIndex" in fields):
                    continue
                channel, z = fields.get("Ch", ""), int(fields.get("ZIndex", 1))
                plane = Plane(
                    format_well(fields["Row"], fields["Column"]), int(fields["FieldIndex"]), channel,
                    f"{source}/{fields['text']}" if fields["Type"] == "IMG" else None,
                    z, int(fields["TimePoint"]), seconds=parse_timestamp(fields.get("Time")), barcode=barcode,
                )  # fmt: skip
                records.append(
                    _Record(fields.get("TimelineIndex", ""), int(fields.get("ActionIndex", 1)), plane)
                )
                z_positions[channel].setdefault(z, float(fields.get("Z", 0)))
        planes = list(_resolve_timelines(records))
        keys = {plane.channel for plane in planes}
        used_cameras = [camera for channel, camera in cameras.items() if channel in keys]
        return Scan(
            planes,
            {key: targets.get(key.partition(".")[0], "") for key in sorted(keys, key=float)},
            pixel_size=used_cameras[0][0] if used_cameras else None,
            pixel_height=used_cameras[0][2] if used_cameras else None,
            z_step=estimate_z_step(z_positions.values()),
            bit_depth=max((bit_depth for _, bit_depth, _ in used_cameras), default=None),
            start_time=find_start_time(planes),
            lists_all_planes=True,
        )

    @override
    def read_calibration(self, source: Path, channels: Sequence[str]) -> Sequence[Mapping[str, Any]]:
        from .yokogawa_calibration import read_yokogawa_calibration

        numbers = [key.partition(".")[0] for key in channels]
        calibrations = read_yokogawa_calibration(source, numbers, self)
        return [calibrations.get(number, {}) for number in numbers]


def _resolve_timelines(records: Sequence[_Record]) -> Iterator[Plane]:
    """Return the planes with time indices renumbered and repeated channels separated.

    The instrument numbers time points consecutively across timelines, although timelines often only image
    different wells or channels. If a timeline uses a channel in several actions, each action becomes a
    separate channel.
    """
    actions: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for timeline, action, plane in records:
        if plane.path:
            actions[timeline][plane.channel].add(action)
    planes = []
    time_points: dict[str, set[float]] = defaultdict(set)
    timelines: dict[tuple[str, str], set[str]] = defaultdict(set)
    for timeline, action, plane in records:
        # An error record, such as an autofocus failure, applies to every channel of its timeline.
        for channel in [plane.channel] if plane.path else actions[timeline]:
            repeat = sorted(actions[timeline][channel]).index(action) if plane.path else 0
            planes.append(plane._replace(channel=f"{channel}.{repeat}" if repeat else channel))
            time_points[timeline].add(plane.time)
            timelines[plane.well, planes[-1].channel].add(timeline)
    ranks = {
        key: {
            time: rank
            for rank, time in enumerate(
                sorted({time_point for name in names for time_point in time_points[name]})
            )
        }
        for key, names in timelines.items()
    }
    return (plane._replace(time=ranks[plane.well, plane.channel][plane.time]) for plane in planes)
