"""What one image file contains, according to its own metadata."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MICROMETERS_PER_UNIT = {
    "µm": 1.0, "μm": 1.0, "um": 1.0, "\\u00B5m": 1.0, "micron": 1.0, "microns": 1.0,
    "nm": 1e-3, "Å": 1e-4, "mm": 1e3, "cm": 1e4, "m": 1e6,
}  # fmt: skip


class FileImage(NamedTuple):
    """One 2-D image in a file."""

    axes: Mapping[str, int]
    """The index along ``channel``, ``sample``, ``z`` and ``time``. Any other key is an unnamed axis."""
    page: int = 0
    sample: int | None = None
    series: int = 0
    """The index of the field in the file."""
    frame: int = 0
    """The index of the page in its series, as Bio-Formats counts it."""
    channel_name: str = ""
    well: str | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class FileLayout:
    """The images in a file, and their calibration. A value that the file does not state is None."""

    images: Sequence[FileImage]
    pixel_size: tuple[float, float] | None = None
    """The width and height of a pixel in micrometers."""
    z_step: float | None = None
    bit_depth: int | None = None
    is_color: bool = False
    """Whether the samples of a pixel are interleaved, as in a picture."""
