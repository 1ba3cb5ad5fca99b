"""Training of both stages for one value of gamma."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from platewise.models import TrainingCells, cosine, train_network, weights_of

from .gan import Gan, GanObjective
from .genie import TrainedNetworks
from .settings import MorphoGenieSettings
from .unmixing import unmix_latents
from .vae import ARCHITECTURES, Vae

MAX_UNMIXING_CELLS = 20_000

type History = dict[str, list[float]]


@dataclass(frozen=True)
class TrainedStages:
    """The result of one training run."""

    networks: TrainedNetworks
    arrays: dict[str, np.ndarray]
    """The weights of all networks."""
    histories: dict[str, History]
    """The validation history of each stage."""


def train_stages(
    settings: MorphoGenieSettings, cells: TrainingCells, workspace: Path | None
) -> TrainedStages:
    """Train the VAE with the first value of ``settings.gamma``, and then the GAN unless it has no steps."""
    vae, vae_history = _train_vae(settings, cells, workspace)
    if not settings.gan_steps:
        return TrainedStages(TrainedNetworks(vae, None), weights_of(vae, "vae"), {"vae": vae_history})
    gan, gan_history = _train_gan(vae, settings, cells, workspace)
    arrays = weights_of(vae, "vae") | weights_of(gan, "gan")
    return TrainedStages(
        TrainedNetworks(vae, gan.generator), arrays, {"vae": vae_history, "gan": gan_history}
    )


def _train_vae(
    settings: MorphoGenieSettings, cells: TrainingCells, workspace: Path | None
) -> tuple[Vae, History]:
    build_vae = partial(Vae.from_settings, settings, len(cells.trained.channels))
    is_annealed = not (ARCHITECTURES[settings.size].is_published or settings.start_from)
    with torch.device("meta"):
        phases = build_vae().build_phases(settings.gamma[0], settings.steps // 2 if is_annealed else 0)
    vae, history = train_network(
        build_vae,
        phases,
        draw=cells.draw,
        validation=cells.validation,
        settings=settings,
        workspace=workspace,
        name="vae",
        schedule=_select_schedule(settings),
        convolutional=True,
    )
    if settings.unmix and settings.variant == "factor-vae":
        batches = cells.store.batches(cells.training[:MAX_UNMIXING_CELLS])
        unmix_latents(
            vae, np.vstack([TrainedNetworks(vae, None).encode(batch["images"]) for batch in batches])
        )
    return vae, history


def _train_gan(
    vae: Vae, settings: MorphoGenieSettings, cells: TrainingCells, workspace: Path | None
) -> tuple[Gan, History]:
    objective = GanObjective(vae.requires_grad_(False), settings.distillation, settings.r1)
    overrides: dict[str, float | None] = {
        "steps": settings.gan_steps,
        "batch_size": settings.gan_batch_size,
        "learning_rate": settings.gan_learning_rate,
    }
    if (base_model := settings.starting_model()) and not dict(base_model.model)["gan_steps"]:
        overrides["start_from"] = None  # the base model has no GAN weights
    return train_network(
        partial(Gan, vae),
        objective.build_phases(),
        draw=lambda rng, count: cells.draw(rng, count) | {"penalty": objective.sample_penalty_weight(rng)},
        validation=cells.validation[:1],
        settings=settings.model_copy(update=overrides),
        workspace=workspace,
        name="gan",
        metrics=objective.compute_metrics,
        schedule=_select_schedule(settings),
        average=0.999 if vae.architecture.is_published else 0.995,
        convolutional=True,
    )


def _select_schedule(settings: MorphoGenieSettings) -> Callable[[float], float]:
    """Return the paper's constant learning rate schedule, or a cosine schedule with a linear warm-up."""
    if ARCHITECTURES[settings.size].is_published:
        return lambda _: 1.0
    return lambda progress: min(1, 0.05 + 50 * progress) * cosine(progress)
