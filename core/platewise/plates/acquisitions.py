"""Separating a well's fields from its staining cycles, later acquisitions and corrected copies."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..errors import SettingError
from .ngff import Image
from .regions import WELL_TABLE

_COPY_NAME = re.compile(r"(.+?)([_-]?[A-Za-z].*)")
"""Splits a name such as ``0_corrected`` into the name of the original and a suffix."""


class AmbiguousAcquisitionError(SettingError):
    """A plate has several acquisitions, and none was selected."""

    choices: dict[str, str]
    """The description of each acquisition, by name."""


@dataclass(frozen=True, slots=True)
class WellImage:
    """An entry in a well's list of images."""

    name: str
    acquisition: str | None
    image: Image
    tables: Sequence[str]
    labels: Sequence[str]


def select_acquisition(
    wells: Mapping[str, Sequence[WellImage]], titles: Mapping[str, str], requested: str | None, location: str
) -> dict[str, Sequence[WellImage]]:
    """Return each well's images of the `requested` acquisition, and omit the wells that have none.

    `titles` maps the plate's acquisition ids to their names. `requested` may be None only if every well has
    one acquisition.
    """
    use_ids = len({entry.acquisition for entries in wells.values() for entry in entries}) > 1
    groups_by_well = {well: _group_images(entries, use_ids) for well, entries in wells.items()}
    if requested is None and all(len(groups) == 1 for groups in groups_by_well.values()):
        return dict(wells)
    choices = {name: entries[0] for groups in groups_by_well.values() for name, entries in groups.items()}
    if requested not in choices:
        matches = [
            name for name, entry in choices.items() if titles.get(entry.acquisition or "") == requested
        ]
        if requested is None or len(matches) != 1:
            cause = f"has no acquisition {requested!r}" if requested else "has several acquisitions of a well"
            descriptions = {name: _describe_group(name, choices[name], titles) for name in sorted(choices)}
            error = (SettingError if requested else AmbiguousAcquisitionError)(
                f"{location} {cause}. Staining cycles and copies are not pooled as fields: choose one with "
                f"--set acquisition=NAME. The choices are: {'; '.join(descriptions.values())}."
            )
            if isinstance(error, AmbiguousAcquisitionError):
                error.choices = descriptions
            raise error
        requested = matches[0]
    return {well: groups[requested] for well, groups in groups_by_well.items() if requested in groups}


def _group_images(entries: Sequence[WellImage], use_ids: bool) -> dict[str, list[WellImage]]:
    """Group a well's images. A group's name is its acquisition id, or the path of its first image."""
    paths = {entry.name for entry in entries}
    groups: dict[str, list[WellImage]] = {}
    keys: dict[str, tuple[str | None, str]] = {}
    for entry in entries:
        match = _COPY_NAME.fullmatch(entry.name)
        suffix = match[2] if match and match[1] in paths else ""
        key = entry.acquisition, suffix
        name = next((n for n in groups if keys[n] == key and _is_same_cycle(groups[n][0], entry)), None)
        if name is None:
            name = entry.acquisition + suffix if use_ids and entry.acquisition else entry.name
            name = f"{name}/{entry.name}" if name in groups else name
            groups[name], keys[name] = [], key
        groups[name].append(entry)
    return groups


def _is_same_cycle(first: WellImage, second: WellImage) -> bool:
    if WELL_TABLE in first.tables and WELL_TABLE in second.tables:  # each image covers the entire well
        return False
    first_names, second_names = set(first.image.channels) - {""}, set(second.image.channels) - {""}
    return first_names <= second_names or second_names <= first_names


def _describe_group(name: str, first: WellImage, titles: Mapping[str, str]) -> str:
    details = [titles.get(first.acquisition or ""), ", ".join(filter(None, first.image.channels))]
    return f"{name} ({': '.join(filter(None, details))})" if any(details) else name
