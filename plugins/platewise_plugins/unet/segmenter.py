"""The segmenter ``unet``."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast, override

import numpy as np

from platewise import Fit, Frame, Layout, SettingError, require_extra
from platewise.models import ModelStep, SavedModel, load_weights

from .._shared.segmentation.base import Arrays, NucleusSegmenter
from .settings import (
    BUNDLED_MODEL,
    LEVEL_WIDTHS,
    STEP_NAME,
    Preprocessing,
    UnetInferenceSettings,
    UnetTrainingSettings,
)

if TYPE_CHECKING:
    from .network import Network


class Unet(ModelStep, UnetInferenceSettings, NucleusSegmenter):
    """Nuclei from a U-Net, with cells grown from them, or the objects that a custom model was trained on."""

    name = STEP_NAME

    model: Path = BUNDLED_MODEL
    """The directory that `platewise train unet` wrote. By default it is the bundled nuclei model."""

    @property
    def predicted_compartment(self) -> str:
        """The compartment that the network segments."""
        return cast(UnetTrainingSettings, self.saved.model).objects

    @property
    def _preprocessing(self) -> Preprocessing:
        return cast(Preprocessing, self.saved.trained.preprocessing)

    @property
    def _is_nuclear(self) -> bool:
        return self._preprocessing["nuclear"]

    @classmethod
    @override
    def build_network(cls, saved: SavedModel) -> Network:
        from .network import Network

        widths = LEVEL_WIDTHS[cast(UnetTrainingSettings, saved.model).size]
        network = Network(len(saved.trained.channels), widths)
        return load_weights(network, saved.trained.arrays).fuse_layers()

    def get_input_channels(self, layout: Layout) -> Sequence[str]:
        """Return the network's input channels. A model of the nuclear stain accepts any nuclear stain."""
        if self._is_nuclear and not self.channel_map:
            return (layout.require_nuclear(),)
        return self.match_channels(self.saved.trained.channels, layout)

    @override
    def verify(self, layout: Layout) -> None:
        require_extra("torch", "deep", f"The segmenter {STEP_NAME}")
        if self._is_nuclear and self.zoom:
            raise SettingError(
                f"{STEP_NAME}.zoom={self.zoom:g} does not apply to this model, which rescales images by the "
                f"diameter of the nuclei. Set {STEP_NAME}.diameter instead."
            )
        self.get_input_channels(layout)
        if not self._is_nuclear:
            self._get_diameter(layout)

    @override
    def reads(self, layout: Layout) -> Sequence[str]:
        body = layout.body if self.predicted_compartment == "Nuclei" else ()
        return tuple(dict.fromkeys([*self.get_input_channels(layout), *body]))

    @override
    def compartments(self, layout: Layout) -> Sequence[str]:
        if self.predicted_compartment == "Nuclei":
            return super().compartments(layout)
        return (self.predicted_compartment,)

    @override
    def survey(self, frame: Frame) -> Arrays:
        return super().survey(frame) if self._is_nuclear else {}

    @override
    def fit(self, surveys: Sequence[Arrays], layout: Layout) -> Fit:
        return super().fit(surveys, layout) if self._is_nuclear else Fit()

    @override
    def segment(self, frame: Frame, fit: Fit) -> Arrays:
        from .._shared.filters import despeckle_image
        from .._shared.segmentation.background import is_noise
        from .preprocessing import normalize_channels

        if self._is_nuclear:
            return super().segment(frame, fit)
        images = [frame.images[name] for name in self.get_input_channels(frame.layout)]
        diameter = self._get_diameter(frame.layout)
        if all(is_noise(despeckle_image(image)) for image in images):
            labels = np.zeros(frame.shape, np.int32)
        else:
            labels = self._predict_labels(normalize_channels(images), diameter)
        if self.predicted_compartment == "Nuclei":
            return self.derive_compartments(frame, labels, {"diameter": np.array([diameter])})
        return {self.predicted_compartment: labels}

    @override
    def get_primary_channel(self, layout: Layout) -> str:
        return self.get_input_channels(layout)[0]

    @override
    def detect_nuclei(self, frame: Frame, image: np.ndarray, fit_arrays: Arrays) -> np.ndarray:
        from .levels import estimate_site_level, remove_noise_objects
        from .preprocessing import normalize_nuclear_stain

        diameter = fit_arrays["diameter"].item()
        level = estimate_site_level(image, diameter, fit_arrays["level"].item(), 1 / frame.camera_max)
        signal = normalize_nuclear_stain(image, diameter, level)
        return remove_noise_objects(self._predict_labels(signal, diameter), signal[0], diameter)

    def _get_diameter(self, layout: Layout) -> float:
        return self.diameter or self._preprocessing["diameter"] / self.zoom_for(layout)

    def _predict_labels(self, signal: np.ndarray, diameter: float) -> np.ndarray:
        from .decoding import predict_labels

        return predict_labels(self.network, signal, diameter, self.smallest, self.precision)
