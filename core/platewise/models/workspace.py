"""The directory ``MODEL/training.partial``, which holds the checkpoints and caches of a training."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import filelock

from .._utils.files import PARTIAL_SUFFIX
from ..errors import SettingError
from .model import Inputs

_SCRATCH_PREFIX = "scratch-"
_LOCK_NAME = "lock"


@contextmanager
def lock_workspace(model_directory: Path) -> Iterator[Path]:
    """Create, lock and yield a workspace. Remove it on exit, unless the block fails with files in it."""
    workspace, is_new = model_directory / f"training{PARTIAL_SUFFIX}", not model_directory.exists()
    lock = filelock.FileLock(workspace / _LOCK_NAME, timeout=0)
    try:
        workspace.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise SettingError(
            f"Another training is writing to {model_directory}. Wait for it to end, or choose another --out."
        ) from None
    except OSError as error:
        raise SettingError(
            f"Cannot write to {model_directory}: {error.strerror}. Choose another --out."
        ) from None
    for stale_directory in workspace.glob(f"{_SCRATCH_PREFIX}*"):  # from a training that was killed
        shutil.rmtree(stale_directory, ignore_errors=True)
    is_complete = False
    try:
        yield workspace
        is_complete = True
    finally:
        lock.release()
        if is_complete or not any(p.is_file() and p.name != _LOCK_NAME for p in workspace.rglob("*")):
            shutil.rmtree(workspace, ignore_errors=True)
            if is_new and not is_complete:
                with suppress(OSError):
                    model_directory.rmdir()


@contextmanager
def scratch_folder(inputs: Inputs) -> Iterator[Path]:
    """Create a temporary directory for files that only the current command needs.

    Parameters
    ----------
    inputs
        The directory is created in ``inputs.workspace``, or in the system's temporary directory if that is
        None.

    Yields
    ------
    Path
        An empty directory, which is removed when the block exits.
    """
    with TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=inputs.workspace) as directory:
        yield Path(directory)
