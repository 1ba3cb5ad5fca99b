"""Writing the output directory of a screen."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import safetensors.numpy

from .._utils.files import atomic_path
from .._utils.legacy_outputs import is_earlier_table, read_column_names
from .._utils.output_manifests import OutputManifests, Ownership
from .._utils.staging import StagingArea
from .._utils.write_errors import translate_os_errors
from ..errors import InputError, SettingError
from .records import ScreenRecord
from .results import FORMAT_VERSION, RECORD_FILENAME, STAGING_NAME, ScreenResults
from .table import Profiles

FIT_FILENAME = "fit.safetensors"


def prepare_output_directory(directory: Path, sources: list[Any]) -> None:
    """Create the directory, unless the screen would replace a run's report or one of `sources`."""
    if (directory / "run.json").exists():
        raise SettingError(
            f"{directory} contains a plate's results, whose report would be replaced. Choose another --out."
        )
    for path in (Path(source).resolve() for source in sources if isinstance(source, str | Path)):
        if path.parent == directory and path.stem in _list_existing_tables(directory):
            raise SettingError(f"{path} would be replaced by the results. Choose another --out.")
    with translate_os_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)


def _list_existing_tables(directory: Path) -> list[str]:
    with suppress(InputError):
        return ScreenResults(directory).tables
    return []


@contextmanager
def stage_screen(
    directory: Path,
    record: ScreenRecord,
    tables: dict[str, pl.DataFrame],
    profiles: dict[str, Profiles],
    arrays: dict[str, np.ndarray],
    is_generated_page: Callable[[Path], bool],
) -> Iterator[ScreenResults]:
    """Write a screen to a staging directory, and yield it so that the block can add the report.

    If the block succeeds, the screen replaces any earlier one. `profiles` is emptied, to free memory.
    """
    names = [*tables, *profiles]
    if inputs := {str(directory / f"{name}.parquet") for name in names} & set(record["sources"].values()):
        raise SettingError(f"{inputs.pop()} would be replaced by the results. Choose another --out.")
    staging = StagingArea(directory, STAGING_NAME)
    with staging.open():
        for name in names:
            with atomic_path(staging.path / f"{name}.parquet") as temporary_path:
                (tables[name] if name in tables else profiles.pop(name).table()).write_parquet(temporary_path)
        with atomic_path(staging.path / FIT_FILENAME) as temporary_path:
            temporary_path.write_bytes(safetensors.numpy.save(arrays, {"format": str(FORMAT_VERSION)}))
        with atomic_path(staging.path / RECORD_FILENAME) as temporary_path:
            temporary_path.write_text(json.dumps(record, indent=2), encoding="utf-8")
        yield ScreenResults(staging.path)
        _commit_screen(staging, is_generated_page)


def _commit_screen(staging: StagingArea, is_generated_page: Callable[[Path], bool]) -> None:
    directory, manifests = staging.directory, OutputManifests()
    old_tables = _list_existing_tables(directory)

    def can_replace(path: Path, replacement: Path, ownership: Ownership) -> bool:
        if path.suffix == ".html":
            return is_generated_page(path)
        if path.name == RECORD_FILENAME:
            return ownership == "edited" or b'"platewise":' in path.read_bytes()
        if path.name == FIT_FILENAME:
            return ownership == "edited" or bool(old_tables) or _is_screen_fit(path)
        if ownership == "edited":  # A damaged table is replaced, but a readable one is the user's version.
            return not read_column_names(path)
        # 0.2.0 wrote no manifest, and left tables without a record if it was interrupted.
        return path.stem in old_tables or is_earlier_table(path, replacement)

    obsolete = [
        path
        for path in (*directory.glob("*.parquet"), directory / "report.html")
        if not (staging.path / path.name).exists()
        and (
            is_generated_page(path)
            if path.suffix == ".html"
            else path.stem in old_tables and manifests.get_ownership(path) != "edited"
        )
    ]
    staging.commit(can_replace, "Move or delete it, or choose another --out.", obsolete)


def _is_screen_fit(path: Path) -> bool:
    with suppress(safetensors.SafetensorError), safetensors.safe_open(path, "numpy") as file:
        return bool(file.metadata() == {"format": str(FORMAT_VERSION)})
    return False
