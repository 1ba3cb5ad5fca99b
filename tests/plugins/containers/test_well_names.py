import pytest

from platewise.plates import format_well
from platewise_plugins.containers.well_names import parse_well_names


@pytest.mark.parametrize(
    "expected",
    [
        {"WellP01_ChannelDAPI_Seq0000": "P01", "Plate000_Well_b3": "B03", "WellAF48": "AF48"},
        {"PointP1_0003_ChannelC1_Seq0003": "P01"},
        {"P1-Site_0": "P01"},
        {"B03": "B03"},
        {"C1": "C01", "C2": "C02"},
        {"M7_0000": "M07", "M7#2": "M07"},
        {"Screen_B03": "B03"},
        {"Screen_C3": "C03", "Screen_D3": "D03"},
        {"Screen_A01": "A01", "Screen_P01": "P01"},
        {"P1_C03_D7": "C03", "P1_E04_D7": "E04"},
        {"B03_DMSO_s1": "B03", "K04_drug_s2": "K04"},
        {f"x_{row}1": format_well(row, 1) for row in ("A", "B", "C", "D", "Q", "R", "S", "AF")},
    ],
)
def test_accepts_certain_wells(expected):
    assert parse_well_names(expected) == expected


@pytest.mark.parametrize(
    "names",
    [
        ["Screen_P1"],
        ["Screen_P01", "Screen_P02"],
        ["P1", "P2", "P3"],
        ["S1", "S2", "T1", "R1"],
        ["Neurons_D7", "Neurons_D14"],
        ["Screen_P1", "Control_C1", "Screen_T1"],
        ["Batch_B1", "Batch_B2"],
        ["HeLa_N2_R1"],
        ["A549", "XY01", "#1", "Pos0", "", "A0", "WellB3_WellC4"],
        ["B03_vs_G04"],
    ],
)
def test_rejects_counters_and_ambiguous_names(names):
    assert parse_well_names(names) == {}
