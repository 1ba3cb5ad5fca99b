"""The settings of training and of the segmenter, and the values that training stores."""

import math
from typing import Literal, Self, TypedDict, cast

from pydantic import Field, model_validator

from platewise.models import ModelUse, Trained, TrainingSettings

from .. import spd

NAME = "spd-dictionary"

SIZES = {"tiny": (8, 4), "small": (16, 8), "large": (64, 16)}
"""For each size, the number of CNN filters and the number of features in the covariance."""


class DictionarySettings(TrainingSettings):
    """The training settings of ``spd-dictionary``."""

    channels: tuple[str, ...] | None = Field(None, min_length=1, max_length=32)
    """The channels to train on. By default, the transmitted-light channels, or else the stains."""
    size: Literal["tiny", "small", "large"] = "small"
    """The network size. tiny, small and large use the covariance of 4, 8 and 16 features."""
    steps: int = Field(300, ge=1)
    """The number of gradient steps."""
    learning_rate: float = Field(1e-2, gt=0)
    """The peak learning rate."""
    patch: int = Field(8, ge=4, le=64, multiple_of=4)
    """The side of a patch in pixels. Adjacent patches overlap by half."""
    atoms: int = Field(8, ge=1, le=99)
    """The number of atoms in the dictionary. The encoder has one column per atom."""
    clusters: int = Field(12, ge=2, le=64)
    """The number of k-means clusters of patches."""
    sparsity: float = Field(0.02, ge=0)
    """The loss coefficient of the absolute values of the atom weights."""
    smoothness: float = Field(1.0, ge=0)
    """The loss coefficient of the squared differences between the weights of adjacent patches."""

    @model_validator(mode="after")
    def _validate_atom_count(self) -> Self:
        max_atom_count = math.comb(SIZES[self.size][1] + 1, 2)
        if self.atoms > max_atom_count:
            raise ValueError(
                f"atoms={self.atoms} is too large, because size={self.size} supports at most "
                f"{max_atom_count} atoms; reduce atoms, or select a larger size"
            )
        return self


class SegmentationSettings(ModelUse):
    """The settings that convert probability maps to cells."""

    background: int | None = Field(None, ge=1)
    """The number of lowest-contrast clusters that are background. By default, the value from training."""
    diameter: float | None = Field(None, ge=4, le=1000)
    """The typical cell diameter in the plate's pixels. By default, the estimate from training."""


class Preprocessing(TypedDict):
    """The content of `Trained.preprocessing`."""

    units: list[float | None]
    """The divisor of each channel. None divides each frame by its noise level."""
    background: int
    """The number of background clusters."""
    diameter: float
    """The typical cell diameter in the model's pixels."""


def get_preprocessing(trained: Trained) -> Preprocessing:
    """Return `trained.preprocessing` as a typed record."""
    return cast(Preprocessing, trained.preprocessing)


def resolve_auto_device[T: ModelUse | TrainingSettings](settings: T) -> T:
    """Return `settings` with ``device="auto"`` replaced by ``"cpu"`` if the CUDA kernels are unusable."""
    if settings.device.strip().lower() == "auto" and spd.select_verified_target() != "cuda":
        return cast(T, settings.model_copy(update={"device": "cpu"}))
    return settings
