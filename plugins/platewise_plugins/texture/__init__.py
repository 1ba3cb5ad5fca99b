"""Haralick's texture features, as in CellProfiler's MeasureTexture."""

from collections.abc import Mapping, Sequence
from typing import Annotated, override

import numpy as np
from pydantic import Field

import platewise

from .definitions import FEATURES


class Texture(platewise.Featurizer):
    """Measures Haralick's 13 gray-level co-occurrence features, in four directions at each scale."""

    name = "texture"

    channels: tuple[str, ...] | None = None
    """The channels to measure. The default is all except transmitted light."""
    compartments: tuple[str, ...] | None = None
    """The compartments to measure. The default is all."""
    scales: tuple[Annotated[int, Field(ge=1, le=10_000)], ...] = Field((3, 5, 10), min_length=1)
    """The offsets between the two pixels of a pair, in pixels."""
    levels: int = Field(256, ge=2, le=256)
    """The number of gray levels into which the camera's range is quantized."""

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        names = [
            f"Texture_{feature}_{channel}_{scale}_{direction:02}_{self.levels}"
            for channel in layout.select_channels(self.channels)
            for scale in self.scales
            for direction in range(4)
            for feature in FEATURES
        ]
        return dict.fromkeys(layout.select_compartments(self.compartments), names)

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        from .cooccurrence import measure_textures

        channels = frame.layout.select_channels(self.channels)
        compartments = frame.layout.select_compartments(self.compartments)
        return measure_textures(frame, compartments, channels, self.scales, self.levels)


@platewise.hookimpl
def platewise_featurizers() -> Sequence[type[platewise.Featurizer]]:
    return [Texture]
