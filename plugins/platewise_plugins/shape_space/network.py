"""The torch autoencoder, with adversarial, plain and variational training."""

from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import nn
from torch.nn.functional import softplus

from platewise.models import Phase, adam, train_network, weights_of

from .latent import NEGATIVE_SLOPE
from .settings import LatentSettings

HIDDEN_WIDTHS = {"small": (32, 32), "paper": (16, 8)}
"""The hidden layer width of the autoencoder and of the critic, for each size."""
KL_WEIGHT = 0.005

type Tensors = dict[str, torch.Tensor]


class Autoencoder(nn.Module):
    """The encoder, decoder and critic. It standardizes its input, since the scaled features vary little."""

    centre: torch.Tensor
    spread: torch.Tensor

    def __init__(self, scaled: np.ndarray, size: str, *, weight_errors: bool) -> None:
        super().__init__()
        self.weight_errors = weight_errors
        (width, critic_width), feature_count = HIDDEN_WIDTHS[size], scaled.shape[1]
        self.encoder = _build_mlp(feature_count, width, width, 2)
        self.decoder = _build_mlp(2, width, width, feature_count)
        self.critic = _build_mlp(2, critic_width, critic_width, 1)
        self.register_buffer("centre", torch.tensor(scaled.mean(axis=0), dtype=torch.float32))
        self.register_buffer("spread", torch.tensor(scaled.std(axis=0).clip(1e-3), dtype=torch.float32))

    def compute_hidden_activations(self, scaled: torch.Tensor) -> torch.Tensor:
        """Return the input of the encoder's last layer."""
        values = (scaled - self.centre) / self.spread
        for layer in list(self.encoder)[:-1]:
            values = layer(values)
        return values

    def compute_reconstruction_loss(self, latent: torch.Tensor, scaled: torch.Tensor) -> torch.Tensor:
        """Return the mean squared error as a fraction of the features' variance.

        With `weight_errors`, each error is weighted by its feature's value, so that the rare large and
        branched cells are resolved in the latent space.
        """
        errors: torch.Tensor = self.decoder(latent) * self.spread + self.centre - scaled
        weights = (
            (scaled.clamp(min=0) + 0.05) / (self.centre.clamp(min=0) + 0.05) if self.weight_errors else 1
        )
        return (weights * errors.square()).mean() / self.spread.square().mean()


def _build_mlp(*widths: int) -> nn.Sequential:
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.LeakyReLU(NEGATIVE_SLOPE))]
    return nn.Sequential(*layers[:-1])


def fit_autoencoder(
    scaled: np.ndarray,
    settings: LatentSettings,
    method: Literal["aae", "ae", "vae"],
    workspace: Path | None = None,
) -> dict[str, np.ndarray]:
    """Train on `scaled`, and return the weights for a `LatentSpace`. Only ``"aae"`` trains the critic."""
    cells = scaled.astype(np.float32)

    def build_network() -> Autoencoder:
        network = Autoencoder(scaled, settings.size, weight_errors=not settings.columns)
        if method == "vae":
            network.log_variance = nn.Linear(HIDDEN_WIDTHS[settings.size][0], 2)
        if settings.start_from:
            for module in (network.encoder, network.decoder, network.critic):
                module[: 6 - 2 * settings.tuned_layers].requires_grad_(False)
        return network

    def sample_batch(rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        return {
            "cells": cells[rng.integers(len(cells), size=count)],
            "prior": rng.standard_normal((count, 2), "f4"),
        }

    def compute_autoencoder_losses(network: Autoencoder, batch: Tensors) -> Tensors:
        hidden = network.compute_hidden_activations(batch["cells"])
        latent, losses = network.encoder[-1](hidden), {}
        if method == "aae":
            batch["latent"] = latent.detach()
            losses["prior"] = settings.prior_weight * softplus(-network.critic(latent)).mean()
        elif method == "vae":
            log_variance = network.get_submodule("log_variance")(hidden)
            losses["prior"] = (
                KL_WEIGHT * (latent**2 + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2
            )
            latent = latent + batch["prior"] * (log_variance / 2).exp()
        return losses | {"reconstruction": network.compute_reconstruction_loss(latent, batch["cells"])}

    def compute_critic_loss(network: Autoencoder, batch: Tensors) -> Tensors:
        prior_logits, latent_logits = network.critic(torch.cat([batch["prior"], batch["latent"]])).chunk(2)
        return {"critic": softplus(-prior_logits).mean() + softplus(latent_logits).mean()}

    autoencoder_phase = Phase(
        compute_autoencoder_losses,
        lambda network: [
            value for name, value in network.named_parameters() if not name.startswith("critic")
        ],
        clip=None,
    )
    critic_phase = Phase(
        compute_critic_loss,
        lambda network: network.critic.parameters(),
        partial(adam, betas=(0.5, 0.99)),
        clip=None,
    )
    thread_count = torch.get_num_threads()
    # With layers this small, thread synchronization dominates, and can cost minutes on busy cores.
    torch.set_num_threads(1)
    try:
        network, _ = train_network(
            build_network,
            [autoencoder_phase, critic_phase] if method == "aae" else [autoencoder_phase],
            draw=sample_batch,
            validation=[],
            settings=settings,
            workspace=workspace,
        )
    finally:
        torch.set_num_threads(thread_count)
    return weights_of(network)
