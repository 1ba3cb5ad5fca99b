"""Resolving the input arguments of a command to plates."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, override

from .. import plates
from .._utils.urls import redact_urls
from ..errors import InputError, SettingError
from ..plates.importing.moves import find_previous_import
from ..plates.ngff import PLATEWISE_KEY
from ..plates.plate import read_plate_attributes
from ..plates.store import Store
from ..recipes.recipe import Recipe
from .discovery import search_directory

_IMPORT_SUFFIX = ".ome.zarr"
_IMPORT_CONFLICT_TEXT = "is not the plate that was imported from"


@dataclass(frozen=True)
class Source:
    """An OME-Zarr plate, or a microscope's directory and the plate that it is imported to."""

    location: str
    plate_location: str

    @property
    def needs_import(self) -> bool:
        return self.plate_location != self.location

    def import_images(self, recipe: Recipe, channels: Sequence[str] | None = None) -> tuple[str, ...]:
        """Import new images and store `channels` as their names. Return the errors of unreadable files."""
        if not self.needs_import:
            return ()
        return plates.import_plate(
            self.location, self.plate_location, channels=channels, recipe=recipe
        ).failures

    def validate_output_path(self, path: Path) -> None:
        """Raise `SettingError` if `path` is inside this input."""
        if path.is_relative_to(self.location) or path.is_relative_to(self.plate_location):
            raise SettingError(
                redact_urls(f"Results would be written into the input {self.location}. Choose another --out.")
            )


@dataclass(frozen=True)
class UnusableSource(Source):
    """A directory that cannot be searched, or whose files no importer recognizes."""

    cause: str

    @override
    def import_images(self, recipe: Recipe, channels: Sequence[str] | None = None) -> NoReturn:
        raise InputError(self.cause)

    @override
    def validate_output_path(self, path: Path) -> None:
        """Accept any path, because the directory may also contain plates and the output directory."""


def resolve_location(argument: str | Path) -> str:
    """Return the absolute path or the URL of an input argument. A URL's query is not modified."""
    text = str(argument).removeprefix("file://")
    if "://" not in text:
        return str(Path(text).resolve())
    return text if "?" in text else text.rstrip("/")


def find_sources(arguments: Iterable[str | Path], output_directory: Path, recipe: Recipe) -> list[Source]:
    """Return the distinct sources in order. An unrecognized argument is kept, and fails when opened."""
    sources: dict[str, Source] = {}
    import_depths: dict[str, int] = {}
    for location in map(resolve_location, arguments):
        for source in _expand_location(location, output_directory, recipe) or [Source(location, location)]:
            sources.setdefault(source.location, source)
            if source.needs_import:
                import_depths[source.location] = source.location.count("/") - location.count("/")
    if not sources:
        raise SettingError("The list of plates is empty. Pass at least one plate.")
    shallow_first = sorted(import_depths, key=import_depths.__getitem__)
    for location, path in _choose_import_paths(shallow_first, output_directory, recipe).items():
        sources[location] = Source(location, str(path))
        sources.pop(str(path), None)  # the output directory may be an input
    for source in sources.values():
        source.validate_output_path(output_directory)
    return list(sources.values())


def _expand_location(location: str, output_directory: Path, recipe: Recipe) -> list[Source]:
    if Path(location).is_file() and plates.find_importer(location, recipe):
        return [Source(location, str(output_directory / f"{Path(location).name}{_IMPORT_SUFFIX}"))]
    if "://" in location or not Path(location).is_dir():
        return [Source(plate, plate) for plate in plates.find_plates(location)]
    sources: dict[Path, Source] = {}

    def is_plate(directory: Path) -> bool:
        # A .zarr directory without plate metadata must be reported as an error, not searched.
        if directory.suffix.lower() == ".zarr" or plates.is_plate(directory):
            sources[directory] = Source(str(directory), str(directory))
        elif plates.find_importer(directory, recipe):
            sources[directory] = Source(
                str(directory), str(output_directory / f"{directory.name}{_IMPORT_SUFFIX}")
            )
        return directory in sources

    for directory, cause in search_directory(Path(location), output_directory, is_plate).problems.items():
        sources[directory] = UnusableSource(str(directory), str(directory), cause)
    return [sources[directory] for directory in sorted(sources)]


def _choose_import_paths(locations: Sequence[str], output_directory: Path, recipe: Recipe) -> dict[str, Path]:
    """Return the path of each directory's earlier import, or else the first name that is unused."""
    origins = _read_import_sources(output_directory) if locations else {}
    paths_by_origin = {origin: path for path, origin in origins.items()}
    orphans = {path: origin.name for path, origin in origins.items() if not origin.exists()}
    used_names = {path.name.casefold() for path in origins}
    paths = {}
    for location in locations:
        source = Path(location).resolve()
        same_name_orphans = (path for path, name in orphans.items() if name == source.name)
        names = _iterate_import_names(Path(location))
        path = (
            paths_by_origin.get(source)
            or next((path for path in same_name_orphans if _import_if_moved(source, path, recipe)), None)
            or (find_previous_import(source, orphans, recipe) if orphans else None)
            or output_directory / next(name for name in names if name.casefold() not in used_names)
        )
        paths[location] = paths_by_origin[source] = path
        used_names.add(path.name.casefold())
        orphans.pop(path, None)
    return paths


def _import_if_moved(source: Path, plate: Path, recipe: Recipe) -> bool:
    """Update `plate`, whose source no longer exists. Return False if `source` is another acquisition."""
    try:
        plates.import_plate(source, plate, recipe=recipe)
    except Exception as error:  # any other error recurs in `Source.import_images`, where it fails one plate
        return _IMPORT_CONFLICT_TEXT not in str(error)
    return True


def _iterate_import_names(directory: Path) -> Iterator[str]:
    """Yield the directory's name, then that name with its parent's, and then with a number as well."""
    yield directory.name + _IMPORT_SUFFIX
    for number in itertools.chain([""], (f"_{number}" for number in itertools.count(2))):
        yield f"{directory.parent.name}_{directory.name}{number}{_IMPORT_SUFFIX}"


def _read_import_sources(output_directory: Path) -> dict[Path, Path]:
    """Return the source directory of each imported plate. The import reports a plate that is damaged."""
    origins = {}
    for path in sorted(output_directory.glob(f"*{_IMPORT_SUFFIX}")):
        with suppress(InputError, KeyError, TypeError):
            if root := read_plate_attributes(Store(str(path))):
                origins[path] = Path(root[0][PLATEWISE_KEY]["origin"]["source"])
    return origins
