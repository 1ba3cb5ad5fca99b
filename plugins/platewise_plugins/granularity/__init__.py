"""The granular spectrum, as in CellProfiler's MeasureGranularity."""

from collections.abc import Mapping, Sequence
from typing import override

import numpy as np
from pydantic import Field

import platewise


class Granularity(platewise.Featurizer):
    """Measures the percentage of each object's intensity that lies in granules of each size."""

    name = "granularity"

    channels: tuple[str, ...] | None = None
    """The channels to measure. The default is all except transmitted light."""
    compartments: tuple[str, ...] | None = None
    """The compartments to measure. The default is all."""
    subsample: float = Field(0.5, ge=0.01, le=1)
    """The scale factor by which the image is downsampled before it is measured."""
    background_subsample: float = Field(0.5, ge=0.01, le=1)
    """The scale factor by which the downsampled image is downsampled again to estimate its background."""
    radius: int = Field(10, ge=1, le=200)
    """The radius of the disk for the background opening, in pixels of the twice downsampled image."""
    length: int = Field(16, ge=1, le=100)
    """The number of granule sizes."""

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        names = [
            f"Granularity_{size}_{channel}"
            for channel in layout.select_channels(self.channels)
            for size in range(1, self.length + 1)
        ]
        return dict.fromkeys(layout.select_compartments(self.compartments), names)

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        from .background import subtract_background
        from .reconstruction import compute_reconstructions
        from .resampling import Resampler
        from .spectrum import compute_footprints, compute_spectra

        resampler = Resampler.from_extent(frame.shape, self.subsample)
        background_resampler = Resampler.from_extent(resampler.extent, self.background_subsample)
        channels = frame.layout.select_channels(self.channels)
        objects = {name: frame.objects(name) for name in frame.layout.select_compartments(self.compartments)}
        weights = {name: compute_footprints(compartment, resampler) for name, compartment in objects.items()}
        features = {
            name: np.empty((len(compartment), len(channels) * self.length))
            for name, compartment in objects.items()
        }
        for i, channel in enumerate(channels):
            foreground = subtract_background(
                resampler.downsample_image(frame.images[channel]), background_resampler, self.radius
            )
            reconstructed = compute_reconstructions(foreground, self.length)
            for name, compartment in objects.items():
                features[name][:, i * self.length : (i + 1) * self.length] = compute_spectra(
                    reconstructed, weights[name], frame.intensities(name, channel), compartment.offsets
                )[:, : self.length]
        return features


@platewise.hookimpl
def platewise_featurizers() -> Sequence[type[platewise.Featurizer]]:
    return [Granularity]
