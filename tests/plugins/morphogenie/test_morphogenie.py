import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import platewise
from platewise.models import TrainingSettings, train_network
from platewise.testing import DMSO, Phenotype, Treatment, simulate_plate
from platewise_plugins.morphogenie import MorphoGenie
from platewise_plugins.morphogenie.fidelity import build_feature_distance
from platewise_plugins.morphogenie.gan import Gan
from platewise_plugins.morphogenie.genie import TrainedNetworks
from platewise_plugins.morphogenie.interpretation import (
    average_by_category,
    compute_disentanglement_score,
    compute_heat_map,
    compute_variance_map,
)
from platewise_plugins.morphogenie.names import FEATURES
from platewise_plugins.morphogenie.ranking import rank_latents
from platewise_plugins.morphogenie.search import select_best_index
from platewise_plugins.morphogenie.unmixing import unmix_latents
from platewise_plugins.morphogenie.vae import Vae

RADII = np.hypot(*(np.indices((32, 32)) - 15.5))


def sample_disks(rng, count):
    radius, brightness = rng.uniform(5, 14, (count, 1, 1, 1)), rng.uniform(0.3, 0.9, (count, 1, 1, 1))
    return {"images": (brightness * (radius - RADII).clip(0, 1)).astype(np.float32)}


@pytest.mark.parametrize("variant", ["factor-vae", "vae", "beta-vae", "aae"])
def test_each_variant_reconstructs_disk_size(variant):
    def build_vae():
        return Vae.from_settings(MorphoGenie(variant=variant), 1)

    images = torch.tensor(sample_disks(np.random.default_rng(1), 64)["images"])
    settings = TrainingSettings(steps=40, batch_size=8)
    vae, _ = train_network(
        build_vae,
        build_vae().build_phases(4),
        draw=sample_disks,
        validation=[],
        settings=settings,
        convolutional=True,
    )
    with torch.no_grad():
        reconstructed = vae.decode_logits(vae.encoder(images)).sigmoid()
    assert np.corrcoef(reconstructed.sum((1, 2, 3)), images.sum((1, 2, 3)))[0, 1] > 0.9


def test_critic_detects_only_dependent_latents():
    def train_critic(transform):
        def sample_batch(rng, count):
            return {"codes": transform(rng.normal(size=(count, 10))).astype(np.float32)}

        vae = Vae.from_settings(MorphoGenie(), 1)
        settings, validation = (
            TrainingSettings(steps=60, batch_size=64),
            [sample_batch(np.random.default_rng(1), 512)],
        )
        return train_network(
            lambda: vae, vae.build_phases(1)[1:], draw=sample_batch, validation=validation, settings=settings
        )[1]

    assert train_critic(lambda z: z[:, [0] * 10])["critic"][-1] < 0.3
    assert train_critic(np.exp)["critic"][-1] == pytest.approx(np.log(2), abs=0.02)


def test_unmixing_recovers_factors_and_preserves_reconstructions():
    rng, vae = np.random.default_rng(0), Vae.from_settings(MorphoGenie(latents=3), 1).eval()
    factors = rng.uniform(-2, 2, (2000, 3))
    mixed = factors @ np.array([[1, 0.7, 0], [-0.6, 1, 0], [0, 0, 0.1]])
    vae.encoder.centre.normal_()
    images = torch.tensor(sample_disks(rng, 8)["images"])
    with torch.no_grad():
        before = vae.encoder(images)
        reconstructed = vae.decode_logits(before)
        unmix_latents(vae, mixed)
        after = vae.encoder(images)
        torch.testing.assert_close(vae.decode_logits(after), reconstructed, atol=1e-4, rtol=0)
    unmixed = mixed @ np.linalg.lstsq(before.numpy(), after.numpy())[0]
    np.testing.assert_allclose(np.abs(np.corrcoef(unmixed.T, factors.T)[:3, 3:]), np.eye(3), atol=0.08)


def test_paper_size_has_published_shapes_and_defaults():
    model = MorphoGenie.parse({"size": "paper", "steps": "7"})
    assert (model.steps, model.gan_steps, model.distillation, model.r1) == (7, 300_000, 0.001, 10)
    with torch.device("meta"):
        vae = Vae.from_settings(model, 3)
        gan, codes = Gan(vae), vae.sample_codes(torch.empty(2, 3, 256, 256))
        generated = gan.generator(codes, gan.generator.sample_noise(2), vae)
        assert generated.shape == vae.decode_logits(codes).shape == (2, 3, 256, 256)
        assert gan.discriminator(generated).shape == (2, 1)
    assert [layer.out_channels for layer in vae.encoder.layers[:12:2]] == [16, 16, 32, 32, 64, 64]
    assert gan.generator.start.weight.shape == (4 * 4 * 512, 266)


def test_heat_map_identifies_factors_of_known_generator():
    texture = np.random.default_rng(0).choice([-1, 1], (32, 32))

    class DiskGenerator(TrainedNetworks):
        """Latents 0 to 2 control size, brightness and texture. Latent 3 has no effect."""

        def generate_images(self, codes, **options):
            size, brightness, contrast, _ = codes.T[..., None, None, None]
            return (
                (10 + size - RADII).clip(0, 1)
                * (0.55 + brightness / 10)
                * (1 + texture * (3 + contrast) / 25)
            )

    variances = compute_heat_map(DiskGenerator(None, None), np.zeros((1, 4)))
    top_latents = dict(zip(FEATURES, variances.argmax(axis=0), strict=True))
    assert [top_latents[name] for name in ("BulkA", "GlobalInt1", "LocalTextFib4")] == [0, 1, 2]
    assert variances[3].max() < 1e-9
    assert compute_disentanglement_score(variances) == pytest.approx(
        average_by_category(variances).max(axis=0).mean()
    )


def test_feature_distance_increases_with_blur_and_missing_cells():
    rng = np.random.default_rng(0)
    real, other_real = (
        sample_disks(rng, 80)["images"] * rng.uniform(0.6, 1, (80, 1, 32, 32)) for _ in range(2)
    )
    distance = build_feature_distance(real)
    assert distance(real) == pytest.approx(0, abs=1e-6)
    assert (
        3 * distance(other_real)
        < distance(gaussian_filter(other_real, 1, axes=(2, 3)))
        < distance(0 * other_real)
    )


def test_variance_map_uses_standardized_features():
    features = np.random.default_rng(0).normal(3, 7, (10, 10, 3))
    features[..., 1], features[0, 0, 2] = 5, np.nan
    scores = (features[..., 0] - features[..., 0].mean()) / features[..., 0].std(ddof=1)
    variances = compute_variance_map(features)
    np.testing.assert_allclose(variances[:, 0], scores.var(axis=1, ddof=1))
    assert not variances[:, 1].any() and variances[:, 2].all()


def test_tree_is_scored_on_unseen_wells():
    rng, wells = np.random.default_rng(0), np.repeat(np.arange(40), 30)
    classes, codes, no_holdout = wells % 2, rng.normal(size=(1200, 4)), np.zeros(1200, bool)
    batch_effects = codes + 30 * rng.normal(size=(40, 4))[wells]
    assert rank_latents(batch_effects, classes, wells, no_holdout).auc < 0.75
    codes[:, 2] += 4 * classes
    ranking = rank_latents(codes, classes, wells, wells < 4)
    assert (
        ranking.importances.argmax() == 2
        and ranking.auc > 0.95
        and ranking.test_description.startswith("120 cells")
    )
    assert rank_latents(codes[:90], classes[:90], wells[:90], no_holdout[:90]).auc is None


def test_grid_search_selects_by_mean_rank_or_one_metric():
    grid = [{"score": 3, "mse": 0.3, "ssim": 0.5}, {"score": 2, "mse": 0.1, "ssim": 0.7}]
    assert [select_best_index(grid, metric) for metric in ("rank", "score", "mse", "ssim")] == [1, 0, 1, 1]


def test_grid_search_trains_both_stages_and_explain_writes_all_sections(tmp_path):
    large = Treatment("<b>Large</b>", Phenotype(nucleus_size=1.4), control="positive")
    layout = {"A01": DMSO, "A02": DMSO, "A03": large, "A04": large}
    plate = simulate_plate(tmp_path / "p.zarr", layout=layout, sites=1, size=192)
    settings = {
        "channels": "DNA",
        "steps": 20,
        "batch_size": 8,
        "gan_steps": 5,
        "gan_batch_size": 4,
        "latents": 2,
    }
    settings |= {"gamma": "1,20", "backbone": "none", "select": "mse"}
    trained = platewise.train("morphogenie", plate.path, out=tmp_path / "m", settings=settings).trained
    grid = trained.validation["grid"]
    assert [row["gamma"] for row in grid] == [1, 20] and grid[0]["mse"] != grid[1]["mse"]
    assert trained.validation["gan"]["mse"] == min(row["mse"] for row in grid)
    assert trained.arrays["gan.generator.end.weight"].any()

    explain_settings = {"label": "Compound", "traversed_cells": 2}
    page = platewise.explain(
        tmp_path / "m", plate.path, out=tmp_path, settings=explain_settings, platemap=plate.platemap
    )
    text = page.read_text()
    for fragment in (
        "Other real cells",
        "Latent traversals",
        "Disentanglement score",
        "AUC",
        "UMAP",
        "Grid search",
    ):
        assert fragment in text
    assert "<b>Large" not in text and "&lt;b&gt;Large" in text
    with pytest.raises(platewise.SettingError, match="variant=vae does not use gamma"):
        platewise.train("morphogenie", plate.path, out=tmp_path / "n", settings=settings | {"variant": "vae"})
