"""Termination of a worker whose task exceeds its timeout.

A loop in compiled code can only be stopped by terminating the process. `faulthandler` waits in a separate
thread that does not need the GIL, prints the traceback of every thread, and exits. The dask nanny then starts
a new worker.
"""

import faulthandler
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR_DESCRIPTOR = 2
_lock = threading.Lock()
_deadlines: dict[int, float] = {}


def _set_deadline(expiry_time: float | None) -> None:
    # faulthandler has one timer for the process, so it gets the earliest deadline of all threads.
    with _lock:
        _deadlines.pop(threading.get_ident(), None)
        if expiry_time is not None:
            _deadlines[threading.get_ident()] = expiry_time
        if _deadlines:
            remaining_seconds = max(min(_deadlines.values()) - time.monotonic(), 0.001)
            faulthandler.dump_traceback_later(remaining_seconds, exit=True, file=_STDERR_DESCRIPTOR)
        else:
            faulthandler.cancel_dump_traceback_later()


@contextmanager
def enforce_timeout(seconds: float) -> Iterator[None]:
    """Terminate the process if the block runs for longer than `seconds`."""
    _set_deadline(time.monotonic() + seconds)
    try:
        yield
    finally:
        _set_deadline(None)


@contextmanager
def suspend_timeout() -> Iterator[None]:
    """Suspend this thread's timeout, if it has one, for the duration of the block."""
    expiry_time = _deadlines.get(threading.get_ident())
    if expiry_time is None:
        yield
        return
    remaining_seconds = expiry_time - time.monotonic()
    _set_deadline(None)
    try:
        yield
    finally:
        _set_deadline(time.monotonic() + remaining_seconds)
