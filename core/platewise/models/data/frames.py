"""A model's inputs as frames."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import polars as pl

from ...engine.fitting import restart_when_scale_widens
from ...engine.frame_inputs import FrameInputs
from ...engine.frame_sources import FrameSource as FrameSource
from ...engine.frame_sources import PlateFrames as PlateFrames
from ...plates.maps.joining import join_platemaps
from ..model import Inputs


def find_frames(inputs: Inputs, *, segmented: bool = False, corrected: bool = True) -> list[FrameSource]:
    """List the frames of plates, microscope directories or output directories of runs.

    A plate is scaled, corrected and segmented as `run` would do it with the recipe. An output directory
    provides the run's corrections and labels, and only the frames that count in its profiles.

    Parameters
    ----------
    inputs
        The paths, the recipe and the plate map.
    segmented
        Whether the frames are checked and have labels.
    corrected
        Whether the recipe's correctors are applied.

    Returns
    -------
    list[FrameSource]
        The frames by plate, well, site and time. Each is read on demand.

    Raises
    ------
    InputError
        If an input cannot be read, two inputs have the same plate id, or there is no usable frame.
    SettingError
        If the recipe does not match a plate.
    """
    frame_inputs = build_frame_inputs(inputs, is_segmented=segmented, is_corrected=corrected)
    return [
        source
        for plate in restart_when_scale_widens(frame_inputs.open_plates)
        for source in plate.list_sources()
    ]


def build_frame_inputs(inputs: Inputs, *, is_segmented: bool, is_corrected: bool = True) -> FrameInputs:
    """Convert a model's inputs for the engine."""
    import_directory = (inputs.workspace or _create_process_directory()).resolve()
    return FrameInputs(
        inputs.paths, inputs.recipe, inputs.platemap, import_directory, is_segmented, is_corrected
    )


@cache
def _create_process_directory() -> Path:
    """Return a temporary directory that lasts until exit, because frames are read after this call returns."""
    path = tempfile.mkdtemp(prefix="platewise-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)


def with_platemaps(table: pl.DataFrame, sources: Iterable[FrameSource]) -> pl.DataFrame:
    """Add the columns of each plate's map to a table.

    Parameters
    ----------
    table
        Cells, sites or wells, with ``Metadata_Plate`` and ``Metadata_Well``.
    sources
        Frames of the table's plates.

    Returns
    -------
    polars.DataFrame
        The rows of `table` in the same order, with the added columns.
    """
    return join_platemaps(table, {source.plate.id: source.plate.platemap for source in sources})
