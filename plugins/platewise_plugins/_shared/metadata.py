"""Helpers that the importers share: case-insensitive file lookup and parsing of vendor metadata."""

import itertools
import os
import re
import statistics
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

from platewise import InputError
from platewise.plates import Plane, validate_index_size

_DEFAULT_PLATE_NAME = re.compile(
    r"((new|default)[ _-]?)?(plate|experiment|untitled|unnamed|default)([ _-]?[1-9]\d?)?|AssayPlate_\D.*",
    re.IGNORECASE,
)
"""The names that acquisition software gives to any plate. CellVoyager's is ``AssayPlate_<plate product>``."""


def parse_barcode(plate_name: str | None) -> str | None:
    """Return the name of a plate, or None if it is a default name, which does not identify the plate."""
    return plate_name if plate_name and not _DEFAULT_PLATE_NAME.fullmatch(plate_name.strip()) else None


def list_matching_paths(directory: Path, pattern: str) -> list[Path]:
    """Return the sorted, non-hidden entries of `directory` that fully match `pattern`, ignoring case."""
    regex = re.compile(pattern, re.IGNORECASE)
    names = os.listdir(directory) if directory.is_dir() else []  # noqa: PTH208  avoids a Path per image
    return [directory / name for name in sorted(filter(regex.fullmatch, names)) if not name.startswith(".")]


@contextmanager
def translate_parse_errors(path: Path) -> Iterator[None]:
    """Convert errors from parsing a corrupt metadata file into an `InputError` that names `path`."""
    try:
        validate_index_size(path)
        yield
    except (ElementTree.ParseError, LookupError, ValueError, OSError) as error:
        if isinstance(error, InputError) and str(path) in str(error):
            raise
        cause = f"an entry has no field {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(
            f"{path} cannot be read: {cause}. Wait until the file is complete, or restore it."
        ) from error


def iterate_xml_records(path: Path, tags: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Stream the tag and the fields of each element whose tag is in `tags`.

    The fields are the element's attributes, the text of each child, and the element's text under the key
    ``text``. Namespaces are removed, because they differ between versions of the vendor's software.
    """
    local_names: dict[str, str] = _LocalNameCache()
    with path.open("rb") as file:
        for _, element in ElementTree.iterparse(file):
            if (tag := local_names[element.tag]) in tags:
                record = {local_names[child.tag]: (child.text or "").strip() for child in element}
                record.update((local_names[key], value) for key, value in element.items())
                yield tag, record | {"text": (element.text or "").strip()}
                element.clear()


class _LocalNameCache(dict[str, str]):
    def __missing__(self, name: str) -> str:
        return self.setdefault(name, name.rpartition("}")[2])


def parse_timestamp(timestamp: str | None) -> float | None:
    """Convert an ISO 8601 timestamp to Unix time in seconds, or return None if it is empty."""
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def find_start_time(planes: Iterable[Plane]) -> float | None:
    """Return the earliest `Plane.seconds`, or None if no plane has one."""
    return min((plane.seconds for plane in planes if plane.seconds is not None), default=None)


def estimate_z_step(stacks: Iterable[Mapping[int, float]]) -> float | None:
    """Return the median distance between planes. Each stack maps plane numbers to z positions."""
    pairs = (pair for stack in stacks for pair in itertools.pairwise(sorted(stack.items())))
    steps = [abs(upper[1] - lower[1]) / (upper[0] - lower[0]) for lower, upper in pairs]
    return round(statistics.median(steps), 4) or None if steps else None


def infer_bit_depth(max_intensity: str | int | None) -> int | None:
    """Return the bit depth for Harmony's ``MaxIntensity``, which is 65535 or 65536 for 16 bits."""
    return (int(float(max_intensity)) - 1).bit_length() if max_intensity else None
