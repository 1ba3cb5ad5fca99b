import numpy as np
import polars as pl
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import platewise
from platewise.models import load_model
from platewise.testing import check_steps, simulate_field, simulate_plate
from platewise_plugins._shared.segmentation.matching import compute_f1_scores
from platewise_plugins.unet import Unet, UnetModel
from platewise_plugins.unet.settings import BUNDLED_MODEL

pytest.importorskip("torch")
from platewise_plugins.unet import batches, decoding
from platewise_plugins.unet.examples import write_example

FAST_TRAINING = {"size": "tiny", "steps": 2, "batch_size": 2}


def segment_nuclei(image, **settings):
    settings = {f"unet.{key}": value for key, value in settings.items()}
    return platewise.segment({"DNA": image}, segmenter="unet", settings=settings)["Nuclei"]


def write_training_files(directory, count, channels=("DNA",), objects="Nuclei"):
    directory.mkdir()
    for number in range(count):
        field = simulate_field(seed=number, size=128)
        tifffile.imwrite(directory / f"{number}.tif", np.stack([field.images[name] for name in channels]))
        tifffile.imwrite(directory / f"{number}_masks.tif", field.labels[objects])
    return directory


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_training_files(tmp_path_factory.mktemp("unet") / "training", 2)


@given(st.integers(0, 2**32 - 1))
def test_exact_offsets_decode_to_ground_truth_for_touching_objects(seed):
    rng = np.random.default_rng(seed)
    centers = np.indices((3, 3)).reshape(2, -1).T * 26 + 22 + rng.uniform(-4, 4, (9, 2))
    distances = np.linalg.norm(np.indices((96, 96))[..., None] - centers.T[:, None, None], axis=0)
    labels = (distances.argmin(axis=2) + 1) * (distances.min(axis=2) < rng.uniform(6, 20))
    result = decoding.decode_offsets(labels > 0, batches.compute_offset_targets(labels)[0], np.ones(2), 20)
    assert compute_f1_scores([(labels, result)]).min() == 1


def test_crop_images_and_labels_are_aligned(tmp_path):
    labels = simulate_field(seed=0, size=(70, 150), diameter=24).labels["Nuclei"]
    example = write_example(tmp_path / "a.npy", (labels > 0).astype(np.float32)[None], labels, 24)
    rng = np.random.default_rng(0)
    for _ in range(20):
        (image,), cropped = batches.sample_crop(example, rng)
        assert np.all(cropped[image > 0.76] > 0) and np.all(cropped[image < 0.24] == 0)


def test_bundled_model_is_small_and_excludes_test_fields():
    saved = load_model(BUNDLED_MODEL)
    assert sum(path.stat().st_size for path in BUNDLED_MODEL.iterdir()) < 3e6
    assert saved.model.skip_every == 3 and saved.model.start_from is None


def test_nuclei_match_ground_truth_of_bbbc039_test_fields(shared):
    paths = sorted((shared / "bbbc039/images").glob("*.tif"))[2::3][::6]
    pairs = [
        (tifffile.imread(shared / "bbbc039/labels" / p.name), segment_nuclei(tifffile.imread(p)))
        for p in paths
    ]
    assert compute_f1_scores(pairs).mean() > 0.87


def test_nuclei_agree_with_cellprofiler_on_another_microscope(cpjump1_field):
    images, labels = cpjump1_field("D14")
    result = segment_nuclei(images["DNA"])
    assert compute_f1_scores([(labels["Nuclei"], result)])[0] > 0.85


@pytest.mark.parametrize("diameter", [10, 28, 70])
def test_default_settings_work_at_any_magnification(diameter):
    field = simulate_field(seed=3, size=(7 * diameter + 3, 8 * diameter + 1), diameter=diameter)
    result = platewise.segment(field.images, segmenter="unet")
    assert list(result) == ["Nuclei", "Cells", "Cytoplasm"]
    assert compute_f1_scores([(field.labels["Nuclei"], result["Nuclei"])])[0] > 0.9
    assert np.array_equal(result["Cells"] * (result["Nuclei"] > 0), result["Nuclei"])


def test_labels_are_independent_of_tile_size(monkeypatch):
    image = simulate_field(seed=1, size=(200, 260), diameter=26).images["DNA"]
    untiled = segment_nuclei(image)
    monkeypatch.setattr(decoding, "_TILE_SIZE", 96)
    assert untiled.any() and compute_f1_scores([(untiled, segment_nuclei(image))], [0.98]) == 1


def test_empty_fields_have_no_nuclei():
    rng = np.random.default_rng(0)
    noise = rng.poisson(100, (200, 200)).astype(float)
    with_hot_pixels = noise + 3000 * (rng.random(noise.shape) < 0.001)
    vignetted = noise * (1 - np.hypot(*np.indices(noise.shape) - 100) ** 2 / 50000)
    for image in (noise, with_hot_pixels, vignetted, ndimage.gaussian_filter(noise, 1), np.zeros((1, 5))):
        assert not segment_nuclei(image.astype(np.uint16)).any()


def test_noise_around_dust_is_not_segmented_as_nuclei():
    rng = np.random.default_rng(0)
    dust = 3000.0 * (rng.random((200, 200)) < 2e-4)
    result = segment_nuclei(rng.poisson(160, dust.shape) + ndimage.gaussian_filter(dust, 1.5))
    assert result.max() <= np.count_nonzero(dust)


def test_segments_site_much_dimmer_than_plate_fit():
    field, step = simulate_field(seed=2, size=160, diameter=24), Unet()
    typical, dim = (
        platewise.Frame(platewise.Layout(("DNA",), "DNA"), {"DNA": field.images["DNA"] * np.float32(gain)})
        for gain in (1 / 65535, 0.06 / 65535)
    )
    result = step.segment(dim, step.fit([step.survey(typical)], typical.layout))["Nuclei"]
    assert compute_f1_scores([(field.labels["Nuclei"], result)])[0] > 0.9


@pytest.mark.slow
def test_segmenter_and_model_satisfy_step_contract(directory):
    check_steps(Unet(), UnetModel(**FAST_TRAINING), inputs=[directory], channels=["DNA", "RNA"])


def test_cell_model_trains_on_files_and_rescales_by_pixel_size(tmp_path):
    training_directory = write_training_files(tmp_path / "training", 5, ("DNA", "RNA"), "Cells")
    settings = {"objects": "Cells", "size": "tiny", "steps": 100, "batch_size": 4, "learning_rate": 0.01}
    with pytest.raises(platewise.SettingError, match="channels="):
        platewise.train("unet", training_directory, out=tmp_path / "model", settings=settings)
    settings |= {"channels": "DNA,RNA", "pixel_size": 1}
    saved = platewise.train("unet", training_directory, out=tmp_path / "model", settings=settings)
    assert saved.trained.validation["f1_at_half"] > 0.6

    field, unet_settings = simulate_field(seed=9, size=256, diameter=32), {"unet.model": saved.folder}
    result = platewise.segment(field.images, segmenter="unet", settings=unet_settings, pixel_size=0.5)
    assert (
        list(result) == ["Cells"] and compute_f1_scores([(field.labels["Cells"], result["Cells"])])[0] > 0.6
    )
    with pytest.raises(platewise.SettingError, match="pixel size"):
        platewise.segment(field.images, segmenter="unet", settings=unet_settings)


def test_training_ignores_skipped_files_and_accepts_empty_masks(tmp_path):
    training_directory = write_training_files(tmp_path / "training", 3)
    (training_directory / "2.tif").write_bytes(b"not an image")
    tifffile.imwrite(training_directory / "1_masks.tif", np.zeros((128, 128), np.uint8))
    settings = FAST_TRAINING | {"skip_every": 3, "holdout": 0}
    assert (
        "in 2 fields"
        in platewise.train("unet", training_directory, out=tmp_path / "m", settings=settings).trained.summary
    )
    with pytest.raises(platewise.InputError, match=r"Cannot read .*2\.tif"):
        platewise.train("unet", training_directory, out=tmp_path / "m", settings=FAST_TRAINING)
    (training_directory / "0_masks.tif").unlink()
    with pytest.raises(platewise.InputError, match=r"1 of 3 images have no mask, such as .*0\.tif"):
        platewise.train("unet", training_directory, out=tmp_path / "m", settings=FAST_TRAINING)


def test_fine_tunes_bundled_model_on_stored_labels(tmp_path, caplog):
    plate = tmp_path / "plate.zarr"
    simulate_plate(plate, wells=["A01", "A02"], sites=1, size=128)
    platewise.run(plate, out=tmp_path / "results", settings={"featurizers": ["shape"]}, workers=1)
    platewise.export(tmp_path / "results", to="plate")
    caplog.set_level("INFO", "platewise_plugins")
    settings = {"start_from": "unet", "steps": 2, "learning_rate": 1e-4, "holdout_wells": "A02"}
    saved = platewise.train("unet", plate, out=tmp_path / "model", settings=settings)
    assert "come from a segmenter" not in caplog.text
    assert saved.trained.validation["held_out"] == ["plate/A02"]
    assert saved.trained.validation["f1_at_half"] > 0.9
    masks = platewise.apply(saved.folder, plate, out=tmp_path / "masks")
    assert pl.read_csv(masks / "counts.csv")["Mask"][0] == "plate_A01_s1_t0_masks.tif"


def test_apply_matches_segment_and_rejects_nonempty_output_directory(directory, tmp_path):
    output_directory = platewise.apply("unet", directory / "0.tif", out=tmp_path / "masks")
    expected = segment_nuclei(tifffile.imread(directory / "0.tif")[0])
    assert expected.any() and np.array_equal(tifffile.imread(output_directory / "0_masks.tif"), expected)
    with pytest.raises(platewise.SettingError, match="not empty"):
        platewise.apply("unet", directory / "0.tif", out=directory)
