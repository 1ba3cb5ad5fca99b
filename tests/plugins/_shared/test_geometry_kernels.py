from itertools import combinations

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage, special

from platewise import Objects
from platewise_plugins._shared.geometry.distances import (
    compute_squared_distances,
    compute_squared_distances_ignoring_border,
)
from platewise_plugins._shared.geometry.hull import compute_convex_hulls, compute_enclosing_circles
from platewise_plugins._shared.geometry.moments import compute_zernike_moments
from platewise_plugins._shared.geometry.zernike import list_zernike_orders

label_images = arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.integers(0, 2))


def generate_blobs(size, smoothing, seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(size, size + 7)), smoothing)
    return ndimage.label(noise > 0)[0]


def generate_large_disk():
    y, x = np.ogrid[:560, :530]
    return (np.hypot(y - 250, x - 270) < 263).astype(np.uint8)


@given(label_images)
@example(generate_blobs(200, 9, seed=1))
@example(generate_large_disk())
def test_distance_transform_matches_scipy(labels):
    objects = Objects(labels)
    with_border, without_border = (
        compute_squared_distances(objects),
        compute_squared_distances_ignoring_border(objects),
    )
    for i, object_id in enumerate(objects.ids):
        mask, pixels = labels == object_id, slice(*objects.offsets[i : i + 2])
        padded = np.pad(mask, 1)
        assert np.array_equal(np.sqrt(with_border[pixels]), ndimage.distance_transform_edt(padded)[padded])
        if not mask.all():
            assert np.array_equal(np.sqrt(without_border[pixels]), ndimage.distance_transform_edt(mask)[mask])


@pytest.mark.parametrize(
    ("mask", "vertices"),
    [
        ([[1]], [[0, 0]]),
        ([[1, 0, 1, 1]], [[0, 0], [0, 3]]),
        ([[1], [1], [1]], [[0, 0], [2, 0]]),
        ([[0, 0, 1], [0, 1, 0], [1, 0, 0]], [[0, 2], [2, 0]]),
        ([[1, 1, 1], [1, 0, 0], [1, 0, 0]], [[0, 0], [2, 0], [0, 2]]),
    ],
)
def test_hulls_of_small_masks(mask, vertices):
    hulls = compute_convex_hulls(Objects(np.pad(mask, 2)))
    assert hulls.vertices[: hulls.offsets[1]].tolist() == vertices


@pytest.mark.parametrize("seed", range(20))
def test_enclosing_circle_matches_exhaustive_search(seed):
    labels = np.zeros((30, 30), int)
    labels[tuple(np.random.default_rng(seed).integers(0, 30, (2, 8)))] = 1
    points = np.argwhere(labels) - np.argwhere(labels).min(axis=0)
    centers = [(a + b) / 2 for a, b in combinations(points, 2)]
    centers += [
        np.linalg.lstsq(2 * np.array([b - a, c - a]), [b @ b - a @ a, c @ c - a @ a])[0]
        for a, b, c in combinations(points, 3)
    ]
    radius, *center = min((np.hypot(*(points - center).T).max(), *center) for center in centers)
    assert compute_enclosing_circles(compute_convex_hulls(Objects(labels)))[0] == pytest.approx(
        [*center, radius]
    )


@pytest.mark.parametrize("is_weighted", [False, True])
def test_zernike_moments_are_sums_of_jacobi_polynomials(is_weighted):
    objects = Objects(generate_blobs(60, 4, seed=2))
    circles = compute_enclosing_circles(compute_convex_hulls(objects)) + np.array(
        [0, 0, 0.01]
    )  # no pixel on the circle
    weights = np.random.default_rng(0).random(objects.offsets[-1], np.float32) if is_weighted else None
    actual = compute_zernike_moments(objects, circles, 20, weights=weights)
    for i, (*center, radius) in enumerate(circles):
        z = (np.argwhere(objects.crop(i)[1]) - center) @ [1, 1j] / radius
        w = weights[objects.offsets[i] : objects.offsets[i + 1]] if is_weighted else 1
        expected = [
            (w * z**m * special.eval_jacobi((n - m) // 2, 0, m, 2 * abs(z) ** 2 - 1)).sum()
            for n, m in list_zernike_orders(20)
        ]
        np.testing.assert_allclose(actual[i], expected, atol=1e-7 * len(z))
