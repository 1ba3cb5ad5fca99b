"""What an import stores in the ``platewise`` attributes. The keys are part of the stored format."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from .plan import FrameStarts


class PlateOrigin(TypedDict, total=False):
    """What identifies the acquisition of a plate. All values are strings. See `Plate.origin`."""

    source: str
    """The current path of the microscope's directory."""
    fingerprint: str
    """A hash of the first images that were imported. It changes only if the plate is replaced."""
    barcode: str
    """The key of the plate in a barcode table. It is absent if the plate has only a default name."""
    acquisition: str
    """The vendor's unique id of the acquisition."""
    time: str
    """The start of the acquisition, in ISO 8601 and UTC."""
    number: str
    """The number of the acquisition."""


class SourceRecord(TypedDict):
    """How a plate was imported. Until 0.2.0, this was the plate's ``origin``."""

    source: str
    """The path of the source at the first import. The paths in each `SiteRecord` are based on it."""
    importer: str
    settings: dict[str, Any]
    barcode: str | None
    """The microscope's barcode or name of the plate."""


class ImportOptions(TypedDict, total=False):
    """The arguments of `import_plate` that later imports reuse."""

    channels: list[str]
    pixel_size: float
    bit_depth: int
    id: str


class PlateRecord(TypedDict, total=False):
    """The record of an imported plate. It is empty before the first import."""

    id: str | None
    origin: PlateOrigin
    imported: SourceRecord
    fields: list[int]
    """The site numbers, in the order of their paths."""
    wells: list[str]
    calibration: list[Mapping[str, Any]]
    """The result of `Importer.read_calibration`, if there was any at the first import."""
    given: ImportOptions
    """Not recorded by 0.1.0."""
    frames: FrameStarts
    """Not recorded by 0.1.0."""
    samples: dict[str, str]
    """The well of each sample, if the images have no wells."""
    timing: list[float]
    """Without a barcode: the Unix time of the last well's files, and the median interval between wells."""


class SiteRecord(TypedDict, total=False):
    """The record of an imported site. It is written last, so it is empty for an unfinished site.

    0.1.0 did not record `files`, `channels`, `frame` and `time_values`.
    """

    shape: Sequence[int]
    planes: int
    """The number of planes that were copied from files."""
    missing: Sequence[Sequence[int]]
    """The time, channel and z indices of each plane that is not stored."""
    unreadable: list[str]
    """The error message for each file that could not be imported."""
    source: str | None
    """A hash of the source files' paths, sizes and modification times. None forces another attempt."""
    chunks: str
    """A hash of the sizes and modification times of the full-resolution chunks."""
    files: tuple[str, list[str]]
    """The common prefix of the source paths, and the remainder of each."""
    channels: list[str]
    """The microscope's channel names."""
    frame: str
    """A hash of the layout that all time points share."""
    time_values: list[float]
    described: str | None
    """A hash of the names, sizes and times in the image's metadata."""
    frame_times: list[float | None]
