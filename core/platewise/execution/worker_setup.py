"""The preload script of local dask workers."""

import signal

from .._utils.startup import configure_garbage_collector


def dask_setup(worker: object) -> None:
    """Ignore SIGINT, which a terminal sends to every process, so that the driver shuts the workers down."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    configure_garbage_collector()
