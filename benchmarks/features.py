"""Time `platewise.measure` and each feature family on one core, and compare them with the peer programs.

    benchmarks/peers/install_cellprofiler.sh CP
    python -m venv CPM && CPM/bin/pip install cp-measure==0.5.0 numba tifffile
    python benchmarks/features.py --cellprofiler CP --cp-measure CPM [--slow]

Times are CPU seconds, the minimum of several warm runs. A family's time is that of its step in a run of all
families, as for the peers. "other" is the remainder of the `platewise.measure` call: scaling the images,
indexing the objects and building the table. The peers' times include none of that.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from common import print_table
from fields import FAMILIES, Field, run_peer

import platewise

WELLS = {"sparse": "D08", "usual": "D14", "dense": "M02"}


def time_platewise(field, repeat):
    runs = []

    def wrap_with_timer(measure):
        def run_timed(step, *arguments):
            started = time.process_time()
            result = measure(step, *arguments)
            runs[-1][step.name] = time.process_time() - started
            return result

        return run_timed

    with ExitStack() as patches:
        for step in map(type, platewise.load_recipe().steps("featurizer")):
            patches.enter_context(mock.patch.object(step, "measure", wrap_with_timer(step.measure)))
        for _ in range(1 + repeat):
            runs.append({})
            started = time.process_time()
            platewise.measure(field.images, field.labels)
            total = time.process_time() - started
            runs[-1] |= {"other": total - sum(runs[-1].values()), "all": total}
    return {name: min(timing[name] for timing in runs) for name in (*FAMILIES, "other", "all")}


def time_peers(field, options, *, slow):
    peers = {}
    with tempfile.TemporaryDirectory() as directory:
        field.write_tiffs(Path(directory))
        if options.cellprofiler:
            command = (
                options.cellprofiler,
                "cp_reference.py",
                directory,
                "--labels",
                directory,
                "-o",
                directory,
            )
            peers["cellprofiler-fast"] = run_peer(*command, "--fast", "--warmup", 1, "--repeat", 2)
            if slow:
                peers["CellProfiler"] = run_peer(*command)
        if options.cp_measure:
            peers["cp_measure"] = run_peer(options.cp_measure, "time_cp_measure.py", directory)
    return {peer: seconds | {"all": sum(seconds.values())} for peer, seconds in peers.items()}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cellprofiler", type=Path, help="a venv with CellProfiler and cellprofiler-fast")
    parser.add_argument("--cp-measure", type=Path, help="a venv with cp_measure")
    parser.add_argument(
        "--slow", action="store_true", help="time CellProfiler too, on the fields as recorded"
    )
    parser.add_argument("--fields", nargs="+", choices=WELLS, default=list(WELLS))
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):  # the peers inherit it
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    for density in options.fields:
        raw_field = Field.from_cpjump1(WELLS[density])
        for kind, field in (
            ("as recorded", raw_field),
            ("illumination-corrected", raw_field.apply_flat_field()),
        ):
            timings = time_platewise(field, repeat=6)
            peers = time_peers(field, options, slow=options.slow and field is raw_field)
            rows = [
                [
                    name,
                    seconds,
                    *(peer.get(name) for peer in peers.values()),
                    *(f"{peer[name] / seconds:.1f}x" if name in peer else None for peer in peers.values()),
                ]
                for name, seconds in timings.items()
            ]
            print_table(
                ["Family", "platewise", *peers, *(f"Speed-up on {peer}" for peer in peers)],
                rows,
                title=f"Seconds for a {density} field ({raw_field.labels['Cells'].max()} cells), {kind}",
            )


if __name__ == "__main__":
    main()
