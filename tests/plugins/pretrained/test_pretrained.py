import shutil

import numpy as np
import polars as pl
import pytest
import torch
import transformers

import platewise
from platewise.models import Inputs, apply_encoder, load_backbone
from platewise.testing import check_steps, simulate_field, simulate_plate
from platewise_plugins.autoencoder.training import compute_perceptual_loss
from platewise_plugins.pretrained import Pretrained

SMALL_CONFIG = {
    "hidden_size": 12,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    torch.manual_seed(0)
    resnet = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 12], depths=[1, 1])
    models = {
        "dino": transformers.Dinov2Model(transformers.Dinov2Config(**SMALL_CONFIG)),
        "classifier": transformers.ViTForImageClassification(
            transformers.ViTConfig(**SMALL_CONFIG, intermediate_size=8)
        ),
        "resnet": transformers.ResNetModel(resnet),
    }
    root = tmp_path_factory.mktemp("models")
    for name, model in models.items():
        model.save_pretrained(root / name)
    return {name: (str(root / name), model.eval()) for name, model in models.items()}


@pytest.mark.parametrize("name", ["dino", "classifier", "resnet"])
def test_embedding_equals_transformers_output(backbones, name):
    (directory, model), images = backbones[name], torch.rand(3, 2, 32, 32)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    with torch.no_grad():
        outputs = getattr(model, "vit", model)((images.reshape(6, 1, 32, 32) - mean) / deviation)
    expected = outputs.last_hidden_state[:, 0] if name == "classifier" else outputs.pooler_output
    backbone = load_backbone(directory)
    np.testing.assert_allclose(backbone.embed(images.numpy(), size=32), expected.reshape(3, 24), atol=1e-5)
    assert backbone.embed(images.numpy(), size=48).shape == (3, 24)


@pytest.mark.parametrize("name", ["dino", "resnet"])
def test_perceptual_loss_increases_with_noise_and_is_differentiable(backbones, name):
    backbone, images, noise = (
        load_backbone(backbones[name][0]),
        torch.rand(2, 1, 32, 32),
        torch.randn(2, 1, 32, 32),
    )
    same, near, far = (
        compute_perceptual_loss(images + s * noise.requires_grad_(), images, backbone) for s in (0, 0.05, 0.5)
    )
    assert same < 1e-9 < near < far
    assert torch.autograd.grad(near, noise)[0].abs().sum() > 0


def test_autoencoder_trains_with_perceptual_loss(backbones, tmp_path):
    plate = simulate_plate(tmp_path / "p.zarr", wells=["A01", "A02"], sites=1, size=320)
    settings = {
        "losses": "perceptual",
        "backbone": backbones["resnet"][0],
        "channels": "DNA",
        "landmarks": 20,
    }
    first, later = (
        platewise.train(
            "autoencoder",
            plate.path,
            out=tmp_path / "m",
            settings=settings | {"steps": steps, "batch_size": 4},
        )
        for steps in (1, 3)
    )
    assert not np.allclose(*(model.trained.arrays["network.spread.weight"] for model in (first, later)))


def test_cell_channels_are_embedded_independently(backbones):
    field = simulate_field(seed=0, size=128)
    settings = {"featurizers": (), "encoders": "pretrained", "pretrained.model": backbones["dino"][0]}
    settings |= {"pretrained.size": 32}
    two_channels, one_channel = (
        platewise.measure({n: field.images[n] for n in names}, field.labels, settings=settings)
        for names in (("DNA", "Mito"), ("Mito",))
    )
    mito = "^Cells_Pretrained_.*_Mito$"
    assert (
        two_channels.select("^Cells_Pretrained_.*$").width == 24
        and "Cells_Pretrained_00_DNA" in two_channels.columns
    )
    np.testing.assert_allclose(two_channels.select(mito), one_channel.select(mito), atol=1e-5)
    assert one_channel.select(mito).n_unique() == len(one_channel)


def test_site_embeddings_appear_in_well_table(backbones, tmp_path):
    plate = simulate_plate(tmp_path / "p.zarr", wells=["A01", "A02"], sites=1, size=96)
    step = Pretrained(model=backbones["resnet"][0], on="sites", size=64, channels=("DNA",))
    wells = pl.read_parquet(
        apply_encoder(step, Inputs((plate.path,), platewise.load_recipe()), tmp_path, level="wells")
    )
    features = wells.select("^Image_Pretrained_.*_DNA$")
    assert features.shape == (2, 12) and features.n_unique() == 2 and np.isfinite(features).all()


def test_identity_depends_on_model_content(backbones, tmp_path):
    copy = str(shutil.copytree(backbones["dino"][0], tmp_path / "copy"))
    first, moved, other = (
        Pretrained(model=m).identity() for m in (backbones["dino"][0], copy, backbones["resnet"][0])
    )
    assert first == moved != other


def test_rejects_pickled_corrupt_and_missing_models(backbones, tmp_path):
    pickled, truncated, mismatched = (
        shutil.copytree(backbones["dino"][0], tmp_path / name) for name in "abc"
    )
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    (truncated / "model.safetensors").write_bytes((truncated / "model.safetensors").read_bytes()[:500])
    shutil.copy(f"{backbones['resnet'][0]}/model.safetensors", mismatched)
    cases = (
        (pickled, "never loaded"),
        (truncated, "cannot be loaded"),
        (mismatched, "lacks weights"),
        (tmp_path / "d", "not a directory"),
    )
    for directory, message in cases:
        with pytest.raises(platewise.InputError, match=message):
            load_backbone(str(directory))


@pytest.mark.slow
def test_passes_the_contract_check(backbones):
    steps = (Pretrained(model=backbones["resnet"][0], on=on, size=32) for on in ("cells", "sites"))
    check_steps(*steps, channels=["DNA"])
