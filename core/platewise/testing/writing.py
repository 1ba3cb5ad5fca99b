"""File output that the plate simulators share."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..errors import InputError

_MARKER_FILENAME = "simulated"


def prepare_plate_directory(path: str | Path) -> Path:
    """Create the plate directory. An existing one must be empty or contain a simulated plate."""
    path = Path(path)
    if path.exists() and not (path / _MARKER_FILENAME).exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} exists and is not a simulated plate. Choose another path.")
    path.mkdir(parents=True, exist_ok=True)
    (path / _MARKER_FILENAME).touch()
    return path


def write_platemap(plate_path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    """Write ``<name>.platemap.csv``. Call this last: the file indicates that the plate is complete."""
    path = plate_path.with_name(plate_path.name.removesuffix(".zarr").removesuffix(".ome") + ".platemap.csv")
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path
