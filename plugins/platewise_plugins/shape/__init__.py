"""Size and shape features, as in CellProfiler's MeasureObjectSizeShape."""

from collections.abc import Mapping, Sequence
from typing import override

import numpy as np

import platewise

from .definitions import ADVANCED_FEATURES, BASIC_FEATURES, ZERNIKE_FEATURES


class Shape(platewise.Featurizer):
    """Measures the size, outline, convexity and Zernike moments of each object."""

    name = "shape"

    compartments: tuple[str, ...] | None = None
    """The compartments to measure. The default is all."""
    zernike: bool = True
    """Whether to measure the 30 Zernike magnitudes up to degree 9."""
    advanced: bool = False
    """Whether to measure the spatial, central, normalized and Hu moments, and the inertia tensor."""

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        features = BASIC_FEATURES + ZERNIKE_FEATURES * self.zernike + ADVANCED_FEATURES * self.advanced
        names = ["Number_Object_Number", *(f"AreaShape_{feature}" for feature in features)]
        return dict.fromkeys(layout.select_compartments(self.compartments), names)

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        from .features import measure_shape

        return {
            name: measure_shape(frame.objects(name), zernike=self.zernike, advanced=self.advanced)
            for name in frame.layout.select_compartments(self.compartments)
        }


@platewise.hookimpl
def platewise_featurizers() -> list[type[platewise.Featurizer]]:
    return [Shape]
