"""The training settings that all neural networks share."""

from pathlib import Path

from pydantic import Field

from ...settings import Settings
from ..storage import SavedModel, load_cached_model, resolve_model_directory
from .device import Precision


class TrainingSettings(Settings):
    """Settings of `train_network`. A kind of model inherits them, and may change their defaults."""

    size: str = "small"
    """The size of the network. Each kind of model defines its choices."""
    steps: int = Field(1000, ge=1)
    """The number of gradient steps."""
    batch_size: int = Field(16, ge=1, le=65536)
    """The number of examples in a batch."""
    accumulation: int = Field(1, ge=1, le=4096)
    """The number of batches whose gradients are averaged in one step. Use it if memory limits batch_size."""
    learning_rate: float = Field(1e-3, gt=0)
    """The maximum learning rate."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The random seed for the initial weights and the order of the examples."""
    holdout: float = Field(0.2, ge=0, lt=1)
    """The fraction of wells to hold out for validation. They are selected by name, regardless of the seed."""
    holdout_wells: tuple[str, ...] | None = None
    """The wells to hold out on every plate, instead of that fraction."""
    start_from: Path | None = None
    """A model of the same kind and size to fine-tune."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto selects a GPU if one is available."""
    precision: Precision = "auto"
    """auto trains convolutional networks in bfloat16 on hardware that supports it. Weights stay float32."""
    checkpoint_seconds: float = Field(60, ge=0)
    """The interval between checkpoints in seconds. Running the same command again resumes from the last."""

    def starting_model(self) -> SavedModel | None:
        """Load the model of `start_from`, whose channels, pixel size and preprocessing should be reused.

        Returns
        -------
        SavedModel | None
            The model to fine-tune, or None if `start_from` is None.

        Raises
        ------
        InputError
            If the model cannot be loaded, or is of another kind.
        """
        if self.start_from is None:
            return None
        return load_cached_model(resolve_model_directory(self.start_from), kind=getattr(self, "name", None))
