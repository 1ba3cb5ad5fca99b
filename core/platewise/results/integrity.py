"""Detecting stored files that have been damaged or deleted.

Checksums are the evidence. A stamp of the files' sizes and modification times lets a rerun skip reading them.
"""

import itertools
import json
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from .._utils.files import map_reads
from .._utils.hashing import hash_json
from .directories import PlateDirectory
from .records import CommitRecord
from .storage import read_arrays
from .well_states import list_measured_frames

_PARQUET_MAGIC = b"PAR1"
_READ_BYTES = 2**22


def compute_checksums(directory: Path, names: Iterable[str]) -> dict[str, int]:
    """Return the CRC-32 of each file, by its path relative to `directory`."""
    checksums = dict.fromkeys(names, 0)
    for name in checksums:
        with (directory / name).open("rb") as file:
            while block := file.read(_READ_BYTES):
                checksums[name] = zlib.crc32(block, checksums[name])
    return checksums


def are_files_intact(directory: Path, checksums: Mapping[str, int]) -> bool:
    """Return whether every file exists and has its checksum."""
    try:
        return compute_checksums(directory, checksums) == checksums
    except FileNotFoundError, NotADirectoryError:
        return False


def stamp_well(directory: PlateDirectory, well: str, commit: CommitRecord) -> str:
    """Return a hash of the size and modification time of a well's files."""
    stamps: list[tuple[int, int] | None] = []
    for name in (f"commits/{well}.npz", *commit.get("files", ())):
        try:
            status = os.stat(f"{directory.path}/{name}")  # noqa: PTH116  pathlib would double the time
            stamps.append((status.st_size, status.st_mtime_ns))
        except FileNotFoundError, NotADirectoryError:
            stamps.append(None)
    return hash_json(stamps)


def is_parquet_complete(path: Path) -> bool:
    """Return whether a file exists and ends with a Parquet footer."""
    if not path.is_file() or path.stat().st_size < 3 * len(_PARQUET_MAGIC):
        return False
    with path.open("rb") as file:
        file.seek(-len(_PARQUET_MAGIC), os.SEEK_END)
        return file.read() == _PARQUET_MAGIC


def is_well_intact(directory: PlateDirectory, well: str, commit: CommitRecord) -> bool:
    """Return whether a well's tables and labels are complete."""
    if "files" in commit:
        return are_files_intact(directory.path, commit["files"])
    # Commits of releases up to 0.2.0 have no checksums, so only the structure can be verified.
    is_tracked = directory.get_tracks_path(well).parent.exists()
    tables = [directory.get_cells_path(well), *([directory.get_tracks_path(well)] if is_tracked else [])]
    return all(map(is_parquet_complete, tables)) and _are_labels_complete(directory, well, commit)


def _are_labels_complete(directory: PlateDirectory, well: str, commit: CommitRecord) -> bool:
    if not (frames := list_measured_frames(commit)):
        return True
    path = directory.get_well_labels_path(well)
    try:
        images = json.loads((path / ".zattrs").read_bytes())["well"]["images"]
        for number, image in zip(sorted({number for number, _ in frames}), images, strict=True):
            array = path / image["path"] / "0"
            time_count, compartment_count = json.loads((array / ".zarray").read_bytes())["shape"][:2]
            for time_index, index in itertools.product(range(time_count), range(compartment_count)):
                if (number, time_index) in frames and not (
                    array / f"{time_index}/{index}/0/0/0"
                ).stat().st_size:
                    return False
    except OSError, ValueError, KeyError:
        return False
    return True


@dataclass(frozen=True)
class StoredWells:
    """The verified commits of a plate."""

    commits: dict[str, CommitRecord]
    """The commits that are readable."""
    damaged_wells: set[str]
    """The wells among `commits` whose tables or labels are damaged."""
    stamps: dict[str, str]
    """The stamp of each intact well that has checksums."""


def verify_wells(directory: PlateDirectory, known_stamps: Mapping[str, str]) -> StoredWells:
    """Read the commits, and verify the wells whose stamp is not in `known_stamps`."""
    wells = StoredWells({}, set(), {})

    def verify_well(well: str) -> None:
        if (commit := directory.read_commit(well)) is None:
            return
        stamp = stamp_well(directory, well, commit) if "files" in commit else None
        if stamp is None or stamp != known_stamps.get(well):
            if read_arrays(directory.get_commit_path(well))[0] is None:  # zipfile verifies its own checksums
                return
            if not is_well_intact(directory, well, commit):
                wells.damaged_wells.add(well)
        wells.commits[well] = commit
        if stamp and well not in wells.damaged_wells:
            wells.stamps[well] = stamp

    map_reads(verify_well, directory.list_committed_wells())
    return wells
