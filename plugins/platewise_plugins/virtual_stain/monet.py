"""Conversion of the MONET authors' checkpoint to a platewise model."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from platewise import InputError
from platewise.models import Trained

from .architecture import Architecture
from .intensities import Levels
from .metadata import ModelMetadata
from .network import FlowNetwork
from .torch_archive import read_state_dict

CHECKPOINT_NAMES = ("model.safetensors", "model.pt")
STAINS = ("Mito", "RNA", "ER", "DNA", "AGP")
PIXEL_SIZE = 0.598 * 1080 / 512
"""In micrometers: a JUMP field of 1080 pixels, resized to 512 as the authors' code resizes every image."""
WHITE_LEVEL = 0.25
"""A stain's 99th percentile as a fraction of the camera's range. The checkpoint has no intensity scale."""
LICENSE_NOTICE = "MONET's published weights are under CC BY-NC 4.0: they are not for commercial use."
"""Training searches stored summaries for this exact text, to repeat it for fine-tuned models."""


def has_checkpoint(path: str | Path) -> bool:
    """Return whether `path` is a directory that contains a checkpoint."""
    return any(Path(path, name).is_file() for name in CHECKPOINT_NAMES)


def convert_checkpoint(directory: Path, pixel_size: float | None) -> Trained:
    """Return the model in `directory`. Its architecture is inferred from the tensor shapes."""
    path = next(directory / name for name in CHECKPOINT_NAMES if (directory / name).is_file())
    try:
        tensors = read_state_dict(path) if path.suffix == ".pt" else safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}. Download it again.") from None
    tensors = {name: tensor for name, tensor in tensors.items() if name.startswith("decoder.")}
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    head_count = _read_head_count(directory / "config.json")
    try:
        architecture = _infer_architecture(shapes, head_count)
        with torch.device("meta"):
            expected_state = FlowNetwork(architecture, len(STAINS)).state_dict()
        expected_shapes = {name: tuple(tensor.shape) for name, tensor in expected_state.items()}
        if mismatches := sorted(expected_shapes.items() ^ shapes.items()):
            raise KeyError(mismatches[0][0])
    except (LookupError, ValueError) as error:
        raise InputError(
            f"{path} does not match MONET's architecture at {error}. Pass the directory of the authors' "
            "checkpoint."
        ) from None
    levels = Levels(None, [(0.0, WHITE_LEVEL)] * len(STAINS))
    return Trained(
        arrays={f"network.{name}": tensor.float().numpy() for name, tensor in tensors.items()},
        preprocessing=ModelMetadata(
            architecture, STAINS, binning=1, levels=levels, trained_wells=[]
        ).to_dict(),
        channels=("Brightfield",),
        pixel_size=pixel_size or PIXEL_SIZE,
        summary=f"Converted from {path.name}, and not validated. {LICENSE_NOTICE}",
    )


def _infer_architecture(shapes: Mapping[str, tuple[int, ...]], head_count: int) -> Architecture:
    def count_modules(pattern: str) -> int:
        matches = (re.match(rf"decoder\.{pattern}\.(\d+)\.", name) for name in shapes)
        return len({match[1] for match in matches if match})

    levels = range(count_modules("down_blocks"))
    return Architecture(
        outputs=shapes["decoder.conv_out.weight"][0],
        widths=tuple(shapes[f"decoder.down_blocks.{level}.resnets.0.conv1.weight"][0] for level in levels),
        layers=count_modules(r"down_blocks\.0\.resnets"),
        attention=count_modules(r"mid_block\.attentions\.0\.transformer_blocks"),
        heads=head_count,
    )


def _read_head_count(config_path: Path) -> int:
    """Return the number of attention heads, the only hyperparameter that the shapes do not determine."""
    try:
        config = json.loads(config_path.read_bytes()) if config_path.is_file() else {}
        head_count = config.get("attention_head_dim", Architecture.heads)
        if not isinstance(head_count, int) or head_count < 1:
            raise ValueError(f"attention_head_dim={head_count!r:.40} is not a positive integer")
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(f"{config_path} is invalid: {error}. Download it again, or remove it.") from None
    return head_count
