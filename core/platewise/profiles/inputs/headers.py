"""Parsing the lines above the rows of a text table, as Harmony, MetaXpress and CellProfiler write them."""

import csv
import re
from dataclasses import dataclass

from ..._utils.tables import normalize_column_name
from .numbers import MISSING_MARKERS
from .row_keys import has_well_columns, is_cellprofiler_table

HARMONY, METAXPRESS = "Harmony", "MetaXpress"
_PLATE_PROPERTIES = ("barcode", "platebarcode", "platename", "acquisitionname")
_COLUMBUS_COLUMNS = {"screenname", "platename", "measurementid", "wellname"}
_IMAGE_COLUMN = re.compile(r"ImageNumber$|(Metadata|FileName|PathName)_")


@dataclass(frozen=True)
class TableHeader:
    """What the lines above the rows state."""

    format: str
    names: tuple[str, ...]
    start: int
    """The index of the first line with column names."""
    stop: int
    """The index of the first line of values."""
    plate: str | None = None
    layout_columns: tuple[str, ...] = ()


def parse_header(lines: list[str], separator: str, first_line: int) -> TableHeader | None:
    """Return the first header that names the wells, or None if `lines` has none.

    Lines before the index `first_line` are titles, unless they start a vendor's format.
    """
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    vendor, properties = None, dict[str, str]()
    previous, previous_start, start = list[str](), 0, 0
    for row in ([cell.strip() for cell in row] for row in reader):
        if not any(row):
            start = reader.line_num
            continue
        if row[0] in ("ATF", "[Data]"):
            vendor = METAXPRESS if row[0] == "ATF" else HARMONY
        elif (vendor or start >= first_line) and (has_well_columns(row) or is_cellprofiler_table(row)):
            if vendor:
                plates = (properties.get(key, "") for key in _PLATE_PROPERTIES)
                plate = next((plate for plate in plates if plate.lower() not in MISSING_MARKERS), None)
                layout = _find_harmony_layout(row, properties) if vendor == HARMONY else ()
                return TableHeader(vendor, tuple(row), start, reader.line_num, plate, layout)
            if _is_object_row(previous, row):
                names = tuple(map(_join_object_name, previous, row, strict=True))
                return TableHeader("CellProfiler CSV", names, previous_start, reader.line_num)
            return TableHeader(_identify_format(row), tuple(row), start, reader.line_num)
        elif not any(row[2:]):
            key, value = row[0].partition("=")[::2] if vendor == METAXPRESS else [*row, ""][:2]
            properties[normalize_column_name(key.partition("[")[0])] = value.strip()
        previous, previous_start, start = row, start, reader.line_num
    return None


def _identify_format(names: list[str]) -> str:
    if set(map(normalize_column_name, names)) >= _COLUMBUS_COLUMNS or names[:2] == ["Result", "Well"]:
        return "Columbus"
    return "CellProfiler CSV" if is_cellprofiler_table(names) else "text"


def _is_object_row(objects: list[str], names: list[str]) -> bool:
    """Return whether `objects` is the row of object names that CellProfiler writes above `names`."""
    is_aligned = list(map(bool, objects)) == list(map(bool, names))
    return (
        is_aligned and ("Image" in objects or is_cellprofiler_table(names)) and len(set(objects)) < len(names)
    )


def _join_object_name(object_name: str, name: str) -> str:
    if not name or (object_name.casefold() == "image" and _IMAGE_COLUMN.match(name)):
        return name
    return name if name.startswith("Metadata_") else f"{object_name}_{name}"


def _find_harmony_layout(names: list[str], properties: dict[str, str]) -> tuple[str, ...]:
    """Return the assay layout's attributes, such as ``Cell Count`` for the seeded cells, which users name."""
    population = properties.get("population", "").removeprefix("Population - ")
    if population and any(name.startswith(f"{population} - ") for name in names):
        return tuple(name for name in names if " - " not in name)
    # Well results have the read-outs, then the acquisition columns, then the layout.
    index = names.index("Number of Analyzed Fields") if "Number of Analyzed Fields" in names else 0
    if any(" - " in name for name in names[:index]):
        return tuple(name for name in names[index:] if " - " not in name)
    return ()
