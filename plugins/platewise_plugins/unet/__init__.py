"""A small U-Net that segments nuclei with its bundled weights, and can be trained on any label masks."""

from collections.abc import Sequence

import platewise
from platewise.models import Model

from .model import UnetModel
from .segmenter import Unet


@platewise.hookimpl
def platewise_models() -> Sequence[type[Model]]:
    return [UnetModel]


@platewise.hookimpl
def platewise_segmenters() -> Sequence[type[platewise.Segmenter]]:
    return [Unet]
