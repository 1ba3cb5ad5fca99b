"""A segmenter finds a frame's objects. A cell has the same id in every compartment."""

from collections.abc import Mapping, Sequence
from typing import override

import numpy as np

import platewise


class ExampleSegmenter(platewise.Segmenter):
    """Segments nuclei as the regions of the nuclear stain that are brighter than the background."""

    name = "example"

    contrast: float = 3.0
    """The multiple of the background that a nucleus must exceed."""

    @override
    def verify(self, layout: platewise.Layout) -> None:
        layout.require_nuclear()

    @override
    def compartments(self, layout: platewise.Layout) -> Sequence[str]:
        return ["Nuclei"]

    @override
    def segment(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        from scipy import ndimage

        smooth = ndimage.gaussian_filter(frame.images[frame.layout.require_nuclear()], 2)
        labels, _ = ndimage.label(smooth > self.contrast * np.percentile(smooth, 20))
        return {"Nuclei": labels}


@platewise.hookimpl
def platewise_segmenters() -> list[type[platewise.Segmenter]]:
    return [ExampleSegmenter]
