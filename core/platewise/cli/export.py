"""The ``export`` command."""

from pathlib import Path
from typing import Annotated

import typer

import platewise

commands = typer.Typer()


@commands.command("export")
def export_results(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The output directory of a run or a screen.")
    ],
    to: Annotated[str, typer.Option(metavar="csv|anndata|plate|tracks", help="The export format.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The destination. By default, next to the tables.")
    ] = None,
    cells: Annotated[
        bool, typer.Option("--cells", help="Also export each plate's cells, with the plate map's columns.")
    ] = False,
    per_well: Annotated[bool, typer.Option(help="Whether --cells also writes a file for each well.")] = True,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files and labels that are not an earlier export.")
    ] = False,
) -> None:
    """Export results as CSV, as AnnData, into their plates, or as tracks for napari."""
    for path in platewise.export(
        directory, to=to, out=out, cells=cells, per_well=per_well, overwrite=overwrite
    ):
        print(path)
