"""Settings of the two models, and the location of the shipped ones."""

from pathlib import Path
from typing import Literal

from pydantic import Field

import platewise
from platewise.models import TrainingSettings

LATENT_KIND = "shape-latent"
CLASSIFIER_KIND = "shape-classifier"
SHIPPED_DIRECTORY = Path(__file__).parent / "models"
DEFAULT_CONFIDENCE = 0.7


class CompartmentSettings(platewise.Settings):
    """The compartment that is read from the input."""

    compartment: str = "Cells"
    """The compartment whose 13 measures are read from results."""


class ColumnSettings(CompartmentSettings):
    """The columns that a model is trained on."""

    columns: tuple[str, ...] | None = None
    """Column names, or patterns such as Cells_AreaShape_*, to use instead of the 13 measures."""


class LatentSettings(ColumnSettings, TrainingSettings):
    """The settings of ``train shape-latent``."""

    size: Literal["small", "paper"] = "small"
    """The width of the hidden layers: 32 units for small; 16 for paper, with 8 in the critic."""
    steps: int = Field(3000, ge=1)
    """The number of gradient steps."""
    batch_size: int = Field(256, ge=2, le=65536)
    """The number of cells per batch."""
    learning_rate: float = Field(0.01, gt=0)
    """The peak learning rate of the optimizers."""
    prior_weight: float = Field(0.04, gt=0)
    """The weight of the adversarial loss, relative to the fraction of unexplained variance."""
    tuned_layers: int = Field(1, ge=1, le=3)
    """With start_from, the number of final layers that are trained in the encoder, decoder and critic."""
    compare: tuple[Literal["pca", "kernel-pca", "umap", "ae", "vae"], ...] = ("pca",)
    """Baseline methods of reduction to two dimensions, which are fitted and validated on the same cells."""
    label: str | None = None
    """A column of classes, for measuring how well the latent space separates them. Training ignores it."""


class ClassifierSettings(ColumnSettings):
    """The settings of ``train shape-classifier``."""

    label: str = "Class"
    """The column that contains each cell's class. Cells with an empty value are excluded."""
    names: dict[str, str] | None = None
    """Class names for the label's values, as 0:Round,1:Long. Values with the same name are merged."""
    cost: float = Field(1000, gt=0)
    """The regularization parameter C of the support vector machine."""
    gamma: float | None = Field(None, gt=0)
    """The RBF kernel's gamma. Defaults to the paper's 0.01, times 21 / inputs for more than 21 inputs."""
    max_cells: int = Field(5000, ge=100, le=100_000)
    """The maximum number of training cells. The training time is quadratic in this number."""
    holdout: float = Field(0.2, ge=0, lt=1)
    """The fraction of wells that is held out for validation; without wells, of tracks or cells."""
    holdout_wells: tuple[str, ...] | None = None
    """The wells that are held out for validation on every plate. Overrides holdout."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The random seed for the training sample and for the folds that calibrate the probabilities."""


class ApplySettings(CompartmentSettings):
    """The settings of ``apply`` and ``explain`` that both models have."""

    treatment: str | None = None
    """The column by which explain groups the cells. Defaults to Compound or Treatment, if present."""


class LatentApplySettings(ApplySettings):
    """The settings of ``apply`` and ``explain`` for a shape-latent model."""

    classifier: Path | None = None
    """The shape-classifier whose regions explain plots. For the 13 measures, defaults to the shipped one."""
    centre: tuple[float, float] | None = None
    """The origin of the radial velocity, as X,Y in pixels. Defaults to each site's mean track start."""


class ClassifierApplySettings(ApplySettings):
    """The settings of ``apply`` and ``explain`` for a shape-classifier model."""

    confidence: float = Field(DEFAULT_CONFIDENCE, ge=0, lt=1)
    """A cell is in transition unless the probability of one class exceeds this threshold."""
