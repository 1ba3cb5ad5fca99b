import pytest
from hypothesis import given
from hypothesis import strategies as st

from platewise import InputError
from platewise.plates import format_well, get_well_position, parse_well


@pytest.mark.parametrize("text", ["A1", "A01", "a01", "r01c01", "R1C1", "A/1", "r01/c01", " A - 1 ", "A001"])
def test_parses_all_well_name_forms(text):
    assert parse_well(text) == "A01"


def test_parses_and_sorts_two_letter_rows():
    assert [parse_well(text) for text in ("aa1", "r32c48", "Z9")] == ["AA01", "AF48", "Z09"]
    assert sorted(["AA01", "B01", "A10", "A2"], key=get_well_position) == ["A2", "A10", "B01", "AA01"]


@pytest.mark.parametrize("text", ["", "A", "1", "A0", "1A", "A100", "ZZ1", "r00c01", "A01_s1", "A\uff11"])
def test_rejects_invalid_well_name(text):
    with pytest.raises(InputError, match="not a well"):
        parse_well(text)


@given(st.integers(1, 64), st.integers(1, 99))
def test_well_name_and_position_round_trip(row, column):
    assert (
        get_well_position(format_well(row, column))
        == get_well_position(f"r{row:02}c{column:02}")
        == (row, column)
    )
