"""Atomic file writes, lock files, and concurrent reads of many small files."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from .write_errors import translate_full_disk_errors, translate_os_errors

PARTIAL_SUFFIX = ".partial"
READ_THREAD_COUNT = 16
DISK_PROBE_BYTES = 2**20


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Write a file atomically, so that neither a reader nor a crash can observe a partial file.

    Parameters
    ----------
    path
        The file to create or replace. Missing parent directories are created.

    Yields
    ------
    Path
        A temporary path in the same directory, which the ``with`` block must write. If the block succeeds,
        that file is flushed to disk and renamed to `path`. Otherwise it is deleted, and `path` is unchanged.

    Raises
    ------
    SettingError
        If the disk is full, whichever library reports it in the block. The error is also an `OSError`.
    """
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        with translate_full_disk_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield temporary_path
            except Exception as error:
                # polars drops the system's message if the disk fills up in a Parquet header.
                if "transport error" in str(error):
                    with temporary_path.open("ab") as file:
                        file.write(bytes(DISK_PROBE_BYTES))
                raise
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        with suppress(FileNotFoundError, NotADirectoryError):
            temporary_path.unlink()


@contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Wait for an exclusive lock on the file `path`, which exists only while the lock is held."""
    import filelock

    lock = filelock.FileLock(path)
    with translate_os_errors(path.parent):
        lock.acquire()
    try:
        yield
    finally:
        path.unlink(missing_ok=True)  # filelock retries if the file that it locked has been deleted
        lock.release()


def map_reads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply a function that reads small files to each item, and return the results in order.

    The calls start serially, and move to a thread pool once wall time exceeds CPU time. Threads hide the
    latency of a cold disk or a network, but on cached files they would only contend for the GIL.
    """
    results: list[R] = []
    wall_start, cpu_start = time.perf_counter(), time.thread_time()
    for item in items:
        results.append(function(item))
        if time.perf_counter() - wall_start > 0.02 + 1.15 * (time.thread_time() - cpu_start):
            break
    if len(results) == len(items):
        return results
    batch_size = 1 + (len(items) - len(results)) // (8 * READ_THREAD_COUNT)
    batches = (items[start : start + batch_size] for start in range(len(results), len(items), batch_size))
    with ThreadPoolExecutor(READ_THREAD_COUNT) as executor:
        for batch in executor.map(lambda batch: [function(item) for item in batch], batches):
            results += batch
    return results
