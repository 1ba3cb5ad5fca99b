"""Tracking's part in the engine, with a third party's tracker."""

import tracemalloc
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import platewise
from platewise import PlateResults
from platewise.engine import well_task
from platewise.engine.frames import FrameStream
from platewise.engine.plan import Plan
from platewise.engine.site_task import PlateJob, measure_site
from platewise.frames.intensity_scale import Scale
from platewise.frames.tracks import number_tracks
from platewise.plates import PlateWriter
from platewise.results.directories import PlateDirectory
from platewise.results.storage import read_arrays

PLUGIN = """
import numpy as np
import platewise

class InPlace(platewise.Tracker):
    name = "in-place"
    unused: int = 0

    def link(self, times, observed, layout, fit):
        last, earlier = {}, []
        for index, position in enumerate(map(tuple, observed[:, :2])):
            earlier.append(last.get(position, -1))
            last[position] = index
        return np.array(earlier)

class Brightest(platewise.TrackFeaturizer):
    name = "brightest"
    column: str = "Cells_Mean_DNA"

    def columns(self, layout, measured):
        return ["Brightest"]

    def reads_columns(self, layout, measured):
        return [self.column]

    def measure(self, tracks):
        each = np.full(len(tracks), -np.inf)
        np.maximum.at(each, tracks.track, tracks.columns[self.column])
        return each[:, None], each.max(keepdims=True)

platewise_trackers = platewise.hookimpl(lambda: [InPlace])
platewise_track_featurizers = platewise.hookimpl(lambda: [Brightest])
"""
STEPS = {"tracker": "in-place", "track_featurizers": "brightest"}


@pytest.fixture(autouse=True)
def steps(install_plugin):
    install_plugin("lapse_steps", PLUGIN)


def build_job(workspace, plate, **settings):
    plan = Plan.from_location(
        str(plate.path), platewise.load_recipe(workspace.recipe, STEPS | settings), None, None
    )
    pipeline = replace(plan.pipeline, fits={"segmenter.bright": platewise.Fit({"top": np.array(0.5)})})
    stream = FrameStream(plan.reader, Scale.from_bit_depth(16, "test"), pipeline)
    directory = PlateDirectory(workspace.out / plate.path.stem)
    directory.staging_path.mkdir(parents=True, exist_ok=True)
    return PlateJob("plate", stream, directory, directory.staging_path, ()), plan.sites


def test_tracks_reach_the_tables_over_flagged_and_missing_frames(workspace):
    plate = workspace.write_plate(wells=("A01", "A02"), faults={("A02", 1): "raise", ("A02", 2): "raise"})
    assert not workspace.run_plates(plate, settings=STEPS).complete
    results = PlateResults(workspace.out / "plate")
    assert not results.is_tracked
    with pytest.raises(platewise.InputError, match="has no tracks"):
        results.tracks("A01")

    for site in (1, 2):  # the plate grows into a time-lapse, whose time 2 never arrives at site 1
        for time in (1, 3, 4) if site == 1 else (1, 2, 3, 4):
            images = workspace.simulate_images(
                "A01", site, time=time, fault="blur" if (site, time) == (1, 3) else None
            )
            plate.write_frame("A01", site, time, images.values())
        plate.write_image("A01", site, (48, 48), times=5)
    workspace.run_plates(plate, settings=STEPS)
    results = PlateResults(workspace.out / "plate")
    cells, tracks = results.cells("A01"), results.tracks("A01")
    assert cells.filter(pl.col("Metadata_Track").is_null())[
        "Metadata_Site", "Metadata_Time"
    ].unique().rows() == [(1, 3)]
    assert cells.filter(Metadata_Site=1)["Metadata_Time"].unique().to_list() == [0, 1, 3, 4]
    cells = cells.drop_nulls("Metadata_Track")
    assert cells["Metadata_Site", "Metadata_ObjectNumber", "Metadata_Track"].n_unique() == len(tracks) > 60
    assert (cells["Metadata_TrackX"] == cells["Cells_Location_Center_X"]).all()
    expected = cells.group_by("Metadata_Site", "Metadata_Track").agg(
        Metadata_TrackStart=pl.min("Metadata_Time"),
        Metadata_TrackEnd=pl.max("Metadata_Time"),
        Metadata_CellCount=pl.sum("Metadata_QC_Used"),
        Track_Brightest=pl.col("Cells_Mean_DNA").filter("Metadata_QC_Used").max(),
    )
    assert_frame_equal(tracks[expected.columns], expected.sort("Metadata_Track"), check_dtypes=False)
    assert results.wells()["Track_Brightest"].to_list() == [tracks["Track_Brightest"].max(), None]
    assert results.tracks("A02").schema == tracks.schema and results.cells("A02").schema == cells.schema
    assert "Track_Brightest" not in results.timepoints().columns + results.sites().columns

    with pytest.raises(platewise.SettingError, match=r"in-place.*unused: 0 -> 1.*--overwrite"):
        workspace.run_plates(plate, settings=STEPS | {"in-place.unused": 1})
    (workspace.out / "plate/tracks/A01.parquet").unlink()
    workspace.run_plates(plate, settings=STEPS, wells=["A01"])
    assert_frame_equal(results.tracks("A01"), tracks)


def test_batches_of_times_give_the_same_well(workspace, monkeypatch):
    job, sites = build_job(workspace, workspace.write_plate(wells=("A01",), times=4))
    outputs = []
    for size in (2**26, 1):
        monkeypatch.setattr(well_task, "BATCH_BYTES", size)
        frames = [frame for site in sites for frame in measure_site(job, site).frames]
        well_task.commit_well(job, "A01", {"run": size, "frames": frames})
        outputs.append(
            (
                pl.read_parquet(job.directory.get_cells_path("A01")),
                read_arrays(job.directory.get_commit_path("A01"))[1],
            )
        )
        assert not list(job.staging_directory.iterdir())
    assert_frame_equal(outputs[0][0], outputs[1][0])
    np.testing.assert_equal(outputs[0][1], outputs[1][1])


def test_peak_memory_does_not_grow_with_frame_count(workspace):
    image, peaks = np.full((512, 512), 100, np.uint16), []
    image[40:64, 40:64] = 40000
    for index, times in enumerate((2, 1, 100)):  # the first warms the caches
        plate = PlateWriter(workspace.directory / f"plate{index}.zarr", ["DNA"])
        plate.write_plate(["A01"])
        for time in range(times):
            plate.write_frame("A01", 1, time, [image])
        plate.write_image("A01", 1, image.shape, times=times)
        plate.write_well("A01", [1])
        job, (site,) = build_job(workspace, plate)
        tracemalloc.start()
        well_task.commit_well(job, "A01", {"run": 1, "frames": measure_site(job, site).frames})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert len(pl.read_parquet(job.directory.get_cells_path("A01"))) == 900
    assert peaks[1] > 3 * image.nbytes and peaks[2] < peaks[1] + image.size * 4


def test_track_featurizer_is_checked_before_any_work(workspace):
    with pytest.raises(platewise.SettingError, match="'brightest' reads the column Cells_Other"):
        build_job(workspace, workspace.write_plate(times=2), **{"brightest.column": "Cells_Other"})
    assert (
        build_job(workspace, workspace.write_plate(times=2), tracker="")[0].stream.pipeline.tracking is None
    )


def test_links_become_tracks_and_lineages():
    times = np.array([0, 0, 1, 2, 2, 3, 3])
    track, parent = number_tracks(times, np.array([-1, -1, 0, 2, 2, 4, 1]))
    assert (track.tolist(), parent.tolist()) == ([0, 1, 0, 2, 3, 3, 1], [-1, -1, 0, 0])
    for wrong in ([1, -1, 0, 2, 2, 4, 1], [-1, -1, 0, 2, 2, 4, 7], [-1], [-1.0] * 7):
        with pytest.raises(ValueError, match="The step must"):
            number_tracks(times, np.array(wrong))
