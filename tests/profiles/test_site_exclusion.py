import numpy as np
import polars as pl
import pytest

import platewise
from platewise import SettingError
from platewise.execution.pool import InlinePool, Pool
from platewise.profiles import read_profiles
from platewise.profiles.exclusion import apply_exclusions
from platewise.testing import simulate_plate


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sites")
    simulate_plate(directory / "plate.zarr", wells=["A01", "A02"], sites=3, size=128)
    settings = {
        "featurizers": "shape,covariance",
        "correctors": [],
        "checks": [],
        "covariance.channels": "DNA",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pool, "run_tasks", InlinePool.run_tasks)
        patch.setattr(
            "platewise.engine.plate_outputs.PlateOutputs.write_report",
            lambda self: self.directory.report_path.touch(),
        )
        platewise.run(directory / "plate.zarr", out=directory / "out", settings=settings, workers=1)
    return platewise.find_results(directory / "out")[0]


def test_aggregates_the_cells_of_the_remaining_sites(results):
    before = read_profiles(results.folder)
    after, messages = apply_exclusions(before, ["plate:A01:2"])
    cells = results.cells("A01").filter("Metadata_QC_Used", pl.col("Metadata_Site") != 2)
    expected = [
        cells[name].mean() if "Covariance" in name else cells[name].median() for name in after.features
    ]
    np.testing.assert_allclose(after.values[0], np.array(expected, float), rtol=1e-4, atol=1e-6)
    np.testing.assert_array_equal(after.values[1], before.values[1])
    assert after.metadata.select("Metadata_CellCount", "Metadata_UsableSiteCount").row(0) == (len(cells), 2)
    assert messages == ["Excluded 1 site: plate A01 site 2."]


@pytest.mark.parametrize(("column", "value"), [("Exclude", "Sites 1, 3"), ("Exclude sites", "1;3")])
def test_platemap_column_excludes_sites(results, tmp_path, column, value):
    pl.DataFrame({"Well": ["A01", "A02"], "Drug": "a", column: [value, None]}).write_csv(tmp_path / "map.csv")
    wells, _ = apply_exclusions(read_profiles(results.folder, platemap=tmp_path / "map.csv"), [])
    site = results.sites().filter(Metadata_Well="A01", Metadata_Site=2).select(wells.features)
    np.testing.assert_allclose(wells.values[0], site.to_numpy()[0], rtol=1e-4, atol=1e-6)


def test_well_without_remaining_sites_has_no_profile(results):
    wells, _ = apply_exclusions(read_profiles(results.folder), ["A01:1", "A01:2", "A01:3"])
    assert np.isnan(wells.values[0]).all()
    assert wells.metadata.select("Metadata_CellCount", "Metadata_UsableSiteCount").row(0) == (None, 0)


def test_rejects_unknown_site(results):
    with pytest.raises(SettingError, match=r"no site 4 to exclude\. Its sites are 1, 2, 3"):
        apply_exclusions(read_profiles(results.folder), ["A01:4"])
