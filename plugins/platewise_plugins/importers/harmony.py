"""Importers for Harmony exports from Opera Phenix and Operetta microscopes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, override

from platewise.plates import Importer, Plane, Scan, format_well, list_tiff_files

from .._shared.metadata import (
    estimate_z_step,
    find_start_time,
    infer_bit_depth,
    iterate_xml_records,
    list_matching_paths,
    parse_barcode,
    parse_timestamp,
    translate_parse_errors,
)

_FILENAME = re.compile(r"r(\d+)c(\d+)f(\d+)p(\d+)-ch(\d+)(?:sk(\d+)fk\d+fl\d+|t(\d+))?\.tiff?", re.IGNORECASE)


def _list_image_directories(source: Path) -> list[Path]:
    return [source, *list_matching_paths(source, "images")]


class Harmony(Importer):
    """A Harmony export with its ``Index.idx.xml`` or ``Index.xml``."""

    name = "harmony"

    @override
    def recognises(self, source: Path) -> bool:
        return self._find_index(source) is not None

    def _find_index(self, source: Path) -> Path | None:
        for directory in _list_image_directories(source):
            for index in list_matching_paths(directory, r"index(\.idx|\.ref)?\.xml"):
                with index.open("rb") as file:
                    if b"EvaluationInputData" in file.read(4096):
                        return index
        return None

    @override
    def scan(self, source: Path) -> Scan:
        index = self._find_index(source) or source
        planes, barcode, directory = [], None, str(index.parent)
        plate: dict[str, str] = {}
        # Older indexes describe the channel on each image, and newer ones once, in a map entry.
        channels: dict[str, dict[str, str]] = {}
        z_positions: dict[str, dict[int, float]] = defaultdict(dict)
        with translate_parse_errors(index):
            for tag, record in iterate_xml_records(index, ("Plate", "Entry", "Image")):
                if "ChannelName" in record:
                    channels.setdefault(record["ChannelID"], record)
                if tag == "Plate":
                    plate, barcode = record, parse_barcode(record.get("PlateID") or record.get("Name"))
                elif tag == "Image" and "Row" in record:
                    channel, z = record["ChannelID"], int(record["PlaneID"])
                    path = f"{directory}/{record['URL']}".replace("\\", "/") if record.get("URL") else None
                    site_channel = format_well(record["Row"], record["Col"]), int(record["FieldID"]), channel
                    time, timestamp = (
                        int(record.get("TimepointID", 0)),
                        parse_timestamp(record.get("AbsTime")),
                    )
                    planes.append(Plane(*site_channel, path, z, time, seconds=timestamp, barcode=barcode))
                    z_positions[channel].setdefault(z, float(record.get("PositionZ") or 0) * 1e6)
            first_channel = next(iter(channels.values()), {})
            bit_depths = (infer_bit_depth(record.get("MaxIntensity")) or 0 for record in channels.values())
            return Scan(
                planes,
                {key: channels[key]["ChannelName"] for key in sorted(channels, key=int)},
                pixel_size=float(first_channel.get("ImageResolutionX") or 0) * 1e6 or None,
                z_step=estimate_z_step(z_positions.values()),
                bit_depth=max(bit_depths, default=0) or None,
                acquisition_id=plate.get("MeasurementID"),
                start_time=parse_timestamp(plate.get("MeasurementStartTime")) or find_start_time(planes),
                pixel_height=float(first_channel.get("ImageResolutionY") or 0) * 1e6 or None,
                lists_all_planes=True,
            )

    @override
    def read_calibration(self, source: Path, channels: Sequence[str]) -> Sequence[Mapping[str, Any]]:
        from .harmony_calibration import read_harmony_calibration

        calibrations = read_harmony_calibration(self._find_index(source) or source)
        return [calibrations.get(key, {}) for key in channels]


class HarmonyNames(Importer):
    """Files named like ``r01c01f01p01-ch1sk1fk1fl1.tiff``, without an index."""

    name = "harmony-names"
    priority = -2

    @override
    def recognises(self, source: Path) -> bool:
        return self._find_image_directory(source) is not None

    def _find_image_directory(self, source: Path) -> Path | None:
        for directory in _list_image_directories(source):
            if any(
                list_matching_paths(candidate, _FILENAME.pattern)
                for candidate in (directory, *list_matching_paths(directory, r"r\d+c\d+")[:1])
            ):
                return directory
        return None

    @override
    def scan(self, source: Path) -> Scan:
        directory = self._find_image_directory(source) or source
        # Harmony names an export "<barcode>__<date>T<time>-Measurement <n>".
        export_match = re.match(
            r"(.+)__(\d{4}-\d\d-\d\dT)(\d\d[_:-]\d\d[_:-]\d\d)?",
            (directory.parent if directory.name.lower() == "images" else directory).name,
        )
        planes, barcode = [], parse_barcode(export_match and export_match[1])
        for name in list_tiff_files(directory):
            if match := _FILENAME.fullmatch(name.rpartition("/")[2]):
                row, column, site, z, channel, *times = (int(number or 0) for number in match.groups())
                site_channel = format_well(row, column), site, str(channel)
                planes.append(
                    Plane(
                        *site_channel,
                        f"{directory}/{name}",
                        z,
                        max(times),
                        barcode=barcode,
                    )
                )
        start_time = None
        if export_match and export_match[3]:
            with suppress(ValueError):  # the digits may not be a valid date
                start_time = parse_timestamp(export_match[2] + re.sub(r"\D", ":", export_match[3]))
        return Scan(planes, start_time=start_time)
