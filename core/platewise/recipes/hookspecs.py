"""The hook specifications. Each hook returns step classes of one kind, which a recipe selects by name.

Hooks are called whenever steps are listed, so a plugin must import numba or torch only inside its methods.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from ..models import Model
    from ..plates import Importer
    from ..profiles import Normalizer, Scorer
    from ..steps import Check, Corrector, Encoder, Featurizer, Segmenter, Tracker, TrackFeaturizer

hookspec = pluggy.HookspecMarker("platewise")
hookimpl = pluggy.HookimplMarker("platewise")


@hookspec
def platewise_importers() -> Sequence[type[Importer]]:
    """Return steps that recognize a microscope's export directory and list its images."""
    return ()


@hookspec
def platewise_correctors() -> Sequence[type[Corrector]]:
    """Return steps that modify a frame's images, or add channels, before other steps run."""
    return ()


@hookspec
def platewise_checks() -> Sequence[type[Check]]:
    """Return steps that assess the quality of frames and cells."""
    return ()


@hookspec
def platewise_segmenters() -> Sequence[type[Segmenter]]:
    """Return steps that segment the objects of a frame."""
    return ()


@hookspec
def platewise_featurizers() -> Sequence[type[Featurizer]]:
    """Return steps that measure objects or entire frames."""
    return ()


@hookspec
def platewise_encoders() -> Sequence[type[Encoder]]:
    """Return steps that compute features with a trained model."""
    return ()


@hookspec
def platewise_trackers() -> Sequence[type[Tracker]]:
    """Return steps that link the cells of a time-lapse across frames."""
    return ()


@hookspec
def platewise_track_featurizers() -> Sequence[type[TrackFeaturizer]]:
    """Return steps that measure the tracks of a well."""
    return ()


@hookspec
def platewise_normalizers() -> Sequence[type[Normalizer]]:
    """Return steps that make the well profiles of different plates comparable."""
    return ()


@hookspec
def platewise_scorers() -> Sequence[type[Scorer]]:
    """Return steps that score the wells, treatments or plates of a screen."""
    return ()


@hookspec
def platewise_models() -> Sequence[type[Model]]:
    """Return kinds of model that can be trained, applied and explained."""
    return ()
