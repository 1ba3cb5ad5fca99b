"""Training the autoencoder and clustering its embedding."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from platewise.models import (
    Backbone,
    Inputs,
    Trained,
    load_backbone,
    ssim,
    to_device,
    train_network,
    weights_of,
)

from .clusters import find_clusters
from .network import AutoencoderNetwork, get_crop_side
from .settings import AutoencoderSettings

KL_WEIGHT = 0.001
FINAL_RATE_FACTOR = 0.05


def train_autoencoder(settings: AutoencoderSettings, inputs: Inputs) -> Trained:
    """Return the network's weights, and the embeddings, t-SNE positions and clusters of the landmarks."""
    loss_functions: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "mae": _compute_mae_loss,
        "ssim": _compute_ssim_loss,
    }
    if "perceptual" in settings.losses:
        backbone = load_backbone(settings.backbone, settings.device)
        loss_functions["perceptual"] = partial(compute_perceptual_loss, backbone=backbone)
    cells = settings.cut_cells(inputs, get_crop_side(settings.size))

    def compute_losses(network: AutoencoderNetwork, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        reconstructions, divergence = network.reconstruct_images(**batch)
        terms: dict[str, Tensor] = {
            name: loss_functions[name](reconstructions, batch["images"]) for name in settings.losses
        }
        return terms if divergence is None else terms | {"kl": KL_WEIGHT * divergence}

    network, history = train_network(
        partial(AutoencoderNetwork, settings.size, len(cells.trained.channels), settings.variant),
        compute_losses,
        draw=cells.draw,
        validation=cells.validation,
        metrics=_compute_metrics,
        settings=settings,
        workspace=inputs.workspace,
        schedule=lambda progress: FINAL_RATE_FACTOR**progress,
        convolutional=True,
    )
    with torch.inference_mode():
        batches = cells.store.batches(cells.training[: settings.landmarks])
        embeddings = np.vstack([network(**to_device(batch, network.blur.device)).cpu() for batch in batches])
    positions, clusters = find_clusters(embeddings, min_fraction=settings.min_cluster, seed=settings.seed)
    landmarks = {
        "landmarks.embeddings": embeddings,
        "landmarks.places": positions,
        "landmarks.clusters": clusters,
    }
    final_metrics: dict[str, float] = {name: history[name][-1] for name in ("mae", "ssim") if name in history}
    summary = (
        f"{len(cells.training):,} cells of {', '.join(cells.trained.channels)} form {clusters.max() + 1} "
        f"clusters, and {np.mean(clusters < 0):.0%} are in no cluster."
    )
    if final_metrics:
        summary += f" Held-out cells are reconstructed with an SSIM of {final_metrics['ssim']:.2f}."
    return replace(
        cells.trained,
        arrays=weights_of(network) | landmarks,
        validation={**cells.trained.validation, **final_metrics, "history": history},
        summary=summary,
    )


def compute_perceptual_loss(images: Tensor, targets: Tensor, backbone: Backbone) -> Tensor:
    """Return LPIPS without its learned weights: the mean squared distance of unit-length layer features."""
    layers = backbone.compute_outputs(images.flatten(0, 1), output_hidden_states=True).hidden_states
    with torch.no_grad():
        target_layers = backbone.compute_outputs(
            targets.flatten(0, 1), output_hidden_states=True
        ).hidden_states
    distances = []
    for features, target_features in zip(layers, target_layers, strict=True):
        axis = 1 if features.ndim == 4 else 2
        unit_features = normalize(features.float(), dim=axis, eps=1e-3)
        unit_targets = normalize(target_features.float(), dim=axis, eps=1e-3)
        distances.append((unit_features - unit_targets).square().sum(axis).mean())
    return torch.stack(distances).mean()


def _compute_mae_loss(images: Tensor, targets: Tensor) -> Tensor:
    return 2 * (images - targets).abs().mean()  # the factor converts to the input range of -1 to 1


def _compute_ssim_loss(images: Tensor, targets: Tensor) -> Tensor:
    return 1 - ssim(images, targets).mean()


def _compute_metrics(network: AutoencoderNetwork, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    reconstructions = network.reconstruct_images(**batch)[0].clamp(0, 1)
    return {
        "mae": (reconstructions - batch["images"]).abs().mean(),
        "ssim": ssim(reconstructions, batch["images"]).mean(),
    }
