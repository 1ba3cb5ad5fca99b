"""Base classes of the segmenters that fit a typical object size.

The algorithms are imported inside the methods, so that listing the plugins does not import numba.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, override

import numpy as np
from pydantic import Field

from platewise import Fit, Frame, Layout, Segmenter

from ..compartments import derive_cytoplasm
from ..shared_fits import is_size_compatible

type Arrays = Mapping[str, np.ndarray]

DEBRIS_LEVEL_FRACTION = 0.025
"""An object below this fraction of the fitted intensity level is debris, even if its site has no other."""
_NOISE_TEST_RANGE_FRACTION = 0.2
"""A site whose intensity range is below this fraction of the fitted level is tested for being pure noise."""
_MAX_UNSTAINED_FRACTION, _MAX_UNSTAINED_COUNT = 0.12, 20
"""If the unstained cells exceed both limits, the body stains are reporters, which vary with the treatment."""
_UNSTAINED_FRACTION_MARGIN = 0.05
"""Within this distance of the limit, sampling decides how cells are grown, so either shared fit is valid."""
_MAX_LEVEL_RATIO = 4
"""Subsets of one plate differ in level by up to 2.2 times, and nuclei are lost from about 8 times."""


@dataclass(frozen=True)
class _CellGrowthFit(Fit):
    """A new fit with the statistic that selected how cells are grown. The statistic is not stored."""

    unstained_fraction: float = 0


class SizedSegmenter(Segmenter):
    """A segmenter that fits the typical diameter and intensity of its objects once per output directory.

    `survey` must return the (2, objects) array of diameters and levels under the key ``"objects"``. The fit
    has the one-element arrays ``"diameter"`` and ``"level"``, or no array if the sample has no object.
    """

    fit_scope = "output"
    fitted_compartment: ClassVar[str]
    """The compartment whose size is fitted."""

    diameter: float | None = Field(None, ge=4, le=1000)
    """The equivalent diameter of a typical object, in pixels. By default it is estimated from the images."""

    @override
    def verify(self, layout: Layout) -> None:
        self.get_primary_channel(layout)

    @override
    def fit(self, surveys: Sequence[Arrays], layout: Layout) -> Fit:
        from ..filters import compute_self_weighted_median

        diameters, levels = np.hstack([np.empty((2, 0)), *(survey["objects"] for survey in surveys)])
        if len(diameters) == 0:
            summary = (
                f"The sample has no {self.fitted_compartment.lower()}, so their size is estimated per site."
            )
            return Fit(summary=summary, conclusive=False)
        diameter = self.diameter or round(compute_self_weighted_median(diameters), 1)
        source = "as set" if self.diameter else f"estimated from {len(diameters):,} objects"
        arrays = {"diameter": np.array([diameter]), "level": np.array([np.median(levels)])}
        return Fit(arrays, f"{self.fitted_compartment} are {diameter:g} pixels across, {source}.")

    @override
    def is_fit_compatible(self, shared: Fit, plate_fit: Fit) -> bool:
        if not shared.arrays:  # a subclass has nothing to fit with some settings
            return True
        level_ratio: float = plate_fit.arrays["level"].item() / shared.arrays["level"].item()
        return 1 / _MAX_LEVEL_RATIO <= level_ratio <= _MAX_LEVEL_RATIO and is_size_compatible(
            shared.arrays["diameter"].item(), plate_fit.arrays["diameter"].item()
        )

    @override
    def segment(self, frame: Frame, fit: Fit) -> Arrays:
        from ..filters import despeckle_image
        from .background import is_noise

        fit_arrays = fit.arrays or self.fit([self.survey(frame)], frame.layout).arrays
        if fit_arrays:
            image, level = frame.images[self.get_primary_channel(frame.layout)], fit_arrays["level"].item()
            if np.ptp(image[::3, ::3]) > _NOISE_TEST_RANGE_FRACTION * level or not is_noise(
                despeckle_image(image)
            ):
                return self.label_compartments(frame, image, fit_arrays)
        return {name: np.zeros(frame.shape, np.int32) for name in self.compartments(frame.layout)}

    @abstractmethod
    def get_primary_channel(self, layout: Layout) -> str:
        """Return the channel in which objects are detected, or raise `SettingError` if there is none."""

    @abstractmethod
    def label_compartments(self, frame: Frame, image: np.ndarray, fit_arrays: Arrays) -> Arrays:
        """Return the label images of a frame whose primary channel, `image`, is not pure noise."""


class NucleusSegmenter(SizedSegmenter):
    """A segmenter that detects nuclei and grows cells from them. Subclasses implement `detect_nuclei`."""

    fitted_compartment = "Nuclei"

    cells: Literal["auto", "stain", "band"] = "auto"
    """Whether cells follow the body stains or are bands around the nuclei. With auto they follow the stains,
    unless many cells are unstained, as with a fluorescent reporter."""

    @override
    def compartments(self, layout: Layout) -> Sequence[str]:
        return ("Nuclei", "Cells", "Cytoplasm")

    @override
    def survey(self, frame: Frame) -> Arrays:
        from .cells import find_unstained_cells
        from .size import segment_nuclei_coarsely

        image = frame.images[self.get_primary_channel(frame.layout)]
        coarse = segment_nuclei_coarsely(image, 1 / frame.camera_max, self.diameter)
        body_levels = np.array([coarse.measure_levels(frame.images[name]) for name in frame.layout.body])
        return {"objects": coarse.measure_objects(image), "unstained": find_unstained_cells(body_levels)}

    @override
    def fit(self, surveys: Sequence[Arrays], layout: Layout) -> Fit:
        fit = super().fit(surveys, layout)
        if self.cells != "auto" or not fit.arrays:
            return fit
        is_unstained = np.concatenate([survey["unstained"] for survey in surveys])
        fraction = float(is_unstained.sum() / max(len(is_unstained), 1))
        if is_unstained.sum() <= max(_MAX_UNSTAINED_FRACTION * len(is_unstained), _MAX_UNSTAINED_COUNT):
            return _CellGrowthFit(fit.arrays, fit.summary, unstained_fraction=fraction)
        summary = (
            f"{fit.summary} Cells are bands around the nuclei, because {fraction:.0%} of them are "
            f"unstained in {', '.join(layout.body)}. To follow the stain, use --set {self.name}.cells=stain."
        )
        return _CellGrowthFit({**fit.arrays, "bands": np.array([True])}, summary, unstained_fraction=fraction)

    @override
    def is_fit_compatible(self, shared: Fit, plate_fit: Fit) -> bool:
        is_growth_valid = ("bands" in shared.arrays) == ("bands" in plate_fit.arrays)
        if isinstance(plate_fit, _CellGrowthFit):
            excess = plate_fit.unstained_fraction - _MAX_UNSTAINED_FRACTION
            is_growth_valid |= (-excess if "bands" in shared.arrays else excess) < _UNSTAINED_FRACTION_MARGIN
        return is_growth_valid and super().is_fit_compatible(shared, plate_fit)

    @override
    def label_compartments(self, frame: Frame, image: np.ndarray, fit_arrays: Arrays) -> Arrays:
        return self.derive_compartments(frame, self.detect_nuclei(frame, image, fit_arrays), fit_arrays)

    @abstractmethod
    def detect_nuclei(self, frame: Frame, image: np.ndarray, fit_arrays: Arrays) -> np.ndarray:
        """Return the int32 label image of the nuclei in `image`, the frame's primary channel."""

    def derive_compartments(self, frame: Frame, nuclei: np.ndarray, fit_arrays: Arrays) -> Arrays:
        """Return the label images of `nuclei`, of the cells grown from them, and of the cytoplasm."""
        from .cells import grow_cells

        stains = () if self.cells == "band" or "bands" in fit_arrays else frame.layout.body
        cells = grow_cells(nuclei, [frame.images[name] for name in stains], fit_arrays["diameter"].item())
        return {"Nuclei": nuclei, "Cells": cells, "Cytoplasm": derive_cytoplasm(cells, nuclei)}
