"""The base class of the container importers."""

import itertools
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, wraps
from pathlib import Path
from typing import ClassVar, override

from platewise import InputError, PlatewiseError
from platewise.plates import Importer, Scan, find_importer, is_plate

from .._shared.metadata import list_matching_paths
from .assembly import assemble_plate
from .container import Container

_MAX_SEARCHED_DIRECTORIES = 50


class ContainerImporter(Importer):
    """One container file, or a directory with the container files of one plate."""

    priority = -4  # a directory of exported images may also have a stray container file
    format_name: ClassVar[str]
    filename_pattern: ClassVar[str]

    @abstractmethod
    def scan_file(self, path: Path) -> Container:
        """List the positions of one file. Any exception but a `PlatewiseError` means that it is damaged."""

    @override
    def recognises(self, source: Path) -> bool:
        # A stray file must not hide the plates below its directory from a search.
        directories = itertools.islice(_iterate_subdirectories(source), _MAX_SEARCHED_DIRECTORIES)
        return bool(self.list_files(source)) and not any(
            is_plate(path) or find_importer(path) for path in directories
        )

    def list_files(self, source: Path) -> Sequence[Path]:
        """Return the container files that `source` is or contains."""
        if source.is_dir():
            return list_matching_paths(source, self.filename_pattern)
        return [source] if re.fullmatch(self.filename_pattern, source.name, re.IGNORECASE) else []

    @override
    def scan(self, source: Path) -> Scan:
        containers, read_errors = [], {}
        for path in self.list_files(source):
            try:
                container = self.scan_file(path)
                if not any(position.planes for position in container.positions):
                    raise ValueError("it has no images")
                containers.append(container)
            except PlatewiseError:
                raise
            except Exception as error:  # the readers have no common exception class
                read_errors[path] = self.build_read_error(path, error)
        return assemble_plate(containers, read_errors)

    def build_read_error(self, path: Path, cause: Exception) -> InputError:
        """Return the error for a damaged file."""
        return InputError(
            f"{path} cannot be read as {self.format_name} ({type(cause).__name__}: {cause!s:.200}). "
            "Wait until the file is complete, or restore it."
        )


def cache_by_file[T](function: Callable[[Path], T]) -> Callable[[Path], T]:
    """Cache the result of `function` until the file changes.

    Each site is read separately, so parsing the index of a whole plate for each would take quadratic time.
    """
    cached_function = lru_cache(maxsize=4)(lambda path, *_: function(path))

    @wraps(function)
    def get_result(path: Path) -> T:
        status = path.stat()
        return cached_function(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    return get_result


def _iterate_subdirectories(source: Path) -> Iterator[Path]:
    for directory, names, _ in source.walk():
        visible_names = sorted(name for name in names if not name.startswith("."))
        names[:] = (name for name in visible_names if not name.endswith(".zarr"))
        yield from map(directory.joinpath, visible_names)
