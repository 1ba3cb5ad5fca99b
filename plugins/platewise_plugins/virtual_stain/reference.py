"""A field with brightfield and real stains, which conditions a model on a new domain."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

import platewise
from platewise.models import Inputs

from .sources import select_frames


@dataclass(frozen=True)
class ReferenceField:
    """One field of a reference plate."""

    brightfield: np.ndarray
    stains: tuple[np.ndarray | None, ...]
    """The stains in the model's order, with None for a stain that is not in the plate."""
    pixel_size: float | None

    @property
    def digest(self) -> str:
        """The hash of the pixel size and the pixels."""
        hasher = hashlib.sha256(repr(self.pixel_size).encode())
        for image in (self.brightfield, *self.stains):
            hasher.update(b"absent" if image is None else image.tobytes())
        return hasher.hexdigest()


@lru_cache(maxsize=2)
def read_reference(
    plate: Path, well: str | None, brightfield_names: tuple[str, ...], stains: tuple[str, ...], cache_key: str
) -> ReferenceField:
    """Return the first complete field of `well`, with the first of `brightfield_names` that it has."""
    sources = select_frames(
        Inputs((plate,), platewise.load_recipe()), [well] if well else None, corrected=False
    )
    layout = sources[0].layout
    brightfield = next((name for name in brightfield_names if name in layout.channels), None)
    real_stains = [name for name in stains if name in layout.channels and name not in layout.generated]
    if brightfield is None or not real_stains:
        raise platewise.InputError(
            f"The reference {plate} has the channels {', '.join(layout.channels)}, but needs "
            f"{brightfield_names[0]} and real images of at least one of {', '.join(stains)}. Import it with "
            "those channel names."
        )
    frame = next(filter(None, (source.read([brightfield]) for source in sources)), None)
    if frame is None:
        raise platewise.InputError(
            f"No field of the reference {plate} has data for all its channels. Choose another reference_well."
        )
    images = tuple(frame.images[name] if name in real_stains else None for name in stains)
    return ReferenceField(frame.images[brightfield], images, layout.pixel_size)
