"""Training of the dictionary, its clusters and the cell diameter on a sample of frames."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch

from platewise import InputError
from platewise.models import (
    FrameSource,
    Inputs,
    ModelUse,
    Trained,
    find_frames,
    held_out_wells,
    sample_order,
    train_network,
    trained_wells,
    weights_of,
)

from .clusters import fit_clusters
from .network import KERNEL_SIZE, Dictionary, compute_relative_losses
from .patches import encode_patches, estimate_noise_level, prepare_input
from .segmentation import compute_maps, estimate_diameter
from .settings import DictionarySettings, Preprocessing, get_preprocessing

log = logging.getLogger(__name__)

MAX_TRAINING_FRAMES, MAX_VALIDATION_FRAMES = 48, 8
MAX_PIXELS = 12_000_000
"""The limit for all training frames together. Frames are cropped to meet it."""
MAX_CLUSTERED_PATCHES = 30_000
PATCHES_PER_CROP_SIDE = 8


@dataclass(frozen=True)
class _InputReader:
    """Reads frames as network input."""

    channels: tuple[str, ...]
    units: Sequence[float | None]
    pixel_size: float | None

    def read_images(self, sources: Sequence[FrameSource], min_side: int) -> list[np.ndarray]:
        """Return the input for each frame that has data, cropped to its fraction of `MAX_PIXELS`."""
        max_side = max(min_side, int((MAX_PIXELS / max(len(sources), 8)) ** 0.5))
        rng, matching, images = np.random.default_rng(0), ModelUse(), []
        for source in sources:
            channels = matching.match_channels(self.channels, source.layout)
            if (frame := source.read(channels)) is None:
                continue
            zoom = matching.match_scale(self.pixel_size, source.layout)
            pixels = prepare_input(frame, channels, self.units, zoom)
            if min(pixels.shape[1:]) < min_side:
                raise InputError(
                    f"The sites of {source.well[0]} have {frame.shape[0]} x {frame.shape[1]} pixels, but "
                    f"training needs {min_side} on each side. Use larger sites, or reduce patch."
                )
            images.append(_draw_crop(rng, pixels, max_side).copy())
        return images


def train_dictionary(settings: DictionarySettings, inputs: Inputs) -> Trained:
    """Train on the wells that are not held out."""
    sources = sample_order(find_frames(inputs))
    validation_wells = held_out_wells((source.well for source in sources), settings)
    training_sources = [s for s in sources if s.well not in validation_wells][:MAX_TRAINING_FRAMES]
    validation_sources = [s for s in sources if s.well in validation_wells][:MAX_VALIDATION_FRAMES]
    reader = _create_reader(settings, training_sources)
    crop_size = (PATCHES_PER_CROP_SIDE + 1) * settings.patch // 2 + KERNEL_SIZE - 1
    images = reader.read_images(training_sources, crop_size)
    if not images:
        raise InputError(f"No training site has data for {', '.join(reader.channels)}. Check the plate.")
    validation_images = reader.read_images(validation_sources, crop_size)
    rng = np.random.default_rng(0)

    def compute_losses(network: Dictionary, batch: torch.Tensor) -> dict[str, torch.Tensor]:
        terms = network.compute_loss_terms(batch)
        return compute_relative_losses(terms, sparsity=settings.sparsity, smoothness=settings.smoothness)

    def compute_metrics(network: Dictionary, batch: torch.Tensor) -> dict[str, torch.Tensor]:
        terms = network.compute_loss_terms(batch)
        return {**compute_relative_losses(terms, sparsity=1, smoothness=1), "spread": terms["spread"]}

    network, history = train_network(
        partial(Dictionary.from_settings, settings, len(reader.channels)),
        compute_losses,
        draw=partial(draw_crops, images, crop_size),
        validation=[draw_crops(validation_images, crop_size, rng, 64)] if validation_images else [],
        settings=settings,
        workspace=inputs.workspace,
        metrics=compute_metrics,
    )

    grids, contrasts = zip(*(encode_patches(network, image) for image in images), strict=True)
    weights = np.concatenate([grid.reshape(-1, settings.atoms) for grid in grids])
    indices = np.random.default_rng(settings.seed).permutation(len(weights))[:MAX_CLUSTERED_PATCHES]
    clusters, background_count = fit_clusters(
        weights[indices], np.concatenate(contrasts, axis=None)[indices], settings.clusters, settings.seed
    )
    maps = [compute_maps(grid, clusters, background_count) for grid in grids]
    diameter = round(network.stride * estimate_diameter(maps), 1)
    if diameter < 3 * settings.patch and settings.patch > 4:
        log.warning(
            "Cells with a diameter of %.0f pixels are small for patch=%d. Try a smaller patch.",
            diameter,
            settings.patch,
        )
    summary = (
        f"Learned {settings.atoms} atoms from {', '.join(reader.channels)} in {len(images)} "
        f"frame{'s' * (len(images) > 1)}."
    )
    if validation_images:
        summary += f" On held-out wells they explain {1 - history['stein'][-1]:.0%} of the spread."
    summary += (
        f" {settings.clusters - background_count} of {settings.clusters} clusters are foreground. They cover "
        f"{clusters.area_fractions[background_count:].sum():.0%} of the area, and the typical cell diameter "
        f"is {diameter:.0f} pixels."
    )
    return Trained(
        arrays=weights_of(network) | clusters.to_arrays(),
        preprocessing=Preprocessing(units=list(reader.units), background=background_count, diameter=diameter),
        channels=reader.channels,
        pixel_size=reader.pixel_size,
        validation={
            "wells": sorted(validation_wells),
            "trained_wells": trained_wells((source.well for source in training_sources), settings),
            "history": history,
        },
        summary=summary,
    )


def draw_crops(images: Sequence[np.ndarray], side: int, rng: np.random.Generator, count: int) -> np.ndarray:
    """Return `count` random square crops of `images`, randomly flipped and rotated by right angles."""
    crops = [_draw_crop(rng, images[index], side) for index in rng.integers(len(images), size=count)]
    return np.array(
        [np.rot90(crop[..., :: rng.choice([1, -1])], int(rng.integers(4)), (1, 2)) for crop in crops]
    )


def _draw_crop(rng: np.random.Generator, pixels: np.ndarray, side: int) -> np.ndarray:
    top, left = (rng.integers(max(length - side, 0) + 1) for length in pixels.shape[1:])
    return pixels[:, top : top + side, left : left + side]


def _create_reader(settings: DictionarySettings, sources: Sequence[FrameSource]) -> _InputReader:
    if initial := settings.starting_model():
        trained = initial.trained
        return _InputReader(trained.channels, get_preprocessing(trained)["units"], trained.pixel_size)
    layout = sources[0].layout
    channels = layout.select_channels(settings.channels or layout.transmitted or None)
    units: dict[str, float | None] = dict.fromkeys(channels)
    # A stain has one unit for all frames, because its brightness is a phenotype. Illumination is not.
    if stains := [name for name in channels if name in layout.stains]:
        frames = (source.read(ModelUse().match_channels(channels, source.layout)) for source in sources)
        noise_levels = [
            [estimate_noise_level(frame, name) for name in stains]
            for frame in islice(filter(None, frames), 8)
        ]
        medians = np.median(noise_levels, axis=0).tolist() if noise_levels else ()
        units.update(zip(stains, medians, strict=False))
    return _InputReader(channels, list(units.values()), layout.pixel_size)
