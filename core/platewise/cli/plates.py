"""The ``import`` and ``inspect`` commands."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from .._utils.text import format_count, format_truncated_list
from ..errors import build_unknown_choice_error
from .options import (
    EXIT_PARTIAL_FAILURE,
    ChannelsOption,
    JsonOption,
    RecipeOption,
    SetOption,
    WellColumnOption,
    parse_list,
    parse_settings,
)

commands = typer.Typer()

MAX_LISTED_PROBLEMS = 10
MAX_LISTED_COLUMNS = 30
_PATTERN_HELP = (
    "Read any directory of images. REGEX has the named groups well (or row and column, or sample), and "
    "optionally channel, site, z and time."
)
_PatternOption = Annotated[str | None, typer.Option(metavar="REGEX", help=_PATTERN_HELP)]


@commands.command("import")
def import_images(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A microscope's export directory, or a load_data table.")
    ],
    plate: Annotated[str, typer.Argument(metavar="PLATE.zarr", help="The plate to create or update.")],
    pattern: _PatternOption = None,
    channels: ChannelsOption = None,
    pixel_size: Annotated[
        float | None, typer.Option(metavar="UM", help="The pixel size in micrometers.")
    ] = None,
    bit_depth: Annotated[int | None, typer.Option(metavar="BITS", help="The camera's bit depth.")] = None,
    plate_id: Annotated[
        str | None, typer.Option(metavar="ID", help="The plate id. By default, the barcode.")
    ] = None,
    recipe: RecipeOption = None,
    assignments: SetOption = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The number of workers. By default, one per core.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier import.")] = False,
    same_plate: Annotated[
        bool, typer.Option("--same-plate", help="Update an earlier import that may be another plate.")
    ] = False,
) -> None:
    """Convert a microscope's export directory to an OME-Zarr plate."""
    from ..plates import import_plate
    from ..recipes.recipe import load_recipe

    # Loading a recipe loads every plugin, which --pattern does not need.
    parsed_recipe = load_recipe(recipe, parse_settings(assignments)) if recipe or assignments else None
    names: Sequence[str] | None = parse_list(channels)
    if parsed_recipe:
        names = names or parsed_recipe.channels.names
        pixel_size = parsed_recipe.choices.pixel_size if pixel_size is None else pixel_size
        bit_depth = parsed_recipe.choices.bit_depth if bit_depth is None else bit_depth
    summary = import_plate(
        source, plate, pattern=pattern, channels=names, pixel_size=pixel_size, bit_depth=bit_depth,
        plate_id=plate_id, recipe=parsed_recipe, workers=workers, overwrite=overwrite, same_plate=same_plate,
    )  # fmt: skip
    size = f"{format_count(summary.wells, 'well')} and {format_count(summary.sites, 'site')}"
    print(f"{summary.id}: {size} ({summary.written} newly written) in {summary.path}")
    print(f"Channels: {', '.join(summary.channels)}")
    if summary.failures:
        raise typer.Exit(EXIT_PARTIAL_FAILURE)


@commands.command("inspect")
def inspect_plate(
    plate: Annotated[
        str,
        typer.Argument(
            metavar="PATH",
            help="A plate or its URL, a microscope's export, a plate map or a table of results.",
        ),
    ],
    pattern: _PatternOption = None,
    channels: ChannelsOption = None,
    assignments: SetOption = None,
    well_column: WellColumnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what is understood of a plate, a plate map or a table of results."""
    from ..commands.inspection import inspect

    settings = parse_settings(assignments)
    for key in settings.keys() - {"acquisition"}:
        raise build_unknown_choice_error("setting of inspect", key, ["acquisition"])
    description = inspect(
        plate, channels=parse_list(channels), pattern=pattern, well_column=well_column, **settings
    )
    if as_json:
        print(json.dumps(description, indent=1))
        return
    format_lines = _format_tables if "table" in description else _format_description
    for label, text in format_lines(description):
        if text:
            print(f"{label:<14}{text}")


def _format_description(description: Mapping[str, Any]) -> list[tuple[str, str]]:
    wells, roles = description["wells"], description["roles"]
    bit_depth = f"{description['bit_depth']} bits" if description["bit_depth"] else "unknown bit depth"
    pixel_size = f"{description['pixel_size']:.4g} µm" if description["pixel_size"] else "unknown size"
    choices = "; ".join(description["acquisitions"].values())
    problems = [("Problem", f"{well}: {cause}") for well, cause in description["problems"].items()]
    generated = ", ".join(description["generated"])
    shapes = ", ".join(f"{height} x {width}" for height, width in description["shapes"][:5])
    omitted_count = len(problems) - MAX_LISTED_PROBLEMS
    return [
        ("Plate", f"{description['id']} at {description['location']}"),
        ("Importer", _describe_importer(description)),
        (
            "Samples",
            format_truncated_list(f"{well} is {name}" for name, well in description["samples"].items()),
        ),
        ("Acquisitions", choices and f"{choices}. Showing the first; select with --set acquisition=NAME."),
        ("Wells", f"{len(wells)}: {', '.join(wells if len(wells) < 13 else [*wells[:3], '...', wells[-1]])}"),
        ("Sites", f"{description['sites']} of {shapes} pixels"),
        ("Z planes", description["projection"] or "1"),
        ("Time points", str(description["times"])),
        ("Pixels", f"{description['dtype']}, {bit_depth}, {pixel_size}"),
        ("Channels", ", ".join(description["channels"])),
        ("Nuclear", roles["nuclear"] or "not detected; run needs --set channels.nuclear=NAME or --channels"),
        ("Cell body", ", ".join(roles["body"]) if roles["nuclear"] else ""),
        ("Transmitted", ", ".join(roles["transmitted"])),
        ("Generated", generated and f"{generated}: generated by a model, not imaged"),
        ("Calibration", "; ".join(f"{name}: {text}" for name, text in description["calibration"].items())),
        ("Labels", ", ".join(description["stored_labels"])),
        ("Missing", description["missing_images"] and f"{description['missing_images']} images"),
        *problems[:MAX_LISTED_PROBLEMS],
        ("", f"and {omitted_count} more wells with problems" if omitted_count > 0 else ""),
    ]


def _format_tables(description: Mapping[str, Any]) -> list[tuple[str, str]]:
    lines = []
    if platemap := description["platemap"]:
        lines += [
            ("Plate map", platemap["layout"]),
            ("  Well column", platemap["well_column"]),
            ("  Plates", format_truncated_list(platemap["plates"]) or "any"),
            ("  Wells", f"{len(platemap['wells'])}: {format_truncated_list(platemap['wells'])}"),
            *(
                ("  Column", f"{name}: {format_truncated_list(values, 5)}")
                for name, values in platemap["columns"].items()
            ),
            *(("  Ignored", text) for text in platemap["ignored"]),
        ]
    if table := description["table"]:
        lines += [
            ("Result table", f"{table['format']}; {table['rows']:,} rows, one for each {table['level']}"),
            ("  Plates", format_truncated_list(table["plates"])),
            ("  Wells", f"{table['wells']:,}, from {', '.join(table['well_columns'])}"),
            ("  Features", f"{len(table['features']):,}: {format_truncated_list(table['features'], 5)}"),
            ("  Cell count", table["count_column"]),
            ("  Metadata", format_truncated_list(table["metadata"])),
            *(
                ("  No feature", f"{name}: {reason}")
                for name, reason in list(table["set_aside"].items())[:MAX_LISTED_COLUMNS]
            ),
            *(("  Note", text) for text in table["notes"]),
        ]
    return lines


def _describe_importer(description: Mapping[str, Any]) -> str:
    importer, convention = description["importer"], description["convention"]
    if pattern := description["proposed_pattern"]:
        return f"none. If this layout is right, import with --pattern {shlex.quote(pattern)}"
    command_names = "import" if importer in ("pattern", "images") else "import or run"
    name = f"{importer} ({convention})" if convention else importer
    return f"{name}; {command_names} converts it to an OME-Zarr plate" if importer else ""
