"""The hyperparameters of the network, and their values for each size."""

from dataclasses import dataclass
from typing import Literal

Size = Literal["tiny", "30M", "60M", "120M", "250M", "paper"]


@dataclass(frozen=True)
class Architecture:
    """A UNet. The defaults are the published design, and the field names are stored with a model."""

    widths: tuple[int, ...]
    """The number of channels on each level."""
    layers: int = 4
    """The number of residual blocks on each level."""
    attention: int = 4
    """The number of transformer layers on the lowest level."""
    heads: int = 8
    """The number of attention heads."""
    crop: int = 512
    """The side of a training crop, in the model's pixels."""
    outputs: int | None = None
    """The number of output channels, of which the last are the stains. By default, the number of stains."""
    local: bool = False
    """Whether to use the design for CPUs, which `FlowNetwork` describes."""

    @property
    def unshuffle_factor(self) -> int:
        """The side of the pixel blocks that are rearranged into channels."""
        return 2 if self.local else 1

    @property
    def size_multiple(self) -> int:
        """The number that must divide both sides of an input."""
        return self.unshuffle_factor << (len(self.widths) - 1)


SIZES: dict[str, Architecture] = {
    "tiny": Architecture((32, 64, 96), layers=1, attention=0, crop=96, local=True),
    "30M": Architecture((64, 128, 256)),
    "60M": Architecture((96, 192, 384)),
    "120M": Architecture((128, 256, 512)),
    "250M": Architecture((192, 384, 768)),
    "paper": Architecture((192, 384, 768)),
}
