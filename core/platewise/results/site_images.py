"""The return value of `PlateResults.images`: arrays by channel, with a reference to their run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, override

import numpy as np

if TYPE_CHECKING:
    from ..plates import Site
    from .reader import PlateResults


@dataclass(frozen=True, eq=False)
class ImageSource:
    """The run and the frame that a set of images was read from."""

    results: PlateResults
    site: Site
    time_index: int
    stored_labels: tuple[str, ...]
    """The names of the input plate's label images."""
    images: Mapping[str, np.ndarray]
    """The images as they were read, including any that the caller has since removed or replaced."""


class SiteImages(dict[str, np.ndarray]):
    """Images in camera counts by channel. `copy` and ``|`` preserve `source`, but ``dict`` drops it."""

    def __init__(self, images: Mapping[str, np.ndarray], source: ImageSource) -> None:
        super().__init__(images)
        self.source = source

    @override
    def copy(self) -> SiteImages:
        return SiteImages(self, self.source)

    @override
    def __or__(self, other: Any) -> Any:
        return SiteImages({**self, **other}, self.source)
