"""Options that several commands share, and their parsing."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import SettingError

EXIT_PARTIAL_FAILURE = 3
_REPEATED_OPTION_REMEDIES = {
    "--positive": "Assign one value to all of these wells in a plate map column, such as Control.",
    "--platemap": "For several plates, pass a barcode table, or one plate map with a Plate column.",
}

# These are plain assignments, because typer ignores the metadata inside a `type` alias.
RecipeOption = Annotated[Path | None, typer.Option("--recipe", metavar="FILE", help="A TOML recipe.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override one setting. May be repeated."),
]
PlatemapOption = Annotated[
    list[Path] | None,
    typer.Option("--platemap", metavar="FILE", help="A plate map or a barcode table: CSV, TSV or xlsx."),
]
WellColumnOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The plate map's column with the well names.")
]
ChannelsOption = Annotated[
    list[str] | None,
    typer.Option("--channels", metavar="A,B,..", help="Names for the channels, in their stored order."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def parse_list(values: list[str] | None) -> list[str] | None:
    """Return the items of a comma-separated option, which may be repeated."""
    if not values:
        return None
    items = [item.strip() for value in values for item in value.split(",")]
    if not all(items):
        raise SettingError(f"The list {','.join(values)!r} has an empty item. Put no space after a comma.")
    return items


def get_single_value[T](option: str, values: list[T] | None) -> T | None:
    """Return the value of an option. Conflicting repeats raise, where typer would silently use the last."""
    if values and len(set(values)) > 1:
        remedy = _REPEATED_OPTION_REMEDIES[option]
        raise SettingError(f"{option} was passed {len(values)} times, but takes one value. {remedy}")
    return values[0] if values else None


def parse_settings(assignments: list[str] | None, well_column: str | None = None) -> dict[str, Any]:
    """Parse the values of ``--set``, and add that of ``--well-column``."""
    from ..settings import parse_assignments  # Deferred, because it imports pydantic.

    return parse_assignments(assignments or ()) | ({"well_column": well_column} if well_column else {})
