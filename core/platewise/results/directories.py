"""The paths of an output directory and of the plate directories in it."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from .._utils.files import PARTIAL_SUFFIX, map_reads
from ..errors import InputError, SettingError
from .records import CommitRecord, OutputRecord, RunRecord
from .storage import DamagedRecordError, abort_on_write_error, read_arrays, read_json

RESULT_NAMES = (
    *(f"{name}.parquet" for name in ("wells", "sites", "timepoints", "platemap")),
    *("report.html", "cells", "tracks", "labels.zarr", "fits", "commits", "run.json"),
)
"""The files and directories that a run writes in a plate's directory."""


def build_no_results_error(path: Path) -> InputError:
    """Return the error for a directory that no run has written to."""
    return InputError(f"{path} holds no results. Pass the directory that was --out of `platewise run`.")


@dataclass(frozen=True)
class PlateDirectory:
    """The directory of one plate's results."""

    path: Path

    @property
    def record_path(self) -> Path:
        return self.path / "run.json"

    @property
    def labels_path(self) -> Path:
        return self.path / "labels.zarr"

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @property
    def staging_path(self) -> Path:
        """The directory that holds measured sites until their well is committed."""
        return self.path / ".staging"

    @property
    def pending_path(self) -> Path:
        """The directory that holds new results until they replace the old ones."""
        return self.path / ".pending"

    def get_well_labels_path(self, well: str) -> Path:
        return self.labels_path / well[:-2] / well[-2:]

    def get_table_path(self, name: str) -> Path:
        return self.path / f"{name}.parquet"

    def get_cells_path(self, well: str) -> Path:
        return self.path / "cells" / f"{well}.parquet"

    def get_tracks_path(self, well: str) -> Path:
        return self.path / "tracks" / f"{well}.parquet"

    def get_commit_path(self, well: str) -> Path:
        return self.path / "commits" / f"{well}.npz"

    def get_fit_path(self, step_key: str) -> Path:
        return self.path / "fits" / f"{step_key}.npz"

    def read_record(self) -> RunRecord | None:
        """Return the content of ``run.json``, or None if it does not exist."""
        record: RunRecord | None = read_json(self.record_path, RunRecord.__required_keys__)
        return record

    def read_valid_record(self) -> RunRecord | None:
        """Return the content of ``run.json``, or None if it is absent or damaged."""
        with suppress(DamagedRecordError):
            return self.read_record()
        return None

    def list_committed_wells(self) -> list[str]:
        """Return the wells that have a commit file."""
        return sorted(path.stem for path in self.path.glob("commits/*.npz"))

    def read_commit(self, well: str) -> CommitRecord | None:
        """Return a well's commit, or None if it is absent or damaged."""
        record: CommitRecord | None = read_arrays(self.get_commit_path(well), record_only=True)[0]
        return record

    def read_commits(self) -> dict[str, CommitRecord]:
        """Return every readable commit, by well."""
        wells = self.list_committed_wells()
        records = map_reads(self.read_commit, wells)
        return {well: record for well, record in zip(wells, records, strict=True) if record}

    def delete_temporary_files(self) -> None:
        """Delete the staged and partially written files of an interrupted run."""
        shutil.rmtree(self.staging_path, ignore_errors=True)
        for pattern in (".*", "*/.*"):
            for path in self.path.glob(pattern + PARTIAL_SUFFIX):
                path.unlink(missing_ok=True)


@dataclass(frozen=True)
class OutputDirectory:
    """The ``--out`` directory of a run: its plates, and the files that they share."""

    path: Path

    @property
    def record_path(self) -> Path:
        return self.path / "output.json"

    @property
    def _lock_path(self) -> Path:
        return self.path / ".lock"

    def read_record(self) -> OutputRecord | None:
        """Return the content of ``output.json``, or None if it does not exist or must be rebuilt."""
        try:
            record: OutputRecord | None = read_json(self.record_path, OutputRecord.__required_keys__)
        except DamagedRecordError:
            if not self.list_plate_ids():  # then the file is probably a user's
                raise
            return None
        return record

    def get_shared_fit_path(self, step_key: str, assay_hash: str) -> Path:
        """Return the path of a fit that all plates of one assay share."""
        return self.path / f"{step_key}.{assay_hash[:8]}.npz"

    def list_shared_fit_paths(self) -> list[Path]:
        """Return the shared fits, but no user's file with a similar name, such as a.20240131.npz."""
        paths = self.path.glob("*." + "[0-9a-f]" * 8 + ".npz")
        return [path for path in paths if read_arrays(path, record_only=True)[0]]

    def get_plate(self, plate_id: str) -> PlateDirectory:
        return PlateDirectory(self.path / plate_id)

    def list_plate_ids(self) -> list[str]:
        """Return the plates that a run has started, even if their record has been deleted."""
        return sorted(
            {path.parent.name for name in ("run.json", "commits") for path in self.path.glob(f"*/{name}")}
        )

    def list_measured_plate_ids(self) -> list[str]:
        """Return the plates that have at least one commit."""
        return [name for name in self.list_plate_ids() if any((self.path / name).glob("commits/*.npz"))]

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other runs. The operating system releases the lock when the process dies.

        A directory that was created for the lock and received no other file is removed again.
        """
        lock, is_new = filelock.FileLock(self._lock_path), not self.path.exists()
        with abort_on_write_error(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=1)  # `is_locked` holds the lock briefly
            except filelock.Timeout:
                raise SettingError(
                    f"Another run is writing to {self.path}. Wait for it to finish, or choose another --out."
                ) from None
        try:
            yield
        finally:
            with suppress(OSError):
                if is_new and list(self.path.iterdir()) == [self._lock_path]:
                    self._lock_path.unlink()
                    self.path.rmdir()
            lock.release()

    def is_locked(self) -> bool:
        """Return whether a run holds the lock. The check needs no write permission."""
        try:
            with self._lock_path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return False
