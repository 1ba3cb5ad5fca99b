"""Extracting cell crops from a model's inputs, for training and for explanation pages."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from ..._utils.hashing import hash_json
from ...errors import InputError, SettingError
from ...frames.frame import Frame
from ..data.frames import FrameSource, find_frames, with_platemaps
from ..data.holdout import held_out_wells, trained_wells
from ..data.sampling import fit_plates, sampled_frames
from ..model import Inputs, Trained
from ..nn.device import choose_device
from ..storage import SavedModel
from .cropper import Cropper, CropSettings
from .levels import fit_levels, have_similar_levels
from .settings import (
    MIN_CELL_COUNT,
    SURVEYED_FRAME_COUNT,
    CellApplySettings,
    CropApplySettings,
    CropPreprocessing,
    CropTrainingSettings,
    get_crop_preprocessing,
)
from .store import CropStore, store_crops

log = logging.getLogger(__name__)

MAX_VALIDATION_PIXELS = 2**20
"""Limits the held-out crops that are kept in memory. This is 1,024 crops of 32 x 32 pixels."""


@dataclass(frozen=True)
class TrainingCells:
    """The crops that a `CellModel` is trained on, split by well."""

    store: CropStore
    """All crops."""
    training: np.ndarray
    """Indices of the training crops in `store`, in random order."""
    held_out: np.ndarray
    """Indices of the held-out crops in `store`, in random order."""
    trained: Trained
    """The channels, pixel size, preprocessing and split. The model adds its arrays and metrics."""

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """Sample a batch of training crops, with replacement.

        If the crops are not aligned, the batch is randomly flipped and rotated by a multiple of 90 degrees.

        Parameters
        ----------
        rng
            Random number generator.
        count
            Number of crops.

        Returns
        -------
        dict[str, np.ndarray]
            Batch in the format of `CropStore.read`.
        """
        batch = self.store.read(rng.choice(self.training, count))
        if get_crop_preprocessing(self.trained)["align"]:
            return batch
        quarter_turns, flip = int(rng.integers(4)), rng.choice([-1, 1])
        return {name: np.rot90(crops, quarter_turns, (2, 3))[..., ::flip] for name, crops in batch.items()}

    @property
    def evaluation_rows(self) -> np.ndarray:
        """Indices of the crops to evaluate on: held-out crops, or training crops if under 2 are held out."""
        rows = self.held_out if len(self.held_out) >= 2 else self.training
        return rows[: max(MAX_VALIDATION_PIXELS // self.store.side**2, 128)]

    @property
    def validation(self) -> list[dict[str, np.ndarray]]:
        """Batches of held-out crops. The list is empty if fewer than 2 crops are held out."""
        return list(self.store.batches(self.evaluation_rows)) if len(self.held_out) >= 2 else []


def extract_training_cells(settings: CropTrainingSettings, inputs: Inputs, side: int) -> TrainingCells:
    """Crop the input cells to `side` pixels, and split them by well."""
    # The device and holdout_wells are validated first, because cropping can take minutes.
    choose_device(settings.device)
    if base_model := settings.starting_model():
        _validate_fine_tuning_settings(settings, base_model)
    sources = find_frames(inputs, segmented=True)
    named_wells_only = settings.model_copy(update={"holdout": 0, "start_from": None})
    held_out_wells((source.well for source in sources), named_wells_only)
    if len({source.layout.pixel_size is None for source in sources}) > 1:
        raise SettingError("Only some of the plates have a pixel size. Import the others with --pixel-size.")

    trained = base_model.trained if base_model else _fit_preprocessing(settings, sources, side)
    directory = settings.cache or _get_workspace(inputs)
    store = _build_store(CropApplySettings(), trained, sources, directory, settings.max_cells)
    wells = set(store.cells[:, :2].unique().rows())
    held_out = held_out_wells(wells, settings)
    rows = np.random.default_rng(0).permutation(len(store))
    is_held_out = store.in_wells(held_out)[rows]
    training_rows, held_out_rows = rows[~is_held_out], rows[is_held_out]
    if len(training_rows) < MIN_CELL_COUNT:
        raise InputError(
            f"The input has {len(training_rows)} training cells, but at least {MIN_CELL_COUNT} are required. "
            "Add more wells."
        )
    log.info(
        "%d training cells, and %d cells in %d held-out wells",
        len(training_rows),
        len(held_out_rows),
        len(held_out),
    )
    split = {
        "cells": len(training_rows),
        "held_out_cells": len(held_out_rows),
        "held_out_wells": sorted(held_out),
        "trained_wells": trained_wells(wells - held_out, settings),
    }
    return TrainingCells(store, training_rows, held_out_rows, replace(trained, arrays={}, validation=split))


def extract_cell_sample(trained: Trained, inputs: Inputs, settings: CellApplySettings) -> CropStore:
    """Crop at most ``settings.shown_cells`` input cells, and join the plate maps to their table."""
    sources = find_frames(inputs, segmented=True)
    store = _build_store(settings, trained, sources, _get_workspace(inputs), settings.shown_cells)
    if len(store) < MIN_CELL_COUNT:
        raise InputError(
            f"The input has {len(store)} cells, but at least {MIN_CELL_COUNT} are required. Add more wells."
        )
    return replace(store, cells=with_platemaps(store.cells, sources))


def _validate_fine_tuning_settings(settings: CropTrainingSettings, base_model: SavedModel) -> None:
    """Raise `SettingError` if the network size or an explicit crop setting differs from the base model's."""
    channels = base_model.trained.channels
    compartment = get_crop_preprocessing(base_model.trained)["compartment"]
    required = dict(base_model.model) | {"channels": set(channels), "compartment": compartment}
    requested = dict(settings) | {"channels": set(settings.channels or channels)}
    for name in ("size", *(name for name in CropSettings.model_fields if name in settings.model_fields_set)):
        if requested[name] not in (None, required[name]):
            value = ",".join(channels) if name == "channels" else required[name]
            raise SettingError(
                f"Fine-tuning cannot change the {name} of {settings.start_from}. Set {name}={value}, or "
                "train without start_from."
            )


def _fit_preprocessing(settings: CropSettings, sources: list[FrameSource], side: int) -> Trained:
    """Estimate the crop width and levels from the first plate. The other plates are matched to it."""
    layout, first_plate = sources[0].layout, sources[0].plate
    cropper = Cropper.from_settings(settings, layout)
    frames = sampled_frames((source for source in sources if source.plate is first_plate), cropper.channels)
    nonempty_surveys = (survey for survey in map(cropper.survey, frames) if survey["reach"].size)
    surveys = list(islice(nonempty_surveys, SURVEYED_FRAME_COUNT))
    if (levels := fit_levels(surveys)) is None:
        raise InputError(f"The plate {first_plate.id} has no cell in a usable site. Check the segmentation.")
    width = settings.width(surveys, layout)
    preprocessing = CropPreprocessing(
        compartment=cropper.compartment,
        centre=settings.centre,
        align=settings.align,
        side=side,
        width=width,
        width_um=layout.pixel_size and width * layout.pixel_size,
        levels=levels.tolist(),
    )
    return Trained(channels=cropper.channels, pixel_size=layout.pixel_size, preprocessing=preprocessing)


def _get_workspace(inputs: Inputs) -> Path:
    assert inputs.workspace, "`train` and `explain` set inputs.workspace"
    return inputs.workspace


def _build_store(
    settings: CropApplySettings, trained: Trained, sources: list[FrameSource], directory: Path, max_cells: int
) -> CropStore:
    """Crop the cells with the preprocessing of `trained`, or reuse a matching store in `directory`."""
    preprocessing = get_crop_preprocessing(trained)
    # Every plate is validated before the first is read. They all resolve to the same channel names.
    for source in {source.plate: source for source in sources}.values():
        channels = settings.cropper(trained, source.layout).channels
        settings.match_scale(trained.pixel_size, source.layout)
    fits = fit_plates(
        sources,
        lambda frame: settings.cropper(trained, frame.layout).survey(frame),
        lambda surveys, _: settings.choose_levels(trained, surveys),
        lambda _: channels,
        sample_size=SURVEYED_FRAME_COUNT,
        is_compatible=have_similar_levels,
    )

    def crop_frame(
        source: FrameSource, frame: Frame
    ) -> tuple[np.ndarray, Iterator[tuple[np.ndarray, np.ndarray]]]:
        ids = frame.objects(preprocessing["compartment"]).ids
        return ids, settings.cut(trained, frame, fits[source.plate])

    plates = [(plate.id, plate.identity, plate.layout.pixel_size) for plate in fits]
    key = hash_json([plates, dict(preprocessing), trained.channels, trained.pixel_size, max_cells])
    return store_crops(
        sources,
        crop_frame,
        stem=directory / key,
        channels=channels,
        side=preprocessing["side"],
        max_cells=max_cells,
    )
