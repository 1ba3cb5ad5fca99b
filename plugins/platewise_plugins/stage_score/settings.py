"""The settings for training and applying a stage score."""

from typing import Literal

from pydantic import Field

from platewise import Settings

WEIGHT_PRESETS = {"emt": {"control": 1.0, "24h": 2.92, "48h": 4.39, "4d": 4.92, "8d": 6.07}}
"""The paper's weights: the fold change of the EMT hallmark genes after each time in TGF-beta 1."""


class StageTrainingSettings(Settings):
    """The settings of `train`."""

    label: str
    """The metadata column that contains each well's stage."""
    weights: dict[str, float] | str | None = None
    """The stages and their weights, as a:1,b:2.5, or the preset emt. By default each label is its weight."""
    stages: tuple[str, ...] | None = None
    """The labels that correspond to the stages of a preset, in the preset's order."""
    reference: str | None = None
    """COL=VALUE of the wells that each plate is scaled on. By default it is the lowest-weighted stage."""
    where: str | None = None
    """COL=VALUE of the wells to train on. By default all wells are used."""
    features: int = Field(15, ge=1, le=100)
    """The maximum number of features to select."""
    max_spearman: float = Field(0.75, gt=0, le=1)
    """If two features have a higher Spearman correlation, the less important one is removed."""
    holdout: Literal["wells", "plates"] | None = None
    """The unit that validation holds out. By default it is plates, if the other plates have every stage."""
    folds: int = Field(5, ge=2, le=20)
    """The number of cross-validation folds."""
    protocol: Literal["held-out", "paper"] = "held-out"
    """With paper, scaling uses all wells, sites are split at random, stages are unordered, and outliers are
    removed."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The random seed of the folds, the trees and the permutations."""

    @property
    def is_ordinal(self) -> bool:
        """Whether the classifier uses the order of the stages."""
        return self.protocol != "paper"


class ScoringSettings(Settings):
    """The settings that the scorer shares with `apply` and `explain`."""

    reference: str | None = None
    """COL=VALUE of the wells that each plate is scaled on. By default it is the reference of the training."""
    stored_scaling: bool = False
    """Whether a plate without reference wells uses the training plates' scaling. If false, it is an error."""
    other_pixel_size: bool = False
    """Whether to accept plates whose pixel size differs from the model's."""
    condition: str | None = None
    """The column that groups wells in plots, tests and the paper's outlier removal. By default the label."""


class ApplySettings(ScoringSettings):
    """The settings of `apply` and `explain`."""

    level: Literal["wells", "sites"] = "wells"
    """Whether the result has one row per well or one row per site."""
