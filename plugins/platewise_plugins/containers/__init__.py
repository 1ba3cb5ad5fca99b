"""Importers for files that contain several images and their metadata."""

import platewise
from platewise.plates import Importer

from .leica import Lif
from .micromanager import MicroManagerStack
from .nikon import Nd2
from .zeiss import Czi


@platewise.hookimpl
def platewise_importers() -> list[type[Importer]]:
    return [Czi, Lif, MicroManagerStack, Nd2]
