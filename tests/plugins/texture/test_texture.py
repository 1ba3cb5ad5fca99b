import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from skimage.feature import graycomatrix, graycoprops

import platewise
from platewise_plugins.texture.definitions import FEATURES


def measure_texture(image, labels, **settings):
    """Return the features as (objects, scales, directions, features)."""
    settings = {"featurizers": "texture"} | {f"texture.{key}": value for key, value in settings.items()}
    table = platewise.measure({"DNA": image}, {"Cells": np.array(labels)}, settings=settings)
    return table[:, 2:].to_numpy().reshape(len(table), -1, 4, len(FEATURES))


def compute_reference_features(gray, scale):
    """Return (directions, features), from scikit-image's matrices and Haralick's formulas."""
    features = []
    for direction in range(4):
        distance = scale * np.sqrt(1 + direction % 2)
        matrix = graycomatrix(gray, [distance], [direction * np.pi / 4], int(gray.max()) + 1, symmetric=True)
        matrix[0] = matrix[:, 0] = 0
        if not matrix.any():
            return np.zeros((4, len(FEATURES)))
        p = matrix[:, :, 0, 0] / matrix.sum()
        i, j = np.indices(p.shape)
        sums, differences = (np.bincount(index.ravel(), p.ravel()) for index in (i + j, abs(i - j)))
        joint, marginal = stats.entropy(p.ravel(), base=2), stats.entropy(p.sum(axis=0), base=2)
        information = stats.entropy(p.ravel(), np.outer(p.sum(axis=0), p.sum(axis=1)).ravel(), base=2)
        features.append(
            [graycoprops(matrix, name).item() for name in ("ASM", "contrast", "correlation", "variance")]
            + [graycoprops(matrix, "homogeneity").item(), np.sum(p * (i + j))]
            + [np.cov((i + j).ravel(), aweights=p.ravel(), ddof=0), stats.entropy(sums, base=2), joint]
            + [
                differences.var(),
                stats.entropy(differences, base=2),
                -information / marginal if marginal else 0,
            ]
            + [np.sqrt(max(0, 1 - np.exp(-2 * information)))]
        )
    return np.array(features)


def test_stripes_have_zero_contrast_along_their_direction():
    actual = measure_texture(np.array([[1, 4, 1, 4]] * 4, np.uint8), np.ones((4, 4), int), scales="1")[0, 0]
    assert actual[:, FEATURES.index("Contrast")].tolist() == [9, 9, 0, 9]
    assert actual[:, FEATURES.index("Correlation")].tolist() == [-1, -1, 1, -1]
    assert actual[:, FEATURES.index("Entropy")].tolist() == [1, 1, 1, 1]


@given(st.integers(0, 1000), st.integers(1, 24), st.integers(1, 24), st.sampled_from([2, 3, 12, 256]))
def test_texture_matches_scikit_image(seed, height, width, levels):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, levels, (height, width)).astype(np.uint8)
    labels = ndimage.median_filter(rng.integers(0, 4, image.shape), 3)
    labels[0, 0] = 2
    actual = measure_texture(image, labels, scales="1,2,6")
    expected = [
        [compute_reference_features(image * (labels == i), s) for s in (1, 2, 6)]
        for i in np.unique(labels[labels > 0])
    ]
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


def test_supports_more_scales_than_simd_lanes_on_wide_objects():
    rng = np.random.default_rng(0)
    image = rng.integers(100, 130, (40, 150)).astype(np.uint8)
    labels = 1 + (ndimage.gaussian_filter(rng.normal(size=image.shape), 8) > 0)
    scales = (1, 2, 3, 5, 8, 13, 21)
    expected = [[compute_reference_features(image * (labels == i), s) for s in scales] for i in (1, 2)]
    np.testing.assert_allclose(measure_texture(image, labels, scales=scales), expected, rtol=1e-6, atol=1e-6)


def test_large_object_with_all_gray_levels_matches_reference():
    image = np.random.default_rng(0).integers(0, 256, (400, 400)).astype(np.uint8)
    image[:300] = 7
    actual = measure_texture(image, np.ones(image.shape, int), scales="3")
    np.testing.assert_allclose(actual[0, 0], compute_reference_features(image, 3), rtol=1e-6)


def test_direction_without_pairs_gives_zeros_at_that_scale():
    actual = measure_texture(np.full((2, 9), 5, np.uint8), np.ones((2, 9), int), scales="1,2,10000")[0]
    assert actual[0, :, FEATURES.index("SumAverage")].tolist() == [10] * 4
    assert not actual[1:].any()


@pytest.mark.parametrize(
    ("pixel", "levels", "level"),
    [
        (np.uint16(128), 256, 0),
        (np.uint16(129), 256, 1),
        (np.float32(-0.5), 256, 0),
        (np.float32(3), 256, 255),
        (np.uint8(254), 8, 6),
        (np.uint8(255), 8, 7),
    ],
)
def test_gray_levels_are_quantized_over_the_camera_range(pixel, levels, level):
    actual = measure_texture(np.full((2, 2), pixel), np.ones((2, 2), int), scales="1", levels=levels)
    assert actual[0, 0, 0, FEATURES.index("SumAverage")] == 2 * level


def test_texture_is_invariant_to_other_objects_and_ids():
    rng = np.random.default_rng(0)
    labels = ndimage.gaussian_filter(rng.normal(size=(6, 60, 70)), (0, 5, 5)).argmax(axis=0)
    image = rng.integers(0, 256, labels.shape).astype(np.uint8)
    combined = measure_texture(image, labels)
    assert combined[:, 0].any(axis=(1, 2)).all()
    for row, object_id in enumerate(np.unique(labels)[1:]):
        assert np.array_equal(measure_texture(image, (labels == object_id) * 2**40)[0], combined[row])


@given(st.integers(0, 1000), st.sampled_from([3, 20, 256]), st.sampled_from([0, 1]), st.floats(0.5, 1))
def test_texture_is_invariant_to_nesting_in_another_compartment(seed, levels, shift, fraction):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, levels, (20, 90)).astype(np.uint8)
    cells = ndimage.gaussian_filter(rng.normal(size=(6, *image.shape)), (0, 3, 9)).argmax(axis=0)
    inner = np.roll(cells * (cells != 2) * (rng.random(cells.shape) < fraction), shift)
    settings = {"featurizers": "texture"}
    combined = platewise.measure({"DNA": image}, {"Inner": inner, "Cells": cells}, settings=settings)
    for name, labels in (("Inner", inner), ("Cells", cells)):
        isolated = platewise.measure({"DNA": image}, {name: labels}, settings=settings)[:, 2:]
        np.testing.assert_allclose(combined[isolated.columns].drop_nulls(), isolated, rtol=1e-6, atol=1e-7)
