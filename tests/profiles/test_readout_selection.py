"""Read-outs that feature selection must keep."""

import numpy as np
import polars as pl
import pytest

import platewise
from platewise.profiles import simulate_profiles

LAYOUT = ["DMSO"] * 16 + [f"c{index}" for index in range(10)] * 8
IS_ACTIVE = np.array(LAYOUT) == "c0"


@pytest.fixture
def screen(tmp_path):
    def run_screen(feature_count, columns, **profiles):
        table = simulate_profiles(LAYOUT, features=feature_count).hstack(pl.DataFrame(columns))
        design = {"negative": "Compound=DMSO", "treatment": "Compound"}
        return platewise.screen(table, out=tmp_path, settings={"profiles": profiles}, report=False, **design)

    return run_screen


def get_dropped_features(results):
    return dict(results.table("features").filter(~pl.col("Kept")).select("Feature", "Reason").rows())


def get_hits(results):
    return results.hits().filter("Hit")["Treatment"].to_list()


@pytest.mark.parametrize("feature_count", [2, 20])
def test_keeps_readout_that_is_blank_in_some_wells(screen, feature_count):
    values = np.random.default_rng(0).normal(500, 20, len(LAYOUT)) + 400 * IS_ACTIVE
    values[np.isin(LAYOUT, ["c7", "c8", "c9"])] = np.nan
    results = screen(feature_count, {"Reporter": values})
    assert not get_dropped_features(results)
    assert get_hits(results) == ["c0"]


@pytest.mark.parametrize(
    ("feature_count", "name", "baseline"),
    [(3, "Percent Positive", 0), (3, "Signal", 0), (3, "Viable %", 100), (30, "Signal", 0), (200, "Pct", 0)],
)
def test_keeps_readout_that_is_constant_in_controls(screen, feature_count, name, baseline):
    values = baseline + np.random.default_rng(0).normal(60, 4, len(LAYOUT)) * IS_ACTIVE
    results = screen(feature_count, {name: values})
    assert not get_dropped_features(results)
    assert get_hits(results) == ["c0"]


@pytest.mark.parametrize("method", ["pooled", "standardize", "robustize", "mad_robustize"])
@pytest.mark.parametrize(("name", "step", "expected"), [("Percent Positive", 0.25, 0.25), ("Foci", 1.0, 1)])
def test_one_positive_cell_is_within_the_noise(screen, method, name, step, expected):
    values = np.zeros(len(LAYOUT))
    values[[3, 20, 41]] = step
    results = screen(3, {name: values}, method=method, sphere=False)
    assert results.normalized()[name].max() == pytest.approx(expected, abs=0.07)


def test_drops_numeric_annotation_that_is_zero_in_controls(screen):
    amounts = np.concatenate([np.zeros(16), np.repeat(np.geomspace(0.01, 30, 8), 10)])
    results = screen(3, {"Amount": amounts})
    assert get_dropped_features(results) == {"Amount": "constant in the controls"}
    assert not get_hits(results)


def test_drops_quantized_feature_of_a_large_profile(screen):
    results = screen(200, {"Median": np.isin(np.arange(len(LAYOUT)), [20, 30]) * 0.5})
    assert get_dropped_features(results) == {"Median": "constant in the controls"}


def test_scales_each_cell_line_by_its_own_controls(tmp_path):
    is_bright = np.arange(len(LAYOUT)) % 2 == 1
    values = np.random.default_rng(0).normal(50, 1, (3, len(LAYOUT)))
    values[0] += 20 * (IS_ACTIVE & ~is_bright)
    table = simulate_profiles(LAYOUT, features=3).with_columns(
        *(
            pl.Series(f"Cells_Simulated_{index}", row * np.where(is_bright, 30, 1))
            for index, row in enumerate(values)
        ),
        Metadata_Line=np.where(is_bright, "bright", "dim"),
    )
    design = {"negative": "Compound=DMSO", "treatment": "Line,Compound", "within": "Line"}
    results = platewise.screen(table, out=tmp_path, report=False, **design)
    assert get_hits(results) == ["dim, c0"]
    distances = results.well_scores().filter(~IS_ACTIVE).group_by("Metadata_Line").agg(pl.median("Distance"))
    assert distances["Distance"].to_list() == pytest.approx([1, 1], abs=0.4)


def test_keeps_up_to_five_correlated_or_incomplete_readouts(screen):
    random = np.random.default_rng(0)
    values = random.normal(size=len(LAYOUT)) + random.normal(0, 0.05, (4, len(LAYOUT)))
    values[0, ::8] = np.nan
    columns = dict(zip(("Mean", "Median", "Maximum", "Sum"), values, strict=True))
    assert not get_dropped_features(screen(1, columns))
    assert len(get_dropped_features(screen(2, columns))) == 3
    assert len(get_dropped_features(screen(1, columns, max_correlation=0.9))) == 3
