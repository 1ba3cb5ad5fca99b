"""``platewise inspect``: what platewise understands of a plate, a plate map or a table of results."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import plates
from ..errors import InputError

MAX_PLATEMAP_FEATURES = 20
"""A table of results with more features than this is not also read as a plate map."""


def inspect(
    location: str | Path,
    *,
    channels: Sequence[str] | None = None,
    acquisition: str | None = None,
    pattern: str | None = None,
    well_column: str | None = None,
) -> Mapping[str, Any]:
    """Describe an input without writing anything.

    Parameters
    ----------
    location
        An OME-Zarr plate, a microscope's directory or file, a plate map, or a table of results.
    channels, acquisition, pattern
        For images, as in `platewise.plates.inspect`.
    well_column
        For a plate map, the column with the well names. If None, it is found by its name.

    Returns
    -------
    Mapping[str, Any]
        For images, the result of `platewise.plates.inspect`. Otherwise ``platemap`` holds the result of
        `platewise.plates.describe_platemap`, and ``table`` that of `platewise.profiles.describe_table`.
        Either is None if the file cannot be read in that way. A small table may be valid as both.

    Raises
    ------
    InputError
        If `location` is none of these.
    SettingError
        If `channels` or `acquisition` does not match the plate.
    """
    try:
        return plates.inspect(location, channels=channels, acquisition=acquisition, pattern=pattern)
    except InputError as image_error:
        from ..profiles.description import is_table_source

        path = Path(location).expanduser()
        is_table = is_table_source(path) or (path.is_file() and path.suffix.lower() == ".xml")
        if pattern or not is_table or (path.is_dir() and plates.find_importer(path)):
            raise
        description = _describe_tables(path, well_column)
        columns = description["platemap"]["columns"] if description["platemap"] else ()
        if any("FileName_" in name or "URL_" in name for name in columns):  # a faulty load_data table
            raise image_error from None
        return description


def _describe_tables(path: Path, well_column: str | None) -> dict[str, Any]:
    from ..profiles import describe_table

    table, table_error = None, None
    try:
        table = describe_table(path)
    except InputError as error:
        table_error = error
    if table is None:
        try:
            return {"platemap": plates.describe_platemap(path, well_column=well_column), "table": None}
        except InputError as error:
            raise InputError(f"As a plate map: {error}\nAs a table of results: {table_error}") from None
    platemap = None
    if path.is_file() and table["level"] == "well" and len(table["features"]) <= MAX_PLATEMAP_FEATURES:
        with suppress(InputError):
            platemap = plates.describe_platemap(path, well_column=well_column)
    return {"platemap": platemap, "table": table}
