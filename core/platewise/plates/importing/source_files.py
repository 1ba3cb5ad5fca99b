"""The source files of a site, and their paths in its record."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from .records import SiteRecord


@dataclass(frozen=True)
class SourcePaths:
    """Records have the paths of a plate's first import, so that moving its source changes none of them."""

    recorded_root: str
    current_root: str

    def get_recorded_path(self, path: str) -> str:
        """Return the path that a file would have if the source had never been moved."""
        return _replace_root(path, self.current_root, self.recorded_root)

    def encode_files(self, paths: Iterable[str]) -> tuple[str, list[str]]:
        """Return the ``files`` entry of a record."""
        files = sorted(set(map(self.get_recorded_path, paths)))
        prefix = os.path.commonprefix(files)  # noqa: RUF071  the prefix need not be a directory
        return prefix, [path.removeprefix(prefix) for path in files]

    def list_files(self, record: SiteRecord) -> list[str]:
        """Return the current path of each file that a site was imported from."""
        prefix, suffixes = record.get("files", ("", []))
        return [_replace_root(prefix + suffix, self.recorded_root, self.current_root) for suffix in suffixes]


def read_stamp(path: str | None) -> tuple[int, int] | None:
    """Return a file's size and modification time, or None if it does not exist."""
    try:
        status = os.stat(path or "")  # noqa: PTH116  pathlib is too slow for a million files
    except FileNotFoundError, NotADirectoryError:
        return None
    return status.st_size, status.st_mtime_ns


def _replace_root(path: str, old_root: str, new_root: str) -> str:
    return new_root + path.removeprefix(old_root) if path.startswith(f"{old_root}/") else path
