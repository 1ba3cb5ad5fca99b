import datetime
import gzip

import openpyxl
import pytest

from platewise import InputError
from platewise._utils import tables
from platewise._utils.tables import Header, find_header, normalize_column_name, read_sheets


@pytest.mark.parametrize(
    ("text", "separator", "skip_lines"),
    [
        ("a,b,c\n1,2,3\n", ",", 0),
        ("\ufeffa\tb\tc\r\n1,5\t2\t3\r\n", "\t", 0),
        ("Title, with a comma;;\n\na; b ;c\n1,5;2,5;3\n4;5;6\n", ";", 2),
        ('"a"|"b"|"c"\n"x,y"|2|3\n', "|", 0),
    ],
)
@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz"])
def test_detects_separator_and_header(tmp_path, name, text, separator, skip_lines):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    assert find_header(tmp_path / name) == Header(separator, skip_lines, ("a", "b", "c"))
    assert read_sheets(tmp_path / name)[0].rows[skip_lines] == ["a", "b", "c"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz"])
def test_decodes_short_files_with_few_non_ascii_characters(tmp_path, name, encoding):
    path = tmp_path / name
    for value in ("µ", "é", "°", "ü", "5 µM", "37 °C", "Müller", "Größe", "É", "±½", "€", "“a”", "µg/mL é"):
        for rows in ([["Well", "Name"], ["A01", value]], [["Well", value], ["A01", "x"]]):
            for ending in ("", "\r\n"):
                data = ("\r\n".join(map(",".join, rows)) + ending).encode(encoding)
                path.write_bytes(gzip.compress(data) if name.endswith("gz") else data)
                assert read_sheets(path)[0].rows == rows
                header = find_header(path)
                assert [header.names, *header.scan_rows(path, ["a", "b"]).collect().rows()] == list(
                    map(tuple, rows)
                )


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_non_ascii_character_after_the_sample(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(tables, "_SAMPLE_BYTES", 1000)
    path = tmp_path / "table.csv"
    path.write_bytes(("a,b\n" * 60_000 + "a,5 µM\n").encode(encoding))
    assert read_sheets(path)[0].rows[-1] == ["a", "5 µM"]
    table = find_header(path).scan_rows(path, ["a", "b"])
    if encoding == "utf-8":
        assert table.collect().row(-1) == ("a", "5 µM")
    else:
        with pytest.raises(InputError, match="Save it as CSV UTF-8"), tables.translate_table_errors(path):
            table.collect()


def test_sample_may_end_inside_a_utf8_character(tmp_path, monkeypatch):
    path = tmp_path / "table.csv"
    path.write_bytes("a,b\nx,β€\nx,y\n".encode())
    for sample_bytes in range(5, 14):
        monkeypatch.setattr(tables, "_SAMPLE_BYTES", sample_bytes)
        assert find_header(path).encoding == "utf-8"


def test_reads_workbook_cells_as_displayed(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append([123, 0.1 + 0.2, datetime.datetime(2024, 3, 1), " merged "])
    workbook.active["A1"].number_format = "000000"
    workbook.active.merge_cells("D1:E1")
    workbook.create_sheet("old").sheet_state = "hidden"
    workbook.save(tmp_path / "table.xlsx")
    (sheet,) = read_sheets(tmp_path / "table.xlsx")
    assert sheet.rows == [["000123", "0.3", "2024-03-01", "merged", "merged"]]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("table.csv", bytes(range(256)), "not text in UTF-8"),
        ("table.csv", "a,b\n".encode("utf-16")[:-1], "not text in UTF-8"),
        ("table.csv.gz", gzip.compress(b"a,b\n")[:10] + b"\xff" * 20, "cannot be read"),
        ("table.csv.gz", b"a,b\n", "cannot be read"),
        ("table.xlsx", b"a,b\n", "cannot be read as a workbook"),
        ("absent.csv", None, "No such file"),
    ],
)
def test_read_error_names_file_and_cause(tmp_path, name, data, message):
    if data:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_sheets(tmp_path / name)


def test_normalizes_column_names():
    assert {
        normalize_column_name(name) for name in ("Well ID", "Metadata_well_id", "Image_Metadata_WellID")
    } == {"wellid"}


def test_reads_excel_xml_workbook(tmp_path):
    namespace = "urn:schemas-microsoft-com:office:spreadsheet"
    text = (
        f'<Workbook xmlns="{namespace}" xmlns:ss="{namespace}"><Worksheet ss:Name="Tabular"><Table>'
        '<Row ss:Index="2"><Cell ss:MergeAcross="1"><Data>a&#10;b</Data></Cell><Cell><Data>µ</Data></Cell>'
        '<Cell ss:Index="5"><Data>1</Data></Cell></Row></Table></Worksheet></Workbook>'
    )
    path = tmp_path / "table.xml"
    path.write_bytes(text.encode())
    assert read_sheets(path) == [tables.Sheet("Tabular", [[], ["a\nb", "", "µ", "", "1"]])]
    for invalid, message in {text.replace('"5"', '"99999999"'): "limit", "<a/>": "not an Excel"}.items():
        path.write_bytes(invalid.encode())
        with pytest.raises(InputError, match=message):
            read_sheets(path)
