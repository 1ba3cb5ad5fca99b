"""Tests against the installed Cellpose, with a small encoder and analytic weights. Nothing is downloaded."""

import os
import shutil
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import platewise
from platewise.testing import check_steps
from platewise_plugins.cellpose import Cellpose
from platewise_plugins.cellpose.weights import load_model

torch = pytest.importorskip("torch")
cellpose_models = pytest.importorskip("cellpose.models")
from .small_cellpose import (  # noqa: E402
    SmallCellpose,
    build_small_sam,
    sam_model_registry,
    write_gradient_model,
)

CENTERS = [(24, 24), (24, 70), (66, 30), (66, 56)]


def simulate_blobs(sigma, zoom=1):
    y, x = np.indices((96 * zoom, 96 * zoom)) / zoom
    image = np.max([np.exp(-((y - a) ** 2 + (x - b) ** 2) / (2 * sigma**2)) for a, b in CENTERS], axis=0)
    return (100 + 3000 * image + np.random.default_rng(0).normal(0, 1, image.shape)).astype(np.uint16)


def segment_images(images, model, **settings):
    settings = {"model": model and str(model), "flow_threshold": 0, **settings}
    return platewise.segment(images, segmenter="cellpose", settings={"cellpose": settings})


def get_center_ids(labels, zoom=1):
    return [int(labels[y * zoom, x * zoom]) for y, x in CENTERS]


@pytest.fixture(scope="module", autouse=True)
def small_encoder():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(sam_model_registry, "vit_l", build_small_sam)
        yield


@pytest.fixture(scope="module")
def model_file(small_encoder, tmp_path_factory):
    path = tmp_path_factory.mktemp("cellpose") / "gradient"
    write_gradient_model(path)
    return path


@pytest.fixture(autouse=True)
def model_directory(monkeypatch, tmp_path):
    """Cellpose's download directory. It is empty, and downloads fail."""

    def fail_download(*arguments, **options):
        raise OSError("no network")

    monkeypatch.setattr("cellpose.utils.download_url_to_file", fail_download)
    monkeypatch.setattr(cellpose_models, "MODEL_DIR", tmp_path / "models")
    cellpose_models.MODEL_DIR.mkdir()
    yield cellpose_models.MODEL_DIR
    load_model.cache_clear()


@pytest.mark.parametrize("zoom", [1, 3])
def test_segments_nuclei_at_any_magnification_and_grows_cells(model_file, zoom):
    labels = segment_images({"DNA": simulate_blobs(6, zoom), "RNA": simulate_blobs(10, zoom)}, model_file)
    assert sorted(get_center_ids(labels["Nuclei"], zoom)) == [1, 2, 3, 4] and labels["Nuclei"].max() == 4
    expected_area = np.pi * 2 * np.log(1 / 0.4) * (6 * zoom) ** 2
    np.testing.assert_allclose(np.bincount(labels["Nuclei"].ravel())[1:], expected_area, rtol=0.2)
    assert np.array_equal(labels["Cells"] * (labels["Nuclei"] > 0), labels["Nuclei"])
    assert set(np.unique(labels["Cytoplasm"])) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    ("thresholds", "expected_count"),
    [
        ({"flow_threshold": 0}, 4),
        ({"flow_threshold": 0, "cellprob_threshold": 2}, 4),
        ({"flow_threshold": 1e-3}, 0),
    ],
)
def test_labels_equal_direct_cellpose_call_for_dim_image(model_file, thresholds, expected_count):
    image = simulate_blobs(6) // 100
    model = cellpose_models.CellposeModel(pretrained_model=str(model_file))
    with torch.sparse.check_sparse_tensor_invariants():
        expected = model.eval(image, diameter=14, **thresholds)[0]
    actual = segment_images({"DNA": image}, model_file, diameter=14, **thresholds)["Nuclei"]
    assert actual.max() == expected_count and np.array_equal(actual, expected)


def test_finds_both_gives_nuclei_the_ids_of_their_cells(model_file):
    images = {"DNA": simulate_blobs(5), "RNA": simulate_blobs(9)}
    labels = segment_images(images, model_file, finds="both", cell_diameter=20)
    assert get_center_ids(labels["Nuclei"]) == get_center_ids(labels["Cells"])
    assert sorted(get_center_ids(labels["Cells"])) == [1, 2, 3, 4]
    assert 2.5 < np.count_nonzero(labels["Cells"]) / np.count_nonzero(labels["Nuclei"]) < 4


def test_finds_cells_needs_no_nuclear_stain_and_ignores_noise(model_file):
    labels = segment_images({"GFP": simulate_blobs(8)}, model_file, finds="cells")
    assert list(labels) == ["Cells"] and sorted(get_center_ids(labels["Cells"])) == [1, 2, 3, 4]
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(100, 5, (96, 96)), 0.5)
    assert not segment_images({"GFP": noise}, model_file, finds="cells")["Cells"].any()
    with pytest.raises(platewise.SettingError, match="finds=cells"):
        segment_images({"GFP": simulate_blobs(8)}, model_file)


class MakesDirectoryWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_rejects_pickled_code_without_running_it(model_file, tmp_path, monkeypatch):
    # With this variable, torch.load runs code unless weights_only is passed, as in one of Cellpose's calls.
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    state = torch.load(model_file, weights_only=True)
    torch.save({**state, "extra": MakesDirectoryWhenUnpickled(tmp_path / "marker")}, tmp_path / "model")
    with pytest.raises(platewise.InputError, match="not a file of plain weights"):
        segment_images({"DNA": simulate_blobs(6)}, tmp_path / "model")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "modify",
    [
        lambda state: {"downsample.down.res_down_0.conv.conv_0.2.weight": torch.zeros(32, 2, 3, 3)},
        lambda state: {key: value for key, value in state.items() if "neck" not in key},
        lambda state: {**state, "out.bias": torch.zeros(1)},
    ],
    ids=["Cellpose 3", "missing layers", "wrong shape"],
)
def test_rejects_incompatible_weights(model_file, tmp_path, modify):
    torch.save(modify(torch.load(model_file, weights_only=True)), tmp_path / "model")
    with pytest.raises(
        platewise.InputError, match=f"not a model for Cellpose {metadata.version('cellpose')}"
    ):
        segment_images({"DNA": simulate_blobs(6)}, tmp_path / "model")


def test_dino_model_without_dinov3_names_the_package(tmp_path, monkeypatch):
    monkeypatch.delattr("cellpose.vit.dinov3_vitb16", raising=False)
    state = {"encoder.cls_token": torch.zeros(1), "encoder.patch_embed.proj.weight": torch.zeros(768)}
    torch.save(state, tmp_path / "model")
    with pytest.raises(platewise.InputError, match="needs the package dinov3"):
        segment_images({"DNA": simulate_blobs(6)}, tmp_path / "model")


def test_rejects_unknown_model_name():
    with pytest.raises(platewise.SettingError, match="neither a file nor one of cpsam"):
        segment_images({"DNA": simulate_blobs(6)}, "cyto3")


def test_reports_failed_download():
    with pytest.raises(platewise.InputError, match="could not download its model cpsam"):
        segment_images({"DNA": simulate_blobs(6)}, None)


def test_loads_default_model_from_cellpose_directory(model_file, model_directory):
    shutil.copy(model_file, model_directory / cellpose_models.MODEL_NAMES[0])
    labels = segment_images({"GFP": simulate_blobs(8)}, None, finds="cells", cell_diameter=30)
    assert labels["Cells"].max() == 4


def test_identity_depends_on_file_content_and_not_on_path(model_file, tmp_path):
    copy = shutil.copy(model_file, tmp_path / "copy")
    assert Cellpose(model=str(copy)).identity() == Cellpose(model=str(model_file)).identity()
    copy.write_bytes(b"retrained")
    assert Cellpose(model=str(copy)).identity() != Cellpose(model=str(model_file)).identity()


@pytest.mark.slow
def test_segmenter_satisfies_step_contract(model_file, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])  # the worker imports small_cellpose
    check_steps(SmallCellpose(model=str(model_file), flow_threshold=0, diameter=16), channels=["DNA", "RNA"])
