"""Radial intensity distribution, as in CellProfiler's MeasureObjectIntensityDistribution."""

from collections.abc import Mapping, Sequence
from typing import Literal, override

import numpy as np
from pydantic import Field

import platewise

from .._shared.geometry.zernike import list_zernike_orders

RING_FEATURES = ("FracAtD", "MeanFrac", "RadialCV")
ZERNIKE_FEATURES = {
    "none": (),
    "magnitudes": ("ZernikeMagnitude",),
    "magnitudes-and-phases": ("ZernikeMagnitude", "ZernikePhase"),
}


class Radial(platewise.Featurizer):
    """Measures the distribution of each object's intensity over concentric rings."""

    name = "radial"

    channels: tuple[str, ...] | None = None
    """The channels to measure. The default is all except transmitted light."""
    compartments: tuple[str, ...] | None = None
    """The compartments to measure. The default is all."""
    bins: int = Field(4, ge=2, le=100)
    """The number of rings."""
    scaled: bool = True
    """Whether rings scale with each object. If false, they divide maximum_radius, plus an overflow ring."""
    maximum_radius: int = Field(100, ge=1)
    """The outer radius of the last ring in pixels, if scaled is false."""
    zernike: Literal["none", "magnitudes", "magnitudes-and-phases"] = "none"
    """Which components of the intensity's Zernike moments to measure."""
    zernike_degree: int = Field(9, ge=1, le=20)
    """The maximum degree of the Zernike moments."""

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        rings = [f"{ring + 1}of{self.bins}" for ring in range(self.bins)] + ["Overflow"] * (not self.scaled)
        orders = [f"{n}_{m}" for n, m in list_zernike_orders(self.zernike_degree)]
        names = [
            f"RadialDistribution_{feature}_{channel}_{suffix}"
            for features, suffixes in ((RING_FEATURES, rings), (ZERNIKE_FEATURES[self.zernike], orders))
            for channel in layout.select_channels(self.channels)
            for feature in features
            for suffix in suffixes
        ]
        return dict.fromkeys(layout.select_compartments(self.compartments), names)

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        from .features import measure_rings, measure_zernike_moments

        features = {}
        for name in frame.layout.select_compartments(self.compartments):
            objects = frame.objects(name)
            channels = [
                frame.intensities(name, channel) for channel in frame.layout.select_channels(self.channels)
            ]
            radius = None if self.scaled else self.maximum_radius
            columns = measure_rings(objects, channels, bins=self.bins, radius=radius)
            if self.zernike != "none":
                phases = self.zernike != "magnitudes"
                columns += measure_zernike_moments(
                    objects, channels, degree=self.zernike_degree, phases=phases
                )
            features[name] = np.hstack([np.empty((len(objects), 0)), *columns])
        return features


@platewise.hookimpl
def platewise_featurizers() -> list[type[platewise.Featurizer]]:
    return [Radial]
