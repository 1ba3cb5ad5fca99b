"""The training settings of the autoencoder. This module does not import torch."""

from typing import Literal

from pydantic import Field

from platewise.models import CellModel

EMBEDDING_SIZE = 256
PAPER_DEFAULTS = {"steps": 50_000, "batch_size": 128, "learning_rate": 1e-4}


class AutoencoderSettings(CellModel):
    """The fields of `Autoencoder`."""

    paper = PAPER_DEFAULTS

    size: Literal["small", "medium", "paper"] = "small"
    """The network for crops of 32, 64 or 128 pixels. paper also selects the paper's training defaults."""
    variant: Literal["attention", "ae", "vae", "ddpm"] = "attention"
    """The architecture: masked shape attention, plain, variational, or denoising as in a diffusion model."""
    losses: tuple[Literal["mae", "ssim", "perceptual"], ...] = Field(("mae", "ssim"), min_length=1)
    """The terms of the reconstruction loss."""
    backbone: str = "microsoft/resnet-50"
    """The pretrained model of the perceptual loss: a Hugging Face Hub name or a directory."""
    steps: int = Field(2000, ge=1)
    """The number of gradient steps."""
    batch_size: int = Field(32, ge=2, le=65536)
    """The number of cells in a batch."""
    learning_rate: float = Field(2e-3, gt=0)
    """The initial learning rate of Adam. It decays exponentially to 5% of this value."""
    min_cluster: float = Field(0.02, gt=0, le=0.5)
    """The minimum cluster size of HDBSCAN, as a fraction of the landmarks."""
    landmarks: int = Field(2000, ge=20, le=100_000)
    """The number of training cells to cluster. Other cells get the cluster of their nearest landmark."""
