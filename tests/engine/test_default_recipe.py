"""The built-in steps together, on simulated and real plates."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import platewise
import platewise_plugins
from platewise.plates import PlateWriter, open_plate
from platewise.testing import simulate_plate

WELLS = [f"A{column:02}" for column in range(1, 13)]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A simulated plate whose well A02 holds only noise, and its results."""
    directory = tmp_path_factory.mktemp("default")
    simulate_plate(directory / "plate.zarr", wells=WELLS, size=160)
    channels, random = open_plate(directory / "plate.zarr").channels, np.random.default_rng(0)
    for site in (1, 2):
        noise = random.normal(700, 35, (len(channels), 160, 160)).astype(np.uint16)
        PlateWriter(directory / "plate.zarr", channels).write_frame("A02", site, 0, noise)
    platemap = directory / "plate.platemap.csv"
    assert platewise.run(
        directory / "plate.zarr", out=directory / "out", platemap=platemap, workers=2
    ).complete
    return platewise.PlateResults(directory / "out/plate")


def test_well_of_noise_keeps_its_row_with_no_cells(results):
    wells = results.wells()
    empty = wells.filter(Metadata_Well="A02")
    assert empty["Metadata_CellCount"].item() == 0
    assert set(empty.select(pl.exclude("^Metadata_.*$")).row(0)) == {None}
    assert results.cells("A02").schema == results.cells("A01").schema
    assert wells.filter(Metadata_Well="A01")["Metadata_CellCount"].item() > 5


def test_no_table_holds_nan_or_infinity(results):
    for path in results.folder.rglob("*.parquet"):
        floats = pl.read_parquet(path).select(pl.selectors.float())
        assert np.isfinite(floats.fill_null(0).to_numpy()).all(), path


def test_pycytominer_reads_the_tables_unchanged(results):
    pycytominer = pytest.importorskip("pycytominer")
    for name in ("wells", "sites"):
        normalized = pycytominer.normalize(str(results.folder / f"{name}.parquet"))
        assert normalized.shape == getattr(results, name)().shape
    cells = pycytominer.cyto_utils.load_profiles(str(results.folder / "cells/A01.parquet"))
    expected = pycytominer.aggregate(cells[cells["Metadata_QC_Used"]])
    actual = results.wells().filter(Metadata_Well="A01").select(pl.exclude("^Metadata_.*$"))
    np.testing.assert_allclose(actual.to_numpy(), expected[actual.columns].to_numpy(), rtol=1e-6)


def test_some_wells_on_one_worker_have_the_values_of_the_full_run(results, tmp_path):
    assert "flat" in results.record["fits"]["corrector.flatfield"].lower()
    platewise.run(results.plate.location, out=tmp_path, wells=["A05"], workers=1)
    expected = results.cells("A05", platemap=False)
    assert_frame_equal(platewise.PlateResults(tmp_path / "plate").cells("A05"), expected)


def test_the_same_pixels_from_three_writers_give_the_same_profiles(shared, tmp_path):
    stores = sorted((shared / "ome-zarr").glob("*.zarr"))
    assert len(stores) == 3
    names = next(plate.channels for plate in map(open_plate, stores) if "DNA" in plate.channels)
    summary = platewise.run(stores, out=tmp_path, channels=names, settings={"pixel_size": 0.6}, workers=1)
    assert summary.complete
    first, *others = (plate.wells().drop("Metadata_Plate") for plate in platewise.find_results(tmp_path))
    assert first["Metadata_CellCount"].sum() > 10
    for other in others:
        assert_frame_equal(first, other, check_exact=True)


def test_read_only_install_with_a_read_only_home(workspace):
    """A file in place of each directory that would be written, since permissions do not stop root."""
    install = workspace.directory / "install"
    for package in (platewise, platewise_plugins):
        source = Path(package.__file__).parent
        shutil.copytree(source, install / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    for directory in [path for path in install.rglob("*") if path.is_dir()]:
        (directory / "__pycache__").touch()
    (workspace.directory / "home").touch()
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "NUMBA_", "MPL"))}
    paths = f"{install}{os.pathsep}{os.environ['PYTHONPATH']}"
    files = sorted(install.rglob("*"))
    arguments = workspace.build_arguments(
        workspace.write_plate(), "--workers", 1, "--set", "mean.dtype=float32"
    )
    done = subprocess.run(
        [sys.executable, "-m", "platewise", *map(str, arguments)],
        env={**environment, "HOME": str(workspace.directory / "home"), "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Set NUMBA_CACHE_DIR" in done.stderr
    assert sorted(install.rglob("*")) == files
    assert (workspace.out / "plate/report.html").exists()
