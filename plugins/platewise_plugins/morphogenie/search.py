"""Model selection by a grid search over gamma. A single value is a grid of one."""

import logging
from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

import platewise
from platewise.models import Inputs, Trained, load_backbone

from .fidelity import build_backbone_distance, compute_fidelity
from .interpretation import compute_disentanglement_score, compute_heat_map
from .settings import MorphoGenieSettings
from .training import train_stages
from .vae import ARCHITECTURES

log = logging.getLogger(__name__)

METRIC_SIGNS = {"score": -1, "mse": 1, "ssim": -1, "frechet": 1}
"""The sign with which a lower value of each metric is better."""
TRAVERSED_CELL_COUNT = 20
COMPARED_CELL_COUNT = 256
MIN_ACTIVE_STD = 0.3
"""A latent is active if its standard deviation over the cells exceeds this."""


def train_best_model(settings: MorphoGenieSettings, inputs: Inputs) -> Trained:
    """Train a model for each value of ``settings.gamma``, and return the best one."""
    gammas = tuple(dict.fromkeys(settings.gamma))
    is_search = len(gammas) > 1
    if is_search and settings.variant == "vae":
        raise platewise.SettingError(
            f"gamma has {len(gammas)} values, but variant=vae does not use gamma. Set one value, or choose "
            "another variant."
        )
    if settings.select == "frechet" and settings.backbone == "none":
        raise platewise.SettingError(
            "select=frechet requires a backbone, but backbone=none. Set backbone, or choose another metric."
        )
    uses_backbone = is_search and settings.backbone != "none"
    backbone = load_backbone(settings.backbone, settings.device) if uses_backbone else None
    cells = settings.cut_cells(inputs, ARCHITECTURES[settings.size].side)
    images = cells.store.read(
        cells.evaluation_rows[:COMPARED_CELL_COUNT] if is_search else cells.evaluation_rows
    )["images"]
    distance = build_backbone_distance(images, backbone) if backbone else None
    split = "held-out" if len(cells.held_out) >= 2 else "training"

    candidates, grid = [], []
    for gamma in gammas:
        stages = train_stages(settings.model_copy(update={"gamma": (gamma,)}), cells, inputs.workspace)
        codes, metrics = stages.networks.encode(images), compute_fidelity(stages.networks, images, distance)
        active_count = int((codes.std(axis=0) > MIN_ACTIVE_STD).sum())
        validation = {
            **cells.trained.validation,
            "gamma": gamma,
            "active_latents": active_count,
            **metrics,
            "history": stages.histories,
        }
        summary = (
            f"{active_count} of {settings.latents} latents are active after training on "
            f"{len(cells.training):,} cells ({', '.join(cells.trained.channels)}). The decoder reconstructs "
            f"{split} cells with an SSIM of {metrics['decoder']['ssim']:.2f}."
        )
        candidates.append(
            replace(cells.trained, arrays=stages.arrays, validation=validation, summary=summary)
        )
        if is_search:
            score = compute_disentanglement_score(
                compute_heat_map(stages.networks, codes[:TRAVERSED_CELL_COUNT])
            )
            grid.append({"gamma": gamma, "score": score, **metrics.get("gan", metrics["decoder"])})
            log.info("%s", ", ".join(f"{name} {value:.3g}" for name, value in grid[-1].items()))
    if not is_search:
        return candidates[0]
    index = select_best_index(grid, settings.select)
    best = candidates[index]
    return replace(
        best,
        validation={**best.validation, "grid": grid, "backbone": settings.backbone},
        summary=f"{best.summary} The grid search selected gamma={gammas[index]:g}.",
    )


def select_best_index(grid: list[dict[str, float]], metric: str) -> int:
    """Return the row of `grid` that is best by `metric`, or by mean rank. The score breaks ties."""
    ranks = {
        name: rankdata([sign * row[name] for row in grid])
        for name, sign in METRIC_SIGNS.items()
        if name in grid[0]
    }
    primary_ranks = np.mean(list(ranks.values()), axis=0) if metric == "rank" else ranks[metric]
    return int(np.lexsort((ranks["score"], primary_ranks))[0])
