"""Assigning the positions of container files to the wells and sites of one plate."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from platewise import InputError
from platewise.plates import Plane, Scan

from .container import PIXEL_SIZE_TOLERANCE, Container
from .well_names import has_marked_well, parse_well_names

_POINT_PATTERN = re.compile(r"Point(?:[A-Z]*\d*_(?=\d))?(\d+)")
_SITE_PATTERN = re.compile(r"(?<![A-Za-z\d])(?:s|(?i:site|field|pos|xy)[ _-]?)(\d{1,4})(?![A-Za-z\d])")
_TIME_PATTERN = re.compile(r"(?<![A-Za-z])Time(\d{1,6})(?!\d)")
_PLATE_PATTERN = re.compile(r"Plate[ _-]?(\d+)", re.IGNORECASE)
_LOOP_PATTERN = re.compile(r"Time\d+|Seq\d+|Channel.*")
"""The parts of a file name in which NIS-Elements' files of one plate may differ."""
_MAX_UNIX_TIME = 2**33


def assemble_plate(containers: Sequence[Container], read_errors: Mapping[Path, InputError]) -> Scan:
    """Merge `containers`. The files in `read_errors` become missing sites, if their names have a well."""
    if not containers:
        raise next(iter(read_errors.values()))
    file_wells = parse_well_names(_get_stem(path) for path in [*(c.path for c in containers), *read_errors])
    named_wells = parse_well_names({position.name for c in containers for position in c.positions})
    wells = [_assign_wells(c, named_wells, file_wells.get(_get_stem(c.path))) for c in containers]
    has_several_wells = any(len(set(container_wells)) > 1 for container_wells in wells)
    _validate_one_plate(containers, has_several_wells)
    planes = [plane for pair in zip(containers, wells, strict=True) for plane in _assign_sites(*pair)]
    for path, error in read_errors.items():
        if has_several_wells or not (well := file_wells.get(_get_stem(path))):
            raise error
        site = (_parse_file_number(path) - 1) * len(containers[0].positions) + 1
        planes.append(
            planes[0]._replace(well=well, site=site, path=str(path), time=_parse_time(path), page=None)
        )
    first = containers[0].metadata
    return replace(
        first,
        planes=planes,
        lists_all_planes=True,
        channels={key: name for c in containers for key, name in c.metadata.channels.items()},
        z_step=next(filter(None, (c.metadata.z_step for c in containers)), None),
        bit_depth=max((d for c in containers if 0 < (d := c.metadata.bit_depth or 0) <= 32), default=None),
        # The id of a file that has one well does not identify the plate.
        acquisition_id=first.acquisition_id if has_several_wells and len(containers) == 1 else None,
        start_time=min(
            (t for c in containers if 0 < (t := c.metadata.start_time or 0) < _MAX_UNIX_TIME), default=None
        ),
    )


def _get_stem(path: Path) -> str:
    """Return the name of a file without its suffix and the part that Micro-Manager appends."""
    return path.stem.partition("_MMStack")[0]


def _assign_wells(container: Container, named_wells: Mapping[str, str], file_well: str | None) -> list[str]:
    """Return the well of each position: from the plate metadata, its name, or else the file's name."""
    path, positions = container.path, container.positions
    wells = [position.well or named_wells.get(position.name) for position in positions]
    known_wells = list(filter(None, wells))
    if not known_wells:
        if file_well:
            return [file_well] * len(positions)
        names = ", ".join(repr(position.name) for position in positions[:3] if position.name)
        raise InputError(
            f"The file name of {path} does not identify one well, and the file has no plate metadata"
            f"{f' and no wells in position names such as {names}' if names else ''}. Name the positions "
            f"after their wells, or save one file per well with a name such as WellB03{path.suffix}."
        )
    if None in wells:
        raise InputError(
            f"{path} has positions in wells, such as {known_wells[0]}, but the well of position "
            f"{wells.index(None) + 1} ({positions[wells.index(None)].name!r}) is unknown. Name that position "
            "after its well, or save a copy without it."
        )
    if file_well and has_marked_well(_get_stem(path)) and file_well not in known_wells:
        raise InputError(
            f"The file name of {path} has the well {file_well}, but its positions are in {known_wells[0]}. "
            "Correct the file name or the position names."
        )
    return known_wells


def _validate_one_plate(containers: Sequence[Container], has_several_wells: bool) -> None:
    """Raise `InputError` if `containers` are several plates, or have several pixel sizes."""
    paths_by_plate = {}
    for container in containers:
        if has_several_wells:
            paths_by_plate[_LOOP_PATTERN.sub("", _get_stem(container.path))] = container.path
        elif match := _PLATE_PATTERN.search(container.path.stem):
            paths_by_plate[match[1]] = container.path
    if len(paths_by_plate) > 1:
        first_path, second_path, *_ = paths_by_plate.values()
        raise InputError(
            f"{first_path.parent} has several plates, such as {first_path.name} and {second_path.name}. "
            "Specify the file of one plate, or move each plate to its own directory."
        )
    sizes = [(c.path, size) for c in containers if (size := c.metadata.pixel_size)]
    for path, size in sizes:
        if not math.isclose(size, sizes[0][1], rel_tol=PIXEL_SIZE_TOLERANCE):
            raise InputError(
                f"{path} has a pixel size of {size:g} \N{MICRO SIGN}m, but {sizes[0][0].name} has "
                f"{sizes[0][1]:g} \N{MICRO SIGN}m. Move each magnification to its own directory."
            )


def _assign_sites(container: Container, wells: Sequence[str]) -> Iterator[Plane]:
    """Yield the planes. Sites are numbered in each well, and continue those of the well's earlier files."""
    file_index = (container.number or _parse_file_number(container.path)) - 1
    first_time = _parse_time(container.path)
    totals, counts = Counter(wells), Counter[str]()
    for position, well in zip(container.positions, wells, strict=True):
        counts[well] += 1
        site = file_index * totals[well] + counts[well]
        for plane in position.planes:
            seconds = plane.seconds if math.isfinite(plane.seconds or 0) else None
            yield plane._replace(well=well, site=site, time=first_time + plane.time, seconds=seconds)


def _parse_file_number(path: Path) -> int:
    """Return the number of a file within its well. NIS-Elements numbers points from 0."""
    if match := _POINT_PATTERN.search(_get_stem(path)):
        return int(match[1]) + 1
    match = _SITE_PATTERN.search(_get_stem(path))
    return int(match[1]) if match else 1


def _parse_time(path: Path) -> int:
    match = _TIME_PATTERN.search(_get_stem(path))
    return int(match[1]) if match else 0
