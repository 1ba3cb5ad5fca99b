"""Which acquisitions and wells of an output directory are read, and the messages about the others."""

import json

import polars as pl
import pytest

from platewise.profiles import read_profiles
from platewise.results.records import RunRecord

PLATE = "Metadata_Plate"


def write_results(directory, plate, states=None, **origin):
    states = states or {"A01": "done"}
    wells = [well for well, state in states.items() if state != "pending"]
    (directory / plate).mkdir()
    table = pl.DataFrame({PLATE: plate, "Metadata_Well": wells, "Area": 1.0})
    table.write_parquet(directory / plate / "wells.parquet")
    description = {"id": plate} | ({"origin": origin} if origin else {})
    record = {"format_version": 1, "plate": description, "identity": {"scale": 4095}, "wells": states}
    defaults = dict.fromkeys(RunRecord.__required_keys__)
    (directory / plate / "run.json").write_text(json.dumps(defaults | record))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"number": "2", "time": "2024-01-01T00:00:00+00:00"}),  # 0.2.0 recorded no origin
        ({"barcode": "B", "number": "9"}, {"number": "10"}),
        (
            {"barcode": "B", "number": "3", "time": "2024-01-01T00:00:00+00:00"},
            {"number": "2", "time": "2024-01-02T00:00:00+00:00"},
        ),
    ],
)
def test_reads_latest_acquisition_unless_another_is_named(tmp_path, first, second):
    write_results(tmp_path, "B", {"A01": "done", "A02": "done"}, **first)
    write_results(tmp_path, "B_2", barcode="B", **second)
    write_results(tmp_path, "C", number="1")

    def read_plates(*sources):
        return read_profiles(sources).metadata[PLATE].unique().sort().to_list()

    (note,) = read_profiles(tmp_path).notes
    assert "B_2 is used, the latest, and B is skipped, with the only results of A02" in note
    assert read_plates(tmp_path) == ["B_2", "C"]
    assert read_plates(tmp_path, tmp_path / "B") == ["B", "C"]
    assert read_plates(tmp_path / "B", tmp_path / "B_2/wells.parquet") == ["B", "B_2"]


def test_later_acquisition_has_plate_map_of_its_barcode(tmp_path):
    write_results(tmp_path, "B_Measurement2", barcode="B", number="2")
    (tmp_path / "map.csv").write_text("Plate,Well,Compound\nB,A01,x\nC,A01,y\n")
    metadata = read_profiles(tmp_path, platemap=tmp_path / "map.csv").metadata
    assert metadata[PLATE, "Metadata_Compound"].rows() == [("B_Measurement2", "x")]


def test_reports_outdated_wells_but_not_wells_without_source(tmp_path):
    write_results(tmp_path, "B", {"A01": "without source", "A02": "outdated", "A03": "pending"})
    profiles = read_profiles(tmp_path)
    assert profiles.metadata["Metadata_Well"].to_list() == ["A01", "A02"]
    assert profiles.notes == (
        "Wells of B that are not measured yet: A03.",
        "Wells of B whose images changed after they were measured (run the plate again): A02.",
    )
