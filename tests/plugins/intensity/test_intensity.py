import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import platewise
from platewise_plugins.intensity.quantiles import compute_quantiles


def measure_intensities(image, labels):
    table = platewise.measure(
        {"DNA": np.array(image, np.float32)},
        {"Cells": np.array(labels)},
        settings={"featurizers": "intensity"},
    )
    return table[:, 2:].rename(lambda name: name.split("_", 2)[2].removesuffix("_DNA")).to_dicts()


def compute_reference_quantile(values, fraction):
    return np.interp(len(values) * fraction, np.arange(len(values)), np.sort(values))


def test_quantile_position_is_n_times_q():
    (actual,) = measure_intensities([[0.5, 0.125, 0.375, 0.25]], [[1, 1, 1, 1]])
    names = ["LowerQuartileIntensity", "MedianIntensity", "UpperQuartileIntensity", "MADIntensity"]
    assert [actual[name] for name in names] == [0.25, 0.375, 0.5, 0.125]


@given(st.integers(0, 1000), st.integers(2, 30), st.sampled_from([3, 1000]))
def test_intensities_match_numpy(seed, size, levels):
    rng = np.random.default_rng(seed)
    labels = ndimage.median_filter(rng.integers(0, 4, (size, size + 3)), 3)
    labels[0, :2] = 0, 9
    image = (rng.integers(0, levels, labels.shape) / levels - 0.1).astype(np.float32).astype(float)
    for actual, object_id in zip(measure_intensities(image, labels), np.unique(labels)[1:], strict=True):
        mask = labels == object_id
        values, edge = image[mask], image[mask & ~ndimage.binary_erosion(mask, border_value=1)]
        mass, peak = ndimage.center_of_mass(image * mask), np.argwhere(mask)[values.argmax()]
        expected = {
            "LowerQuartileIntensity": compute_reference_quantile(values, 0.25),
            "MedianIntensity": compute_reference_quantile(values, 0.5),
            "UpperQuartileIntensity": compute_reference_quantile(values, 0.75),
            "MADIntensity": compute_reference_quantile(
                abs(values - compute_reference_quantile(values, 0.5)), 0.5
            ),
            "MassDisplacement": np.hypot(*(np.argwhere(mask).mean(axis=0) - mass)),
            "CenterMassIntensity_Y": mass[0],
            "CenterMassIntensity_X": mass[1],
            "MaxIntensity_Y": peak[0],
            "MaxIntensity_X": peak[1],
        }
        statistics = {"Integrated": np.sum, "Mean": np.mean, "Std": np.std, "Min": np.min, "Max": np.max}
        for name, statistic in statistics.items():
            expected |= {f"{name}Intensity": statistic(values), f"{name}IntensityEdge": statistic(edge)}
        assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("size", [1, 2, 3, 40, 1001, 60_000])
@pytest.mark.parametrize("span", [(0, 1), (0.4, 0.41), (-1e9, 1e9), (0.5, 0.5), (5, 6)])
def test_quantiles_are_exact_for_any_bucket_range(size, span):
    rng = np.random.default_rng(size)
    samples = [
        rng.random(size),
        rng.lognormal(-3, 2, size),
        rng.integers(0, 2, size) + rng.normal(0, 1e-6, size),
        rng.integers(-3, 4, size) / 7,
        np.zeros(size),
    ]
    values = np.array(samples, np.float32)
    actual = compute_quantiles(
        values.ravel(), np.arange(6) * size, *np.repeat(np.array(span, float)[:, None], 5, 1)
    )
    for object_values, object_quantiles in zip(values.astype(float), actual.T, strict=True):
        expected = [compute_reference_quantile(object_values, q) for q in (0.25, 0.5, 0.75)]
        assert object_quantiles == pytest.approx(
            [*expected, compute_reference_quantile(abs(object_values - expected[1]), 0.5)],
            rel=1e-12,
            abs=1e-15,
        )


def test_zero_intensity_gives_null_center_of_mass():
    (actual,) = measure_intensities([[0, 0, 1]], [[1, 1, 0]])
    assert {name for name, value in actual.items() if value is None} == {
        "MassDisplacement",
        *(f"CenterMassIntensity_{axis}" for axis in "XYZ"),
    }


def test_object_that_fills_the_image_has_no_edge():
    (actual,) = measure_intensities(np.ones((2, 2)), np.ones((2, 2), int))
    assert [value for name, value in actual.items() if name.endswith("Edge")] == [0, None, None, None, None]
