"""Importer for directories whose file names follow a known convention."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import override

from platewise import InputError
from platewise.plates import Importer, Scan, list_image_files, scan_files

from .._shared.metadata import (
    iterate_xml_records,
    list_matching_paths,
    parse_barcode,
    translate_parse_errors,
)
from .conventions import CONVENTIONS, Convention

log = logging.getLogger(__name__)

_LOSSY_SUFFIXES = (".jpg", ".jpeg")
_SUBDIRECTORY = "|".join(re.sub(r"\?P<\w+>", "?:", c.subdirectory) for c in CONVENTIONS if c.subdirectory)
_SAMPLE_SIZE = 200
"""The number of names that decide the convention."""

type _FieldsByName = dict[str, dict[str, str]]


class FileNames(Importer):
    """Images that are named as a known microscope or program names them, without an index."""

    name = "file-names"
    priority = -3

    @override
    def recognises(self, source: Path) -> bool:
        names = list(_list_names(source, subdirectory_count=4))
        if (convention := _find_convention(names)) is None:
            return False
        # A stray image in a directory of plates must not hide the plates.
        wells = (_get_well(fields) for _, fields in _parse_names(names, convention))
        first_well = next(wells)
        subdirectories = list_matching_paths(source, rf"(?!(?:{_SUBDIRECTORY})$|thumb)[^.]*|.*\.zarr")
        return any(well != first_well for well in wells) or not any(map(Path.is_dir, subdirectories))

    @override
    def scan(self, source: Path) -> Scan:
        names = list(_list_names(source))
        if (convention := _find_convention(names)) is None:
            return Scan([])
        fields_by_name = dict(_parse_names(names, convention))
        _report_unmatched(source, convention, names, fields_by_name)
        fields_by_name = _select_originals(fields_by_name, convention)
        channels = _assign_channel_keys(fields_by_name)
        if len(plates := {fields.get("plate") for fields in fields_by_name.values()}) == 1:
            barcode = parse_barcode(plates.pop()) if convention.has_barcode else None
            for fields in fields_by_name.values():
                fields["plate"] = barcode or ""
        scan = scan_files(source, fields_by_name)
        keys = scan.channels or channels
        width, height = _read_in_cell_pixel_size(source) or (scan.pixel_size, scan.pixel_height)
        return replace(
            scan,
            channels={key: scan.channels.get(key) or channels.get(key, "") for key in keys},
            pixel_size=width,
            pixel_height=height,
            convention=convention.name,
        )


def _list_names(source: Path, subdirectory_count: int | None = None) -> Iterator[str]:
    yield from list_image_files(source, max_depth=0)
    for directory in list_matching_paths(source, _SUBDIRECTORY)[:subdirectory_count]:
        yield from (f"{directory.name}/{name}" for name in list_image_files(directory, max_depth=0))


def _find_convention(names: list[str]) -> Convention | None:
    sample = names[:: len(names) // _SAMPLE_SIZE + 1]
    counts = (
        [sum(1 for _ in _parse_names(sample, convention)) for convention in CONVENTIONS] if names else [0]
    )
    return CONVENTIONS[counts.index(max(counts))] if max(counts) else None


def _parse_names(names: list[str], convention: Convention) -> Iterator[tuple[str, dict[str, str]]]:
    for name in names:
        directory, _, file_name = name.rpartition("/")
        is_inside = bool(directory) and re.fullmatch(convention.subdirectory, directory, re.IGNORECASE)
        if match := convention.regex.fullmatch(name) or (is_inside and convention.regex.fullmatch(file_name)):
            yield (
                name,
                {group.partition("_in_")[0]: text for group, text in match.groupdict().items() if text},
            )


def _get_well(fields: Mapping[str, str]) -> tuple[str | None, ...]:
    return fields.get("well"), fields.get("row"), fields.get("column")


def _report_unmatched(source: Path, convention: Convention, names: list[str], matched: _FieldsByName) -> None:
    """Warn about a few other images, such as overviews. Refuse many, which are probably part of the plate."""
    if not (unmatched := [name for name in names if name not in matched]):
        return
    cause = f"{len(unmatched)} images in {source} are not named as {convention.name} names them"
    suffixes = tuple({name.rpartition(".")[2] for name in matched})
    if sum(name.endswith(suffixes) for name in unmatched) >= max(len(matched) / 2, 4):
        raise InputError(
            f"{cause}, such as {unmatched[0]}. Move them away, or describe the file names with --pattern."
        )
    log.warning("%s, and are skipped, such as %s.", cause, unmatched[0])


def _select_originals(fields_by_name: _FieldsByName, convention: Convention) -> _FieldsByName:
    """Drop the processed variants of the images, and the copies of an image in a lossier format."""
    variants = {fields.get("variant", "") for fields in fields_by_name.values()}
    matches = ({text for text in variants if re.fullmatch(pattern, text)} for pattern in convention.variants)
    selected = next(filter(None, matches), variants)
    names_by_stem: dict[str, str] = {}
    for name in sorted(
        fields_by_name, key=lambda n: (n.lower().endswith(_LOSSY_SUFFIXES), ".tif" not in n.lower())
    ):
        if fields_by_name[name].get("variant", "") in selected:
            names_by_stem.setdefault(name.rpartition(".")[0], name)
    return {name: fields_by_name[name] for name in sorted(names_by_stem.values())}


def _assign_channel_keys(fields_by_name: _FieldsByName) -> dict[str, str]:
    """Put a channel's position into its key, and return the name for each such key, in that order."""
    channels: dict[tuple[int, str], str] = {}
    for fields in fields_by_name.values():
        if position := fields.get("component") or fields.get("order"):
            name = fields.get("channel", "")
            if "component" in fields:
                name = dict(enumerate(name.split(","), 1)).get(int(position), "") if "," in name else ""
            fields["channel"] = " ".join(filter(None, (position, fields.get("channel"))))
            channels[int(position), fields["channel"]] = name.strip() or f"Channel{int(position)}"
    return {key: name for (_, key), name in sorted(channels.items())}


def _read_in_cell_pixel_size(source: Path) -> tuple[float, float] | None:
    """Return the objective's calibration in an ``.xdce`` file, unless the camera bins pixels."""
    for path in list_matching_paths(source, r".*\.xdce")[:1]:
        with translate_parse_errors(path):
            records = dict(iterate_xml_records(path, ("ObjectiveCalibration", "Binning")))
            calibration, binning = records.get("ObjectiveCalibration", {}), records.get("Binning", {})
            if "pixel_width" in calibration and set(re.findall(r"\d+", binning.get("value", ""))) <= {"1"}:
                return float(calibration["pixel_width"]), float(calibration["pixel_height"])
    return None
