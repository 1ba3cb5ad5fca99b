"""Progress reporting, with an estimate of the remaining time."""

import logging
import time
from datetime import timedelta
from typing import Self

import rich.console
import rich.progress

log = logging.getLogger(__name__)
console = rich.console.Console(stderr=True, highlight=False)

LOG_INTERVAL_SECONDS = 15


class Progress:
    """A context manager that reports the progress of a long operation.

    It draws a bar if standard error is a terminal, and otherwise logs a line at most every 15 seconds.

    Parameters
    ----------
    title
        The name of the operation.
    total
        The number of items to process.
    unit
        The plural noun for the items, such as ``"sites"``.
    """

    def __init__(self, title: str, total: int, unit: str) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._completed = 0
        self._last_log_time = time.monotonic()
        self._baseline: tuple[float, int] | None = None
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TextColumn(unit, markup=False),
            rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=console,
            disable=not console.is_terminal,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task(title, total=total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.stop()

    def advance(self, count: int = 1) -> None:
        """Record completed items.

        Parameters
        ----------
        count
            The number of items completed since the previous call.
        """
        self._completed += count
        self._bar.advance(self._task, count)
        now = time.monotonic()
        # The rate excludes the first item, whose time includes loading and compiling.
        start_time, start_count = self._baseline = self._baseline or (now, self._completed)
        is_log_due = now - self._last_log_time >= LOG_INTERVAL_SECONDS
        if self._bar.disable and self._completed > start_count and is_log_due:
            self._last_log_time = now
            seconds_per_item = (now - start_time) / (self._completed - start_count)
            remaining = timedelta(seconds=round(seconds_per_item * (self._total - self._completed)))
            log.info(
                "%s: %d of %d %s, %s left", self._title, self._completed, self._total, self._unit, remaining
            )
