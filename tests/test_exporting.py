import shutil

import numpy as np
import polars as pl
import pytest

import platewise
from platewise.columns import select_feature_columns
from platewise.exporting.anndata import write_anndata
from platewise.profiles import simulate_profiles
from platewise.testing import simulate_plate


@pytest.fixture(scope="module")
def screen(tmp_path_factory):
    table = simulate_profiles(
        16 * ["DMSO"] + 6 * ["=cmd()"] + 2 * ["Dead"], effects={"=cmd()": 8}, features=20
    )
    table = table.with_columns(
        Metadata_CellCount=pl.when(pl.col("Metadata_Compound") == "Dead").then(0).otherwise(100),
        **{"Metadata_mg/ml": pl.Series([None, 1] * 12), "Metadata_Note": pl.lit(None, pl.String)},
    )
    out = tmp_path_factory.mktemp("screen")
    return platewise.screen(table, out=out, negative="Compound=DMSO", treatment="Compound")


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    simulated = simulate_plate(directory / "P1.zarr", wells=["A01", "B02"], sites=1, size=128)
    (platemap := directory / "map.csv").write_text("Well,Compound,Dose\nA01,=cmd(),0.5\nC03,DMSO,0\n")
    settings = {"featurizers": "shape"}
    platewise.run(simulated.path, out=directory / "out", platemap=platemap, settings=settings, workers=1)
    return platewise.PlateResults(directory / "out" / "P1")


def test_screen_csv_preserves_numbers_and_escapes_formulas(cli, screen, tmp_path):
    printed = cli("export", screen.folder, "--to", "csv", "--out", tmp_path).stdout
    assert sorted(printed.splitlines()) == sorted(str(tmp_path / f"{name}.csv") for name in screen.tables)
    hits = pl.read_csv(tmp_path / "hits.csv")
    assert hits.filter("Hit")["Treatment"].to_list() == ["'=cmd()", "Dead"]
    assert hits["Distance"].equals(screen.hits()["Distance"])


def test_screen_anndata_has_profiles_in_x_and_scores_in_obs(screen, tmp_path):
    anndata = pytest.importorskip("anndata")
    written = platewise.export(screen.folder, to="anndata", out=tmp_path)
    assert {path.name for path in written} == {"normalized.h5ad", "treatments.h5ad"}
    wells, table = anndata.read_h5ad(tmp_path / "normalized.h5ad"), screen.normalized()
    table = table.filter(pl.col("Metadata_Compound") != "Dead")
    assert list(wells.var_names) == select_feature_columns(table.columns)
    np.testing.assert_allclose(wells.X, table.select(list(wells.var_names)).to_numpy(), rtol=1e-6)
    assert list(wells.obs["Metadata_Well"]) == table["Metadata_Well"].to_list()
    assert list(wells.obs["Metadata_mg_ml"].isna()[:2]) == [True, False]
    treatments = anndata.read_h5ad(tmp_path / "treatments.h5ad")
    assert treatments.obs.set_index("Treatment")["Hit"].to_dict() == {"=cmd()": True}
    omitted = treatments.uns["omitted_rows"].set_index("Treatment")
    assert omitted["Status"].to_dict() == {"Dead": "too few cells"}


def test_anndata_marks_imputed_values_for_any_partition(tmp_path):
    anndata = pytest.importorskip("anndata")
    from sklearn.impute import SimpleImputer

    random = np.random.default_rng(0)
    values = np.where(random.random((30, 8)) < 0.1, np.nan, random.normal(size=(30, 8)))
    values[[0, 17]], values[:, 3] = np.nan, np.nan
    table = pl.from_numpy(values).with_columns(Metadata_Name=pl.Series(["b", None, "a"] * 10))
    parts = [table[start:stop] for start, stop in ((0, 1), (1, 1), (1, 20), (20, 30))]
    missing = write_anndata(lambda: parts, tmp_path / "table.h5ad")
    actual, kept = anndata.read_h5ad(tmp_path / "table.h5ad"), np.delete(np.arange(30), [0, 17])
    expected = SimpleImputer(keep_empty_features=True).fit_transform(values[kept])
    np.testing.assert_allclose(actual.X, expected, atol=1e-6)
    np.testing.assert_equal(actual.layers["imputed"].toarray(), is_missing := np.isnan(values[kept]))
    assert list(actual.obs["ImputedFeatures"]) == list(is_missing.sum(axis=1))
    assert list(actual.var["ImputedRows"]) == list(is_missing.sum(axis=0))
    assert list(actual.obs_names) == list(map(str, kept))
    assert list(actual.obs["Metadata_Name"][1:3]) == ["a", "b"]
    assert list(actual.uns["omitted_rows"].index) == ["0", "17"]
    assert (missing.omitted_row_count, missing.imputed_value_count) == (2, is_missing.sum())


def test_scanpy_runs_pca_on_unmodified_export(screen, plate, tmp_path, caplog):
    scanpy = pytest.importorskip("scanpy")
    platewise.export(screen.folder, to="anndata", out=tmp_path)
    platewise.export(plate.folder, to="anndata", out=tmp_path, cells=True, per_well=False)
    assert "normalized.h5ad omits 2 rows" in caplog.text
    for name in ("normalized", "cells"):
        scanpy.pp.pca(data := scanpy.io.read_h5ad(tmp_path / f"{name}.h5ad"), n_comps=2)
        assert np.isfinite(data.obsm["X_pca"]).all()


def test_anndata_replaces_earlier_export_with_nan_rows(screen, tmp_path):
    anndata = pytest.importorskip("anndata")
    table = screen.normalized()
    features = select_feature_columns(table.columns)
    old = anndata.AnnData(table.select(features).to_numpy().astype(np.float32))
    old.var_names, old.obs["Metadata_CellCount"] = features, table["Metadata_CellCount"].to_numpy()
    old.write_h5ad(path := tmp_path / "normalized.h5ad")
    platewise.export(screen.folder, to="anndata", out=tmp_path)
    assert anndata.read_h5ad(path).n_obs == len(table) - 2


def test_run_csv_includes_cells_only_on_request(plate):
    written = platewise.export(plate.folder.parent, to="csv")
    assert written == [plate.folder / "wells.csv", plate.folder / "sites.csv"]
    names = select_feature_columns(plate.wells().columns)
    np.testing.assert_allclose(pl.read_csv(written[0]).select(names), plate.wells().select(names), rtol=1e-6)
    assert plate.folder / "cells" / "B02.csv" in platewise.export(plate.folder, to="csv", cells=True)


def test_anndata_stores_cell_positions_in_obs(plate, tmp_path):
    anndata = pytest.importorskip("anndata")
    platewise.export(plate.folder, to="anndata", out=tmp_path, cells=True)
    cells = anndata.read_h5ad(tmp_path / "cells" / "A01.h5ad")
    assert cells.n_obs == len(plate.cells("A01")) > 0
    assert "Cells_AreaShape_Area" in cells.var_names
    assert "Cells_AreaShape_Center_X" in cells.obs


def test_cells_have_columns_of_current_plate_map(plate, tmp_path):
    names = ["Metadata_Compound", "Metadata_Dose", "Metadata_InPlateMap"]
    assert plate.cells("a1").select(names).unique().rows() == [("=cmd()", 0.5, True)]
    assert plate.cells("B02", names).unique().rows() == [(None, None, False)]
    assert plate.cells("A01", columns := [names[1], "Cells_AreaShape_Area"]).columns == columns
    assert plate.cells("A01", platemap=False).equals(pl.read_parquet(plate.folder / "cells/A01.parquet"))
    shutil.copytree(plate.folder.parent, tmp_path / "out")
    (platemap := tmp_path / "map.csv").write_text("Well,Compound\nA01,taxol\nB02,DMSO\n")
    summary = platewise.run(
        plate.plate.location, out=tmp_path / "out", platemap=platemap, settings={"featurizers": "shape"}
    )
    assert set(platewise.PlateResults(tmp_path / "out/P1").cells("A01")[names[0]]) == {"taxol"}
    assert summary.complete


def test_cells_of_plate_are_exported_as_one_file(cli, plate, tmp_path, monkeypatch):
    monkeypatch.setattr("platewise.exporting.cells.MIN_PART_VALUES", 1)
    anndata = pytest.importorskip("anndata")
    expected = pl.concat([plate.cells("A01"), plate.cells("B02")])
    for to in ("csv", "anndata"):
        cli("export", plate.folder, "--to", to, "--cells", "--no-per-well", "--out", tmp_path)
    assert not (tmp_path / "cells").exists()
    assert pl.read_parquet(tmp_path / "cells.parquet").equals(expected)
    table, cells = pl.read_csv(tmp_path / "cells.csv"), anndata.read_h5ad(tmp_path / "cells.h5ad")
    assert table.shape == expected.shape
    assert table["Metadata_Compound"].unique(maintain_order=True).to_list() == ["'=cmd()", None]
    assert list(cells.obs["Metadata_Well"]) == expected["Metadata_Well"].to_list()
    assert list(cells.obs["Metadata_Compound"].dropna().unique()) == ["=cmd()"]
    for areas in (table["Cells_AreaShape_Area"], cells[:, "Cells_AreaShape_Area"].X[:, 0]):
        np.testing.assert_allclose(areas, expected["Cells_AreaShape_Area"])


def test_rejects_invalid_arguments(screen, plate, tmp_path):
    (tmp_path / "file").touch()
    for directory, options, message in [
        (screen.folder, {"to": "cvs"}, "Did you mean 'csv'"),
        (screen.folder, {"to": "plate"}, "no cells or labels"),
        (screen.folder, {"to": "csv", "out": tmp_path / "file"}, "choose another --out"),
        (plate.folder, {"to": "plate", "out": tmp_path}, "takes no --out"),
        (tmp_path, {"to": "csv"}, "no results"),
    ]:
        with pytest.raises(platewise.PlatewiseError, match=message):
            platewise.export(directory, **options)
