"""Importer for the table that CellProfiler's LoadData module reads."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import override
from urllib.parse import unquote

from platewise import InputError
from platewise.plates import Importer, Plane, Scan, find_pages, parse_times, read_image_table

from .._shared.metadata import (
    estimate_z_step,
    find_start_time,
    infer_bit_depth,
    list_matching_paths,
    parse_timestamp,
    translate_parse_errors,
)

_TEXT_COLUMN_PREFIXES = ("FileName", "PathName", "URL", "AbsTime")
_INTEGER, _DECIMAL = r"\d+(\.0)?", r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"

type _Address = tuple[int | None, int | None]
"""The series and the frame of an image in its file."""
type _Pages = dict[tuple[int, int], int]


class LoadData(Importer):
    """A CellProfiler ``load_data`` table, or a directory that contains one."""

    name = "load-data"
    priority = -1

    @override
    def recognises(self, source: Path) -> bool:
        return source.name.lower().endswith((".csv", ".csv.gz", ".tsv", ".parquet")) or bool(
            list_load_data_tables(source)
        )

    @override
    def scan(self, source: Path) -> Scan:
        tables = list_load_data_tables(source) or [source]
        path, *other_tables = [table for table in tables if "illum" not in table.name] or tables
        if other_tables:
            raise InputError(
                f"{source} contains both {path.name} and {other_tables[0].name}. "
                "Pass the path of one table as the source."
            )
        with translate_parse_errors(path):
            return _scan_table(path)


def list_load_data_tables(directory: Path) -> list[Path]:
    """Return the tables in a directory. The Cell Painting Gallery has each as CSV and as Parquet."""
    tables = list_matching_paths(directory, r".*load_?data.*\.(csv(\.gz)?|parquet)")
    return [table for table in tables if table.suffix.lower() != ".parquet"] or tables


def _scan_table(path: Path) -> Scan:
    table, wells = read_image_table(path)

    def get_column(*names: str) -> list[str]:
        keys = [re.sub(r"[\W_]", "", name.casefold()) for name in names]
        header = table.find_column([prefix + key for key in keys for prefix in ("", "image")])
        return table.columns[header] if header else [""] * len(wells)

    def parse_floats(*names: str, pattern: str = _DECIMAL) -> list[float | None]:
        values: list[float | None] = []
        for line, cell in zip(table.row_numbers, get_column(*names), strict=True):
            if cell and not re.fullmatch(pattern, cell, re.ASCII):
                raise InputError(
                    f"{path}, row {line}, has {cell!r} as its {names[0]}. Write a plain "
                    f"{'integer' if pattern == _INTEGER else 'number with a decimal point'}, "
                    "or leave it empty."
                )
            values.append(float(cell) if cell else None)
        return values

    def parse_integers(*names: str) -> list[int | None]:
        return [None if value is None else int(value) for value in parse_floats(*names, pattern=_INTEGER)]

    def parse_time_points(*names: str) -> list[tuple[float | None, float | None]]:
        cells = get_column(*names)
        if all(re.fullmatch(r"[\d.,eE+]*|-\d.*", cell) for cell in set(cells)):
            return [(value, None) for value in parse_floats(*names)]
        values = parse_times(filter(None, cells))
        return [values.get(cell, (None, None)) for cell in cells]

    matches = (
        re.fullmatch(r"(?:Image_)?(?:FileName|URL)_(.+)", name, re.IGNORECASE) for name in table.columns
    )
    channels = {match[1]: match[1] for match in matches if match and not match[1].lower().startswith("illum")}
    if not channels:
        raise InputError(
            f"{path} has no FileName_<channel> or URL_<channel> column. Add one for each channel."
        )
    resolve_directory = functools.cache(functools.partial(_resolve_directory, path.parent))
    sites = [1 if site is None else site for site in parse_integers("Site", "FieldID", "Field")]
    z_indices = parse_floats("PlaneID", "ZPlane", "Plane", "Z")
    times = parse_time_points("TimepointID", "Timepoint", "Time", "T")
    rows = list(zip(wells, sites, z_indices, times, get_column("Plate", "Barcode"), strict=True))
    planes, find_file_pages = [], functools.cache(find_pages)
    owners: dict[tuple[str | None, int, int], Plane] = {}
    listed_directories: dict[str, str] = {}
    z_positions: dict[str, dict[int, float]] = defaultdict(dict)
    for channel in channels:
        text_columns = [get_column(f"{prefix}_{channel}") for prefix in _TEXT_COLUMN_PREFIXES]
        addresses = zip(parse_integers(f"Series_{channel}"), parse_integers(f"Frame_{channel}"), strict=True)
        positions = parse_floats(f"PositionZ_{channel}")
        for (well, site, z, (time, seconds), barcode), (
            name,
            directory,
            url,
            timestamp,
        ), address, z_position in zip(
            rows, zip(*text_columns, strict=True), addresses, positions, strict=True
        ):
            if url and not name:
                directory, _, name = unquote(re.sub("^file:(//)?", "", url)).rpartition("/")
            file = f"{resolve_directory(directory)}/{name}" if name else None
            if file and listed_directories.setdefault(file, directory) != directory and Path(file).exists():
                raise InputError(
                    f"{path} lists {name} in both {listed_directories[file]} and {directory}, "
                    f"and {file} could be either. Correct the paths, or keep the rows of one plate."
                )
            plane = Plane(well, site, channel, file, z or 0, time or 0, barcode=barcode or None)
            if file:
                _claim_image(path, owners, plane, address)
                plane = plane._replace(page=_find_page(path, file, address, find_file_pages))
            planes.append(plane._replace(seconds=parse_timestamp(timestamp) or seconds))
            z_positions[channel].setdefault(int(plane.z), (z_position or 0) * 1e6)
    width, height = (next(filter(None, parse_floats(f"ImageResolution{axis}")), 0) * 1e6 for axis in "XY")
    bit_depth = infer_bit_depth(next(filter(None, parse_integers("MaxIntensity")), None))
    return Scan(
        planes,
        channels,
        pixel_size=width or None,
        pixel_height=height or None,
        z_step=estimate_z_step(z_positions.values()),
        bit_depth=bit_depth,
        start_time=find_start_time(planes)
        if any(get_column(*(f"AbsTime_{name}" for name in channels)))
        else None,
        lists_all_planes=True,
    )


def _claim_image(
    table: Path, owners: dict[tuple[str | None, int, int], Plane], plane: Plane, address: _Address
) -> None:
    """Raise `InputError` if another channel or site has the image. One plane may repeat along z or time."""
    owner = owners.setdefault((plane.path, address[0] or 0, address[1] or 0), plane)
    if owner[:3] != plane[:3]:
        first, second = (f"{p.channel} of {p.well} site {p.site}" for p in (owner, plane))
        raise InputError(
            f"{table} lists the same image, {plane.path}, as {first} and as {second}. Correct the file name, "
            "or select an image in the file with the columns Series_<channel> and Frame_<channel>."
        )


def _find_page(
    table: Path, file: str, address: _Address, find_file_pages: Callable[[str], _Pages | None]
) -> int | None:
    """Return the page of a series and frame. In the first series of a plain TIFF, it is the frame."""
    series, frame = address
    is_mapped = series or ".ome." in file.lower() or (series == 0 and frame is None)
    if address == (None, None) or not is_mapped:
        return frame
    if (pages := find_file_pages(file)) is None:
        return None  # the cause is reported when the pixels are read
    if frame is None and (series, 1) in pages:
        raise InputError(
            f"{table} does not select one image in series {series} of {file}. Add Frame_<channel>."
        )
    if (key := (series or 0, frame or 0)) not in pages:
        raise InputError(
            f"{table} lists series {key[0]} and frame {key[1]} of {file}, which has no such image. "
            "Count both from 0."
        )
    return pages[key]


def _resolve_directory(table_directory: Path, listed_path: str) -> Path:
    """Find an image directory. In case the data has moved, also try path suffixes relative to the table."""
    parts = Path(listed_path.replace("\\", "/")).parts
    candidates = [table_directory.joinpath(*parts[start:]) for start in range(len(parts) + 1)]
    if parts and not Path(*parts).is_absolute():
        candidates.insert(1, Path(*parts).absolute())
    return next(directory for directory in candidates if directory.is_dir())
