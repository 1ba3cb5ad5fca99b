"""Resolution and loading of Cellpose models.

Cellpose itself uses its default model for an unknown name, and random weights for the layers that a file
does not contain. This module rejects both cases.
"""

import hashlib
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from platewise import InputError, SettingError
from platewise.models import choose_device

if TYPE_CHECKING:
    from cellpose.models import CellposeModel


class ModelSource(NamedTuple):
    """A published Cellpose model or a local model file."""

    identity: str
    """The name of the published model, or the SHA-256 hash of the file."""
    file: Path | None = None


def resolve_model(name: str | None) -> ModelSource:
    """Return the source of the model `name`, or of Cellpose's default for None. Nothing is downloaded."""
    from cellpose.models import MODEL_DIR, MODEL_NAMES

    if name is None:
        return ModelSource(MODEL_NAMES[0])
    if name in MODEL_NAMES and not Path(name).is_file():
        return ModelSource(name)
    for file in (Path(name).expanduser(), MODEL_DIR / name):
        if file.is_file():
            with file.open("rb") as stream:
                return ModelSource(hashlib.file_digest(stream, "sha256").hexdigest(), file.resolve())
    raise SettingError(
        f"The Cellpose model {name} is neither a file nor one of {', '.join(MODEL_NAMES)}. "
        "Specify one of these names or the path of a model file."
    )


@lru_cache(2)
def load_model(source: ModelSource, device: str) -> CellposeModel:
    """Return the model on `device`, downloading it if necessary. The result is cached per process."""
    from cellpose.models import CellposeModel

    torch_device, file = choose_device(device), source.file or _download_model(source.identity)
    stored_shapes = _read_weight_shapes(file)
    incompatible = InputError(
        f"{file} is not a model for Cellpose {metadata.version('cellpose')}: its layers do not match the "
        "network. Specify a model that was trained with Cellpose 4."
    )
    try:
        model = CellposeModel(pretrained_model=str(file), device=torch_device)
    except (KeyError, RuntimeError, ValueError) as error:
        raise incompatible from error
    except NameError as error:  # Cellpose catches the ImportError of its optional dependency
        raise InputError(
            f"{file} is a DINO model, which needs the package dinov3. Install it as the Cellpose "
            "documentation describes, or select a SAM model with --set cellpose.model=NAME."
        ) from error
    for key, parameter in model.net.named_parameters():
        if "diam" not in key and stored_shapes.get(key) != parameter.shape:
            raise incompatible
    return model


def _read_weight_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of each tensor, and reject a file that contains anything else."""
    import torch

    try:
        # Cellpose's get_backbone does not pass weights_only, so this call must precede it.
        state = torch.load(file, map_location="meta", weights_only=True)
        return {key: tensor.shape for key, tensor in state.items()}
    except Exception:  # the error type depends on the file's content
        raise InputError(
            f"{file} is not a file of plain weights, and platewise does not unpickle other objects. Specify "
            "the model file that Cellpose's training wrote."
        ) from None


def _download_model(name: str) -> Path:
    from cellpose.models import MODEL_DIR, cache_model_path

    try:
        return Path(cache_model_path(name))
    except OSError as error:
        raise InputError(
            f"Cellpose could not download its model {name}: {error}. Copy the file from another machine to "
            f"{MODEL_DIR}, or specify its path with --set cellpose.model=FILE."
        ) from None
