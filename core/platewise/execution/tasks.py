"""Running one task on a worker, with a timeout and without letting its exception escape."""

import importlib.metadata
import pickle
import socket
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, Self

from .._utils import watchdog
from ..errors import PlatewiseError, RunAborted
from ..recipes.local_plugins import list_loaded_files

type JobLoader = Callable[[], Any]
"""Returns the job: the first argument of a task, which many tasks share."""


class TaskInterrupt(Exception):
    """Cancels all remaining tasks. Unlike other exceptions of a task, it is raised again in the driver."""


@dataclass(frozen=True)
class Failure:
    """The reason why a task has no result."""

    cause: str
    traceback: str = ""

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        """Describe `error`, including its notes, which name the step."""
        message = str(error) if isinstance(error, PlatewiseError) else f"{type(error).__name__}: {error}"
        notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
        return cls(message + notes, "".join(traceback.format_exception(error, limit=-8)))


@dataclass(frozen=True, eq=False)
class Task[Result]:
    """The call ``function(load_job(), *arguments)``."""

    function: Callable[..., Result]
    load_job: JobLoader
    arguments: tuple[Any, ...]
    frame_count: int = 1
    """The multiplier of the per-frame timeout."""


def execute_task[Result](task: Task[Result], packages: Mapping[str, str], timeout: float) -> Result | Failure:
    """Run `task`. Exceptions other than `RunAborted` and `TaskInterrupt` become a `Failure`."""
    verify_packages(packages)
    try:
        job = task.load_job()
        with watchdog.enforce_timeout(timeout * task.frame_count):
            return task.function(job, *task.arguments)
    except RunAborted, TaskInterrupt:
        raise
    except (Exception, SystemExit) as error:
        return Failure.from_exception(error)


def verify_packages(packages: Mapping[str, str]) -> None:
    """Raise `RunAborted` unless this process has exactly the versions in `packages`."""
    for name, version in packages.items():
        if (installed := _get_installed_version(name)) != version:
            raise RunAborted(
                f"A worker on {socket.gethostname()} has {name} {installed}, but this run has "
                f"{version}. Install the same versions on that host, and restart the worker."
            )


@cache
def _get_installed_version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def serialize_job(job: object) -> JobLoader:
    """Pickle `job` once for all its tasks, with the single-file plugins that may define its steps."""
    return partial(_deserialize_job, pickle.dumps((list_loaded_files(), pickle.dumps(job))))


@lru_cache(maxsize=2)
def _deserialize_job(payload: bytes) -> Any:
    plugin_files, job = pickle.loads(payload)
    for plugin_file in plugin_files:
        plugin_file.load_module()
    return pickle.loads(job)
