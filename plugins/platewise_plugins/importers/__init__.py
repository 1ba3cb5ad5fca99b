"""Importers for the directories that microscopes write."""

import platewise
from platewise.plates import Importer

from .file_names import FileNames
from .harmony import Harmony, HarmonyNames
from .imagexpress import ImageXpress
from .load_data import LoadData
from .yokogawa import Yokogawa


@platewise.hookimpl
def platewise_importers() -> list[type[Importer]]:
    return [FileNames, Harmony, HarmonyNames, ImageXpress, LoadData, Yokogawa]
