"""`run` and `apply` share one frame source and one fitter, so an encoder gives the same values in both."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import platewise
from platewise.models import Inputs, apply_encoder, find_frames, fit_plates

PLUGIN = """
import numpy as np
import platewise

class Counter(platewise.Encoder):
    name = "counter"
    fit_scope = "output"
    sample_size = 4

    def survey(self, frame):
        return {"total": frame.images["ER"][frame.labels["Cells"] > 0].sum()}

    def fit(self, surveys, layout):
        return platewise.Fit({"total": np.array(sum(survey["total"] for survey in surveys))})

    def columns(self, layout):
        return {"Cells": ["FrameCount", "SampleTotal", "Interval", "Max"]}

    def measure(self, frame, fit):
        frame.memory["counter"] = frame.memory.get("counter", 0) + 1
        max_value = frame.images["ER"].max()
        row = frame.memory["counter"], fit.arrays["total"], frame.layout.frame_interval, max_value
        return {"Cells": np.tile(row, (len(frame.objects("Cells")), 1))}

class Accumulator(platewise.Corrector):
    name = "accumulator"

    def correct(self, frame, fit):
        frame.memory["accumulator"] = frame.memory.get("accumulator", 0) + frame.images["ER"]
        return {"ER": frame.memory["accumulator"]}

platewise_encoders = platewise.hookimpl(lambda: [Counter])
platewise_correctors = platewise.hookimpl(lambda: [Accumulator])
"""
SETTINGS = {"encoders": "counter", "correctors": "accumulator", "tracker": "", "frame_interval": 60}
KEYS = [f"Metadata_{name}" for name in ("Plate", "Well", "Time", "Site", "ObjectNumber")]


@pytest.fixture
def recipe(workspace, install_plugin, in_process):
    install_plugin("memory_steps", PLUGIN)
    return platewise.load_recipe(workspace.recipe, SETTINGS)


def apply_and_compare(workspace, recipe, paths):
    """Assert that `apply` on `paths` gives the run's cells and wells, and return the cells."""
    directory = workspace.directory / "applied"
    cells = pl.read_parquet(
        apply_encoder(recipe.step("encoder", "counter"), Inputs(paths, recipe), directory)
    )
    plates = platewise.find_results(workspace.out)
    used_frames = pl.concat(plate.sites().filter("Metadata_QC_Used") for plate in plates)
    expected = pl.read_parquet(workspace.out / "*/cells/*.parquet").join(used_frames, KEYS[:4], "semi")
    assert_frame_equal(cells.sort(KEYS), expected.select(cells.columns).sort(KEYS), check_exact=True)
    wells = pl.read_parquet(directory / "wells.parquet")
    assert_frame_equal(wells, pl.concat(plate.timepoints() for plate in plates).select(wells.columns))
    return cells


@pytest.mark.parametrize("source", ["plates", "results"])
def test_memory_and_fits_match_across_flagged_and_missing_frames(workspace, recipe, source):
    plates = (
        workspace.write_plate("first", times=4),
        workspace.write_plate("second", times=4, max_value=30000),
    )
    plates[0].write_frame("A01", 1, 1, workspace.simulate_images("A01", 1, time=1, fault="blur").values())
    plates[0].write_frame("A01", 2, 1, np.zeros((2, 48, 48), np.uint16))
    workspace.run_plates(*plates, recipe=recipe)
    paths = tuple(plate.path for plate in plates) if source == "plates" else (workspace.out,)
    cells = apply_and_compare(
        workspace, recipe if source == "plates" else platewise.load_recipe(workspace.recipe), paths
    )

    def list_frame_counts(well, site):
        rows = cells.filter(Metadata_Plate="first", Metadata_Well=well, Metadata_Site=site)
        return rows["Cells_FrameCount"].unique(maintain_order=True).to_list()

    assert list_frame_counts("A02", 1) == [1, 2, 3, 4]
    assert list_frame_counts("A01", 1) == [1, 3, 4]  # the encoder receives the flagged frame
    assert list_frame_counts("A01", 2) == [1, 2, 3]  # but not the missing one
    assert cells["Cells_Interval"].unique().to_list() == [60]


def test_pixel_above_the_detected_scale_restarts_apply(workspace, recipe):
    plates = workspace.write_plate("first", max_value=3000), workspace.write_plate("second", max_value=3000)
    plates[1].write_frame("B01", 2, 0, workspace.simulate_images("B01", 2, max_value=5000).values())
    summary = workspace.run_plates(*plates, recipe=recipe)
    assert summary.plates["first"]["scale"]["divisor"] == 65535
    apply_and_compare(workspace, recipe, tuple(plate.path for plate in plates))


def test_fit_plates_uses_the_sample_of_a_run(workspace, recipe):
    plate, step = workspace.write_plate(times=3), recipe.step("encoder", "counter")
    workspace.run_plates(plate, recipe=recipe)
    sources = find_frames(Inputs((plate.path,), recipe), segmented=True)
    (fit,) = fit_plates(sources, step.survey, step.fit, step.reads, sample_size=step.sample_size).values()
    assert fit.arrays["total"] == platewise.find_results(workspace.out)[0].wells()["Cells_SampleTotal"][0]
