"""Importer for Molecular Devices ImageXpress: MetaXpress directories, and exports with an HTD file."""

import csv
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypedDict, cast, override

from platewise import InputError
from platewise.plates import Importer, Plane, Scan, format_well, list_tiff_files, parse_well

from .._shared.metadata import estimate_z_step, list_matching_paths, parse_barcode, translate_parse_errors
from .load_data import list_load_data_tables

_FILENAME = re.compile(
    r"(?P<plate>.+)_(?!(?-i:[sw])\d)(?P<well>[A-Z]{1,2}\d\d)(?:_s(?P<site>\d+?))?(?:_w(?P<wave>\d+?))?"
    r"(?:_?[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12})?\.tiff?",
    re.IGNORECASE,
)
_SUBDIRECTORY = re.compile(r"(?:TimePoint_(\d+)(?:/|$))?(?:ZStep_(\d+))?", re.IGNORECASE)
_DATE = r"\d{4}-\d\d-\d\d"
_MAX_METADATA_ATTEMPTS = 8
"""The number of files or sites in which to look for metadata, in case the first ones are damaged."""
_MICROMETERS_PER_UNIT = {"um": 1.0, "µm": 1.0, "nm": 1e-3, "mm": 1e3}

_ImageMetadata = TypedDict(
    "_ImageMetadata",
    {
        "Description": str,
        "Camera Bit Depth": float,
        "_IllumSetting_": str,
        "acquisition-time-local": datetime,
        "spatial-calibration-state": bool,
        "spatial-calibration-units": str,
        "spatial-calibration-x": float,
        "spatial-calibration-y": float,
        "z-position": float,
        "is_stk": bool,
    },
    total=False,
)


class ImageXpress(Importer):
    """One MetaXpress acquisition, or its ``<name>/<date>/<number>`` parent directories."""

    name = "imagexpress"

    @override
    def recognises(self, source: Path) -> bool:
        return bool(_find_acquisitions(source))

    @override
    def scan(self, source: Path) -> Scan:
        directory, *other_directories = _find_acquisitions(source)
        if other_directories:
            listing = ", ".join(str(path.relative_to(source)) for path in (directory, *other_directories))
            raise InputError(
                f"{source} contains several acquisitions: {listing}. Import each one separately."
            )
        planes = _list_planes(directory)
        if not planes:
            return Scan([])
        plate_names = {plane.barcode for plane in planes}
        htd = _read_htd(directory) if len(plate_names) == 1 else {}
        # Opening every file would be slow, so the plate's metadata is read from the first site.
        first_site = _find_first_readable_site(planes)
        channel_planes = {plane.channel: plane for plane in reversed([*first_site, *planes])}
        channel_metadata = {
            channel: _read_image_metadata(channel_planes[channel].path)
            for channel in sorted(channel_planes, key=int)
        }
        first_channel = [plane for plane in first_site if plane.channel == first_site[0].channel]
        timestamps = {
            plane.time: _read_image_metadata(plane.path).get("acquisition-time-local")
            for plane in first_channel
            if plane.z == first_channel[0].z
        }
        stacks = [
            {
                int(plane.z): _read_image_metadata(plane.path).get("z-position", 0)
                for plane in first_site
                if (plane.channel, plane.time) == (channel, first_channel[0].time)
            }
            for channel in channel_planes
        ]
        first_metadata = next(filter(None, channel_metadata.values()), _ImageMetadata())
        barcode_match = re.search(
            r"^Barcode: *(\S[^\r\n]*)", first_metadata.get("Description", ""), re.MULTILINE
        )
        barcode = barcode_match[1].strip() if barcode_match and len(plate_names) == 1 else None
        if len(plate_names) == 1:
            name = barcode or parse_barcode(planes[0].barcode)
            planes = [plane._replace(barcode=name) for plane in planes]
        number = _find_acquisition_number(directory)
        planes += [*_list_missing_planes(planes, htd), *_list_missing_z_planes(planes, htd)]
        seconds = {time: timestamp.timestamp() for time, timestamp in timestamps.items() if timestamp}
        scale = _MICROMETERS_PER_UNIT.get(first_metadata.get("spatial-calibration-units", ""), 0)
        scale *= bool(first_metadata.get("spatial-calibration-state"))
        return Scan(
            [plane._replace(seconds=seconds.get(plane.time)) for plane in planes],
            {
                channel: (htd.get(f"WaveName{channel}") or [metadata.get("_IllumSetting_", "")])[0]
                for channel, metadata in channel_metadata.items()
            },
            pixel_size=first_metadata.get("spatial-calibration-x", 0) * scale or None,
            pixel_height=first_metadata.get("spatial-calibration-y", 0) * scale or None,
            z_step=estimate_z_step(stacks),
            bit_depth=int(max(metadata.get("Camera Bit Depth", 0) for metadata in channel_metadata.values()))
            or None,
            acquisition_id=next(iter(htd.get("UniquePlateIdentifier", ())), None),
            acquisition_number=number,
            start_time=min(seconds.values(), default=None),
            # Without a barcode, the plate's name is usually that of the protocol.
            plate_id=f"{first_site[0].barcode}_Plate_{number}" if number and not barcode else None,
        )


def _find_acquisitions(source: Path) -> list[Path]:
    def is_acquisition(directory: Path) -> bool:
        if list_matching_paths(directory, r".*\.htd|(TimePoint|ZStep)_\d+"):
            return True
        paths = list_matching_paths(directory, _FILENAME.pattern)[:_MAX_METADATA_ATTEMPTS]
        metadata = next(filter(None, (_read_image_metadata(str(path)) for path in paths)), None)
        # Beside STK files, a load_data table has the better channel names, and 0.2.0 used it.
        return bool(metadata and not (metadata.get("is_stk") and list_load_data_tables(directory)))

    if is_acquisition(source):
        return [source]
    date_directories = [source] if re.fullmatch(_DATE, source.name) else list_matching_paths(source, _DATE)
    return [
        directory
        for date_directory in date_directories
        for directory in list_matching_paths(date_directory, r"\d+")
        if is_acquisition(directory)
    ]


def _find_acquisition_number(directory: Path) -> int | None:
    """Return the database id in ``<name>_Plate_<id>`` or ``<date>/<id>``."""
    match = re.search(rf"(?:_Plate_|^{_DATE}/)(\d+)$", f"{directory.parent.name}/{directory.name}")
    return int(match[1]) if match else None


def _find_first_readable_site(planes: Sequence[Plane]) -> list[Plane]:
    """Return the planes of the first site that has metadata in each channel, or else of the first site."""
    keys = list(dict.fromkeys(plane[:2] for plane in planes))[:_MAX_METADATA_ATTEMPTS]
    for key in keys:
        site = [plane for plane in planes if plane[:2] == key]
        if all(map(_read_image_metadata, {plane.channel: plane.path for plane in reversed(site)}.values())):
            return site
    return [plane for plane in planes if plane[:2] == keys[0]]


def _list_planes(directory: Path) -> list[Plane]:
    planes = []
    for path in list_tiff_files(directory):
        parent, _, name = path.rpartition("/")
        if (match := _FILENAME.fullmatch(name)) and (directory_match := _SUBDIRECTORY.fullmatch(parent)):
            key = parse_well(match["well"]), int(match["site"] or 1), str(int(match["wave"] or 1))
            time, z = int(directory_match[1] or 1), int(directory_match[2] or 0)
            planes.append(Plane(*key, f"{directory}/{path}", z, time, barcode=match["plate"]))
    # Skip the projection of a stack, which is stored outside the ZStep directories or in ZStep_0.
    stack_channels = {plane.channel for plane in planes if plane.z}
    return [
        plane._replace(z=plane.z or 1) for plane in planes if plane.z or plane.channel not in stack_channels
    ]


def _read_htd(directory: Path) -> dict[str, list[str]]:
    for path in list_matching_paths(directory, r".*\.htd")[:1]:
        with translate_parse_errors(path), path.open(encoding="latin-1") as file:
            rows = ([cell.strip() for cell in row] for row in csv.reader(file, skipinitialspace=True))
            return {row[0]: row[1:] for row in rows if row}
    return {}


def _list_missing_planes(planes: Sequence[Plane], htd: dict[str, list[str]]) -> Iterable[Plane]:
    """Return a plane without a path for each site that the HTD file selects but that has no image file."""
    rows = {key.removeprefix("WellsSelection"): row for key, row in htd.items() if "WellsSelection" in key}
    wells = [
        format_well(row, column)
        for row, flags in rows.items()
        for column, flag in enumerate(flags, 1)
        if flag == "TRUE"
    ]
    present, sites = {plane[:2] for plane in planes}, sorted({plane.site for plane in planes})
    missing = [(well, site) for well in wells for site in sites if (well, site) not in present]
    return [planes[0]._replace(well=well, site=site, path=None) for well, site in missing]


def _list_missing_z_planes(planes: Sequence[Plane], htd: dict[str, list[str]]) -> Iterable[Plane]:
    """Return planes without a path for the last z steps in the HTD file, if no site has them."""
    top = max(planes, key=lambda plane: plane.z)
    count = next(iter(htd.get("ZSteps", ())), "")
    if "zstep_" not in str(top.path).lower() or not re.fullmatch(r"[0-9]{1,4}", count):
        return []
    return [top._replace(z=z, path=None) for z in range(int(top.z) + 1, int(count) + 1)]


def _convert_stk_metadata(metadata: dict[str, Any]) -> _ImageMetadata:
    """Convert the STK tags, which older versions of MetaXpress write, to the keys of MetaSeries."""
    properties = {entry["name"]: entry["value"] for entry in metadata.get("PlaneProperty", ())}
    values = {
        "is_stk": True,
        "Description": next(iter(metadata.get("PlaneDescriptions", ())), None),
        "Camera Bit Depth": properties.get("Camera Bit Depth"),
        "_IllumSetting_": properties.get("_IllumSetting_") or metadata.get("Name"),
        "acquisition-time-local": metadata.get("CreateTime"),
        "spatial-calibration-state": metadata.get("SpatialCalibration"),
        "spatial-calibration-units": metadata.get("CalibrationUnits"),
        "spatial-calibration-x": metadata.get("XCalibration"),
        "spatial-calibration-y": metadata.get("YCalibration"),
        "z-position": float(next(iter(metadata.get("AbsoluteZ", ())), 0)),
    }
    return cast(_ImageMetadata, {key: value for key, value in values.items() if value is not None})


def _read_image_metadata(path: str | None) -> _ImageMetadata:
    """Return the MetaSeries or STK metadata of an image, or an empty dict if it has none or is unreadable."""
    import tifffile

    try:
        with tifffile.TiffFile(str(path)) as tiff:
            metadata = tiff.metaseries_metadata or {}
            if not metadata and tiff.is_stk:
                return _convert_stk_metadata(tiff.stk_metadata or {})
    except Exception:  # the error is reported when the pixels are read
        return {}
    if not metadata:
        return {}
    return cast(
        _ImageMetadata, {"Description": metadata.get("Description", ""), **metadata.get("PlaneInfo", {})}
    )
