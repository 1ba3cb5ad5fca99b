from string import ascii_uppercase

import pytest

from platewise import InputError, read_platemap
from platewise.plates import format_well
from platewise.plates.maps.description import describe_platemap


def build_grid(labels, column_count, title="", prefix="v"):
    columns = range(1, column_count + 1)
    rows = (
        [label, *(f"{prefix}{row}x{column}" for column in columns)] for row, label in enumerate(labels, 1)
    )
    return [[title, *columns], *rows]


def build_expected_rows(row_count, column_count):
    return [
        (format_well(row, column), f"v{row}x{column}")
        for row in range(1, row_count + 1)
        for column in range(1, column_count + 1)
    ]


@pytest.mark.parametrize(
    "labels",
    [
        [first + second for first in "ABCDEFGH" for second in "abcd"],
        [first + second for first in ascii_uppercase[:16] for second in "ab"],
        [*ascii_uppercase, *"abcdef"],
        [*ascii_uppercase, "AA", "BB", "CC", "DD", "EE", "FF"],
        [*ascii_uppercase, "AA", "AB", "AC", "AD", "AE", "AF"],
        [f"Row {row}" for row in range(1, 33)],
        [f"{row:02}" for row in range(1, 33)],
    ],
)
def test_reads_every_row_of_a_1536_well_grid(write_map, labels):
    assert read_platemap(write_map(build_grid(labels, 48))).rows() == build_expected_rows(32, 48)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["Aa", "Ab", "Ac", "Ad"], "row 2, starts a grid with unknown row labels: Aa"),
        (["AA", "AB", "AC", "AD", "BA", "BB", "BC", "BD", "CA"], "unknown row labels"),
        ([*ascii_uppercase, "A2", "B2"], "row 28, continues a grid, but 'A2'"),
        (["A", "B", "Row three", "D"], "row 4, continues a grid"),
        (["A", "B", ""], "row 4, continues a grid"),
        (["I", "II", "III"], "row 3, continues a grid"),
        ([0, 1, 2], "unknown row labels: 0, 1, 2"),
        ([1, 2, 2], "row 4, repeats the well B01"),
    ],
)
def test_grid_is_never_read_in_part(write_map, labels, message):
    with pytest.raises(InputError, match=message):
        read_platemap(write_map(build_grid(labels, 12)))


def test_mistyped_column_number_is_refused(write_map):
    with pytest.raises(InputError, match="row 1, has 'E' in place of 3"):
        read_platemap(write_map(",1,2,E,4\nA,a,b,c,d\n"))


def test_summary_rows_and_other_tables_are_ignored(write_map):
    rows = [*build_grid("AB", 4), ["Mean", 5, 3, 2, 2], [], ["Step", 1, 2], [1, "x", "y"], [2, "x", "y"]]
    assert read_platemap(write_map(rows)).rows() == build_expected_rows(2, 4)
    assert describe_platemap(write_map(rows))["ignored"] == ["rows 4, 6-8"]


@pytest.mark.parametrize(
    "plates", [("Plate 1", "Plate 2"), ("BR00117015", "BR00117016"), ("P1", "P2"), ("run3a", "x4")]
)
@pytest.mark.parametrize("arrangement", ["sheet", "sheet with two grids", "title", "long table"])
def test_sheets_and_titles_may_name_plates(write_map, plates, arrangement):
    def build_rows(plate):
        if arrangement == "long table":
            return [["Well", "Gene"], ["A1", f"{plate}1x1"]]
        rows = build_grid("AB", 2, plate if arrangement == "title" else "Gene", plate)
        return rows + (build_grid("AB", 2, "Dose") if arrangement == "sheet with two grids" else [])

    sheets = {plate: build_rows(plate) for plate in plates}
    if arrangement == "title":
        sheets = {"Gene": [row for rows in sheets.values() for row in rows]}
    table = read_platemap(write_map(sheets, "map.xlsx"), plate=plates[1])
    assert table["Metadata_Gene"][0] == f"{plates[1]}1x1"


@pytest.mark.parametrize("names", [("p53", "p21"), ("Drug 1", "Drug 2"), ("SB431542", "SB203580")])
def test_other_sheet_names_are_columns(write_map, names):
    sheets = {name: [["PLATE0001", 1, 2], [1, 0.5, 2], [2, 3, 4]] for name in names}
    table = read_platemap(write_map(sheets, "map.xlsx"), plate="PLATE0001")
    assert table.columns[1:] == [f"Metadata_{name}" for name in names]


def test_unlabeled_grid_keeps_its_empty_edges(write_map):
    rows = [["x" if 4 <= row < 12 and 6 <= column < 18 else "" for column in range(24)] for row in range(16)]
    wells = read_platemap(write_map(rows)).drop_nulls()["Metadata_Well"]
    assert (len(wells), wells[0], wells[-1]) == (96, "E07", "L18")
    with pytest.raises(InputError, match="start in the first column"):
        read_platemap(write_map(rows, "map.xlsx"))


@pytest.mark.parametrize(
    "rows",
    [
        [["x"] * 12] * 7,
        [["x"] * 6] * 4,
        [[f"Name{index}" for index in range(12)], *[[1.5, *"abcdefghijk"]] * 7],
        [[f"Name{index}" for index in range(12)], *[["A01", *"abcdefghijk"]] * 7],
        [range(1, 13), *[["x"] * 12] * 7],
        [[letter, *["x"] * 11] for letter in "ABCDEFGH"],
        [["", *range(12)], *([row, *["x"] * 12] for row in range(8))],
        [["Title", *[""] * 11], *[["x"] * 12] * 7],
    ],
)
def test_other_tables_are_not_unlabeled_grids(write_map, rows):
    with pytest.raises(InputError, match="--well-column NAME"):
        read_platemap(write_map(rows))
