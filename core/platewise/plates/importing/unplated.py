"""Importing a directory of images that have no wells. Each sample becomes a well."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import override

from ...errors import InputError
from .image_files import IMAGE_SUFFIXES, list_image_files
from .importer import Importer, Scan
from .inference import analyze_names
from .scanning import scan_files

_MAX_UNNAMED_CHANNELS = 8
_WELL = re.compile(r"(?<![A-Za-z\d])(?:[Ww]ell)?[A-P]\d{1,2}(?![A-Za-z\d])")
_NUMBERED_WELL = re.compile(r"(?i:well)|(?<!\d)(?:0(?!00)\d\d){2}(?!\d)|W\d+F\d+")
"""Some programs number their wells. Assigning other wells would break the join with a plate map."""


class UnplatedImporter(Importer):
    """Import images whose names have no wells. It is not registered, so a search for plates never uses it."""

    name = "images"

    @override
    def recognises(self, source: Path) -> bool:
        return parse_sample_names(_list_names(source)) is not None

    @override
    def scan(self, source: Path) -> Scan:
        fields = parse_sample_names(_list_names(source)) or {}
        scan = scan_files(source if source.is_dir() else source.parent, fields)
        keys = {plane.channel for plane in scan.planes if plane.page and not scan.channels}
        if len(keys) > _MAX_UNNAMED_CHANNELS:
            raise InputError(
                f"The files in {source} are stacks of more than {_MAX_UNNAMED_CHANNELS} images without named "
                r"axes. If they are z-stacks, use --pattern '(?P<sample>.+)(?P<channel>)\.'."
            )
        pairs = {(plane.well, plane.channel) for plane in scan.planes}
        if 2 * len(pairs) <= len(dict(pairs)) * len({channel for _, channel in pairs}):
            raise InputError(
                f"The images in {source} do not have the same channels. Import each kind from its own "
                "directory, or select it with --pattern."
            )
        return scan


def _list_names(source: Path) -> list[str]:
    if source.is_dir():
        return list(list_image_files(source))
    return [source.name] if source.name.lower().endswith(IMAGE_SUFFIXES) else []


def parse_sample_names(names: Sequence[str]) -> dict[str, dict[str, str]] | None:
    """Return the fields of each name, or None if the names may have wells or unrecognized channels."""
    if all(_WELL.search(name) or _NUMBERED_WELL.search(name) for name in names):
        return None
    structure = analyze_names(names)
    tokens = [token for token in structure.tokens if token.role in ("channel", "z", "time")]
    if structure.has_wells or (len(structure.names) < len(names) and tokens):
        return None
    if len(structure.names) < len(names):  # unrelated names
        samples = {name: {"sample": name.rpartition(".")[0]} for name in names}
        return None if any(map(_WELL.search, names)) else samples
    unknown = structure.list_unknown_tokens()
    varying = [token for token in structure.tokens if token.is_varying]
    has_channel = any(token.role == "channel" for token in tokens)
    # A last word that repeats for each image, as in 1_left and 1_right, may be a channel or a sample.
    if not has_channel and len(varying) > 1 and unknown and unknown[-1] is varying[-1]:
        values = varying[-1].values
        if not varying[-1].matches(r"\d+") and 2 * len(set(values)) <= len(values):
            return None
    if any(token.role == "plate" for token in varying):
        return None
    fields = {}
    for index, name in enumerate(structure.names):
        parts = (
            "*" if any(token is other for other in tokens) else token.values[index]
            for token in structure.tokens
        )
        fields[name] = {"sample": "".join(parts)} | {str(token.role): token.values[index] for token in tokens}
    return fields
