"""The ``screen`` command."""

from pathlib import Path
from typing import Annotated

import typer

from .._utils.text import format_count
from .options import (
    PlatemapOption,
    RecipeOption,
    SetOption,
    WellColumnOption,
    get_single_value,
    parse_settings,
)

commands = typer.Typer()


@commands.command("screen")
def screen_profiles(
    profiles: Annotated[
        list[Path],
        typer.Argument(
            metavar="PROFILES", help="Output directories of `run`, or Parquet, CSV or TSV well tables."
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The output directory for the tables and the report.")
    ],
    negative: Annotated[
        list[str],
        typer.Option(
            metavar="COL=VALUE", help="The negative controls. May be repeated. COL= matches blank cells."
        ),
    ],
    treatment: Annotated[
        list[str], typer.Option(metavar="COL[,COL]", help="The columns that identify a treatment.")
    ],
    positive: Annotated[
        list[str] | None, typer.Option(metavar="COL=VALUE", help="The positive controls.")
    ] = None,
    dose: Annotated[
        str | None, typer.Option(metavar="COL", help="The column of doses, as concentrations or ranks.")
    ] = None,
    readout: Annotated[
        list[str] | None,
        typer.Option(metavar="COL[,COL]", help="Call hits on these columns, or on ratios such as A/B."),
    ] = None,
    within: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL[,COL]",
            help="Groups with their own controls, such as cell lines, or none. Detected by default.",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WELL[,WELL]", help="Drop WELL, PLATE, PLATE:WELL, PLATE:WELL:SITE or COL=VALUE."
        ),
    ] = None,
    platemap: PlatemapOption = None,
    well_column: WellColumnOption = None,
    recipe: RecipeOption = None,
    assignments: SetOption = None,
) -> None:
    """Normalize well profiles, call hits, and write a report."""
    from ..commands.screen import screen

    results = screen(
        profiles,
        out=out,
        negative=negative,
        treatment=",".join(treatment),
        positive=get_single_value("--positive", positive),
        dose=dose,
        readout=",".join(readout) if readout else None,
        within=",".join(within) if within else None,
        exclude=",".join(exclude) if exclude else None,
        platemap=get_single_value("--platemap", platemap),
        recipe=recipe,
        settings=parse_settings(assignments, well_column),
    )
    # As in the report, positive controls are counted separately from hits.
    hits, lethal_count = results.hits(), results.record["counts"]["lethal"]
    tested, controls = (hits.filter(Role=role)["Hit"] for role in ("treatment", "positive"))
    summary = f"Hits: {tested.sum()} of {format_count(len(tested), 'treatment')}"
    if lethal_count:
        summary += f", and {lethal_count} lethal"
    if len(controls):
        summary += f"; {controls.sum()} of {format_count(len(controls), 'positive control')}"
    print(f"{summary}. Report: {results.report}")
