"""Reading CellProfiler's exports, in which object tables refer to the rows of an image table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ..._utils.tables import translate_table_errors
from ...columns import CELL_COUNT, METADATA, PLATE, SITE, WELL
from ...errors import InputError
from ..selectors import cast_to_float, cast_to_text
from .aggregation import Level, aggregate_rows
from .cell_counts import PROFILE_SITE_COUNT, add_cell_count, find_standard_count
from .column_names import BOOKKEEPING, POSITION, TEXT, find_non_features, is_cell_count
from .loading import TableContents, find_set_aside_columns, load_table, split_columns
from .raw_table import RawTable
from .row_keys import RowKeys, find_image_number, find_object_numbers
from .row_store import GROUP, ROW_COUNT, ROW_INDICES, RowStore

_EXPORT, _IMAGE, _TABLE = "\0export", "\0image", "\0table"
_ALL_OBJECTS = "Object"
"""The table of a database in which a row has the objects of all kinds with one number."""
_IMAGE_STATISTIC = re.compile(r"(?:Image_)?(?:Mean|Median|StDev)_(.*)")
_IMAGE_COUNT = re.compile(r"(?:Image_)?Count_(.*)")


@dataclass(frozen=True)
class Export:
    """The tables of one run of CellProfiler."""

    images: RawTable
    objects: dict[str, RawTable]
    """The tables by object name."""


def read_exports(exports: Sequence[Export], level: Level, max_float64_values: int) -> Iterator[TableContents]:
    """Yield the profiles of each set of exports that start with the same plate, and so may share wells."""
    groups: dict[str | None, list[tuple[Export, RowKeys]]] = defaultdict(list)
    for export in exports:
        with translate_table_errors(export.images.name):
            keys = RowKeys.from_table(export.images)
            locations = keys.read_locations(
                export.images.read_first_batch(keys.locations), export.images.name
            )
        groups[next(iter(locations[PLATE].drop_nulls()), None)].append((export, keys))
    for group in groups.values():
        with translate_table_errors(group[0][0].images.name):
            yield _read_plates(group, level, max_float64_values)


def _read_plates(group: list[tuple[Export, RowKeys]], level: Level, max_float64_values: int) -> TableContents:
    exports, (first, keys) = [export for export, _ in group], group[0]
    name = first.images.name
    reasons = find_set_aside_columns(first.images, keys)
    features, metadata = split_columns(first.images.columns, reasons, skipped=(POSITION, BOOKKEEPING))
    renames = _name_image_features(features, first) if level == "well" or not first.objects else {}
    reasons |= {
        column: "summary of the object tables"
        for column in features
        if renames.get(column, METADATA).startswith(METADATA)
    }
    images = _concatenate_images(group, [*metadata, *renames]).rename(renames)
    keys_by_level = [PLATE, WELL, _EXPORT, _IMAGE, _TABLE]
    if level == "well":
        table = RawTable.from_frame(images.lazy(), name)
        columns = split_columns([*metadata, *renames.values()], reasons)
        aggregate = aggregate_rows(
            table, replace(keys, plate=PLATE, wells=(WELL,), object=None), *columns, level
        )
        groups, notes = aggregate.table, aggregate.notes
        keys_by_level = [
            PLATE,
            WELL,
            *(column for column in [keys.time] if column and column in groups.columns),
        ]
    else:
        groups, notes = images.with_columns(images[str(keys.site)].alias(SITE)), ()
    indices = groups.select(pl.selectors.by_name(keys_by_level)).with_row_index(GROUP)
    images = images.join(indices, keys_by_level, "left", nulls_equal=True).select(
        _EXPORT, _IMAGE, _TABLE, GROUP
    )
    groups = groups.drop(_EXPORT, _IMAGE, _TABLE, strict=False)

    counts: dict[str, np.ndarray] = {}
    for object_name in dict.fromkeys(object_name for export in exports for object_name in export.objects):
        values, counts[object_name], set_aside = _aggregate_objects(
            exports, object_name, images, len(groups), level
        )
        groups, reasons = groups.with_columns(values), set_aside | reasons
    if counts:
        groups = groups.with_columns(_count_cells(groups, counts))
    profiles, text_columns = load_table(
        RawTable.from_frame(groups.lazy(), name), RowKeys(keys.default_plate), reasons, max_float64_values
    )
    profiles, count_column = add_cell_count(profiles, is_site_mean=PROFILE_SITE_COUNT in groups.columns)
    sources = (
        dict.fromkeys(np.unique(profiles.plates).tolist(), first.images.path.resolve())
        if first.images.path
        else {}
    )
    return TableContents(
        name,
        first.images.format,
        replace(profiles, sources=sources, notes=notes),
        "cell" if counts else "site",
        max((int(count.sum()) for count in counts.values()), default=len(images)),
        keys,
        count_column,
        reasons | dict.fromkeys(text_columns, TEXT),
    )


def _count_cells(groups: pl.DataFrame, row_counts: dict[str, np.ndarray]) -> pl.Series:
    """Return the row count of the cells' table, or else the image table's count, or the largest row count."""
    cell_counts = [
        count for name, count in row_counts.items() if name != _ALL_OBJECTS and is_cell_count(f"{name} count")
    ]
    if not cell_counts and (column := find_standard_count(groups.columns)):
        return cast_to_float(groups[column]).alias(CELL_COUNT)
    return pl.Series(CELL_COUNT, np.max(cell_counts or list(row_counts.values()), axis=0))


def _name_image_features(columns: list[str], export: Export) -> dict[str, str]:
    """Return the new name of each image measurement that does not repeat the object tables.

    Counts of cells become metadata, as in a run, unless the export has no object table.
    """
    if not export.objects:
        return {column: column for column in columns}
    measured = {
        _add_prefix(_get_prefix(name, table), column)
        for name, table in export.objects.items()
        for column in table.columns
    }
    names = {}
    for column in columns:
        count, statistic = _IMAGE_COUNT.fullmatch(column), _IMAGE_STATISTIC.fullmatch(column)
        if count and (is_cell_count(column) or count[1].casefold() == "cytoplasm"):
            names[column] = f"{METADATA}Count_{count[1]}"
        elif not (statistic and statistic[1] in measured):
            names[column] = _add_prefix("Image", column)
    return names


def _get_prefix(object_name: str, table: RawTable) -> str:
    """Return the prefix of a table's features, which is empty if its column names include the objects."""
    is_prefixed = any(
        not re.match(r"(?i)ObjectNumber|Number_|Metadata_", name)
        for name in find_object_numbers(table.columns)
    )
    return "" if is_prefixed or object_name == _ALL_OBJECTS else object_name


def _add_prefix(prefix: str, column: str) -> str:
    return column if not prefix or column.startswith(f"{prefix}_") else f"{prefix}_{column}"


def _concatenate_images(group: list[tuple[Export, RowKeys]], columns: list[str]) -> pl.DataFrame:
    """Return `columns` of all image tables, with the plate, the well and the keys of the object tables."""
    parts, source_by_site = [], dict[tuple[str, ...], str]()
    first_keys = group[0][1]
    for index, (export, keys) in enumerate(group):
        table = export.images
        if keys.images != first_keys.images:
            raise InputError(
                f"{table.name} and {group[0][0].images.name} have different metadata. Use one pipeline."
            )
        required = {*keys.locations, *keys.images, *_list_image_keys(table), *columns}
        rows = table.scan([name for name in table.columns if name in required]).collect()
        rows = rows.with_columns(
            *keys.read_locations(rows, table.name),
            *(cast_to_text(rows[name]) for name in keys.images),
            *_read_image_keys(rows, table, index),
        ).filter(pl.col(_IMAGE).is_not_null())
        if rows[WELL].has_nulls() or rows.select(_IMAGE, _TABLE).is_duplicated().any():
            raise InputError(
                f"{table.name} has an image without a well, or an ImageNumber twice. Export it again."
            )
        for site in rows.select(pl.selectors.by_name([PLATE, WELL, *keys.images])).unique().rows():
            if (other := source_by_site.setdefault(site, table.name)) != table.name:
                raise InputError(
                    f"Site {site[2]} of well {site[1]} on plate {site[0]} is in 2 exports, {other} and "
                    f"{table.name}. Export {PLATE} and {SITE} with the images, or name each directory after "
                    "its plate."
                )
        kept = {*columns, *keys.images, PLATE, WELL, _EXPORT, _IMAGE, _TABLE}
        parts.append(rows.drop(pl.selectors.by_name(set(rows.columns) - kept)))
    return pl.concat(parts, how="diagonal_relaxed")


def _list_image_keys(table: RawTable) -> list[str]:
    """Return ``ImageNumber``, and ``TableNumber`` if cytominer-database merged several exports."""
    return [str(find_image_number(table.columns)), *({"TableNumber"} & set(table.columns))]


def _read_image_keys(rows: pl.DataFrame, table: RawTable, export_index: int) -> pl.DataFrame:
    image, *others = _list_image_keys(table)
    numbers, texts = cast_to_float(rows[image]), cast_to_text(rows[image])
    if len(invalid := texts.filter(numbers.is_null()).drop_nulls()):
        raise InputError(f"{table.name} has {invalid[0]!r:.100} as an ImageNumber. Export it again.")
    return numbers.to_frame(_IMAGE).with_columns(
        pl.lit(export_index).alias(_EXPORT),
        pl.lit(cast_to_text(rows[others[0]]) if others else "").alias(_TABLE),
    )


def _aggregate_objects(
    exports: list[Export], object_name: str, images: pl.DataFrame, group_count: int, level: Level
) -> tuple[pl.DataFrame, np.ndarray, dict[str, str]]:
    """Return an object's features and count in each `GROUP` of `images`, and its other columns."""
    tables = {
        index: export.objects[object_name]
        for index, export in enumerate(exports)
        if object_name in export.objects
    }
    # The table of a site without objects may lack the measurements.
    widest = max(tables.values(), key=lambda table: len(table.columns))
    reasons, prefix = find_non_features(widest.columns), _get_prefix(object_name, widest)
    features = split_columns(widest.columns, reasons)[0]
    if level == "site":  # stored models were trained without the counts of child objects
        features = [name for name in features if not re.match(r"([^_]+_)?Children_", name)]
    parts = []
    with RowStore(features) as store:
        for index, table in tables.items():
            row_count, missing = 0, sorted(set(features) - set(table.columns))
            with translate_table_errors(table.name):
                for batch in table.iterate_batches(_list_image_keys(table) + ([] if missing else features)):
                    if missing:
                        raise InputError(
                            f"{table.name} lacks {missing[0]}, which {widest.name} has. Use one pipeline."
                        )
                    values = store.parse_batch(batch, table.name, row_count)
                    row_count += len(batch)
                    rows = (
                        _read_image_keys(batch, table, index).with_row_index(ROW_INDICES).drop_nulls(_IMAGE)
                    )
                    runs = rows.group_by(_EXPORT, _IMAGE, _TABLE, maintain_order=True).agg(ROW_INDICES)
                    if len(unknown := runs.join(images, [_EXPORT, _IMAGE, _TABLE], "anti")):
                        raise InputError(
                            f"{table.name} has objects of ImageNumber {unknown[_IMAGE][0]:.0f}, which is not "
                            f"in {exports[index].images.name}. Use the tables of one run of CellProfiler."
                        )
                    parts.append(store.append_runs(values, runs))
        if not parts:
            return pl.DataFrame(), np.zeros(group_count, int), {}
        runs = (
            pl.concat(parts).join(images, [_EXPORT, _IMAGE, _TABLE], maintain_order="left").drop_nulls(GROUP)
        )
        aggregates = store.aggregate_runs(runs, group_count, use_means=level == "well")
    counts = np.bincount(runs[GROUP].to_numpy(), runs[ROW_COUNT].to_numpy(), group_count).astype(int)
    reasons = reasons | dict.fromkeys(sorted(store.text_columns), TEXT)
    reasons = {_add_prefix(prefix, column): reason for column, reason in reasons.items()}
    return aggregates.rename(lambda column: _add_prefix(prefix, column)), counts, reasons
