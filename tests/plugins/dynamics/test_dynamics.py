from itertools import combinations

import numpy as np
import pytest

import platewise
from platewise.testing import simulate_walks
from platewise_plugins._shared.motion.points import TrackPoints
from platewise_plugins._shared.motion.statistics import compute_lyapunov_exponent, compute_msd_exponent
from platewise_plugins.dynamics import Dynamics

GAP = (np.nan, np.nan)


def build_points(paths):
    """Convert a (tracks, frames, dimensions) array, in which NaN marks a gap."""
    track, time = np.indices(paths.shape[:2]).reshape(2, -1)
    return TrackPoints(len(paths), track, time, paths.reshape(len(track), -1).astype(float)).drop_nonfinite()


def measure_paths(paths, step=None, parents=None, layout=None, columns=None):
    """Return each feature's value for every track, followed by its value for the well."""
    step, points, columns = step or Dynamics(), build_points(np.array(paths, float)), columns or {}
    layout = layout or platewise.Layout((), compartments=("Cells",))
    parents = np.array(parents or [-1] * points.track_count)
    arrays = np.ones(points.track_count, int), parents, points.track, points.time, points.coordinates
    track_values, well_values = step.measure(platewise.Tracks(layout, len(paths[0]), *arrays, columns))
    values = np.vstack([track_values, well_values])
    return dict(zip(step.columns(layout, list(columns)), values.T, strict=True))


@pytest.mark.parametrize("exponent", [0.2, 0.5, 1, 1.5, 2])
@pytest.mark.parametrize("dimensions", [2, 13])
def test_recovers_msd_exponent_from_tracks_with_gaps(exponent, dimensions):
    paths = simulate_walks(200, 60, exponent=exponent, dimensions=dimensions)
    paths[np.random.default_rng(0).random(paths.shape[:2]) < 0.1] = np.nan
    assert compute_msd_exponent(build_points(paths), 10)[-1] == pytest.approx(exponent, abs=0.03)


def test_matches_theory_for_brownian_and_directed_motion():
    rng = np.random.default_rng(1)
    brownian = rng.normal(size=(200, 60, 2)).cumsum(axis=1)
    directed = 0.1 * brownian + np.arange(60)[:, None] * rng.normal(size=(200, 1, 2))
    assert measure_paths(brownian)["MSDExponent"][-1] == pytest.approx(1, abs=0.03)
    assert measure_paths(directed)["MSDExponent"][-1] == pytest.approx(2, abs=0.03)
    assert measure_paths(brownian)["Speed"][-1] == pytest.approx(np.sqrt(np.pi / 2), rel=0.02)
    assert abs(measure_paths(brownian)["RadialVelocity"][-1]) < 0.03


def test_short_fast_tracks_do_not_bias_msd_exponent():
    paths = simulate_walks(400, 60)
    paths[:200] *= 10
    paths[:200, 6:] = np.nan
    assert compute_msd_exponent(build_points(paths), 10)[-1] == pytest.approx(1, abs=0.03)


def test_speed_persistence_and_radial_velocity_match_known_values():
    outward, oscillating = [(0, 2), (0, 4), (0, 6), (0, 8)], [(3, 0), (2, 0), (3, 0), (2, 0)]
    gapped = [(0, -1), GAP, (0, -50), (0, -53)]
    layout = platewise.Layout((), pixel_size=0.5, frame_interval=900)
    result = measure_paths([outward, oscillating, gapped], Dynamics(centre=(0, 0)), layout=layout)
    np.testing.assert_allclose(result["Speed"], [4, 2, 6, 24 / 7])
    np.testing.assert_allclose(result["RadialVelocity"], [4, -2 / 3, 6, 16 / 7])
    np.testing.assert_allclose(result["Persistence"], [1, -1, np.nan, 0])


def test_center_is_estimated_or_set_in_xy_order():
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)[:, None, None]
    rays = [100, 300] + np.arange(20, 26)[:, None] * np.concatenate([np.sin(angles), np.cos(angles)], axis=2)
    for step in (Dynamics(), Dynamics(centre=(300, 100))):
        np.testing.assert_allclose(measure_paths(rays, step)["RadialVelocity"], 1)


def test_division_rate_is_relative_to_observed_time():
    mother, daughter = [(0, 0), (0, 0), GAP, GAP, GAP], [GAP, GAP, (1, 1), (1, 1), (1, 1)]
    result = measure_paths([mother, daughter, daughter], parents=[-1, 0, 0])
    np.testing.assert_allclose(result["DivisionRate"], [1 / 2, 0, 0, 1 / 6])


@pytest.mark.parametrize("rate", [-0.1, 0, 0.07])
def test_lyapunov_exponent_equals_rate_of_exponential_flow(rate):
    paths = np.random.default_rng(0).normal(size=(40, 1, 3)) * np.exp(rate * np.arange(20))[:, None]
    paths[:10, 12:] = np.nan
    np.testing.assert_allclose(compute_lyapunov_exponent(build_points(paths)), rate, atol=1e-9)


def test_lyapunov_exponent_of_few_tracks_is_mean_slope_of_all_pairs():
    paths = np.random.default_rng(0).normal(size=(16, 30, 2)).cumsum(axis=1)
    log_distances = [np.log(np.linalg.norm(a - b, axis=1)) for a, b in combinations(paths, 2)]
    expected = np.polyfit(np.arange(30), np.transpose(log_distances), 1)[0].mean()
    assert compute_lyapunov_exponent(build_points(paths))[-1] == pytest.approx(expected)


def test_transition_rates_skip_in_transition_frames():
    states = np.array(list("AA?BB" + "AAAAA"))
    phenotypes = {"A": "A", "B": "B", "?": "InTransition"}
    columns = {f"Cells_Phenotype_{name}": (states == state) * 1.0 for state, name in phenotypes.items()}
    result = measure_paths(np.zeros((2, 5, 2)), columns=columns)
    assert [name for name in result if name.startswith("Transition")] == ["Transition_A_B", "Transition_B_A"]
    np.testing.assert_allclose(result["Transition_A_B"], [1 / 3, 0, 1 / 7])
    np.testing.assert_allclose(result["Transition_B_A"], [0, np.nan, 0])


def test_custom_features_use_divisors_and_treat_nan_as_gap():
    step = Dynamics.parse({"features": "Cells_A:2,Cells_B:1"})
    columns = {"Cells_A": np.array([0, 6, np.nan, 12, 18.0]), "Cells_B": np.array([0, 4, 8, 0, 4.0])}
    assert measure_paths(np.zeros((1, 5, 2)), step, columns=columns)["Feature_Speed"][-1] == 5
    columns["Cells_A"][:] = np.nan
    assert np.isnan(measure_paths(np.zeros((1, 5, 2)), step, columns=columns)["Feature_Lyapunov"]).all()
