"""Tiny plates and a third-party plugin without kernels, so that tests spend their time in the engine."""

import itertools
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import platewise
from platewise.engine.plate_outputs import PlateOutputs
from platewise.execution.pool import InlinePool, Pool
from platewise.plates import PlateWriter
from platewise.results.storage import write_bytes

PLUGIN = '''
import ctypes, os, time
import numpy as np
import platewise

class Bright(platewise.Segmenter):
    """Takes 8 x 8 tiles brighter than half of the output's brightest as cells."""
    name = "bright"
    fit_scope = "output"
    sample_size = 3

    def survey(self, frame):
        return {"top": frame.images["DNA"][4::8, 4::8].max()}

    def fit(self, surveys, layout):
        top = max((survey["top"] for survey in surveys), default=0)
        return platewise.Fit({"top": np.array(top)}, f"top {top:.5f}")

    def compartments(self, layout):
        return ["Cells"]

    def segment(self, frame, fit):
        tiles = frame.images["DNA"][4::8, 4::8]
        ids = (tiles > fit.arrays["top"] / 2) * (1 + np.arange(tiles.size).reshape(tiles.shape))
        return {"Cells": np.kron(ids, np.ones((8, 8), int))}

class Mean(platewise.Featurizer):
    """Simulates the fault that the first pixel of DNA encodes."""
    name = "mean"
    version = int(os.environ.get("MEAN_VERSION", 1))
    uses_gpu = True
    pause: float = 0
    dtype: str = "float64"  # float32 is gathered by a kernel, and numba takes a second to load

    def columns(self, layout):
        return {"Cells": [f"Mean_{name}" for name in layout.stains] + ["Location_Center_X"]}

    def measure(self, frame, fit):
        with open(os.environ["MEAN_LOG"], "a") as log:
            print(os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES"), file=log)
        time.sleep(self.pause)
        fault = round(frame.images["DNA"][0, 0] * frame.camera_max)
        if fault == 1 and not os.environ.get("MEAN_FIXED"):
            raise KeyError("no such thing")
        if fault == 2:
            ctypes.string_at(0)
        if fault == 3:
            ctypes.PyDLL(None).sleep(600)  # holds the GIL
        if fault == 4:
            allocate = [time.sleep(0.02) or np.ones(5_000_000) for _ in range(75)]
        cells = frame.objects("Cells")
        images = (frame.images[name].astype(self.dtype) for name in frame.layout.stains)
        means = [cells.gather(image).reshape(-1, 64).mean(1) for image in images]
        return {"Cells": np.column_stack([*means, cells.centroids[:, 1]])}

class Blur(platewise.Check):
    name = "blur"

    def columns(self, layout):
        return ["FaultCode"]

    def check(self, frame, fit):
        fault = round(frame.images["DNA"][0, 0] * frame.camera_max)
        return platewise.Verdict({"FaultCode": fault}, ["blurred DNA"] if fault == 5 else [])

@platewise.hookimpl
def platewise_segmenters():
    return [Bright]

@platewise.hookimpl
def platewise_featurizers():
    return [Mean]

@platewise.hookimpl
def platewise_checks():
    return [Blur]
'''

RECIPE = 'correctors = []\nchecks = ["blur"]\nsegmenter = "bright"\nfeaturizers = ["mean"]\n'
FAULT_CODES = {"raise": 1, "crash": 2, "hang": 3, "allocate": 4, "blur": 5}


class Workspace:
    plugin = PLUGIN

    def __init__(self, directory):
        self.directory, self.out = directory, directory / "out"
        self.recipe, self.log = directory / "recipe.toml", directory / "measured.log"
        self.recipe.write_text(RECIPE)
        self.log.touch()

    def simulate_images(self, well, site, *, time=0, max_value=40000, fault=None):
        rng = np.random.default_rng([*well.encode(), site, time])
        cells = np.kron(rng.random((6, 6)) < 0.5, np.ones((8, 8)))
        images = {
            name: 100 + cells * rng.uniform(0.8 * max_value, max_value) + rng.integers(0, 50, cells.shape)
            for name in ("DNA", "ER")
        }
        images["DNA"][0, 0] = FAULT_CODES.get(fault, 100)
        return {name: image.astype(np.uint16) for name, image in images.items()}

    def write_site(self, writer, well, site, times=1, **options):
        for time_index in range(times):
            images = self.simulate_images(well, site, time=time_index, **options)
            writer.write_frame(well, site, time_index, [images[name] for name in writer.channels])
        writer.write_image(well, site, (48, 48), times=times)

    def write_plate(
        self,
        name="plate",
        wells=("A01", "A02", "B01"),
        sites=2,
        channels=("DNA", "ER"),
        faults=None,
        **options,
    ):
        writer = PlateWriter(self.directory / f"{name}.zarr", channels)
        writer.write_plate(wells)
        for well, site in itertools.product(wells, range(1, sites + 1)):
            self.write_site(writer, well, site, fault=(faults or {}).get((well, site)), **options)
        for well in wells:
            writer.write_well(well, range(1, sites + 1))
        return writer

    def run_plates(self, *plates, **options):
        paths = [getattr(plate, "path", plate) for plate in plates]
        return platewise.run(paths, **{"out": self.out, "recipe": self.recipe, "workers": 1, **options})

    def build_arguments(self, plate, *extra, out=None):
        return [
            "run",
            getattr(plate, "path", plate),
            "--out",
            out or self.out,
            "--recipe",
            self.recipe,
            *extra,
        ]

    def start_process(self, *arguments, module="platewise", **options):
        with (self.directory / "stderr.log").open("a") as log:
            command = [sys.executable, "-m", module, *map(str, arguments)]
            return subprocess.Popen(command, stdout=log, stderr=log, **options)

    def pop_measured_frames(self):
        """Return the process id and GPU of each frame measured since the last call."""
        lines = self.log.read_text().splitlines()
        self.log.write_text("")
        return [line.split() for line in lines]

    def wait_for_frames(self, count):
        self.wait_until(lambda: self.log.read_text().count("\n") >= count)

    @staticmethod
    def wait_until(condition, timeout=90):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.005)

    @staticmethod
    def assert_same_results(first, second):
        tables = [
            sorted(path.relative_to(out) for path in out.rglob("*.parquet") if ".pending" not in path.parts)
            for out in (first, second)
        ]
        assert tables[0] == tables[1] != []
        for name in tables[0]:
            assert_frame_equal(
                pl.read_parquet(first / name), pl.read_parquet(second / name), check_exact=True
            )
        for one, other in zip(platewise.find_results(first), platewise.find_results(second), strict=True):
            for well, site in (
                one.sites().drop_nulls("Metadata_CellCount")["Metadata_Well", "Metadata_Site"].rows()
            ):
                np.testing.assert_equal(one.labels(well, site), other.labels(well, site))


@pytest.fixture
def workspace(tmp_path, install_plugin, monkeypatch):
    install_plugin("test_steps", PLUGIN)
    workspace = Workspace(tmp_path)
    monkeypatch.setenv("MEAN_LOG", str(workspace.log))
    return workspace


@pytest.fixture
def in_process(monkeypatch):
    """Tasks run in this process and the report is a stub, so that a run takes a few milliseconds."""
    monkeypatch.setattr(Pool, "run_tasks", InlinePool.run_tasks)
    monkeypatch.setattr(
        PlateOutputs, "write_report", lambda self: write_bytes(self.directory.report_path, b"")
    )
