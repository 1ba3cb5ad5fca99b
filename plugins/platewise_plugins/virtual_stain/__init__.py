"""Virtual Cell Painting: stains that are generated from brightfield, following MONET."""

from collections.abc import Sequence

import platewise
from platewise.models import Model

from .corrector import VirtualStains
from .model import VirtualStain


@platewise.hookimpl
def platewise_models() -> Sequence[type[Model]]:
    return [VirtualStain]


@platewise.hookimpl
def platewise_correctors() -> Sequence[type[platewise.Corrector]]:
    return [VirtualStains]
