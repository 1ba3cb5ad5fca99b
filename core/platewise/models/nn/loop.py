"""The implementation of `train_network`: gradient steps, validation and checkpoints."""

import copy
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from ..._utils.hashing import hash_json
from ..._utils.progress import Progress
from ...errors import InputError
from .checkpoints import TrainingState
from .device import mixed_precision, to_device
from .phases import LossFunction, Phase
from .settings import TrainingSettings
from .weights import load_weights, weights_of

log = logging.getLogger(__name__)

VALIDATION_COUNT = 10
"""The number of evenly spaced validations, in addition to the one before the first step."""


@contextmanager
def fork_seeded_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's random number generators, and restore their state on exit."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


@dataclass(frozen=True, kw_only=True)
class TrainingLoop:
    """One training. The fields are the arguments of `train_network`."""

    phases: Sequence[Phase]
    draw: Callable[[np.random.Generator, int], Any]
    validation: Sequence[Any]
    metrics: LossFunction | None
    schedule: Callable[[float], float]
    average: float | None
    settings: TrainingSettings
    device: torch.device
    convolutional: bool
    name: str

    def train_network[N: torch.nn.Module](
        self, network: N, workspace: Path | None
    ) -> tuple[N, dict[str, list[float]]]:
        """Train `network`, resuming from a checkpoint in `workspace`. Return the network and its history."""
        settings = self.settings
        if base_model := settings.starting_model():
            load_weights(network, base_model.trained.arrays, self.name)
        checkpoint_path = workspace and workspace / f"{self.name}.{self._hash_inputs(network)}.safetensors"
        state = self._create_state(network)
        if checkpoint_path:
            state.load_checkpoint(checkpoint_path)
        if not state.step:
            self._record_validation(state)
        validation_steps = set(np.linspace(0, settings.steps, VALIDATION_COUNT + 1).round().tolist())
        checkpoint_time, batches = time.monotonic(), self._draw_batches(state.step)
        with Progress(f"Training the {self.name}", settings.steps - state.step, "steps") as progress:
            while state.step < settings.steps:
                total = self._run_step(state, batches)
                batches = self._draw_batches(state.step)  # before `total` is read, to overlap with the GPU
                if not total.isfinite():
                    raise InputError(
                        f"Training diverged at step {state.step}: a loss or gradient is not finite. Check "
                        f"the input, or set learning_rate below {settings.learning_rate:g}."
                    )
                progress.advance()
                if state.step in validation_steps:
                    self._record_validation(state)
                is_due = time.monotonic() - checkpoint_time >= settings.checkpoint_seconds
                if checkpoint_path and (is_due or state.step == settings.steps):
                    state.save_checkpoint(checkpoint_path)
                    checkpoint_time = time.monotonic()
        return cast(N, state.networks[-1].eval()), state.history

    def _hash_inputs(self, network: torch.nn.Module) -> str:
        """Return the checkpoint key. The first batches and the validation set represent the data."""
        settings = self.settings.model_dump(mode="json", exclude={"device", "checkpoint_seconds"})
        return hash_json([settings, weights_of(network), self._draw_batches(0), list(self.validation)])

    def _create_state(self, network: torch.nn.Module) -> TrainingState:
        network.to(self.device)
        if self.convolutional:
            network.to(memory_format=torch.channels_last)
        optimizers = [
            phase.optimiser(
                [parameter for parameter in phase.parameters(network) if parameter.requires_grad],
                self.settings.learning_rate,
            )
            for phase in self.phases
        ]
        moving_average = [copy.deepcopy(network).eval()] if self.average else []
        return TrainingState([network.train(), *moving_average], optimizers, self.device)

    def _draw_batches(self, step: int) -> list[Any]:
        rng = np.random.default_rng([self.settings.seed, step])
        return [self.draw(rng, self.settings.batch_size) for _ in range(self.settings.accumulation)]

    def _use_precision(self) -> AbstractContextManager[Any]:
        precision = self.settings.precision
        if precision == "auto" and not self.convolutional:
            precision = "float32"
        return mixed_precision(self.device, precision)

    def _run_step(self, state: TrainingState, batches: list[Any]) -> torch.Tensor:
        """Run all phases once. Return the sum of losses and gradient norms, for detecting divergence."""
        network = state.networks[0]
        batches = [to_device(batch, self.device, channels_last=self.convolutional) for batch in batches]
        rate = self.settings.learning_rate * self.schedule(state.step / self.settings.steps)
        total = torch.zeros((), device=self.device)
        for phase, optimizer in zip(self.phases, state.optimizers, strict=True):
            (group,) = optimizer.param_groups
            group["lr"] = rate * phase.relative_rate
            for parameter in group["params"]:
                parameter.grad = None
            for batch in batches:
                with self._use_precision():
                    terms = phase.losses(network, batch)
                loss = torch.stack([term.float() for term in terms.values()]).sum() / len(batches)
                torch.autograd.backward(loss, inputs=group["params"])
                total += loss.detach()
            if phase.clip is not None:
                total += torch.nn.utils.clip_grad_norm_(group["params"], phase.clip, foreach=True)
            optimizer.step()
        state.step += 1
        if self.average:
            decay = min(self.average, state.step / (state.step + 9))  # warm-up discounts the initial weights
            _update_moving_average(state.networks[1], network, decay)
        return total

    def _record_validation(self, state: TrainingState) -> None:
        network = state.networks[-1].eval()
        functions = [self.metrics] if self.metrics else [phase.losses for phase in self.phases]
        batch_metrics, batch_sizes = [], []
        with torch.no_grad(), fork_seeded_rng(0, self.device), self._use_precision():
            for arrays in self.validation:
                batch = to_device(arrays, self.device, channels_last=self.convolutional)
                terms = (term for function in functions for term in function(network, batch).items())
                batch_metrics.append({name: float(value) for name, value in terms})
                batch_sizes.append(_get_batch_size(arrays))
        state.networks[0].train()
        means = {
            name: float(np.average([metrics[name] for metrics in batch_metrics], weights=batch_sizes))
            for name in (batch_metrics[0] if batch_metrics else ())
        }
        for name, value in {"step": state.step, **means}.items():
            state.history.setdefault(name, []).append(value)
        if means:
            summary = ", ".join(f"{name} {value:.4g}" for name, value in means.items())
            log.debug("Validation at step %d: %s", state.step, summary)


def _update_moving_average(average: torch.nn.Module, network: torch.nn.Module, decay: float) -> None:
    with torch.no_grad():
        for mean, parameter in zip(average.parameters(), network.parameters(), strict=True):
            mean.lerp_(parameter, 1 - decay)
        for target, source in zip(average.buffers(), network.buffers(), strict=True):
            target.copy_(source)


def _get_batch_size(batch: Any) -> int:
    arrays = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, tuple) else (batch,)
    return len(next(iter(arrays)))
