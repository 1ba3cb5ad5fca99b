"""Replacing the output files of a command together, and only once all of the new files exist.

A command writes to a hidden staging directory. Writing the journal there commits the new files, which are
then moved. If the process is killed during the moves, the next command or reader completes them.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import PlatewiseError, SettingError
from .files import atomic_path, hold_lock
from .output_manifests import OutputManifests, Ownership, hash_file, record_outputs
from .write_errors import translate_full_disk_errors, translate_os_errors

_JOURNAL_NAME = ".journal.json"

type ReplacementRule = Callable[[Path, Path, Ownership], bool]
"""Returns whether to replace a file that no manifest verifies, given its replacement and its ownership."""


@dataclass(frozen=True)
class StagingArea:
    """The staging directory of one command. Commands with the same `directory` and `name` run in turn."""

    directory: Path
    """The output directory."""
    name: str

    @property
    def path(self) -> Path:
        """The staging directory. Its files get the same relative paths in `directory`."""
        return self.directory / f".{self.name}.staging"

    @contextmanager
    def open(self) -> Iterator[None]:
        """Lock and create the staging directory. On exit, delete the files that were not committed."""
        with translate_os_errors(self.directory):
            self.directory.mkdir(parents=True, exist_ok=True)
        with hold_lock(self._lock_path):
            self._replay_journal()
            shutil.rmtree(self.path, ignore_errors=True)  # from a process that was killed
            try:
                with translate_os_errors(self.directory):
                    self.path.mkdir()
                with translate_full_disk_errors(self.directory):
                    yield
            except PlatewiseError as error:
                error.args = (str(error).replace(f"{self.path.name}{os.sep}", ""),)
                raise
            finally:
                if not self._journal_path.exists():
                    shutil.rmtree(self.path, ignore_errors=True)

    def get_target_path(self, staged_path: Path) -> Path:
        """Return the path that `staged_path` has after the commit."""
        return self.directory / staged_path.relative_to(self.path)

    def list_files(self) -> list[Path]:
        """Return the staged files."""
        return sorted(path for path in self.path.rglob("*") if not path.is_dir())

    def commit(self, can_replace: ReplacementRule, remedy: str, obsolete: Sequence[Path] = ()) -> None:
        """Move the staged files to `directory`, and delete the files `obsolete`.

        If one would replace a user's file, raise `SettingError` with `remedy`, and change nothing.
        """
        manifests, digests = OutputManifests(), {}
        with translate_os_errors(self.directory):
            for staged_path in self.list_files():
                target = self.get_target_path(staged_path)
                digests[target] = hash_file(staged_path)
                ownership = manifests.get_ownership(target, digests[target])
                if ownership != "replaceable" and not (
                    target.is_file() and can_replace(target, staged_path, ownership)
                ):
                    raise build_conflict_error(target, ownership, remedy)
            for staged_directory in self.path.rglob("*/"):
                self.get_target_path(staged_directory).mkdir(parents=True, exist_ok=True)
            with record_outputs(digests):
                names = [str(path.relative_to(self.directory)) for path in obsolete]
                with atomic_path(self._journal_path) as temporary_path:
                    temporary_path.write_text(json.dumps({"obsolete": names}), encoding="utf-8")
                self._replay_journal()

    def finish_interrupted_commit(self) -> None:
        """Complete a commit whose process was killed, or wait for one that is in progress."""
        if os.path.lexists(self._journal_path):
            with hold_lock(self._lock_path):
                self._replay_journal()

    @property
    def _lock_path(self) -> Path:
        return self.directory / f".{self.name}.lock"

    @property
    def _journal_path(self) -> Path:
        return self.path / _JOURNAL_NAME

    def _replay_journal(self) -> None:
        if not self._journal_path.exists():
            return
        with translate_os_errors(self.directory):
            for name in json.loads(self._journal_path.read_bytes())["obsolete"]:
                # A journal can arrive with a copied directory, so it may only name files directly in it.
                (self.directory / Path(name).name).unlink(missing_ok=True)
            for staged_path in self.list_files():
                if staged_path != self._journal_path:
                    staged_path.replace(self.get_target_path(staged_path))
            shutil.rmtree(self.path)


def build_conflict_error(path: Path, ownership: Ownership, remedy: str) -> SettingError:
    """Return the error for a user's file at the path of an output."""
    cause = "has changed since platewise wrote it" if ownership == "edited" else "is not a known output"
    return SettingError(f"{path} would be replaced, but it {cause}. {remedy}")
