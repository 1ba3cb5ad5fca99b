import pytest

from platewise import InputError, read_platemap
from platewise.plates.maps.description import describe_platemap

HEADER = "Source Well,Destination Plate Barcode,Destination Well,Sample Name,Transfer Volume,Actual Volume"
HEADER += ",Fluid Type,Transfer Status\n"
FAULT = "MM0202007: Problem calc. well fluid volume"


def format_report(details, exceptions=()):
    def format_section(name, transfers):
        lines = (
            f"{source},D1,{well},{sample},{requested},{actual},DMSO,{status}\n"
            for source, well, sample, requested, actual, status in transfers
        )
        return f"[{name}]\n{HEADER}{''.join(lines)}\n" if transfers else ""

    sections = format_section("EXCEPTIONS", exceptions) + format_section("DETAILS", details)
    return f"Run ID,7\nUser Name,jm\n\n{sections}Instrument Name,E5\nInstrument Model,Echo 555\n"


def select_rows(table, *names):
    return table.select(f"Metadata_{name}" for name in ("Well", *names)).rows()


def test_echo_report_omits_wells_whose_transfer_failed(write_map, caplog):
    exceptions = [
        ("A2", "B2", "Failed", 25, 0, FAULT),
        ("A3", "B3", "Retried", 25, 0, FAULT),
        ("A4", "B4", "Partial", 25, 10, FAULT),
        ("P1", "B5", "DMSO", 25, 0, FAULT),
        ("A7", "B7", "Listed twice", 25, "", ""),
    ]
    details = [
        ("A1", "B1", "Alpha", 25, "", ""),
        ("P1", "B2", "DMSO", 25, 25, ""),
        ("A3", "B3", "Retried", 25, 25, "OK"),
        ("A1", "B4", "Alpha", 25, 25, ""),
        ("A1", "B5", "Alpha", 25, 25, ""),
        ("A6", "B6", "Empty", 25, 0, ""),
        exceptions[-1],
    ]
    path = write_map(format_report(details, exceptions))
    assert select_rows(read_platemap(path, plate="D1"), "Sample Name", "Transfer Volume") == [
        ("B01", "Alpha", 25),
        ("B03", "Retried", 25),
        ("B05", "Alpha", 25),
    ]
    assert "7 failed transfers" in caplog.text
    description = describe_platemap(path)
    assert (description["layout"], description["well_column"]) == ("Echo report", "Destination Well")
    assert description["ignored"][-1].endswith("D1 B02, D1 B04, D1 B07, D1 B06")


@pytest.mark.parametrize("backfill", ["DMSO", "100% dmso", "DMSO backfill", "Back-fill", "N/A", ""])
def test_backfills_add_only_volume(write_map, backfill):
    transfers = [("P1", "B1", backfill, 7.5), ("A1", "B1", "Alpha", 2.5), ("A2", "B1", "Alpha", 5)]
    transfers += [("O1", "B2", "DMSO", 15)]
    table = read_platemap(write_map(format_report([(*row, row[-1], "") for row in transfers])))
    assert select_rows(table, "Sample Name", "Source Well", "Actual Volume", "Backfill Volume") == [
        ("B01", "Alpha", "A1 + A2", 7.5, 7.5),
        ("B02", "DMSO", "O1", 15, None),
    ]


def test_backfill_does_not_make_an_unnamed_compound_a_control(write_map):
    table = read_platemap(write_map("Source Well,Dest Well,Compound,Volume\nA1,B1,,5\nP1,B1,DMSO,5\n"))
    assert select_rows(table, "Compound", "Source Well") == [("B01", None, "A1")]


def test_combinations_do_not_depend_on_the_transfer_order(write_map):
    text = "Dest Well,Compound,Dose,Cell,Volume\nA1,b,1,U,5\nA1,a,2,U,5\nA2,a,2,U,5\nA2,b,1,U,5\n"
    rows = read_platemap(write_map(text)).drop("Metadata_Well").rows()
    assert rows == [("a + b", "2 + 1", "U", "5 + 5")] * 2


@pytest.mark.parametrize("header", ["Destination Plate Name", "Dest Plate", "Destination Barcode"])
def test_destination_plates_are_kept_apart(write_map, header):
    text = f"Source Well,{header},Destination Plate Barcode,Destination Well\nA1,D1,,B2\nA2,D2,,B3\n"
    assert select_rows(read_platemap(write_map(text), plate="D2"), "Source Well") == [("B03", "A2")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Dest Well,Volume,Cell Plate\nA1,5,x\nA1,5,y\n", "rows 2 and 3.*differ in 'Cell Plate'"),
        ("Dest Well,Compound\nA1,a\nA1,b\n", "well A01 twice"),
        ("Dest Well,Transfer Status\nA1,Failed\n", "no well whose transfer succeeded"),
        ("Dest Well,Volume\nA1,5\n\nB0l,5\n", "'B0l' is not a well"),
        ("[EXCEPTIONS]\nx,y,z\n[DETAILS]\nDest Well,Volume\nA1,5\n", "row 2, is not a header"),
        ("Dest Well,Volume\nA1,5\n[DETAILS]\nDest Well,Volume\nA2,5\n", "outside the sections"),
        ("Source Well,Volume\nA1,5\n", "--well-column NAME"),
    ],
)
def test_uncertain_transfers_are_refused(write_map, text, message):
    with pytest.raises(InputError, match=rf"map\.csv.*{message}"):
        read_platemap(write_map(text))


TABULAR = [
    ["Plate ID", "Plate", "Dispensed\nwell", "Non-random\nwell", "Well contents", "Conc. (µM)\nBeta",
     "Alpha\nconc. (µM)", "Volume (nL)\nBeta", "Volume (nL)\nDMSO normalization", "Total well volume (nL)"],
    ["", 1, "B02", "A01", "Alpha", "", 10, "", 5, 50000],
    ["", 1, "B03", "A02", "2 fluids", 1, 2.5, 5, 5, 50000],
    ["", 1, "C02", "A03", "", "", "", "", 10, 50000],
]  # fmt: skip
DETAIL = [
    ["Plate", "Dispensed\nwell", "Fluid name", "Dispensed concentration", "Units",
     "Dispensed volume", "Units"],
    [1, "B02", "Alpha", 4, "µM", 2, "nL"],
    [1, "B02", "Alpha", 6, "µM", 3, "nL"],
    [1, "B02", "DMSO normalization", "", "", 5, "nL"],
    [2, "B02", "DMSO normalization", "", "", 10, "nL"],
]  # fmt: skip
REPORT = {
    "Summary": [["Protocol", "x.tdd"], ["User", "jm"]],
    "Plates": [["Plate", "Plate name", "Rows", "Columns"], [1, "", 8, 12]],
    "Tabular": TABULAR,
    "Tabular detail": DETAIL,
    "1 Dispensed conc.": [["µM", 1, 2, 3], ["A"], ["B", "", 10, 2]],
    "Events": [["Started", "10:00"]],
}


@pytest.mark.parametrize("name", ["report.xlsx", "report.xml", "report.csv"])
def test_d300e_report_is_read_from_its_tabular_tab(write_map, name):
    stacked = [row for title, rows in REPORT.items() for row in ([title], *rows, [])]
    table = read_platemap(write_map(stacked if name.endswith("csv") else REPORT, name), plate="any")
    assert select_rows(table, "Alpha conc. (µM)", "Compound", "Dose") == [
        ("B02", 10, "Alpha", "10"),
        ("B03", 2.5, "Alpha + Beta", "2.5 + 1"),
        ("C02", None, "DMSO", "0"),
    ]


def test_unknown_fluid_headers_do_not_make_every_well_a_control(write_map):
    table = read_platemap(write_map("Dispensed well,Alpha,Volume (nL) DMSO normalization\nA1,10,5\n"))
    assert "Metadata_Compound" not in table.columns


def test_d300e_detail_is_merged_by_plate_and_well(write_map):
    table = read_platemap(write_map(DETAIL, "report.xlsx"))
    assert select_rows(table, "Plate", "Fluid name", "Dispensed concentration", "Dispensed volume Units") == [
        ("B02", "1", "Alpha", 10, "nL"),
        ("B02", "2", "DMSO normalization", None, "nL"),
    ]


def test_pasted_d300e_tab_does_not_replace_a_plate_map(write_map):
    for rows in ([["Well", "Gene"], ["A1", "a"]], [["", 1, 2], ["A", "a"]]):
        table = read_platemap(write_map({"Gene": rows, "Tabular": TABULAR}, "map.xlsx"))
        assert table.drop_nulls().rows() == [("A01", "a")]
