"""A re-import loses no stored image, recognizes its plate, and merges no other plate into it."""

import errno
import json
import os
import re
import shlex
import shutil

import numpy as np
import pytest
import tifffile

from platewise import InputError
from platewise.plates import PlateWriter, import_plate, inspect, open_plate
from platewise.plates.importing.moves import find_previous_import


def get_path(source, column, channel=1):
    return source / f"r01c{column:02}f01p01-ch{channel}sk1fk1fl1.tiff"


def write_wells(source, columns, seed=0, shape=(12, 12)):
    source.mkdir(parents=True, exist_ok=True)
    for column in columns:
        for channel in (1, 2):
            pixels = np.random.default_rng([seed, column, channel]).integers(1, 4000, shape, np.uint16)
            tifffile.imwrite(get_path(source, column, channel), pixels)
    return source


def set_times(source, columns, hours=0):
    """Date the files as a microscope would that takes a minute for each well."""
    for column in columns:
        for channel in (1, 2):
            os.utime(get_path(source, column, channel), (0, 1.7e9 + 3600 * hours + 60 * column))
    return source


def read_images(plate):
    return {site.well: site.read().images for site in open_plate(plate).sites}


def read_fingerprints(plate):
    return {site.well: site.fingerprint() for site in open_plate(plate).sites}


def read_stamps(plate):
    return {path: path.stat().st_mtime_ns for path in plate.glob("A/**") if path.is_file()}


@pytest.fixture
def source(tmp_path):
    return write_wells(tmp_path / "incoming/Plate1", [1, 2, 3])


@pytest.fixture
def plate(source, tmp_path):
    return import_plate(source, tmp_path / "Plate1.ome.zarr").path


DAMAGES = {
    "empty": lambda path: path.write_bytes(b""),
    "header": lambda path: path.write_bytes(path.read_bytes()[:8]),
    "pixels": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "text": lambda path: path.write_bytes(b"not an image"),
    "zeros": lambda path: tifffile.imwrite(path, np.zeros((12, 12), np.uint16)),
    "shape": lambda path: tifffile.imwrite(path, np.ones((3, 12), np.uint16)),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_source_file_keeps_imported_pixels_and_is_reported(source, plate, damage):
    expected, fingerprints = read_images(plate), read_fingerprints(plate)
    DAMAGES[damage](get_path(source, 1, 2))
    for _ in range(2):
        summary = import_plate(source, plate)
        assert (summary.written, summary.missing, len(summary.failures)) == (0, 0, 1)
        assert summary.failures[0].startswith(str(get_path(source, 1, 2)))
    np.testing.assert_equal(read_images(plate), expected)
    write_wells(source, [1])
    assert import_plate(source, plate).failures == ()
    assert read_fingerprints(plate) == fingerprints


@pytest.mark.parametrize("damage", [DAMAGES["pixels"], os.remove], ids=["truncated", "deleted"])
def test_partly_reimaged_site_is_not_mixed_with_stored_images(source, plate, damage):
    expected = read_images(plate)
    write_wells(source, [2], seed=1)
    damage(get_path(source, 2, 2))
    assert len(import_plate(source, plate).failures) == 1
    np.testing.assert_equal(read_images(plate), expected)
    write_wells(source, [2], seed=1)
    assert import_plate(source, plate).written == 1
    np.testing.assert_equal(read_images(plate)["A02"]["Channel2"], tifffile.imread(get_path(source, 2, 2)))


@pytest.mark.parametrize("overwrite", [False, True])
def test_failed_write_keeps_stored_images(source, plate, monkeypatch, overwrite):
    def write_or_fail(self, *arguments, **options):
        if options["channel"] == 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_plane(self, *arguments, **options)

    expected, write_plane = read_images(plate), PlateWriter.write_plane
    write_wells(source, [2], seed=1, shape=(9, 9))
    monkeypatch.setattr(PlateWriter, "write_plane", write_or_fail)
    with pytest.raises(InputError, match="No space"):
        import_plate(source, plate, overwrite=overwrite)
    np.testing.assert_equal(read_images(plate), expected)
    assert sorted(path.name for path in plate.iterdir()) == [".zattrs", ".zgroup", "A"]


def test_damaged_record_is_rebuilt_only_from_complete_source(source, plate):
    expected = read_images(plate)
    (plate / "A/01/0/.zattrs").write_text("{")
    get_path(source, 1).write_bytes(b"")
    assert len(import_plate(source, plate).failures) == 1
    assert (plate / "A/01/0/0/0/0/0/0/0").exists()
    import_plate(write_wells(source, [1]), plate)
    np.testing.assert_equal(read_images(plate), expected)


@pytest.mark.parametrize("columns", [[1], [1, 2], [1, 2, 3], [3, 4]])
@pytest.mark.parametrize("parent", ["incoming", "other"])
def test_refuses_another_plate_until_overwrite(source, plate, tmp_path, columns, parent):
    stamps, origin = read_stamps(plate), open_plate(plate).origin
    shutil.rmtree(source)
    other = write_wells(tmp_path / parent / "Plate1", columns, seed=9)
    with pytest.raises(InputError, match="rename its directory") as error:
        import_plate(other, plate)
    assert shlex.join(["platewise", "import", str(other), str(plate), "--overwrite"]) in str(error.value)
    assert (read_stamps(plate), open_plate(plate).origin) == (stamps, origin)
    import_plate(other, plate, overwrite=True)
    np.testing.assert_equal(read_images(plate), read_images(import_plate(other, tmp_path / "new.zarr").path))
    assert open_plate(plate).origin["fingerprint"] != origin["fingerprint"]


@pytest.mark.parametrize(
    ("columns", "hours", "is_cleared", "cause"),
    [
        ([9, 10], 1, True, "no well in common"),
        ([9, 10], -1, True, "no well in common"),
        ([9, 10], 24, False, "24 hours apart"),
        ([1, 2, 3], 1, False, "A01, A02, A03 are changed"),
        ([1, 2], 24, False, "24 hours apart"),
        ([9, 10], 0, True, None),
        ([1, 2], 1, False, None),
        ([1], 24, False, None),
    ],
)
def test_without_barcode_times_and_counts_identify_the_plate(tmp_path, columns, hours, is_cleared, cause):
    source = set_times(write_wells(tmp_path / "source", range(1, 9)), range(1, 9))
    plate = import_plate(source, tmp_path / "p.zarr").path
    if is_cleared:
        shutil.rmtree(source)
    set_times(write_wells(source, columns, seed=9), columns, hours)
    if cause:
        with pytest.raises(InputError, match=f"{cause}.*--same-plate"):
            import_plate(source, plate)
    assert import_plate(source, plate, same_plate=bool(cause)).written == len(columns)


def test_export_of_one_channel_after_archiving_is_reported(tmp_path):
    source = write_wells(tmp_path / "BR1__2024-01-02T10_00_00-Measurement 1", [1, 2])
    plate = import_plate(source, tmp_path / "p.zarr").path
    for path in [*source.glob("*-ch1*"), get_path(source, 1, 2)]:
        path.unlink()
    assert import_plate(source, plate).failures == ()
    tifffile.imwrite(get_path(source, 2, 2), np.eye(12, dtype=np.uint16))
    (failure,) = import_plate(source, plate).failures
    assert failure.startswith(f"{get_path(source, 2, 2)} is new or has changed")


def test_blank_image_does_not_identify_a_plate(source, tmp_path):
    DAMAGES["zeros"](get_path(source, 1))
    plate = import_plate(source, tmp_path / "p.zarr").path
    DAMAGES["zeros"](get_path(write_wells(source, [1, 2, 3], seed=9), 1))
    with pytest.raises(InputError, match="A01, A02, A03 differ"):
        import_plate(source, plate)


def test_same_plate_may_grow_be_reimaged_copied_and_cleared(source, plate):
    fingerprints, origin = read_fingerprints(plate), open_plate(plate).origin
    assert import_plate(write_wells(source, [1, 2, 3, 4]), plate).written == 1
    assert import_plate(set_times(write_wells(source, [2], seed=1), [1, 2, 3, 4]), plate).written == 1
    shutil.rmtree(source)
    assert import_plate(set_times(write_wells(source, [5]), [5]), plate).written == 1
    assert list(read_fingerprints(plate)) == ["A01", "A02", "A03", "A04", "A05"]
    assert (read_fingerprints(plate)["A03"], open_plate(plate).origin) == (fingerprints["A03"], origin)


def test_same_plate_option_accepts_only_reimaged_wells(source, plate):
    shutil.rmtree(source)
    with pytest.raises(InputError, match="--same-plate"):
        import_plate(write_wells(source, [2], seed=1), plate)
    summary = import_plate(source, plate, same_plate=True)
    assert (summary.written, summary.wells) == (1, 3)


def test_moved_directory_rewrites_nothing(source, plate, tmp_path):
    stamps = read_stamps(plate)
    for name in ("archive", "tape"):
        source = source.parent.rename(tmp_path / name) / source.name
        assert import_plate(source, plate).written == 0
        assert (read_stamps(plate), open_plate(plate).origin["source"]) == (stamps, str(source))
    assert import_plate(write_wells(source, [2], seed=1), plate).written == 1


def test_copied_directory_rewrites_no_pixels(source, plate, tmp_path):
    fingerprints = read_fingerprints(plate)
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile)
    assert (import_plate(copy, plate).written, read_fingerprints(plate)) == (0, fingerprints)


def test_run_measures_nothing_after_move(source, tmp_path, run):
    run(source.parent, tmp_path / "out", channels={"names": ["DNA", "ER"]})
    commits = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/*/commits/*")}
    archive = source.parent.rename(tmp_path / "archive")
    summary, _ = run(archive, tmp_path / "out", channels={"names": ["DNA", "ER"]})
    assert summary.complete
    assert commits == {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/*/commits/*")} != {}


def write_index(source, measurement_id):
    images = "".join(
        f"<Image><URL>{get_path(source, column).name}</URL><Row>1</Row><Col>{column}</Col>"
        "<FieldID>1</FieldID><PlaneID>1</PlaneID><ChannelID>1</ChannelID></Image>"
        for column in (1, 2, 3)
    )
    plate = f"<Plate><PlateID>P1</PlateID><MeasurementID>{measurement_id}</MeasurementID></Plate>"
    (source / "Index.xml").write_text(f"<EvaluationInputData>{plate}{images}</EvaluationInputData>")


def test_index_without_images_keeps_the_plate_unless_it_is_of_another_acquisition(source, tmp_path):
    write_index(source, "first")
    plate = import_plate(source, tmp_path / "p.zarr").path
    for path in source.glob("*.tiff"):
        path.unlink()
    assert (import_plate(source, plate).wells, len(read_images(plate))) == (3, 3)
    write_index(source, "second")
    with pytest.raises(InputError, match="acquisition id was first, and is now second"):
        import_plate(source, plate)


@pytest.mark.parametrize(
    ("name", "plate_id", "barcode"),
    [
        ("BR1__2024-01-02T10_00_00-Measurement 1", "BR1", "BR1"),
        ("BR1__2024-01-02T10_00_00-Measurement 2", "BR1_Measurement2", "BR1"),
        ("BR1__2024-01-02T10_00_00-Measurement10", "BR1_Measurement10", "BR1"),
        ("Plate007__2024-01-02T10_00_00-Measurement 1", "Plate007", "Plate007"),
        ("Plate 1__2024-01-02T10_00_00-Measurement 1", "Plate 1__2024-01-02T10_00_00-Measurement 1", None),
        ("Plate__2024-01-02T10_00_00-Measurement 2", "Plate__2024-01-02T10_00_00-Measurement 2", None),
    ],
)
def test_each_acquisition_has_its_own_id(tmp_path, name, plate_id, barcode):
    write_wells(tmp_path / name / "Images", [1])
    plate = open_plate(import_plate(tmp_path / name, tmp_path / f"{name}.ome.zarr").path)
    assert (plate.id, inspect(tmp_path / name)["id"]) == (plate_id, plate_id)
    assert (plate.origin.get("barcode"), plate.origin["number"]) == (barcode, re.findall(r"\d+", name)[-1])
    assert plate.origin["time"].startswith("2024-01-0")
    assert all(isinstance(value, str) for value in plate.origin.values())


@pytest.mark.parametrize(("plate_id", "barcode"), [("BR1", "BR1"), ("mine", "mine"), (None, "BR1")])
def test_plate_of_0_2_0_keeps_its_id(tmp_path, plate_id, barcode):
    source = write_wells(tmp_path / "BR1__2024-01-02T10_00_00-Measurement 2", [1])
    plate = import_plate(source, tmp_path / "p.zarr").path
    attributes = json.loads((plate / ".zattrs").read_text())
    attributes["platewise"] |= {"id": plate_id, "origin": attributes["platewise"].pop("imported")}
    (plate / ".zattrs").write_text(json.dumps(attributes))
    summary = import_plate(source, plate)
    assert (summary.id, summary.written) == (plate_id or "p", 0)
    assert open_plate(plate).origin["barcode"] == barcode


TIFF_OPTIONS = {
    "plain": {},
    "compressed": {"compression": "zlib", "rowsperstrip": 2},
    "tiled": {"tile": (16, 16)},
    "bigtiff": {"bigtiff": True},
    "imagej": {"imagej": True, "metadata": {"axes": "ZYX"}},
    "ome": {"ome": True, "metadata": {"axes": "ZYX"}},
}


@pytest.mark.parametrize("kind", TIFF_OPTIONS)
def test_tiff_truncated_at_any_length_is_reported_or_complete(tmp_path, random_pixels, kind):
    options, path = TIFF_OPTIONS[kind], tmp_path / "A1.tif"
    pixels = random_pixels(2, 5, 6) if "metadata" in options else random_pixels(5, 6)
    tifffile.imwrite(path, pixels, **options)
    content = path.read_bytes()
    for length in [*range(12), *range(12, len(content), 7), len(content) - 1]:
        path.write_bytes(content[:length])
        try:
            summary = import_plate(tmp_path, tmp_path / f"{length}.zarr", pattern=r"(?P<well>A1)")
        except InputError as error:
            assert re.search(r"A1\.tif cannot be imported: it is (empty|truncated)", str(error)), length
        else:  # only padding was cut off
            stack = open_plate(summary.path).sites[0].read_stack("Channel1")
            np.testing.assert_array_equal(np.squeeze(stack), pixels)


def test_truncated_stack_keeps_imported_planes(tmp_path, random_pixels):
    options = {"plate": tmp_path / "p.zarr", "pattern": r"(?P<well>A\d)"}
    for well in ("A1", "A2"):
        tifffile.imwrite(tmp_path / f"{well}.tif", random_pixels(2, 5, 6), metadata={"axes": "ZYX"})
    fingerprints = read_fingerprints(import_plate(tmp_path, **options).path)
    (tmp_path / "A1.tif").write_bytes((tmp_path / "A1.tif").read_bytes()[:-100])
    (failure,) = import_plate(tmp_path, **options).failures
    assert "A1.tif cannot be imported: it is truncated" in failure
    assert read_fingerprints(options["plate"]) == fingerprints


def test_damaged_first_imagexpress_file_keeps_plate_metadata(shared, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(shared / "vendor/imagexpress/1well-3C-2S-Zmix-T", source, copy_function=shutil.copyfile)
    before = open_plate(import_plate(source, tmp_path / "p.zarr").path)
    min(source.rglob("TimePoint_1/*_s1_w1*")).write_bytes(b"")
    assert len(import_plate(source, tmp_path / "p.zarr").failures) == 1
    after = open_plate(tmp_path / "p.zarr")
    assert (after.channels, after.frame_interval) == (before.channels, before.frame_interval)


def test_finds_import_of_renamed_directory(source, plate, tmp_path):
    renamed = source.rename(tmp_path / "done")
    assert find_previous_import(renamed, [plate]) == plate
    assert find_previous_import(write_wells(source, [1, 2, 3], seed=9), [plate]) is None
    summary = import_plate(renamed, plate)
    assert (summary.id, summary.written) == ("Plate1", 0)
