"""The parameter updates of a training step: losses, optimizers and the learning rate schedule."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

type LossFunction = Callable[[Any, Any], Mapping[str, torch.Tensor]]
"""Takes the network and a batch of tensors, and returns named scalars."""


def adam(parameters: list[torch.nn.Parameter], rate: float, **options: Any) -> torch.optim.Optimizer:
    """Create a fused Adam optimizer.

    Parameters
    ----------
    parameters
        Parameters to optimize.
    rate
        Learning rate.
    **options
        Other arguments of `torch.optim.Adam`, such as ``betas``.

    Returns
    -------
    torch.optim.Optimizer
        The optimizer.
    """
    import torch

    return torch.optim.Adam(parameters, rate, fused=True, **options)


def cosine(progress: float) -> float:
    """Return the learning rate factor of a cosine decay schedule.

    Parameters
    ----------
    progress
        Completed fraction of the training, from 0 to 1.

    Returns
    -------
    float
        A factor that decreases from 1 to 0.
    """
    return (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Phase:
    """One parameter update within a training step, with a separate optimizer."""

    losses: LossFunction
    """Takes the network and a batch, and returns named scalars whose sum is minimized."""
    parameters: Callable[[Any], Iterable[torch.nn.Parameter]] = lambda network: network.parameters()
    """Returns the parameters to update. Those with ``requires_grad=False`` are skipped and stay frozen."""
    optimiser: Callable[[list[torch.nn.Parameter], float], torch.optim.Optimizer] = adam
    """Creates the optimizer from the parameters and the learning rate."""
    relative_rate: float = 1.0
    """A factor on the learning rate of the settings."""
    clip: float | None = 1.0
    """The maximum gradient norm, or None to disable clipping."""
