"""The corrector ``virtual-stain``, which adds generated stains to a brightfield plate."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, override

import numpy as np

import platewise
from platewise import Fit, Frame, Layout
from platewise.models import ModelStep, SavedModel, load_weights

from .settings import NAME, GenerationSettings

if TYPE_CHECKING:
    from .generator import StainGenerator
    from .network import FlowNetwork
    from .reference import ReferenceField


class VirtualStains(ModelStep, GenerationSettings, platewise.Corrector):
    """Adds stains that a virtual-stain model generates from brightfield, with names such as VirtualDNA."""

    name = NAME
    generates = True

    @classmethod
    @override
    def build_network(cls, saved: SavedModel) -> FlowNetwork:
        from .metadata import ModelMetadata
        from .network import FlowNetwork

        metadata = ModelMetadata.from_trained(saved.trained)
        return load_weights(FlowNetwork(metadata.architecture, len(metadata.stains)), saved.trained.arrays)

    @property
    def stains(self) -> tuple[str, ...]:
        """The names of the real stains that the model was trained on."""
        return tuple(self.saved.trained.preprocessing["stains"])

    @override
    def added_channels(self, layout: Layout) -> Sequence[str]:
        return [f"Virtual{name[:1].upper()}{name[1:]}" for name in self.stains]

    @override
    def verify(self, layout: Layout) -> None:
        platewise.require_extra("diffusers", "deep", NAME)
        super().verify(layout)
        if self.reference_well and not self.reference:
            raise platewise.SettingError(
                f"reference_well={self.reference_well} requires a reference plate. Set reference=PLATE."
            )
        self._load_reference()

    @override
    def identity(self) -> dict[str, Any]:
        # The reference is identified by its pixels, so that moving the plate invalidates no result.
        identity, reference = super().identity(), self._load_reference()
        del identity["settings"]["reference"]
        return identity | {"reference": reference and reference.digest}

    def create_generator(self, layout: Layout) -> StainGenerator:
        """Return the stain generator for a plate with `layout`."""
        from .generator import StainGenerator
        from .metadata import ModelMetadata

        reference = self._load_reference()
        zoom = reference_zoom = self.zoom_for(layout)
        if reference and reference.pixel_size and layout.pixel_size:
            reference_zoom = self.zoom_for(replace(layout, pixel_size=reference.pixel_size))
        metadata = ModelMetadata.from_trained(self.saved.trained)
        return StainGenerator(self.network, metadata, self, zoom, reference, reference_zoom)

    @override
    def correct(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        (brightfield,) = self.reads(frame.layout)
        generator = self.create_generator(frame.layout)
        stains = generator.generate_stains(frame.images[brightfield], frame.time, frame.memory)
        return dict(zip(self.added_channels(frame.layout), stains, strict=True))

    @cached_property
    def _cache_key(self) -> str:
        """A key that is serialized with the step, so that a worker reads the reference once per run."""
        return uuid.uuid4().hex

    def _load_reference(self) -> ReferenceField | None:
        if self.reference is None:
            return None
        from .reference import read_reference

        (channel,) = self.saved.trained.channels
        names = (self.channel_map.get(channel, channel), channel)
        return read_reference(self.reference, self.reference_well, names, self.stains, self._cache_key)
