"""Finding the columns that state the plate, well, site, time point and object of each row."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from ..._utils.tables import normalize_column_name
from ...columns import METADATA, PLATE, WELL
from ...errors import InputError
from ...plates import format_well, parse_well
from ...plates.wells import is_well
from ..selectors import cast_to_float, cast_to_text
from .raw_table import RawTable

# The names are in order of preference, as `_find_columns` normalizes them.
_PLATE_NAMES = (
    "plate", "assayplatebarcode", "platebarcode", "barcode", "platename", "assayplate", "plateid",
    "platenumber", "plateno", "uniqueplatedescriptor", "upd",
)  # fmt: skip
_WELL_NAMES = ("well", "wellname", "wellid", "wellposition", "welllabel", "welllocation", "position")
_ROW_NAMES = ("row", "wellrow", "platerow", "rowname")
_COLUMN_NAMES = ("column", "col", "wellcolumn", "wellcol", "platecolumn", "columnname")
_SITE_NAMES = tuple(
    term + suffix
    for term in ("site", "field", "fov", "fld", "tile")
    for suffix in ("", "id", "index", "number", "no")
)
_IMAGE_NAMES = ("imagenumber", "imageid", "imageindex", "imageno")
_TIME_NAMES = (
    "timepoint",
    "timepointid",
    "timeindex",
    "timeid",
    "t",
    "time",
    "elapsed",
    "elapsedtime",
    "frame",
)
_PLANE_NAMES = ("plane", "planeid", "zplane", "zstep", "zindex", "z", "slice", "series", "tablenumber")
_OBJECT_NAMES = ("objectnumber", "objectno", "objectid", "objectindex", "cellid", "cellindex", "cellobjectid")
_AMBIGUOUS_OBJECT_NAMES = ("cellnumber", "cellno", "cell", "object", "label", "id")
"""These may also be counts or read-outs, so they are object numbers only if their values agree."""
_OBJECT_NUMBER = re.compile(r"(?i)(?!(Image_)?(Mean|Median|StDev)_)(.+_)?(ObjectNumber|Number_Object_Number)")
_WELL_IN_FILE_NAME = r"(?:^|[\W_])([A-P]\d\d|r\d\dc\d\d)(?:[\W_]|[fs]\d)"
_MIN_WELLS_PER_BARCODE = 16
_parse_well = functools.lru_cache(2**12)(parse_well)


@dataclass(frozen=True)
class RowKeys:
    """The columns that identify a table's rows. None means that the table has no such column."""

    default_plate: str
    plate: str | None = PLATE
    wells: tuple[str, ...] = (WELL,)
    """A column of well names, or the row and the column, or columns of image file names."""
    site: str | None = None
    is_image_number: bool = False
    """Whether `site` numbers the images of the entire table, and so differs between time points."""
    time: str | None = None
    planes: tuple[str, ...] = ()
    """Other columns that distinguish the images of a site."""
    object: str | None = None

    @classmethod
    def from_table(cls, table: RawTable) -> Self:
        """Find the keys by their names, and choose among several by the values in the first rows."""
        names = _index_names(table.columns)
        plates = [PLATE] if PLATE in table.columns else _find_columns(names, _PLATE_NAMES)
        if not plates and table.format == "Columbus":
            plates = _find_columns(names, ["result"])
        layouts = [(WELL,)] if WELL in table.columns else _list_well_layouts(names)
        if not layouts:
            remedy = (
                "The export needs one Image.csv next to it." if is_cellprofiler_table(table.columns) else ""
            )
            raise InputError(
                f"{table.name} has no column {WELL}, so it does not specify which well each row is from. Add "
                f"one with names such as A01, or the columns Row and Column. {remedy}".strip()
            )
        sites, images = _find_columns(names, _SITE_NAMES), _find_columns(names, _IMAGE_NAMES)
        objects = [*_find_columns(names, _OBJECT_NAMES), *find_object_numbers(table.columns)]
        ambiguous = [] if objects else _find_columns(names, _AMBIGUOUS_OBJECT_NAMES)
        keys = cls(
            table.plate,
            plate=_get_first(plates),
            wells=layouts[0],
            site=_get_first(sites + images),
            is_image_number=not sites,
            time=_get_first(_find_columns(names, _TIME_NAMES)),
            planes=tuple(_find_columns(names, _PLANE_NAMES)),
            object=_get_first(objects),
        )
        if len(layouts) == 1 and plates in ([], [PLATE]) and not ambiguous:
            return keys
        candidates = [*plates, *(name for layout in layouts for name in layout), *keys.images, *ambiguous]
        sample = table.read_first_batch(list(dict.fromkeys(candidates)))
        keys = replace(
            keys, wells=next((wells for wells in layouts if _has_wells(sample, wells)), layouts[0])
        )
        sample = sample.filter(cast_to_text(sample[keys.wells[0]]).is_not_null())
        if plates != [PLATE]:
            keys = replace(keys, plate=_choose_plate_column(sample, plates, keys.wells))
        if sample.select(pl.selectors.by_name([*keys.locations, *keys.images])).is_duplicated().any():
            numbered = (name for name in ambiguous if _is_numbering(cast_to_float(sample[name])))
            keys = replace(keys, object=keys.object or _get_first(numbered))
        return keys

    @property
    def locations(self) -> list[str]:
        """The columns that `read_locations` needs."""
        return [*filter(None, [self.plate]), *self.wells]

    @property
    def images(self) -> list[str]:
        """The columns that distinguish the images of a well."""
        return list(filter(None, (self.site, self.time, *self.planes)))

    def read_locations(self, rows: pl.DataFrame, name: str) -> pl.DataFrame:
        """Return ``Metadata_Plate`` and ``Metadata_Well`` of rows of the table `name`, null where blank."""
        plates = (
            cast_to_text(rows[self.plate])
            if self.plate
            else pl.repeat(self.default_plate, len(rows), eager=True)
        )
        if self.plate == "Result":  # Columbus writes "barcode > date"
            plates = plates.str.replace(r"\s*>.*", "")
        try:
            return pl.DataFrame({PLATE: plates, WELL: _read_wells(rows, self.wells)})
        except InputError as error:
            raise InputError(f"{name}: {error}") from None


def has_well_columns(columns: Sequence[str]) -> bool:
    """Return whether a row of text has the names of columns that state the well."""
    return bool(_list_well_layouts(_index_names(tuple(columns))))


def is_cellprofiler_table(columns: Iterable[str]) -> bool:
    """Return whether a table has CellProfiler's ``ImageNumber``."""
    return find_image_number(columns) is not None


def find_image_number(columns: Iterable[str]) -> str | None:
    """Return the column ``ImageNumber``, in any letter case."""
    return _get_first(name for name in columns if name.casefold() == "imagenumber")


def find_object_numbers(columns: Iterable[str]) -> list[str]:
    """Return the columns with CellProfiler's object numbers, with or without the object's name."""
    return [name for name in columns if name[-6:].lower() == "number" and _OBJECT_NUMBER.fullmatch(name)]


@functools.lru_cache(16)
def _index_names(columns: tuple[str, ...]) -> dict[str, str]:
    """Map each normalized name, without its unit, to its first column. ``Metadata_`` columns come first."""
    ordered = sorted(columns, key=lambda name: not name.startswith(METADATA))
    return {normalize_column_name(re.split(r"[\[(]", name)[0]): name for name in reversed(ordered)}


def _find_columns(names: dict[str, str], candidates: Sequence[str]) -> list[str]:
    return [names[candidate] for candidate in candidates if candidate in names]


def _get_first(names: Iterable[str]) -> str | None:
    return next(iter(names), None)


def _list_well_layouts(names: dict[str, str]) -> list[tuple[str, ...]]:
    layouts: list[tuple[str, ...]] = [(name,) for name in _find_columns(names, _WELL_NAMES)]
    layouts += zip(_find_columns(names, _ROW_NAMES), _find_columns(names, _COLUMN_NAMES), strict=False)
    if "imagenumber" in names and (file_names := tuple(filter(_is_file_name, reversed(names.values())))):
        layouts.append(file_names)
    return layouts


def _is_file_name(column: str) -> bool:
    return column.startswith(("FileName_", "Image_FileName_"))


def _has_wells(sample: pl.DataFrame, columns: tuple[str, ...]) -> bool:
    values = cast_to_text(sample[columns[0]]).drop_nulls()
    return len(values) > 0 and (len(columns) > 1 or _is_file_name(columns[0]) or is_well(values[0]))


def _read_wells(rows: pl.DataFrame, columns: tuple[str, ...]) -> pl.Series:
    texts = pl.DataFrame([cast_to_text(rows[name]) for name in columns])
    if _is_file_name(columns[0]):
        wells = texts.select(pl.coalesce(pl.all().str.extract(_WELL_IN_FILE_NAME))).to_series()
        if len(unmatched := texts.to_series().filter(wells.is_null()).drop_nulls()):
            raise InputError(
                f"the file name {unmatched[0]!r} does not specify which well the image is from. Add the "
                f"column {WELL}, or extract it in CellProfiler's Metadata module."
            )
    elif len(columns) == 1:
        wells = texts.to_series()
    else:
        wells = texts.select(pl.concat_str(pl.all().str.strip_suffix(".0"), separator="\0")).to_series()
        return wells.replace(
            {well: format_well(*well.split("\0", 1)) for well in wells.drop_nulls().unique()}
        )
    return wells.replace({well: _parse_well(well) for well in wells.drop_nulls().unique(maintain_order=True)})


def _choose_plate_column(sample: pl.DataFrame, candidates: list[str], wells: tuple[str, ...]) -> str | None:
    """Return the first candidate that separates the rows of a well as finely as any other."""
    candidates = [name for name in candidates if cast_to_text(sample[name]).is_not_null().any()]
    well_counts = {
        name: sample.select(pl.selectors.by_name([name, *wells])).n_unique() for name in candidates
    }
    for name in candidates:
        if normalize_column_name(name) == "barcode":  # it may identify compounds
            others = [other for other in candidates if other != name]
            other_count = max((sample[other].n_unique() for other in others), default=2)
            base_count = sample.select(pl.selectors.by_name([*others, *wells])).n_unique()
            count = sample[name].n_unique()
            if count > other_count and well_counts[name] <= base_count < count * _MIN_WELLS_PER_BARCODE:
                del well_counts[name]
    return max(well_counts, key=well_counts.__getitem__, default=None)


def _is_numbering(numbers: pl.Series) -> bool:
    return (numbers == 1).any() and (numbers == 2).any() and (numbers % 1 == 0).all()
