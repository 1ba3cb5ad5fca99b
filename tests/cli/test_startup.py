"""Imports dominate the start-up time of the command line."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
from platewise.cli import main
sys.argv = ["platewise", {argument!r}]
try:
    main()
except SystemExit as error:
    print(error.code, *sys.modules)
"""


@pytest.mark.parametrize(
    ("argument", "heavy_modules"),
    [
        ("--help", {"numpy", "polars", "pydantic", "zarr", "dask"}),
        ("plugins", {"numba", "torch", "distributed", "polars", "scipy"}),
    ],
)
def test_help_and_plugin_listing_defer_heavy_imports(argument, heavy_modules):
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(argument=argument)], capture_output=True, text=True
    )
    code, *modules = process.stdout.splitlines()[-1].split()
    assert code == "0"
    assert "typer" in modules
    assert not heavy_modules & set(modules)
