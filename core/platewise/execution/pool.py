"""Scheduling tasks on workers, so that a task that raises, crashes or hangs affects no other task."""

import logging
import queue
import time
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, override

from ..errors import RunAborted, SettingError
from .cluster import ClusterSettings, connect_cluster
from .tasks import Failure, JobLoader, Task, execute_task, serialize_job, verify_packages

if TYPE_CHECKING:
    from distributed import Client, Future

log = logging.getLogger(__name__)

WORKER_POLL_SECONDS = 2
INLINE_TIMEOUT_SECONDS = 86_400
"""Effectively no timeout, because the watchdog would terminate the caller's process."""
_SCHEDULER_LOST = "The connection to the dask scheduler was lost. Run the same command again to resume."


class Pool(ExitStack):
    """The workers of a run. They start with the first task, so a run without tasks starts none."""

    def __init__(
        self, settings: ClusterSettings, packages: Mapping[str, str], *, uses_gpu: bool, max_task_count: int
    ) -> None:
        super().__init__()
        self._settings, self._packages = settings, packages
        self._connection = connect_cluster(settings, uses_gpu=uses_gpu, max_task_count=max_task_count)
        self._thread_count = 0
        self._last_poll_time = self._last_worker_time = 0.0

    @cached_property
    def _client(self) -> Client:
        try:
            client = self.enter_context(self._connection)
            client.run(verify_packages, self._packages)
        except SettingError as error:  # must not be recorded against the plate that submitted the first task
            raise RunAborted(str(error)) from None
        except ImportError as error:
            raise RunAborted(
                f"A worker cannot import platewise ({error}). Install it on that host."
            ) from None
        for package in ("platewise", "platewise_plugins"):
            client.forward_logging(package, logging.WARNING)
        self._last_worker_time = time.monotonic()
        return client

    def share_job(self, job: object) -> JobLoader:
        """Return the `Task.load_job` for `job`."""
        return serialize_job(job)

    def map_tasks[Result](self, tasks: Sequence[Task[Result]]) -> list[Result | Failure]:
        """Return the result or `Failure` of each task, in order."""
        results = dict(self.run_tasks(deque(tasks)))
        return [results[task] for task in tasks]

    def run_tasks[Result](
        self, pending: deque[Task[Result]]
    ) -> Iterator[tuple[Task[Result], Result | Failure]]:
        """Yield each task with its result or `Failure`. The caller may add to `pending` while iterating.

        A failed task is retried once. When a worker dies, dask fails every task that was queued on it, so
        those tasks are retried one at a time after all others.
        """
        completed: queue.SimpleQueue[Future] = queue.SimpleQueue()
        in_flight: dict[Future, Task[Result]] = {}
        retried: set[Task[Result]] = set()
        isolated_retries: deque[Task[Result]] = deque()
        try:
            while pending or in_flight or isolated_retries:
                # A second task for each thread hides the round trip through the scheduler.
                while pending and len(in_flight) < 2 * max(self._poll_thread_count(), 1):
                    task = pending.popleft()
                    in_flight[self._submit_task(task, completed)] = task
                if not in_flight:
                    task = isolated_retries.popleft()
                    in_flight[self._submit_task(task, completed)] = task
                start_time = time.monotonic()
                future = self._wait_for_future(completed)
                task = in_flight.pop(future)
                result, has_worker_died = self._fetch_result(future, task, time.monotonic() - start_time)
                if task in retried or not isinstance(result, Failure):
                    yield task, result
                else:
                    retried.add(task)
                    (isolated_retries if has_worker_died else pending).append(task)
        finally:
            for future in in_flight:
                future.release()

    def _submit_task(self, task: Task[object], completed: queue.SimpleQueue[Future]) -> Future:
        key = f"{task.function.__name__}-{uuid.uuid4().hex}"
        future = self._client.submit(execute_task, task, self._packages, self._settings.timeout, key=key)
        future.add_done_callback(completed.put)
        return future

    def _wait_for_future(self, completed: queue.SimpleQueue[Future]) -> Future:
        while True:
            try:
                return completed.get(timeout=WORKER_POLL_SECONDS)
            except queue.Empty:
                self._poll_thread_count()

    def _poll_thread_count(self) -> int:
        client = self._client
        if time.monotonic() - self._last_poll_time > WORKER_POLL_SECONDS:
            try:
                thread_count = sum(client.nthreads().values())
            except OSError, AttributeError:  # a client drops its `scheduler` when it loses the connection
                raise RunAborted(_SCHEDULER_LOST) from None
            if not thread_count and (self._thread_count or not self._last_poll_time):
                log.info("Waiting for workers")
            self._thread_count, self._last_poll_time = thread_count, time.monotonic()
            if thread_count:
                self._last_worker_time = self._last_poll_time
            elif self._last_poll_time - self._last_worker_time > self._settings.wait:
                raise RunAborted(
                    f"The cluster has had no worker for {self._settings.wait:g} s. Start workers or increase "
                    "cluster.wait, and run again."
                )
        return self._thread_count

    def _fetch_result[Result](
        self, future: Future, task: Task[Result], elapsed_seconds: float
    ) -> tuple[Result | Failure, bool]:
        """Return a finished task's result, and whether its worker died."""
        from distributed import KilledWorker

        try:
            return future.result(), False
        except KilledWorker:
            timeout = self._settings.timeout * task.frame_count
            if elapsed_seconds >= timeout:
                return Failure(f"The task hung, and was stopped after {timeout:g} s (cluster.timeout)."), True
            return Failure("The worker died: a step crashed, or ran out of memory (cluster.memory)."), True
        except CancelledError, OSError:
            raise RunAborted(_SCHEDULER_LOST) from None
        finally:
            future.release()


class InlinePool(Pool):
    """Runs each task in this process, without pickling and without a retry."""

    def __init__(self) -> None:
        super().__init__(ClusterSettings(), {}, uses_gpu=False, max_task_count=1)

    @override
    def share_job(self, job: object) -> JobLoader:
        return lambda: job

    @override
    def run_tasks[Result](
        self, pending: deque[Task[Result]]
    ) -> Iterator[tuple[Task[Result], Result | Failure]]:
        while pending:
            task = pending.popleft()
            yield task, execute_task(task, {}, INLINE_TIMEOUT_SECONDS)
