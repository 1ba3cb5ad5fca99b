import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import platewise
from platewise_plugins.colocalization.costes import compute_costes_thresholds
from platewise_plugins.colocalization.ranks import Ranker, iterate_compartment_ranks

compute_dense_ranks = Ranker().rank_values


def measure_colocalization(x, y, labels, **settings):
    settings = {"featurizers": "colocalization"} | {f"colocalization.{k}": v for k, v in settings.items()}
    images = {"Y": np.array(y, np.float32), "X": np.array(x, np.float32)}
    table = platewise.measure(images, {"Cells": np.array(labels)}, settings=settings)
    return table[:, 2:].rename(lambda name: name.removeprefix("Cells_Correlation_")).to_dicts()


def simulate_channels(seed, slope, *, rounded=False, shape=(30, 40)):
    """Simulate two channels whose signals are related by `slope`, over independent background noise."""
    rng = np.random.default_rng(seed)
    signal = rng.exponential(25, shape) * (rng.random(shape) < 0.4)
    counts = rng.normal(20, 6, (2, *shape)) + np.array([signal, slope * signal + 150 * (slope < 0)])
    return (np.clip(counts.round(), 0, 255) if rounded else counts).astype(np.float32) / np.float32(255)


def compute_reference_thresholds(x, y, search):
    """Run the Costes search over 255 levels, computing each correlation directly from the pixels."""
    points = np.array([x, y], float)[:, (x > 0) | (y > 0)]
    run, rise = np.linalg.eigh(np.cov(points))[1][:, 1]

    def get_point(threshold):
        return np.float32([threshold, points[1].mean() + rise / run * (threshold - points[0].mean())])

    def compute_correlation(threshold, min_count):
        below = (x < get_point(threshold)[0]) | (y < get_point(threshold)[1])
        with warnings.catch_warnings(action="ignore"):
            return np.corrcoef(x[below], y[below])[0, 1] if below.sum() >= min_count else -1

    if search == "faster":
        left, right, valid, last, middle = 1, 255, 1, 0, 212
        while middle != last:
            if (r := compute_correlation(middle / 255, 3)) < 0:
                left = middle - 1
            elif r >= 0:
                right, valid = middle + 1, middle
            last, middle = middle, left + (right - left) // (1.2 if right - left > 6 else 2)
        return get_point((valid - 1) / 255)
    step = 1 / 255
    tested = level = step * (float(max(x.max(), y.max())) // step + 1)
    while level > float(x.max()) and get_point(level)[1] > y.max():
        level -= step
    while level > step and not (r := compute_correlation(tested := level, 2)) <= 0:
        is_unit_step = search == "accurate" or level < 10 * step or np.isnan(r)
        level -= step * (1 if is_unit_step else (1, 2, 5, 10)[np.searchsorted([0.25, 0.35, 0.45], r)])
    return get_point(tested)


def test_coefficients_of_four_pixels():
    (actual,) = measure_colocalization(
        [[1, 1, 0.5, 0]], [[0.5, 0, 0.5, 1]], [[1, 1, 1, 1]], metrics="rwc,manders,overlap"
    )
    assert actual == pytest.approx(
        {
            "Overlap_X_Y": 0.75 / np.sqrt(1.25 * 0.5),
            "K_X_Y": 0.75 / 1.25,
            "K_Y_X": 0.75 / 0.5,
            "Manders_X_Y": 1.5 / 2.5,
            "Manders_Y_X": 1 / 2,
            "RWC_X_Y": (2 / 3 + 0.5) / 2.5,
            "RWC_Y_X": (0.5 * 2 / 3 + 0.5) / 2,
        }
    )


@given(st.integers(0, 1000), st.sampled_from([-0.5, 0.3, 2]), st.booleans(), st.sampled_from([0, 15, 30]))
def test_coefficients_match_their_definitions(seed, slope, rounded, threshold):
    images = simulate_channels(seed, slope, rounded=rounded, shape=(150, 100))
    labels = np.random.default_rng(seed).choice([0, 4, 9], images[0].shape, p=[0.2, 0.1, 0.7])
    ranks = np.array([stats.rankdata(image[labels > 0], "dense") for image in images])
    weights = 1 - abs(ranks[0] - ranks[1]) / ranks.max()
    costes = compute_costes_thresholds(list(images), 65535, "faster").T
    for actual, object_id in zip(
        measure_colocalization(*images, labels, threshold=threshold), (4, 9), strict=True
    ):
        pixels, weight = images[:, labels == object_id], weights[labels[labels > 0] == object_id]
        is_above_threshold = pixels >= np.float32(threshold / 100) * pixels.max(axis=1, keepdims=True)
        both, above = is_above_threshold.all(axis=0), (pixels > costes).all(axis=0)
        x, y = pixels[:, both].astype(float)
        expected = {
            "Correlation_X_Y": np.corrcoef(pixels)[0, 1],
            "Overlap_X_Y": x @ y / np.sqrt((x @ x) * (y @ y)),
            "K_X_Y": x @ y / (x @ x),
            "K_Y_X": x @ y / (y @ y),
        }
        for i, (pair, values) in enumerate(zip(("X_Y", "Y_X"), pixels.astype(float), strict=True)):
            expected[f"Manders_{pair}"] = values[both].sum() / values[is_above_threshold[i]].sum()
            expected[f"RWC_{pair}"] = (values * weight)[both].sum() / values[is_above_threshold[i]].sum()
            expected[f"Costes_{pair}"] = (
                values[above].sum() / values[values >= costes[i]].sum() if above.any() else 0
            )
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("search", ["faster", "fast", "accurate"])
@given(st.integers(0, 1000), st.sampled_from([-2, -0.5, 0, 0.3, 1, 3]), st.booleans(), st.booleans())
def test_costes_thresholds_match_direct_search(search, seed, slope, rounded, masked):
    images = simulate_channels(seed, slope, rounded=rounded)
    images[:, :10] *= not masked  # the low pixels then correlate even if the slope is negative
    actual = compute_costes_thresholds(list(images), 255, search)[0]
    np.testing.assert_allclose(actual, compute_reference_thresholds(*images, search), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("search", ["faster", "fast", "accurate"])
def test_costes_level_count_is_bounded_for_large_ranges_and_values(search):
    x, y = simulate_channels(0, 1)
    assert np.array_equal(
        *(compute_costes_thresholds([x, y], camera_max, search) for camera_max in (2**32 - 1, 65535))
    )
    assert np.isfinite(compute_costes_thresholds([x * 1e20, y * 1e20], 65535, search)).all()


@given(
    arrays(np.float32, st.integers(1, 200), elements=st.floats(-4, 4, width=32) | st.floats(0.5, 1, width=32))
)
def test_ranks_match_scipy(values):
    ranks, count = compute_dense_ranks(values)
    assert np.array_equal(ranks + 1, stats.rankdata(values, "dense"))
    assert count == len(set(values.tolist()))


def test_adjacent_floats_have_distinct_ranks():
    steps = np.random.default_rng(0).permutation(1000).astype(np.int32)
    ranks, count = compute_dense_ranks((np.float32(0.1).view(np.int32) + steps).view(np.float32))
    assert (ranks.tolist(), count) == (steps.tolist(), 1000)


def test_fraction_over_all_pixels_is_exactly_one():
    """Normalization would amplify the rounding noise of a constant feature."""
    x, y = simulate_channels(0, 1, shape=(200, 200)) + 1
    labels = np.where(x > 1.3, np.arange(200) // 7 + 1, 0)
    actual = measure_colocalization(x, y, labels, metrics="manders,costes")
    assert {value for row in actual for value in row.values()} == {1}


def test_undefined_values_are_null():
    x, y = simulate_channels(0, 1)
    labels = np.zeros(x.shape, int)
    labels[0, :5], labels[1, :5], labels[2, 0], labels[3:] = 1, 2, 3, 4
    x[0], y[0], x[1], y[2, 0], x[2, 0] = 0, 0, 0.7, 0.6, 0.6
    y[1] += 0.5
    nulls = [
        {name for name, value in row.items() if value is None} for row in measure_colocalization(x, y, labels)
    ]
    assert len(nulls[0]) == 10
    assert nulls[1:] == [{"Correlation_X_Y"}, {"Correlation_X_Y"}, set()]


def test_disjoint_channels_give_zeros_as_in_cellprofiler():
    (actual,) = measure_colocalization([[1, 0, 1, 0]], [[0, 1, 0, 1]], [[1, 1, 1, 1]])
    assert actual == dict.fromkeys(actual, 0) | {"Correlation_X_Y": -1}


def test_one_channel_has_no_columns():
    image = np.ones((3, 3), np.uint8)
    table = platewise.measure({"DNA": image}, {"Cells": image}, settings={"featurizers": "colocalization"})
    assert table.columns == ["Metadata_ObjectNumber", "Metadata_QC_Border"]


@given(st.integers(0, 1000), st.sampled_from(["within", "across", "other ids", "empty"]))
def test_compartment_ranks_match_scipy_for_any_nesting(seed, relation):
    rng = np.random.default_rng(seed)
    image = rng.integers(-3, 30, (9, 12)).astype(np.float32)
    outer = np.repeat(rng.integers(0, 4, (9, 4)), 3, axis=1)
    inner = outer * (rng.random(outer.shape) < 0.6)
    inner = {"within": inner, "across": np.roll(inner, 1), "other ids": inner * 2, "empty": inner * 0}[
        relation
    ]
    labels = {"Inner": inner, "Outer": outer}
    frame = platewise.Frame(platewise.Layout(("X",)), {"X": image}, labels=labels)
    ranked = dict(iterate_compartment_ranks(frame, list(labels), ["X"]))
    for name in labels:
        values, (ranks,) = frame.intensities(name, "X"), ranked[name]
        assert np.array_equal(ranks.values, stats.rankdata(values, "dense") - 1)
        assert ranks.distinct_count == len(set(values))
