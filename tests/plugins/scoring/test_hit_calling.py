import math

import numpy as np
import polars as pl
import pytest
from scipy import stats

import platewise
from platewise.columns import select_feature_columns
from platewise.profiles import Profiles, read_profiles, select_wells, simulate_profiles
from platewise.profiles.normalization import ProfileSettings
from platewise.profiles.preparation import prepare_screen
from platewise.profiles.scoring import run_scorers
from platewise_plugins._shared.significance import compute_q_values
from platewise_plugins.scoring.replicates import compute_p_value
from platewise_plugins.scoring.tail import compute_tail_probability

COMPOUND = pl.col("Metadata_Compound")


def build_layout(controls, treatments, replicates=1):
    return ["DMSO"] * controls + [f"c{index}" for index in range(treatments) for _ in range(replicates)]


def get_hits(results):
    return dict(results.hits().filter("Hit").select("Treatment", "HitBy").rows())


@pytest.mark.parametrize("plates", [1, 2])
def test_map_and_p_values_match_copairs(screen, tmp_path, plates):
    from copairs import map as copairs

    effects = {f"c{index}": index / 3 for index in range(8)}
    table = simulate_profiles(build_layout(12, 8, 4 // plates), effects=effects, plates=plates, features=60)
    # These settings fit nothing on the controls, so copairs can be given the same profiles.
    results = screen(table, settings={"profiles": {"reference": "plate", "sphere": False}})
    wells = results.normalized().to_pandas()
    wells["Metadata_Reference"] = np.where(wells["Metadata_Compound"] == "DMSO", wells.index, -1)
    keys, values = ["Metadata_Compound", "Metadata_Reference"], wells[select_feature_columns(wells.columns)]
    scores = copairs.average_precision(wells[keys], values.to_numpy(), keys, [], [], keys, progress_bar=False)
    scores = scores[scores["Metadata_Compound"] != "DMSO"]
    expected = copairs.mean_average_precision(
        scores, keys[:1], 20_000, 0.05, 0, progress_bar=False, max_workers=1, cache_dir=tmp_path
    )
    actual = results.hits()
    assert actual["mAP"].min() < 0.5 < actual["mAP"].max()
    np.testing.assert_allclose(actual["mAP"], expected["mean_average_precision"], atol=1e-6)
    np.testing.assert_allclose(actual["mAP_P"], expected["p_value"], atol=0.015)
    np.testing.assert_allclose(actual["mAP_Q"], expected["corrected_p_value"], atol=0.025)


def test_two_replicates_bound_map_p_value(screen):
    results = screen(simulate_profiles(build_layout(16, 10, 2), effects={"c0": 10}))
    first = results.hits().row(0, named=True)
    assert (first["mAP"], first["mAP_P"], first["mAP_SmallestP"]) == pytest.approx((1, 1 / 17, 1 / 17))
    assert "10 of 10 treatments have too few replicates to reach significance" in results.messages[0]
    assert get_hits(results) == {"c0": "distance"}


def test_sampled_p_values_agree_with_exact_ones():
    for score in (0.2, 0.4, 0.7):
        exact, sampled = (compute_p_value(score, 4, 24, draws)[0] for draws in (math.comb(28, 4), 20_000))
        assert sampled == pytest.approx(exact, abs=0.01)


def test_replicated_actives_are_hits_by_map(screen):
    results = screen(simulate_profiles(build_layout(16, 10, 4), effects={"c0": 3, "c1": 3}))
    assert get_hits(results) == {"c0": "mAP", "c1": "mAP"}
    assert results.messages == []


@pytest.mark.parametrize("seed", range(3))
def test_unreplicated_screen_detects_strong_actives(screen, seed):
    actives = {f"c{index}": 6 for index in range(10)}
    results = screen(simulate_profiles(build_layout(32, 352), effects=actives, seed=seed))
    called = set(get_hits(results))
    assert len(called & set(actives)) >= 9
    assert len(called - set(actives)) <= 1
    table, summary = results.hits(), results.record["summaries"]["hits"]
    assert table["Hit"].equals(table["Distance"] >= table["Distance_Threshold"])
    assert summary["expected_false_by_distance"] == pytest.approx(0.05 * len(called))


@pytest.mark.parametrize("controls", [6, 16, 100])
@pytest.mark.parametrize("wells", [1, 3])
def test_distance_p_values_are_calibrated(controls, wells):
    random = np.random.default_rng(0)
    p_values = []
    for _ in range(300):
        distances = np.median(1 + random.exponential(0.2, (100, wells)), axis=1)
        p_values.append(
            compute_tail_probability(distances, np.array(wells), 1 + random.exponential(0.2, controls))
        )
    assert 0.0005 < np.mean(np.array(p_values) < 0.01) < 0.014


@pytest.fixture(params=["lincs", "simulated"])
def control_wells(request):
    if request.param == "simulated":
        return read_profiles(simulate_profiles(["DMSO"] * 24))
    shared = request.getfixturevalue("shared")
    wells = read_profiles(shared / "tables/lincs/SQ00015054_normalized_feature_select.csv.gz")
    return wells.take(select_wells(wells.metadata, "pert_type=control"))


@pytest.mark.parametrize("size", [1, 2, 4])
def test_relabeled_controls_have_low_false_hit_rate(control_wells, size):
    recipe = platewise.load_recipe(None, {"scorers": "distance,replicates,standout,hits"})
    normalizer, scorers = recipe.step("normalizer", "pooled"), recipe.steps("scorer")
    random, screens_with_hits = np.random.default_rng(2), 0
    for _ in range(50):
        names = random.permutation(build_layout(16, 8 // size, size))
        relabeled = Profiles(
            control_wells.metadata.with_columns(Metadata_Compound=names),
            control_wells.values,
            control_wells.features,
        )
        screen = prepare_screen(
            relabeled, ProfileSettings(), normalizer, negative="Compound=DMSO", treatment=["Compound"]
        )[0]
        screens_with_hits += run_scorers(screen, scorers).treatments["Hit"].any()
    assert screens_with_hits <= 4


@pytest.mark.parametrize("replicates", [2, 4])
def test_single_feature_effect_is_hit(screen, replicates):
    table = simulate_profiles(build_layout(12, 6, replicates), features=1500)
    speed = np.random.default_rng(0).normal(1, 0.05, len(table)) * np.where(
        table["Metadata_Compound"] == "c3", 0.4, 1
    )
    results = screen(table.with_columns(Tracks_Speed=speed, Tracks_Displacement=speed * 20))
    assert get_hits(results) == {"c3": "feature"}
    row = results.hits().row(3, named=True)
    assert row["Standout"] == row["TopFeature"] == "Tracks_Speed"


def test_standout_p_value_is_at_least_t_test_p_value(screen):
    values = np.array([0.1, -0.3, 0.4, 0, -0.2, 0.3, 4.9, 5, 5, 5])
    table = simulate_profiles(build_layout(6, 1, 4), features=9).with_columns(Speed=values)
    expected = 10 * stats.ttest_ind(values[:6], values[6:]).pvalue
    assert screen(table).hits()["Standout_P"].item() == pytest.approx(expected, rel=1e-4)
    values[6:8] = 4
    expected = 10 * stats.ttest_ind(values[:6], values[6:]).pvalue
    assert screen(table.with_columns(Speed=values)).hits()["Standout_P"].item() > expected


@pytest.mark.parametrize("replicates", [1, 3])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e15])
def test_single_outlier_value_is_not_hit(screen, value, replicates):
    table = simulate_profiles(build_layout(16, 12, replicates))
    table[20, "Cells_Simulated_3"] = value
    assert get_hits(screen(table)) == {}


def test_single_failed_replicate_is_not_hit(screen):
    assert get_hits(screen(simulate_profiles(build_layout(16, 30, 2), effects={"c0": [50, 0]}))) == {}


def test_q_values_match_scipy():
    p_values = np.random.default_rng(0).random(50).round(1) ** 3
    q_values = compute_q_values(np.insert(p_values, 3, np.nan))
    np.testing.assert_allclose(q_values, np.insert(stats.false_discovery_control(p_values), 3, np.nan))
