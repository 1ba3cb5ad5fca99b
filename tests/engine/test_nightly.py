"""Reruns do only what is new, changed, failed or unfinished, and never mix results."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile

import platewise
from platewise import InputError, PlateResults, SettingError


def test_rerun_and_a_corrected_plate_map_measure_nothing(workspace, caplog):
    plate, platemap = workspace.write_plate(), workspace.directory / "map.csv"
    platemap.write_text("Well,Drug\nA1,aspirin\nA2,DMSO\nC3,unseen\n")
    workspace.run_plates(plate, platemap=platemap)
    assert "not in the plate map: B01" in caplog.text
    assert "have no images: C03" in caplog.text
    assert len(workspace.pop_measured_frames()) == 6
    files = {path: path.stat().st_mtime_ns for path in (workspace.out / "plate").rglob("*") if path.is_file()}
    assert workspace.run_plates(plate, platemap=platemap).complete
    assert workspace.run_plates(plate).complete
    assert files == {path: path.stat().st_mtime_ns for path in files}

    platemap.write_text("Well,Drug\nA1,taxol\nA2,DMSO\n")
    workspace.run_plates(plate, platemap=platemap)
    wells = PlateResults(workspace.out / "plate").wells()
    assert wells["Metadata_Drug", "Metadata_InPlateMap"].rows() == [
        ("taxol", True),
        ("DMSO", True),
        (None, False),
    ]
    assert not workspace.pop_measured_frames()


def test_changed_well_alone_is_measured_again(workspace, in_process):
    plate = workspace.write_plate(wells=[f"A{column:02}" for column in range(1, 7)])
    workspace.run_plates(plate)
    workspace.pop_measured_frames()
    recomputed = []
    for well in ("A01", "A02", "A03"):
        plate.write_plane(well, 1, workspace.simulate_images(well, 7)["ER"], channel=1)
        recomputed.append(workspace.run_plates(plate).plates["plate"]["measured_wells"])
    assert recomputed == [1, 1, 1]
    workspace.run_plates(plate, out=workspace.directory / "fresh")
    workspace.assert_same_results(workspace.out, workspace.directory / "fresh")


def test_partially_written_plate_is_resumed(workspace, in_process):
    plate = workspace.write_plate()
    plate.reopen_well("A02")
    summary = workspace.run_plates(plate)
    assert not summary.complete
    assert summary.plates["plate"]["wells"] == {"A01": "done", "A02": "incomplete", "B01": "done"}
    assert PlateResults(workspace.out / "plate").wells()["Metadata_CellCount"][1] is None
    plate.write_well("A02", [1, 2])
    assert workspace.run_plates(plate).complete
    workspace.run_plates(plate, out=workspace.directory / "fresh")
    workspace.assert_same_results(workspace.out, workspace.directory / "fresh")


def test_other_settings_or_result_versions_need_overwrite(workspace, cli, monkeypatch):
    plate = workspace.write_plate()
    workspace.run_plates(plate)
    with pytest.raises(SettingError, match=r"\(mean\.pause: 0.0 -> 0.001.*--overwrite"):
        workspace.run_plates(workspace.write_plate("second"), settings={"mean.pause": 0.001})
    with pytest.raises(SettingError, match=r"stored_channels.*--overwrite"):
        workspace.run_plates(plate, channels=["ER", "DNA"])
    monkeypatch.setenv("MEAN_VERSION", "2")
    assert "(mean.version: 1 -> 2)" in cli(*workspace.build_arguments(plate), expected_code=2).stderr

    cli(*workspace.build_arguments(plate, "--overwrite"))
    assert (
        PlateResults(workspace.out / "plate").record["settings"]["steps"]["featurizer.mean"]["version"] == 2
    )


def test_upgrade_that_changes_no_result_measures_nothing(workspace, in_process, install_plugin):
    plate = workspace.write_plate()
    workspace.run_plates(plate)
    workspace.pop_measured_frames()
    shutil.rmtree(workspace.directory / "site-packages")
    install_plugin("test_steps", workspace.plugin, version="2.0")
    assert workspace.run_plates(plate).complete
    assert not workspace.pop_measured_frames()


def test_moved_plate_resumes_and_other_plate_with_same_id_is_rejected(workspace, in_process):
    plate = workspace.write_plate("a/plate")
    workspace.run_plates(plate)
    workspace.pop_measured_frames()
    moved = (workspace.directory / "a").rename(workspace.directory / "archive") / "plate.zarr"
    assert workspace.run_plates(moved).plates["plate"]["plate"]["location"] == str(moved)
    assert not workspace.pop_measured_frames()
    with pytest.raises(SettingError, match="same id but other files"):
        workspace.run_plates(workspace.write_plate("b/plate", max_value=30000))


def test_invalid_plate_does_not_stop_the_batch(workspace, cli):
    workspace.write_plate("night/good")
    (workspace.write_plate("night/broken").path / ".zattrs").write_text("{")
    workspace.write_plate("night/unlisted")
    (workspace.directory / "layout.csv").write_text("Well,Drug\nA01,x\n")
    (workspace.directory / "barcodes.csv").write_text(
        "Assay_Plate_Barcode,Plate_Map_Name\ngood,layout\nbroken,layout\n"
    )
    arguments = workspace.build_arguments(
        workspace.directory / "night", "--platemap", workspace.directory / "barcodes.csv"
    )
    assert "\x1b" not in cli(*arguments, expected_code=3).stderr
    actual = json.loads(cli("status", workspace.out, "--json").stdout)
    assert [(plate["id"], plate["state"], plate["counts"]) for plate in actual["plates"]] == [
        ("good", "complete", {"done": 3})
    ]
    assert sorted(Path(name).name for name in actual["failed_plates"]) == ["broken.zarr", "unlisted.zarr"]
    assert "barcodes.csv" in cli("status", workspace.out).stdout

    workspace.pop_measured_frames()
    workspace.write_plate("night/broken")
    shutil.rmtree(workspace.directory / "night/unlisted.zarr")
    cli(*arguments)
    assert len(workspace.pop_measured_frames()) == 6
    assert platewise.status(workspace.out)["failed_plates"] == {}


def test_concurrent_run_is_rejected_and_sigterm_stops_cleanly(workspace):
    plate = workspace.write_plate(wells=[f"A{column:02}" for column in range(1, 25)], sites=1)
    settings = {"mean.pause": 0.2}
    first = workspace.start_process(
        *workspace.build_arguments(plate, "--set", "mean.pause=0.2", "--workers", 1)
    )
    workspace.wait_for_frames(5)
    processes = psutil.Process(first.pid).children(recursive=True)
    listening = [
        c.laddr.ip
        for p in (psutil.Process(first.pid), *processes)
        for c in p.net_connections()
        if c.status == "LISTEN"
    ]
    assert set(listening) == {"127.0.0.1"}
    with pytest.raises(SettingError, match="Another run"):
        workspace.run_plates(plate, settings=settings)
    assert platewise.status(workspace.out)["plates"][0]["state"] == "running"

    first.send_signal(signal.SIGTERM)
    assert first.wait(30) == 128 + signal.SIGTERM
    workspace.wait_until(lambda: all(not p.is_running() or p.status() == "zombie" for p in processes), 10)
    assert "Traceback" not in (workspace.directory / "stderr.log").read_text()
    (stopped,) = platewise.status(workspace.out)["plates"]
    assert (stopped["state"], stopped["cause"]) == ("stopped", "Stopped by SIGTERM.")
    assert (
        workspace.run_plates(plate, settings=settings, workers=2).plates["plate"]["measured_wells"]
        == stopped["counts"]["pending"]
        < 24
    )


def test_newer_format_version_is_rejected(workspace):
    (workspace.out / "plate").mkdir(parents=True)
    (workspace.out / "plate/run.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade platewise"):
        PlateResults(workspace.out / "plate")
    with pytest.raises(InputError, match="holds no results"):
        platewise.status(workspace.directory)


def test_overwrite_deletes_shared_fits_but_not_user_files(workspace, in_process):
    plate, user_file = workspace.write_plate(), workspace.out / "counts.20240131.npz"
    workspace.run_plates(plate)
    fit_paths = list(workspace.out.glob("*.npz"))
    np.savez(user_file, counts=[1, 2])
    workspace.run_plates(plate, overwrite=True, settings={"mean.pause": 0.001})
    assert user_file.exists()
    assert fit_paths and not any(path.exists() for path in fit_paths)


def test_status_writes_nothing(workspace, in_process):
    workspace.run_plates(workspace.write_plate())
    copy = shutil.copytree(workspace.out / "plate", workspace.directory / "home/plate")
    assert not platewise.status(copy)["running"]
    assert list(copy.parent.iterdir()) == [copy]


def test_deleted_or_damaged_table_is_written_again(workspace, in_process):
    plate = workspace.write_plate(times=2)
    workspace.run_plates(plate)
    reference = shutil.copytree(workspace.out, workspace.directory / "reference")
    (workspace.out / "plate/cells/A01.parquet").write_text("PAR1")
    with pytest.raises(InputError, match="delete it and run again"):
        PlateResults(workspace.out / "plate").cells("A01")
    for table in ("cells/A01", "timepoints", "wells", "sites"):
        (workspace.out / f"plate/{table}.parquet").unlink()
        workspace.run_plates(plate)
        workspace.assert_same_results(workspace.out, reference)


def test_labels_are_not_exported_onto_pixels_that_have_changed(workspace, in_process):
    plate = workspace.write_plate()
    workspace.run_plates(plate)
    plate.write_plane("A02", 1, workspace.simulate_images("A02", 7)["DNA"])
    with pytest.raises(InputError, match=r"images of A02 in .* have changed"):
        platewise.export(workspace.out, to="plate")
    assert not list(plate.path.rglob("labels"))
    workspace.run_plates(plate)
    assert platewise.export(workspace.out, to="plate") == [plate.path]


def test_only_an_accepted_run_names_the_channels_of_the_plate_that_it_imports(workspace, in_process):
    (directory := workspace.directory / "scope").mkdir()
    for number, image in enumerate(workspace.simulate_images("A01", 1).values(), 1):
        tifffile.imwrite(directory / f"r01c01f01p01-ch{number}sk1fk1fl1.tiff", image)
    workspace.run_plates(directory, channels=["DNA", "ER"])
    with pytest.raises(SettingError, match="--overwrite"):
        workspace.run_plates(directory, channels=["ER", "DNA"])
    assert platewise.plates.open_plate(workspace.out / "scope.ome.zarr").channels == ("DNA", "ER")
    workspace.pop_measured_frames()
    assert workspace.run_plates(directory).complete
    assert not workspace.pop_measured_frames()


def test_empty_input_directory_failure_is_cleared_when_a_plate_arrives(workspace, in_process):
    (workspace.directory / "incoming").mkdir()
    with pytest.raises(InputError):
        workspace.run_plates(workspace.directory / "incoming")
    workspace.write_plate("incoming/plate")
    workspace.run_plates(workspace.directory / "incoming")
    assert platewise.status(workspace.out)["failed_plates"] == {}


def test_well_column_selects_the_wells_of_the_plate_map(workspace, in_process):
    (platemap := workspace.directory / "map.csv").write_text("Well,Spot,Drug\nH12,A01,aspirin\n")
    workspace.run_plates(workspace.write_plate(), platemap=platemap, well_column="Spot")
    assert PlateResults(workspace.out / "plate").wells()["Metadata_Drug"].to_list() == ["aspirin", None, None]
