"""What earlier releases stored opens whole. Each archive was made by make_archive.py, and never changes."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import platewise
from platewise.engine.plan import describe_recipe
from platewise.plates import open_plate
from platewise.profiles import ScreenResults


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name[:-7])
def stored(request, tmp_path, monkeypatch):
    """The settings of an archive, which is unpacked into the working directory."""
    monkeypatch.chdir(tmp_path)
    with tarfile.open(request.param) as archive:
        archive.extractall(filter="data")
    for name in ("still", "lapse"):
        record = Path(name, name, "run.json")
        old = Path(json.loads(record.read_text())["plate"]["location"]).parent
        record.write_text(record.read_text().replace(str(old), str(tmp_path.resolve())))
    return json.loads(Path("settings.json").read_text())


def get_step_versions(settings):
    steps = settings["steps"] | settings.get("tracking", {})
    return {key: step["version"] for key, step in steps.items() if key != "order"}


def test_status_and_every_table_and_label_image(stored):
    for name, wells, times in (("still", 8, 1), ("lapse", 1, 3)):
        (state,) = platewise.status(name)["plates"]
        assert (state["state"], state["counts"]) == ("complete", {"done": wells})
        (plate,) = platewise.find_results(name)
        assert_frame_equal(plate.wells(), pl.read_parquet(f"{name}/{name}/wells.parquet"))
        assert len(plate.sites()) == len(plate.timepoints()) == wells * times
        ids = plate.cells("A01").filter(Metadata_Time=times - 1)["Metadata_ObjectNumber"].to_list()
        assert np.unique(plate.labels("A01", 1)["Nuclei"]).tolist() == [0, *ids] != [0]
        assert sorted(plate.images("A01", 1)) == ["AGP", "DNA"]
    assert len(plate.tracks("A01")) == plate.cells("A01")["Metadata_Track"].max() > 0


def test_every_export(stored):
    for directory in ("still", "lapse", "screen"):
        for path in platewise.export(directory, to="csv", cells=directory != "screen"):
            assert pl.read_csv(path).shape == pl.read_parquet(path.with_suffix(".parquet")).shape
    assert len(platewise.export("screen", to="anndata")) == 2
    assert len(pl.read_csv(*platewise.export("lapse", to="tracks"))) > 0
    for name in ("still", "lapse"):
        (path,) = platewise.export(name, to="plate")
        exported = open_plate(path).sites[0].read_labels("platewise_Cells")
        np.testing.assert_equal(exported, platewise.find_results(name)[0].labels("A01", 1, 0)["Cells"])


def test_screen_opens_and_its_run_gives_the_same_hits(stored):
    old = ScreenResults("screen")
    for name in old.tables:
        assert_frame_equal(old.table(name), pl.read_parquet(f"screen/{name}.parquet"))
    design = {"negative": "Compound=DMSO", "treatment": "Compound"}
    new = platewise.screen("still", out="screen", settings={"profiles.min_cells": 1}, **design)
    assert old.tables and new.hits()["Metadata_Compound", "Hit"].rows() == [("Drug", True)]


@pytest.mark.parametrize("name", ["still", "lapse"])
def test_rerun_measures_only_missing_wells_unless_a_result_version_was_raised(stored, name):
    def rerun():
        return platewise.run(f"{name}.zarr", out=name, settings=stored["runs"][name], workers=1).plates[name]

    old = platewise.PlateResults(shutil.copytree(Path(name, name), Path("old", name)))
    recipe = platewise.load_recipe(settings=stored["runs"][name])
    stored_value = get_step_versions(old.record["settings"])
    if any(recipe.step(*key.split(".")).version != version for key, version in stored_value.items()):
        with pytest.raises(platewise.SettingError, match=r"version: \d+ -> \d+.*--overwrite"):
            rerun()
        return

    commits = {path: path.read_bytes() for path in Path(name).rglob("*.npz")}
    rerun()
    assert commits == {path: path.read_bytes() for path in Path(name).rglob("*.npz")}
    Path(name, name, "commits/A01.npz").unlink()
    assert rerun()["measured_wells"] == 1
    new = platewise.PlateResults(Path(name, name))
    assert (new.wells()["Metadata_TotalCellCount"] >= new.wells()["Metadata_CellCount"]).sum() == len(
        old.wells()
    )
    for table in (lambda plate: plate.wells(), lambda plate: plate.cells("A01")):
        assert_frame_equal(table(new).select(table(old).columns), table(old), rel_tol=1e-3, abs_tol=1e-5)


def test_default_step_of_the_same_result_version_has_the_same_identity(stored):
    """A new setting alone would make every stored plate ask for --overwrite."""
    current_steps = describe_recipe(platewise.load_recipe())["steps"]
    for key, stored_value in stored["defaults"]["steps"].items():
        assert (
            current_steps[key]["version"] > stored_value["version"] or current_steps[key] == stored_value
        ), key
