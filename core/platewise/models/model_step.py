"""The base class of recipe steps that load a saved model."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, override

import pydantic

from ..errors import InputError
from ..frames.frame import Layout
from ..steps import ImageStep
from .matching import ModelUse
from .nn.device import choose_device
from .storage import MODEL_CACHE_SIZE, SavedModel, load_cached_model

if TYPE_CHECKING:
    import torch


class ModelStep(ImageStep, ModelUse):
    """Base class for a step that uses a trained model.

    List it before the step's kind, as in ``class MyEncoder(ModelStep, Encoder)``. The step reads the model's
    channels, and rejects a plate whose channels or pixel size cannot be matched to the model's. Its identity
    includes the hash of the model instead of the path, so a model can be moved between runs.
    """

    uses_gpu = True
    model_kind: ClassVar[str | None] = None
    """The kind of model that the step loads. The default is the step's name."""

    model: Path
    """The model directory that `platewise train` wrote."""

    @pydantic.field_validator("model")
    @classmethod
    def _resolve_model_path(cls, directory: Path) -> Path:
        return directory.expanduser().resolve()  # workers may have another working directory

    @classmethod
    def build_network(cls, saved: SavedModel) -> torch.nn.Module:
        """Build the network and load its weights. This is called once in each worker.

        Parameters
        ----------
        saved
            The loaded model.

        Returns
        -------
        torch.nn.Module
            The network, on any device.

        Raises
        ------
        NotImplementedError
            If a subclass uses `network` without overriding this method.
        """
        raise NotImplementedError

    @property
    def saved(self) -> SavedModel:
        """The model, loaded once in each worker."""
        return _load_verified_model(self.model, self.model_kind or self.name, self.digest)

    @property
    def network(self) -> Any:
        """The result of `build_network`, in evaluation mode and on `device`."""
        return _load_network(type(self), self.model, self.digest, self.device)

    @cached_property
    def digest(self) -> str:
        """The hash of the model. It is sent to the workers with the step, so they all use the same model."""
        return load_cached_model(self.model, kind=self.model_kind or self.name).digest

    @override
    def identity(self) -> dict[str, Any]:
        settings = self.model_dump(mode="json", exclude={"model", "device"})
        return {"version": self.version, "settings": settings, "model": self.digest}

    @override
    def reads(self, layout: Layout) -> Sequence[str]:
        return self.match_channels(self.saved.trained.channels, layout)

    def zoom_for(self, layout: Layout) -> float:
        """Return the factor that resizes the plate's images to the model's pixel size.

        Parameters
        ----------
        layout
            Layout of the plate.

        Returns
        -------
        float
            Model pixels per plate pixel, from `ModelUse.match_scale`.

        Raises
        ------
        SettingError
            If the pixel sizes cannot be matched and `zoom` is not set.
        """
        return self.match_scale(self.saved.trained.pixel_size, layout)

    @override
    def verify(self, layout: Layout) -> None:
        self.reads(layout)
        self.zoom_for(layout)


@lru_cache(MODEL_CACHE_SIZE)
def _load_verified_model(directory: Path, kind: str, digest: str) -> SavedModel:
    saved = load_cached_model(directory, kind=kind)
    if saved.digest != digest:
        raise InputError(f"The model {directory} was replaced during the run. Run again with --overwrite.")
    return saved


@lru_cache(MODEL_CACHE_SIZE)
def _load_network(step: type[ModelStep], directory: Path, digest: str, device_name: str) -> torch.nn.Module:
    device = choose_device(device_name)
    network = step.build_network(_load_verified_model(directory, step.model_kind or step.name, digest))
    return network.to(device).eval().requires_grad_(False)
