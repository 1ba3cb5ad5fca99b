import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from scipy import ndimage

import platewise
from platewise import InputError, SettingError
from platewise.plates import PlateWriter
from platewise.testing import check_steps
from platewise_plugins import spd
from platewise_plugins.spd_dictionary import DictionaryEncoder, DictionarySegmenter, SpdDictionary
from platewise_plugins.spd_dictionary.settings import resolve_auto_device

FAST_SETTINGS = {"size": "tiny", "atoms": 4, "steps": 20, "batch_size": 8}
CENTERS = np.array([(30, 30), (40, 100), (100, 45), (98, 104)])


def simulate_field(seed, radius=18, contrast=900):
    """Return an image and its labels: textured disks with the same mean as their shaded background."""
    rng = np.random.default_rng(seed)
    distances = np.hypot(*(np.indices((128, 140)) - CENTERS[..., None, None]).swapaxes(0, 1))
    labels = np.where(distances.min(0) < radius, distances.argmin(0) + 1, 0)
    texture = contrast * ndimage.gaussian_filter(rng.normal(size=labels.shape), 1)
    return (rng.normal(np.linspace(9000, 10000, 140), 40, labels.shape) + texture * (labels > 0)).astype(
        "u2"
    ), labels


def write_plate(path, images, channels=("Phase",), **options):
    writer, wells = PlateWriter(path, channels, **options), [f"A{n + 1:02}" for n in range(len(images))]
    writer.write_plate(wells)
    for well, planes in zip(wells, images, strict=True):
        planes = planes if isinstance(planes, list) else [planes]
        writer.write_image(well, 1, planes[0].shape)
        for channel, plane in enumerate(planes):
            writer.write_plane(well, 1, plane, channel=channel)
        writer.write_well(well, [1])
    return path


def compute_iou(a, b):
    return np.sum((a > 0) & (b > 0)) / np.sum((a > 0) | (b > 0))


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    return write_plate(
        tmp_path_factory.mktemp("plate") / "p.zarr", [simulate_field(seed)[0] for seed in range(3)]
    )


@pytest.fixture(scope="module")
def model(plate):
    return platewise.train("spd-dictionary", plate, out=plate.with_name("model"), settings=FAST_SETTINGS)


def build_settings(model, **overrides):
    return {f"spd-dictionary.{key}": value for key, value in {"model": model.folder, **overrides}.items()}


def segment_cells(model, image, name="Phase", **overrides):
    return platewise.segment(
        {name: image}, segmenter="spd-dictionary", settings=build_settings(model, **overrides)
    )["Cells"]


def encode_cells(model, images, labels):
    settings = {"featurizers": (), "encoders": "spd-dictionary", **build_settings(model)}
    return platewise.measure(images, {"Cells": labels}, settings=settings).select("^Cells_.*$")


def test_segments_cells_in_an_unseen_field(model):
    image, labels = simulate_field(9)
    predicted = segment_cells(model, image)
    assert compute_iou(predicted, labels) > 0.7
    assert sorted(predicted[tuple(CENTERS.T)]) == [1, 2, 3, 4] == np.unique(predicted)[1:].tolist()
    assert model.trained.channels == ("Phase",)
    assert len(model.trained.validation["wells"]) == 1


def test_segmentation_is_invariant_to_illumination_channel_name_and_zoom(model):
    image, _ = simulate_field(9)
    expected = segment_cells(model, image)
    assert compute_iou(segment_cells(model, image // 4 + 100), expected) > 0.98
    assert np.array_equal(segment_cells(model, image, "BF", channel_map="Phase:BF"), expected)
    larger = np.kron(simulate_field(9)[0], np.ones((2, 2))) + np.random.default_rng(0).normal(
        0, 40, (256, 280)
    )
    assert compute_iou(segment_cells(model, larger.astype("u2"), zoom=0.5)[::2, ::2], expected) > 0.9


@pytest.mark.parametrize(
    "image",
    [
        simulate_field(9, contrast=0)[0],
        np.zeros((40, 50), "u1"),
        np.full((1, 1), 0.5),
        np.ones((3, 90), "u2"),
    ],
    ids=["noise", "black", "one pixel", "strip"],
)
def test_field_without_cells_gives_empty_labels(model, image):
    assert np.array_equal(segment_cells(model, image), np.zeros(image.shape))


def test_confluent_field_is_all_foreground(model):
    assert (segment_cells(model, simulate_field(9, radius=200)[0]) > 0).mean() > 0.95


def test_background_and_diameter_settings_override_the_model(model):
    image, _ = simulate_field(9)
    assert np.count_nonzero(segment_cells(model, image, background=11)) < np.count_nonzero(
        segment_cells(model, image)
    )
    assert segment_cells(model, image, diameter=300).max() == 0
    with pytest.raises(SettingError, match="less than 12"):
        segment_cells(model, image, background=12)
    with pytest.raises(SettingError, match="channel_map=Phase:NAME"):
        segment_cells(model, image, "DNA")


def test_encoder_averages_the_weights_over_each_cell(model):
    image, labels = simulate_field(9)
    labels[0, 0] = 2**40
    table = encode_cells(model, {"Phase": image}, labels)
    frame = platewise.Frame(platewise.Layout(("Phase",)), {"Phase": image / np.float32(65535)})
    weights = DictionaryEncoder(model=model.folder).compute_weights(frame).repeat(4, 0).repeat(4, 1)
    assert table.columns == [f"Cells_SpdDictionary_Atom_0{number}" for number in (1, 2, 3, 4)]
    expected = [weights[labels == label].mean(axis=0) for label in (1, 2, 3, 4, 2**40)]
    assert table.to_numpy() == pytest.approx(np.array(expected), abs=1e-4)


def test_stain_has_a_fixed_unit_that_fine_tuning_preserves(tmp_path):
    plate = write_plate(tmp_path / "p.zarr", [simulate_field(0)[0]], ["DNA"], pixel_size=0.5)
    first = platewise.train(
        "spd-dictionary", plate, out=tmp_path / "first", settings=FAST_SETTINGS | {"steps": 2}
    )
    assert first.trained.pixel_size == 0.5
    assert first.trained.preprocessing["units"] == [pytest.approx(40 / 65535, rel=0.4)]
    other = write_plate(tmp_path / "q.zarr", [simulate_field(1)[0] * 2], ["DNA"], pixel_size=0.5)
    settings = FAST_SETTINGS | {
        "steps": 1,
        "learning_rate": 1e-9,
        "start_from": first.folder,
        "precision": "bfloat16",
    }
    second = platewise.train("spd-dictionary", other, out=tmp_path / "second", settings=settings)
    assert second.trained.preprocessing["units"] == first.trained.preprocessing["units"]
    assert second.trained.arrays["network.coder"] == pytest.approx(
        first.trained.arrays["network.coder"], abs=1e-6
    )


def test_apply_segments_and_encodes_and_skips_sites_without_the_channel(model, tmp_path):
    image, _ = simulate_field(9)
    plate = write_plate(tmp_path / "p.zarr", [[image, image], [image]], ["DNA", "Phase"])
    cells = pl.read_parquet(platewise.apply(model.folder, plate, out=tmp_path, settings={"checks": ()}))
    assert cells["Metadata_Well"].to_list() == ["A01"] * 4
    expected = encode_cells(model, {"Phase": image}, segment_cells(model, image))
    assert cells.select(expected.columns).to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-4)


@pytest.mark.parametrize("step", [DictionarySegmenter, DictionaryEncoder])
def test_steps_require_the_transmitted_channel(model, step):
    layout = platewise.load_recipe().channels.build_layout(["DNA", "Phase"])
    assert step(model=model.folder).reads(layout) == ("Phase",)


def test_explain_shows_maps_clusters_and_atoms(model, plate, tmp_path):
    page = platewise.explain(model.folder, plate, out=tmp_path).read_text()
    for text in ("4 cells", "Probability of a cell", "Cluster 12", "Highest weights", "image/svg"):
        assert text in page


@pytest.mark.parametrize(
    ("image", "settings", "error", "cause"),
    [
        (simulate_field(0, contrast=0)[0], {}, InputError, "indistinguishable from noise"),
        (np.full((64, 64), 7, "u2"), {}, InputError, "too few distinct patches"),
        (simulate_field(0)[0][:30], {}, InputError, "needs 40 on each side"),
        (simulate_field(0)[0], {"atoms": 11}, SettingError, "at most 10 atoms"),
        (simulate_field(0)[0], {"channels": "BF"}, SettingError, "Unknown channel"),
    ],
)
def test_training_rejects_unusable_images_and_settings(tmp_path, image, settings, error, cause):
    plate = write_plate(tmp_path / "p.zarr", [image])
    with pytest.raises(error, match=cause):
        platewise.train(
            "spd-dictionary", plate, out=tmp_path / "m", settings=FAST_SETTINGS | {"steps": 2} | settings
        )
    assert not (tmp_path / "m/model.json").exists()


def test_auto_device_is_the_cpu_if_the_cuda_kernels_are_unusable(model, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(spd, "select_verified_target", lambda: "baseline")
    assert DictionaryEncoder(model=model.folder).network.origin.device.type == "cpu"
    monkeypatch.setattr(spd, "select_verified_target", lambda: "cuda")
    assert resolve_auto_device(SpdDictionary()).device == "auto"


def test_plugin_imports_neither_torch_nor_numba():
    script = "import sys, platewise_plugins.spd_dictionary; assert not {'torch', 'numba'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_outperforms_otsu_on_real_brightfield_of_another_well(cpjump1_field, tmp_path):
    from skimage.filters import threshold_otsu

    plate = write_plate(tmp_path / "p.zarr", [cpjump1_field("D14")[0]["Brightfield"][:540, :540]])
    model = platewise.train("spd-dictionary", plate, out=tmp_path / "m", settings={"steps": 30})
    images, labels = cpjump1_field("A21")
    region = np.s_[250:830, 250:830]  # the labels omit the cells on the border
    image, truth = images["Brightfield"][region], labels["Cells"][region]
    mean, square = (ndimage.uniform_filter(image.astype(float) ** power, 15) for power in (1, 2))
    log_variance = np.log(square - mean**2)
    assert compute_iou(segment_cells(model, image), truth) > max(
        compute_iou(log_variance > threshold_otsu(log_variance), truth), 0.6
    )


@pytest.mark.slow
def test_steps_and_model_satisfy_the_contract(plate, model):
    steps = (step(model=model.folder, zoom=1) for step in (DictionarySegmenter, DictionaryEncoder))
    check_steps(*steps, model.model, inputs=[plate], channels=["DNA", "Phase"])
