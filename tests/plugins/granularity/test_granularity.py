import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.morphology import disk, reconstruction

import platewise
from platewise_plugins.granularity.reconstruction import PADDING, compute_reconstructions, get_padded_shape

# scikit-image's `reconstruction`, the reference here, assigns to `ndarray.shape`, which NumPy 2.5 deprecates.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Setting the shape on a NumPy array:DeprecationWarning:skimage"
)


def measure_granularity(image, labels, **settings):
    settings = {"featurizers": "granularity"} | {f"granularity.{key}": v for key, v in settings.items()}
    return platewise.measure({"DNA": image}, {"Cells": labels}, settings=settings)[:, 2:].to_numpy()


def reconstruct_with_basins(image, step_count):
    padded, basins, heights = compute_reconstructions(image, step_count)
    actual = np.minimum(padded, heights[basins, :step_count].T).reshape(
        step_count, *get_padded_shape(*image.shape)
    )
    return actual[:, PADDING:, PADDING:][:, : image.shape[0], : image.shape[1]]


def reconstruct_with_skimage(image, step_count):
    eroded = image
    for _ in range(step_count):
        eroded = ndimage.grey_erosion(eroded, footprint=disk(1))
        yield reconstruction(eroded, image, footprint=disk(1))


def resample_image(image, extent, spacings):
    grid = np.meshgrid(
        *(np.arange(n) * step for n, step in zip(extent, spacings, strict=True)), indexing="ij"
    )
    return ndimage.map_coordinates(image, grid, order=1)


def compute_reference_granularity(image, labels, subsample, background_subsample, radius, length):
    """Compute the granularity directly from its definition."""
    full_shape = np.array(image.shape, float)
    reduced_shape, background_shape = full_shape * subsample, full_shape * subsample * background_subsample
    downsampled = resample_image(image, reduced_shape, [1 / subsample] * 2)
    opened = ndimage.grey_opening(
        resample_image(downsampled, background_shape, [1 / background_subsample] * 2), footprint=disk(radius)
    )
    foreground = np.maximum(
        downsampled - resample_image(opened, reduced_shape, (background_shape - 1) / (reduced_shape - 1)), 0
    )
    images = [
        image,
        *(
            resample_image(step_image, full_shape, (reduced_shape - 1) / (full_shape - 1))
            for step_image in reconstruct_with_skimage(foreground, length)
        ),
    ]
    means = np.transpose(
        [ndimage.mean(step_image, labels, np.unique(labels[labels > 0])) for step_image in images]
    )
    return -100 * np.diff(means) / means[:, :1]


def test_granule_is_counted_at_the_erosion_that_removes_it():
    image, labels = np.zeros((40, 40), np.uint8), np.zeros((40, 40), int)
    for object_id, (corner, side) in enumerate([(2, 2), (8, 3), (20, 7)], 1):
        square = np.s_[corner : corner + side, corner : corner + side]
        image[square], labels[square] = 50, object_id
    actual = measure_granularity(image, labels, subsample=1, background_subsample=1, length=4)
    np.testing.assert_allclose(actual, [[100, 0, 0, 0], [0, 100, 0, 0], [0, 0, 0, 100]], atol=1e-9)


@given(
    st.integers(0, 1000),
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from([2, 5, 1000]),
    st.integers(1, 4),
)
def test_reconstructions_match_scikit_image(seed, height, width, levels, smoothing):
    noise = np.random.default_rng(seed).integers(0, levels, (height, width))
    image = ndimage.maximum_filter(noise, smoothing).astype(np.float32)
    assert np.array_equal(reconstruct_with_basins(image, 5), list(reconstruct_with_skimage(image, 5)))


def test_reconstruction_propagates_along_a_serpentine_path():
    image = np.zeros((61, 61), np.float32)
    image[::2], image[1::4, -1], image[3::4, 0] = 1, 1, 1
    image[-4:, :5] = 1
    assert np.array_equal(reconstruct_with_basins(image, 1), [image])


@given(
    st.integers(0, 1000),
    st.tuples(st.integers(40, 70), st.integers(40, 70)),
    st.sampled_from([0.25, 0.5, 1]),
    st.sampled_from([0.3, 0.5, 1]),
    st.integers(1, 3),
)
def test_granularity_matches_its_definition(seed, shape, subsample, background_subsample, radius):
    rng = np.random.default_rng(seed)
    image = (ndimage.gaussian_filter(rng.normal(size=shape), 2) + 0.3).astype(np.float32)
    labels = ndimage.median_filter(rng.integers(0, 4, shape), 3)
    settings = {"subsample": subsample, "background_subsample": background_subsample, "radius": radius}
    np.testing.assert_allclose(
        measure_granularity(image, labels, length=6, **settings),
        compute_reference_granularity(image, labels, length=6, **settings),
        rtol=1e-5,
        atol=1e-6,
    )


def test_constant_image_is_all_background():
    actual = measure_granularity(np.full((20, 20), 9, np.uint8), np.ones((20, 20), int))
    assert actual.tolist() == [[100] + [0] * 15]


@pytest.mark.parametrize("intensity", [0, -0.1])
def test_object_with_nonpositive_mean_gives_null(intensity):
    image = np.random.default_rng(0).random((30, 30), np.float32)
    labels = np.ones((30, 30), int)
    image[9:13, 9:13], labels[9:13, 9:13] = intensity, 2
    bright, dark = measure_granularity(image, labels)
    assert np.isfinite(bright).all() and np.isnan(dark).all()
