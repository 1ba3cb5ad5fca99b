"""`segment` and `measure` on the return value of `PlateResults.images`."""

import pickle
import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import platewise
from platewise.execution.pool import InlinePool, Pool
from platewise.plates import PlateWriter
from platewise.testing import simulate_field

RECIPE = """
featurizers = ["shape", "intensity", "texture"]
pixel_size = 0.5
[channels]
rename = {w1 = "Blue"}
ignore = ["w3"]
nuclear = "Blue"
[texture]
scales = [2]
[flatfield]
min_sites = 8
"""
MEAN = "Nuclei_Intensity_MeanIntensity_Blue"
SINGLE_FILE_PLUGIN = '''
import numpy as np, platewise

class Calibration(platewise.Featurizer):
    """Reports the pixel size and the number of frames in the fit."""
    name = "calibration"
    fit_scope = "plate"
    def fit(self, surveys, layout): return platewise.Fit({"count": np.array(len(surveys))})
    def columns(self, layout): return {"Cells": ["PixelSize", "SampleSize"]}
    def measure(self, frame, fit):
        row = [frame.layout.pixel_size, fit.arrays["count"]]
        return {"Cells": np.tile(row, (len(frame.objects("Cells")), 1))}

class Invert(platewise.Corrector):
    """Inverts the nuclear stain."""
    name = "invert"
    def correct(self, frame, fit): return {"Inverted": 1 - frame.images["Blue"]}
    def added_channels(self, layout): return ["Inverted"]

@platewise.hookimpl
def platewise_featurizers(): return [Calibration]

@platewise.hookimpl
def platewise_correctors(): return [Invert]
'''


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A 12-bit plate with strong shading, and its recipe."""
    directory = tmp_path_factory.mktemp("run_images")
    (directory / "recipe.toml").write_text(RECIPE)
    writer = PlateWriter(directory / "P.zarr", ["w1", "w2", "w3"])
    writer.write_plate(["A01"])
    for site in range(1, 13):
        images = simulate_field(seed=site, size=192).images
        planes = [(images[name] / images[name].max() * 3000 + 800) for name in ("DNA", "AGP", "ER")]
        writer.write_frame("A01", site, 0, [(p * np.linspace(0.4, 1, 192)).astype(np.uint16) for p in planes])
        writer.write_image("A01", site, (192, 192))
    writer.write_well("A01", range(1, 13))
    return directory


def run_plate(directory, out, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pool, "run_tasks", InlinePool.run_tasks)
        patch.setattr(Pool, "share_job", InlinePool.share_job)
        platewise.run(
            directory / "P.zarr", out=out, recipe=directory / "recipe.toml", workers=1, settings=settings
        )
    return platewise.find_results(out)[0]


@pytest.fixture(scope="module")
def plate(directory):
    plate = run_plate(directory, directory / "out")
    assert plate.record["scale"]["divisor"] == 4095
    assert "not corrected" not in plate.record["fits"]["corrector.flatfield"]
    assert "skipped" not in plate.record["fits"]["corrector.flatfield"]
    return plate


def assert_run_values(table, plate):
    features = pl.exclude("^Metadata_.*$")
    expected = plate.cells("A01").filter(Metadata_Site=1).select(features)
    assert expected.height > 0
    assert_frame_equal(table.select(features.cast(pl.Float32)), expected, check_exact=True)


@pytest.mark.parametrize("has_recipe", [False, True])
def test_segment_and_measure_give_run_values(directory, plate, has_recipe):
    recipe = directory / "recipe.toml" if has_recipe else None
    images, labels = plate.images("A01", 1), plate.labels("A01", 1)
    np.testing.assert_equal(platewise.segment(images, recipe=recipe), labels)
    assert_run_values(platewise.measure(images, labels, recipe=recipe), plate)
    np.testing.assert_equal(images, plate.images("A01", 1))


def test_copies_give_run_values(plate):
    images = plate.images("A01", 1)
    for duplicate in (images.copy(), images | {}, pickle.loads(pickle.dumps(images))):
        assert_run_values(platewise.measure(duplicate, plate.labels("A01", 1)), plate)


def test_plain_arrays_are_divided_by_dtype_range(plate):
    images, labels = plate.images("A01", 1), plate.labels("A01", 1)
    assert type(images["Blue"]) is np.ndarray
    table = platewise.measure(dict(images), labels, settings={"featurizers": "intensity"})
    mask = labels["Nuclei"] == table["Metadata_ObjectNumber"][0]
    assert table[MEAN][0] == pytest.approx(images["Blue"][mask].mean() / 65535, rel=1e-5)


def test_explicit_settings_take_precedence(plate):
    images, labels = plate.images("A01", 1), plate.labels("A01", 1)

    def measure_intensity(images, **settings):
        return platewise.measure(images, labels, settings={"featurizers": "intensity", **settings})

    expected = measure_intensity(images)[MEAN].to_numpy() * 4095 / 65535
    np.testing.assert_allclose(measure_intensity(images, bit_depth=16)[MEAN], expected, rtol=1e-5)
    assert_frame_equal(
        measure_intensity(images, correctors=[], bit_depth=16), measure_intensity(dict(images))
    )
    assert not any("w2" in name for name in measure_intensity(images, **{"channels.ignore": "w2"}).columns)
    assert list(platewise.segment(images, segmenter="bodies")) == ["Cells"]
    for settings in ({"channels.nuclear": "w2"}, {"watershed.diameter": 60}):
        assert not np.array_equal(platewise.segment(images, settings=settings)["Nuclei"], labels["Nuclei"])
    with pytest.raises(platewise.SettingError, match="Run the plate with these settings"):
        measure_intensity(images, **{"flatfield.channels": "w2"})


def test_edited_mapping_retains_scale_and_correction(plate):
    images, labels = plate.images("A01", 1), plate.labels("A01", 1)
    expected = platewise.measure(images, labels)[MEAN]
    images["Other"] = images.pop("w2")
    images["Blue"] = images["Blue"] / np.float32(4095)
    table = platewise.measure(images, labels)
    assert table[MEAN].equals(expected)
    assert "Nuclei_Intensity_MeanIntensity_Other" in table.columns
    images.update({name: image[:50] for name, image in images.items()})
    with pytest.raises(platewise.InputError, match="correctors"):
        platewise.segment(images)


def test_missing_fit_is_an_error(directory, plate, tmp_path):
    shutil.copytree(directory / "out", tmp_path / "out", ignore=shutil.ignore_patterns("*flatfield*"))
    with pytest.raises(platewise.InputError, match="flatfield"):
        platewise.segment(platewise.find_results(tmp_path / "out")[0].images("A01", 1))


def test_plugin_file_runs_only_if_caller_passes_it(directory, tmp_path, caplog):
    (tmp_path / "steps.py").write_text(SINGLE_FILE_PLUGIN)
    settings = {"plugins": [str(tmp_path / "steps.py")]}
    plate = run_plate(
        directory, tmp_path / "out", featurizers="intensity,calibration", correctors="invert", **settings
    )
    images, labels = plate.images("A01", 1), plate.labels("A01", 1)
    assert_run_values(platewise.measure(images, labels, settings=settings), plate)
    assert platewise.measure(images, labels, settings=settings, pixel_size=2)["Cells_PixelSize"][0] == 2
    with pytest.raises(platewise.SettingError, match=r"corrector 'invert'.*recipe="):
        platewise.measure(images, labels)
    assert "Cells_PixelSize" not in platewise.measure(images, labels, settings={"correctors": []}).columns
    assert "'calibration'" in caplog.text
