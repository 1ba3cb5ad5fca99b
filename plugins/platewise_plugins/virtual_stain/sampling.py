"""Integration of the flow from noise to stains, in tiles, for a field of any size."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from platewise.models import Precision, in_tiles, mixed_precision

from .network import FlowNetwork

TILE_MARGIN = 32
BLEND_WIDTH = 32
LOCAL_TILE_SIZE = 768


def sample_stains(
    network: FlowNetwork,
    conditions: np.ndarray,
    noise: np.ndarray,
    *,
    step_count: int,
    tile_size: int | None = None,
    precision: Precision = "float32",
) -> np.ndarray:
    """Return encoded stains, by Euler steps from `noise`. Both inputs are ``(channels, rows, columns)``.

    Tiles share the field's noise and are blended within every step, so adjacent tiles converge to one image.
    Tiles that were sampled independently would give different images.
    """
    architecture, device = network.architecture, next(network.parameters()).device
    if tile_size is None:
        min_tile_size = 2 * (TILE_MARGIN + BLEND_WIDTH)
        tile_size = LOCAL_TILE_SIZE if architecture.local else max(architecture.crop, min_tile_size)
    margin, blend = (0, 0) if max(noise.shape[1:]) <= tile_size else (TILE_MARGIN, BLEND_WIDTH)
    condition_tensor, stains = torch.tensor(conditions, device=device), torch.tensor(noise, device=device)
    times = network.shift_times(torch.linspace(1, 0, step_count + 1, device=device))

    def predict_velocity(time: Tensor, tile: Tensor) -> Tensor:
        velocities: Tensor = network(tile[None, : len(conditions)], tile[None, len(conditions) :], time)
        return velocities[0]

    with torch.inference_mode(), mixed_precision(device, precision):
        for time, next_time in zip(times[:-1, None], times[1:], strict=True):
            velocity = in_tiles(
                partial(predict_velocity, time),
                torch.cat([condition_tensor, stains]),
                size=tile_size - 2 * margin - blend,
                margin=margin,
                blend=blend,
                multiple=architecture.size_multiple,
            )
            stains = stains + (next_time - time) * velocity
    return stains.cpu().numpy()
