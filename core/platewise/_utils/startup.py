"""Interpreter settings for the command line and worker processes."""

import atexit
import gc
import sys


def configure_garbage_collector() -> None:
    """Reduce garbage collection, which otherwise spends about a second per run scanning imported modules."""
    gc.set_threshold(20_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    # triton's nanobind module reports frozen objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()
