"""The ``plugins`` and ``plugins new`` commands."""

import json
import shlex
import textwrap
from pathlib import Path
from typing import Annotated

import typer

import platewise

from ..errors import build_unknown_choice_error
from .options import RecipeOption

commands = typer.Typer(rich_markup_mode=None)


@commands.callback(invoke_without_command=True)
def list_plugins(
    context: typer.Context,
    only: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="List one step, such as watershed, or one kind, such as model."),
    ] = None,
    recipe: RecipeOption = None,
) -> None:
    """List the installed steps and their settings, or create a plugin."""
    if context.invoked_subcommand:
        return
    from ..recipes.registry import HOOKS

    plugins = platewise.plugins(recipe)
    steps = [(plugin, step) for plugin in plugins for step in plugin.steps]
    if only is not None:
        names = [*HOOKS, *(step.name for _, step in steps)]
        if only not in names:
            raise build_unknown_choice_error("step or kind", only, names)
        steps = [(plugin, step) for plugin, step in steps if only in (step.kind, step.name)]
    for kind in HOOKS:
        for plugin, step in (pair for pair in steps if pair[1].kind == kind):
            print(f"{kind} {step.name} ({plugin.package} {plugin.version})")
            _print_summary("", step.__doc__, indent=2)
            for key, field in step.model_fields.items():
                default = field.get_default(call_default_factory=True)
                default_text = "(required)" if field.is_required() else json.dumps(default, default=str)
                _print_summary(f"{key} = {default_text}  ", field.description, indent=4)
    for plugin in plugins:
        if plugin.error:
            print(f"plugin {plugin.name} ({plugin.package} {plugin.version}) failed to load: {plugin.error}")


@commands.command("new")
def create_plugin(
    directory: Annotated[
        Path, typer.Argument(metavar="NAME", help="The name of the plugin and of its new directory.")
    ],
    kind: Annotated[
        str,
        typer.Option(
            "--kind",
            metavar="KIND",
            help="importer, corrector, check, segmenter, featurizer, encoder, tracker, track_featurizer, "
            "normalizer, scorer or model.",
        ),
    ] = "featurizer",
) -> None:
    """Create an installable package with a working step and its tests."""
    source = platewise.new_plugin(directory, kind=kind)
    print(f"The {kind} is in {source}. Install and test it with:")
    print(f"  pip install --editable {shlex.quote(str(directory.absolute()))} pytest")
    print(f"  pytest {shlex.quote(str(directory))}")


def _print_summary(prefix: str, text: str | None, *, indent: int) -> None:
    summary = " ".join((text or "").split("\n\n")[0].split()).replace("``", "`")
    if line := prefix + summary:
        print(textwrap.fill(line, 110, initial_indent=" " * indent, subsequent_indent=" " * (2 * indent)))
