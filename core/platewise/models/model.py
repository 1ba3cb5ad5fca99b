"""The interface that a plugin implements to add a kind of model."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..recipes.recipe import Recipe
from ..settings import Settings
from ..steps import Step

if TYPE_CHECKING:
    from ..report import Page


@dataclass(frozen=True)
class Inputs:
    """The inputs of `train`, `apply` or `explain`. Each kind of model decides which input types it reads."""

    paths: tuple[str | Path, ...]
    """One or more tables, run directories or plates. A plate may be a URL."""
    recipe: Recipe
    """The recipe with which plates are imported, corrected and segmented."""
    platemap: Path | None = None
    """The plate map file, if any."""
    workspace: Path | None = None
    """A directory for checkpoints and caches. `train` keeps it after a failure, so training can resume."""
    model: Path | None = None
    """The model directory in `apply` and `explain`, and None in `train`."""


@dataclass(frozen=True, kw_only=True)
class Trained:
    """The result of training. It is stored in the model directory and passed to `apply` and `explain`."""

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Named arrays, such as weights. They are stored as safetensors."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """File contents in a library's native format, by file name, such as ``"trees.ubj"``. Never pickles."""
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    """JSON-serializable parameters for preprocessing an input."""
    channels: tuple[str, ...] = ()
    """The channels that the model reads, in input order."""
    pixel_size: float | None = None
    """The pixel size of the training images in micrometers, or None if it is unknown."""
    validation: Mapping[str, Any] = field(default_factory=dict)
    """JSON-serializable metrics on held-out data. NaN is stored as null."""
    summary: str = ""
    """One or two sentences for the log and the explanation page."""


class Model(Step):
    """Base class for a kind of model. Its fields are the training settings, which are saved with the model.

    Increment `version` when older saved models can no longer be read, or would give different results.
    """

    kind = "model"
    apply_settings: ClassVar[type[Settings]] = Settings
    """The settings class of `apply` and `explain`."""
    shipped: ClassVar[Path | None] = None
    """The directory of a bundled trained model. The kind's name can then be used as a model path."""
    manages_output: ClassVar[bool] = False
    """Whether `apply` receives the user's ``out``, for example to resume, and protects its content itself."""

    @abstractmethod
    def train(self, inputs: Inputs) -> Trained:
        """Train a model.

        Parameters
        ----------
        inputs
            Training data, with a workspace for checkpoints.

        Returns
        -------
        Trained
            Everything that `apply` and `explain` need.
        """

    @abstractmethod
    def apply(self, trained: Trained, inputs: Inputs, out: Path, settings: Any) -> Path:
        """Write the model's output for the inputs.

        Parameters
        ----------
        trained
            Result of `train`, loaded from the model directory.
        inputs
            Data to apply the model to.
        out
            Output file or directory. Unless `manages_output` is set, it is in an empty staging directory,
            whose files are moved to the user's path when this method returns.
        settings
            Instance of `apply_settings`.

        Returns
        -------
        Path
            Path of the main result.
        """

    @abstractmethod
    def explain(self, trained: Trained, inputs: Inputs, page: Page, settings: Any) -> None:
        """Add sections to a page that show what the model learned, and its output for the inputs.

        Parameters
        ----------
        trained
            Result of `train`, loaded from the model directory.
        inputs
            Data to demonstrate the model on.
        page
            Page to add the sections to.
        settings
            Instance of `apply_settings`.
        """
