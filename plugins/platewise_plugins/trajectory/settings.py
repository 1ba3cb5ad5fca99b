"""The settings of the trajectory model."""

from typing import Literal

from pydantic import Field

import platewise


class TrajectorySettings(platewise.Settings):
    """The training settings."""

    root: str
    """COL=VALUE that selects the starting cells, such as Control=negative or Time=0."""
    columns: tuple[str, ...] = Field(("*_MorphoGenie_*",), min_length=1)
    """The columns of the embedding. * matches any text."""
    method: Literal["paga", "stavia"] = "paga"
    """PAGA with diffusion pseudotime, or StaVia's random walks with memory."""
    standardize: bool = False
    """Whether to scale each column to unit variance. Measurements need this, and an embedding does not."""
    neighbors: int = Field(20, ge=3, le=200)
    """The number of neighbors of each landmark in the graph."""
    resolution: float | None = Field(None, gt=0, le=100)
    """The Leiden resolution. A higher value gives more clusters. The default is 0.5 for PAGA and 0.2 for
    StaVia."""
    landmarks: int = Field(3000, ge=50, le=50_000)
    """The number of rows that are sampled to build the graph."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The random seed for the landmark sample, the clustering and the random walks."""


class TrajectoryApplySettings(platewise.Settings):
    """The settings of `apply` and `explain`."""

    label: str | None = None
    """The column by which `explain` groups cells. The default is the column of root, if it has at most 24
    distinct values."""
