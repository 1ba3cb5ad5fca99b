"""The entry point of the training loop that all neural networks share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .device import choose_device
from .phases import LossFunction, Phase, cosine
from .settings import TrainingSettings

if TYPE_CHECKING:
    import torch


def train_network[N: torch.nn.Module](
    build: Callable[[], N],
    losses: LossFunction | Sequence[Phase],
    *,
    draw: Callable[[np.random.Generator, int], Any],
    validation: Sequence[Any],
    settings: TrainingSettings,
    workspace: Path | None = None,
    name: str = "network",
    metrics: LossFunction | None = None,
    schedule: Callable[[float], float] = cosine,
    average: float | None = None,
    convolutional: bool = False,
) -> tuple[N, dict[str, list[float]]]:
    """Build and train a network.

    A batch is an array, or a tuple or dict of arrays. The same seed gives the same network on the same CPU
    with the same thread count. The caller's random state is not modified.

    Parameters
    ----------
    build
        Function that creates the untrained network. It is called after seeding.
    losses
        Function from the network and a batch of tensors to named scalars, whose sum is minimized.
        Alternatively, a sequence of phases that run in order in each step. All phases of a step receive the
        same batch, so one phase can add a tensor to a dict batch for the next.
    draw
        Function that returns a batch when called as ``draw(rng, batch_size)``. `rng` must be its only source
        of randomness.
    validation
        Batches on which `metrics` are computed with a fixed seed, before training and up to ten times during
        it. It may be empty.
    settings
        Training settings.
    workspace
        Directory for checkpoints, usually `Inputs.workspace`. A call with the same settings and data resumes
        from them exactly. If None, no checkpoints are written.
    name
        Prefix of the weights that are read from ``settings.start_from``, as in `weights_of`.
    metrics
        Function with the same signature as `losses`. If None, the losses are used.
    schedule
        Function from the completed fraction of the training to a factor on the learning rate.
    average
        Decay of an exponential moving average of the weights, which is then validated and returned instead of
        the network. If None, no average is kept.
    convolutional
        Whether to use the channels-last memory format, and to let ``precision="auto"`` select bfloat16.

    Returns
    -------
    tuple[torch.nn.Module, dict[str, list[float]]]
        The network in evaluation mode, and the history of each metric. The entry ``"step"`` has the step of
        each validation.

    Raises
    ------
    SettingError
        If torch is not installed, the device is not available, or a checkpoint cannot be written.
    InputError
        If training diverges, or the weights of ``settings.start_from`` do not match the network.
    """
    device = choose_device(settings.device)
    from .loop import TrainingLoop, fork_seeded_rng  # imports torch, which choose_device has checked for

    loop = TrainingLoop(
        phases=[Phase(losses)] if callable(losses) else list(losses),
        draw=draw,
        validation=validation,
        metrics=metrics,
        schedule=schedule,
        average=average,
        settings=settings,
        device=device,
        convolutional=convolutional,
        name=name,
    )
    with fork_seeded_rng(settings.seed, device):
        return loop.train_network(build(), workspace)
