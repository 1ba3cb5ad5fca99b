"""Readers for user-supplied CSV, TSV and xlsx tables, which may contain title lines and empty rows."""

import csv
import datetime
import functools
import gzip
import io
import itertools
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

from ..errors import InputError

if TYPE_CHECKING:
    import polars as pl
    from openpyxl.cell.read_only import ReadOnlyCell

SEPARATORS = ",\t;|"
MAX_BYTES = 64 * 2**20
"""The maximum uncompressed size of a table that `read_sheets` loads into memory."""
MAX_CELLS = 5_000_000
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 60, 2**23
_SAMPLE_BYTES = 2**22
"""The number of bytes from which `find_header` detects the encoding, so that its time is bounded."""
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_UTF8_ENCODINGS = _ENCODINGS[:3]
_ENCODING_REMEDY = "Save it as CSV UTF-8."


@dataclass(frozen=True)
class Header:
    """The header row and the format of a delimited text file."""

    separator: str
    skip_lines: int
    """The number of lines above the header, including empty ones, as in polars' ``skip_lines``."""
    names: tuple[str, ...]
    """The column names, without surrounding whitespace."""
    line_end: str = "\n"
    """The line terminator. Excel's "CSV (Macintosh)" format uses only a carriage return."""
    encoding: str = "utf-8"
    """The name of the file's codec. It is ``utf-8`` with or without a byte order mark."""

    def scan_rows(self, path: Path, names: Sequence[str]) -> pl.LazyFrame:
        """Scan the rows below this header as string columns named `names`.

        polars reads only UTF-8, so a file in another encoding is transcoded in memory.
        """
        import polars as pl

        source: Path | bytes = path
        if self.encoding != "utf-8":
            with open_binary(path) as file:
                source = file.read().decode(self.encoding).encode()
        return pl.scan_csv(
            source,
            separator=self.separator,
            skip_lines=self.skip_lines,
            new_columns=names,
            eol_char=self.line_end,
            infer_schema=False,
            glob=False,
        )


@dataclass(frozen=True)
class Sheet:
    """The cells of a text file or a worksheet, as strings without surrounding whitespace."""

    name: str
    """The worksheet's name, or an empty string for a text file."""
    rows: list[list[str]]
    """All rows from the start of the file, so that errors can cite row numbers. Their lengths may differ."""
    separator: str = ""


def find_header(path: str | Path) -> Header:
    """Detect the encoding, separator and header row from the start of a CSV or TSV file, gzipped or not."""
    with _open_text(Path(path), _SAMPLE_BYTES) as file:
        encoding = file.encoding.removesuffix("-sig")
        lines = _read_first_lines(file)
        separator, line_end = _detect_separator(lines), "\r" if file.newlines == "\r" else "\n"
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    cell_counts = [sum(map(bool, row)) for row, _ in rows]
    if not any(cell_counts):
        raise InputError(f"{path} is empty. It needs a header row and rows of values.")
    # A title line has few non-empty cells, even if a spreadsheet has padded it with separators.
    index = next(i for i, count in enumerate(cell_counts) if count > 2 * max(cell_counts) / 3 or count > 8)
    return Header(separator, rows[index - 1][1] if index else 0, tuple(rows[index][0]), line_end, encoding)


@contextmanager
def translate_table_errors(name: str | Path, remedy: str = "Save or export it again.") -> Iterator[None]:
    """Convert I/O and polars errors in the block to an `InputError` that names the table."""
    import polars as pl

    try:
        yield
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).splitlines()[0]
        remedy = _ENCODING_REMEDY if "utf-8" in cause.lower() else remedy
        raise InputError(f"{name} cannot be read as a table: {cause}. {remedy}") from None


def read_sheets(path: str | Path) -> list[Sheet]:
    """Read a small table into memory: one sheet for a text file, or each visible sheet of a workbook."""
    path = Path(path)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        # openpyxl warns about styles and extensions that it would drop on saving.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return _read_workbook(path)
    with open_binary(path) as binary_file:
        if len(binary_file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise _build_size_error(path)
    if path.suffix.lower() == ".xml":
        return _read_xml_workbook(path)
    with _open_text(path, MAX_BYTES) as file:
        text = file.read()
        if sum(map(text.count, SEPARATORS + "\n")) > MAX_CELLS:
            raise _build_size_error(path)
        separator = _detect_separator(_read_first_lines(io.StringIO(text)))
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=False)
        return [Sheet("", [list(map(_normalize_text, row)) for row in reader], separator)]


@functools.lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Normalize a column name to lowercase letters and digits, without a ``Metadata_`` prefix."""
    return re.sub(r"^(image)?metadata", "", re.sub(r"[\W_]", "", name.casefold()))


def _normalize_text(cell: str) -> str:
    """Normalize whitespace and Unicode, so that strings that look equal compare equal."""
    return unicodedata.normalize("NFC", cell.strip()).replace("\N{NO-BREAK SPACE}", " ")


@contextmanager
def open_binary(path: Path) -> Iterator[BinaryIO]:
    """Open a file, gzipped or not, and convert the block's I/O and decoding errors to `InputError`."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or code page 1252. {_ENCODING_REMEDY}"
        ) from None
    except (OSError, EOFError, csv.Error, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read as a table: {cause}.") from None


@contextmanager
def _open_text(path: Path, sample_bytes: int) -> Iterator[TextIO]:
    """Open a text file in the encoding that chardet detects in its first `sample_bytes` bytes."""
    import chardet

    with open_binary(path) as file:
        encoding = chardet.detect(
            file.read(sample_bytes + 1),
            max_bytes=sample_bytes,
            include_encodings=_ENCODINGS,
            compat_names=False,
        )["encoding"]
        if encoding is None:
            raise UnicodeError
        file.seek(0)
        with io.TextIOWrapper(file, "utf-8-sig" if encoding in _UTF8_ENCODINGS else encoding) as text_file:
            yield text_file


def _read_first_lines(file: TextIO) -> list[str]:
    lines: list[str] = []
    remaining = _SAMPLE_CHARACTERS
    while len(lines) < _SAMPLE_LINES and (line := file.readline(remaining)):
        lines.append(line)
        remaining -= len(line)
    return lines


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that splits the most lines into equally many cells. More cells break a tie."""

    def score_separator(separator: str) -> tuple[int, int]:
        try:
            widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
        except csv.Error:  # An unsplit line exceeds the csv module's field size limit.
            return 0, 0
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return max(SEPARATORS, key=score_separator)


def _build_size_error(path: Path) -> InputError:
    return InputError(
        f"{path} is over the limit of {MAX_BYTES >> 20} MiB or {MAX_CELLS:,} cells. "
        "Split it by plate, or delete the cells outside the table."
    )


def _read_workbook(path: Path) -> list[Sheet]:
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.utils import range_boundaries

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise _build_size_error(path)
        reader = ExcelReader(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        reader.read()
        xml_paths = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
        sheets, cell_count = [], 0
        for sheet in reader.wb.worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()  # The stored dimensions may be wrong or very large.
            rows = []
            for row in sheet.iter_rows():
                if (cell_count := cell_count + len(row) + 1) > MAX_CELLS:
                    raise _build_size_error(path)
                rows.append([_format_cell(cell) for cell in row])
            # The streaming reader leaves merged cells empty, and does not list them.
            xml = reader.archive.read(xml_paths[sheet.title])
            for span in re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', xml):
                left, top, right, bottom = range_boundaries(span.decode())
                if (cell_count := cell_count + right * (bottom - top + 1)) > MAX_CELLS:
                    raise _build_size_error(path)
                _fill_merged_range(rows[top - 1 : bottom], left - 1, right)
            sheets.append(Sheet(sheet.title, rows))
        return sheets
    except InputError:
        raise
    except Exception as error:  # openpyxl propagates any exception from its parsers.
        raise InputError(f"{path} cannot be read as a workbook ({error}). Save it again as xlsx.") from error


def _read_xml_workbook(path: Path) -> list[Sheet]:
    """Read an Excel 2003 XML workbook, as a Tecan D300e writes it. Merged cells are not filled."""
    from xml.etree import ElementTree

    namespace = "{urn:schemas-microsoft-com:office:spreadsheet}"
    cell_count = 0

    def pad_to_index(items: list[Any], element: ElementTree.Element, blank: object, span: int = 0) -> None:
        nonlocal cell_count
        gap = max(int(element.get(f"{namespace}Index", 0)) - 1 - len(items), span, 0)
        if (cell_count := cell_count + gap + 1) > MAX_CELLS:
            raise _build_size_error(path)
        items.extend(itertools.repeat(blank, gap))

    sheets = []
    try:
        for worksheet in ElementTree.parse(path).iterfind(f"{namespace}Worksheet"):
            rows: list[list[str]] = []
            for row in worksheet.iter(f"{namespace}Row"):
                pad_to_index(rows, row, [])
                rows.append(cells := list[str]())
                span = 0
                for cell in row.iterfind(f"{namespace}Cell"):
                    pad_to_index(cells, cell, "", span)
                    texts = (text for data in cell.iterfind(f"{namespace}Data") for text in data.itertext())
                    cells.append(_normalize_text("".join(texts)))
                    span = int(cell.get(f"{namespace}MergeAcross", 0))
            if "Hidden" not in worksheet.findtext("{*}WorksheetOptions/{*}Visible", ""):
                sheets.append(Sheet(worksheet.get(f"{namespace}Name", ""), rows))
    except InputError:
        raise
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}). Save it as xlsx.") from None
    if not sheets:
        raise InputError(f"{path} is XML, but not an Excel workbook. Export the table as CSV or xlsx.")
    return sheets


def _fill_merged_range(rows: Iterable[list[str]], start: int, stop: int) -> None:
    value = None
    for row in rows:
        row.extend(itertools.repeat("", stop - len(row)))
        value = row[start] if value is None else value
        row[start:stop] = [value] * (stop - start)


def _format_cell(cell: ReadOnlyCell) -> str:
    value = cell.value
    if isinstance(value, float):
        value = f"{value:.15g}"  # Spreadsheets keep 15 significant digits.
    elif isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    elif isinstance(value, int) and re.fullmatch("0+", cell.number_format or ""):
        value = str(value).zfill(len(cell.number_format))  # Keep the leading zeros of a barcode.
    return "" if value is None else _normalize_text(str(value))
