import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from scipy import ndimage
from skimage.measure import block_reduce

from platewise_plugins._shared.filters import (
    approximate_opening,
    compute_self_weighted_median,
    despeckle_image,
    downsample_image,
    estimate_noise_std,
    smooth_image,
    upsample_image,
)

images = array_shapes(min_dims=2, max_dims=2, max_side=30).map(
    lambda shape: np.random.default_rng(shape).random(shape, np.float32)
)


@given(images, st.floats(0.4, 6))
def test_gaussian_filter_matches_scipy(image, sigma):
    expected = ndimage.gaussian_filter(image, sigma, mode="nearest", truncate=3)
    np.testing.assert_allclose(smooth_image(image, sigma), expected, atol=1e-5)


@given(images, st.integers(1, 5))
def test_resampling_matches_block_reduce_and_zoom(image, factor):
    blocks = downsample_image(image, factor)
    np.testing.assert_allclose(blocks, block_reduce(image, factor, np.nanmean, np.nan), atol=1e-6)
    expected = ndimage.zoom(blocks, factor, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(
        upsample_image(blocks, factor, image.shape), expected[: len(image), : image.shape[1]], atol=1e-5
    )


@given(images)
def test_despeckling_matches_separable_median_filter(image):
    expected = ndimage.median_filter(
        ndimage.median_filter(image, (3, 1), mode="mirror"), (1, 3), mode="mirror"
    )
    np.testing.assert_array_equal(despeckle_image(image), expected)


def test_noise_and_background_estimates_ignore_objects_and_gradients():
    ramp = np.tile(np.linspace(0, 100, 300, dtype=np.float32), (300, 1))
    image = ramp.copy()
    image[100:130, 100:130] += 1000
    assert estimate_noise_std(image + np.random.default_rng(0).normal(0, 5, image.shape)) == pytest.approx(
        5, rel=0.1
    )
    np.testing.assert_allclose(approximate_opening(image, 60)[:, 50:250], ramp[:, 50:250], atol=12)


def test_weighted_median_is_robust_to_many_small_values():
    assert compute_self_weighted_median(np.array([1] * 20 + [30, 31, 32])) == 31
