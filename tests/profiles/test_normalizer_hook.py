import sys

import numpy as np
import polars as pl
import pytest
import safetensors.numpy

import platewise
from platewise.profiles import fit_scaling, read_profiles, select_wells, simulate_profiles
from platewise.profiles.normalization import ProfileSettings
from platewise.profiles.preparation import prepare_screen

LAYOUT = ["DMSO"] * 16 + ["active", "inactive"] * 4
DESIGN = {"negative": "Compound=DMSO", "treatment": ["Compound"]}
PLUGIN = """
    import numpy as np

    import platewise
    from platewise.profiles import Normalizer

    fit_calls = []

    class UnitLength(Normalizer):
        "Standardizes the features, and then scales each row to a fixed length."

        name = "unit-length"
        length: float = 1

        def fit(self, values, plates, reference):
            fit_calls.append((values.shape, reference.copy()))
            mean = np.array([values[reference & (plates == p)].mean(axis=0) for p in np.unique(plates)])
            return platewise.Fit({"mean": mean, "sd": (values - mean[plates])[reference].std(axis=0)})

        def transform(self, values, plates, fit):
            with np.errstate(all="ignore"):
                scaled = (values - fit.arrays["mean"][plates]) / fit.arrays["sd"]
            lengths = np.linalg.norm(np.where(np.isfinite(scaled), scaled, 0), axis=1, keepdims=True)
            return scaled * self.length / lengths

    @platewise.hookimpl
    def platewise_normalizers():
        return [UnitLength]
"""


@pytest.fixture
def table():
    return simulate_profiles(LAYOUT, effects={"active": 8}, plates=2, features=40)


@pytest.fixture
def screen(install_plugin, tmp_path):
    install_plugin("unit_length", PLUGIN)

    def run_screen(table, settings, report=False):
        settings = {"profiles.method": "unit-length"} | settings
        return platewise.screen(table, out=tmp_path / "out", settings=settings, report=report, **DESIGN)

    return run_screen


def test_third_party_normalizer_runs_with_its_settings(screen, table):
    # Profiles of equal length cannot show that a shift is larger than a position effect.
    settings = {"unit-length.length": 3, "profiles.sphere": False, "profiles.position_effects": False}
    results = screen(table, settings, report=True)
    profiles = results.normalized().select(pl.selectors.starts_with("Cells_")).to_numpy()
    np.testing.assert_allclose(np.linalg.norm(profiles, axis=1), 3)
    assert results.hits()["Hit"].to_list() == [True, False]
    assert results.record["settings"]["method"] == "unit-length"
    assert results.record["normalizer"] == {"version": 1, "settings": {"length": 3}}
    assert "unit-length" in results.report.read_text(encoding="utf-8")


def test_stores_normalizer_arrays_with_sphering(screen, table):
    arrays = safetensors.numpy.load_file(screen(table, {}).folder / "fit.safetensors")
    assert arrays.keys() == {"mean", "sd", "directions", "gains"}
    assert arrays["mean"].shape == (2, 40)


def test_refits_for_each_fold_on_all_rows_and_features(screen, table):
    screen(table, {"profiles.folds": 4, "profiles.blocklist": "*_1"})
    shapes, (controls, *folds) = zip(*sys.modules["unit_length"].fit_calls, strict=True)
    assert shapes == ((48, 40),) * 5
    np.testing.assert_array_equal(controls, table["Metadata_Compound"] == "DMSO")
    np.testing.assert_array_equal(np.sum(folds, axis=0), 3 * controls)


def test_plate_reference_is_fitted_once(screen, table):
    screen(table, {"profiles.reference": "plate"})
    ((_, reference),) = sys.modules["unit_length"].fit_calls
    assert reference.all()


def test_drops_feature_that_normalizer_cannot_scale(screen, table):
    table = table.with_columns(Readout=(pl.col("Metadata_Compound") == "active").cast(float))
    dropped = screen(table, {}).table("features").filter(~pl.col("Kept"))
    assert dropped.select("Feature", "Reason").rows() == [("Readout", "constant in the controls")]


@pytest.mark.parametrize("method", ["pooled", "standardize", "robustize", "mad_robustize"])
def test_built_in_folds_match_fit_scaling(table, method):
    wells = read_profiles(table)
    normalizer = platewise.load_recipe().step("normalizer", method)
    settings = ProfileSettings(sphere=False, blocklist=("*_1",))
    fold = prepare_screen(wells, settings, normalizer, **DESIGN)[0].folds[0]
    reference = select_wells(wells.metadata, "Compound=DMSO")
    reference[fold.held_out] = False
    values = wells.values[:, fold.kept]
    expected = fit_scaling(values, wells.plates, reference, method=method).apply(values, wells.plates)
    np.testing.assert_allclose(fold.transform(np.arange(len(wells))), expected)
    np.testing.assert_allclose(fold.scaling.apply(values, wells.plates), expected)
