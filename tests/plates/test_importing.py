import json
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import filelock
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from platewise import InputError, SettingError
from platewise.plates import Importer, PlateWriter, import_plate, inspect, open_plate

PATTERN = r"(?P<well>[A-Z]\d+)_s(?P<site>\d)_(?P<channel>[A-Z]+)"


@pytest.fixture
def source(tmp_path, random_pixels):
    directory = tmp_path / "images"
    directory.mkdir()
    names = [
        f"{well}_s{site}_{stain}" for well in ("A1", "B02") for site in (1, 2) for stain in ("DNA", "ER")
    ]
    for seed, name in enumerate(names):
        tifffile.imwrite(directory / f"{name}.tif", random_pixels(20, 30, seed=seed))
    return directory


def run_import(source, **options):
    return import_plate(source, source.parent / "plate.zarr", **{"pattern": PATTERN, **options})


def downgrade_to_0_1_0(plate):
    """Remove the attributes that 0.1.0 did not write, from a plate with one site."""
    for node in (plate, plate / "A/01/0"):
        attributes = json.loads((node / ".zattrs").read_text())
        for key in ("files", "channels", "frame", "time_values", "frames", "given"):
            attributes["platewise"].pop(key, None)
        (node / ".zattrs").write_text(json.dumps(attributes))


def assert_pixels_equal_source(source):
    sites = open_plate(source.parent / "plate.zarr").sites
    assert len(sites) == 4
    for site in sites:
        for stain, image in site.read().images.items():
            name = f"{site.well.replace('A0', 'A')}_s{site.number}_{stain}.tif"
            np.testing.assert_array_equal(image, tifffile.imread(source / name))


def test_real_plate_is_lossless_valid_and_readable_by_other_libraries(shared, tmp_path, validate_schema):
    import ngio
    from ome_zarr.io import parse_url
    from ome_zarr.reader import Reader

    images, path = shared / "cpjump1/images", tmp_path / "plate.zarr"
    names = ("Mito", "AGP", "RNA", "ER", "DNA", "Brightfield")
    pattern = r"(?P<well>r04c\d+)f(?P<site>\d+)p01-ch(?P<channel>\d)"
    import_plate(images, path, pattern=pattern, channels=names, pixel_size=0.598, plate_id="000123")
    expected = np.array([tifffile.imread(file) for file in sorted(images.glob("r04c14*"))])
    for group, schema in (("", "strict_plate"), ("D/14", "strict_well"), ("D/14/0", "strict_image")):
        validate_schema(path / group, schema)
    container = ngio.open_ome_zarr_plate(path, mode="r").get_image("D", "14", "0")
    assert (tuple(container.channel_labels), container.get_image().pixel_size.x) == (names, 0.598)
    np.testing.assert_array_equal(container.get_image().get_as_numpy()[0, :, 0], expected)
    levels = next(iter(Reader(parse_url(path / "D/14/0"))())).data
    assert [level.shape[-1] for level in levels] == [1080, 540, 270, 135]
    means = expected.reshape(6, 540, 2, 540, 2).mean(axis=(2, 4))
    np.testing.assert_allclose(levels[1][0, :, 0], means, atol=0.5, rtol=0)
    stitched = next(iter(Reader(parse_url(path))())).data[-1]
    np.testing.assert_array_equal(stitched[0, :, 0, 3 * 135 :, 13 * 135 :], levels[-1][0, :, 0])
    plate = open_plate(path)
    assert (plate.id, [site.number for site in plate.sites]) == ("000123", [5, 5])


def test_import_and_inspect_commands(shared, tmp_path, cli):
    pattern = r"Channel(?P<channel>\d)-\d+-(?P<row>[A-H])-(?P<column>\d+)"
    cli(
        "import",
        shared / "bbbc013/images",
        tmp_path / "p.zarr",
        "--pattern",
        pattern,
        "--channels",
        "GFP,DNA",
    )
    summary = json.loads(cli("inspect", tmp_path / "p.zarr", "--json").stdout)
    assert (len(summary["wells"]), summary["dtype"], summary["roles"]["nuclear"]) == (96, "uint8", "DNA")
    image = open_plate(tmp_path / "p.zarr").wells["C07"].sites[0].read().images["DNA"]
    np.testing.assert_array_equal(image, tifffile.imread(shared / "bbbc013/images/Channel2-31-C-07.tif"))


@given(
    arrays.arrays(
        st.sampled_from(["u1", "u2", "i2", "u4", "f4"]),
        arrays.array_shapes(min_dims=2, max_dims=2, max_side=9),
    ),
    st.sampled_from("<>"),
    st.sampled_from([None, "lzw", "zlib"]),
)
def test_pixels_round_trip(tmp_path_factory, pixels, byteorder, compression):
    source = tmp_path_factory.mktemp("images")
    tifffile.imwrite(source / "A1_s1_DNA.tif", pixels, byteorder=byteorder, compression=compression)
    path = import_plate(source, source / "plate.zarr", pattern=PATTERN).path
    stored = zarr.open_array(path / "A/01/0/0", mode="r")[0, 0, 0]
    np.testing.assert_array_equal(stored, pixels, strict=True)


def test_writes_plane_with_several_chunks(tmp_path, random_pixels):
    writer, pixels = PlateWriter(tmp_path, ["DNA"], levels=2), random_pixels(3, 5201)
    writer.write_frame("A01", 1, 0, [pixels])
    writer.write_image("A01", 1, pixels.shape)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "A/01/0/0", mode="r")[0, 0, 0], pixels)


@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_imports_stacks_with_named_axes(tmp_path, random_pixels, kind):
    pixels = random_pixels(2, 3, 2, 5, 6)
    tifffile.imwrite(tmp_path / "B2.tif", pixels, metadata={"axes": "TZCYX"}, **{kind: True})
    path = import_plate(tmp_path, tmp_path / "plate.zarr", pattern=r"(?P<well>B\d)").path
    np.testing.assert_array_equal(zarr.open_array(path / "B/02/0/0", mode="r")[:], pixels.swapaxes(1, 2))


def test_sorts_indices_numerically_and_pads_single_plane_channel(tmp_path, random_pixels):
    pixels = random_pixels(2, 2, 4, 4)
    for t, time in enumerate((9, 10)):
        (tmp_path / f"t{time}").mkdir()
        tifffile.imwrite(tmp_path / f"t{time}/A1_z2_BF.tif", pixels[t, 0])
        for z, depth in enumerate((2, 11)):
            tifffile.imwrite(tmp_path / f"t{time}/A1_z{depth}_DNA.TIFF", pixels[t, z])
    pattern = r"t(?P<time>\d+)/(?P<well>A1)_z(?P<z>\d+)_(?P<channel>[A-Z]+)"
    summary = import_plate(tmp_path, tmp_path / "plate.zarr", pattern=pattern)
    np.testing.assert_array_equal(zarr.open_array(summary.path / "A/01/0/0", mode="r")[:, 1], pixels)
    frame = open_plate(summary.path).sites[0].read(1, "mean")
    assert (summary.missing, frame.missing) == (0, ())
    np.testing.assert_array_equal(frame.images["BF"], pixels[1, 0])


def test_reimport_writes_only_new_changed_and_damaged_sites(source, random_pixels):
    delayed = (source / "B02_s2_ER.tif").rename(source.parent / "late.tif")
    summary = run_import(source)
    assert (summary.written, summary.missing, summary.failures) == (4, 1, ())
    assert open_plate(summary.path).sites[-1].read().missing == ("ER",)
    assert inspect(summary.path)["missing_images"] == 1
    stamps = {file: file.stat().st_mtime_ns for file in summary.path.rglob("*") if file.name[0].isdecimal()}
    assert run_import(source).written == 0
    assert stamps == {file: file.stat().st_mtime_ns for file in stamps}
    delayed.rename(source / "B02_s2_ER.tif")
    tifffile.imwrite(source / "A1_s1_DNA.tif", random_pixels(20, 30, seed=99))
    (summary.path / "A/01/1/0/0/1/0/0/0").write_bytes(b"cut")
    summary = run_import(source)
    assert (summary.written, summary.missing) == (3, 0)
    assert_pixels_equal_source(source)


def test_metadata_change_rewrites_no_pixels(source):
    run_import(source)
    summary = run_import(source, channels=["Hoechst", "ConA"], pixel_size=0.3, bit_depth=12)
    plate = open_plate(summary.path)
    assert (summary.written, plate.channels, plate.pixel_size, plate.bit_depth) == (
        0,
        ("Hoechst", "ConA"),
        0.3,
        12,
    )


def test_reimport_keeps_images_of_deleted_files(source):
    run_import(source)
    moved = {
        file: file.rename(source.parent / file.name)
        for file in [*source.glob("B02*"), source / "A1_s1_ER.tif"]
    }
    assert run_import(source).written == 0
    for file, new_path in moved.items():
        new_path.rename(file)
    assert_pixels_equal_source(source)


def test_reimport_reuses_previous_options(source):
    run_import(source, channels=["Hoechst", "ConA"], pixel_size=0.3, plate_id="007")
    plate = open_plate(run_import(source, pixel_size=0.6).path)
    assert (plate.id, plate.channels, plate.pixel_size) == ("007", ("Hoechst", "ConA"), 0.6)
    assert run_import(source, overwrite=True).channels == ("DNA", "ER")


def test_renames_channels_of_sites_with_deleted_files(source):
    run_import(source)
    for file in [*source.glob("B02*"), source / "A1_s1_ER.tif"]:
        file.unlink()
    plate = open_plate(run_import(source, channels=["ER", "DNA"]).path)
    assert [site.image.channels for site in plate.sites] == [("ER", "DNA")] * 4


@given(
    st.lists(st.sets(st.sampled_from(["A1_t1", "A1_t2", "A1_t3", "A2_t1", "A2_t2"])), min_size=3, max_size=3)
)
def test_appends_time_points_while_source_files_are_deleted(tmp_path_factory, deletions):
    source, expected = tmp_path_factory.mktemp("images"), {"A1": [], "A2": []}
    for time, deleted in enumerate(deletions, 1):
        for well, frames in expected.items():
            frames.append(np.full((4, 4), 10 * time + int(well[1]), np.uint16))
            tifffile.imwrite(source / f"{well}_t{time}.tif", frames[-1])
        summary = import_plate(source, source / "plate.zarr", pattern=r"(?P<well>A\d)_t(?P<time>\d)")
        for name in deleted:
            (source / f"{name}.tif").unlink(missing_ok=True)
    assert summary.missing == 0
    for site, frames in zip(open_plate(summary.path).sites, expected.values(), strict=True):
        np.testing.assert_array_equal([site.read(t).images["Channel1"] for t in range(site.times)], frames)


@pytest.mark.parametrize(("deleted", "expected"), [([], [1, 2, 3, 4]), ([1], [1, 2]), ([1, 2], [1, 2])])
def test_reimport_of_0_1_0_time_lapse_keeps_all_frames(tmp_path, deleted, expected):
    def import_times(*times):
        for time in times:
            tifffile.imwrite(tmp_path / f"A1_t{time}.tif", np.full((4, 4), time, np.uint16))
        return import_plate(tmp_path, tmp_path / "plate.zarr", pattern=r"(?P<well>A1)_t(?P<time>\d)").path

    downgrade_to_0_1_0(import_times(1, 2))
    for time in deleted:
        (tmp_path / f"A1_t{time}.tif").unlink()
    (site,) = open_plate(import_times(3, 4)).sites
    assert [site.read(time).images["Channel1"][0, 0] for time in range(site.times)] == expected


def test_incremental_import_equals_single_import(shared, tmp_path):
    complete_source = shared / "vendor/imagexpress/9987_Plate_3435"
    source = shutil.copytree(
        complete_source, tmp_path / "source", ignore=shutil.ignore_patterns("TimePoint_*")
    )
    source.chmod(0o755)
    for frame in sorted(complete_source.glob("TimePoint_*")):
        shutil.copytree(frame, source / frame.name).chmod(0o755)
        path = import_plate(source, tmp_path / "plate.zarr").path
        shutil.rmtree(source / frame.name)
    incremental, expected = (
        open_plate(path),
        open_plate(import_plate(complete_source, tmp_path / "complete.zarr").path),
    )
    assert incremental.frame_interval == expected.frame_interval > 0
    for site, other in zip(incremental.sites, expected.sites, strict=True):
        assert site.frame_times == other.frame_times
        for time in range(other.times):
            np.testing.assert_equal(vars(site.read(time)), vars(other.read(time)))


@pytest.mark.parametrize("added", ["A1_t1_z1", "A1_t3_z0"])
def test_images_of_deleted_files_are_not_moved_or_replaced(tmp_path, random_pixels, added):
    options = {"plate": tmp_path / "plate.zarr", "pattern": r"(?P<well>A1)_t(?P<time>\d)_z(?P<z>\d)"}
    tifffile.imwrite(tmp_path / "A1_t2_z1.tif", random_pixels(4, 4, seed=1))
    import_plate(tmp_path, **options)
    (tmp_path / "A1_t2_z1.tif").unlink()
    for name in (added, "A1_t3_z1"):
        tifffile.imwrite(tmp_path / f"{name}.tif", random_pixels(4, 4, seed=2))
    (site,) = open_plate(import_plate(tmp_path, **options).path).sites
    assert site.times == 1
    np.testing.assert_array_equal(site.read().images["Channel1"], random_pixels(4, 4, seed=1))


def test_writes_display_settings(source):
    plate = zarr.open_group(run_import(source, channels=["Brightfield", "DNA"]).path, mode="r")
    assert sorted(plate.group_keys()) == ["A", "B"]
    brightfield, stain = plate["A/01/0"].attrs["omero"]["channels"]
    assert (brightfield["active"], stain["active"], stain["color"][-2:]) == (False, True, "FF")
    assert 3000 < stain["window"]["end"] < 4000


def test_resumes_after_sigkill(source):
    script = f"""
import itertools, os, signal
from platewise.plates import PlateWriter, import_plate
write, calls = PlateWriter.write_plane, itertools.count()
def write_or_kill(*arguments, **options):
    if next(calls) == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    write(*arguments, **options)
PlateWriter.write_plane = write_or_kill
import_plate({str(source)!r}, {str(source.parent / "plate.zarr")!r}, pattern={PATTERN!r}, workers=1)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert not (source.parent / "plate.zarr/B/02/.zattrs").exists()
    assert run_import(source).written == 2
    assert_pixels_equal_source(source)


def test_reads_sites_concurrently(source, monkeypatch):
    barrier, read = threading.Barrier(2, timeout=20), Importer.read

    def read_after_barrier(self, path, planes):
        if threading.current_thread() is not threading.main_thread():
            barrier.wait()
        return read(self, path, planes)

    monkeypatch.setattr(Importer, "read", read_after_barrier)
    assert run_import(source, workers=2).failures == ()
    assert_pixels_equal_source(source)


def test_corrupt_file_affects_only_its_image(source, cli):
    (source / "A1_s2_ER.tif").write_bytes((source / "A1_s2_ER.tif").read_bytes()[:400])
    (source / "A1_s1_DNA_thumb.tif").write_bytes(b"")
    (source / "._A1_s1_DNA.tif").write_bytes(b"")
    result = cli("import", source, source.parent / "plate.zarr", "--pattern", PATTERN, expected_code=3)
    assert "A1_s2_ER.tif cannot be imported" in result.stderr
    assert [site.read().missing for site in open_plate(source.parent / "plate.zarr").sites] == [
        (),
        ("ER",),
        (),
        (),
    ]


def test_rejects_values_outside_plate_dtype(source):
    tifffile.imwrite(source / "B02_s1_ER.tif", np.full((20, 30), 70000, np.uint32))
    (failure,) = run_import(source).failures
    assert re.search("B02_s1_ER.*do not fit", failure)


def test_does_not_replace_data_of_another_origin(source, tmp_path):
    with pytest.raises(InputError, match="not created by an import"):
        import_plate(source, source, pattern=PATTERN, overwrite=True)
    run_import(source)
    other = PATTERN.replace("[A-Z]\\d+", "B02")
    with pytest.raises(InputError, match="--overwrite"):
        run_import(source, pattern=other)
    assert_pixels_equal_source(source)
    assert list(open_plate(run_import(source, pattern=other, overwrite=True).path).wells) == ["B02"]


def test_rejects_concurrent_import(source):
    with (
        filelock.FileLock(run_import(source).path / ".import.lock"),
        pytest.raises(SettingError, match="Another"),
    ):
        run_import(source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "("}, "not a regular expression"),
        ({"pattern": "(?P<wel>A1)"}, "Did you mean 'well'"),
        ({"pattern": "(?P<channel>DNA)"}, "needs the group"),
        ({"pattern": "(?P<well>Z9)"}, "matches no image.*A1_s1_DNA.tif"),
        ({"pattern": r"(?P<well>[AB]\d+).*(?P<channel>DNA|ER)"}, "are the same well, site"),
        ({"pattern": None}, "No importer recognizes.*such as A1_s1_DNA.tif"),
        ({"channels": ["DNA"]}, "has 2 channels"),
        ({"pixel_size": float("nan")}, "pixel size"),
    ],
)
def test_validates_arguments_before_writing(source, options, message):
    with pytest.raises((InputError, SettingError), match=message):
        run_import(source, **options)
    assert not Path(source.parent, "plate.zarr").exists()


def test_run_imports_microscope_directory(shared, tmp_path, run):
    source = shared / "vendor/imagexpress/9987_Plate_3435"
    summary, results = run(source, tmp_path / "out", channels={"names": ["DNA", "GFP"]})
    imported = tmp_path / "out/9987_Plate_3435.ome.zarr"
    names = open_plate(imported).channels
    with pytest.raises(SettingError, match="other settings"):
        run(source, tmp_path / "out", channels={"names": ["GFP", "DNA"]})
    assert open_plate(imported).channels == names
    assert summary.complete
    assert (results.id, results.wells()["Metadata_Well"].to_list(), len(results.sites())) == (
        "9987_Plate_3435",
        ["B02", "B03"],
        8,
    )
    expected = tifffile.imread(source / "TimePoint_2/9987_B03_s2_w2.TIF")
    np.testing.assert_array_equal(results.images("B03", 2, 1)["GFP"], expected)


@pytest.mark.parametrize(
    "name", ["imagexpress/9987_Plate_3435", "imagexpress/1well-3C-2S-Zmix-T", "operetta"]
)
def test_inspect_of_source_matches_imported_plate(shared, tmp_path, name):
    source = shared / "vendor" / name
    before, after = inspect(source), inspect(import_plate(source, tmp_path / "plate.zarr").path)
    assert {key for key in after if before[key] != after[key]} == {"location", "importer"}


def test_import_command_reads_recipe(source, cli):
    recipe, path = source / "recipe.toml", source / "plate.zarr"
    recipe.write_text('pixel_size = 0.3\n[channels]\nnames = ["Hoechst", "ConA"]\n')
    cli("import", source, path, "--pattern", PATTERN, "--recipe", recipe, "--set", "bit_depth=12")
    plate = open_plate(path)
    assert (plate.channels, plate.pixel_size, plate.bit_depth) == (("Hoechst", "ConA"), 0.3, 12)


def test_label_paths_equal_image_paths(tmp_path, random_pixels, run):
    for name in ("A1_s5", "A1_s7", "A2_s7", "A1_s2"):  # site 2 is imported last, so its path is last
        tifffile.imwrite(tmp_path / f"{name}_DNA.tif", random_pixels(20, 30))
        plate = import_plate(tmp_path, tmp_path / "plate.zarr", pattern=PATTERN).path
    _, results = run(plate, tmp_path / "out")
    images, labels = (
        {(site.well, site.number): site.image.path for site in open_plate(path).sites}
        for path in (plate, results.folder / "labels.zarr")
    )
    assert labels == images
    assert images == {("A01", 5): "A/01/0", ("A01", 7): "A/01/1", ("A01", 2): "A/01/2", ("A02", 7): "A/02/1"}


def test_interrupted_append_keeps_existing_frames_readable(tmp_path, random_pixels, monkeypatch):
    options = {"plate": tmp_path / "plate.zarr", "pattern": r"(?P<well>A1)_t(?P<time>\d)"}
    tifffile.imwrite(tmp_path / "A1_t1.tif", random_pixels(4, 4))
    import_plate(tmp_path, **options)
    (tmp_path / "A1_t1.tif").rename(tmp_path / "A1_t2.tif")
    monkeypatch.setattr(PlateWriter, "write_image", lambda *_, **__: sys.exit())
    with pytest.raises(SystemExit):
        import_plate(tmp_path, **options)
    np.testing.assert_array_equal(
        open_plate(options["plate"]).sites[0].read().images["Channel1"], random_pixels(4, 4)
    )


def test_reimport_of_0_1_0_plate_records_source_files(tmp_path, random_pixels):
    options = {"plate": tmp_path / "plate.zarr", "pattern": r"(?P<well>A1)_t(?P<time>\d)"}
    tifffile.imwrite(tmp_path / "A1_t1.tif", random_pixels(4, 4, seed=1))
    downgrade_to_0_1_0(import_plate(tmp_path, **options).path)
    assert import_plate(tmp_path, **options).written == 0
    (tmp_path / "A1_t1.tif").unlink()
    tifffile.imwrite(tmp_path / "A1_t2.tif", random_pixels(4, 4, seed=2))
    (site,) = open_plate(import_plate(tmp_path, **options).path).sites
    for time in (0, 1):
        np.testing.assert_array_equal(site.read(time).images["Channel1"], random_pixels(4, 4, seed=time + 1))
