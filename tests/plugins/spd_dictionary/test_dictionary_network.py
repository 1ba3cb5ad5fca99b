from functools import partial

import numpy as np
import pytest
import torch
from scipy import ndimage

from platewise.models import train_network
from platewise_plugins import spd
from platewise_plugins.spd_dictionary import SpdDictionary, patches
from platewise_plugins.spd_dictionary.network import Dictionary, compute_relative_losses
from platewise_plugins.spd_dictionary.training import draw_crops

SETTINGS = SpdDictionary(size="tiny", atoms=3, steps=60, batch_size=8, learning_rate=0.05, device="cpu")


@pytest.fixture(scope="module")
def pixels():
    """Noise, with regions of a smooth texture."""
    rng = np.random.default_rng(0)
    regions = ndimage.gaussian_filter(rng.normal(size=(128, 128)), 8) > 0
    texture = 12 * ndimage.gaussian_filter(rng.normal(size=regions.shape), 1.5)
    return (rng.normal(size=regions.shape) + regions * texture).astype(np.float32)[None]


@pytest.fixture
def network(pixels):
    torch.manual_seed(0)
    network = Dictionary.from_settings(SETTINGS, 1)
    network.compute_loss_terms(torch.from_numpy(pixels)[None])
    return network.eval().requires_grad_(False)


def test_plain_loss_collapses_the_features_and_relative_loss_does_not(pixels):
    def compute_plain_losses(terms, *, sparsity, smoothness):
        return {"all": terms["stein"] + sparsity * terms["sparsity"] + smoothness * terms["smoothness"]}

    def train_and_measure_spread(compute_losses):
        _, history = train_network(
            partial(Dictionary.from_settings, SETTINGS, 1),
            lambda network, images: compute_losses(
                network.compute_loss_terms(images), sparsity=0.02, smoothness=1
            ),
            draw=partial(draw_crops, [pixels], 32),
            validation=[pixels[None]],
            settings=SETTINGS,
            metrics=lambda network, images: network.compute_loss_terms(images),
        )
        return history["spread"][-1], history["stein"][-1]

    (collapsed, _), (spread, stein) = (
        train_and_measure_spread(compute_plain_losses),
        train_and_measure_spread(compute_relative_losses),
    )
    assert spread > 3 * collapsed
    assert stein < 0.4 * spread


def test_constant_features_have_a_relative_loss_of_one(network, pixels):
    network.mixer.weight.zero_()
    terms = network.train().compute_loss_terms(torch.from_numpy(pixels)[None])
    assert terms["stein"] == pytest.approx(0, abs=1e-9)
    assert compute_relative_losses(terms, sparsity=0, smoothness=0)["stein"] == pytest.approx(1)


def test_stein_term_is_the_divergence_from_the_weighted_atoms(network, pixels):
    from scipy.linalg import expm

    images = torch.from_numpy(pixels)[None, :, :20, :20]
    weights = network(images)[0, :-1].flatten(1).T.double()
    reconstruction = expm(spd.from_vectors(network.origin + weights @ network.atoms).numpy())
    covariances = network.compute_covariances(images).reshape(reconstruction.shape).numpy()
    mean, a, b = (
        np.linalg.slogdet(m).logabsdet
        for m in ((covariances + reconstruction) / 2, covariances, reconstruction)
    )
    assert network.compute_loss_terms(images)["stein"] == pytest.approx(np.mean(mean - (a + b) / 2), rel=1e-5)
    torch.testing.assert_close(network.atoms @ network.atoms.T, torch.eye(3).double())


def test_weights_are_invariant_to_intensity_offset_and_tiling(network, pixels, monkeypatch):
    image = pixels[:, :101, :90]
    untiled, _ = patches.encode_patches(network, image)
    monkeypatch.setattr(patches, "TILE_SIZE", 32)
    assert untiled.shape == (26, 23, 3)
    assert patches.encode_patches(network, image + 20)[0] == pytest.approx(untiled, abs=1e-3)


@pytest.mark.parametrize("patch", [4, 8, 12])
def test_patch_is_centered_on_its_square(patch):
    network, step = (
        Dictionary.from_settings(SETTINGS.model_copy(update={"patch": patch}), 1).eval(),
        patch // 2,
    )
    image = np.zeros((1, 60, 60), np.float32)
    image[:, 4 * step : 5 * step, 3 * step : 4 * step] = 50
    _, contrasts = patches.encode_patches(network, image)
    assert ndimage.center_of_mass(contrasts > contrasts.min() + 0.01) == pytest.approx((4, 3), abs=0.1)


def test_upsampling_matches_scipy_and_numpy():
    grid = np.random.default_rng(0).random((5, 7), np.float32)
    expected = ndimage.zoom(grid, 4, order=1, mode="nearest", grid_mode=True)
    assert patches.upsample_bilinear(grid, (19, 26), 4) == pytest.approx(expected[:19, :26], abs=1e-6)
    assert np.array_equal(
        patches.upsample_nearest(grid, (19, 26), 4), np.kron(grid, np.ones((4, 4)))[:19, :26]
    )
