"""Training on plates that have both brightfield and stains."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from platewise import InputError, models
from platewise.models import FrameSource, Inputs, Trained

from .architecture import SIZES
from .augmentation import CachedField, CropSampler
from .intensities import (
    BRIGHTFIELD_PERCENTILES,
    STAIN_PERCENTILES,
    Levels,
    compute_levels,
    compute_transmission,
)
from .metadata import ModelMetadata
from .monet import LICENSE_NOTICE
from .network import FlowNetwork
from .optimizer import Muon
from .reader import TrainingReader, create_reader
from .settings import StainTrainingSettings
from .sources import select_frames

MAX_LEVEL_FRAMES, LEVEL_PIXELS_PER_IMAGE = 64, 50_000
"""The sample from which the black and white levels are estimated."""
MAX_VALIDATION_FIELDS = 32
VALIDATION_PIXELS = 500_000
WARMUP_FRACTION = 0.03


def train_stain_model(settings: StainTrainingSettings, inputs: Inputs) -> Trained:
    """Train a new model, or fine-tune `settings.start_from` with its architecture, stains and scale."""
    sources = select_frames(inputs, settings.wells)
    initial = settings.starting_model()
    initial_metadata = ModelMetadata.from_trained(initial.trained) if initial else None
    reader = create_reader(settings, sources, initial.trained if initial else None)
    architecture = initial_metadata.architecture if initial_metadata else SIZES[settings.size]
    architecture = replace(architecture, crop=settings.crop or architecture.crop)
    learning_rate = settings.learning_rate or (3e-3 if architecture.local else 1e-4)
    drop_reference = settings.drop_reference
    if drop_reference is None:
        drop_reference = 0.5 if architecture.local else 0.1

    validation_wells = models.held_out_wells((source.well for source in sources), settings)
    ordered = models.sample_order(sources)
    training_sources = [source for source in ordered if source.well not in validation_wells]
    validation_sources = [source for source in ordered if source.well in validation_wells]
    levels = _estimate_levels(reader, training_sources, initial_metadata.levels if initial_metadata else None)

    def compute_rate_factor(progress: float) -> float:
        return min((progress + 1 / settings.steps) / WARMUP_FRACTION, 1) * models.cosine(progress)

    with models.scratch_folder(inputs) as directory:
        training_cache = _cache_fields(reader, levels, training_sources, directory / "training")
        fields = list(islice(training_cache, settings.max_fields))
        validation_cache = _cache_fields(reader, levels, validation_sources, directory / "validation")
        validation_fields = list(islice(validation_cache, MAX_VALIDATION_FIELDS))
        validation_sampler = CropSampler(validation_fields, architecture.crop, drop_reference=1)
        batch_pixels, rng = settings.batch_size * architecture.crop**2, np.random.default_rng(0)
        batch_count = (
            min(max(VALIDATION_PIXELS // batch_pixels, 1), settings.steps) if validation_fields else 0
        )
        network, history = models.train_network(
            lambda: FlowNetwork(architecture, len(reader.stains)),
            [models.Phase(FlowNetwork.compute_losses, optimiser=Muon if architecture.local else models.adam)],
            draw=CropSampler(fields, architecture.crop, drop_reference).draw_batch,
            validation=[validation_sampler.draw_batch(rng, settings.batch_size) for _ in range(batch_count)],
            settings=settings.model_copy(update={"learning_rate": learning_rate}),
            workspace=inputs.workspace,
            schedule=compute_rate_factor,
            average=0.995,
            convolutional=True,
        )
    summary = f"Learned {', '.join(reader.stains)} from the brightfield of {len(fields)} field(s)."
    if initial and LICENSE_NOTICE in initial.trained.summary:
        summary += f" {LICENSE_NOTICE}"
    if "flow" in history:
        summary += (
            f" On {len(validation_wells)} held-out well(s), the flow error went from "
            f"{history['flow'][0]:.3g} to {history['flow'][-1]:.3g}."
        )
    training_wells = models.trained_wells((source.well for source in training_sources), settings)
    return Trained(
        arrays=models.weights_of(network),
        preprocessing=ModelMetadata(
            architecture, reader.stains, reader.binning, levels, training_wells
        ).to_dict(),
        channels=reader.brightfield[:1],
        pixel_size=reader.pixel_size,
        validation={"held_out_wells": sorted(validation_wells), "history": history},
        summary=summary,
    )


def _estimate_levels(
    reader: TrainingReader, sources: Sequence[FrameSource], initial: Levels | None
) -> Levels:
    """Return the levels of the data set. `initial` supplies those of brightfield and of missing stains."""
    rng = np.random.default_rng(0)
    brightfield_samples: list[np.ndarray] = []
    stain_samples: list[list[np.ndarray]] = [[] for _ in reader.stains]
    for planes, images in islice(filter(None, map(reader.read_frame, sources)), MAX_LEVEL_FRAMES):
        for plane in planes:
            brightfield_samples.append(
                rng.choice(compute_transmission(plane).ravel(), LEVEL_PIXELS_PER_IMAGE)
            )
        for samples, image in zip(stain_samples, images, strict=True):
            if image is not None:
                samples.append(rng.choice(image.ravel(), LEVEL_PIXELS_PER_IMAGE))
    if not brightfield_samples:
        raise InputError(
            "No training site has data for its brightfield and all its stains. Check the plate with "
            "platewise inspect, or exclude a blank channel with channels.ignore."
        )
    defaults = initial.stains if initial else [(0.0, 1.0)] * len(stain_samples)
    return Levels(
        initial.brightfield
        if initial
        else compute_levels(np.array(brightfield_samples), BRIGHTFIELD_PERCENTILES),
        [
            compute_levels(np.array(samples), STAIN_PERCENTILES) if samples else default
            for samples, default in zip(stain_samples, defaults, strict=True)
        ],
    )


def _cache_fields(
    reader: TrainingReader, levels: Levels, sources: Sequence[FrameSource], prefix: Path
) -> Iterator[CachedField]:
    """Encode each complete frame, and write it to a file whose path starts with `prefix`."""
    for index, (planes, stains) in enumerate(filter(None, map(reader.read_frame, sources))):
        encoded = [*map(levels.encode_brightfield, planes), *levels.encode_stains(stains, planes.shape[1:])]
        path = Path(f"{prefix}{index}.npy")
        np.save(path, np.array(encoded, np.float16))
        yield CachedField(path, np.array([image is not None for image in stains]))
