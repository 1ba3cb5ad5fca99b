"""One run assigns plates to assays, measures each with its recipe, and screens it."""

import shutil
from pathlib import Path

import pytest
import tifffile

import platewise
import platewise.report
from platewise import InputError, SettingError
from platewise.cli.app import app
from platewise.profiles import ScreenResults

pytestmark = pytest.mark.usefixtures("in_process")

RULES = """
[assays.painting]
barcode = "BR*"
platemap = "painting.csv"

[assays.count]
channels = ["dna"]
recipe = "count.toml"
"""
DESIGN = '[screen]\nnegative = "Drug=DMSO"\ntreatment = "Drug"\n'
SCREEN_WELLS = [f"A{column:02}" for column in range(1, 13)]


@pytest.fixture
def incoming(workspace):
    """A directory with the plates BR1 and T1. The files that `RULES` names are next to the recipe."""
    workspace.write_plate("incoming/BR1", sites=1)
    workspace.write_plate("incoming/day/T1", sites=1, channels=("DNA",))
    (workspace.directory / "painting.csv").write_text("Well,Drug\nA01,DMSO\nA02,taxol\n")
    (workspace.directory / "count.toml").write_text("bit_depth = 16\n[mean]\npause = 0.001\n")
    return workspace.directory / "incoming"


@pytest.fixture
def screen_platemap(workspace, monkeypatch):
    """A plate map of `SCREEN_WELLS`. The screen's report is a stub."""
    monkeypatch.setattr(platewise.report, "write_screen_report", lambda results, **options: None)
    rows = [f"{well},{'DMSO' if index < 8 else 'taxol'}" for index, well in enumerate(SCREEN_WELLS)]
    (path := workspace.directory / "screen.csv").write_text("\n".join(["Well,Drug", *rows]))
    return path


def append_text(path, text):
    path.write_text(path.read_text() + text)


def write_table(workspace, text):
    (path := workspace.directory / "barcodes.csv").write_text(text)
    return path


def read_failures(workspace):
    return {Path(key).stem: cause for key, cause in platewise.status(workspace.out)["failed_plates"].items()}


def read_stamps(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file() and path.name != "output.json")
    return {path: path.stat().st_mtime_ns for path in paths}


def run_command(*arguments):
    return app(list(map(str, arguments)), standalone_mode=False)


def test_rules_select_recipe_and_plate_map(workspace, incoming, capsys):
    append_text(workspace.recipe, RULES)
    summary = workspace.run_plates(incoming, settings={"mean.pause": 0.002})
    assert summary.complete
    assert sorted(summary.plates) == ["count/T1", "painting/BR1"]
    count, painting = platewise.find_results(workspace.out)
    assert (count.folder, painting.folder) == (workspace.out / "count/T1", workspace.out / "painting/BR1")
    assert [plate.record["recipe"]["bit_depth"] for plate in (count, painting)] == [16, None]
    assert count.record["settings"]["steps"] == painting.record["settings"]["steps"]
    assert painting.wells()["Metadata_Drug"].to_list() == ["DMSO", "taxol", None]
    assert "Metadata_Drug" not in count.wells().columns
    run_command("status", workspace.out)
    assert "count/T1: complete" in capsys.readouterr().out

    stamps = read_stamps(workspace.out)
    assert workspace.run_plates(incoming, settings={"mean.pause": 0.002}).complete
    assert read_stamps(workspace.out) == stamps


def test_unmatched_and_ambiguous_plates_are_reported_until_resolved(workspace, incoming):
    append_text(workspace.recipe, RULES)
    workspace.write_plate("incoming/BR2", channels=("DNA",))
    workspace.write_plate("incoming/other/X1")
    assert run_command(*workspace.build_arguments(incoming)) == 3
    failures = read_failures(workspace)
    assert "matches the assays painting and count" in failures.pop("BR2")
    assert "with the barcode X1 and the channels DNA, ER, belongs to no assay" in failures.pop("X1")
    assert not failures
    assert [plate.id for plate in platewise.find_results(workspace.out)] == ["T1", "BR1"]
    workspace.run_plates(incoming / "BR1.zarr")
    assert sorted(read_failures(workspace)) == ["BR2", "X1"]

    append_text(workspace.recipe, '[assays.extra]\ndirectory = "Other/*"\n')
    summary = workspace.run_plates(incoming, platemap=write_table(workspace, "Barcode,Assay\nBR2,Count\n"))
    assert summary.complete
    assert sorted(summary.plates) == ["count/BR2", "count/T1", "extra/X1", "painting/BR1"]
    assert read_failures(workspace) == {}


def test_microscope_directory_is_routed_by_barcode_before_it_is_imported(workspace, incoming):
    append_text(workspace.recipe, RULES.replace('platemap = "painting.csv"', 'recipe = "names.toml"'))
    (workspace.directory / "names.toml").write_text('[channels]\nnames = ["DNA", "ER"]\n')
    for barcode, measurement in (("BR7", 1), ("BR7", 2), ("X7", 1)):
        (directory := incoming / f"{barcode}__2027-01-01T10_00_00-Measurement {measurement}").mkdir()
        for number, image in enumerate(workspace.simulate_images("A01", 1).values(), 1):
            tifffile.imwrite(directory / f"r01c01f01p01-ch{number}sk1fk1fl1.tiff", image)
    summary = workspace.run_plates(incoming, settings={"assays.painting.barcode": "BR?"})
    assert {"painting/BR7", "painting/BR7_Measurement2"} <= summary.plates.keys()
    assert [path.name[:3] for path in workspace.out.glob("*.ome.zarr")] == ["BR7", "BR7"]


def test_failed_assay_does_not_stop_the_others(workspace, incoming):
    append_text(workspace.recipe, RULES)
    workspace.run_plates(incoming)
    workspace.write_plate("incoming/z/BR2", sites=1)
    recipe = workspace.directory / "count.toml"
    for text, cause in {"bit_depth = ": "not valid UTF-8 TOML", "bit_depth = 12": "other settings"}.items():
        recipe.write_text(text)
        summary = workspace.run_plates(incoming)
        assert not summary.complete
        assert sorted(summary.plates) == ["painting/BR1", "painting/BR2"]
        assert cause in read_failures(workspace)["T1"]


def test_barcode_table_selects_recipes_and_plate_maps(workspace, incoming):
    (workspace.directory / "default.toml").touch()
    table = write_table(workspace, "Barcode,Plate Map,Recipe\nBR1,painting,default.toml\nT1,painting,count\n")
    summary = workspace.run_plates(incoming, platemap=table)
    assert summary.complete
    bit_depths = {key: record["recipe"]["bit_depth"] for key, record in summary.plates.items()}
    assert bit_depths == {"default/BR1": None, "count/T1": 16}
    assert platewise.find_results(workspace.out)[0].wells()["Metadata_Drug"][1] == "taxol"


def test_assay_and_recipe_columns_without_definitions_remain_metadata(workspace, incoming):
    table = write_table(workspace, "Barcode,Plate Map,Assay,Recipe\nBR1,painting,Cell Painting,DMEM\n")
    assert list(workspace.run_plates(incoming / "BR1.zarr", platemap=table).plates) == ["BR1"]
    assert platewise.find_results(workspace.out)[0].wells()["Metadata_Recipe"][0] == "DMEM"


@pytest.mark.parametrize(
    ("rows", "recipe_text", "cause"),
    [
        ("T1,,new.toml,", 'plugins = ["code.py"]', "sets plugins"),
        ("T1,,new.toml,", "[cluster]\nworkers = 1", "sets cluster.workers"),
        ("T1,,new.toml,", '[cellpose]\nmodel = "weights"', "sets cellpose.model"),
        ("T1,../escaped,new.toml,", "", "not valid as a directory name"),
        ("T1,output.json,new.toml,", "", "not valid as a directory name"),
        ("T1,painting,new.toml,", "", "does not use new.toml"),
        ("T1,new,new.toml,\nT2,new,count.toml,", "", "several recipes"),
        ("T1,paintng,,", "", "Did you mean 'painting'"),
        ("T1,,absent,", "", "absent.toml is not in the table's directory"),
        ("T1,painting,,\nT1,count,,", "", "conflicting rows"),
        ("T1,painting,,other", "", "Remove one of them"),
    ],
)
def test_invalid_table_row_fails_only_its_plate(workspace, incoming, rows, recipe_text, cause):
    append_text(workspace.recipe, RULES)
    (workspace.directory / "new.toml").write_text(recipe_text)
    (workspace.directory / "code.py").write_text(
        f"open({str(workspace.directory / 'executed')!r}, 'x').close()"
    )
    table = write_table(workspace, f"Barcode,Assay,Recipe,Plate Map\n{rows}\n")
    paths = {workspace.out, *workspace.directory.iterdir()}
    assert list(workspace.run_plates(incoming, platemap=table).plates) == ["painting/BR1"]
    assert cause in read_failures(workspace)["T1"]
    assert set(workspace.directory.iterdir()) == paths


def test_plugins_of_a_defined_assay_are_loaded(workspace, incoming):
    append_text(workspace.recipe, RULES)
    source = workspace.plugin.replace('"mean"', '"local"').partition("@platewise.hookimpl")[0]
    hook = "@platewise.hookimpl\ndef platewise_featurizers():\n    return [Mean]\n"
    (workspace.directory / "local.py").write_text(source + hook)
    (workspace.directory / "count.toml").write_text('plugins = ["local.py"]\nfeaturizers = ["local"]\n')
    summary = workspace.run_plates(incoming, platemap=write_table(workspace, "Plate,Recipe\nT1,count.toml\n"))
    assert list(summary.plates["count/T1"]["recipe"]["featurizers"]) == ["local"]


def test_reassigned_plate_is_not_in_two_assays(workspace, incoming):
    append_text(workspace.recipe, RULES)
    workspace.run_plates(incoming)
    table = write_table(workspace, "Barcode,Assay\nBR1,count\n")
    assert not workspace.run_plates(incoming, platemap=table).complete
    assert f"Delete {workspace.out / 'painting/BR1'}" in read_failures(workspace)["BR1"]
    shutil.rmtree(workspace.out / "painting/BR1")
    assert workspace.run_plates(incoming, platemap=table).complete
    assert [plate["assay"] for plate in platewise.status(workspace.out)["plates"]] == ["count", "count"]


def test_layouts_are_not_mixed(workspace, incoming):
    assays, flat_directory = {"assays.all.barcode": "*"}, workspace.directory / "flat"
    with pytest.raises(InputError, match="does not exist"):
        workspace.run_plates(incoming / "absent", settings=assays)
    assert not workspace.out.exists()
    workspace.run_plates(incoming, settings=assays)
    with pytest.raises(SettingError, match="this run defines none"):
        workspace.run_plates(incoming)
    workspace.run_plates(incoming, out=flat_directory)
    with pytest.raises(SettingError, match="a run without assays"):
        workspace.run_plates(incoming, out=flat_directory, settings=assays)


def test_screen_follows_the_run_when_it_is_outdated(workspace, screen_platemap):
    def run_incoming():
        assert workspace.run_plates(workspace.directory / "incoming", platemap=screen_platemap).complete
        return ScreenResults(workspace.out / "screen")

    append_text(workspace.recipe, DESIGN)
    workspace.write_plate("incoming/P1", wells=SCREEN_WELLS, sites=1)
    assert run_incoming().hits()["Treatment", "Wells"].rows() == [("taxol", 4)]
    stamps = read_stamps(workspace.out)
    run_incoming()
    assert read_stamps(workspace.out) == stamps
    workspace.write_plate("incoming/P2", wells=SCREEN_WELLS, sites=1)
    assert run_incoming().hits()["Wells"].to_list() == [8]
    (workspace.out / "screen/hits.parquet").unlink()
    assert platewise.status(workspace.out)["screens"][0]["state"] == "outdated"
    assert run_incoming().hits()["Wells"].to_list() == [8]
    append_text(workspace.recipe, 'positive = "Drug=taxol"\n')
    assert run_incoming().hits()["Role"].to_list() == ["positive"]


def test_failed_screen_shows_in_exit_code_and_status(workspace, screen_platemap, capsys):
    append_text(
        workspace.recipe, DESIGN + '[assays.a]\nbarcode = "P1"\nrecipe = "a.toml"\n[assays.b]\nbarcode = "P2"'
    )
    (workspace.directory / "a.toml").write_text('[screen]\nnegative = "Drug=water"\n')
    for name in ("P1", "P2"):
        workspace.write_plate(f"incoming/{name}", wells=SCREEN_WELLS, sites=1)
    arguments = workspace.build_arguments(workspace.directory / "incoming", "--platemap", screen_platemap)
    assert [run_command(*arguments) for _ in range(2)] == [3, 3]
    screens = platewise.status(workspace.out)["screens"]
    assert [(screen["assay"], screen["state"]) for screen in screens] == [("a", "failed"), ("b", "complete")]
    run_command("status", workspace.out)
    assert "water" in capsys.readouterr().out
    (workspace.directory / "a.toml").write_text("")
    assert not run_command(*arguments)
    assert [screen["state"] for screen in platewise.status(workspace.out)["screens"]] == ["complete"] * 2


def test_incomplete_design_is_rejected_before_measuring(workspace):
    with pytest.raises(SettingError, match=r"screen\.treatment is required"):
        workspace.run_plates(workspace.write_plate(), settings={"screen.negative": "Drug=DMSO"})
    assert not workspace.out.exists()
