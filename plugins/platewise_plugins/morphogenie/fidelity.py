"""Metrics of the similarity between reconstructed and real cells."""

from collections.abc import Callable

import numpy as np
import torch

from platewise.models import Backbone, frechet_distance, ssim
from platewise.profiles import compute_column_mean

from .genie import TrainedNetworks
from .interpretation import measure_crops

BACKBONE_SIDE_RANGE = (56, 224)
MAX_Z_SCORE = 10
"""Standardized features are clipped to this, so that one degenerate image cannot dominate a distance."""

type Distance = Callable[[np.ndarray], float]
"""A function from crops to their Frechet distance from a fixed set of real crops."""


def compute_fidelity(
    networks: TrainedNetworks, images: np.ndarray, distance: Distance | None
) -> dict[str, dict[str, float]]:
    """Return the MSE, SSIM and `distance` of the decoder's and the GAN's reconstructions of `images`."""
    codes = networks.encode(images)
    reconstructions = {"decoder": networks.decode(codes)}
    if networks.generator:
        reconstructions["gan"] = networks.generate_images(codes)
    metrics = {}
    for name, reconstructed in reconstructions.items():
        quantized = (reconstructed * 255).round() / 255  # the real crops are stored with 8 bits
        similarity = ssim(torch.from_numpy(quantized), torch.from_numpy(images)).mean()
        metrics[name] = {"mse": float(np.square(quantized - images).mean()), "ssim": float(similarity)}
        if distance:
            metrics[name]["frechet"] = distance(quantized)
    return metrics


def build_backbone_distance(real_images: np.ndarray, backbone: Backbone) -> Distance:
    """Return the distance function on the embeddings that `backbone` computes for each channel."""
    side = int(np.clip(real_images.shape[-1] * 7 // 4, *BACKBONE_SIDE_RANGE))
    reference = backbone.embed(real_images, size=side)
    return lambda images: frechet_distance(reference, backbone.embed(images, size=side))


def build_feature_distance(real_images: np.ndarray, channel_index: int | None = None) -> Distance:
    """Return the distance function on the 35 features, standardized by those of `real_images`.

    An image without a cell gets `MAX_Z_SCORE` in every feature.
    """
    real_features = measure_crops(real_images, channel_index)
    mean = compute_column_mean(real_features)
    std = np.sqrt(compute_column_mean(np.square(real_features - mean)))
    is_variable = std > 1e-6 * np.abs(mean)

    def standardize_features(features: np.ndarray) -> np.ndarray:
        scores = (features - mean)[:, is_variable] / std[is_variable]
        scores[np.isnan(features).all(axis=1)] = MAX_Z_SCORE
        clipped: np.ndarray = np.nan_to_num(scores).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        return clipped

    reference = standardize_features(real_features)
    return lambda images: frechet_distance(
        reference, standardize_features(measure_crops(images, channel_index))
    )
