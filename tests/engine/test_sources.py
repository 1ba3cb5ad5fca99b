"""Plates are found at any depth, and content that is not a plate is reported."""

import shutil
from pathlib import Path

import pytest
import tifffile

import platewise
from platewise.cli.app import app
from platewise.engine import discovery
from platewise.engine.sources import UnusableSource, find_sources, resolve_location

pytestmark = pytest.mark.usefixtures("in_process")


def write_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")


def write_harmony_directory(workspace, name, well="A01"):
    (directory := workspace.directory / name).mkdir(parents=True)
    for number, image in enumerate(workspace.simulate_images(well, 1).values(), 1):
        tifffile.imwrite(directory / f"r01c{well[1:]}f01p01-ch{number}sk1fk1fl1.tiff", image)
    return directory


def list_sources(root, output_directory=None):
    """Return whether each source is usable, by its path relative to `root`."""
    sources = find_sources([root], output_directory or root.parent / "out", platewise.load_recipe())
    return {str(Path(s.location).relative_to(root)): not isinstance(s, UnusableSource) for s in sources}


def test_nested_plates_are_measured(workspace):
    for name in ("top", "2027/january/deep"):
        workspace.write_plate(f"incoming/{name}")
    summary = workspace.run_plates(workspace.directory / "incoming")
    assert summary.complete
    assert sorted(summary.plates) == ["deep", "top"]


def test_directories_with_one_name_keep_their_import_paths(workspace):
    def run_incoming():
        summary = workspace.run_plates(workspace.directory / "incoming", channels=["DNA", "ER"])
        assert summary.complete
        return {plate_id: list(record["wells"]) for plate_id, record in summary.plates.items()}

    # An earlier release found this directory only as an argument, and imported it under its plain name.
    workspace.run_plates(
        write_harmony_directory(workspace, "incoming/tuesday/P", "A02"), channels=["DNA", "ER"]
    )
    write_harmony_directory(workspace, "incoming/monday/P", "A01")
    write_harmony_directory(workspace, "incoming/z/monday/P", "A03")
    assert run_incoming() == {"P": ["A02"], "monday_P": ["A01"], "monday_P_2": ["A03"]}
    assert len(workspace.pop_measured_frames()) == 3
    shutil.rmtree(workspace.directory / "incoming/tuesday")
    assert run_incoming() == {"monday_P": ["A01"], "monday_P_2": ["A03"]}
    assert not workspace.pop_measured_frames()


def test_moved_directory_is_distinguished_from_a_new_one_with_its_name(workspace):
    def run_incoming():
        summary = workspace.run_plates(workspace.directory / "incoming", channels=["DNA", "ER"])
        assert summary.complete
        return list(summary.plates), len(workspace.pop_measured_frames())

    monday = write_harmony_directory(workspace, "incoming/monday/P", "A01")
    assert run_incoming() == (["P"], 1)
    shutil.rmtree(monday)
    tuesday = write_harmony_directory(workspace, "incoming/tuesday/P", "A02")
    assert run_incoming() == (["tuesday_P"], 1)
    tuesday.parent.rename(workspace.directory / "incoming/done")
    assert run_incoming() == (["tuesday_P"], 0)


def test_direct_child_has_priority_for_the_plain_import_path(workspace):
    for name in ("incoming/A/P", "incoming/P"):
        write_harmony_directory(workspace, name)
    sources = find_sources([workspace.directory / "incoming"], workspace.out, platewise.load_recipe())
    assert [Path(source.plate_location).name for source in sources] == ["A_P.ome.zarr", "P.ome.zarr"]


def test_unknown_directory_is_reported_until_it_is_resolved(workspace, caplog):
    incoming = workspace.write_plate("incoming/good").path.parent
    write_files(incoming, "week/unknown/A01/image.tif", "week/unknown/A02/image.tif")
    assert app(list(map(str, workspace.build_arguments(incoming))), standalone_mode=False) == 3
    ((location, cause),) = platewise.status(workspace.out)["failed_plates"].items()
    assert location == str(incoming / "week")
    assert "no importer recognizes its files, such as unknown/A01/image.tif" in cause
    assert cause in caplog.text
    shutil.rmtree(incoming / "week/unknown")
    assert workspace.run_plates(incoming).complete
    assert platewise.status(workspace.out)["failed_plates"] == {}


def test_only_unknown_data_is_reported(workspace):
    incoming = workspace.write_plate("incoming/day/plate").path.parents[1]
    workspace.run_plates(incoming, out=incoming / "results/earlier")
    write_harmony_directory(workspace, "incoming/scope")
    (incoming / "empty/empty").mkdir(parents=True)
    write_files(incoming, "maps/a.csv", "maps/b.XLSX", "maps/Thumbs.db", "layout.png", ".trash/a.tif")
    write_files(incoming, "@eaDir/a.tif", "scope/thumbnails/a.jpg", "results/current/a.ome.zarr/0")
    assert list_sources(incoming, incoming / "results/current") == {"day/plate.zarr": True, "scope": True}
    write_files(incoming, "day/loose.czi", "vendor/data.bin", "vendor/run.json")
    (incoming / "share").symlink_to(workspace.directory / "unmounted")
    sources = list_sources(incoming, incoming / "results/current")
    assert [name for name, is_usable in sources.items() if not is_usable] == ["day", "share", "vendor"]


def test_symbolic_links_are_followed_once(workspace):
    incoming = workspace.write_plate("incoming/day/plate").path.parents[1]
    workspace.write_plate("share/linked")
    workspace.write_plate("unrelated")
    for name, target in {"day/loop": incoming, "alias": "day", "parent": "..", "share": "../share"}.items():
        (incoming / name).symlink_to(target)
    assert list_sources(incoming) == {"day/plate.zarr": True, "share/linked.zarr": True}


@pytest.mark.parametrize(("limit", "value"), [("MAX_DEPTH", 1), ("TIMEOUT_SECONDS", -1)])
def test_reached_search_limit_is_reported(workspace, monkeypatch, limit, value):
    incoming = workspace.write_plate("incoming/top").path.parent
    workspace.write_plate("incoming/day/deep")
    monkeypatch.setattr(discovery, limit, value)
    assert list_sources(incoming) == {"day": False, "top.zarr": True}


def test_url_credentials_are_not_modified():
    url = "https://user:password@127.0.0.1/plate.zarr?token=a/b/"
    assert resolve_location(url) == url
