"""Repeated, concurrent and failing exports into a plate."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import zarr

import platewise
from platewise import InputError, SettingError
from platewise.execution.pool import InlinePool, Pool
from platewise.exporting.consolidation import refresh_consolidated_metadata
from platewise.plates import PlateWriter, limits, open_plate
from platewise.testing import simulate_plate

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


@pytest.fixture(scope="module")
def original_plate(tmp_path_factory):
    return simulate_plate(
        tmp_path_factory.mktemp("plate") / "P.zarr", wells=["A01", "A02"], sites=1, size=128
    ).path


@pytest.fixture
def plate(original_plate, tmp_path, monkeypatch):
    monkeypatch.setattr(Pool, "run_tasks", InlinePool.run_tasks)
    path = shutil.copytree(original_plate, tmp_path / "P.zarr")
    run_plate(path)
    return path


def run_plate(plate, settings=None, *, overwrite=True):
    settings = {"featurizers": "shape", "correctors": [], **(settings or {})}
    platewise.run(plate, out=plate.parent / "out", settings=settings, workers=1, overwrite=overwrite)


def export_plate(plate, **options):
    return platewise.export(plate.parent / "out", to="plate", **options)


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_second_export_removes_stale_groups_and_updates_consolidated_metadata(plate):
    zarr.consolidate_metadata(plate)
    export_plate(plate)
    assert len(list(zarr.open_group(plate, use_consolidated=True)["A/01/0/labels"])) == 3
    zarr.create_group(plate / "A/01/0/labels/platewise_User", zarr_format=2)
    run_plate(plate, {"segmenter": "bodies", "bodies.channel": "AGP"})
    export_plate(plate)
    root = zarr.open_group(plate, use_consolidated=True)
    assert set(root["A/01/0/labels"]) == {"platewise_Cells", "platewise_User"}
    for container in ("labels", "tables"):
        assert list(root["A/02/0"][container]) == root["A/02/0"][container].attrs[container]
        assert [path.name for path in (plate / "A/02/0" / container).glob("p*")] == ["platewise_Cells"]
    expected = platewise.find_results(plate.parent / "out")[0].labels("A01", 1)["Cells"]
    np.testing.assert_equal(root["A/01/0/labels/platewise_Cells/0"][:].squeeze(), expected)


@pytest.mark.parametrize("added_size", [0, limits.MAX_METADATA_BYTES])
def test_new_groups_are_visible_in_consolidated_format_3(tmp_path, added_size):
    zarr.create_group(tmp_path, attributes={"name": "plate"}).create_group("A/1/0")
    for path in ("A/1/0", ""):
        zarr.consolidate_metadata(tmp_path / path)
    zarr.create_group(tmp_path / "A/1/0/labels")
    refresh_consolidated_metadata(tmp_path, {"A/1/0": added_size})
    root = zarr.open_group(tmp_path)
    assert list(root["A/1/0"]) == list(zarr.open_group(tmp_path / "A/1/0")) == ["labels"]
    assert root.attrs["name"] == "plate"
    assert (root.metadata.consolidated_metadata is None) == bool(added_size)


def test_concurrent_exports_equal_one_export(plate):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(export_plate, [plate] * 3))
    concurrent = read_tree(plate)
    export_plate(plate)
    assert read_tree(plate) == concurrent


def test_edited_labels_require_overwrite(plate):
    export_plate(plate)
    zarr.open_array(plate / "A/02/0/labels/platewise_Cells/0")[:] = 7
    with pytest.raises(InputError, match="has changed since it was exported"):
        export_plate(plate)
    export_plate(plate, overwrite=True)
    assert open_plate(plate).sites[1].read_labels("platewise_Cells").min() == 0


@pytest.mark.parametrize("damage", ["plate", "well", "metadata", "chunk", "truncated", "zeroed"])
def test_damaged_labels_are_rejected_before_any_change(plate, damage):
    labels, before = plate.parent / "out/P/labels.zarr", read_tree(plate)
    chunk = labels / "A/02/0/0/0/1/0/0/0"
    writer = PlateWriter(labels, ["Nuclei", "Cells", "Cytoplasm"], dtype="uint32")
    {
        "plate": lambda: shutil.rmtree(labels),
        "well": lambda: shutil.rmtree(labels / "A/02"),
        "metadata": lambda: (labels / "A/02/0/0/.zarray").write_text("{"),
        "chunk": chunk.unlink,
        "truncated": lambda: chunk.write_bytes(chunk.read_bytes()[:20]),
        "zeroed": lambda: writer.write_frame("A02", 1, 0, np.zeros((3, 128, 128), np.uint32)),
    }[damage]()
    with pytest.raises(InputError, match=r"labels\.zarr is damaged.*Run again"):
        export_plate(plate)
    assert read_tree(plate) == before
    run_plate(plate, overwrite=False)
    assert export_plate(plate) == [plate]


def test_full_disk_preserves_old_export(plate, monkeypatch):
    def write_or_fail(table, path, **options):
        if "A/02" in str(path):
            raise pl.exceptions.ComputeError("underlying IO error: No space left on device (os error 28)")
        write_parquet(table, path, **options)

    export_plate(plate)
    run_plate(plate, {"featurizers": "intensity"})
    before, write_parquet = read_tree(plate), pl.DataFrame.write_parquet
    monkeypatch.setattr(pl.DataFrame, "write_parquet", write_or_fail)
    with pytest.raises(SettingError, match=r"P\.zarr: No space left"):
        export_plate(plate)
    assert read_tree(plate) == before


def test_skips_wells_without_source(plate, caplog):
    shutil.rmtree(plate / "A/02")
    with pytest.raises(InputError, match="have changed"):
        export_plate(plate)
    run_plate(plate, overwrite=False)
    assert export_plate(plate) == [plate]
    assert "skipping A02" in caplog.text
    assert (plate / "A/01/0/labels/platewise_Cells").exists()
    assert not (plate / "A/02").exists()
