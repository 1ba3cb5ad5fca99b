"""The tables of a recipe that assign plates to assays, and that give the design of a screen."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from ..errors import SettingError
from ..settings import Settings

_ASSAY_NAME = re.compile(r"(?!.*\.(zarr|json)$)\w([\w .+-]{0,58}[\w+])?", re.IGNORECASE)


class AssaySettings(Settings):
    """An ``[assays.NAME]`` table. A plate matches if it meets every condition, and there is at least one."""

    barcode: tuple[str, ...] = ()
    """Glob patterns, one of which must match the plate's barcode, or its id if it has none."""
    directory: tuple[str, ...] = ()
    """Glob patterns, one of which must match the end of the plate's path or URL."""
    channels: tuple[str, ...] = ()
    """The names of all of the plate's channels, in any order."""
    recipe: str | None = None
    """A recipe file, whose settings override those of the recipe that defines the assay."""
    platemap: str | None = None
    """A plate map or a barcode table."""


class ScreenDesign(Settings):
    """The ``[screen]`` table: the arguments of the screen that follows a run."""

    negative: str | list[str]
    """The negative control wells, as one or more ``COL=VALUE``."""
    treatment: tuple[str, ...] = Field(min_length=1)
    """The metadata columns that define a treatment."""
    positive: str | None = None
    """The positive control wells, as ``COL=VALUE``."""
    dose: str | None = None
    """The dose column."""
    readout: str | list[str] | None = Field(None, exclude_if=lambda value: value is None)
    """The columns, or ratios of columns, that decide the hits."""
    within: str | list[str] | None = Field(None, exclude_if=lambda value: value is None)
    """The columns whose groups have their own controls. By default they are detected."""
    exclude: str | list[str] | None = Field(None, exclude_if=lambda value: value is None)
    """The wells, sites and plates to drop."""


def validate_assay_name(name: str) -> None:
    """Raise `SettingError` unless `name` is valid for a subdirectory of an output directory."""
    if not _ASSAY_NAME.fullmatch(name):
        raise SettingError(
            f"The assay name {name!r} is not valid as a directory name. Use up to 60 letters, digits, spaces "
            "and the characters _ . + -, start with a letter or digit, and do not end with .zarr or .json."
        )


def parse_assays(table: Mapping[str, Any]) -> dict[str, AssaySettings]:
    """Validate the ``[assays]`` table, and return each assay by name."""
    names: dict[str, str] = {}
    for name in table:
        validate_assay_name(name)
        if (other := names.setdefault(name.casefold(), name)) != name:
            raise SettingError(f"The assays {other!r} and {name!r} differ only in letter case. Rename one.")
    return {name: AssaySettings.parse(values, section=f"assays.{name}") for name, values in table.items()}
