"""New results of a plate, which replace the old ones only when they are complete.

Tasks write into a hidden directory with the layout of a plate directory. Publishing renames its files into
the plate directory, the commit or the record last, so a publication that was interrupted can be finished.
"""

import logging
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from .directories import RESULT_NAMES, PlateDirectory
from .records import CommitRecord
from .storage import abort_on_write_error, write_bytes
from .well_states import list_measured_frames

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PendingResults:
    """The unpublished results of the plate in `target`."""

    target: PlateDirectory

    @property
    def directory(self) -> PlateDirectory:
        return PlateDirectory(self.target.pending_path)

    def can_replace_well(self, well: str, new: CommitRecord, old: CommitRecord | None) -> bool:
        """Return whether `new` has results for every frame that has them now."""
        if old is None:  # the commit may have been lost, and the cell table may be the only copy
            return bool(list_measured_frames(new)) or not self.target.get_well_labels_path(well).exists()
        return list_measured_frames(old) <= list_measured_frames(new)

    def publish_well(self, well: str) -> None:
        """Replace a well's files with the pending ones."""
        with abort_on_write_error(self.target.path):
            for get_path in (
                PlateDirectory.get_well_labels_path,
                PlateDirectory.get_cells_path,
                PlateDirectory.get_tracks_path,
                PlateDirectory.get_commit_path,
            ):
                _move(get_path(self.directory, well), get_path(self.target, well))

    def publish_plate(self) -> None:
        """Replace all results. The pending record must have been written, which marks them as complete."""
        with abort_on_write_error(self.target.path):
            if name := self._marker_path.read_text():
                self._retire_results(Path(name).name)
            self.target.report_path.unlink(missing_ok=True)
            for well in self.directory.list_committed_wells():
                self.publish_well(well)
            for path in (*self.directory.path.glob("fits/*.npz"), *self.directory.path.glob("*.parquet")):
                _move(path, self.target.path / path.relative_to(self.directory.path))
            if (record := self.directory.read_record()) and "tracking" not in record["settings"]:
                for well in record["wells"]:
                    self.target.get_tracks_path(well).unlink(missing_ok=True)
            if record and record["plate"]["times"] == 1:
                self.target.get_table_path("timepoints").unlink(missing_ok=True)
            _move(self.directory.record_path, self.target.record_path)

    def start_wells(self) -> None:
        """Prepare for results that are published well by well."""
        self.delete_files()
        with abort_on_write_error(self.target.path):
            self.directory.path.mkdir(parents=True)

    def start_plate(self, finished_wells: Collection[str], *, retires_results: bool) -> None:
        """Prepare for results that are published at once, keeping the pending `finished_wells`.

        With `retires_results`, the current results will be moved to ``.replaced`` instead of being deleted.
        """
        if not finished_wells:
            self.start_wells()
        with abort_on_write_error(self.target.path):
            for well in set(self.directory.list_committed_wells()) - set(finished_wells):
                self.directory.get_commit_path(well).unlink()
            for path in self.directory.labels_path.glob("*/*"):
                if path.parent.name + path.name not in finished_wells:
                    shutil.rmtree(path)
        name = f"{self.target.path.name}.{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}"
        write_bytes(self._marker_path, name.encode() if retires_results else b"")

    def finish_publication(self) -> None:
        """Publish the pending results that an interrupted run had completed."""
        if self.directory.record_path.exists():
            self.publish_plate()
        elif not self._marker_path.exists():
            for well, commit in self.directory.read_commits().items():
                if self.can_replace_well(well, commit, self.target.read_commit(well)):
                    self.publish_well(well)

    def delete_files(self) -> None:
        """Delete the pending results, starting with the files that would mark them as complete."""
        with abort_on_write_error(self.target.path):
            self.directory.record_path.unlink(missing_ok=True)
        shutil.rmtree(self.directory.path / "commits", ignore_errors=True)
        shutil.rmtree(self.directory.path, ignore_errors=True)

    @property
    def _marker_path(self) -> Path:
        """Exists if the results replace the whole plate, and names any directory for the old results."""
        return self.directory.path / "replaces-plate"

    def _retire_results(self, name: str) -> None:
        destination = self.target.path.parent / ".replaced" / name
        for entry in RESULT_NAMES:
            _move(self.target.path / entry, destination / entry)
        write_bytes(self._marker_path, b"")
        log.warning("The previous results of %s are now in %s", self.target.path.name, destination)


def _move(source: Path, destination: Path) -> None:
    """Rename a file or directory over `destination`. An absent `source` has been moved already."""
    if source.exists():
        destination.parent.mkdir(parents=True, exist_ok=True)
        if destination.is_dir():
            shutil.rmtree(destination)
        source.replace(destination)
