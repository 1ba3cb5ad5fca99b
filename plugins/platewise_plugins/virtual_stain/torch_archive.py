"""Reading of a state dict that ``torch.save`` wrote, without running code from the file."""

import pickle
import zipfile
from pathlib import Path

import torch

from platewise import InputError

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int64)


def read_state_dict(path: Path) -> dict[str, torch.Tensor]:
    """Return the tensors in `path` as float32, or raise `InputError` if it contains anything else."""
    try:
        _validate_archive(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
        if not isinstance(state, dict) or not all(_is_named_tensor(*item) for item in state.items()):
            raise ValueError("it is not a mapping from names to dense, real tensors")
        # A view with zero strides can expand to any size when it is converted.
        if sum(tensor.numel() for tensor in state.values()) > path.stat().st_size:
            raise ValueError("its tensors have more elements than the file has bytes")
        return {name: tensor.detach().float() for name, tensor in state.items()}
    except pickle.UnpicklingError:
        # torch's message is omitted, because it suggests weights_only=False.
        cause = "its pickle is damaged, or refers to classes or functions that are not allowed"
    except Exception as error:  # torch.load raises arbitrary exception types for malformed pickles
        cause = str(error) or type(error).__name__
    raise InputError(
        f"{path} is not a plain state dict from torch.save: {cause}. Download it again, or provide the "
        "weights as model.safetensors."
    )


def _validate_archive(path: Path) -> None:
    """Reject compressed or corrupt entries. ``torch.load`` limits no size and verifies no checksum."""
    with zipfile.ZipFile(path) as archive:
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
            raise ValueError("it is compressed")
        if corrupt_name := archive.testzip():
            raise ValueError(f"the checksum of {corrupt_name} does not match")


def _is_named_tensor(name: object, value: object) -> bool:
    return (
        isinstance(name, str)
        and isinstance(value, torch.Tensor)
        and value.is_cpu
        and value.layout == torch.strided
        and not value.is_nested
        and value.dtype in _DTYPES
    )
