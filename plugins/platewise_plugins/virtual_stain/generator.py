"""Generation of the stains of one frame: scaling, conditioning, sampling and decoding."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from platewise import InputError
from platewise.models import zoomed_shape

from .intensities import MISSING_VALUE, STAIN_PERCENTILES, Levels, compute_levels, resize_cubic
from .metadata import ModelMetadata
from .network import FlowNetwork
from .reference import ReferenceField
from .sampling import sample_stains
from .settings import NAME, GenerationSettings

MAX_PIXELS = 12_000**2
"""The limit for a frame at the model's scale."""


@dataclass(frozen=True)
class StainGenerator:
    """A model with its settings, resolved for one plate."""

    network: FlowNetwork
    metadata: ModelMetadata
    settings: GenerationSettings
    zoom: float
    reference: ReferenceField | None = None
    reference_zoom: float = 1.0

    @property
    def step_count(self) -> int:
        """The number of sampling steps. The default for the published design is that of its authors."""
        return self.settings.sampling_steps or (1 if self.network.architecture.local else 10)

    @property
    def time_reference(self) -> str:
        """The setting `time_reference`, with ``auto`` resolved to ``first`` or ``none``."""
        if self.settings.time_reference != "auto":
            return self.settings.time_reference
        return "first" if self.step_count > 1 else "none"

    @property
    def levels(self) -> Levels:
        """The model's levels. Stains that are in the reference field use that field's levels."""
        if self.reference is None:
            return self.metadata.levels
        stain_levels = [
            default if image is None else compute_levels(image, STAIN_PERCENTILES)
            for image, default in zip(self.reference.stains, self.metadata.levels.stains, strict=True)
        ]
        return replace(self.metadata.levels, stains=stain_levels)

    def generate_stains(
        self, brightfield: np.ndarray, time_index: int = 0, memory: dict[str, Any] | None = None
    ) -> np.ndarray:
        """Return ``(stains, rows, columns)`` from 0 to 1.

        Pass the same `memory` for all frames of a site. It stores the first frame as the time reference.
        """
        settings, levels, memory = self.settings, self.levels, {} if memory is None else memory
        shape = self._compute_input_shape(brightfield, self.zoom)
        encoded = levels.encode_brightfield(resize_cubic(brightfield, shape))[None]
        reference = memory[NAME] if NAME in memory else self._encode_reference(levels, shape)
        rng = np.random.default_rng([settings.seed, time_index if settings.noise == "fresh" else 0])
        stains = sample_stains(
            self.network,
            np.concatenate([reference, encoded]),
            rng.standard_normal((self.network.stain_count, *shape), np.float32),
            step_count=self.step_count,
            tile_size=settings.tile,
            precision=settings.precision,
        )
        if self.time_reference == "first" and NAME not in memory:
            memory[NAME] = np.concatenate([encoded, stains.clip(-1, 1)])
        return levels.decode_stains(resize_cubic(stains, brightfield.shape))

    def _compute_input_shape(self, image: np.ndarray, zoom: float) -> tuple[int, ...]:
        shape = zoomed_shape(image.shape, zoom / self.metadata.binning)
        if shape[0] * shape[1] > MAX_PIXELS:
            raise InputError(
                f"At the model's scale, a frame has {shape[0]} x {shape[1]} pixels, which exceeds the limit "
                f"of {MAX_PIXELS:,}. Check pixel_size and zoom, or split the image into several sites."
            )
        return shape

    def _encode_reference(self, levels: Levels, shape: tuple[int, ...]) -> np.ndarray:
        """Return the reference, cropped or reflected to `shape`, or `MISSING_VALUE` if there is none."""
        if self.reference is None:
            return np.full((1 + self.network.stain_count, *shape), MISSING_VALUE, np.float32)
        reference_shape = self._compute_input_shape(self.reference.brightfield, self.reference_zoom)
        stains = [
            None if image is None else resize_cubic(image, reference_shape) for image in self.reference.stains
        ]
        brightfield = levels.encode_brightfield(resize_cubic(self.reference.brightfield, reference_shape))
        encoded = np.concatenate([brightfield[None], levels.encode_stains(stains, reference_shape)])
        cropped = encoded[:, : shape[0], : shape[1]]
        padding = [(0, required - actual) for required, actual in zip(shape, cropped.shape[1:], strict=True)]
        return np.pad(cropped, [(0, 0), *padding], mode="reflect")
