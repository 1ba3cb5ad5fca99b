"""Dropping wells, sites and plates from a screen, by ``--exclude`` or by a column of the plate map."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from .._utils.tables import normalize_column_name
from .._utils.text import format_count, format_truncated_list, strip_column_prefix
from ..columns import METADATA, PLATE, WELL
from ..errors import InputError, SettingError
from ..plates.wells import is_well, parse_well
from .selectors import cast_to_text, select_wells
from .site_exclusion import exclude_sites
from .table import Profiles

KEEP_VALUES = (
    "0",
    "0.0",
    "false",
    "f",
    "no",
    "n",
    "-",
    "na",
    "n/a",
    "none",
    "ok",
    "keep",
    "include",
    "included",
)
"""The values of an exclusion column that keep a well. Any other text is a reason to drop it."""
_EXCLUSION_COLUMN = re.compile(r"(?:platemap)?(?:excluded?|exclusion|omit)(?:wells?|(sites?|fields?))?")
_SITE_LIST = re.compile(r"(?i)((?:sites?|fields?)\s*)?\d+(\.0)?([\s,;]+\d+)*")

type _Exclusion = tuple[np.ndarray, set[int]]
"""Row indices, and the site numbers to drop from those wells. Without sites, the wells are dropped."""


def apply_exclusions(wells: Profiles, exclude: Sequence[str]) -> tuple[Profiles, list[str]]:
    """Return `wells` without what `exclude` and the exclusion columns name, and messages that list it."""
    wells = _move_exclusion_features(wells)
    is_dropped, sites_by_row = np.zeros(len(wells), bool), defaultdict[int, set[int]](set)
    for rows, sites in (*(_resolve_item(wells, item) for item in exclude), *_read_exclusion_columns(wells)):
        is_dropped[rows] |= not sites
        for row in rows.tolist() if sites else ():
            sites_by_row[row] |= sites
    if is_dropped.all():
        raise SettingError("All wells are excluded. Check --exclude and the plate map's exclusion column.")
    remaining = {row: sites for row, sites in sites_by_row.items() if not is_dropped[row]}
    wells, messages = exclude_sites(wells, remaining) if remaining else (wells, [])
    if not is_dropped.any():
        return wells, messages
    plates = np.setdiff1d(wells.plates, wells.plates[~is_dropped]).tolist()
    keys = wells.metadata.select(PLATE, WELL).filter(is_dropped & ~np.isin(wells.plates, plates))
    for noun, names in (("plate", plates), ("well", [" ".join(key) for key in keys.iter_rows()])):
        messages += [f"Excluded {format_count(len(names), noun)}: {format_truncated_list(names)}."] * bool(
            names
        )
    sources = {plate: path for plate, path in wells.sources.items() if plate not in plates}
    return replace(wells.take(~is_dropped), sources=sources), messages


def _resolve_item(wells: Profiles, item: str) -> _Exclusion:
    """Resolve ``COL=VALUE``, ``PLATE`` or ``[PLATE:]WELL[:SITE]``."""
    if (is_plate := wells.plates == item).any():
        if (wells.metadata[WELL] == item).any():
            raise SettingError(f"--exclude {item} is a plate and a well. Write Plate={item} or Well={item}.")
        return np.flatnonzero(is_plate), set()
    if "=" in item:
        return np.flatnonzero(select_wells(wells.metadata, item)), set()
    for pattern in (r"(?:(.+?)\s*[:/ ]\s*)??([^:/ ]+)\s*[:/]\s*(\d+)", r"(?:(.+?)\s*[:/ ]\s*)?([^:/ ]+)()"):
        if (match := re.fullmatch(pattern, item)) and is_well(match[2]):
            is_selected = (wells.metadata[WELL] == parse_well(match[2])).to_numpy()
            if len(rows := np.flatnonzero(is_selected & (wells.plates == match[1] if match[1] else True))):
                return rows, {int(match[3])} if match[3] else set()
    raise SettingError(
        f"--exclude {item!r} matches no well or plate of the profiles. Write WELL, PLATE, PLATE:WELL, "
        f"PLATE:WELL:SITE or COL=VALUE. The plates are {format_truncated_list(np.unique(wells.plates))}."
    )


def _move_exclusion_features(wells: Profiles) -> Profiles:
    """Move exclusion columns of 0 and 1, which a table's reader takes as features, to the metadata."""
    is_moved = np.array([bool(_match_exclusion_column(name)) for name in wells.features], bool)
    if not is_moved.any():
        return wells
    names = np.array(wells.features)
    columns = (pl.Series(METADATA + name, wells.numbers(name)) for name in names[is_moved].tolist())
    return replace(
        wells,
        metadata=wells.metadata.with_columns(columns),
        values=wells.values[:, ~is_moved],
        features=tuple(names[~is_moved].tolist()),
    )


def _match_exclusion_column(name: str) -> re.Match[str] | None:
    return _EXCLUSION_COLUMN.fullmatch(normalize_column_name(name))


def _read_exclusion_columns(wells: Profiles) -> Iterator[_Exclusion]:
    for column in wells.metadata:
        if not (column_match := _match_exclusion_column(column.name)):
            continue
        values = cast_to_text(column).str.to_lowercase()
        for value in sorted(set(values.drop_nulls().unique()).difference(KEEP_VALUES)):
            rows, match = values.eq_missing(value).arg_true().to_numpy(), _SITE_LIST.fullmatch(value)
            if column_match[1] and not match:
                raise InputError(
                    f"{strip_column_prefix(column.name)} is {value!r} for the well "
                    f"{wells.metadata[WELL][int(rows[0])]}. Write site numbers, such as 2;3."
                )
            lists_sites = match and (match[1] or column_match[1])
            yield rows, set(map(int, re.findall(r"\d+", value.removesuffix(".0")))) if lists_sites else set()
