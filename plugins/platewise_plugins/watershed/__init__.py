"""The default segmenter, which grows cells from their nuclei, and one for cells without a nuclear stain."""

from collections.abc import Sequence
from typing import override

import numpy as np

import platewise
from platewise import Frame, Layout, SettingError

from .._shared.segmentation.base import DEBRIS_LEVEL_FRACTION, Arrays, NucleusSegmenter, SizedSegmenter


class Watershed(NucleusSegmenter):
    """Nuclei, cells and cytoplasm from a nuclear stain and any cell-body stains."""

    name = "watershed"

    @override
    def get_primary_channel(self, layout: Layout) -> str:
        try:
            return layout.require_nuclear()
        except SettingError as error:
            raise SettingError(
                f"{error} To segment without a nuclear stain, use --set segmenter={Bodies.name}."
            ) from None

    @override
    def detect_nuclei(self, frame: Frame, image: np.ndarray, fit_arrays: Arrays) -> np.ndarray:
        from .._shared.segmentation.nuclei import segment_nuclei

        min_level = DEBRIS_LEVEL_FRACTION * fit_arrays["level"].item()
        return segment_nuclei(image, fit_arrays["diameter"].item(), 1 / frame.camera_max, min_level)


class Bodies(SizedSegmenter):
    """Cells without nuclei, from one fluorescent channel that fills the cytoplasm."""

    name = "bodies"
    fitted_compartment = "Cells"

    channel: str | None = None
    """The channel to segment. By default it is the plate's only cell-body stain."""

    @override
    def compartments(self, layout: Layout) -> Sequence[str]:
        return ("Cells",)

    @override
    def survey(self, frame: Frame) -> Arrays:
        from .._shared.segmentation.size import segment_coarsely
        from .bodies import segment_bodies

        image = frame.images[self.get_primary_channel(frame.layout)]
        coarse = segment_coarsely(
            image, 1 / frame.camera_max, self.diameter, segment_bodies, binned_diameter=16
        )
        return {"objects": coarse.measure_objects(image)}

    @override
    def get_primary_channel(self, layout: Layout) -> str:
        names = layout.select_channels([self.channel]) if self.channel else layout.body or layout.stains
        if len(names) != 1:
            raise SettingError(
                f"The segmenter {self.name} needs exactly one cell-body stain, but the plate has "
                f"{len(names)}. Select one of {', '.join(layout.channels)} with "
                f"--set {self.name}.channel=NAME."
            )
        return names[0]

    @override
    def label_compartments(self, frame: Frame, image: np.ndarray, fit_arrays: Arrays) -> Arrays:
        from .bodies import segment_bodies

        diameter = fit_arrays["diameter"].item()
        min_level = DEBRIS_LEVEL_FRACTION * fit_arrays["level"].item()
        return {"Cells": segment_bodies(image, diameter, 1 / frame.camera_max, min_level)}


@platewise.hookimpl
def platewise_segmenters() -> Sequence[type[platewise.Segmenter]]:
    return [Watershed, Bodies]
