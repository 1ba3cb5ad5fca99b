"""End-to-end tests on a simulated time-lapse, from images to hits and pages."""

import numpy as np
import polars as pl
import pytest
from scipy.spatial import KDTree

import platewise
from platewise.testing import Motility, check_steps, simulate_timelapse
from platewise_plugins.dynamics import Dynamics
from platewise_plugins.morphometry import Morphometry
from platewise_plugins.shape_space import ShapeClassifier, ShapeLatent
from platewise_plugins.shape_space.encoders import ClassifierEncoder, LatentEncoder
from platewise_plugins.tracking import Lap

LAYOUT = {
    f"A{index + 1:02}": name for index, name in enumerate(["DMSO", "Fast<b>", "DMSO", "Inert", "DMSO"] * 4)
}


@pytest.fixture(scope="module")
def timelapse(tmp_path_factory):
    directory = tmp_path_factory.mktemp("timelapse")
    plate = simulate_timelapse(
        directory / "p.zarr", LAYOUT, {"Fast<b>": Motility(4)}, times=6, size=192, cells=14
    )
    settings = {
        "featurizers": "morphometry",
        "encoders": "shape-latent,shape-classifier",
        "checks": "",
        "correctors": "",
    }
    assert platewise.run(
        plate.path, out=directory / "out", platemap=plate.platemap, settings=settings, workers=1
    ).complete
    return plate, platewise.PlateResults(directory / "out/p")


def test_tracks_match_simulated_cells(timelapse):
    plate, results = timelapse
    cells = results.cells("A01").filter("Metadata_QC_Used").sort("Metadata_Time")
    cell_indices = [
        KDTree(plate.positions["A01", 1][:, time]).query([y, x])[1]
        for time, y, x in cells["Metadata_Time", "Metadata_TrackY", "Metadata_TrackX"].rows()
    ]
    assert (
        cells.with_columns(cell_index=np.array(cell_indices))["Metadata_Track", "cell_index"].n_unique()
        <= cells["Metadata_Track"].n_unique() + 2
    )
    controls = results.wells().filter(Metadata_Compound="DMSO")
    assert controls["Track_Speed"].mean() == pytest.approx(4 * np.sqrt(np.pi), rel=0.08)
    np.testing.assert_allclose(controls.select("^Cells_Phenotype_.*$").sum_horizontal(), 1, rtol=1e-6)
    assert controls["Track_Latent_Lyapunov", "Track_Feature_MSDExponent"].null_count().row(0) == (0, 0)


def test_motility_only_compound_is_a_hit(timelapse, tmp_path):
    platewise.screen(
        timelapse[1].folder,
        out=tmp_path,
        negative="Compound=DMSO",
        treatment="Compound",
        settings={"profiles.min_cells": 1},
    )
    assert pl.read_parquet(tmp_path / "hits.parquet").filter("Hit")["Metadata_Compound"].to_list() == [
        "Fast<b>"
    ]


def test_apply_matches_recipe_encoders(timelapse, tmp_path):
    results = timelapse[1]
    applied = pl.read_parquet(platewise.apply("shape-latent", results.folder, out=tmp_path)).filter(
        Metadata_Well="A02"
    )
    np.testing.assert_allclose(applied["Latent_1"], results.cells("A02")["Cells_Latent_1"], atol=1e-5)
    assert set(applied["Metadata_Compound"]) == {"Fast<b>"}
    platewise.apply("shape-classifier", results.folder, out=tmp_path)
    fractions = pl.read_parquet(tmp_path / "phenotypes.shares.parquet")
    np.testing.assert_allclose(
        fractions["Phenotype_Blebbing"], results.timepoints()["Cells_Phenotype_Blebbing"], atol=1e-6
    )


def test_latent_page_has_all_plots_and_escapes_treatment_names(timelapse, tmp_path):
    page = platewise.explain("shape-latent", timelapse[1].folder, out=tmp_path).read_text()
    for text in (
        "nearest to each grid node",
        "Motion on the plate",
        "mean step",
        "color of cell B",
        "Fast&lt;b&gt;",
    ):
        assert text in page
    assert "Fast<b>" not in page


def test_exports_tracks_for_napari(timelapse, tmp_path):
    results = timelapse[1]
    paths = platewise.export(results.folder, to="tracks", out=tmp_path)
    assert len(paths) == len(LAYOUT)
    table = pl.read_csv(paths[0])
    assert table.columns[:4] == ["track_id", "t", "y", "x"] and table.equals(table.sort("track_id", "t"))
    _, time, y, x, _, label = table.row(-1)
    np.testing.assert_allclose(
        np.argwhere(results.labels("A01", 1, time)["Nuclei"] == label).mean(axis=0), [y, x]
    )


def test_steps_satisfy_contract(tmp_path):
    rng = np.random.default_rng(0)
    pl.DataFrame({"a": rng.random(80), "b": rng.random(80), "Class": np.arange(80) % 2}).write_csv(
        tmp_path / "t.csv"
    )
    models = ShapeLatent(columns=("a", "b"), steps=2, compare=()), ShapeClassifier(columns=("a", "b"))
    check_steps(
        Morphometry(),
        LatentEncoder(),
        ClassifierEncoder(),
        Lap(),
        Dynamics(),
        *models,
        inputs=[tmp_path / "t.csv"],
    )
