"""The settings for training and applying a U-Net."""

from pathlib import Path
from typing import Literal, TypedDict

from pydantic import Field

from platewise.models import ModelUse, TrainingSettings

STEP_NAME = "unet"
BUNDLED_MODEL = Path(__file__).parent / "models" / "nuclei"
DEFAULT_MIN_AREA_FRACTION = 0.1
"""Excludes micronuclei, which would be counted as cells."""
LEVEL_WIDTHS = {"tiny": (16, 16, 32, 32), "small": (32, 48, 64, 96), "large": (48, 96, 160, 256)}
"""The feature channels at each resolution level, for each value of the setting `size`."""


class Preprocessing(TypedDict):
    """The stored content of `Trained.preprocessing`."""

    nuclear: bool
    """Whether the model detects nuclei in the nuclear stain alone, so that their size can be fitted."""
    diameter: float
    """The typical diameter of the training objects, in pixels."""


class UnetTrainingSettings(TrainingSettings):
    """The settings of `train`."""

    objects: Literal["Nuclei", "Cells"] = "Nuclei"
    """The compartment that the masks label, or the compartment of a plate to train on."""
    channels: tuple[str, ...] | None = Field(None, min_length=1, max_length=32)
    """The channels to read from a plate, or names for the planes of the image files. By default the nuclear
    stain is used for nuclei, and all stains of a plate for cells."""
    skip_every: int | None = Field(None, ge=2)
    """With N, every Nth image file in name order is not read, so that these files can be a test set."""
    sites: int = Field(200, ge=1)
    """The maximum number of frames to read from plates and runs."""
    size: Literal["tiny", "small", "large"] = "small"
    """The width of the network."""
    steps: int = Field(3000, ge=1)
    """The number of gradient steps."""
    batch_size: int = Field(8, ge=1, le=4096)
    """The number of crops in a batch."""
    learning_rate: float = Field(4e-3, gt=0)
    """The peak learning rate of the optimizer."""


class UnetInferenceSettings(ModelUse):
    """The settings that the segmenter shares with `apply` and `explain`."""

    diameter: float | None = Field(None, ge=4, le=1000)
    """The diameter of a typical object, in pixels. By default it is estimated from the images for a model of
    the nuclear stain, and taken from the training data for other models."""
    smallest: float = Field(DEFAULT_MIN_AREA_FRACTION, ge=0, le=1)
    """Objects below this fraction of the typical area are removed."""
