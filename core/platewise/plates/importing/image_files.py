"""Listing the image files in a directory."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

TIFF_SUFFIXES = (".tif", ".tiff")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
CELLOMICS_SUFFIXES = (".c01", ".dib")
IMAGE_SUFFIXES = (*TIFF_SUFFIXES, ".btf", ".tf8", ".flex", *CELLOMICS_SUFFIXES, *PICTURE_SUFFIXES)


def list_tiff_files(directory: Path) -> Iterator[str]:
    """List the TIFF files in a directory and its subdirectories.

    Parameters
    ----------
    directory
        The directory to search. Thumbnails, hidden files and Zarr stores are skipped.

    Yields
    ------
    str
        Each path, relative to `directory`. A directory's files are sorted, and precede its subdirectories.
    """
    yield from (name for name in list_image_files(directory) if name.lower().endswith(TIFF_SUFFIXES))


def list_image_files(directory: Path, max_depth: int | None = None) -> Iterator[str]:
    """List the files that `Importer.read` can decode: TIFF, Flex, C01, DIB, PNG, JPEG and BMP.

    Parameters
    ----------
    directory
        The directory to search. Thumbnails, hidden files and Zarr stores are skipped.
    max_depth
        The number of levels of subdirectories to search. If None, search all.

    Yields
    ------
    str
        Each path, relative to `directory`. A directory's files are sorted, and precede its subdirectories.
    """
    for parent, subdirectories, files in os.walk(directory):
        parts = Path(parent).relative_to(directory).parts
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if len(parts) != max_depth and not name.startswith(".") and ".zarr" not in name
        )
        prefix = "".join(f"{part}/" for part in parts)
        for name in sorted(files):
            lowercase = name.lower()
            if lowercase.endswith(IMAGE_SUFFIXES) and not name.startswith(".") and "_thumb" not in lowercase:
                yield prefix + name


def get_natural_sort_key(text: str) -> list[str | int]:
    """Return a key that sorts 2 before 10, and ignores case."""
    return [
        int(part) if index % 2 else part.casefold() for index, part in enumerate(re.split(r"(\d+)", text))
    ]
