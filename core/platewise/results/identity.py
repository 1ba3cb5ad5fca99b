"""Comparing the settings and inputs of results."""

import re
from collections.abc import Iterable

from .._utils.hashing import hash_json
from ..plates import Well
from .records import RunRecord

_NON_ASSAY_KEYS = ("scale", "time", "tracking", "frame_interval")


def get_recorded_assay(record: RunRecord) -> dict[str, object]:
    """Return the `Assay` part of a plate's identity."""
    return {key: value for key, value in record["identity"].items() if key not in _NON_ASSAY_KEYS}


def list_differences(before: object, after: object, path: str = "") -> list[str]:
    """Return the differences between two records as ``key: old -> new``, with the keys of ``--set``."""
    if isinstance(before, dict) and isinstance(after, dict):
        return [
            change
            for key in dict.fromkeys([*before, *after])
            for change in list_differences(before.get(key), after.get(key), f"{path}.{key}".lstrip("."))
        ]
    name = re.sub(r"^(steps|tracking)\.\w+\.|(?<=\.)settings\.", "", path)
    if isinstance(before, dict) or isinstance(after, dict):
        return [f"{name} was {'added' if before is None else 'removed'}"]
    old, new = ("unset" if value is None else value for value in (before, after))
    return [] if before == after else [f"{name}: {old} -> {new}"]


def hash_well_content(well: Well) -> str:
    """Return the ``content`` of a commit."""
    return hash_json([site.list_chunk_sizes() for site in well.sites])


def hash_well_input(fingerprints: Iterable[tuple[int, str]], frame_interval: float | None) -> str:
    """Return the ``input`` of a commit, from the number and fingerprint of each site of the well."""
    return hash_json([list(fingerprints), frame_interval])
