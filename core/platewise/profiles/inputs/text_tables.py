"""Reading delimited text and worksheets in batches of rows."""

import csv
import io
import itertools
import re
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import polars as pl

from ..._utils.tables import find_header, open_binary, read_sheets
from ..._utils.text import format_truncated_list
from ...columns import METADATA, PLATE
from ...errors import InputError
from .headers import HARMONY, METAXPRESS, TableHeader, parse_header
from .raw_table import RawTable, get_batch_size

_HEAD_LINES = 128
"""The number of lines in which the header and the decimal separator are detected."""
_DECIMAL_COMMA = r"^(\s*-?\d+),(\d+([eE][-+]?\d+)?\s*)$"
_UNAMBIGUOUS_DECIMAL_COMMA = re.compile(r"(?:^|[\t|])-?(?:0,\d+|\d+,(?:\d\d?|\d{4,}))(?:[\t|eE]|$)", re.M)
_THOUSANDS_POINT = r"^\s*-?[1-9]\d{0,2}\.\d{3}\s*$"
_ATF_SIGNATURE = re.compile(r'"?ATF"?\W"?1(\.0)?\W*$')


def open_text_table(path: Path, plate: str) -> RawTable:
    """Open a CSV or TSV file, gzipped or not. All its columns are strings."""
    detected = find_header(path)
    encoding = "utf-8-sig" if detected.encoding == "utf-8" else detected.encoding

    def iterate_lines() -> Generator[str]:
        with open_binary(path) as file, io.TextIOWrapper(file, encoding) as text:
            yield from text

    with closing(iterate_lines()) as lines:
        head = list(itertools.islice(lines, _HEAD_LINES))
    start = detected.skip_lines
    header = _parse_header(path, head, detected.separator, start)
    header = header or _parse_header(path, head, detected.separator, 0)
    header = header or TableHeader("text", detected.names, start, start + 1)
    has_decimal_comma = detected.separator == ";" or (
        detected.separator != "," and _has_decimal_comma("".join(head[header.stop :]))
    )
    return _build_table(path, plate, header, iterate_lines, detected.separator, has_decimal_comma)


def open_workbook(path: Path, plate: str) -> RawTable:
    """Open the worksheet that has a table of wells."""
    tables = {}
    for sheet in read_sheets(path):
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(sheet.rows)
        lines = io.StringIO(text.getvalue()).readlines()
        if header := _parse_header(path, lines[:_HEAD_LINES], ",", 0):
            tables[sheet.name] = header, lines
    if len(tables) != 1:
        raise InputError(
            f"{path} has {len(tables)} sheets with a well column, but needs one: "
            f"{format_truncated_list(tables) or 'none'}. Save each table of results as CSV."
        )
    ((header, lines),) = tables.values()
    return _build_table(path, plate, header, lambda: (line for line in lines), ",", False)


def _parse_header(path: Path, lines: list[str], separator: str, first_line: int) -> TableHeader | None:
    try:
        return parse_header(lines, separator, first_line)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}. Export it again.") from None


def _has_decimal_comma(text: str) -> bool:
    """Return whether a number has a comma that cannot separate thousands, and none has a decimal point."""
    return (
        "," in text
        and bool(_UNAMBIGUOUS_DECIMAL_COMMA.search(text))
        and not re.search(r"(?m)(?:^|[\t|])-?\d+\.\d+(?:[\t|]|$)", text)
    )


def _build_table(
    path: Path,
    plate: str,
    header: TableHeader,
    iterate_lines: Callable[[], Generator[str]],
    separator: str,
    has_decimal_comma: bool,
) -> RawTable:
    def iterate_blocks(lines: Iterator[str]) -> Iterator[tuple[TableHeader, Iterator[str]]]:
        if header.format not in (HARMONY, METAXPRESS):
            header_lines = list(itertools.islice(lines, header.stop))[header.start :]
            yield header, (line for line in lines if line not in header_lines)  # files that were concatenated
            return
        for index, block in _split_plates(lines):
            head = list(itertools.islice(block, _HEAD_LINES))
            if block_header := _parse_header(path, head, separator, len(head)):
                yield block_header, itertools.chain(head[block_header.stop :], block)
            elif index:
                raise InputError(f"{path} has no column names for its plate {index}. Export it again.")

    def iterate_batches(columns: Sequence[str]) -> Generator[pl.DataFrame]:
        with closing(iterate_lines()) as lines:
            for block_header, rows in iterate_blocks(lines):
                names = _list_column_names(block_header)
                if len(set(names)) < len(names):
                    raise InputError(
                        f"{path} has two columns named {Counter(names).most_common(1)[0][0]}. Rename one."
                    )
                if unshared := set(filter(None, header.names)) ^ set(filter(None, block_header.names)):
                    raise InputError(
                        f"{path} has the column {min(unshared)} for only some plates. Export the same "
                        "measurements for all."
                    )
                for text in _join_rows(rows, get_batch_size(len(names))):
                    batch = _parse_rows(
                        path, text, separator, names, [name for name in columns if name in names]
                    )
                    if has_decimal_comma:
                        batch = _replace_decimal_commas(path, batch)
                    if PLATE in columns and PLATE not in names:
                        batch = batch.with_columns(pl.lit(block_header.plate or plate).alias(PLATE))
                    yield batch.select(pl.selectors.by_name(columns))

    names = [name for name in _list_column_names(header) if name[0] != "\0"]
    names += [PLATE] * (header.plate is not None and PLATE not in names)
    return RawTable(
        str(path), header.format, tuple(names), iterate_batches, plate, path, header.layout_columns
    )


def _list_column_names(header: TableHeader) -> list[str]:
    """Return the names, with a placeholder that starts with a null character for each that is empty."""
    return [sys.intern(name or f"\0{index}") for index, name in enumerate(header.names)]


def _split_plates(lines: Iterable[str]) -> Iterator[tuple[int, Iterator[str]]]:
    """Split the lines of a vendor's file where the header of another plate starts."""

    def iterate_indexed_lines() -> Iterator[tuple[int, str]]:
        index = 0
        for line in lines:
            if "ATF" in line and (match := _ATF_SIGNATURE.search(line)):
                yield (
                    index,
                    line[: match.start()] + "\n",
                )  # MetaXpress may not end the previous plate's last row
                index, line = index + 1, line[match.start() :]
            index += "Database Name" in line[:16]
            yield index, line

    for index, group in itertools.groupby(iterate_indexed_lines(), lambda pair: pair[0]):
        yield index, (line for _, line in group)


def _join_rows(lines: Iterator[str], row_count: int) -> Iterator[str]:
    """Yield texts of about `row_count` lines that do not end inside a quoted value."""
    while text := "".join(itertools.islice(lines, row_count)):
        if '"' in text and text.count('"') % 2:
            for line in itertools.islice(lines, _HEAD_LINES):
                text += line
                if line.count('"') % 2:
                    break
        yield text


def _parse_rows(path: Path, text: str, separator: str, names: list[str], columns: list[str]) -> pl.DataFrame:
    """Return `columns` of the rows in `text`, and a last column of nulls."""
    indices = {name: str(index) for index, name in enumerate([*names, "\0"])}
    source = (separator.join(indices.values()) + "\n" + text).encode()
    table = pl.scan_csv(source, separator=separator, infer_schema=False, truncate_ragged_lines=True)
    batch = table.select(pl.selectors.by_name([indices[name] for name in [*columns, "\0"]])).collect()
    batch.columns = [*columns, "\0"]
    if len(surplus := batch["\0"].str.strip_chars().replace("", None).drop_nulls()):
        raise InputError(
            f"{path} has a row with more values than column names, such as {surplus[0]!r:.100}. Put values "
            f"that contain {separator!r} in quotes, or export it again."
        )
    return batch


def _replace_decimal_commas(path: Path, batch: pl.DataFrame) -> pl.DataFrame:
    values = batch.select(~pl.selectors.starts_with(METADATA))
    for column in values.select(pl.all().filter(pl.all().str.contains(_THOUSANDS_POINT)).first()):
        if column[0] and values.select(pl.any_horizontal(pl.all().str.contains(_DECIMAL_COMMA).any())).item():
            raise InputError(
                f"{path} has decimal commas, and the ambiguous number {column[0]!r} in the column "
                f"{column.name}. Save it without thousands separators."
            )
    return batch.with_columns(pl.all().str.replace(_DECIMAL_COMMA, "$1.$2"))
