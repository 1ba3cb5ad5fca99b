"""Helpers that all benchmarks share: argument parsing, the location of external data, and table output."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path


def get_shared_path(relative_path: str = "") -> Path:
    """Return a path in the external data directory, ``data`` in ``$PLATEWISE_SHARED`` or ``../shared``."""
    shared = Path(os.environ.get("PLATEWISE_SHARED", Path(__file__).resolve().parents[2] / "shared"))
    path = shared / "data" / relative_path
    if not path.exists():
        raise SystemExit(
            f"The benchmark data {path} does not exist. Set PLATEWISE_SHARED to the parent of data/."
        )
    return path


def select_parts(*parts: Callable, **options: dict) -> tuple[list[Callable], argparse.Namespace]:
    """Return the parts selected on the command line (all by default) and the parsed arguments.

    A part's name is the name of its function without the prefix ``benchmark_``. Each entry of `options` maps
    an option name to keyword arguments for ``add_argument``.
    """
    parts_by_name = {part.__name__.removeprefix("benchmark_"): part for part in parts}
    description = sys.modules["__main__"].__doc__
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts_by_name))
    for name, settings in options.items():
        parser.add_argument("--" + name.replace("_", "-"), **settings)
    arguments = parser.parse_args()
    if set(arguments.parts) - set(parts_by_name):
        parser.error(f"the parts are {', '.join(parts_by_name)}")
    return [parts_by_name[name] for name in arguments.parts or parts_by_name], arguments


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, title: str = "") -> None:
    """Print a Markdown table. Floats get three significant digits, and None leaves its cell empty."""
    lines = [f"### {title}", ""] if title else []
    for row in (header, ["---"] * len(header), *rows):
        lines.append("| " + " | ".join(map(_format_cell, row)) + " |")
    print(*lines, "", sep="\n", flush=True)


def print_growth(
    title: str,
    usages: Mapping[str, Sequence[Sequence[float]]],
    baselines: Mapping[str, Sequence] | None = None,
) -> None:
    """Print the seconds and megabytes of each job at three sizes, and its baseline's name and seconds."""
    header = ["", "Small (s)", "Usual (s)", "Ten times (s)", "Growth", "Usual (MB)", "Ten times (MB)"]
    rows = [
        [name, small[0], usual[0], large[0], large[0] / usual[0], usual[1], large[1]]
        + (list(baselines.get(name, (None, None))) if baselines else [])
        for name, (small, usual, large) in usages.items()
    ]
    print_table(header + (["Baseline", "Usual (s)"] if baselines else []), rows, title=title)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
    return "" if value is None else str(value)
