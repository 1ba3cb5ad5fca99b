"""Replacing imported images. The replacement is written to a staging directory, and then moved into place."""

import shutil
from collections.abc import Iterable
from pathlib import Path

STAGING_DIRECTORY = ".staging"


def get_staging_path(plate: Path) -> Path:
    """Return the plate that holds the replacements. It has the same name, which its metadata may record."""
    return plate / STAGING_DIRECTORY / plate.name


def remove_staging_directory(plate: Path) -> None:
    """Delete the replacements that were not moved into `plate`."""
    remove_directory(plate / STAGING_DIRECTORY)


def move_image(staged: Path, target: Path) -> None:
    """Replace the resolution levels and the attributes of an image."""
    clear_image(target)
    for path in [*staged.glob("[0-9]*"), staged / ".zattrs"]:
        path.rename(target / path.name)


def clear_image(directory: Path) -> None:
    """Mark an image as unfinished, and delete its resolution levels."""
    (directory / ".zattrs").unlink(missing_ok=True)
    for level in directory.glob("[0-9]*"):
        shutil.rmtree(level)


def move_plate(plate: Path, old_wells: Iterable[str]) -> None:
    """Replace a plate with the staged one. At no time does it contain wells of both."""
    staged = get_staging_path(plate)
    for row in {well[:-2] for well in old_wells}:
        remove_directory(plate / row)
    for path in sorted(staged.iterdir(), key=Path.is_dir):  # the attributes first
        path.replace(plate / path.name)


def remove_directory(directory: Path) -> None:
    """Delete a directory and its content, if it exists."""
    if directory.exists():
        shutil.rmtree(directory)
