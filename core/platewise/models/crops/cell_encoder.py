"""The base class of encoders that run a trained network on each cell's crop."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import override

import numpy as np

from ...frames.frame import Frame, Layout
from ...steps import Encoder, Fit
from ..model_step import ModelStep
from ..nn.device import choose_device, mixed_precision, to_device
from .levels import have_similar_levels
from .settings import SURVEYED_FRAME_COUNT, CropApplySettings, get_crop_preprocessing

GPU_PIXELS_PER_BATCH = 2**24


class CellEncoder(ModelStep, CropApplySettings, Encoder):
    """Base class for the encoder of a `CellModel`.

    A subclass implements `names` and `build_network`. The network takes the arguments ``images`` and
    ``masks``, with the shapes that `CropStore.read` returns, and returns one row per cell.
    """

    fit_scope = "output"
    sample_size = SURVEYED_FRAME_COUNT

    @abstractmethod
    def names(self) -> Sequence[str]:
        """Return the names of the network's outputs.

        Returns
        -------
        Sequence[str]
            One column name per output, without the compartment prefix.
        """

    @override
    def verify(self, layout: Layout) -> None:
        super().verify(layout)
        self.cropper(self.saved.trained, layout)

    @override
    def columns(self, layout: Layout) -> Mapping[str, Sequence[str]]:
        return {get_crop_preprocessing(self.saved.trained)["compartment"]: self.names()}

    @override
    def survey(self, frame: Frame) -> Mapping[str, np.ndarray]:
        return self.cropper(self.saved.trained, frame.layout).survey(frame)

    @override
    def fit(self, surveys: Sequence[Mapping[str, np.ndarray]], layout: Layout) -> Fit:
        return self.choose_levels(self.saved.trained, surveys)

    @override
    def is_fit_compatible(self, shared: Fit, plate_fit: Fit) -> bool:
        return have_similar_levels(shared, plate_fit)

    @override
    def measure(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        trained = self.saved.trained
        preprocessing = get_crop_preprocessing(trained)
        is_gpu = choose_device(self.device).type == "cuda"
        batch_size = max(GPU_PIXELS_PER_BATCH // preprocessing["side"] ** 2, 1) if is_gpu else None
        batches = self.cut(trained, frame, fit, batch=batch_size)
        outputs = self.encode({"images": images, "masks": masks[:, None]} for images, masks in batches)
        return {preprocessing["compartment"]: outputs}

    def encode(self, batches: Iterable[dict[str, np.ndarray]]) -> np.ndarray:
        """Run the network on batches of crops.

        Parameters
        ----------
        batches
            Batches in the format of `CropStore.read`.

        Returns
        -------
        np.ndarray
            float32 array of shape (cells, outputs). It has no rows if there are no batches.
        """
        import torch

        network, device = self.network, choose_device(self.device)
        with torch.inference_mode(), mixed_precision(device, self.precision):
            outputs = [network(**to_device(batch, device)).float() for batch in batches]
        return torch.cat(outputs).cpu().numpy() if outputs else np.empty((0, len(self.names())), np.float32)
