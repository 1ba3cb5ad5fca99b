"""Reading and atomically writing the file types of an output directory."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._utils.files import atomic_path
from ..errors import InputError, RunAborted

if TYPE_CHECKING:
    import polars as pl

FORMAT_VERSION = 1
_RECORD_KEY = "__record__"


class DamagedRecordError(InputError):
    """A JSON file is not a valid record."""


@contextmanager
def abort_on_write_error(path: Path) -> Iterator[None]:
    """Turn an `OSError` into `RunAborted`, so that a full disk is not recorded as the failure of a site."""
    try:
        yield
    except OSError as error:
        raise RunAborted(
            f"Cannot write {path}: {error.strerror or error}. Free disk space or check the directory's "
            "permissions, and run again. Finished wells are kept."
        ) from None


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Replace a file atomically."""
    with abort_on_write_error(path), atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_parquet(path: Path, table: pl.DataFrame) -> None:
    """Write `table` without statistics, which for thousands of short columns would exceed the data."""
    buffer = io.BytesIO()
    table.write_parquet(buffer, compression="lz4", statistics=False)
    write_bytes(path, buffer.getbuffer())


def write_parquet_parts(path: Path, parts: Iterable[pl.DataFrame], temporary_directory: Path) -> None:
    """Write the concatenation of `parts`, with at most two of them in memory."""
    import polars as pl

    part_paths: list[Path] = []
    max_row_count = 1
    with abort_on_write_error(path):
        for part in parts:
            part_paths.append(temporary_directory / f"{path.stem}.part{len(part_paths)}.arrow")
            max_row_count = max(max_row_count, len(part))
            with part_paths[-1].open("wb") as file:
                part.write_ipc(file)
            del part
        with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
            table = pl.scan_ipc(part_paths, glob=False)
            table.sink_parquet(file, compression="lz4", statistics=False, row_group_size=max_row_count)
        for part_path in part_paths:
            part_path.unlink()


def write_json(path: Path, record: Mapping[str, object]) -> None:
    """Write `record` with the current format version."""
    write_bytes(path, json.dumps({"format_version": FORMAT_VERSION, **record}, indent=1).encode())


def read_json(path: Path, required_keys: Set[str]) -> Any:
    """Return the record that `write_json` wrote, or None if the file does not exist."""
    try:
        record = json.loads(path.read_bytes())
        version = int(record["format_version"])
        if version <= FORMAT_VERSION and (missing := required_keys - record.keys()):
            raise KeyError(min(missing))
    except FileNotFoundError, NotADirectoryError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedRecordError(
            f"{path} is damaged, or is not a platewise record ({error!r}). Run the plate again to rebuild "
            "it, or move the file if it is your own."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade platewise."
        )
    return record


def write_arrays(path: Path, record: Mapping[str, object], arrays: Mapping[str, np.ndarray]) -> None:
    """Write an ``.npz`` file that contains `arrays` and a JSON `record`."""
    buffer = io.BytesIO()
    text = json.dumps({"format_version": FORMAT_VERSION, **record}).encode()
    np.savez(buffer, allow_pickle=False, **{_RECORD_KEY: np.frombuffer(text, np.uint8), **arrays})
    write_bytes(path, buffer.getbuffer())


def read_arrays(path: Path, *, record_only: bool = False) -> tuple[Any, dict[str, np.ndarray]]:
    """Return what `write_arrays` wrote. The record of an absent or damaged file is None."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            names = [] if record_only else [name for name in archive.files if name != _RECORD_KEY]
            return json.loads(archive[_RECORD_KEY].tobytes()), {name: archive[name] for name in names}
    except (
        FileNotFoundError,
        zipfile.BadZipFile,
        EOFError,
        ValueError,
        KeyError,
        NotImplementedError,
        RuntimeError,
    ):
        return None, {}
