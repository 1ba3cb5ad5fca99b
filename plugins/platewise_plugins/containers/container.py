"""The content of one container file, before its positions are assigned to wells and sites."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from platewise import InputError
from platewise.plates import Plane, Scan

MAX_PLANES = 2**23
"""The limit for one file. A 1,536-well plate with 9 sites, 5 channels and 20 z planes has 1.4 million."""
PIXEL_SIZE_TOLERANCE = 0.01
"""The relative difference between two pixel sizes that counts as rounding."""


@dataclass(frozen=True)
class Position:
    """One field of view: a stage position, a scene or a tile."""

    name: str
    planes: Sequence[Plane]
    """Their `Plane.well` and `Plane.site` are placeholders."""
    well: str | None = None
    """The well, if the file's plate metadata states it."""


@dataclass(frozen=True)
class Container:
    """The positions of one file, in acquisition order."""

    path: Path
    positions: Sequence[Position]
    metadata: Scan
    """Its `Scan.planes` is empty."""
    number: int | None = None
    """The number of this file within its well, from 1, if the metadata states it."""


def build_channel_keys(names: Sequence[str]) -> list[str]:
    """Return a distinct key for each channel. It is the name, since files may order channels differently."""
    return [
        f"{name}_{number}" if name and names.count(name) > 1 else name or f"Channel{number}"
        for number, name in enumerate(names, 1)
    ]


def parse_length(value: str | float | None, scale: float = 1) -> float | None:
    """Return the magnitude of `value` times `scale`, or None if it is absent, zero or not finite."""
    length = abs(float(value or 0)) * scale
    return float(f"{length:.9g}") if 0 < length < math.inf else None


def validate_axes(path: Path, unknown_axes: Sequence[str], plane_count: int) -> None:
    """Raise `InputError` if a file has `unknown_axes`, or if `plane_count` exceeds `MAX_PLANES`."""
    if unknown_axes:
        raise InputError(
            f"{path} has the dimension {unknown_axes[0]}, which is not position, time, channel or z. Save a "
            "processed copy or a subset without that dimension, and import it."
        )
    if plane_count > MAX_PLANES:
        raise InputError(
            f"{path} declares {plane_count:,} planes, over the limit of {MAX_PLANES:,}. Split the file, or "
            "restore it if it is damaged."
        )
