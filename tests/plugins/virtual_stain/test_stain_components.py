import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, stats

import platewise

diffusers = pytest.importorskip("diffusers")

import safetensors.torch  # noqa: E402
import torch  # noqa: E402

from platewise_plugins.virtual_stain import VirtualStains, metrics  # noqa: E402
from platewise_plugins.virtual_stain.architecture import SIZES  # noqa: E402
from platewise_plugins.virtual_stain.augmentation import CachedField, CropSampler  # noqa: E402
from platewise_plugins.virtual_stain.intensities import Levels  # noqa: E402
from platewise_plugins.virtual_stain.network import FlowNetwork  # noqa: E402
from platewise_plugins.virtual_stain.optimizer import Muon  # noqa: E402
from platewise_plugins.virtual_stain.sampling import sample_stains  # noqa: E402
from platewise_plugins.virtual_stain.torch_archive import read_state_dict  # noqa: E402

TEXTURE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(128, 128)), 1.5)


@pytest.fixture(scope="module")
def monet_network():
    """A small network with the MONET authors' design."""
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        in_channels=12,
        out_channels=12,
        block_out_channels=(32, 32),
        layers_per_block=1,
        transformer_layers_per_block=2,
        down_block_types=("DownBlock2D",) * 2,
        up_block_types=("UpBlock2D",) * 2,
        cross_attention_dim=1,
        attention_head_dim=4,
    )
    return torch.nn.ModuleDict({"decoder": unet}).eval()


@pytest.mark.parametrize("size", ["30M", "250M"])
def test_size_names_match_the_parameter_counts(size):
    with torch.device("meta"):
        flow = FlowNetwork(SIZES[size], 5)
    assert flow.decoder.conv_in.in_channels == 12
    assert sum(p.numel() for p in flow.parameters()) / 1e6 == pytest.approx(int(size[:-1]), rel=0.1)


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_converted_checkpoint_matches_the_original_network(monet_network, tmp_path, name):
    (torch.save if name == "model.pt" else safetensors.torch.save_file)(
        monet_network.state_dict(), tmp_path / name
    )
    (tmp_path / "config.json").write_text('{"attention_head_dim": 4}')
    saved = platewise.train("virtual-stain", tmp_path, out=tmp_path / "model")
    assert "not for commercial use" in saved.trained.summary
    conditions, stains = torch.randn(1, 7, 16, 16), torch.randn(1, 5, 16, 16)
    actual = sample_stains(
        VirtualStains(model=saved.folder).network, conditions[0].numpy(), stains[0].numpy(), step_count=2
    )
    with torch.no_grad():
        for time in (1.0, 0.5):
            flow = monet_network["decoder"](
                torch.cat([conditions, stains], 1), time, torch.zeros(1, 1, 1)
            ).sample
            stains = stains - flow[:, -5:] / 2
    np.testing.assert_allclose(actual, stains[0], atol=1e-4)


def test_converted_checkpoint_can_be_fine_tuned_and_applied(
    monet_network, stained_plate, fast_settings, tmp_path
):
    torch.save(monet_network.state_dict(), tmp_path / "model.pt")
    initial = platewise.train("virtual-stain", tmp_path, out=tmp_path / "start")
    overrides = fast_settings | {"start_from": initial.folder, "wells": "A01", "steps": 1}
    tuned = platewise.train("virtual-stain", stained_plate, out=tmp_path / "tuned", settings=overrides)
    assert "not for commercial use" in tuned.trained.summary
    out = platewise.apply(
        tuned.folder, stained_plate, out=tmp_path / "p", settings={"wells": "A01", "sampling_steps": 1}
    )
    assert platewise.inspect(out)["generated"] == [f"Virtual{n}" for n in ("Mito", "RNA", "ER", "DNA", "AGP")]


def test_reads_views_of_shared_storage(tmp_path):
    base = torch.arange(24.0).reshape(4, 6)
    tensors = {
        "transposed": base.T,
        "slice": base[1:, ::2],
        "bfloat16": base.bfloat16(),
        "scalar": torch.tensor(3),
    }
    torch.save(tensors, tmp_path / "model.pt")
    torch.testing.assert_close(
        read_state_dict(tmp_path / "model.pt"), {k: v.float() for k, v in tensors.items()}
    )


def test_reads_parameters_without_gradients(tmp_path):
    torch.save({"weight": torch.nn.Parameter(torch.ones(2))}, tmp_path / "model.pt")
    assert read_state_dict(tmp_path / "model.pt")["weight"].numpy().tolist() == [1, 1]


@pytest.mark.parametrize("container", ["torch", "zip", "pickle"])
def test_loading_a_checkpoint_never_runs_code(tmp_path, monkeypatch, container):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    path, state = tmp_path / "model.pt", {"decoder.x": Payload()}
    if container == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model/data.pkl", pickle.dumps(state, 2))
    elif container == "pickle":
        path.write_bytes(pickle.dumps(state, 2))
    else:
        torch.save(state, path)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    cause = "functions that are not allowed" if container == "torch" else "not a plain state dict"
    with pytest.raises(platewise.InputError, match=cause) as raised:
        platewise.train("virtual-stain", tmp_path, out=tmp_path / "model")
    assert "weights_only" not in str(raised.value)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ([torch.ones(2)], "not a mapping"),
        ({"epoch": 3}, "not a mapping"),
        ({1: torch.ones(2)}, "not a mapping"),
        ({"x": torch.ones(2, device="meta")}, "not a mapping"),
        ({"x": torch.ones(2, dtype=torch.complex64)}, "not a mapping"),
        ({"x": torch.ones(1, dtype=torch.float16).expand(10**6, 10**6)}, "more elements than the file"),
    ],
    ids=["list", "number", "integer key", "meta", "complex", "expanded"],
)
def test_rejects_content_other_than_named_tensors(tmp_path, state, cause):
    torch.save(state, tmp_path / "model.pt")
    with pytest.raises(platewise.InputError, match=cause):
        read_state_dict(tmp_path / "model.pt")


def test_rejects_compressed_and_corrupt_archives(tmp_path):
    path, compressed_path, values = tmp_path / "model.pt", tmp_path / "compressed.pt", torch.arange(64.0)
    torch.save({"x": values}, path)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(compressed_path, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name))
    with pytest.raises(platewise.InputError, match="it is compressed"):
        read_state_dict(compressed_path)
    path.write_bytes(path.read_bytes().replace(values.numpy().tobytes(), bytes(values.nbytes)))
    with pytest.raises(platewise.InputError, match="checksum"):
        read_state_dict(path)


def test_rejects_incomplete_and_damaged_checkpoints(monet_network, tmp_path):
    state = monet_network.state_dict()
    del state["decoder.conv_in.bias"]
    torch.save(state, path := tmp_path / "model.pt")
    with pytest.raises(platewise.InputError, match=r"conv_in\.bias"):
        platewise.train("virtual-stain", tmp_path, out=tmp_path / "model")
    for content in (path.read_bytes()[:5000], b"", b"version https://git-lfs.github.com/spec/v1"):
        path.write_bytes(content)
        with pytest.raises(platewise.InputError, match="Download it again"):
            platewise.train("virtual-stain", tmp_path, out=tmp_path / "model")


def test_augmentation_keeps_stains_aligned_with_brightfield(tmp_path):
    image = (TEXTURE / np.abs(TEXTURE).max() / 2)[:40, :20]
    np.save(tmp_path / "f.npy", np.array([image, -image, image, np.full_like(image, -1)], np.float16))
    batch = CropSampler([CachedField(tmp_path / "f.npy", np.array([True, False]))], 32, 0.25).draw_batch(
        np.random.default_rng(0), 80
    )
    conditions = batch["conditions"]
    correlations = metrics.compute_pearson(conditions[:, -1], batch["stains"][:, 0])
    assert set(correlations.round(3)) == {-1, 1}, "both planes must be sampled"
    is_dropped = (conditions[:, :-1] == -1).all((1, 2, 3))
    assert 10 <= is_dropped.sum() <= 30
    with_reference = conditions[~is_dropped]
    np.testing.assert_allclose(
        metrics.compute_pearson(with_reference[:, 0], with_reference[:, 1]),
        correlations[~is_dropped],
        atol=1e-3,
    )
    assert np.abs(metrics.compute_pearson(with_reference[:, 0], with_reference[:, -1])).mean() < 0.5


def test_stain_encoding_clips_and_round_trips():
    levels = Levels(None, [(0.1, 0.5)])
    encoded = levels.encode_stains([np.array([[0.0, 0.1, 0.2, 0.5, 0.9]])], (1, 5))
    np.testing.assert_allclose(encoded, [[[-1, -1, 0, 1, 1]]], atol=1e-6)
    np.testing.assert_allclose(levels.decode_stains(encoded), [[[0.1, 0.1, 0.2, 0.5, 0.5]]], atol=1e-6)


def test_pearson_matches_scipy():
    other = TEXTURE + np.roll(TEXTURE, 3, 0) + 5
    assert metrics.compute_pearson(TEXTURE, other) == pytest.approx(
        stats.pearsonr(TEXTURE.ravel(), other.ravel())[0]
    )


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(-12, 12), st.integers(-12, 12))
def test_flicker_excludes_drift(rows, columns):
    frames = [TEXTURE[20:100, 20:90], TEXTURE[20 - rows : 100 - rows, 20 - columns : 90 - columns]]
    assert metrics.estimate_drift(*frames) == (rows, columns)
    assert metrics.compute_flicker(frames, [frames[0][None], frames[1][None] + 0.25]) == pytest.approx(0.25)


def test_auc_folds_are_grouped_by_well():
    rng, wells = np.random.default_rng(0), np.arange(40).repeat(4)
    is_positive, features = wells % 2 == 0, rng.normal(size=(40, 60))[wells]
    assert metrics.compute_auc(features, is_positive, wells) < 0.75, (
        "well-specific features must not leak across folds"
    )
    assert metrics.compute_auc(features + is_positive[:, None], is_positive, wells) > 0.95
    assert np.isnan(metrics.compute_auc(features, wells == 0, wells))


def test_muon_orthogonalizes_kernel_updates_and_matches_adam_for_biases():
    torch.manual_seed(0)
    kernel, bias, adam_bias = (torch.nn.Parameter(torch.zeros(shape)) for shape in ((8, 4, 3, 3), (8,), (8,)))
    optimizers = Muon([kernel, bias], 1.0), torch.optim.Adam([adam_bias], 1.0, betas=(0.9, 0.99))
    kernel.grad = torch.randn_like(kernel) * torch.logspace(-1, 0, 8).view(-1, 1, 1, 1)
    for _ in range(3):
        bias.grad = adam_bias.grad = torch.randn(8)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(bias, adam_bias)
    singular_values = torch.linalg.svdvals(kernel.detach().flatten(1))
    assert singular_values.max() < 2 * singular_values.min()
    assert (kernel * kernel.grad).sum() < 0
