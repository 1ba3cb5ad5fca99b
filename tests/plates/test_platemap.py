import csv

import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from platewise import InputError, read_platemap
from platewise.plates import find_unmatched_wells, format_well, join_platemap

EXPECTED_ROWS = [("A01", "DMSO", 0.0), ("B02", "Taxol é", 0.5)]


def write_platemap(directory, text, name="map.csv"):
    (directory / name).write_bytes(text.encode())
    return directory / name


@pytest.mark.parametrize(
    "text",
    [
        "Well,Compound,Dose\nA01,DMSO,0\nB02,Taxol é,0.5\n",
        "\ufeffMetadata_Well,Metadata_Compound,Metadata_Dose\r\nb2, Taxol e\u0301 ,0.50\r\nA1,DMSO,0.00",
        "well_position\tCompound\tDose\nr01c01\tDMSO\t0\nr02c02\tTaxol é\t5.0E-01\n",
        "Screen 7;;\n\nWell;Compound;Dose\nA01;DMSO;0\n;;\nB02;Taxol é;0,5\n",
        "Well,Compound,Dose\nA01,DMSO,0\n\nB02,Taxol é,0.5\n,,\nNotes:,,\n,Plated by JM,\n",
        "Compound,1,,2\nA,DMSO,,\nB,,,Taxol\N{NO-BREAK SPACE}é\n\nDose,1,,2\nA,0,,\nB,,,0.5\n",
        "Compound,1,2\nA,DMSO,\nB,,Taxol é\n\nDose,1,2\nA,0,\nB,,0.5\n",
        "Compound,,,,Dose,,\n,1,2,,,1,2\nA,DMSO,,,A,0,\nB,,Taxol é,,B,,.5\n",
    ],
)
def test_equivalent_file_formats_give_the_same_platemap(tmp_path, text):
    table = read_platemap(write_platemap(tmp_path, text))
    assert table.columns == ["Metadata_Well", "Metadata_Compound", "Metadata_Dose"]
    assert table.drop_nulls().rows() == EXPECTED_ROWS


def test_parses_wells_from_row_and_column(tmp_path):
    assert read_platemap(write_platemap(tmp_path, "Row,Column,Gene\nAF,48,a\n2,3,b\n"))[
        "Metadata_Well"
    ].to_list() == [
        "B03",
        "AF48",
    ]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("Tube", ["000123", "7"], ["000123", "7"]),
        ("Compound", ["1E4", "2"], ["1E4", "2"]),
        ("Compound", ["12345678901234567890", "2"], ["12345678901234567890", "2"]),
        ("Clone", ["1.1", "1.10"], ["1.1", "1.10"]),
        ("pert_id", ["12", "13"], ["12", "13"]),
        ("Dose", ["NaN", "1"], ["NaN", "1"]),
        ("Dose", ["1e-3", "0.111111111115384615"], [0.001, 0.111111111115384615]),
        ("Density", ["3000", ""], [3000, None]),
    ],
)
def test_infers_text_for_identifiers_and_numbers_for_quantities(tmp_path, name, cells, expected):
    table = read_platemap(write_platemap(tmp_path, f"Well,{name}\nA01,{cells[0]}\nA02,{cells[1]}\n"))
    assert repr(table[f"Metadata_{name}"].to_list()) == repr(expected)


@given(
    st.dictionaries(
        st.builds(format_well, st.integers(1, 32), st.integers(1, 48)),
        st.text('ab ,;|\t"\n=µ1', max_size=8).map(lambda text: f"x{text}x"),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
)
def test_round_trips_csv_writer_output(tmp_path_factory, wells, separator):
    path = tmp_path_factory.mktemp("map") / "map.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("Well", "Name"), *wells.items()])
    assert dict(read_platemap(path).rows()) == wells


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Well,Gene\nA1,a\nA01,b\n", "well A01 twice, in rows 2 and 3"),
        ("Well,Gene\nA1,a\nTotal,b\n", "row 3: 'Total' is not a well"),
        ("Well,Gene\nA1,a\n\nA0l,b\n", "row 4: 'A0l' is not a well"),
        ("Well,Gene\n,a\n", "row 2, has no well name"),
        ("Well,Gene\nA1,a,b\n", "row 2, has more cells"),
        ("Well,Gene,Gene\nA1,a,b\n", "two columns named 'Gene'"),
        ("Well;Cells\nA1;1.000\n", "thousands or decimals"),
        ("Well,Gene\n", "no wells"),
        ("", "contains no plate map"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"map\.csv.*{message}"):
        read_platemap(write_platemap(tmp_path, text))


def test_reads_barcode_table(tmp_path):
    write_platemap(tmp_path, "Well,Gene\nA1,a\n", "one.csv")
    write_platemap(tmp_path, "Well\tGene\nA1\tb\n", "two.txt")
    path = write_platemap(tmp_path, "Assay_Plate_Barcode,Plate_Map_Name\n000123,one\n1E4,two\n")
    assert read_platemap(path).rows() == [("000123", "A01", "one", "a"), ("1E4", "A01", "two", "b")]
    assert read_platemap(path, plate="1E4").rows() == [("A01", "two", "b")]
    with pytest.raises(InputError, match="does not list the plate '123'; it lists 000123, 1E4"):
        read_platemap(path, plate="123")


def test_selects_one_plate_from_a_long_table(tmp_path):
    assert read_platemap(
        write_platemap(tmp_path, "Plate,Well,Gene\n01,A1,a\n02,A1,b\n"), plate="02"
    ).rows() == [("A01", "b")]


def test_join_keeps_all_rows_and_reports_unmatched_wells(tmp_path):
    platemap = read_platemap(write_platemap(tmp_path, "Well,Gene,CellCount\nA1,a,5\nC3,c,6\n"))
    joined = join_platemap(pl.DataFrame({"Metadata_Well": ["B02", "A01"]}), platemap)
    assert joined.columns[1:] == ["Metadata_Gene", "Metadata_PlateMap_CellCount", "Metadata_InPlateMap"]
    assert joined.rows() == [("B02", None, None, False), ("A01", "a", 5, True)]
    assert find_unmatched_wells(["B02", "A01"], platemap) == (["B02"], ["C03"])


@pytest.mark.parametrize(("dataset", "plate"), [("cpjump1_recipe", "BR00117015"), ("lincs", "SQ00015211")])
def test_real_barcode_tables_match_polars(shared, dataset, plate):
    (file,) = (shared / "platemaps" / dataset / "platemap").iterdir()
    expected = pl.read_csv(file, separator="\t", infer_schema_length=None).drop("well_position")
    table = read_platemap(shared / "platemaps" / dataset / "barcode_platemap.csv", plate=plate)
    assert table.select(f"Metadata_{name}" for name in expected.columns).rows() == expected.rows()


def test_reads_one_grid_per_worksheet(tmp_path):
    workbook = openpyxl.Workbook()
    for name, first, second in (("Compound", "DMSO", "Taxol é"), ("Dose", 0, 0.5)):
        sheet = workbook.create_sheet(name)
        for row in ([None, 1, 2], ["A", first, None], ["B", None, second]):
            sheet.append(row)
    workbook.save(tmp_path / "map.xlsx")
    table = read_platemap(tmp_path / "map.xlsx")
    assert table.columns == ["Metadata_Well", "Metadata_Compound", "Metadata_Dose"]
    assert table.drop_nulls().rows() == EXPECTED_ROWS


def test_real_grid_workbook_matches_openpyxl(shared):
    path = shared / "platemaps/space_grid_xlsx/platemap.xlsx"
    table = read_platemap(path)
    for sheet in openpyxl.load_workbook(path).worksheets[:4]:  # the fifth is blank
        cells = [cell for row in sheet.iter_rows(2, 17, 2, 25, values_only=True) for cell in row]
        assert table[f"Metadata_{sheet.title}"].to_list() == [
            cell.strip() if isinstance(cell, str) else cell for cell in cells
        ]
