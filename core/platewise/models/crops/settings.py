"""Settings for training a model on cell crops, and for applying it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict, cast

import numpy as np
from pydantic import Field

from ...frames.frame import Frame, Layout
from ...steps import Fit
from ..matching import ModelUse
from ..model import Trained
from ..nn.settings import TrainingSettings
from .cropper import Cropper, CropSettings
from .levels import fit_levels, has_similar_exposure

MIN_CELL_COUNT = 20
SURVEYED_FRAME_COUNT = 12
"""The number of frames from which the intensity levels and the crop width are estimated."""


class CropPreprocessing(TypedDict):
    """`Trained.preprocessing` of a model that was trained on crops."""

    compartment: str
    centre: Literal["nucleus", "object"]
    align: bool
    side: int
    """The side length of a crop in the network's pixels."""
    width: float
    """The side length of a crop in the training plate's pixels."""
    width_um: float | None
    levels: list[list[float]]
    """The black and white level of each channel."""


def get_crop_preprocessing(trained: Trained) -> CropPreprocessing:
    """Return the typed crop parameters of a model."""
    return cast(CropPreprocessing, trained.preprocessing)


class CropTrainingSettings(TrainingSettings, CropSettings):
    """Settings for training a network on cell crops."""

    max_cells: int = Field(1_000_000, ge=MIN_CELL_COUNT)
    """The maximum number of cells to crop. Sites are read in a fixed random order."""
    cache: Path | None = None
    """A directory that keeps the crops for later trainings. By default they are deleted after training."""


class CropApplySettings(ModelUse):
    """Settings for using a model of cell crops on a plate."""

    levels: Literal["auto", "model", "own"] = "auto"
    """The source of the black and white levels: the model, or a sample of the first plate (own). auto uses
    the model's levels for each channel whose brightness is within a factor of 2 of the training data."""

    def cropper(self, trained: Trained, layout: Layout) -> Cropper:
        """Return a cropper that crops a plate's cells in the same way as the training cells.

        Parameters
        ----------
        trained
            Model that was trained on crops.
        layout
            Layout of the plate.

        Returns
        -------
        Cropper
            Cropper for the plate channels that match the model's.

        Raises
        ------
        SettingError
            If the plate lacks the model's compartment or one of its channels.
        """
        preprocessing = get_crop_preprocessing(trained)
        (compartment,) = layout.select_compartments([preprocessing["compartment"]])
        channels = self.match_channels(trained.channels, layout)
        return Cropper(channels, compartment, preprocessing["centre"], preprocessing["align"])

    def choose_levels(self, trained: Trained, surveys: Sequence[Mapping[str, np.ndarray]]) -> Fit:
        """Choose the black and white level of each channel according to the setting `levels`.

        Parameters
        ----------
        trained
            Model that was trained on crops.
        surveys
            Results of `Cropper.survey` for a sample of frames.

        Returns
        -------
        Fit
            Fit with the array ``levels`` of shape (channels, 2). If the surveys contain no object, it has
            the model's levels and is not conclusive.
        """
        model_levels, plate_levels = np.array(get_crop_preprocessing(trained)["levels"]), fit_levels(surveys)
        if plate_levels is None or self.levels == "model":
            return Fit({"levels": model_levels}, conclusive=plate_levels is not None)
        uses_model = has_similar_exposure(model_levels, plate_levels) & (self.levels == "auto")
        rescaled = ", ".join(
            name for name, uses in zip(trained.channels, uses_model, strict=True) if not uses
        )
        summary = f"the levels of {rescaled} come from this plate instead of the model" if rescaled else ""
        return Fit({"levels": np.where(uses_model[:, None], model_levels, plate_levels)}, summary)

    def cut(
        self, trained: Trained, frame: Frame, fit: Fit, *, batch: int | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Crop the cells of a frame at the model's scale.

        Parameters
        ----------
        trained
            Model that was trained on crops.
        frame
            Segmented frame.
        fit
            Result of `choose_levels`.
        batch
            Maximum number of cells in a batch. If None, a batch has about 262,000 pixels per channel.

        Returns
        -------
        Iterator[tuple[np.ndarray, np.ndarray]]
            Batches of images and masks, as from `Cropper.cut`.

        Raises
        ------
        SettingError
            If the frame's compartments, channels or pixel size cannot be matched to the model's.
        """
        preprocessing = get_crop_preprocessing(trained)
        width = preprocessing["width"] / self.match_scale(trained.pixel_size, frame.layout)
        return self.cropper(trained, frame.layout).cut(
            frame, side=preprocessing["side"], width=width, levels=fit.arrays["levels"], batch=batch
        )


class CellApplySettings(CropApplySettings):
    """The settings of `apply` and `explain` for a `CellModel`."""

    level: Literal["cells", "wells"] = "cells"
    """The table that `apply` writes if --out is a file."""
    label: str | None = None
    """The plate map column by which `explain` groups cells. The default is a column that marks controls."""
    shown_cells: int = Field(20_000, ge=MIN_CELL_COUNT, le=200_000)
    """The maximum number of cells that `explain` reads."""
