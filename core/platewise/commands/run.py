"""``platewise run``: measure plates into an output directory."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..engine.routing import Router
from ..engine.sources import find_sources, resolve_location
from ..errors import InputError, SettingError
from ..plates import parse_well
from ..recipes.recipe import RecipeSource, load_recipe
from ..results.assays import ScreenStatus, has_assays
from ..results.directories import OutputDirectory
from ..results.records import RunRecord
from .run_outputs import OutputRun


@dataclass(frozen=True)
class RunSummary:
    """The outcome of `run`."""

    out: Path
    """The absolute path of the output directory."""
    plates: dict[str, RunRecord]
    """The content of ``run.json`` for each plate that ran, by id, or with assays by ``<assay>/<id>``."""
    failed_plates: dict[str, str]
    """The cause for each plate that was rejected or failed as a whole, by location."""
    complete: bool
    """Whether every requested well of every plate is done, and no screen failed."""
    screens: list[ScreenStatus] = field(default_factory=list)
    """The ``assay``, ``path``, ``state`` and ``cause`` of each screen that a recipe requests."""


def run(
    plates: str | Path | Iterable[str | Path],
    *,
    out: str | Path,
    recipe: RecipeSource = None,
    settings: Mapping[str, Any] | None = None,
    platemap: str | Path | None = None,
    well_column: str | None = None,
    channels: Sequence[str] | None = None,
    wells: Sequence[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> RunSummary:
    """Measure plates, and write the results of each to ``out/<plate id>/``.

    Only wells that are new, changed, failed or unfinished are measured. A site or plate that fails is
    recorded, and the run continues with the others.

    If the recipe has an ``[assays]`` table, or the barcode table names recipes, each plate is measured with
    the recipe of its assay, into ``out/<assay>/<plate id>/``. If a recipe has a ``[screen]`` table, its
    plates are then screened into ``screen/``, next to the plates' directories.

    Parameters
    ----------
    plates
        Paths or URLs of OME-Zarr plates, microscope directories, or directory trees that contain them.
    out
        The output directory.
    recipe
        A TOML file or a loaded recipe. If None, use the default recipe.
    settings
        Values that override the recipe, with the keys of ``--set``, such as ``"texture.scales"``.
    platemap
        A plate map, or a barcode table that names a map, an assay or a recipe for each plate. If None,
        keep the previous map.
    well_column
        The plate map's column with the well names. If None, it is found by its name.
    channels
        Names for all channels, in their stored order.
    wells
        The wells to measure. If None, measure all wells.
    workers
        The number of worker processes. If None, start one for each core, or for each GPU if a step uses one.
    scheduler
        The address of a running dask scheduler.
    overwrite
        Whether to measure the wells again, replacing results that may have other settings.

    Returns
    -------
    RunSummary
        The record of each plate, the plates that failed, and the state of each screen.

    Raises
    ------
    SettingError
        If an argument or the recipe is invalid, `out` has results of other settings, or another run is
        writing to it.
    InputError
        If none of the plates can be read.
    PlatewiseError
        If the run cannot continue, for example because the disk is full. Finished wells are kept.
    """
    options = {
        "channels.names": channels,
        "cluster.workers": workers,
        "cluster.scheduler": scheduler,
        "well_column": well_column,
    }
    overrides = {**(settings or {}), **{key: value for key, value in options.items() if value is not None}}
    router = Router(load_recipe(recipe, overrides), overrides, None if platemap is None else Path(platemap))
    output = OutputDirectory(Path(out).resolve())
    locations = list(map(resolve_location, [plates] if isinstance(plates, str | Path) else plates))
    sources = find_sources(locations, output.path, router.recipe)
    wells = wells.split(",") if isinstance(wells, str) else wells
    output_run = OutputRun(output, locations, wells, overwrite)
    with output.acquire_lock():
        if _uses_assays(router, output):
            output_run.run_assays(sources, router)
        else:
            output_run.run_batch(sources, router.recipe, router.platemap)
    requested_wells = set(map(parse_well, wells or ()))
    has_failed_well = any(
        state not in ("done", "pending") and (not requested_wells or well in requested_wells)
        for record in output_run.records.values()
        for well, state in record["wells"].items()
    )
    has_failed_screen = any(screen["state"] == "failed" for screen in output_run.screens)
    is_complete = not (output_run.failed_plates or has_failed_well or has_failed_screen)
    return RunSummary(
        output.path, output_run.records, output_run.failed_plates, is_complete, output_run.screens
    )


def _uses_assays(router: Router, output: OutputDirectory) -> bool:
    """Return whether the run has assays. Raise `SettingError` if `output` has the other layout."""
    try:
        uses_assays = router.has_assays
    except InputError:
        if has_assays(output):
            raise
        return False  # the batch records an unreadable plate map as the failure of each plate
    if uses_assays and output.list_plate_ids():
        raise SettingError(
            f"{output.path} holds results of a run without assays. Choose another --out, or move everything "
            f"except the imported *.ome.zarr plates to {output.path}/<assay>."
        )
    if not uses_assays and has_assays(output):
        raise SettingError(
            f"{output.path} holds the results of assays, but this run defines none. Pass the --recipe and "
            f"--platemap that define them, or use --out {output.path}/<assay>."
        )
    return uses_assays
