"""Measuring the wall time and peak memory of a command and its child processes."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float
    """The peak resident memory of the main process."""
    child_megabytes: float
    """The peak resident memory of the largest child process, such as a worker."""
    output: str


def build_affinity_options(count: int) -> dict:
    """Return ``Popen`` options that restrict a command and its child processes to `count` cores."""
    cores = sorted(os.sched_getaffinity(0))[-count:]
    return {"preexec_fn": lambda: os.sched_setaffinity(0, cores)}


def read_peak_megabytes(pid: int) -> float:
    """Return the peak resident memory of a running process."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def run_platewise(*arguments: object, **options: object) -> Usage:
    """Run a platewise command. A nonzero exit code aborts the benchmark."""
    return run_python("-m", "platewise", *arguments, **options)


def run_python(*arguments: object, **options: object) -> Usage:
    """Run Python. The peak memory of each process is last read at most `POLL_SECONDS` before it exits."""
    peak_megabytes: dict[int, float] = {}
    with tempfile.TemporaryFile("w+") as log:
        start_time = time.perf_counter()
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log, **options)
        while process.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for member in (process, *process.children(recursive=True)):
                    peak_megabytes[member.pid] = read_peak_megabytes(member.pid)
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=min(POLL_SECONDS, 0.01 + (time.perf_counter() - start_time) / 20))
        seconds = time.perf_counter() - start_time
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise SystemExit(f"{arguments} exited with code {process.returncode}:\n{output}")
    return Usage(
        seconds, peak_megabytes.pop(process.pid, 0.0), max(peak_megabytes.values(), default=0.0), output
    )
