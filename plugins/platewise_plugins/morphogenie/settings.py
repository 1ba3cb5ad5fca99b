"""Settings of the MorphoGenie model."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from platewise.models import DEFAULT_BACKBONE, CellApplySettings, CellModel

PAPER_DEFAULTS = {
    "steps": 300_000, "gan_steps": 300_000, "batch_size": 32, "gan_batch_size": 32, "learning_rate": 1e-4,
    "gan_learning_rate": 1e-4, "distillation": 0.001, "r1": 10.0, "align": False, "centre": "object",
    "gamma": (6.4,), "unmix": False,
}  # fmt: skip


class MorphoGenieSettings(CellModel):
    """The settings of ``train``."""

    paper = PAPER_DEFAULTS

    size: Literal["small", "medium", "paper"] = "small"
    """The network size, for crops of 32, 64 or 256 pixels. paper also selects the paper's defaults."""
    variant: Literal["factor-vae", "vae", "beta-vae", "aae"] = "factor-vae"
    """The type of autoencoder in the first stage."""
    latents: int = Field(10, ge=2, le=256)
    """The number of latent dimensions."""
    gamma: tuple[NonNegativeFloat, ...] = Field((10.0,), min_length=1, max_length=32)
    """The weight of total correlation (FactorVAE) or KL (beta-VAE). Several values run a grid search."""
    unmix: bool = True
    """Whether to transform the FactorVAE's latents to their independent components after training."""
    select: Literal["rank", "score", "mse", "ssim", "frechet"] = "rank"
    """The metric by which a grid search selects a model. rank is the mean rank over the other four."""
    backbone: str = DEFAULT_BACKBONE
    """The pretrained model for the Frechet distance in a grid search: a hub name, a directory, or none."""
    steps: int = Field(4000, ge=1)
    """The number of gradient steps in the first stage."""
    batch_size: int = Field(32, ge=4, le=65536)
    """The number of cells per batch in the first stage."""
    learning_rate: float = Field(2e-3, gt=0)
    """The peak learning rate of Adam in the first stage."""
    gan_steps: int = Field(1500, ge=0)
    """The number of GAN steps. With 0, the latents are the same, and the decoder generates the images."""
    gan_batch_size: int = Field(16, ge=1, le=65536)
    """The number of cells per batch in the second stage."""
    gan_learning_rate: float = Field(5e-4, gt=0)
    """The learning rate of RMSprop in the second stage."""
    distillation: float = Field(0.01, ge=0)
    """The weight of the loss that makes a generated cell encode to the latents that generated it."""
    r1: float = Field(0.1, ge=0)
    """The weight of the discriminator's gradient penalty."""


class ExplainSettings(CellApplySettings):
    """The settings of ``apply`` and ``explain``."""

    channel: str | None = None
    """The model channel that is measured for the heat map. Defaults to the mean of all channels."""
    backbone: str | None = None
    """A pretrained model for the Frechet distance, instead of the 35 features: hub name, directory, none."""
    traversed_cells: int = Field(12, ge=1, le=1000)
    """The number of cells over which the heat map is averaged."""
    umap: bool = True
    """Whether to plot the UMAP."""
