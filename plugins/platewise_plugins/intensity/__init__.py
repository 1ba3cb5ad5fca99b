"""Intensity and location features, as in CellProfiler's MeasureObjectIntensity."""

from collections.abc import Mapping, Sequence
from typing import override

import numpy as np

import platewise

CHANNEL_FEATURES = (
    "Intensity_MinIntensity", "Intensity_LowerQuartileIntensity", "Intensity_MedianIntensity",
    "Intensity_UpperQuartileIntensity", "Intensity_MaxIntensity", "Intensity_MADIntensity",
    "Intensity_IntegratedIntensity", "Intensity_MeanIntensity", "Intensity_StdIntensity",
    "Intensity_IntegratedIntensityEdge", "Intensity_MeanIntensityEdge", "Intensity_StdIntensityEdge",
    "Intensity_MinIntensityEdge", "Intensity_MaxIntensityEdge", "Intensity_MassDisplacement",
    "Location_CenterMassIntensity_X", "Location_CenterMassIntensity_Y", "Location_CenterMassIntensity_Z",
    "Location_MaxIntensity_X", "Location_MaxIntensity_Y", "Location_MaxIntensity_Z",
)  # fmt: skip


class Intensity(platewise.Featurizer):
    """Measures intensity statistics of each object and of its edge, and the location of its intensity."""

    name = "intensity"

    channels: tuple[str, ...] | None = None
    """The channels to measure. The default is all except transmitted light."""
    compartments: tuple[str, ...] | None = None
    """The compartments to measure. The default is all."""

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        channels = layout.select_channels(self.channels)
        names = ["Location_Center_X", "Location_Center_Y"]
        names += [f"{feature}_{channel}" for channel in channels for feature in CHANNEL_FEATURES]
        return dict.fromkeys(layout.select_compartments(self.compartments), names)

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        from .features import measure_intensity

        channels = frame.layout.select_channels(self.channels)
        return {
            name: measure_intensity(
                frame.objects(name), [frame.intensities(name, channel) for channel in channels]
            )
            for name in frame.layout.select_compartments(self.compartments)
        }


@platewise.hookimpl
def platewise_featurizers() -> list[type[platewise.Featurizer]]:
    return [Intensity]
