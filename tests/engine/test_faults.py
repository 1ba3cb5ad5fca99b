"""Real processes that crash, hang, are killed or run out of disk."""

import errno
import io
import itertools
import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest

import platewise
from platewise import PlateResults

WELLS = [f"B{column:02}" for column in range(1, 9)]
KILL_COUNT = 10
SLOW_OPTIONS = ("--set", "mean.pause=0.03", "--workers", 2)


def get_commit_times(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("*/commits/*.npz")}


def test_plugin_failure_affects_only_its_site(workspace):
    faults = {("B01", 2): "raise", ("B03", 1): "crash", ("B04", 2): "hang", ("B06", 1): "allocate"}
    settings = {"cluster.timeout": 6, "cluster.memory": "600MB"}
    summary = workspace.run_plates(
        workspace.write_plate(wells=WELLS, faults=faults), settings=settings, workers=2
    )
    causes = {(entry["well"], entry["site"]): entry["cause"] for entry in summary.plates["plate"]["failures"]}
    assert list(causes) == list(faults)
    assert causes["B01", 2] == "KeyError: 'no such thing' (in the featurizer 'mean')"
    assert "hung" in causes["B04", 2]
    assert "crashed, or ran out of memory" in causes["B03", 1] == causes["B06", 1]
    wells = PlateResults(workspace.out / "plate").wells()
    assert wells["Metadata_UsableSiteCount"].to_list() == [1, 2, 1, 1, 2, 1, 2, 2]
    assert wells["Cells_Mean_DNA"].null_count() == 0


def test_failed_site_is_tried_twice_and_again_by_the_next_run(workspace, cli, monkeypatch):
    plate = workspace.write_plate(faults={("A02", 1): "raise"})
    cli(*workspace.build_arguments(plate, "--workers", 1), expected_code=3)
    assert len(workspace.pop_measured_frames()) == 7
    assert "A02 site 1: KeyError" in cli("status", workspace.out).stdout
    monkeypatch.setenv("MEAN_FIXED", "1")
    assert workspace.run_plates(plate).complete
    assert len(workspace.pop_measured_frames()) == 2


@pytest.mark.slow
def test_run_resumes_after_random_sigkills(workspace):
    plate, reference = workspace.write_plate(wells=WELLS), workspace.directory / "undisturbed"
    workspace.run_plates(plate, out=reference, settings={"mean.pause": 0.03})
    random_generator, interrupted = random.Random(0), 0
    # Each rerun is the next victim, so the kills cover fitting, measuring, resuming and the tables.
    for kill in range(KILL_COUNT):
        finished = get_commit_times(workspace.out)
        workspace.pop_measured_frames()
        process = workspace.start_process(*workspace.build_arguments(plate, *SLOW_OPTIONS))
        phase = random_generator.choice(["fitting", "measuring", "measuring", "measuring", "tables"])
        has_reached_phase = {
            "fitting": lambda: any(workspace.out.glob("*.npz")),
            "measuring": lambda: workspace.log.stat().st_size,
            "tables": lambda: len(get_commit_times(workspace.out)) == len(WELLS),
        }[phase]
        workspace.wait_until(lambda: has_reached_phase() or process.poll() is not None)  # noqa: B023
        time.sleep(random_generator.uniform(0, 0.25))
        processes = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.kill()
        interrupted += process.wait() == -signal.SIGKILL
        workspace.wait_until(lambda: all(not p.is_running() or p.status() == "zombie" for p in processes), 20)  # noqa: B023
        assert finished.items() <= get_commit_times(workspace.out).items()
        assert not platewise.status(workspace.out)["running"]

        finished = get_commit_times(workspace.out)
        if len(finished) == len(WELLS) or kill == KILL_COUNT - 1:
            workspace.pop_measured_frames()
            assert workspace.run_plates(plate, settings={"mean.pause": 0.03}).complete
            assert len(workspace.pop_measured_frames()) == 2 * (len(WELLS) - len(finished))
            workspace.assert_same_results(workspace.out, reference)
            assert not [*workspace.out.rglob("*.partial"), *workspace.out.rglob(".staging")]
            shutil.rmtree(workspace.out)
    assert interrupted >= 0.75 * KILL_COUNT


@pytest.mark.slow
def test_run_survives_random_worker_sigkills(workspace):
    plate = workspace.write_plate(
        wells=[f"{row}{column:02}" for row in "ABCDEFGH" for column in range(1, 13)]
    )
    workspace.run_plates(
        plate, out=workspace.directory / "undisturbed", settings={"mean.pause": 0.03}, workers=2
    )
    workspace.pop_measured_frames()
    random_generator, killed, finished = random.Random(1), set(), {}
    process = workspace.start_process(*workspace.build_arguments(plate, *SLOW_OPTIONS))
    workspace.wait_until(lambda: get_commit_times(workspace.out))
    deadline = time.monotonic() + 400
    while len(killed) < KILL_COUNT:
        assert process.poll() is None
        assert time.monotonic() < deadline
        for pid in {int(line.split()[0]) for line in workspace.log.read_text().splitlines()} - killed:
            time.sleep(random_generator.uniform(0, 0.25))
            os.kill(pid, signal.SIGKILL)
            killed.add(pid)
            finished = get_commit_times(workspace.out) | finished
        time.sleep(0.005)
    assert process.wait(200) == 0
    assert finished and finished.items() <= get_commit_times(workspace.out).items()
    # A death costs the current site, and at most one more whose result had not been fetched.
    assert 96 * 2 <= len(workspace.pop_measured_frames()) <= 96 * 2 + 2 * len(killed)
    workspace.assert_same_results(workspace.out, workspace.directory / "undisturbed")


def test_full_disk_stops_the_run_and_the_next_one_finishes(workspace):
    plate = workspace.write_plate(wells=WELLS)
    workspace.run_plates(plate, out=workspace.directory / "undisturbed", settings={"mean.pause": 0.03})
    workspace.pop_measured_frames()
    process = workspace.start_process(*workspace.build_arguments(plate, *SLOW_OPTIONS))
    workspace.wait_until(lambda: get_commit_times(workspace.out))
    for member in (psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)):
        member.rlimit(resource.RLIMIT_FSIZE, (1500, 1500))  # a write now fails half way, as on a full disk
    assert process.wait(60) == 2
    assert "Cannot write" in (workspace.directory / "stderr.log").read_text()
    finished = get_commit_times(workspace.out)
    assert 0 < len(finished) < len(WELLS)
    assert workspace.run_plates(plate, settings={"mean.pause": 0.03}).complete
    assert finished.items() <= get_commit_times(workspace.out).items()
    workspace.assert_same_results(workspace.out, workspace.directory / "undisturbed")


def test_run_resumes_after_enospc_at_every_write(workspace, in_process):
    real_open = io.open
    plate, reference = (
        workspace.write_plate(wells=WELLS[:2], sites=1, times=2),
        workspace.directory / "undisturbed",
    )
    (workspace.directory / "map.csv").write_text("Well,Drug\nB01,x\nB02,y\n")
    options = {"platemap": workspace.directory / "map.csv"}
    workspace.run_plates(plate, out=reference, **options)

    for write_limit in itertools.count():
        writes = itertools.count()

        def open_until_full(path, mode="r", *extra, writes=writes, write_limit=write_limit, **keywords):
            if "w" in mode and str(path).startswith(str(workspace.out)) and next(writes) >= write_limit:
                real_open(path, "wb").close()  # a full disk still gives an empty file
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real_open(path, mode, *extra, **keywords)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(io, "open", open_until_full)
            try:
                assert workspace.run_plates(plate, **options).complete
                break
            except platewise.PlatewiseError as error:
                assert "No space left on device" in str(error)
        finished = get_commit_times(workspace.out)
        workspace.pop_measured_frames()
        assert workspace.run_plates(plate, **options).complete
        assert len(workspace.pop_measured_frames()) == 2 * (2 - len(finished))
        workspace.assert_same_results(workspace.out, reference)
        assert (workspace.out / "plate/report.html").exists()
        assert not [*workspace.out.rglob("*.partial"), *workspace.out.rglob(".staging")]
        shutil.rmtree(workspace.out)
    assert write_limit > 30


@pytest.mark.parametrize("measured_before", [False, True])
def test_each_chunk_is_damaged_and_repaired(workspace, in_process, measured_before):
    plate, reference = workspace.write_plate(), workspace.directory / "undisturbed"
    workspace.run_plates(plate, out=reference)
    damages = itertools.cycle(
        [
            lambda data: data[:40],
            lambda data: b"",
            lambda data: b"x" * len(data),
            None,
            lambda data: data[:-1],
        ]
    )
    for well, site, channel in itertools.product(("A01", "A02", "B01"), (1, 2), (0, 1)):
        shutil.rmtree(workspace.out, ignore_errors=True)
        if measured_before:
            workspace.run_plates(plate)
        chunk, damage = Path(plate.get_image_directory(well, site), f"0/0/{channel}/0/0/0"), next(damages)
        content = chunk.read_bytes()
        chunk.write_bytes(damage(content)) if damage else chunk.unlink()
        (failure,) = workspace.run_plates(plate).plates["plate"]["failures"]
        assert (failure["well"], failure["site"]) == (well, None if measured_before else site)
        assert (str(chunk.parents[4]) if damage else "missing data") in failure["cause"]
        cell_counts = PlateResults(workspace.out / "plate").sites()["Metadata_CellCount"]
        assert cell_counts.null_count() == (0 if measured_before else 1)
        chunk.write_bytes(content)
        assert workspace.run_plates(plate).complete
        workspace.assert_same_results(workspace.out, reference)
