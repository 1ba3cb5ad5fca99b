"""Argument parsing and output of the command line."""

import importlib.metadata
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import platewise
from platewise import SettingError
from platewise.cli import app
from platewise.profiles import ScreenResults, simulate_profiles


def invoke_cli(line, *arguments):
    return CliRunner().invoke(app, [*line.split(), *map(str, arguments)], catch_exceptions=False).stdout


def test_prints_version_and_accepts_short_help_option():
    assert invoke_cli("--version") == f"platewise {importlib.metadata.version('platewise')}\n"
    assert invoke_cli("run -h") == invoke_cli("run --help")


def test_only_option_lists_one_step():
    headings = [
        line for line in invoke_cli("plugins --only watershed").splitlines() if not line.startswith(" ")
    ]
    assert [heading.split()[:2] for heading in headings] == [["segmenter", "watershed"]]


def test_screen_merges_repeated_lists_and_counts_controls_separately(tmp_path):
    table = simulate_profiles(["DMSO"] * 16 + ["a", "ref"] * 4, effects={"ref": 8}, features=30)
    table.with_columns(Metadata_Line=1).write_parquet(tmp_path / "wells.parquet")
    line = "screen --negative Compound=DMSO --positive Compound=ref --treatment Compound, --treatment Line"
    output = invoke_cli(line, tmp_path / "wells.parquet", "--out", tmp_path)
    assert output.startswith("Hits: 0 of 1 treatment; 1 of 1 positive control.")
    assert ScreenResults(tmp_path).hits()["Treatment"].to_list() == ["a, 1", "ref, 1"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run plate --wells A01, A02", "no space after a comma"),
        ("run plate --platemap a.csv --platemap b.csv", "--platemap was passed 2 times"),
        (
            "screen in --treatment C --negative C=0 --positive C=a --positive C=b",
            "--positive was passed 2 times",
        ),
    ],
)
def test_rejects_malformed_and_repeated_options(tmp_path, line, message):
    with pytest.raises(SettingError, match=message):
        invoke_cli(line, "--out", tmp_path)


def test_inspect_error_lists_plates_in_directory(tmp_path):
    with pytest.raises(platewise.InputError, match="is empty"):
        invoke_cli("inspect", tmp_path)
    platewise.plates.PlateWriter(tmp_path / "P1.zarr", ()).write_plate(["A01"])
    with pytest.raises(platewise.InputError, match=r"(folder|directory) of plates.*P1\.zarr"):
        invoke_cli("inspect", tmp_path)


def test_sigint_exits_with_resume_hint():
    script = """
import signal, platewise
from platewise.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
platewise.status = lambda directory: signal.raise_signal(signal.SIGINT)
main()
"""
    process = subprocess.run([sys.executable, "-c", script, "status", "."], capture_output=True, text=True)
    assert process.returncode == 130
    assert process.stderr.startswith("Stopped by Ctrl-C. Completed work is saved")
