"""The ``train``, ``apply`` and ``explain`` commands."""

from pathlib import Path
from typing import Annotated

import typer

import platewise

from .options import (
    PlatemapOption,
    RecipeOption,
    SetOption,
    WellColumnOption,
    get_single_value,
    parse_settings,
)

commands = typer.Typer()

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model directory created by `train`.")]
InputsArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT", help="Tables, run directories or plates, depending on the kind of model."
    ),
]


@commands.command("train")
def train_model(
    kind: Annotated[
        str,
        typer.Argument(metavar="KIND", help="The kind of model, such as stage-score. `plugins` lists them."),
    ],
    inputs: InputsArgument,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model directory to create.")],
    assignments: SetOption = None,
    recipe: RecipeOption = None,
    platemap: PlatemapOption = None,
    well_column: WellColumnOption = None,
) -> None:
    """Train a model."""
    settings = parse_settings(assignments, well_column)
    saved = platewise.train(
        kind,
        inputs,
        out=out,
        settings=settings,
        recipe=recipe,
        platemap=get_single_value("--platemap", platemap),
    )
    print(f"Model: {saved.folder}")


@commands.command("apply")
def apply_model(
    model: ModelArgument,
    inputs: InputsArgument,
    out: Annotated[Path, typer.Option(metavar="PATH", help="The output file or directory.")],
    assignments: SetOption = None,
    recipe: RecipeOption = None,
    platemap: PlatemapOption = None,
    well_column: WellColumnOption = None,
) -> None:
    """Apply a trained model to new data."""
    settings = parse_settings(assignments, well_column)
    result = platewise.apply(
        model,
        inputs,
        out=out,
        settings=settings,
        recipe=recipe,
        platemap=get_single_value("--platemap", platemap),
    )
    print(f"Result: {result}")


@commands.command("explain")
def explain_model(
    model: ModelArgument,
    inputs: InputsArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory for explain.html.")],
    assignments: SetOption = None,
    recipe: RecipeOption = None,
    platemap: PlatemapOption = None,
    well_column: WellColumnOption = None,
) -> None:
    """Write an HTML page that shows what a model learned."""
    settings = parse_settings(assignments, well_column)
    page = platewise.explain(
        model,
        inputs,
        out=out,
        settings=settings,
        recipe=recipe,
        platemap=get_single_value("--platemap", platemap),
    )
    print(f"Page: {page}")
