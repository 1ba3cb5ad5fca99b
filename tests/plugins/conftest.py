import pytest

import platewise


@pytest.fixture
def screen(tmp_path):
    """A function that runs `platewise.screen` without the report, on the simulated design by default."""

    def run_screen(table, **options):
        design = {"negative": "Compound=DMSO", "treatment": "Compound"}
        return platewise.screen(table, out=tmp_path / "screen", report=False, **design | options)

    return run_screen
