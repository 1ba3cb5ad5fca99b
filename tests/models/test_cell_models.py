"""Behavior common to the models of cell crops: frames, the crop store, `apply`, and the encoder step."""

import shutil
import tracemalloc

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import platewise
from platewise.models import CropStore, Inputs, find_frames, load_model
from platewise.plates import PlateWriter, open_plate
from platewise.testing import check_steps, simulate_plate
from platewise_plugins.autoencoder import AutoencoderEncoder
from platewise_plugins.morphogenie import Hierarchy, MorphoGenie, MorphoGenieEncoder

FAST_SETTINGS = {"steps": 30, "gan_steps": 0, "batch_size": 8, "channels": "DNA,RNA"}
KEYS = ["Metadata_Well", "Metadata_Site", "Metadata_ObjectNumber"]
LATENTS = "^Cells_MorphoGenie_.*$"


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    return simulate_plate(tmp_path_factory.mktemp("plate") / "p.zarr", wells=["A01", "A02", "A03"], sites=1)


@pytest.fixture(scope="module")
def model(plate):
    return platewise.train(
        "morphogenie", plate.path, out=plate.path.with_name("model"), settings=FAST_SETTINGS
    )


@pytest.fixture(scope="module")
def applied_cells(plate, model):
    out = plate.path.with_name("applied")
    return pl.read_parquet(platewise.apply(model.folder, plate.path, out=out, platemap=plate.platemap))


@pytest.fixture(scope="module")
def results(plate, model):
    settings = {"featurizers": (), "encoders": "morphogenie", "morphogenie.model": model.folder}
    out = plate.path.with_name("out")
    assert platewise.run(plate.path, out=out, settings=settings, platemap=plate.platemap, workers=1).complete
    return platewise.find_results(out)[0]


def copy_plate(plate, path, transform=lambda image: image, names={}, pixel_size=1.0):  # noqa: B006
    source = open_plate(plate.path)
    writer = PlateWriter(
        path, [names.get(n, n) for n in source.channels], pixel_size=pixel_size, bit_depth=16
    )
    for site in source.sites:
        planes = [transform(image) for image in site.read().images.values()]
        writer.write_frame(site.well, 1, 0, planes)
        writer.write_image(site.well, 1, planes[0].shape)
        writer.write_well(site.well, [1])
    writer.write_plate(source.wells)
    return path


def compute_distance_ratio(actual, expected):
    """Return the median ratio of each cell's distances to the nearest and second-nearest expected cells."""
    a, b = (table.filter("Metadata_QC_Used").select(LATENTS).to_numpy() for table in (actual, expected))
    nearest = np.sort(np.linalg.norm(a[:, None] - b, axis=2), axis=1)
    return np.median(nearest[:, 0] / nearest[:, 1])


def test_model_records_crop_preprocessing(model):
    trained = model.trained
    assert (trained.channels, trained.pixel_size) == (("DNA", "RNA"), 1.0)
    assert trained.preprocessing["width_um"] == trained.preprocessing["width"] > 20
    assert len(trained.validation["held_out_wells"]) == 1
    assert {path.suffix for path in model.folder.iterdir()} == {".json", ".safetensors"}


def test_run_and_apply_give_equal_cell_and_well_tables(plate, model, applied_cells, results, tmp_path):
    run_cells = pl.concat(results.cells(well) for well in plate.layout)
    reapplied_cells = pl.read_parquet(platewise.apply(model.folder, results.folder, out=tmp_path))
    for table in (applied_cells, reapplied_cells):
        assert_frame_equal(
            *(t.select(*KEYS, "Metadata_QC_Used", LATENTS) for t in (table, run_cells)), abs_tol=1e-4
        )
    common_columns = "Metadata_Well", "Metadata_Compound", "Metadata_CellCount", LATENTS
    wells = pl.read_parquet(tmp_path / "wells.parquet")
    assert_frame_equal(
        wells.select(common_columns), results.wells().select(common_columns), abs_tol=1e-4, check_dtypes=False
    )


def test_run_directory_and_plate_give_equal_frames(plate, results):
    recipe = platewise.load_recipe()
    first, second = (
        find_frames(Inputs((path,), recipe), segmented=True)[1] for path in (plate.path, results.folder)
    )
    frames = first.read(), second.read()
    assert frames[0].layout == frames[1].layout
    np.testing.assert_equal(*((dict(frame.images), dict(frame.labels)) for frame in frames))
    np.testing.assert_array_equal(first.used_cells(frames[0]), second.used_cells(frames[1]))
    assert not find_frames(Inputs((plate.path,), recipe), corrected=False)[0].read().labels
    with pytest.raises(platewise.InputError, match="Two of the inputs are the plate p"):
        find_frames(Inputs((plate.path, results.folder), recipe))


def test_apply_rejects_output_that_replaces_run_tables(plate, model, results):
    for out in (results.folder, results.folder / "wells.parquet", results.folder / "cells" / "A01.parquet"):
        with pytest.raises(platewise.SettingError, match="would replace results"):
            platewise.apply(model.folder, plate.path, out=out)


def test_latents_are_invariant_to_pixel_size_and_exposure(plate, model, applied_cells, tmp_path):
    other_plate = copy_plate(
        plate, tmp_path / "q.zarr", lambda a: a.repeat(2, 0).repeat(2, 1) // 4, pixel_size=0.5
    )

    def compute_latents(**settings):
        return pl.read_csv(
            platewise.apply(model.folder, other_plate, out=tmp_path / "cells.csv", settings=settings)
        )

    assert compute_distance_ratio(compute_latents(), applied_cells) < 0.5
    assert compute_distance_ratio(compute_latents(zoom=1), applied_cells) > 0.5
    assert compute_distance_ratio(compute_latents(levels="model"), applied_cells) > 0.5


def test_mismatched_plate_requires_channel_map_and_pixel_size(plate, model, applied_cells, tmp_path):
    other_plate = copy_plate(plate, tmp_path / "q.zarr", names={"DNA": "Hoechst"}, pixel_size=None)
    settings, out = {}, tmp_path / "cells.parquet"
    for message, remedy in (
        ("channel_map=DNA", {"channel_map": "DNA:Hoechst"}),
        ("Set pixel_size", {"pixel_size": 1}),
    ):
        with pytest.raises(platewise.SettingError, match=message):
            platewise.apply(model.folder, other_plate, out=out, settings=settings)
        settings |= remedy
    cells = pl.read_parquet(platewise.apply(model.folder, other_plate, out=out, settings=settings))
    assert compute_distance_ratio(cells, applied_cells) < 0.01


def test_fine_tuning_reuses_weights_and_crop_settings(plate, model, tmp_path, caplog):
    settings = {
        "steps": 1,
        "gan_steps": 0,
        "learning_rate": 1e-9,
        "start_from": model.folder,
        "cache": tmp_path,
    }
    tuned = platewise.train("morphogenie", plate.path, out=tmp_path / "tuned", settings=settings).trained
    assert (tuned.preprocessing, tuned.channels) == (model.trained.preprocessing, model.trained.channels)
    np.testing.assert_allclose(*(t.arrays["vae.decoder.0.weight"] for t in (tuned, model.trained)), atol=1e-6)
    with caplog.at_level("INFO", "platewise"):
        platewise.train("morphogenie", plate.path, out=tmp_path / "tuned", settings=settings | {"seed": 1})
    assert "Reusing the" in caplog.text
    with pytest.raises(platewise.SettingError, match="Set size=small"):
        platewise.train(
            "morphogenie", plate.path, out=tmp_path / "new", settings=settings | {"size": "medium"}
        )
    with pytest.raises(platewise.SettingError, match="Set channels=DNA,RNA"):
        platewise.train(
            "morphogenie", plate.path, out=tmp_path / "new", settings=settings | {"channels": "ER"}
        )
    assert not (tmp_path / "new").exists()


def test_fine_tuning_holds_out_no_previously_trained_well(plate, model, tmp_path):
    settings = {"steps": 1, "gan_steps": 0, "start_from": model.folder, "holdout": 0.6}
    before = model.trained.validation
    after = platewise.train("morphogenie", plate.path, out=tmp_path, settings=settings).trained.validation
    assert after["held_out_wells"] == before["held_out_wells"]
    assert after["trained_wells"] == before["trained_wells"] and len(before["trained_wells"]) == 2


def test_step_identity_depends_on_model_content(plate, model, tmp_path):
    moved = shutil.copytree(model.folder, tmp_path / "moved")
    before = MorphoGenieEncoder(model=moved)
    assert before.identity() == MorphoGenieEncoder(model=model.folder).identity()
    platewise.train(
        "morphogenie", plate.path, out=moved, settings=FAST_SETTINGS | {"steps": 1, "max_cells": 50}
    )
    assert sum(load_model(moved).trained.validation[key] for key in ("cells", "held_out_cells")) == 50
    assert MorphoGenieEncoder(model=moved).identity() != before.identity()
    with pytest.raises(platewise.InputError, match="replaced during the run"):
        before.names()
    with pytest.raises(platewise.InputError, match="is a morphogenie model"):
        AutoencoderEncoder(model=moved).identity()


def test_crop_store_memory_is_bounded_by_batch_size(tmp_path):
    with (tmp_path / "crops").open("wb") as file:
        file.seek(999_999 * 2048)
        file.write(bytes([255]) * 2048)
    store = CropStore(tmp_path / "crops", pl.DataFrame({"cell": range(10**6)}), 1, 32)
    tracemalloc.start()
    images = store.read([5, 999_999])["images"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert images.mean((1, 2, 3)).tolist() == [0, 1] and peak < 200_000


@pytest.mark.slow
def test_steps_pass_the_contract_check(plate, model, tmp_path):
    settings = {"steps": 2, "channels": "DNA", "landmarks": 30}
    autoencoder = platewise.train("autoencoder", plate.path, out=tmp_path, settings=settings)
    encoders = MorphoGenieEncoder(model=model.folder, zoom=1), AutoencoderEncoder(model=tmp_path, zoom=1)
    morphogenie = MorphoGenie(steps=2, gan_steps=1, gan_batch_size=2, latents=2, channels=("DNA",))
    check_steps(*encoders, Hierarchy(channels=("DNA",)), autoencoder.model, morphogenie, inputs=[plate.path])
