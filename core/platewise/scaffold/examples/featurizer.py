"""A featurizer measures objects. Import numba or torch inside `measure`, to keep listing steps fast."""

from collections.abc import Mapping, Sequence
from typing import override

import numpy as np

import platewise


class ExampleFeaturizer(platewise.Featurizer):
    """The fraction of each object's pixels that are much brighter than its mean."""

    name = "example"
    version = 1  # increment it whenever the same input would give different values

    factor: float = 1.5
    """The multiple of the object's mean that a pixel must exceed."""
    channels: tuple[str, ...] | None = None
    """The channels to measure; by default all but transmitted light."""

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        names = [f"Example_BrightShare_{channel}" for channel in layout.select_channels(self.channels)]
        return dict.fromkeys(layout.compartments, names)

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        channels = frame.layout.select_channels(self.channels)
        measured = {}
        for compartment in frame.layout.compartments:
            objects = frame.objects(compartment)
            values = measured[compartment] = np.empty((len(objects), len(channels)))
            for column, channel in enumerate(channels):
                intensities = frame.intensities(compartment, channel)
                for row in range(len(objects)):
                    pixels = intensities[objects.offsets[row] : objects.offsets[row + 1]]
                    values[row, column] = np.mean(pixels > self.factor * pixels.mean())
        return measured


@platewise.hookimpl
def platewise_featurizers() -> list[type[platewise.Featurizer]]:
    return [ExampleFeaturizer]
