"""A run never destroys results that it cannot recompute, and replaces results only once new ones exist."""

import json
import shutil
import tarfile
from pathlib import Path

import polars as pl
import pytest
import tifffile
from polars.testing import assert_frame_equal

import platewise
from platewise import PlateResults, SettingError

pytestmark = pytest.mark.usefixtures("in_process")

WELLS = ("A01", "A02", "A03")


@pytest.fixture
def plate(workspace):
    """A measured plate with one site for each well, so that every well is in the sample of the fit."""
    plate = workspace.write_plate(wells=WELLS, sites=1)
    workspace.run_plates(plate)
    workspace.pop_measured_frames()
    shutil.copytree(workspace.out, workspace.directory / "original")
    return plate


def read_results(workspace, name="out"):
    return PlateResults(workspace.directory / name / "plate")


def assert_wells_unchanged(workspace, wells):
    actual, expected = read_results(workspace), read_results(workspace, "original")
    assert_frame_equal(*(r.wells().filter(pl.col("Metadata_Well").is_in(wells)) for r in (actual, expected)))
    for well in wells:
        assert_frame_equal(actual.cells(well), expected.cells(well))
        assert (actual.labels(well, 1)["Cells"] == expected.labels(well, 1)["Cells"]).all()


def delete_chunks(path):
    for chunk in path.rglob("[!.]*"):
        if chunk.is_file():
            chunk.unlink()


def test_reimaged_well_is_measured_with_the_fit_of_the_other_wells(workspace, plate):
    workspace.write_site(plate, "A02", 1, max_value=60000)
    assert workspace.run_plates(plate, wells=["A02"]).complete
    assert len(workspace.pop_measured_frames()) == 1
    assert_wells_unchanged(workspace, ["A01", "A03"])
    assert read_results(workspace).wells()["Cells_Mean_DNA"][1] > 0.7

    assert workspace.run_plates(plate).complete
    workspace.run_plates(plate, out=workspace.directory / "fresh")
    workspace.assert_same_results(workspace.out, workspace.directory / "fresh")


def test_changed_well_outside_the_selection_is_kept_and_marked(workspace, plate):
    workspace.write_site(plate, "A02", 1, max_value=60000)
    assert workspace.run_plates(plate, wells=["A01"]).plates["plate"]["wells"]["A02"] == "outdated"
    assert_wells_unchanged(workspace, WELLS)


def test_overwrite_of_some_wells_with_other_settings_is_rejected(workspace, plate):
    with pytest.raises(SettingError, match=r"--wells excludes A02, A03\. Omit --wells"):
        workspace.run_plates(plate, wells=["A01"], settings={"mean.pause": 0.001}, overwrite=True)
    assert workspace.run_plates(plate).complete
    assert not workspace.pop_measured_frames()
    assert workspace.run_plates(plate, wells=["A01"], overwrite=True).complete
    assert_wells_unchanged(workspace, WELLS)


def test_settings_can_be_tuned_repeatedly_on_the_same_wells(workspace):
    plate = workspace.write_plate()
    for pause in (0, 0.001, 0.002):
        summary = workspace.run_plates(plate, wells=["A01"], settings={"mean.pause": pause}, overwrite=True)
        assert summary.plates["plate"]["settings"]["steps"]["featurizer.mean"]["settings"]["pause"] == pause


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("removal", ["directory", "chunks", "metadata", "corruption"])
def test_results_of_an_archived_well_are_kept(workspace, plate, removal, overwrite):
    shutil.copytree(plate.path, archive := workspace.directory / "archive")
    if removal == "directory":
        shutil.rmtree(plate.path / "A/02")
    elif removal == "chunks":
        delete_chunks(plate.path / "A/02")
    elif removal == "metadata":
        plate.write_plate(["A01", "A03"])
    else:
        (plate.path / "A/02/0/0/0/0/0/0/0").write_text("damaged")
    for _ in range(2):
        assert not workspace.run_plates(plate, overwrite=overwrite).complete
        assert_wells_unchanged(workspace, WELLS)
    assert platewise.status(workspace.out)["plates"][0]["counts"] == {"done": 2, "without source": 1}
    with pytest.raises(SettingError, match="the images of A02 are not available"):
        workspace.run_plates(plate, overwrite=True, settings={"mean.pause": 0.001})
    assert_wells_unchanged(workspace, WELLS)

    shutil.copytree(archive, plate.path, dirs_exist_ok=True)
    workspace.pop_measured_frames()
    assert workspace.run_plates(plate).complete
    assert not workspace.pop_measured_frames()


def test_results_are_kept_when_all_chunks_are_archived(workspace, plate):
    delete_chunks(plate.path)
    assert set(workspace.run_plates(plate).plates["plate"]["wells"].values()) == {"without source"}
    assert_wells_unchanged(workspace, WELLS)
    report = platewise.report.write_run_report(read_results(workspace)).read_text()
    assert "without source images: A01, A02, A03" in report


def test_failed_measurement_does_not_replace_a_well(workspace, plate):
    plate.write_plane("A02", 1, workspace.simulate_images("A02", 1, fault="raise")["DNA"])
    (failure,) = workspace.run_plates(plate).plates["plate"]["failures"]
    assert "KeyError" in failure["cause"] and "earlier results are kept" in failure["cause"]
    assert_wells_unchanged(workspace, WELLS)


def test_failed_overwrite_does_not_replace_the_plate(workspace, plate):
    summary = workspace.run_plates(plate, overwrite=True, settings={"mean.dtype": "nonsense"})
    assert "their replacement is incomplete (A01 site 1: TypeError" in summary.failed_plates[str(plate.path)]
    workspace.assert_same_results(workspace.out / "plate", workspace.directory / "original/plate")
    workspace.pop_measured_frames()
    assert workspace.run_plates(plate).complete
    assert not workspace.pop_measured_frames()


@pytest.mark.parametrize("wells", [WELLS, WELLS[:2], ("A01", "B01"), ("B01",)])
def test_other_plate_under_a_used_name_is_never_merged(workspace, plate, wells):
    shutil.rmtree(plate.path)
    workspace.write_plate(wells=wells, sites=1, max_value=20000)
    with pytest.raises(SettingError, match="same id but other files"):
        workspace.run_plates(plate)
    assert_wells_unchanged(workspace, WELLS)

    assert workspace.run_plates(plate, overwrite=True).complete
    workspace.run_plates(plate, out=workspace.directory / "fresh")
    workspace.assert_same_results(workspace.out / "plate", workspace.directory / "fresh/plate")
    (replaced,) = workspace.out.glob(".replaced/*")
    workspace.assert_same_results(replaced, workspace.directory / "original/plate")


def test_copy_with_new_modification_times_is_the_same_plate(workspace, plate):
    copy = shutil.copytree(plate.path, workspace.directory / "copy/plate.zarr", copy_function=shutil.copy)
    assert workspace.run_plates(copy).complete
    assert_wells_unchanged(workspace, WELLS)


@pytest.mark.parametrize("name", ["report.html", "wells.parquet", "run.json", "cells/A01.parquet"])
def test_users_file_is_not_replaced(workspace, name):
    (path := workspace.out / "plate" / name).parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(SettingError, match="was not written by a run"):
        workspace.run_plates(workspace.write_plate())
    assert path.read_text() == "mine"


def test_users_files_in_a_finished_plate_are_kept(workspace, plate):
    (workspace.out / "plate/cells/A01.csv").write_text("mine")
    workspace.run_plates(plate, overwrite=True, settings={"mean.pause": 0.001})
    assert (workspace.out / "plate/cells/A01.csv").read_text() == "mine"
    (workspace.out / "plate/report.html").write_text("mine")
    with pytest.raises(SettingError, match=r"report\.html was not written by a run"):
        workspace.run_plates(plate, overwrite=True)


def flip_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 3 // 4] ^= 255
    path.write_bytes(content)


DAMAGES = {
    "delete": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "truncate": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "flip": flip_byte,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_every_damaged_file_is_rebuilt(workspace, damage):
    plate, platemap = workspace.write_plate(wells=["A01"], sites=1, times=2), workspace.directory / "map.csv"
    platemap.write_text("Well,Drug\nA01,aspirin\n")
    workspace.run_plates(plate, platemap=platemap)
    original = shutil.copytree(workspace.out, workspace.directory / "original")
    names = [
        path.relative_to(original) for path in original.rglob("*") if path.is_file() and path.stat().st_size
    ]
    assert len(names) > 15
    for name in names:
        DAMAGES[damage](workspace.out / name)
        assert workspace.run_plates(plate).complete, name
        workspace.assert_same_results(workspace.out, original)
        if "labels.zarr" in name.parts:
            assert (workspace.out / name).read_bytes() == (original / name).read_bytes()


def test_damaged_record_does_not_stop_other_plates_or_status(workspace, plate):
    (workspace.out / "plate/run.json").write_text('{"format')
    assert workspace.run_plates(workspace.write_plate("second")).complete
    assert [state["state"] for state in platewise.status(workspace.out)["plates"]] == ["damaged", "complete"]
    workspace.pop_measured_frames()
    assert workspace.run_plates(plate).complete
    assert not workspace.pop_measured_frames()
    (workspace.out / "plate/wells.parquet").write_text("")
    assert platewise.status(workspace.out)["plates"][0]["state"] == "damaged"


def test_copied_results_are_verified_and_not_recomputed(workspace, plate):
    copy = shutil.copytree(workspace.out, workspace.directory / "copy", copy_function=shutil.copy)
    assert workspace.run_plates(plate, out=copy).complete
    assert not workspace.pop_measured_frames()


@pytest.mark.parametrize("name", ["cells/A02.parquet", "labels.zarr/A/02/0/0/0/1/0/0/0", "wells.parquet"])
def test_damage_to_results_without_checksums_is_rebuilt(tmp_path, name):
    with tarfile.open(Path(__file__).parents[1] / "stored/0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    settings = json.loads((tmp_path / "settings.json").read_text())["runs"]["still"]
    (path := tmp_path / "still/still" / name).write_bytes(b"")
    summary = platewise.run(tmp_path / "still.zarr", out=tmp_path / "still", settings=settings)
    assert summary.plates["still"]["measured_wells"] == (name != "wells.parquet")
    assert path.stat().st_size


def test_damaged_source_file_is_reported_and_a_renamed_directory_resumes(workspace):
    (source := workspace.directory / "incoming/Plate1").mkdir(parents=True)
    for number, image in enumerate(workspace.simulate_images("A01", 1).values(), 1):
        tifffile.imwrite(source / f"r01c01f01p01-ch{number}sk1fk1fl1.tiff", image)
    workspace.run_plates(source.parent, channels=["DNA", "ER"])
    workspace.pop_measured_frames()
    source = source.rename(source.with_name("Renamed"))
    assert list(workspace.run_plates(source.parent).plates) == ["Plate1"]

    (source / "r01c01f01p01-ch1sk1fk1fl1.tiff").write_bytes(b"")
    for _ in range(2):
        summary = workspace.run_plates(source.parent)
        assert not summary.complete and summary.plates["Plate1"]["wells"] == {"A01": "done"}
        assert "ch1sk1fk1fl1.tiff" in platewise.status(workspace.out)["failed_plates"][str(source)]
    assert (
        "Not imported"
        in platewise.report.write_run_report(PlateResults(workspace.out / "Plate1")).read_text()
    )
    assert not workspace.pop_measured_frames()
