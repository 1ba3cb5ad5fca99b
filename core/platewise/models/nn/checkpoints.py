"""Saving and restoring the complete training state as one safetensors file."""

import json
import logging
from dataclasses import dataclass, field
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from ..._utils.files import atomic_path

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass
class TrainingState:
    """The state that the next training step depends on. Batches depend only on the seed and the step."""

    networks: list[torch.nn.Module]
    """The network, followed by its moving average if there is one."""
    optimizers: list[torch.optim.Optimizer]
    device: torch.device
    step: int = 0
    history: dict[str, list[float]] = field(default_factory=dict)

    def save_checkpoint(self, path: Path) -> None:
        """Write the state to `path` atomically."""
        tensors = {"random/cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            tensors["random/cuda"] = torch.cuda.get_rng_state(self.device)
        for number, network in enumerate(self.networks):
            tensors |= {f"network{number}/{key}": value for key, value in network.state_dict().items()}
        for number, optimizer in enumerate(self.optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"optimiser{number}/{index}/{key}": value for key, value in state.items()}
        copies = {
            key: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
            for key, tensor in tensors.items()
        }
        record = json.dumps({"format_version": FORMAT_VERSION, "step": self.step, "history": self.history})
        with atomic_path(path) as partial_path:
            safetensors.torch.save_file(copies, partial_path, {"record": record})

    def load_checkpoint(self, path: Path) -> None:
        """Restore the state from `path`. Do nothing if it is missing, corrupt or of another version."""
        if not path.exists():
            return
        try:
            with safetensors.safe_open(path, "pt") as file:
                record = json.loads(file.metadata()["record"])
            if record["format_version"] != FORMAT_VERSION:
                raise ValueError(f"its format version is {record['format_version']}, not {FORMAT_VERSION}")
            tensors = safetensors.torch.load(path.read_bytes())
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
            log.warning("Restarting from step 0, because the checkpoint %s cannot be read: %s", path, error)
            return

        def select_tensors(prefix: str) -> dict[str, torch.Tensor]:
            return {
                key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)
            }

        for number, network in enumerate(self.networks):
            network.load_state_dict(select_tensors(f"network{number}/"))
        for number, optimizer in enumerate(self.optimizers):
            parameters, state_dict = optimizer.param_groups[0]["params"], optimizer.state_dict()
            for key, value in select_tensors(f"optimiser{number}/").items():
                index, name = key.split("/")
                if value.ndim == 4:  # a fused optimizer needs its moments in the parameter's memory format
                    value = torch.empty_like(parameters[int(index)]).copy_(value)
                state_dict["state"].setdefault(int(index), {})[name] = value
            optimizer.load_state_dict(state_dict)
        torch.set_rng_state(tensors["random/cpu"])
        if self.device.type == "cuda" and "random/cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random/cuda"], self.device)
        self.step, self.history = record["step"], record["history"]
        log.info("Resuming after step %d, from %s", self.step, path)
