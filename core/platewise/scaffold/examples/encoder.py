"""An encoder is a featurizer that runs after the others. Most apply a model; see `platewise.models`."""

from collections.abc import Mapping, Sequence
from typing import override

import numpy as np

import platewise


class ExampleEncoder(platewise.Encoder):
    """Encodes each object as a fixed random projection of its thumbnail."""

    name = "example"

    dimensions: int = 8
    """The length of the embedding."""
    thumbnail_size: int = 8
    """The side of the thumbnail, in pixels."""

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        return {layout.compartments[0]: [f"Example_{index}" for index in range(self.dimensions)]}

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        compartment, stains = frame.layout.compartments[0], frame.layout.stains
        objects = frame.objects(compartment)
        weights = np.random.default_rng(0).normal(
            size=(len(stains) * self.thumbnail_size**2, self.dimensions)
        )
        embeddings = np.empty((len(objects), self.dimensions))
        for row in range(len(objects)):
            box, mask = objects.crop(row)
            grid = np.ix_(
                *(np.arange(self.thumbnail_size) * length // self.thumbnail_size for length in mask.shape)
            )
            embeddings[row] = np.ravel([(frame.images[name][box] * mask)[grid] for name in stains]) @ weights
        return {compartment: embeddings}


@platewise.hookimpl
def platewise_encoders() -> list[type[platewise.Encoder]]:
    return [ExampleEncoder]
