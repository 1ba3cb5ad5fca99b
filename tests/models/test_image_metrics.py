import numpy as np
import pytest
import scipy.linalg
import torch
from skimage.metrics import structural_similarity

import platewise
from platewise.models import frechet_distance, ssim


@pytest.mark.parametrize("shape", [(11, 11), (32, 47), (300, 139)])
def test_ssim_agrees_with_scikit_image(shape):
    rng = np.random.default_rng(0)
    first = rng.random((2, *shape))
    second = first * 0.7 + rng.normal(0, 0.1, first.shape)
    options = {"data_range": 2, "gaussian_weights": True, "use_sample_covariance": False}
    expected = [structural_similarity(a, b, **options) for a, b in zip(first, second, strict=True)]
    with torch.autocast("cpu"):
        actual = ssim(torch.tensor(first), torch.tensor(second), data_range=2)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_frechet_distance_agrees_with_scipy_sqrtm():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(80, 5)), rng.normal(1, 1, (60, 5)) @ rng.normal(size=(5, 5))
    a, b = np.cov(first.T), np.cov(second.T)
    expected = np.sum((first.mean(0) - second.mean(0)) ** 2) + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b))
    assert frechet_distance(first, second) == pytest.approx(expected.real)


def test_frechet_distance_is_exact_with_fewer_images_than_features():
    values = np.random.default_rng(0).normal(size=(6, 400))
    assert frechet_distance(values, values + 0.5) == pytest.approx(100)


def test_rejects_too_few_images_and_too_small_images():
    with pytest.raises(platewise.InputError, match="two images"):
        frechet_distance(np.ones((1, 3)), np.ones((5, 3)))
    with pytest.raises(platewise.InputError, match="11 pixels"):
        ssim(torch.ones(8, 8), torch.ones(8, 8))
