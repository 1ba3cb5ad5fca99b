"""The assays of an output directory, and the state of the screen that follows each one's run."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypedDict

from .._utils.hashing import hash_json
from ..errors import InputError
from .directories import OutputDirectory
from .records import OutputRecord, PlateStatus
from .storage import read_json

SCREEN_DIRECTORY = "screen"
SCREEN_STATE_FILENAME = ".screen-state.json"


class AssaysRecord(OutputRecord):
    """The ``output.json`` of a directory whose subdirectories are the output directories of assays."""

    has_assays: bool


class ScreenStateRecord(TypedDict):
    """The content of ``.screen-state.json``. Each value but `cause` is a hash."""

    settings: str
    profiles: str
    files: str
    cause: str | None
    """Why the screen failed."""


class ScreenStatus(TypedDict):
    """The state of the screen that follows a run."""

    assay: str | None
    path: str
    state: Literal["complete", "outdated", "failed"]
    """``outdated`` means that the profiles or the screen's files have changed since it was written."""
    cause: str | None


class AssayPlateStatus(PlateStatus):
    """The progress of one plate, and its assay if the output directory has assays."""

    assay: str | None


class RunStatus(TypedDict):
    """The return value of `platewise.status`."""

    running: bool
    plates: list[AssayPlateStatus]
    failed_plates: dict[str, str]
    screens: list[ScreenStatus]


def has_assays(output: OutputDirectory) -> bool:
    """Return whether the subdirectories of `output` are assays instead of plates."""
    try:
        return "has_assays" in (output.read_record() or ())
    except InputError:
        return not output.list_plate_ids() and any(output.path.glob("*/output.json"))


def list_outputs(output: OutputDirectory) -> dict[str | None, OutputDirectory]:
    """Return `output` under the key None, and the output directory of each of its assays by name."""
    paths = sorted(output.path.glob("*/output.json")) if has_assays(output) else []
    return {None: output, **{path.parent.name: OutputDirectory(path.parent) for path in paths}}


def hash_profiles(output: OutputDirectory) -> str:
    """Return a hash that changes when a plate's well table is added, replaced or deleted."""
    return _hash_files(output.get_plate(name).get_table_path("wells") for name in output.list_plate_ids())


def hash_screen_files(output: OutputDirectory) -> str:
    """Return a hash that changes when a file of the screen is replaced, damaged or deleted."""
    return _hash_files(sorted((output.path / SCREEN_DIRECTORY).glob("[!.]*")))


def read_screen_state(output: OutputDirectory) -> ScreenStateRecord | None:
    """Return the record of the last screen, or None if it is absent or damaged."""
    with suppress(InputError):
        path = output.path / SCREEN_STATE_FILENAME
        record: ScreenStateRecord | None = read_json(path, ScreenStateRecord.__required_keys__)
        return record
    return None


def read_screen_status(output: OutputDirectory, assay: str | None) -> ScreenStatus | None:
    """Return the state of the screen in `output`, or None if no run has attempted one."""
    if (record := read_screen_state(output)) is None:
        return None
    is_current = (record["profiles"], record["files"]) == (hash_profiles(output), hash_screen_files(output))
    return {
        "assay": assay,
        "path": str(output.path / SCREEN_DIRECTORY),
        "state": "failed" if record["cause"] else "complete" if is_current else "outdated",
        "cause": record["cause"],
    }


def _hash_files(paths: Iterable[Path]) -> str:
    stamps = []
    for path in paths:
        stamps.append(f"{path.parent.name}/{path.name}")
        with suppress(FileNotFoundError):
            stamps.append(f"{(status := path.stat()).st_size} {status.st_mtime_ns}")
    return hash_json(stamps)
