"""The ``run``, ``status`` and ``demo`` commands."""

import json
from pathlib import Path
from typing import Annotated

import typer

import platewise

from .options import (
    EXIT_PARTIAL_FAILURE,
    ChannelsOption,
    JsonOption,
    PlatemapOption,
    RecipeOption,
    SetOption,
    WellColumnOption,
    get_single_value,
    parse_list,
    parse_settings,
)

commands = typer.Typer()

MAX_LISTED_FAILURES = 20

WorkersOption = Annotated[
    int | None,
    typer.Option(metavar="N", help="The number of worker processes. By default, one per usable core."),
]


@commands.command("run")
def run_plates(
    plates: Annotated[
        list[str],
        typer.Argument(
            metavar="PLATE",
            help="OME-Zarr plates (paths or URLs), microscope export directories, or trees of them.",
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="The output directory, with a subdirectory for each plate or assay."
        ),
    ],
    recipe: RecipeOption = None,
    assignments: SetOption = None,
    platemap: PlatemapOption = None,
    well_column: WellColumnOption = None,
    channels: ChannelsOption = None,
    wells: Annotated[
        list[str] | None, typer.Option(metavar="A01,B02", help="Measure only these wells.")
    ] = None,
    workers: WorkersOption = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The address of a dask scheduler to use.")
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Remeasure and replace existing results, whatever their settings."),
    ] = False,
) -> None:
    """Measure plates and compute per-well profiles. A rerun skips completed work."""
    summary = platewise.run(
        plates,
        out=out,
        recipe=recipe,
        settings=parse_settings(assignments, well_column),
        platemap=get_single_value("--platemap", platemap),
        channels=parse_list(channels),
        wells=parse_list(wells),
        workers=workers,
        scheduler=scheduler,
        overwrite=overwrite,
    )
    if not summary.complete:
        subject = "A screen" if any(screen["cause"] for screen in summary.screens) else "Some sites or plates"
        typer.echo(f"{subject} failed. For the causes, run: platewise status {out}", err=True)
        raise typer.Exit(EXIT_PARTIAL_FAILURE)


@commands.command("status")
def print_status(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The output directory of a run.")],
    as_json: JsonOption = False,
) -> None:
    """Show the progress of a run and the cause of each failure."""
    from ..results.well_states import format_failure

    status = platewise.status(directory)
    if as_json:
        print(json.dumps(status, indent=1))
        return
    for plate in status["plates"]:
        counts = ", ".join(f"{count} {state}" for state, count in plate["counts"].items())
        name = f"{plate['assay']}/{plate['id']}" if plate["assay"] else plate["id"]
        print(f"{name}: {plate['state']}; wells {counts}. {plate['cause'] or ''}".rstrip())
        for failure in plate["failures"][:MAX_LISTED_FAILURES]:
            print(f"  {format_failure(failure)}")
        if (omitted_count := len(plate["failures"]) - MAX_LISTED_FAILURES) > 0:
            print(f"  and {omitted_count} more, which --json lists")
    for location, cause in status["failed_plates"].items():
        print(f"{location}: failed.\n  {cause}")
    for screen in status["screens"]:
        print(f"{screen['path']}: screen {screen['state']}.")
        if screen["cause"]:
            print(f"  {screen['cause']}")
    if status["running"]:
        print("A run is in progress in this directory.")


@commands.command("demo")
def run_demo(
    directory: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="The directory for the plate and its results.")
    ] = Path("platewise-demo"),
    workers: WorkersOption = None,
) -> None:
    """Simulate a small Cell Painting plate, profile it, and call its hits."""
    print(f"Open the report: {platewise.demo(directory, workers=workers)}")
