import json

import pytest

from platewise import InputError, read_platemap
from platewise.plates import read_platemaps
from platewise.plates.maps.barcodes import read_barcode_rows
from platewise.plates.maps.description import describe_platemap


@pytest.mark.parametrize("destination", ["Destination Well", "dest_well", "DstWell", "Destination Well ID"])
@pytest.mark.parametrize("source", ["Well", "Well Position"])
def test_destination_well_is_preferred_to_the_source_well(write_map, source, destination):
    path = write_map(f"Plate,{source},Compound,{destination}\nLibrary1,A3,a,C5\nLibrary2,A3,b,B2\n")
    table = read_platemap(path, plate="assay")
    assert table.columns[:3] == ["Metadata_Well", "Metadata_Source Plate", f"Metadata_Source {source}"]
    assert table.rows() == [("B02", "Library2", "A3", "b"), ("C05", "Library1", "A3", "a")]


def test_destination_row_and_column_are_preferred_to_the_source_well(write_map):
    table = read_platemap(write_map("Well,Destination Row,Destination Column,Compound\nA1,3,5,a\n"))
    assert table.select("Metadata_Well", "Metadata_Compound").rows() == [("C05", "a")]


@pytest.mark.parametrize(
    "header", ["Well,Target Well,Note", "Well,Destination Well,Source Well", "Assay Well,Dest Well,Note"]
)
def test_ambiguous_well_columns_require_the_option(write_map, header):
    path = write_map(f"{header}\nA1,B2,C3\n")
    first, second, _ = header.split(",")
    with pytest.raises(InputError, match=f"'{first}' and in '{second}'.*--well-column NAME"):
        read_platemap(path)
    assert read_platemap(path, well_column=first)["Metadata_Well"].to_list() == ["A01"]
    assert read_platemap(path, well_column=second.lower())["Metadata_Well"].to_list() == ["B02"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Well,Destination Well\nA1,A01\n", {"Well": "A01", "Destination Well": "A01"}),
        ("Well,Destination Well\nA1,\n", {"Well": "A01", "Destination Well": None}),
        ("Position,Destination Well\nC3,A1\n", {"Well": "A01", "Position": "C3"}),
        ("Dest Well,Destination Plate Name\nA1,D[1]\n", {"Well": "A01", "Destination Plate Name": "D[1]"}),
        ("Plate,Dest Well,Volume\nP,A1,0\n", {"Plate": "P", "Well": "A01", "Volume": 0}),
    ],
)
def test_tables_that_0_2_0_read_correctly_are_unchanged(write_map, text, expected):
    table = read_platemap(write_map(text))
    assert list(table.row(0, named=True).items()) == [(f"Metadata_{k}", v) for k, v in expected.items()]


def test_well_numbers_do_not_hide_well_names(write_map):
    assert read_platemap(write_map("Well,Well Position\n14,B2\n")).rows() == [("B02", "14")]


def test_well_column_option_applies_to_the_maps_of_a_barcode_table(write_map):
    path = write_map("Plate,Assay,Pos\nP1,x,B2\n", "one.csv")
    assert read_barcode_rows(path, well_column="Pos") == {}
    with pytest.raises(InputError, match=r"no column 'Po'\. Well names are in .*'Pos'"):
        read_platemap(path, well_column="Po")
    barcodes = write_map("Barcode,Plate Map\nP1,one\n")
    assert read_platemaps(barcodes, ["P1"], well_column="Pos")["P1"].rows() == [("B02", "one", "x")]


def test_real_table_with_a_nonstandard_well_header(shared):
    path, name = shared / "bbbc022/20585_AE.csv", "Image_Metadata_CPD_WELL_POSITION"
    with pytest.raises(InputError, match=f"'{name}'.*--well-column NAME"):
        read_platemap(path)
    table = read_platemap(path, plate="20585", well_column="CPD_WELL_POSITION")
    compounds = dict(table.select("Metadata_Well", "^.*COMPOUND_NAME$").rows())
    assert compounds == {"A13": None, "C13": "cycloheximide", "D19": "Paclitaxel"}


def test_description_lists_what_was_read_and_ignored(write_map):
    rows = [["Screen 7"], ["Plate", "Well", "Dose"], ["P2", "B2", 1, "x"], ["P1", "A10", 1], [], ["By JM"]]
    description = describe_platemap(write_map({"Map": rows, "Notes": [["Thawed"]]}, "map.xlsx"))
    assert json.loads(json.dumps(description)) == {
        "layout": "long table",
        "well_column": "Well",
        "plates": ["P1", "P2"],
        "wells": ["A10", "B02"],
        "columns": {"Metadata_Dose": [1]},
        "ignored": ["rows 1, 6 of sheet 'Map'", "the columns without a header: 4", "sheet 'Notes'"],
    }
