"""Training of a U-Net on labeled fields, and its evaluation on held-out fields."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from platewise import InputError, Progress, SettingError
from platewise.models import (
    Inputs,
    Phase,
    Trained,
    adam,
    held_out_wells,
    scratch_folder,
    train_network,
    trained_wells,
    weights_of,
)

from .._shared.segmentation.matching import compute_f1_scores
from .batches import sample_batch
from .decoding import predict_labels
from .examples import Example, estimate_diameter, label_components, normalize_labeled_images, write_example
from .fields import LabeledField, build_file_fields, build_frame_field, find_labeled_frames, partition_inputs
from .network import Network, compute_losses
from .preprocessing import NETWORK_DIAMETER
from .settings import DEFAULT_MIN_AREA_FRACTION, LEVEL_WIDTHS, Preprocessing, UnetTrainingSettings

_MAX_EVALUATION_FIELDS = 32


@dataclass(frozen=True)
class _Dataset:
    fields: list[LabeledField]
    channels: tuple[str, ...]
    is_nuclear: bool
    """See `Preprocessing.nuclear`."""


def train_unet(settings: UnetTrainingSettings, inputs: Inputs) -> Trained:
    """Train a network on `inputs`, and evaluate it on the held-out fields if there are any."""
    dataset = _build_dataset(settings, inputs)
    held_out = held_out_wells((field.well for field in dataset.fields), settings)
    pixel_size = dataset.fields[0].pixel_size if all(field.pixel_size for field in dataset.fields) else None
    training: list[Example] = []
    validation: list[Example] = []
    diameters = []
    with scratch_folder(inputs) as directory:
        with Progress("Reading", len(dataset.fields), "fields") as progress:
            for field, signal, labels, diameter in _read_fields(dataset.fields, dataset.is_nuclear):
                file = directory / f"{len(training) + len(validation)}.npy"
                example = write_example(file, signal, labels, diameter or NETWORK_DIAMETER)
                (validation if field.well in held_out else training).append(example)
                if diameter and field.well not in held_out:
                    diameters.append(
                        diameter * (field.pixel_size or 1) / (pixel_size or field.pixel_size or 1)
                    )
                progress.advance()
        if not diameters:
            raise InputError(
                f"The training fields have no labeled {settings.objects.lower()}. Check that the masks are "
                "not empty."
            )
        sample = partial(sample_batch, is_nuclear=dataset.is_nuclear)
        rng = np.random.default_rng(0)
        network, history = train_network(
            lambda: Network(len(dataset.channels), LEVEL_WIDTHS[settings.size]),
            [Phase(compute_losses, optimiser=partial(adam, betas=(0.9, 0.98)))],
            draw=partial(sample, training),
            validation=[sample(validation, rng, 16) for _ in range(min(len(validation), 6))],
            settings=settings,
            workspace=inputs.workspace,
            schedule=lambda progress: min(0.02 + progress / 0.03, 1, (1 - progress) / 0.7),
            convolutional=True,
        )
    arrays, diameter = weights_of(network), float(np.median(diameters))
    object_count = sum(len(example.centers) for example in training)
    summary = f"Trained on {object_count:,} {settings.objects.lower()} in {len(training)} fields."
    scores = {}
    if validation:
        fields = [field for field in dataset.fields if field.well in held_out][:_MAX_EVALUATION_FIELDS]
        f1 = _evaluate_network(network.fuse_layers(), fields, dataset.is_nuclear, diameter)
        scores = {"f1_at_half": float(f1[0]), "mean_f1": float(f1.mean())}
        summary += (
            f" On {len(fields)} held-out fields, F1 is {f1[0]:.3f} at an IoU of 0.5, and "
            f"{f1.mean():.3f} on average from 0.5 to 0.9."
        )
    return Trained(
        arrays=arrays,
        preprocessing=Preprocessing(nuclear=dataset.is_nuclear, diameter=diameter),
        channels=dataset.channels,
        pixel_size=pixel_size,
        validation={
            **scores,
            "held_out": sorted("/".join(filter(None, well)) for well in held_out),
            "trained_wells": trained_wells({field.well for field in dataset.fields} - held_out, settings),
            "history": history,
        },
        summary=summary,
    )


def _build_dataset(settings: UnetTrainingSettings, inputs: Inputs) -> _Dataset:
    files, plates = partition_inputs(inputs)
    if interval := settings.skip_every:
        files = {image: files[image] for number, image in enumerate(files, 1) if number % interval}
    frames = find_labeled_frames(plates)[: settings.sites] if plates else []
    channels, initial_model = settings.channels, settings.starting_model()
    if channels is None and initial_model and not initial_model.trained.preprocessing["nuclear"]:
        channels = initial_model.trained.channels
    if channels is None and settings.objects == "Nuclei":
        channels = (frames[0].layout.require_nuclear() if frames else "DNA",)
    elif channels is None and frames:
        channels = frames[0].layout.stains or frames[0].layout.channels
    elif channels is None:
        raise SettingError(
            f"channels is required to train objects={settings.objects} on image files. Use the channel "
            "names of your plates, as in --set channels=DNA,AGP."
        )
    if len(set(channels)) < len(channels):
        raise SettingError(f"channels={','.join(channels)} has a duplicate. Give each channel a unique name.")
    layout = frames[0].layout if frames else inputs.recipe.channels.build_layout(list(channels))
    fields = build_file_fields(files, len(channels), inputs.recipe.choices.pixel_size)
    fields += [build_frame_field(source, channels, settings.objects) for source in frames]
    return _Dataset(fields, channels, settings.objects == "Nuclei" and channels == (layout.nuclear,))


def _read_fields(
    fields: Sequence[LabeledField], is_nuclear: bool
) -> Iterator[tuple[LabeledField, np.ndarray, np.ndarray, float | None]]:
    """Yield each usable field with its normalized channels, its labels and their typical diameter."""
    for field in fields:
        if content := field.read():
            images, labels = content[0], label_components(content[1])
            signal = normalize_labeled_images(images, labels, is_nuclear=is_nuclear)
            yield field, signal, labels, estimate_diameter(labels)


def _evaluate_network(
    network: Network, fields: Sequence[LabeledField], is_nuclear: bool, default_diameter: float
) -> np.ndarray:
    """Return F1 at each IoU threshold."""
    return compute_f1_scores(
        (labels, predict_labels(network, signal, diameter or default_diameter, DEFAULT_MIN_AREA_FRACTION))
        for _, signal, labels, diameter in _read_fields(fields, is_nuclear)
    )
