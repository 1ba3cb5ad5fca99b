"""Finding the tables among a command's sources, and the files that form one CellProfiler export."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...results.reader import find_results
from ..files import TEXT_SUFFIXES, get_table_stem, open_raw_table
from .cellprofiler import Export
from .raw_table import RawTable
from .row_keys import find_object_numbers, is_cellprofiler_table
from .sqlite_tables import SQLITE_SUFFIXES, open_database

type _Opener = Callable[[Path], RawTable]

_RESULT_FILE = re.compile(r"(?i)(.*PlateResults\.txt|.*\.result(\.\d+)?\.(txt|csv))(\.gz)?")
"""The names under which Harmony and Columbus export well results."""


def open_sources(sources: Sequence[Any]) -> tuple[list[Any], list[Export]]:
    """Return the sources with each text table opened, and separately CellProfiler's exports.

    Run results, parquet files and data frames are returned unchanged.
    """
    open_file = functools.cache(open_raw_table)
    paths: list[Any] = []
    for source in sources:
        is_path = isinstance(source, str | os.PathLike)
        paths += (find_table_files(Path(source), open_file) or [Path(source)]) if is_path else [source]
    others: list[Any] = []
    exports: dict[Path, Export] = {}
    open_image_tables = functools.cache(lambda directory: _open_image_tables(directory, open_file))
    for path in paths:
        if isinstance(path, Path) and path.is_file() and _is_database(path):
            exports[path.resolve()] = _open_database_export(path)
        elif not (isinstance(path, Path) and _is_text_file(path)):
            others.append(path)
        elif not (_has_auxiliary_name(path) and len(paths) > 1 and open_image_tables(path.parent)):
            table, stem = open_file(path), get_table_stem(path)
            candidates = open_image_tables(path.parent) if _is_export_table(path, table) else {}
            if (prefix := max(filter(stem.startswith, candidates), key=len, default=None)) is None:
                others.append(table)
                continue
            export = exports.setdefault(
                path.parent.resolve() / f"{prefix}Image", Export(candidates[prefix], {})
            )
            if _is_object_table(table):
                export.objects[stem.removeprefix(prefix)] = table
    return others, list(exports.values())


def find_table_files(directory: Path, open_file: _Opener = open_raw_table) -> list[Path]:
    """Return the files of the exports in a directory or below it. The list is empty for run results."""
    if not directory.is_dir() or (directory / "run.json").exists():
        return []
    if paths := _list_export_files(directory, open_file):
        return paths
    try:
        find_results(directory)
    except InputError:
        for parent, subdirectories, names in directory.walk():
            if "run.json" in names:
                return []
            subdirectories[:] = sorted(name for name in subdirectories if not name.endswith(".zarr"))
            paths += _list_export_files(parent, open_file) or [
                parent / name
                for name in sorted(names)
                if not name.startswith(".") and (_RESULT_FILE.fullmatch(name) or _is_database(parent / name))
            ]
    return paths


def is_export_table(path: Path) -> bool:
    """Return whether `path` is an image table or an object table of CellProfiler."""
    return _is_text_file(path) and _is_export_table(path, open_raw_table(path))


def _is_export_table(path: Path, table: RawTable) -> bool:
    return _is_object_table(table) or (_has_image_name(path) and is_cellprofiler_table(table.columns))


def _list_export_files(directory: Path, open_file: _Opener) -> list[Path]:
    if not _open_image_tables(directory, open_file):
        return []
    paths = (path for path in _list_text_files(directory) if not _has_auxiliary_name(path))
    return [path for path in paths if _is_export_table(path, open_file(path))]


def _list_text_files(directory: Path) -> list[Path]:
    """Return the text files, without empty ones and those that macOS and Excel create."""
    paths = (path for path in sorted(directory.glob("*")) if not path.name.startswith((".", "~$")))
    return [path for path in paths if _is_text_file(path) and path.stat().st_size]


def _open_image_tables(directory: Path, open_file: _Opener) -> dict[str, RawTable]:
    """Return the image tables by the prefix of their names. The plate is named after the directory."""
    paths = [path for path in _list_text_files(directory) if _has_image_name(path)]
    tables = {get_table_stem(path)[: -len("Image")]: open_file(path) for path in paths}
    tables = {
        prefix: table
        for prefix, table in tables.items()
        if is_cellprofiler_table(table.columns) and not _is_object_table(table)
    }
    return {
        prefix: replace(table, plate=(len(tables) > 1 and prefix.strip("_- ")) or directory.resolve().name)
        for prefix, table in tables.items()
    }


def _open_database_export(path: Path) -> Export:
    plate = path.resolve().parent.name if path.stem == "DefaultDB" else path.stem
    tables = {
        name: table
        for name, table in open_database(path, plate).items()
        if is_cellprofiler_table(table.columns)
    }
    names = [name for name in tables if name.lower().endswith("image")]
    if len(names) != 1:
        raise InputError(
            f"{path} has {len(names)} image tables, such as Per_Image, but needs one. Pass a database that "
            "CellProfiler's ExportToDatabase wrote for one experiment."
        )
    images, prefix = tables.pop(names[0]), names[0][: -len("Image")]
    objects = {name.removeprefix(prefix): table for name, table in tables.items() if _is_object_table(table)}
    return Export(images, objects)


def _is_object_table(table: RawTable) -> bool:
    return is_cellprofiler_table(table.columns) and bool(find_object_numbers(table.columns))


def _has_image_name(path: Path) -> bool:
    return get_table_stem(path).lower().endswith("image")


def _has_auxiliary_name(path: Path) -> bool:
    """Return whether `path` is named like a table without measurements, which ``*.csv`` also matches."""
    return get_table_stem(path).lower().endswith(("experiment", "relationships"))


def _is_text_file(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(TEXT_SUFFIXES) and path.is_file()


def _is_database(path: Path) -> bool:
    return path.suffix.lower() in SQLITE_SUFFIXES and path.name.lower() != "thumbs.db"
