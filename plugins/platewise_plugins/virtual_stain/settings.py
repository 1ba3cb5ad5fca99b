"""The settings of training, of the corrector, and of `apply` and `explain`."""

from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from platewise.models import DEFAULT_BACKBONE, ModelUse, TrainingSettings

from .architecture import Size

NAME = "virtual-stain"


class StainTrainingSettings(TrainingSettings):
    """The training settings of ``virtual-stain``."""

    size: Size = "tiny"
    """tiny trains on a CPU. The others are the published design, named by parameter count; paper is 250M."""
    steps: int = Field(4000, ge=1)
    """The number of gradient steps."""
    batch_size: int = Field(4, ge=1, le=65536)
    """The number of crops in each batch."""
    learning_rate: float | None = Field(None, gt=0)  # type: ignore[assignment]
    """The peak learning rate. By default, 0.003 for tiny and 0.0001 for the other sizes."""
    brightfield: tuple[str, ...] | None = Field(None, min_length=1)
    """The input channels; several are treated as z planes. By default, the transmitted-light channels."""
    stains: tuple[str, ...] | None = Field(None, min_length=1, max_length=32)
    """The channels to learn. By default, all stains."""
    wells: tuple[str, ...] | None = Field(None, min_length=1)
    """The wells to train and validate on. By default, all wells."""
    max_fields: int = Field(2000, ge=1)
    """The maximum number of training fields. They are cached on disk during training."""
    binning: float | None = Field(None, ge=1, le=16)
    """The downsampling factor from the plate to the model. By default, 2 for tiny and 1 for other sizes."""
    zoom: float | None = Field(None, ge=1 / 32, le=32)
    """The scale factor for a plate whose pixel size cannot be related to that of start_from."""
    crop: int | None = Field(None, ge=16, le=2048, multiple_of=16)
    """The side of a training crop in the model's pixels. By default, 96 for tiny and 512 for other sizes."""
    drop_reference: float | None = Field(None, ge=0, le=1)
    """The fraction of crops without a reference. By default, 0.5 for tiny and 0.1 for the other sizes."""


class GenerationSettings(ModelUse):
    """The settings that determine how a model generates stains."""

    sampling_steps: int | None = Field(None, ge=1, le=1000)
    """The number of network evaluations per frame. One gives the mean of all likely stains, and more give a
    sample. By default, 1 for the size tiny and 10 for the other sizes."""
    reference: Path | None = None
    """A plate with brightfield and real stains. One field conditions the model on a new cell line or
    assay."""
    reference_well: str | None = None
    """The well of the reference field. By default, the first well."""
    time_reference: Literal["auto", "first", "none"] = "auto"
    """first uses the first generated frame of a time-lapse as the reference for later frames. auto selects
    first, except with one sampling step, where it would add flicker."""
    noise: Literal["shared", "fresh"] = "shared"
    """shared starts all frames of a time-lapse from the same noise, and fresh draws new noise for each."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The random seed of the noise."""
    tile: int | None = Field(None, ge=128, le=8192, multiple_of=16)
    """The maximum side of a network input, in the model's pixels. By default, 768 for the size tiny and the
    training crop for the other sizes."""

    @field_validator("reference")
    @classmethod
    def _resolve_reference(cls, plate: Path | None) -> Path | None:
        return plate and plate.expanduser().resolve()  # workers may have another working directory


class ApplySettings(GenerationSettings):
    """The settings of `apply` and `explain`."""

    wells: tuple[str, ...] | None = Field(None, min_length=1)
    """The wells to process. By default, all wells."""
    overwrite: bool = False
    """apply: replace a plate that was generated from other images, or with another model or settings."""
    fields: int | None = Field(None, ge=1, le=10_000)
    """explain: the number of fields to generate and measure. By default, 4, or 48 with a label."""
    label: str | None = None
    """explain: a plate map column to predict from real, virtual and brightfield images."""
    movie_frames: int = Field(12, ge=2, le=200)
    """explain: the maximum number of time points in the movie and in the flicker measurement."""
    backbone: str = DEFAULT_BACKBONE
    """explain: the vision model for the Frechet distance and the label's AUC, as a hub name or directory."""
