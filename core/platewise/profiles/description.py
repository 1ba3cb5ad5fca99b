"""Describing how `screen` reads a table, for ``platewise inspect``."""

from pathlib import Path
from typing import Any

from ..columns import PLATE, WELL
from ..errors import InputError
from .files import TEXT_SUFFIXES, open_raw_table
from .inputs.cellprofiler import read_exports
from .inputs.discovery import find_table_files, open_sources
from .inputs.loading import read_table
from .inputs.raw_table import RawTable
from .inputs.sqlite_tables import SQLITE_SUFFIXES

_SUFFIXES = (*TEXT_SUFFIXES, *SQLITE_SUFFIXES, ".parquet", ".pq", ".xlsx", ".xlsm")


def is_table_source(path: str | Path) -> bool:
    """Return whether `path` has the suffix of a table, or is a directory with exported results."""
    path = Path(path)
    if path.is_file():
        return path.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
    return path.suffix != ".zarr" and bool(find_table_files(path))


def describe_table(path: str | Path) -> dict[str, Any]:
    """Read a table of results as `platewise.screen` does, and describe what was understood.

    Parameters
    ----------
    path
        A table, an SQLite database, or a directory of exports.

    Returns
    -------
    dict
        JSON-compatible values: ``format``; ``level``, which is ``cell``, ``site`` or ``well``; the numbers of
        ``rows`` and ``wells``; the names of the ``plates``, ``features`` and ``metadata`` columns;
        ``plate_column`` and ``count_column``, or None; ``well_columns``; ``set_aside``, with the reason why
        each other column is not a feature; and ``notes``.

    Raises
    ------
    InputError
        If `path` is not a table of results, or is malformed.
    """
    if Path(path).is_dir() and not find_table_files(Path(path)):
        raise InputError(f"{path} has no export of CellProfiler, Harmony or Columbus. Pass a table in it.")
    sources, exports = open_sources([path])
    tables = (source if isinstance(source, RawTable) else open_raw_table(source) for source in sources)
    parts = [*(read_table(table, "well", 0) for table in tables), *read_exports(exports, "well", 0)]
    metadata = [part.profiles.metadata for part in parts]
    return {
        "format": ", ".join(dict.fromkeys(part.format for part in parts)),
        "level": ", ".join(dict.fromkeys(part.row_level for part in parts)),
        "rows": sum(part.row_count for part in parts),
        "plates": list(dict.fromkeys(plate for table in metadata for plate in table[PLATE])),
        "wells": len({well for table in metadata for well in table.select(PLATE, WELL).rows()}),
        "plate_column": parts[0].keys.plate,
        "well_columns": list(parts[0].keys.wells),
        "count_column": parts[0].count_column,
        "features": list(dict.fromkeys(name for part in parts for name in part.profiles.features)),
        "metadata": list(dict.fromkeys(name for table in metadata for name in table.columns)),
        "set_aside": {name: reason for part in parts for name, reason in part.set_aside.items()},
        "notes": [note for part in parts for note in part.profiles.notes],
    }
