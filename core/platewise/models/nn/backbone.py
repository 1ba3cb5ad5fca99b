"""Pretrained vision models from the Hugging Face Hub or a directory, for embedding grayscale images."""

import hashlib
import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors

from ...errors import InputError, require_extra
from .device import Precision, choose_device, mixed_precision

if TYPE_CHECKING:
    import torch

DEFAULT_BACKBONE = "facebook/dinov2-small"
"""The Hugging Face Hub name of the default pretrained model."""
IMAGENET_NORMALIZATION = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
PIXELS_PER_BATCH = {"cpu": 2**17, "cuda": 2**23}
FILE_PATTERNS = ("config.json", "preprocessor_config.json", "*.safetensors", "*.safetensors.index.json")


@dataclass(frozen=True)
class Backbone:
    """A pretrained model from `load_backbone`. Its weights are frozen, but gradients flow to its input."""

    name: str
    """The Hub name or directory that the model was loaded from."""
    network: torch.nn.Module
    """The vision model, in evaluation mode."""
    mean: torch.Tensor
    """The mean that is subtracted from each of the three input channels."""
    deviation: torch.Tensor
    """The standard deviation by which each input channel is divided."""
    options: dict[str, bool]
    """Keyword arguments for every call of `network`."""

    @property
    def device(self) -> torch.device:
        """The device that the model is on."""
        return self.mean.device

    def compute_outputs(self, images: torch.Tensor, **options: bool) -> Any:
        """Normalize grayscale images and run the network on them.

        Parameters
        ----------
        images
            Tensor of shape (images, rows, columns) on `device`, from 0 to 1.
        **options
            Keyword arguments for the network, such as ``output_hidden_states``.

        Returns
        -------
        transformers.utils.ModelOutput
            The output of the network.
        """
        pixel_values = (images[:, None] - self.mean) / self.deviation
        return self.network(pixel_values=pixel_values, **self.options, **options)

    def compute_features(self, images: torch.Tensor) -> torch.Tensor:
        """Return one feature vector for each grayscale image, as a tensor.

        Parameters
        ----------
        images
            Tensor of shape (images, rows, columns) on `device`, from 0 to 1.

        Returns
        -------
        torch.Tensor
            The model's pooled output, of shape (images, features). For a model without one, this is the
            spatial mean of a convolutional model or the first token of a transformer.
        """
        outputs = self.compute_outputs(images)
        pooled: torch.Tensor | None = getattr(outputs, "pooler_output", None)
        if pooled is not None:
            return pooled.flatten(1)
        hidden_state: torch.Tensor = outputs.last_hidden_state
        return hidden_state.mean((2, 3)) if hidden_state.ndim == 4 else hidden_state[:, 0]

    def embed(
        self, images: np.ndarray, *, size: int | None = 224, precision: Precision = "float32"
    ) -> np.ndarray:
        """Return one feature vector for each image, computed in batches and without gradients.

        Parameters
        ----------
        images
            Array of shape (images, rows, columns) or (images, channels, rows, columns), from 0 to 1. Each
            channel is embedded separately as a grayscale image, and the features are concatenated.
        size
            Side length in pixels of the square that the images are resized to. If None, they are not resized.
        precision
            Floating-point precision, as in `mixed_precision`.

        Returns
        -------
        np.ndarray
            float32 array of shape (images, features).
        """
        import torch

        planes = torch.tensor(images, dtype=torch.float32).flatten(0, -3)
        shape = (size, size) if size else tuple(planes.shape[1:])
        batch_size = max(PIXELS_PER_BATCH[self.device.type] // (shape[0] * shape[1]), 1)
        features = []
        with torch.inference_mode(), mixed_precision(self.device, precision):
            for batch in torch.split(planes, batch_size):
                batch = batch.to(self.device)
                if batch.shape[1:] != shape:
                    resized = torch.nn.functional.interpolate(
                        batch[:, None], shape, mode="bilinear", antialias=True
                    )
                    batch = resized[:, 0]
                features.append(self.compute_features(batch).float())
        return torch.cat(features).reshape(len(images), -1).cpu().numpy()


def hash_backbone(name: str) -> str:
    """Return a hash of a pretrained model's weights and configuration.

    Parameters
    ----------
    name
        Hugging Face Hub name, or a directory that transformers saved.

    Returns
    -------
    str
        SHA-256 digest in hexadecimal. It does not depend on the model's location.

    Raises
    ------
    SettingError
        If the extra ``pretrained`` is not installed.
    InputError
        If the model cannot be downloaded, or has no safetensors weights.
    """
    digest = hashlib.sha256()
    for path in sorted(path for pattern in FILE_PATTERNS for path in _locate_backbone(name).glob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@lru_cache(maxsize=2)
def load_backbone(name: str = DEFAULT_BACKBONE, device: str = "auto") -> Backbone:
    """Load a pretrained vision model. The result is cached in the process.

    Only safetensors weights are loaded, and code that is distributed with a model is never run.

    Parameters
    ----------
    name
        Hugging Face Hub name, or a directory that transformers saved. A Hub model is downloaded once.
    device
        Device name, as in `choose_device`.

    Returns
    -------
    Backbone
        The model, with frozen weights.

    Raises
    ------
    SettingError
        If the extra ``pretrained`` is not installed, or `device` is not available.
    InputError
        If the model cannot be downloaded or loaded, lacks weights, or is not a vision model.
    """
    directory, torch_device = _locate_backbone(name), choose_device(device)
    import torch
    import transformers

    try:
        with _silence_transformers():
            network, loading_info = transformers.AutoModel.from_pretrained(
                directory,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
            )
        config_path = directory / "preprocessor_config.json"
        config = json.loads(config_path.read_bytes()) if config_path.is_file() else {}
    except (OSError, ValueError, RuntimeError, ImportError, safetensors.SafetensorError) as error:
        raise InputError(f"The model {name} cannot be loaded: {str(error).splitlines()[0]}") from None
    missing_keys = set(loading_info["missing_keys"])
    if pooler_keys := {key for key in missing_keys if key.startswith("pooler.")}:
        network.pooler = None  # a classifier's checkpoint has no pooler, so it was randomly initialized
    if missing_keys - pooler_keys:
        raise InputError(
            f"The model {name} lacks weights, such as {min(missing_keys - pooler_keys)}. Download it again."
        )
    network = getattr(network, "vision_model", network)
    parameters = inspect.signature(network.forward).parameters
    if "pixel_values" not in parameters:
        raise InputError(f"{name} is not a vision model. Use a model such as {DEFAULT_BACKBONE}.")
    mean, deviation = (
        torch.tensor(config.get(key, default), device=torch_device).view(-1, 1, 1)
        for key, default in IMAGENET_NORMALIZATION.items()
    )
    options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in parameters else {}
    return Backbone(name, network.to(torch_device).eval().requires_grad_(False), mean, deviation, options)


@lru_cache(maxsize=4)
def _locate_backbone(name: str) -> Path:
    """Return the directory `name`, or download the Hub model `name` and return its cache directory."""
    require_extra("transformers", "pretrained", "A pretrained model")
    directory = Path(name).expanduser().resolve()
    if not directory.is_dir():
        import huggingface_hub

        try:
            with _silence_transformers():
                directory = Path(huggingface_hub.snapshot_download(name, allow_patterns=list(FILE_PATTERNS)))
        except (OSError, ValueError, huggingface_hub.errors.HfHubHTTPError) as error:
            raise InputError(
                f"{name} is not a directory, and downloading it from the Hugging Face Hub failed "
                f"({str(error).splitlines()[0]}). Check the name, or download the model on another machine "
                "and use its directory."
            ) from None
    if not (directory / "config.json").is_file() or not any(directory.glob("*.safetensors")):
        raise InputError(
            f"{name} lacks config.json or a .safetensors file. Use a model that transformers saved; "
            "pickles, such as .bin and .pt files, are never loaded."
        )
    return directory


@contextmanager
def _silence_transformers() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, had_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bar:
            logging.enable_progress_bar()
