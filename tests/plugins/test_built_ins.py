"""Contract checks for the built-in steps that need no model. The plugins' tests check the others."""

from pathlib import Path

import pytest

import platewise
from platewise.testing import check_steps

BUILT_INS = [step for plugin in platewise.plugins() if plugin.package == "platewise" for step in plugin.steps]
DOWNLOADING_STEPS = ("pretrained", "cellpose")
CONTRACT_TEST_FILES = {
    "autoencoder": "../models/test_cell_models.py",
    "cellpose": "cellpose/test_cellpose.py",
    "morphogenie": "../models/test_cell_models.py",
    "pretrained": "pretrained/test_pretrained.py",
    "shape-classifier": "shape_space/test_live_plate.py",
    "shape-latent": "shape_space/test_live_plate.py",
    "spd-dictionary": "spd_dictionary/test_spd_dictionary.py",
    "stage-score": "stage_score/test_stage_score.py",
    "trajectory": "trajectory/test_trajectory.py",
    "unet": "unet/test_unet.py",
    "virtual-stain": "virtual_stain/test_virtual_stain.py",
}


def create_default_steps(*kinds):
    steps = [step for kind in kinds for step in BUILT_INS if step.kind == kind]
    return [step() for step in steps if not any(field.is_required() for field in step.model_fields.values())]


def test_every_built_in_plugin_loads():
    assert [plugin.error for plugin in platewise.plugins() if plugin.error] == []


def test_steps_with_required_settings_are_checked_in_other_files():
    checked = create_default_steps(*{step.kind for step in BUILT_INS} - {"model"})
    others = {step.name for step in set(BUILT_INS) - set(map(type, checked))}
    assert others | {*DOWNLOADING_STEPS} == set(CONTRACT_TEST_FILES)
    for file in CONTRACT_TEST_FILES.values():
        assert "check_steps(" in (Path(__file__).parent / file).read_text()


def test_image_steps_satisfy_contract():
    kinds = ("corrector", "check", "segmenter", "featurizer", "encoder", "tracker", "track_featurizer")
    steps = [step for step in create_default_steps(*kinds) if step.name not in DOWNLOADING_STEPS]
    check_steps(*steps, channels=["Hoechst", "GFP", "Brightfield"])


@pytest.mark.parametrize(
    ("name", "directory"),
    [
        ("harmony", "vendor/operetta"),
        ("harmony-names", "cpjump1/images"),
        ("imagexpress", "vendor/imagexpress/9987_Plate_3420"),
        ("yokogawa", "vendor/yokogawa/CV8000-Minimal-DataSet-2C-3W-4S-FP2-stack"),
    ],
)
def test_importers_satisfy_contract(shared, name, directory):
    check_steps(platewise.load_recipe().step("importer", name), inputs=[shared / directory])


def test_table_and_nd2_importers_satisfy_contract(shared, tmp_path):
    for name in ("table", "nd2"):
        (tmp_path / name).mkdir()
    image = next((shared / "cpjump1/images").glob("*.tiff"))
    (tmp_path / "table/load_data.csv").write_text(
        f"Metadata_Well,Metadata_Site,FileName_DNA,PathName_DNA\nA01,1,{image.name},{image.parent}\n"
    )
    (tmp_path / "nd2/WellA01_Seq0000.nd2").symlink_to(shared / "vendor/nd2/cluster.nd2")
    for name, directory in (("load-data", "table"), ("nd2", "nd2")):
        check_steps(platewise.load_recipe().step("importer", name), inputs=[tmp_path / directory])


@pytest.mark.parametrize("kind", ["normalizer", "scorer"])
def test_screen_steps_satisfy_contract(kind):
    check_steps(*create_default_steps(kind))
