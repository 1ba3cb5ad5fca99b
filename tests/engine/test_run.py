import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from platewise import InputError, PlateResults, SettingError, status
from platewise.plates import PlateWriter, open_plate


def test_well_profile_is_the_median_of_interior_cells_in_unflagged_sites(workspace):
    plate = workspace.write_plate(sites=3, faults={("A01", 2): "blur"})
    before = {path: path.stat().st_mtime_ns for path in plate.path.rglob("*")}
    summary = workspace.run_plates(plate)
    assert summary.complete
    assert before == {path: path.stat().st_mtime_ns for path in plate.path.rglob("*")}

    inner = [
        workspace.simulate_images("A01", site)["ER"][8:-8, 8:-8].reshape(4, 8, 4, 8).mean(axis=(1, 3))
        for site in (1, 3)
    ]
    expected = np.concatenate([tiles[tiles > 1000] for tiles in inner]) / 65535
    results = PlateResults(workspace.out / "plate")
    well = results.wells().row(0, named=True)
    assert well["Cells_Mean_ER"] == pytest.approx(np.median(expected), rel=1e-6)
    assert (well["Metadata_Plate"], well["Metadata_Well"], well["Metadata_CellCount"]) == (
        "plate",
        "A01",
        len(expected),
    )
    assert (well["Metadata_SiteCount"], well["Metadata_UsableSiteCount"], well["Metadata_UsableArea"]) == (
        3,
        2,
        2 * 48 * 48,
    )
    assert "Cells_Location_Center_X" not in well

    cells, flagged = results.cells("a1"), results.sites().row(1, named=True)
    assert well["Metadata_TotalCellCount"] == len(cells.filter(pl.col("Metadata_Site") != 2))
    assert cells["Metadata_QC_Used"].sum() == len(expected) < len(cells)
    assert cells.filter(pl.col("Cells_Location_Center_X") < 8)["Metadata_QC_Border"].all()
    assert (flagged["Metadata_QC_Flags"], flagged["Metadata_QC_Used"], flagged["Metadata_QC_FaultCode"]) == (
        "blurred DNA",
        False,
        5,
    )
    assert flagged["Cells_Mean_ER"] is not None
    ids = cells.filter(Metadata_Site=3)["Metadata_ObjectNumber"].to_list()
    assert np.unique(results.labels("A01", 3)["Cells"]).tolist() == [0, *ids]
    np.testing.assert_equal(results.images("A01", 3), workspace.simulate_images("A01", 3))


def test_values_do_not_depend_on_workers_channel_order_or_well_selection(workspace):
    plate = workspace.write_plate()
    workspace.run_plates(plate)
    workspace.run_plates(
        workspace.write_plate("other/plate", channels=("ER", "DNA")),
        out=workspace.directory / "two",
        workers=2,
    )
    workspace.assert_same_results(workspace.out, workspace.directory / "two")
    summary = workspace.run_plates(plate, out=workspace.directory / "some", wells=["b1"])
    assert summary.complete
    assert summary.plates["plate"]["state"] == "partial"
    assert_frame_equal(
        PlateResults(workspace.directory / "some/plate").wells(),
        PlateResults(workspace.out / "plate").wells()[2:],
    )


def test_zero_cells_is_distinguished_from_missing_data(workspace, in_process):
    plate = workspace.write_plate(wells=("A01", "A02", "A03", "A04"), sites=1)
    workspace.write_site(plate, "A01", 1, max_value=0)
    plate.write_plane("A02", 1, np.zeros((48, 48), np.uint16), channel=1)
    Path(plate.get_image_directory("A03", 1), "0/0/0/0/0/0").unlink()
    assert not workspace.run_plates(plate).complete
    results = PlateResults(workspace.out / "plate")
    assert results.wells()["Metadata_CellCount"].to_list()[:3] == [0, None, None]
    assert results.wells()["Cells_Mean_DNA"].is_null().to_list() == [True, True, True, False]
    assert results.sites()["Metadata_QC_Flags"].to_list() == [
        None,
        "missing data in ER",
        "missing data in DNA",
        None,
    ]
    assert results.cells("A01").schema == results.cells("A02").schema == results.cells("A04").schema
    assert list(results.record["wells"].values()) == ["done", "incomplete", "incomplete", "done"]


def test_blank_unused_channel_is_not_missing_data(workspace, in_process):
    plate = workspace.write_plate(wells=("A01",), sites=1)
    plate.write_plane("A01", 1, np.zeros((48, 48), np.uint16), channel=1)
    assert workspace.run_plates(plate, channels=["DNA", "Brightfield"]).complete
    assert PlateResults(workspace.out / "plate").record["roles"]["transmitted"] == ["Brightfield"]


def test_times_are_never_pooled(workspace, in_process):
    plate = workspace.write_plate(times=3)
    workspace.run_plates(plate)
    results = PlateResults(workspace.out / "plate")
    by_time = results.timepoints()
    assert (len(by_time), len(results.sites())) == (9, 18)
    first = results.cells("A01").filter(Metadata_Time=0, Metadata_QC_Used=True)
    assert by_time["Cells_Mean_DNA"][0] == pytest.approx(first["Cells_Mean_DNA"].median())
    assert_frame_equal(results.wells().drop("^Track_.*$"), by_time.filter(Metadata_Time=2))
    with pytest.raises(SettingError, match="3 time points"):
        results.labels("A01", 1, time=3)
    workspace.pop_measured_frames()
    workspace.run_plates(plate, settings={"time": 0})
    assert_frame_equal(results.wells().drop("^Track_.*$"), by_time.filter(Metadata_Time=0))
    assert not workspace.pop_measured_frames()


def test_detected_12_bit_scale_is_shared_by_the_output_directory(workspace, in_process, caplog):
    caplog.set_level("INFO")
    dim, other = workspace.write_plate("dim", max_value=3000), workspace.write_plate("other", max_value=1000)
    assert workspace.run_plates(dim).plates["dim"]["scale"]["divisor"] == 4095
    assert "12 bits in uint16" in caplog.text
    assert 0.6 < PlateResults(workspace.out / "dim").wells()["Cells_Mean_DNA"].mean() < 0.8
    assert (
        workspace.run_plates(other).plates["other"]["identity"]
        == PlateResults(workspace.out / "dim").record["identity"]
    )


def test_brighter_pixel_in_the_same_run_widens_the_scale_for_all(workspace):
    summary = workspace.run_plates(
        workspace.write_plate("dim", max_value=3000), workspace.write_plate("bright", max_value=5000)
    )
    assert summary.complete
    assert [record["scale"]["divisor"] for record in summary.plates.values()] == [65535, 65535]
    assert PlateResults(workspace.out / "dim").wells()["Cells_Mean_DNA"].max() < 0.05


def test_shared_fit_is_computed_once(workspace, in_process):
    first = workspace.run_plates(workspace.write_plate("first")).plates["first"]
    second = workspace.run_plates(workspace.write_plate("second", max_value=30000)).plates["second"]
    assert first["fits"] == second["fits"]
    assert first["identity"] == second["identity"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wells": ["H12"]}, "no well H12. Its wells are: A01, A02, B01"),
        ({"channels": ["DNA"]}, "has 2 channels"),
        ({"settings": {"channels.nuclear": "DAPI"}}, "Unknown channel 'DAPI'.*DNA, ER"),
        ({"settings": {"featurizers": "texture", "texture.channels": "Mito"}}, "Unknown channel 'Mito'"),
        ({"settings": {"segmenter": "watershed"}, "channels": ["a", "b"]}, "channels.nuclear=NAME"),
        ({"settings": {"time": 4}}, "1 time point"),
        ({"workers": 0}, "workers"),
    ],
)
def test_invalid_settings_are_rejected_before_any_work(workspace, options, message):
    with pytest.raises(SettingError, match=message):
        workspace.run_plates(workspace.write_plate(), **options)
    assert not workspace.out.exists()


def test_absent_plate_creates_no_output_and_invalid_plate_is_recorded(workspace):
    with pytest.raises(InputError, match="not an OME-Zarr plate"):
        workspace.run_plates(workspace.directory / "absent.zarr")
    assert not workspace.out.exists()
    (workspace.directory / "empty.zarr").mkdir()
    with pytest.raises(InputError, match="not an OME-Zarr plate"):
        workspace.run_plates(workspace.directory / "empty.zarr")
    assert len(status(workspace.out)["failed_plates"]) == 1


def test_duplicate_plate_ids_are_rejected(workspace):
    with pytest.raises(InputError, match="both the plate"):
        workspace.run_plates(workspace.write_plate("a/plate"), workspace.write_plate("b/plate.ome"))


def test_run_never_writes_to_its_input(workspace):
    plate = workspace.write_plate()
    with pytest.raises(SettingError, match="into the input"):
        workspace.run_plates(plate, out=plate.path / "results")
    unsuffixed = shutil.copytree(plate.path, workspace.out / "bare")
    with pytest.raises(SettingError, match="into the input"):
        workspace.run_plates(unsuffixed)


def test_script_needs_no_main_guard(workspace):
    script = workspace.directory / "script.py"
    arguments = (
        f"{str(workspace.write_plate().path)!r}, out={str(workspace.out)!r}, recipe={str(workspace.recipe)!r}"
    )
    script.write_text(
        "import os, platewise\n"
        f"print(platewise.run({arguments}).complete, 'POLARS_MAX_THREADS' in os.environ)"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.stdout == "True False\n", done.stderr


def test_sites_of_different_sizes(workspace, in_process):
    plate = workspace.write_plate(wells=("A01",), sites=2)
    small = [image[:32] for image in workspace.simulate_images("A01", 2).values()]
    writer = PlateWriter(plate.path, plate.channels)
    writer.write_frame("A01", 2, 0, small)
    writer.write_image("A01", 2, (32, 48))
    workspace.run_plates(plate)
    assert PlateResults(workspace.out / "plate").sites()["Metadata_UsableArea"].to_list() == [
        48 * 48,
        32 * 48,
    ]


def test_reading_all_labels_opens_the_plate_a_bounded_number_of_times(workspace, in_process, monkeypatch):
    wells = [f"{row}{column:02}" for row in "ABC" for column in range(1, 21)]
    workspace.run_plates(workspace.write_plate(wells=wells, sites=1))
    results, opened = PlateResults(workspace.out / "plate"), Mock(wraps=open_plate)
    monkeypatch.setattr("platewise.results.reader.open_plate", opened)
    for well in wells:
        ids = results.cells(well)["Metadata_ObjectNumber"].to_list()
        assert np.unique(results.labels(well, 1)["Cells"]).tolist() == [0, *ids]
    assert opened.call_count <= 33
