import base64
import io
import re
import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image

import platewise
from platewise.engine.plan import Plan
from platewise.models import Inputs, ModelUse
from platewise.plates import PlateWriter, open_plate
from platewise.profiles import read_profiles
from platewise.testing import check_steps
from platewise_plugins.virtual_stain import VirtualStain, VirtualStains

pytest.importorskip("diffusers")

BRIGHTFIELD_LAYOUT = platewise.Layout(("Brightfield",), transmitted=("Brightfield",), pixel_size=1.0)
VIRTUAL_CHANNELS = ["VirtualDNA", "VirtualRNA"]


def read_images(plate, well, time_index=0):
    return open_plate(plate).wells[well].sites[0].read(time_index).images


def read_brightfield(plate, well="A05"):
    return read_images(plate, well)["Brightfield"] / np.float32(65535)


@pytest.fixture(scope="module")
def generated_plate(model, stained_plate, tmp_path_factory):
    return platewise.apply(
        model.folder, stained_plate, out=tmp_path_factory.mktemp("generated") / "generated.zarr"
    )


def test_generated_stains_match_a_held_out_well_in_camera_counts(model, stained_plate, generated_plate):
    real, virtual = read_images(stained_plate, "A05"), read_images(generated_plate, "A05")
    assert list(virtual) == ["Brightfield", *VIRTUAL_CHANNELS]
    np.testing.assert_array_equal(virtual["Brightfield"], real["Brightfield"])
    assert np.corrcoef(real["DNA"].ravel(), virtual["VirtualDNA"].ravel())[0, 1] > 0.8
    assert virtual["VirtualDNA"][real["DNA"] > 9000].mean() == pytest.approx(9500, rel=0.4)
    assert model.trained.validation["held_out_wells"] == [["stained", "A05"]]


def test_plate_marks_generated_channels_under_any_name(generated_plate, stained_plate):
    assert platewise.inspect(generated_plate)["generated"] == VIRTUAL_CHANNELS
    assert platewise.inspect(generated_plate, channels=["BF", "DNA", "RNA"])["generated"] == ["DNA", "RNA"]
    assert platewise.inspect(stained_plate)["generated"] == []


def test_generated_results_are_marked_and_not_pooled_with_real_results(
    generated_plate, plate_factory, tmp_path
):
    """This also holds if the generated channels are renamed to the real names."""
    recipe = {"featurizers": "shape", "checks": [], "correctors": [], "channels.names": "Brightfield,DNA,RNA"}
    plates = [generated_plate, plate_factory(tmp_path / "real.zarr", ["A05"])]
    platewise.run(plates, out=tmp_path / "out", settings=recipe, wells=["A05"], workers=1)

    real, virtual = platewise.find_results([tmp_path / "out/real", tmp_path / "out/stained"])
    for table in (virtual.wells(), virtual.sites(), virtual.cells("A05")):
        assert set(table["Metadata_GeneratedChannels"]) == {"DNA, RNA"}
    assert list(virtual.record["identity"]["generated"]) == ["DNA", "RNA"]
    assert "A model generated the channels DNA, RNA" in (virtual.folder / "report.html").read_text()
    assert len(virtual.cells("A05")) == len(real.cells("A05")) > 0
    assert "A model generated" in read_profiles(virtual.folder).notes[-1]
    assert "model generated" not in (real.folder / "report.html").read_text()
    joined = pl.concat([real.wells(), virtual.wells()], how="diagonal")
    for profiles in ([real.folder, virtual.folder], [real.wells(), virtual.wells()], [joined]):
        with pytest.raises(platewise.InputError, match="not pooled"):
            platewise.screen(profiles, out=tmp_path / "screen", negative="Well=A05", treatment="Well")


def test_corrector_adds_marked_stains_to_a_brightfield_plate(model, plate_factory, tmp_path):
    brightfield_plate = plate_factory(tmp_path / "bare.zarr", ["A05"], ["Brightfield"])
    recipe = platewise.load_recipe(
        None, {"correctors": "virtual-stain", "virtual-stain.model": str(model.folder)}
    )
    plan = Plan.from_location(str(brightfield_plate), recipe, None, None)
    assert plan.pipeline.layout.nuclear == "VirtualDNA"
    assert list(plan.assay["generated"]) == VIRTUAL_CHANNELS
    assert plan.pipeline.constant_columns == {"Metadata_GeneratedChannels": "VirtualDNA, VirtualRNA"}


def test_apply_resumes_and_overwrites_only_generated_plates(model, stained_plate, tmp_path, monkeypatch):
    def apply_model(out=tmp_path / "p.zarr", **settings):
        return platewise.apply(model.folder, stained_plate, out=out, settings={"wells": "A01", **settings})

    chunk = apply_model() / "A/01/0/0/0/1/0/0/0"
    modified_time = chunk.stat().st_mtime_ns
    assert list(open_plate(apply_model(wells="A01,a2")).wells) == ["A01", "A02"]
    assert chunk.stat().st_mtime_ns == modified_time
    with pytest.raises(platewise.SettingError, match="overwrite=true"):
        apply_model(seed=1)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("platewise.plates.PlateWriter.write_well", None)
        apply_model(seed=1, overwrite=True)
    assert chunk.stat().st_mtime_ns == modified_time
    assert list(open_plate(apply_model(seed=1, overwrite=True)).wells) == ["A01"]
    other = shutil.copytree(stained_plate, tmp_path / "other.zarr")
    with pytest.raises(platewise.SettingError, match="not generated by virtual-stain"):
        apply_model(other, overwrite=True)
    for out in (stained_plate / "A", stained_plate.parent):
        with pytest.raises(platewise.SettingError, match="overlaps"):
            apply_model(out)


def test_apply_matches_the_corrector_on_a_time_lapse(model, plate_factory, tmp_path):
    time_lapse = plate_factory(tmp_path / "lapse.zarr", ["B02"], ["Brightfield"], times=3)
    shutil.rmtree(time_lapse / "B/02/0/0/1")
    settings = {"time_reference": "first"}
    generated_plate = platewise.apply(model.folder, time_lapse, out=tmp_path / "p.zarr", settings=settings)
    assert set(open_plate(generated_plate).sites[0].read(1).missing) == {"Brightfield", *VIRTUAL_CHANNELS}
    step, memory = VirtualStains(model=model.folder, **settings), {}
    for time_index in (0, 2):
        pixels = {
            "Brightfield": read_images(time_lapse, "B02", time_index)["Brightfield"] / np.float32(65535)
        }
        corrected = step.correct(
            platewise.Frame(BRIGHTFIELD_LAYOUT, pixels, time=time_index, memory=memory), platewise.Fit()
        )
        np.testing.assert_allclose(
            read_images(generated_plate, "B02", time_index)["VirtualDNA"],
            corrected["VirtualDNA"] * 65535,
            atol=1,
        )


@pytest.mark.parametrize(
    ("reference", "noise", "is_same"),
    [("none", "shared", True), ("none", "fresh", False), ("auto", "shared", False)],
)
def test_second_frame_depends_on_time_reference_and_noise(model, stained_plate, reference, noise, is_same):
    step = VirtualStains(model=model.folder, time_reference=reference, noise=noise, sampling_steps=2)
    memory = {}
    first, second = (
        step.create_generator(BRIGHTFIELD_LAYOUT).generate_stains(
            read_brightfield(stained_plate), time_index, memory
        )
        for time_index in (0, 1)
    )
    assert np.array_equal(first, second) == is_same


def test_reference_is_identified_by_its_pixels(model, stained_plate, generated_plate, tmp_path):
    def create_step(**settings):
        return VirtualStains(model=model.folder, **settings)

    moved = shutil.copytree(stained_plate, tmp_path / "moved.zarr")
    assert create_step(reference=stained_plate).identity() == create_step(reference=moved).identity()
    assert (
        create_step(reference=moved, reference_well="A02").identity()["reference"]
        != create_step(reference=moved).identity()["reference"]
    )
    wide = np.tile(read_brightfield(stained_plate), (1, 2))[:41]
    conditioned, unconditioned = (
        corrector.create_generator(BRIGHTFIELD_LAYOUT).generate_stains(wide)
        for corrector in (create_step(reference=stained_plate), create_step())
    )
    assert conditioned.shape == (2, 41, 96)
    assert 0 < np.abs(conditioned - unconditioned).mean() < 0.02
    with pytest.raises(platewise.InputError, match="real images"):
        create_step(reference=generated_plate).verify(BRIGHTFIELD_LAYOUT)


def test_output_is_invariant_to_exposure_and_shading(model, stained_plate):
    generator, image = (
        VirtualStains(model=model.folder).create_generator(BRIGHTFIELD_LAYOUT),
        np.tile(read_brightfield(stained_plate), (8, 8)),
    )
    shaded = image * np.linspace(0.45, 0.5, len(image), dtype=np.float32)
    center = np.s_[:, 96:-96, 96:-96]
    np.testing.assert_allclose(
        generator.generate_stains(shaded)[center], generator.generate_stains(image)[center], atol=0.004
    )


def test_tiled_output_matches_untiled_output(model, stained_plate):
    image = np.tile(read_brightfield(stained_plate), (3, 9))
    untiled, tiled = (
        VirtualStains(model=model.folder, tile=tile, sampling_steps=2)
        .create_generator(BRIGHTFIELD_LAYOUT)
        .generate_stains(image)
        for tile in (None, 176)
    )
    assert 0 < np.abs(untiled - tiled)[:, 48:-48, 48:-48].max() < 0.02 * np.ptp(untiled)


def test_fine_tuning_preserves_stains_that_are_missing_from_the_plate(
    model, plate_factory, fast_settings, tmp_path
):
    plate = plate_factory(tmp_path / "new.zarr", ["C01"], ["Brightfield", "DNA"], pixel_size=0.5)
    settings = fast_settings | {"start_from": model.folder, "learning_rate": 1e-6}
    tuned = platewise.train("virtual-stain", plate, out=tmp_path / "tuned", settings=settings).trained
    assert (tuned.preprocessing["stains"], tuned.pixel_size) == (["DNA", "RNA"], 1.0)
    assert tuned.preprocessing["levels"]["stains"][1] == model.trained.preprocessing["levels"]["stains"][1]
    assert (
        0 < max(np.abs(tuned.arrays[k] - initial).max() for k, initial in model.trained.arrays.items()) < 1e-4
    )


def test_training_reads_every_z_plane(tmp_path):
    from platewise_plugins.virtual_stain.reader import TrainingReader
    from platewise_plugins.virtual_stain.sources import select_frames

    writer = PlateWriter(tmp_path / "z.zarr", ["Brightfield", "DNA"], bit_depth=16)
    writer.write_plate(["A01"])
    for channel, z in np.ndindex(2, 3):
        writer.write_plane("A01", 1, np.full((8, 8), 100 * (z + 1) + channel), channel=channel, z=z)
    writer.write_image("A01", 1, (8, 8), depth=3)
    writer.write_well("A01", [1])
    (source,) = select_frames(Inputs((writer.path,), platewise.load_recipe()), None)
    planes, _ = TrainingReader(("Brightfield",), ("DNA",), None, 1, ModelUse()).read_frame(source)
    assert (planes[:, 0, 0] * 65535).round().tolist() == [300, 100, 200, 300]


@pytest.mark.parametrize(
    ("channels", "settings", "message"),
    [
        (["DNA", "RNA"], {}, "brightfield=NAME"),
        (["Brightfield"], {}, "Use a stained plate"),
        (["Brightfield", "DNA"], {"stains": "DAN"}, "Did you mean 'DNA'"),
        (["Brightfield", "DNA"], {"wells": "H12"}, "Unknown well"),
    ],
)
def test_training_rejects_unusable_plates_and_settings(plate_factory, tmp_path, channels, settings, message):
    plate = plate_factory(tmp_path / "p.zarr", ["A01"], channels)
    with pytest.raises(platewise.PlatewiseError, match=message):
        platewise.train("virtual-stain", plate, out=tmp_path / "model", settings=settings)


def test_training_rejects_generated_stains(generated_plate, tmp_path):
    with pytest.raises(platewise.InputError, match="real images"):
        platewise.train("virtual-stain", generated_plate, out=tmp_path / "model")


def test_explain_measures_a_labeled_time_lapse(model, plate_factory, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path / "backbone")
    plate = plate_factory(tmp_path / "lapse.zarr", ["B01", "B02", "B03", "B04"], times=2)
    (tmp_path / "map.csv").write_text("Well,Drug\nB01,a\nB02,a\nB03,<b>\nB04,<b>\n")
    settings = {"label": "Drug", "backbone": str(tmp_path / "backbone")}
    page = platewise.explain(
        model.folder, plate, out=tmp_path, settings=settings, platemap=tmp_path / "map.csv"
    )
    html = page.read_text()
    text = " ".join(re.sub(r"<[^>]*>", " ", html).split())
    pearson, ssim, frechet = map(float, re.search(r"Frechet distance DNA 8 (\S+) (\S+) (\S+)", text).groups())
    assert pearson > 0.8 and 0 < ssim < 1 and frechet > 0
    assert re.search(r"Wells Real Virtual Brightfield &lt;b&gt; 2 [\d.]+ [\d.]+ [\d.]+ a 2", text)
    assert len(re.findall(r"(first|none) (shared|fresh) [\d.e-]+ (yes|no)", text)) == 4
    assert Image.open(io.BytesIO(base64.b64decode(re.search(r'webp;base64,([^"]+)', html)[1]))).n_frames == 2
    with pytest.raises(platewise.SettingError, match="--platemap"):
        platewise.explain(model.folder, plate, out=tmp_path, settings=settings)


@pytest.mark.slow
def test_model_and_corrector_satisfy_the_contract(model, plate_factory, fast_settings, tmp_path):
    plate = plate_factory(tmp_path / "p.zarr", ["A01"])
    check_steps(VirtualStain(**fast_settings), VirtualStains(model=model.folder), inputs=[plate])
