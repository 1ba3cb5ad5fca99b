"""Interpretation of each latent by the variance of the 35 features along its traversal."""

import warnings

import numpy as np
from scipy import ndimage

from platewise import Objects, Progress
from platewise.models import resize

from .._shared.morphometry.components import select_largest_components
from .features import compute_bulk_features, compute_texture_features
from .genie import TrainedNetworks
from .names import CATEGORIES, FEATURES

TRAVERSAL_OFFSETS = np.linspace(-3, 3, 10)
FOREGROUND_THRESHOLD = 0.08
MIN_MEASURED_SIDE = 64
"""Smaller images are upsampled to this side length, so that a mask's area and perimeter vary smoothly."""


def compute_heat_map(
    networks: TrainedNetworks, codes: np.ndarray, channel_index: int | None = None
) -> np.ndarray:
    """Return the (latents, 35) variance of each standardized feature along each latent (cell mean)."""
    variance_maps = []
    with Progress("Traversing the latents", len(codes), "cells") as progress:
        for index, code in enumerate(codes):
            images = networks.traverse_latents(code, TRAVERSAL_OFFSETS, seed=index)
            features = measure_crops(images.reshape(-1, *images.shape[2:]), channel_index)
            variance_maps.append(compute_variance_map(features.reshape(*images.shape[:2], -1)))
            progress.advance()
    mean: np.ndarray = np.mean(variance_maps, axis=0)
    return mean


def compute_variance_map(features: np.ndarray) -> np.ndarray:
    """Reduce one cell's (latents, offsets, features) array to (latents, features), ignoring NaN."""
    # NumPy warns about a traversal with fewer than two cells. Its variance becomes 0 here.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning), np.errstate(all="ignore"):
        total_variance = np.nanvar(features, axis=(0, 1), ddof=1)
        is_variable = total_variance > 1e-20 * np.nanmean(np.square(features), axis=(0, 1))
        ratios = np.nanvar(features, axis=1, ddof=1) / np.where(is_variable, total_variance, np.inf)
    variance_map: np.ndarray = np.nan_to_num(ratios)
    return variance_map


def average_by_category(variances: np.ndarray) -> np.ndarray:
    """Return the (latents, 3) means of a heat map over the bulk, global and local features."""
    return np.column_stack([variances[:, indices].mean(axis=1) for indices in CATEGORIES.values()])


def compute_disentanglement_score(variances: np.ndarray) -> float:
    """Return the mean, over the categories of a heat map, of the largest category mean of any latent."""
    return float(average_by_category(variances).max(axis=0).mean())


def measure_crops(images: np.ndarray, channel_index: int | None = None) -> np.ndarray:
    """Return the 35 features of the largest thresholded object in each crop, or NaN if there is none.

    `images` has the shape (crops, channels, side, side). Without `channel_index`, channels are averaged.
    """
    side = max(images.shape[-1], MIN_MEASURED_SIDE)
    padded = np.pad(resize(images, (side, side)), [(0, 0), (0, 0), (1, 1), (1, 1)])
    intensity = padded.mean(axis=1) if channel_index is None else padded[:, channel_index]
    # The crops are stacked vertically into one image, in which the padding separates them.
    foreground = (padded.max(axis=1) > FOREGROUND_THRESHOLD).reshape(-1, side + 2)
    foreground = ndimage.binary_opening(foreground, iterations=side // 64)
    background_labels, _ = ndimage.label(~foreground)
    masks = (background_labels != background_labels[0, 0]).reshape(intensity.shape)
    labels = masks * np.arange(1, len(masks) + 1, dtype=np.int32)[:, None, None]
    objects = select_largest_components(Objects(labels.reshape(-1, side + 2)))
    features = np.full((len(images), len(FEATURES)), np.nan)
    if len(objects):
        values = objects.gather(intensity.reshape(-1, side + 2))
        features[objects.ids - 1] = np.hstack(
            [compute_bulk_features(objects, 1), compute_texture_features(objects, values, 1)]
        )
    return features
