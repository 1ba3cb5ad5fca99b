"""Parsing a table with a row for each well, or for each transfer into a well."""

import logging
from collections.abc import Mapping, Sequence

from ..._utils.tables import Sheet, normalize_column_name
from ..._utils.text import format_count, format_truncated_list
from ...columns import PLATE, PLATEMAP_PREFIX, WELL
from ...errors import InputError
from ..wells import get_well_position
from .barcodes import PLATE_HEADERS
from .d300e import summarize_fluids
from .layouts import TextTable, match_columns, parse_wells
from .records import TextPlatemap, describe_unused_rows
from .sections import WellTable, is_d300e_detail, is_d300e_header, read_well_rows
from .transfers import (
    BACKFILL_VOLUME,
    REQUESTED_VOLUME,
    TransferMerger,
    has_outcome_columns,
    is_placeholder,
    parse_amount,
)
from .values import add_metadata_prefix, build_dataframe, convert_decimal_commas
from .well_columns import DESTINATION, SOURCE_WELL, find_destination_columns, select_well_columns

log = logging.getLogger(__name__)

type Columns = dict[str, list[str]]

_BARCODE_HEADERS = ("assayplatebarcode", "destinationplatebarcode")
_PLATE_NAME_HEADERS = (f"{DESTINATION}(plate)?barcode", f"{DESTINATION}plate(id|name|number|no)?")


def parse_long_table(sheet: Sheet, start: int, well_column: str | None, location: str) -> TextPlatemap:
    """Parse the table whose header is the row `start`. `well_column` overrides the standard well headers."""
    rows = read_well_rows(sheet, start, location)
    table, header = rows.table, list(rows.table.columns)
    if not table.row_numbers:
        raise InputError(f"{location} has a header but no wells. Add a row for each well.")
    well_columns, source_columns = select_well_columns(table, well_column, location)
    keys = {WELL: parse_wells(table, well_columns, location)}
    destinations = find_destination_columns(header)
    is_destination = bool(destinations) and (not well_column or well_columns in destinations)
    is_d300e = is_d300e_header(well_columns)
    if is_d300e:
        plate_column = _select_d300e_plate_column(table)
    elif is_destination:
        plate_column = _select_destination_plate_column(table, keys[WELL], bool(source_columns), location)
    else:
        plate_column = _select_plate_column(table, keys[WELL], location)
    if plate_column:
        keys[PLATE] = table.columns[plate_column]
    values = {
        new_name: convert_decimal_commas(table.columns[name], sheet, location)
        for name, new_name in _name_value_columns(table, well_columns, source_columns, plate_column).items()
    }
    ignored = describe_unused_rows(sheet, {*rows.header_lines, *table.row_numbers})
    ignored += _describe_unnamed_columns(sheet, rows)
    if is_d300e and not is_d300e_detail(header):
        layout = "D300e report"
        values |= summarize_fluids(values, len(table.row_numbers))
        _validate_unique_wells(keys, table.row_numbers, location)
    elif is_d300e or source_columns or _has_transfer_columns(rows, is_destination):
        layout = "D300e report" if is_d300e else "Echo report" if rows.is_echo_report else "transfer list"
        keys, values, failures = _merge_transfers(keys, values, rows, location)
        ignored += failures
    else:
        layout = "long table"
        _validate_unique_wells(keys, table.row_numbers, location)
    order = sorted(
        range(len(keys[WELL])),
        key=lambda index: (keys[PLATE][index] if PLATE in keys else "", get_well_position(keys[WELL][index])),
    )
    return TextPlatemap(build_dataframe(keys, values, location)[order], layout, well_columns, ignored)


def _has_transfer_columns(rows: WellTable, is_destination: bool) -> bool:
    """Return whether a row is a transfer. Without a destination header, that takes more evidence."""
    source, volume, status = (
        bool(match_columns(rows.table.columns, pattern))
        for pattern in (SOURCE_WELL, f"{REQUESTED_VOLUME}|actualvolume", "transferstatus")
    )
    return rows.is_echo_report or status or (source or volume if is_destination else source and volume)


def _select_plate_column(table: TextTable, wells: Sequence[str], location: str) -> str | None:
    name = table.find_column(PLATE_HEADERS)
    # A column named "barcode" may identify compounds, so it is a plate id only if wells repeat.
    if name is None or (normalize_column_name(name) == "barcode" and len(set(wells)) == len(wells)):
        return None
    return name if _is_filled(table, name, location) else None


def _is_filled(table: TextTable, name: str, location: str) -> bool:
    """Return whether a plate column has a value in every row. It is an error if only some rows have one."""
    plates = table.columns[name]
    if any(plates) and not all(plates):
        line = table.row_numbers[plates.index("")]
        raise InputError(f"{location}, row {line}, has no {name}. Set it on every row.")
    return all(plates)


def _select_destination_plate_column(
    table: TextTable, wells: Sequence[str], is_source_unprefixed: bool, location: str
) -> str | None:
    """Prefer a barcode. A single name, such as ``Destination[1]``, is a placeholder for any plate."""
    columns = {name: cells for name, cells in table.columns.items() if not all(map(is_placeholder, cells))}
    barcodes = [name for header in _BARCODE_HEADERS for name in match_columns(columns, header)]
    names = [name for header in _PLATE_NAME_HEADERS for name in match_columns(columns, header)]
    names = [name for name in names if name not in barcodes]
    if barcodes and not (names and any(map(is_placeholder, columns[barcodes[0]]))):
        return barcodes[0] if _is_filled(table, barcodes[0], location) else None
    others = TextTable({name: columns[name] for name in columns if name not in barcodes}, table.row_numbers)
    if not is_source_unprefixed and (standard := _select_plate_column(others, wells, location)):
        pairs = set(zip(columns[standard], columns[names[0] if names else standard], strict=True))
        if len(pairs) == len(dict(pairs)) == len({name for _, name in pairs}):
            return standard
    return next(
        (name for name in names if len(set(columns[name])) > 1 and _is_filled(table, name, location)), None
    )


def _select_d300e_plate_column(table: TextTable) -> str | None:
    """Prefer "Plate ID". "Plate" is an ordinal, which identifies a plate only if there are several."""
    for name in match_columns(table.columns, "plate(id|barcode)|barcode"):
        if all(table.columns[name]):
            return name
    name = table.find_column(["plate"]) or ""
    plates = set(table.columns.get(name, []))
    return (
        name if plates and all(plates) and (len(plates) > 1 or parse_amount(plates.pop()) is None) else None
    )


def _name_value_columns(
    table: TextTable, well_columns: Sequence[str], source_columns: Sequence[str], plate_column: str | None
) -> dict[str, str]:
    """Return the output name of each column that is not a key, without the ``Metadata_`` prefix."""
    names = {}
    unprefixed_sources = [
        *source_columns,
        *match_columns(table.columns, "|".join(PLATE_HEADERS[3:]) + "|platebarcode"),
    ]
    for name in table.columns:
        output_name = add_metadata_prefix(name).casefold()
        if [name] == well_columns or (
            output_name == PLATE.casefold() and (name == plate_column or not source_columns)
        ):
            continue
        # Beside a source "Well", the plate columns without a prefix also describe the source.
        if len(source_columns) == 1 and name in unprefixed_sources and f"Source {name}" not in table.columns:
            names[name] = f"Source {name}"
        elif output_name in (WELL.casefold(), PLATE.casefold()) and len(well_columns) == 1:
            names[name] = PLATEMAP_PREFIX + ("Well" if output_name == WELL.casefold() else "Plate")
        else:
            names[name] = name
    return names


def _describe_unnamed_columns(sheet: Sheet, rows: WellTable) -> list[str]:
    header = sheet.rows[rows.header_lines[0] - 1]
    named_count = header.index("") if "" in header else len(header)
    numbers = {
        index + 1
        for line in ([] if rows.is_echo_report else rows.table.row_numbers)
        for index, cell in enumerate(sheet.rows[line - 1][named_count:], named_count)
        if cell and not any(header[index : index + 1])
    }
    return [f"the columns without a header: {format_truncated_list(sorted(numbers))}"] if numbers else []


def _validate_unique_wells(keys: Mapping[str, Sequence[str]], lines: Sequence[int], location: str) -> None:
    first_rows: dict[tuple[str, ...], int] = {}
    for line, *key in zip(lines, *keys.values(), strict=True):
        if (first_row := first_rows.setdefault(tuple(key), line)) != line:
            raise InputError(
                f"{location} has the well {key[0]} twice, in rows {first_row} and {line}. Remove one row."
            )


def _merge_transfers(
    keys: Columns, values: Columns, rows: WellTable, location: str
) -> tuple[Columns, Columns, list[str]]:
    """Return the keys and values with one row for each well, and phrases for the failed transfers."""
    is_unique = len(set(zip(*keys.values(), strict=True))) == len(keys[WELL])
    if is_unique and not (rows.exception_lines or has_outcome_columns(values)):
        return keys, values, []
    transfers = {
        line: dict(zip(values, cells, strict=True))
        for line, *cells in zip(rows.table.row_numbers, *values.values(), strict=True)
    }
    merger = TransferMerger(transfers, zip(*keys.values(), strict=True), rows.exception_lines, location)
    merged, omitted, failed_lines = merger.merge_wells()
    if not merged:
        raise InputError(
            f"{location} has no well whose transfer succeeded. Check its statuses and actual volumes, from "
            f"row {failed_lines[0]}."
        )
    notes = []
    if failed_lines:
        count = format_count(len(failed_lines), "failed transfer")
        notes.append(f"{count}, in row{'s' * (len(failed_lines) > 1)} {format_truncated_list(failed_lines)}")
    if omitted:
        wells = format_truncated_list(" ".join(reversed(key)) for key in omitted)
        notes.append(
            f"{format_count(len(omitted), 'well')} without a treatment after a failed transfer: {wells}"
        )
    if notes:
        log.warning("%s: ignoring %s.", location, "; ".join(notes))
    has_backfills = any(BACKFILL_VOLUME in row for row in merged.values())
    names = [*values, BACKFILL_VOLUME] if has_backfills else list(values)
    return (
        {name: [key[index] for key in merged] for index, name in enumerate(keys)},
        {name: [row.get(name, "") for row in merged.values()] for name in names},
        notes,
    )
