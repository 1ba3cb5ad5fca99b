"""The base class of importer plugins, which recognize a microscope directory and list its planes."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...recipes.recipe import Recipe, RecipeSource, load_recipe
from ...steps import Step
from .decoding import read_pages
from .pseudocolor import extract_stain


class Plane(NamedTuple):
    """One 2-D image that was acquired, or should have been."""

    well: str
    """The standard name of the well, such as ``A01``."""
    site: int
    """The site's number within the well."""
    channel: str
    """Any key. Channels are stored in the order of `Scan.channels`, or otherwise in natural key order."""
    path: str | None
    """The image file. If it is None or does not exist, the image is recorded as missing."""
    z: float = 0
    """The position along z. Only the order of the values matters."""
    time: float = 0
    """The time point. Only the order matters, but a value must not change if others are added or removed."""
    page: int | None = None
    """The index of the image in the file, or None if the file should contain only one."""
    sample: int | None = None
    """The index of the component, if the image has several samples per pixel. If None, an RGB image must show
    one stain."""
    seconds: float | None = None
    """The acquisition time in seconds, from any origin."""
    barcode: str | None = None
    """The barcode of the plate."""


@dataclass(frozen=True)
class Scan:
    """The content of a microscope directory. A value that its metadata does not state is None."""

    planes: Sequence[Plane]
    """All planes, in any order."""
    channels: Mapping[str, str] = field(default_factory=dict)
    """The channel name for each `Plane.channel` key."""
    pixel_size: float | None = None
    """The pixel width in micrometers."""
    z_step: float | None = None
    """The distance between z planes in micrometers."""
    bit_depth: int | None = None
    """The camera's bit depth."""
    acquisition_id: str | None = None
    """The vendor's unique id of the acquisition. A plate is never updated from another acquisition."""
    acquisition_number: int | None = None
    """A number that is higher for a later acquisition of the same barcode."""
    start_time: float | None = None
    """The Unix time at which the acquisition started."""
    plate_id: str | None = None
    """The plate's id, if `Plane.barcode` is only a name that other acquisitions may have too."""
    pixel_height: float | None = None
    """The pixel height in micrometers. The import is refused if it differs from `pixel_size`."""
    lists_all_planes: bool = False
    """Whether `planes` comes from an index of the acquisition, so that a shorter z-stack is complete.
    Otherwise a site that ends before the plate's last z plane is missing images, unless it is one file."""
    convention: str | None = None
    """The name of the naming convention that the files follow, for `inspect`."""
    samples: Mapping[str, str] = field(default_factory=dict)
    """The well that is assigned to each sample name, for images that have no wells."""


class Importer(Step):
    """A reader for one kind of microscope directory. `import_plate` writes the plate."""

    kind = "importer"
    priority: ClassVar[int] = 0
    """If several importers recognize a directory, the one with the highest priority is used."""

    @abstractmethod
    def recognises(self, source: Path) -> bool:
        """Return whether this importer can read a path. It is called for every input, so it must be fast.

        Parameters
        ----------
        source
            An existing path.

        Returns
        -------
        bool
            True for exactly one plate in this importer's format, and False for a directory of such plates.
        """

    @abstractmethod
    def scan(self, source: Path) -> Scan:
        """List the planes without reading pixels.

        Parameters
        ----------
        source
            A path that `recognises` accepts.

        Returns
        -------
        Scan
            The planes, and the metadata that the microscope recorded.
        """

    def read_calibration(self, source: Path, channels: Sequence[str]) -> Sequence[Mapping[str, Any]]:
        """Read the corrections that the microscope recorded but did not apply. The default is none.

        Parameters
        ----------
        source
            A path that `recognises` accepts.
        channels
            The `Plane.channel` keys of the plate.

        Returns
        -------
        Sequence[Mapping[str, Any]]
            JSON values for each of `channels`, which correctors receive as ``Layout.calibration``. The
            value of ``description`` is shown by `inspect`.
        """
        return []

    def read(self, path: str, planes: Sequence[Plane]) -> Iterator[np.ndarray]:
        """Read planes from one file. Several threads call this concurrently.

        The default reads the formats of `list_image_files`.

        Parameters
        ----------
        path
            The image file.
        planes
            The planes to read, all of which have this `path`.

        Yields
        ------
        np.ndarray
            A 2-D array for each plane, in order. After an exception, the rest are recorded as missing.
        """
        for plane, pixels in zip(planes, read_pages(path, [plane.page for plane in planes]), strict=True):
            if pixels.ndim == 2:
                if plane.sample is not None:
                    raise ValueError("it is a grayscale image, but the other files have color components")
                yield pixels
            else:
                yield extract_stain(pixels, path) if plane.sample is None else pixels[..., plane.sample]


def find_importer(source: str | Path, recipe: RecipeSource = None) -> Importer | None:
    """Find the importer for a microscope directory, without decoding any image.

    Parameters
    ----------
    source
        The path to examine.
    recipe
        The recipe that supplies the plugins and the importers' settings. If None, use the default recipe.

    Returns
    -------
    Importer | None
        The importer with the highest priority that recognizes `source`, or None if there is none.
    """
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    classes = sorted(recipe.registry.get_step_classes("importer").values(), key=lambda cls: -cls.priority)
    importers = (recipe.step("importer", cls.name) for cls in classes)
    return next((i for i in importers if Path(source).exists() and i.recognises(Path(source))), None)
