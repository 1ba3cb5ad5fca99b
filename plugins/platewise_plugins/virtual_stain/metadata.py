"""The values that a trained model stores in `Trained.preprocessing`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from platewise.models import Trained

from .architecture import Architecture
from .intensities import Levels


@dataclass(frozen=True)
class ModelMetadata:
    """The typed form of `Trained.preprocessing`. The field names are its JSON keys."""

    architecture: Architecture
    stains: tuple[str, ...]
    """The names of the real stains, in the order of the network's channels."""
    binning: float
    """The downsampling factor from `Trained.pixel_size` to the network's input."""
    levels: Levels
    trained_wells: Sequence[Sequence[str]]
    """The plate id and the well of each training well."""

    @classmethod
    def from_trained(cls, trained: Trained) -> Self:
        """Parse `trained.preprocessing`."""
        stored = trained.preprocessing
        return cls(
            architecture=Architecture(**stored["architecture"]),
            stains=tuple(stored["stains"]),
            binning=stored["binning"],
            levels=Levels(**stored["levels"]),
            trained_wells=stored["trained_wells"],
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the value for `Trained.preprocessing`."""
        return asdict(self)
