"""The hidden manifests that distinguish the outputs of earlier commands from a user's files.

A manifest maps the relative path of each output in or below its directory to the accepted content hashes.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Literal

from .files import PARTIAL_SUFFIX, atomic_path, hold_lock

MANIFEST_NAME = ".platewise-outputs.json"

type Ownership = Literal["replaceable", "edited", "unknown"]
"""``edited`` is an output that has changed since, and ``unknown`` a path that no manifest lists."""
type _Manifest = dict[str, list[str]]


class OutputManifests:
    """A reader that loads each manifest once."""

    def __init__(self) -> None:
        self._read_manifest = cache(_read_manifest)

    def get_ownership(self, path: Path, new_digest: str | None = None) -> Ownership:
        """Classify `path`. An absent or empty file, or one with the hash `new_digest`, is replaceable."""
        if not os.path.lexists(path):
            return "replaceable"
        if not path.is_file():
            return "unknown"
        path = _resolve_parent(path)
        digests = [
            digest
            for parent in path.parents
            for digest in self._read_manifest(parent).get(path.relative_to(parent).as_posix(), ())
        ]
        if not path.stat().st_size or hash_file(path) in (*digests, new_digest):
            return "replaceable"
        return "edited" if digests else "unknown"


def hash_file(path: Path) -> str:
    """Return the SHA-256 hash of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def record_outputs(digests: Mapping[Path, str]) -> Iterator[None]:
    """Record the hashes of the files that the block replaces. The old hashes stay valid until it succeeds."""
    if not digests:
        yield
        return
    digests = {_resolve_parent(path): digest for path, digest in digests.items()}
    directory = Path(os.path.commonpath([path.parent for path in digests]))
    entries = {path.relative_to(directory).as_posix(): [digest] for path, digest in digests.items()}
    with hold_lock(directory / f"{MANIFEST_NAME}.lock"):
        for path in directory.glob(f".{MANIFEST_NAME}.*{PARTIAL_SUFFIX}"):  # from a process that was killed
            path.unlink()
        manifest = {
            name: old for name, old in _read_manifest(directory).items() if (directory / name).exists()
        }
        _write_manifest(directory, manifest | {n: manifest.get(n, []) + new for n, new in entries.items()})
        yield
        with suppress(OSError):  # the first version is valid too
            _write_manifest(directory, manifest | entries)


def _resolve_parent(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _read_manifest(directory: Path) -> _Manifest:
    """Return the manifest in `directory`, or an empty one if it is absent or damaged."""
    try:
        return {n: list(d) for n, d in json.loads((directory / MANIFEST_NAME).read_bytes()).items()}
    except OSError, ValueError, TypeError, AttributeError:
        return {}


def _write_manifest(directory: Path, manifest: _Manifest) -> None:
    with atomic_path(directory / MANIFEST_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
