"""`inspect` for plate maps and result tables, and the option that names a plate map's well column."""

import polars as pl
import pytest

import platewise
from platewise.cli.app import app
from platewise.profiles import simulate_profiles


@pytest.fixture
def files(tmp_path):
    """A table of profiles, and its plate map with an unusual well column."""
    table = simulate_profiles(["DMSO"] * 24 + ["a", "b"] * 4, features=30)
    table.drop("Metadata_Compound").write_csv(tmp_path / "profiles.csv")
    table.select(Spot="Metadata_Well", Drug="Metadata_Compound").write_csv(tmp_path / "map.csv")
    return tmp_path / "profiles.csv", tmp_path / "map.csv"


def test_inspect_describes_a_result_table(files, capsys):
    description = platewise.inspect(files[0])
    assert description["platemap"] is None
    assert (description["table"]["wells"], len(description["table"]["features"])) == (32, 30)
    app(["inspect", str(files[0])], standalone_mode=False)
    assert "Features    30: " in capsys.readouterr().out


def test_inspect_describes_a_plate_map_by_its_well_column(files, capsys):
    with pytest.raises(platewise.InputError, match=r"As a plate map: .*--well-column NAME"):
        platewise.inspect(files[1])
    app(["inspect", str(files[1]), "--well-column", "Spot"], standalone_mode=False)
    assert "Metadata_Drug: DMSO, a, b" in capsys.readouterr().out


def test_screen_uses_the_named_well_column(files, tmp_path):
    arguments = [
        "--platemap",
        files[1],
        "--well-column",
        "Spot",
        "--negative",
        "Drug=DMSO",
        "--treatment",
        "Drug",
    ]
    app(
        [str(word) for word in ("screen", files[0], "--out", tmp_path / "out", *arguments)],
        standalone_mode=False,
    )
    assert sorted(pl.read_parquet(tmp_path / "out/hits.parquet")["Treatment"]) == ["a", "b"]
