import numpy as np
import pytest
from scipy import ndimage

from platewise import InputError, SettingError
from platewise_plugins import spd


def compute_features(image):
    derivatives = [ndimage.correlate1d(image, [-0.5, 0, 0.5], axis, mode="nearest") for axis in (0, 1)]
    return [image, np.hypot(*derivatives), ndimage.laplace(image, mode="nearest")]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 40), (40, 1), (9, 7), (12, 300)])
def test_object_covariances_match_numpy_and_scipy(target, shape, dtype):
    rng = np.random.default_rng(0)
    images = (1e4 + rng.normal(size=(3, *shape))).astype(dtype)
    labels = rng.choice([0, 7, 2**40], shape)
    labels[shape[0] // 2 + 1 :] = 3
    stack = np.array([feature for image in images.astype(float) for feature in compute_features(image)])
    expected = np.array([np.cov(stack[:, labels == label]) for label in np.unique(labels[labels > 0])])
    assert spd.object_covariances(images, labels, derivatives=True) == pytest.approx(expected, abs=1e-10)
    assert spd.object_covariances(images, labels) == pytest.approx(expected[:, ::3, ::3], abs=1e-12)


@pytest.mark.parametrize(("n", "size", "step"), [(1, 2, 1), (4, 5, 3), (32, 13, None), (3, 3, 2**40)])
def test_patch_covariances_match_numpy(target, n, size, step):
    images = np.random.default_rng(0).normal(size=(2, n, 13, 28))
    actual = spd.patch_covariances(images, size=size, step=step)
    windows = np.lib.stride_tricks.sliding_window_view(images, (size, size), (2, 3))
    windows = windows[:, :, :: step or size, :: step or size]
    assert actual.shape == (2, *windows.shape[2:4], n, n)
    for image, row, column in np.ndindex(actual.shape[:3]):
        expected = np.cov(windows[image, :, row, column].reshape(n, -1))
        assert np.allclose(actual[image, row, column], expected, rtol=0, atol=1e-13)


def test_strided_views_match_contiguous_copies(target):
    images = np.random.default_rng(0).normal(size=(3, 12, 20))
    for view in (images[::-1, ::-1], images[:, 2:, 3:], images[..., ::-2], images.mT):
        assert np.array_equal(spd.patch_covariances(view, size=4), spd.patch_covariances(view.copy(), size=4))
    mixed, labels = [images[0], np.asfortranarray(images[1])], np.ones((12, 20), int)
    assert np.array_equal(spd.object_covariances(mixed, labels), spd.object_covariances(images[:2], labels))


def test_single_pixels_and_non_finite_values_give_nan(target):
    images = np.array([[[1.0, 3.0, np.nan, 5.0, np.inf, 1.0]]])
    actual = spd.object_covariances(images, np.array([[1, 1, 0, 2, 3, 3]]))
    assert np.array_equal(actual.ravel(), [2, np.nan, np.nan], equal_nan=True)
    assert spd.object_covariances(images, np.zeros((1, 6), int)).shape == (0, 1, 1)


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (np.ones((2, 4, 4)), np.ones((4, 5), int)),
        (np.ones((4, 4)), np.ones((4, 4), int)),
        (np.ones((2, 4, 4)), np.ones((4, 4))),
        (np.ones((2, 4, 4)), -np.ones((4, 4), int)),
        (np.ones((2, 4, 4), "u2"), np.ones((4, 4), int)),
        (np.ones((33, 4, 4)), np.ones((4, 4), int)),
        ([], np.ones((4, 4), int)),
        ([np.ones((4, 4)), np.ones((4, 4), "f4")], np.ones((4, 4), int)),
    ],
)
def test_rejects_invalid_images_and_labels(images, labels):
    with pytest.raises(InputError):
        spd.object_covariances(images, labels)


@pytest.mark.parametrize(("size", "step"), [(1, 1), (9, 1), (4, 0)])
def test_rejects_invalid_patch_size_and_step(size, step):
    with pytest.raises(SettingError, match="8 x 20"):
        spd.patch_covariances(np.ones((2, 8, 20)), size=size, step=step)
