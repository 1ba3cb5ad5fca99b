"""Searching a directory tree for plates, and for the content that is not part of any plate."""

import os
import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

MAX_DEPTH = 8
TIMEOUT_SECONDS = 300
"""The time limit for one tree. It does not apply to the root's direct children."""

_SYSTEM_NAME = re.compile(
    r"[.~].*|[#@](eaDir|recycle|(Recently-)?snapshot)|\$RECYCLE\.BIN|System Volume Information|lost\+found"
    r"|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_DOCUMENT_NAME = re.compile(
    r"(README|LICENSE).*|.*\.([ct]sv(\.gz)?|txt|xls[xm]?|od[st]|parquet|h5ad|toml|json|ya?ml|md|pdf|docx?|pptx?"
    r"|rtf|html|log|py|ipynb|r|sh|cppipe|cpproj)",
    re.IGNORECASE,
)
_IMAGE_DATA_NAME = re.compile(
    r".*\.(tiff?|tf8|btf|czi|lif|lof|lsm|nd2|oi[bfr]|vsi|ims|flex|c01|dib|dv|stk|jp2|zip|7z|tar|tar\.\w+|tgz)",
    re.IGNORECASE,
)
_RECORD_NAMES = ("output.json", "run.json", "screen.json", "model.json")
_RECORD_START = re.compile(rb'\{\s*"format(_version)?":')


@dataclass
class SearchResult:
    """The content of a directory tree."""

    plates: list[Path] = field(default_factory=list)
    """The directories that were recognized as plates."""
    problems: dict[Path, str] = field(default_factory=dict)
    """The cause and remedy for each directory that could not be searched, or has unknown content."""


def search_directory(root: Path, output_directory: Path, is_plate: Callable[[Path], bool]) -> SearchResult:
    """Search breadth-first, without entering plates or output directories, or any directory twice."""
    result, unknown_files = SearchResult(), dict[Path, list[str]]()
    queue, visited = deque([root]), set(root.parents)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while queue:
        directory = queue.popleft()
        depth = len(directory.parts) - len(root.parts)
        if depth > MAX_DEPTH or (depth > 1 and time.monotonic() > deadline):
            limit = f"{MAX_DEPTH} levels" if depth > MAX_DEPTH else f"{TIMEOUT_SECONDS} s"
            result.problems[directory.parent] = (
                f"{directory.parent} was not searched completely: the search of {root} is limited to "
                f"{limit}. Pass the directories that contain the plates, or move other data out of {root}."
            )
            continue
        try:
            if (target := directory.resolve()) in visited or (depth and target == output_directory):
                continue
            visited.add(target)
            if is_plate(directory):
                result.plates.append(directory)
            elif not (depth and _is_output_directory(directory)):
                children, unknown_files[directory] = _list_directory(directory)
                queue += children
        except OSError as error:
            result.problems[directory] = f"{directory} cannot be searched: {error}. Check its permissions."
    result.problems = _describe_unknown_files(unknown_files, root, result.plates) | result.problems
    return result


def _list_directory(directory: Path) -> tuple[list[Path], list[str]]:
    """Return the subdirectories, with symbolic links last, and the names of files other than documents."""
    with os.scandir(directory) as iterator:
        entries = [entry for entry in iterator if not _SYSTEM_NAME.fullmatch(entry.name)]
    children, names = [], []
    for entry in sorted(entries, key=lambda entry: (entry.is_symlink(), entry.name)):
        is_document = _DOCUMENT_NAME.fullmatch(entry.name)
        # A broken link may point to an unmounted share. It counts as a directory, so that it is reported.
        if (
            (Path(entry).is_dir() or not (is_document or Path(entry).exists()))
            if entry.is_symlink()
            else entry.is_dir()
        ):
            children.append(Path(entry))
        elif not is_document:
            names.append(entry.name)
    return children, names


def _is_output_directory(directory: Path) -> bool:
    """Return whether platewise wrote a directory. Other programs use the same names for their records."""
    if (directory / "commits").is_dir() and (directory / "labels.zarr").is_dir():
        return True
    for path in filter(Path.is_file, map(directory.joinpath, _RECORD_NAMES)):
        with path.open("rb") as file:
            if _RECORD_START.match(file.read(64)):
                return True
    return False


def _describe_unknown_files(names: dict[Path, list[str]], root: Path, plates: list[Path]) -> dict[Path, str]:
    """Describe each largest subtree without a plate once. Next to plates, only image data is a problem."""
    ancestors = {parent for plate in plates for parent in plate.parents if parent.is_relative_to(root)}
    problems: dict[Path, str] = {}
    for directory, file_names in names.items():
        subtree = directory
        if directory in ancestors:
            file_names = list(filter(_IMAGE_DATA_NAME.fullmatch, file_names))
        else:
            while subtree != root and subtree.parent not in ancestors:
                subtree = subtree.parent
        if file_names and subtree not in problems:
            problems[subtree] = (
                f"{subtree} is not an OME-Zarr plate, and no importer recognizes its files, such as "
                f"{(directory / file_names[0]).relative_to(subtree)}. Move the files out of the input. "
                "For images, platewise inspect proposes a --pattern for platewise import."
            )
    return problems
