"""Splitting a table into metadata and features."""

import functools
import logging
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ..._utils.tables import normalize_column_name, translate_table_errors
from ..._utils.text import format_truncated_list
from ...columns import METADATA, PLATE, WELL, select_feature_columns
from ...errors import InputError
from ..matrices import iterate_blocks
from ..table import Profiles
from .aggregation import Level, aggregate_rows, has_repeated_wells, validate_locations
from .cell_counts import add_cell_count, use_count_as_feature
from .column_names import ACQUISITION, BOOKKEEPING, IDENTIFIER, LAYOUT, POSITION, TEXT, find_non_features
from .numbers import parse_numbers
from .raw_table import RawTable
from .row_keys import RowKeys

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableContents:
    """The profiles of a table, and how they were derived."""

    name: str
    format: str
    profiles: Profiles
    row_level: str
    """What a row of the table is: ``cell``, ``site`` or ``well``."""
    row_count: int
    keys: RowKeys
    count_column: str | None
    set_aside: Mapping[str, str]
    """The reason why each column that does not start with ``Metadata_`` is not a feature."""


def read_table(table: RawTable, level: Level, max_float64_values: int) -> TableContents:
    """Read a table as profiles, aggregating its rows if they are finer than `level`."""
    with translate_table_errors(table.name):
        keys = RowKeys.from_table(table)
        reasons = find_set_aside_columns(table, keys)
        is_repeated = bool(keys.object or keys.images) and has_repeated_wells(table, keys)
        if not is_repeated or (level == "site" and not keys.object):
            profiles, text_columns = load_table(table, keys, reasons, max_float64_values)
            row_level, row_count = "site" if is_repeated else "well", len(profiles)
        else:
            features, metadata = split_columns(table.columns, reasons, skipped=(POSITION, BOOKKEEPING))
            aggregate = aggregate_rows(table, keys, features, metadata, level)
            groups = RawTable.from_frame(aggregate.table.lazy(), table.name)
            profiles, _ = load_table(groups, RowKeys(table.plate), reasons, max_float64_values)
            profiles = replace(profiles, notes=aggregate.notes)
            text_columns = sorted(set(features) - set(profiles.features), key=features.index)
            row_level, row_count = aggregate.row_level, aggregate.row_count
    profiles, count_column = add_cell_count(profiles, is_site_mean=(row_level, level) == ("site", "well"))
    profiles = replace(
        profiles,
        sources=dict.fromkeys(np.unique(profiles.plates).tolist(), table.path.resolve())
        if table.path
        else {},
    )
    reasons |= dict.fromkeys(text_columns, TEXT)
    return TableContents(
        table.name, table.format, profiles, row_level, row_count, keys, count_column, reasons
    )


def find_set_aside_columns(table: RawTable, keys: RowKeys) -> dict[str, str]:
    """Return the reason for each column that is not a feature, except for ``Metadata_`` and text columns."""
    reasons = dict.fromkeys(table.layout_columns, LAYOUT) | dict.fromkeys(keys.images, ACQUISITION)
    reasons |= find_non_features(table.columns) | dict.fromkeys(filter(None, [keys.object]), IDENTIFIER)
    reasons |= dict.fromkeys(keys.locations, ACQUISITION)
    return {name: reasons[name] for name in table.columns if name in reasons and not _get_metadata_name(name)}


def split_columns(
    columns: Collection[str], reasons: Mapping[str, str], skipped: Collection[str] = (POSITION,)
) -> tuple[list[str], list[str]]:
    """Return the possible features, and the metadata without the columns whose reason is in `skipped`."""
    features, metadata = _split_names(tuple(columns))
    return (
        [name for name in features if name not in reasons],
        [
            name
            for name in columns
            if (name in metadata or name in reasons) and reasons.get(name) not in skipped
        ],
    )


@functools.lru_cache(16)
def _split_names(columns: tuple[str, ...]) -> tuple[list[str], frozenset[str]]:
    """Return the names that may be features, and those of metadata. Plates share the cached result."""
    metadata = frozenset(filter(_get_metadata_name, columns))
    # Unnamed columns are the index that pandas wrote.
    names = (name for name in columns if not re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", name))
    return select_feature_columns(name for name in names if name not in metadata), metadata


def load_table(
    source: RawTable, keys: RowKeys, reasons: Mapping[str, str], max_float64_values: int
) -> tuple[Profiles, list[str]]:
    """Return a profile for each row of a table, and the columns that are metadata because they are text."""
    name = source.name
    with translate_table_errors(name):
        table = source.scan()
        features, metadata_columns = split_columns(source.columns, reasons)
        row_count = table.select(pl.len()).collect().item()
        dtype = "f4" if row_count * len(features) > max_float64_values else "f8"
        values, text_columns = np.empty((row_count, len(features)), dtype), []
        for span in iterate_blocks(len(features), row_count):
            values[:, span], text = parse_numbers(
                table.select(pl.selectors.by_name(features[span])).collect(), name
            )
            text_columns += text
        if text_columns:
            log.info(
                "%s: these columns contain text and are treated as metadata: %s",
                name,
                ", ".join(text_columns),
            )
            values = values[:, ~np.isin(features, text_columns)]
            features = [feature for feature in features if feature not in text_columns]
        metadata = table.select(pl.selectors.by_name(metadata_columns + text_columns)).collect()
        locations = keys.read_locations(metadata, name)
    is_labeled = validate_locations(locations, values, name)
    if not is_labeled.any():
        raise InputError(f"{name} has no rows. Add one row per well.")
    profiles = Profiles(_rename_metadata(metadata).with_columns(locations), values, tuple(features))
    if not (profiles := profiles if features else use_count_as_feature(profiles)).features:
        listed = format_truncated_list(f"{column} ({reason})" for column, reason in reasons.items())
        raise InputError(
            f"{name} has no features. Add numeric columns whose names do not start with {METADATA}."
            + f" Rename any measurement among these columns: {listed}." * bool(listed)
        )
    return (profiles if is_labeled.all() else profiles.take(is_labeled)), text_columns


def _get_metadata_name(column: str) -> str | None:
    """Return the standard spelling of a name that starts with a spelling of ``Metadata_``."""
    match = re.fullmatch(r"(?is)(?:image[_ .])?metadata[_ .](.*)", column)
    return METADATA + match[1] if match else None


def _rename_metadata(metadata: pl.DataFrame) -> pl.DataFrame:
    """Give each column the prefix ``Metadata_``. A column is dropped if another already has that name."""
    existing, columns = set(metadata.columns), dict[str, pl.Series]()
    for column in metadata:
        name = {"plate": PLATE, "well": WELL}.get(normalize_column_name(column.name))
        name = name or _get_metadata_name(column.name) or METADATA + column.name
        if name == column.name or name not in existing:
            columns.setdefault(name, column)
    return pl.DataFrame(columns)
