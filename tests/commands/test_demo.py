from pathlib import Path

import pytest

import platewise
from platewise.profiles import ScreenResults
from platewise.testing import DEMO_EC50


def test_demo_recovers_ground_truth_and_supports_rerun(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("user data")
    report = Path(cli("demo", tmp_path).stdout.splitlines()[-1].removeprefix("Open the report: "))
    hits = ScreenResults(report.parent).hits()
    actives = {"Roundamycin", "Mitobrightin", "Nucleolinib", "Titrazole", "Referencin", "Lethalin"}
    assert set(hits.filter("Hit")["Metadata_Compound"]) == actives
    assert hits.filter("Lethal")["Metadata_Compound"].to_list() == ["Lethalin"]
    assert DEMO_EC50 / 2 < hits.filter(Metadata_Compound="Titrazole")["EC50"].item() < DEMO_EC50 * 2
    assert all(name in report.read_text() for name in actives)

    platemap = tmp_path / "simulated.platemap.csv"
    platemap.write_text(platemap.read_text().replace("Roundamycin", "Renamed"))
    assert platewise.demo(tmp_path) == report
    assert "Renamed" in report.read_text()
    assert (tmp_path / "notes.txt").read_text() == "user data"


@pytest.mark.parametrize("name", ["results", "screen", "simulated.zarr", "simulated.platemap.csv"])
def test_demo_preserves_existing_user_files(tmp_path, name):
    (tmp_path / name).write_text("user data")
    with pytest.raises(platewise.InputError, match=f"{name}, which it did not create"):
        platewise.demo(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]


def test_demo_rejects_file_as_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(platewise.SettingError, match="Use another directory"):
        platewise.demo(tmp_path / "file")
