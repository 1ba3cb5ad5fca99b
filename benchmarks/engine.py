"""Benchmark `platewise run`, from the stored plate to the tables and the report.

It needs Linux, two idle cores and 12 GB of disk space.

python benchmarks/engine.py [throughput memory start scheduling] [--cellprofiler CP]
"""

import itertools
import json
import os
import statistics
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np
from common import print_table, select_parts
from fields import Field, run_peer
from processes import build_affinity_options, run_platewise

from platewise.plates import PlateWriter, format_well

REAL_WELLS = ("A21", "D08", "D14", "E18", "F10", "M02")
NO_OP_PLUGIN = '''
import numpy as np
import platewise

class Square(platewise.Segmenter):
    """Return one fixed cell for every site."""
    name = "square"
    def compartments(self, layout):
        return ["Cells"]
    def segment(self, frame, fit):
        return {"Cells": np.pad(np.ones((16, 16), np.int32), 8)}

class Zeros(platewise.Featurizer):
    """Return zeros for as many columns as the default recipe has."""
    name = "zeros"
    def columns(self, layout):
        return {"Cells": [f"Zero_{index}" for index in range(3561)]}
    def measure(self, frame, fit):
        return {"Cells": np.zeros((1, 3561))}

@platewise.hookimpl
def platewise_segmenters():
    return [Square]

@platewise.hookimpl
def platewise_featurizers():
    return [Zeros]
'''


def write_plate(path, fields, *, wells, sites, columns=24):
    """Write a plate whose sites are successive items of `fields`, an iterator of images by channel."""
    first = next(fields)
    writer, fields = PlateWriter(path, list(first)), itertools.chain([first], fields)
    names = [format_well(index // columns + 1, index % columns + 1) for index in range(wells)]
    writer.write_plate(names)
    for well in names:
        for site, images in zip(range(1, sites + 1), fields, strict=False):
            writer.write_frame(well, site, 0, images.values())
            writer.write_image(well, site, images["DNA"].shape)
        writer.write_well(well, range(1, sites + 1))
    return path


def cycle_real_fields():
    """Yield the six CPJUMP1 fields in each of their eight orientations, indefinitely."""
    fields = [Field.from_cpjump1(well).images for well in REAL_WELLS]
    for orientation, images in itertools.cycle(itertools.product(range(8), fields)):
        yield {
            name: np.rot90(image.T if orientation > 3 else image, orientation)
            for name, image in images.items()
        }


def read_run_record(output_directory):
    return json.loads((output_directory / "plate/run.json").read_text())


def benchmark_throughput(directory, options):
    sites = 9 * options.wells
    plate = write_plate(directory / "plate.zarr", cycle_real_fields(), wells=options.wells, sites=9)
    run_platewise("run", plate, "--out", directory / "warm", "--wells", "A01")
    runs = {
        core_count: run_platewise(
            "run", plate, "--out", directory / str(core_count), **build_affinity_options(core_count)
        )
        for core_count in (1, 2)
    }
    peer_seconds = None
    if options.cellprofiler:
        seconds = []
        for well in REAL_WELLS:
            Field.from_cpjump1(well).write_tiffs(directory)
            command = ("cp_reference.py", directory, "-o", directory / "peer", "--fast", "--warmup", 1)
            seconds.append(sum(run_peer(options.cellprofiler, *command).values()))
        peer_seconds = statistics.mean(seconds)
    rows = []
    for core_count, run in runs.items():
        site_seconds = core_count * run.seconds / sites
        speedups = peer_seconds and peer_seconds / site_seconds, runs[1].seconds / run.seconds
        rows.append([core_count, run.seconds, site_seconds, peer_seconds, *speedups, run.child_megabytes])
    header = [
        "Cores",
        "Seconds",
        "Core-s per site",
        "cellprofiler-fast",
        "Speed-up",
        "On 1 core",
        "Worker MB",
    ]
    print_table(header, rows, title=f"{sites} sites of 1080 x 1080 x 5")
    step_seconds = read_run_record(directory / "1")["step_seconds"]
    step_seconds["start, fits, tables and report"] = runs[1].seconds - sum(step_seconds.values())
    print_table(
        ["Step", "ms per site"], [[name, 1000 * value / sites] for name, value in step_seconds.items()]
    )


def benchmark_memory(directory, options):
    def generate_tiled_fields():
        fields = cycle_real_fields()
        while True:
            tiles = list(itertools.islice(fields, 4))
            yield {
                channel: np.block(
                    [[tiles[0][channel], tiles[1][channel]], [tiles[2][channel], tiles[3][channel]]]
                )
                for channel in tiles[0]
            }

    plate = write_plate(directory / "plate.zarr", generate_tiled_fields(), wells=3, sites=9)
    run = run_platewise("run", plate, "--out", directory / "out", "--workers", 1)
    rows = [[run.seconds, run.child_megabytes, run.megabytes]]
    print_table(["Seconds", "Worker MB", "Driver MB"], rows, title="27 sites of 2160 x 2160 x 5")


def benchmark_start(directory, options):
    plate = write_plate(directory / "plate.zarr", cycle_real_fields(), wells=1, sites=1)
    cache = {"env": {**os.environ, "NUMBA_CACHE_DIR": str(directory / "cache")}}
    cold, warm = (
        run_platewise("run", plate, "--out", directory / name, **cache) for name in ("cold", "warm")
    )
    launch_time = datetime.now().timestamp()
    run_platewise("run", plate, "--out", directory / "again", **cache)
    first_fit_time = min(path.stat().st_mtime for path in (directory / "again").glob("*.npz"))
    rows = [
        ["platewise --help", min(run_platewise("--help").seconds for _ in range(5))],
        ["Compiling, in the first run", cold.seconds - warm.seconds],
        ["Until a worker has read its first pixels", first_fit_time - launch_time],
        ["A complete run of one site, with its report", warm.seconds],
    ]
    print_table(["", "Seconds"], rows, title="Start-up")


def benchmark_scheduling(directory, options):
    (directory / "no_op.py").write_text(NO_OP_PLUGIN)
    (directory / "no_op.toml").write_text(
        'plugins = ["no_op.py"]\ncorrectors = []\nchecks = []\n'
        'segmenter = "square"\nfeaturizers = ["zeros"]\n'
    )
    images = {"DNA": np.random.default_rng(0).integers(1, 60000, (32, 32), np.uint16)}
    plate = write_plate(directory / "plate.zarr", itertools.repeat(images), wells=1536, sites=9, columns=48)
    command = ("run", plate, "--out", directory / "out", "--recipe", directory / "no_op.toml", "--workers", 1)
    run, rerun, cached = (run_platewise(*command) for _ in range(3))
    record, sites = read_run_record(directory / "out"), 1536 * 9
    scheduling_seconds = record["seconds"]["measure"] - sum(record["step_seconds"].values())
    rows = [
        ["The complete run, ms per site", 1000 * run.seconds / sites],
        [
            "Scheduling (worker time outside tasks), ms per site",
            1000 * scheduling_seconds / sites,
        ],
        ["Driver MB", run.megabytes],
        ["A rerun with nothing to do, seconds", rerun.seconds],
        ["A second rerun, with the plate's metadata in the page cache", cached.seconds],
    ]
    print_table(["", "Measured"], rows, title="1536 wells of 9 tiny sites, with no-op steps and one worker")


if __name__ == "__main__":
    parts, options = select_parts(
        benchmark_throughput,
        benchmark_memory,
        benchmark_start,
        benchmark_scheduling,
        cellprofiler={"type": Path, "help": "a venv with cellprofiler-fast"},
        wells={
            "type": int,
            "default": 96,
            "help": "the number of wells for throughput, with nine sites each",
        },
    )
    for part in parts:
        with tempfile.TemporaryDirectory() as directory:
            part(Path(directory), options)
