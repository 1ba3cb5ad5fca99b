"""``platewise demo``: simulate a plate, measure it and call its hits."""

import logging
import shlex
from pathlib import Path
from typing import TypedDict

from ..errors import InputError, PlatewiseError, SettingError
from ..testing import DEMO_EC50, Phenotype, build_demo_layout, simulate_plate
from .run import run
from .screen import screen

log = logging.getLogger(__name__)

_MARKER_FILE = ".platewise-demo"
_PLATE_ID = "simulated"


class _Design(TypedDict):
    negative: str
    positive: str
    treatment: str
    dose: str


_DESIGN = _Design(negative="Control=negative", positive="Control=positive", treatment="Compound", dose="Dose")


def demo(folder: str | Path = "platewise-demo", *, workers: int | None = None) -> Path:
    """Simulate a 96-well Cell Painting plate, measure it, and call its hits.

    A rerun reuses the plate, the plate map and the measurements, and repeats only the screen.

    Parameters
    ----------
    folder
        The directory for the plate and its results. It is created if it does not exist.
    workers
        The number of worker processes. If None, use one per usable core.

    Returns
    -------
    Path
        The path of the screen report.

    Raises
    ------
    InputError
        If the demo would replace a file or directory that it did not create.
    SettingError
        If `folder` is not writable.
    PlatewiseError
        If a site fails.
    """
    directory = Path(folder)
    plate, platemap = directory / f"{_PLATE_ID}.zarr", directory / f"{_PLATE_ID}.platemap.csv"
    results, screen_output = directory / "results", directory / "screen"
    is_rerun = _prepare_directory(directory, [plate, platemap, results, screen_output])

    if not (platemap.exists() and plate.exists()):  # The plate map is written last.
        log.info("1/3 Simulating a Cell Painting plate: 96 wells, 2 sites each, 5 stains.")
        simulate_plate(plate)
    else:
        log.info("1/3 Reusing the simulated plate %s.", plate)

    log.info("2/3 %s", _format_command("run", plate, platemap=platemap, out=results))
    try:
        summary = run(plate, out=results, platemap=platemap, workers=workers)
    except PlatewiseError as error:
        if not is_rerun:
            raise
        raise type(error)(f"{error} To start over, run the demo in a new directory.") from None
    if not summary.complete:
        raise PlatewiseError(f"Some sites failed. For the causes, run: {_format_command('status', results)}")

    log.info("3/3 %s", _format_command("screen", results / _PLATE_ID, out=screen_output, **_DESIGN))
    screen_results = screen(results / _PLATE_ID, out=screen_output, **_DESIGN)
    log.info("%s", _describe_ground_truth())
    return screen_results.report


def _describe_ground_truth() -> str:
    treatments = build_demo_layout().values()
    active = {treatment.compound for treatment in treatments if treatment.phenotype != Phenotype()}
    return (
        f"In the simulation, {', '.join(sorted(active))} change the cells, and Titrazole has an EC50 of "
        f"{DEMO_EC50}. The Inert compounds have no effect."
    )


def _prepare_directory(directory: Path, outputs: list[Path]) -> bool:
    """Create the marker file in `directory`, and return whether it already existed."""
    if (directory / _MARKER_FILE).exists():
        return True
    for path in outputs:
        if path.exists() or path.is_symlink():
            raise InputError(f"The demo would replace {path}, which it did not create. Use a new directory.")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / _MARKER_FILE).touch()
    except OSError as error:
        raise SettingError(f"Cannot write to {directory}: {error.strerror}. Use another directory.") from None
    return False


def _format_command(name: str, source: Path, **options: object) -> str:
    """Return the shell command that is equivalent to an API call."""
    flags = [word for key, value in options.items() for word in (f"--{key}", str(value))]
    return shlex.join(["platewise", name, str(source), *flags])
