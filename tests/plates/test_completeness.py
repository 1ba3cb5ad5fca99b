"""Distinguishing omitted chunks and short stacks from lost data."""

import shutil

import numpy as np
import pytest

from platewise.plates import PlateWriter, inspect, open_plate

TILES = (1, 16, 16)
STORAGE = pytest.mark.parametrize(
    ("version", "options"),
    [("0.4", {}), ("0.5", {}), ("0.5", {"shards": (1, 64, 64)})],
    ids=["v2", "v3", "sharded"],
)


def read_missing(plate):
    return [site.read().missing for site in open_plate(plate.path).sites]


def assert_reads_as(plate, pixels):
    site = open_plate(plate.path).sites[0]
    frame = site.read()
    assert frame.missing == ()
    np.testing.assert_array_equal(list(frame.images.values()), pixels)
    np.testing.assert_array_equal(site.read_stack("ER"), pixels[1:])


def add_lower_level(plate, pixels):
    plate.root["A/1/0"].create_array("s1", data=pixels[..., ::2, ::2], chunks=plate.root["A/1/0/s0"].chunks)
    plate.edit_json("A/1/0/.zattrs", lambda image: image["multiscales"][0]["datasets"].append({"path": "s1"}))


@STORAGE
@pytest.mark.parametrize("fill_value", [0, 5000])
def test_reads_omitted_padding_as_fill_value(external_plate, random_pixels, version, options, fill_value):
    pixels = random_pixels(2, 60, 60)
    pixels[1, :, 27:] = fill_value
    plate = external_plate(version).add_image("A/1/0", pixels, chunks=TILES, fill_value=fill_value, **options)
    assert_reads_as(plate, pixels)


@pytest.mark.parametrize("is_stored", [False, True])
def test_reads_empty_chunk_of_a_stored_shard(external_plate, random_pixels, is_stored):
    pixels = random_pixels(2, 64, 64)
    pixels[1, 16:32, 16:32] = 0
    options = {"shards": (1, 32, 32), "config": {"write_empty_chunks": is_stored}}
    plate = external_plate("0.5").add_image("A/1/0", pixels, chunks=TILES, **options)
    assert_reads_as(plate, pixels)
    (plate.path / "A/1/0/s0/c/0/1/1").unlink()
    assert read_missing(plate) == [("DNA",)]


def test_reads_tile_that_all_channels_omit(external_plate, random_pixels):
    pixels = random_pixels(2, 32, 32)
    pixels[:, 16:, 16:] = 0
    assert_reads_as(external_plate().add_image("A/1/0", pixels, chunks=TILES), pixels)


def test_reads_tile_that_all_sites_omit(external_plate, random_pixels):
    pixels, plate = random_pixels(2, 32, 32), external_plate()
    pixels[1, 16:] = 0
    for column in "123":
        plate.add_image(f"A/{column}/0", pixels, chunks=TILES)
    assert_reads_as(plate, pixels)
    for column in "12":
        (plate.path / f"A/{column}/0/s0/0/1/1").unlink()
    assert read_missing(plate) == [("DNA",), ("DNA",), ()]


def test_lower_level_confirms_dark_tile(external_plate, random_pixels):
    pixels = random_pixels(2, 64, 64)
    pixels[1, 16:32, 16:32] = 0
    plate = external_plate().add_image("A/1/0", pixels, chunks=TILES)
    add_lower_level(plate, pixels)
    assert_reads_as(plate, pixels)


@pytest.mark.parametrize("deleted", [["s0/1/1/1"], ["s0/1/1/1", "s1"], ["s0/1/1/1", "s1/1.0.0"]])
def test_lower_level_reveals_lost_tile_with_dark_border(external_plate, deleted):
    pixels = np.zeros((2, 32, 32), "u2")
    pixels[:, 4:12, 4:12] = pixels[:, 20:28, 20:28] = 900
    plate = external_plate().add_image("A/1/0", pixels, chunks=TILES)
    add_lower_level(plate, pixels)
    assert_reads_as(plate, pixels)
    for path in (plate.path / "A/1/0" / name for name in deleted):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert "ER" in read_missing(plate)[0]


def test_stored_empty_chunk_reveals_lost_tile_with_dark_border(external_plate):
    pixels = np.zeros((2, 32, 32), "u2")
    pixels[:, 4:12, 4:12] = pixels[:, 20:28, 20:28] = 900
    plate = external_plate().add_image("A/1/0", pixels, chunks=TILES, config={"write_empty_chunks": True})
    (plate.path / "A/1/0/s0/1/1/1").unlink()
    assert read_missing(plate) == [("ER",)]


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_every_stage_of_a_copy_is_missing(external_plate, random_pixels, order):
    pixels = random_pixels(2, 48, 48)
    pixels[:, :, 29:] = 0
    plate = external_plate().add_image("A/1/0", pixels, chunks=TILES).add_image("A/2/0", pixels, chunks=TILES)
    files = sorted((plate.path / "A/1/0/s0").glob("*/*/*"))
    if order == "shuffled":
        np.random.default_rng(0).shuffle(files)
    assert read_missing(plate) == [(), ()]
    for file in reversed(files):
        file.unlink()
        assert [bool(missing) for missing in read_missing(plate)] == [True, False]


@STORAGE
@pytest.mark.parametrize("fill_value", [0, 5000])
def test_channel_without_chunks_is_missing(external_plate, random_pixels, version, options, fill_value):
    pixels, plate = random_pixels(2, 32, 32), external_plate(version)
    pixels[1] = fill_value
    for column in "12":
        plate.add_image(f"A/{column}/0", pixels, chunks=TILES, fill_value=fill_value, **options)
    assert read_missing(plate) == [("ER",), ("ER",)]


def test_absent_chunk_of_own_writer_is_missing(tmp_path):
    writer, plane = PlateWriter(tmp_path / "plate.zarr", ["DNA"]), np.zeros((8, 5000), "u2")
    plane[2:6, 2:6] = 900
    writer.write_plate(["A01"])
    writer.write_frame("A01", 1, 0, [plane])
    writer.write_image("A01", 1, plane.shape)
    writer.write_well("A01", [1])
    assert read_missing(writer) == [()]
    (writer.path / "A/01/0/0/0/0/0/0/1").unlink()
    assert read_missing(writer) == [("DNA",)]


@pytest.mark.parametrize(
    ("version", "options"),
    [
        ("0.4", {}),
        ("0.4", {"chunks": (1, 4, 8, 8)}),
        ("0.4", {"config": {"write_empty_chunks": True}}),
        ("0.5", {"shards": (2, 4, 8, 8)}),
    ],
    ids=["omitted", "deep", "stored", "sharded"],
)
@pytest.mark.parametrize("planes", [slice(3, None), slice(1, None), slice(1), slice(1, 2)])
def test_stack_cut_short_in_all_channels_is_missing(external_plate, random_pixels, version, options, planes):
    plate = external_plate(version)
    for column in (1, 2, 3):
        pixels = random_pixels(2, 4, 8, 8)
        pixels[:, planes] *= column == 3
        plate.add_image(f"A/{column}/0", pixels, "czyx", **options)
    assert read_missing(plate) == [("DNA", "ER"), ("DNA", "ER"), ()]


def test_only_stack_of_a_plate_cut_short_is_missing(external_plate, random_pixels):
    pixels = random_pixels(2, 4, 8, 8)
    pixels[:, 2:] = 0
    assert read_missing(external_plate().add_image("A/1/0", pixels, "czyx")) == [("DNA", "ER")]


def test_reads_planes_that_all_sites_omit(external_plate, random_pixels):
    pixels, plate = random_pixels(2, 4, 8, 8), external_plate()
    pixels[:, 3] = pixels[1, 1] = 0
    for column in "12":
        plate.add_image(f"A/{column}/0", pixels, "czyx")
    assert read_missing(plate) == [(), ()]


def test_reads_stack_whose_signal_fades_out(external_plate, random_pixels):
    pixels = random_pixels(2, 4, 8, 8)
    plate = external_plate().add_image("A/1/0", pixels, "czyx")
    pixels[:, 2:] = 0
    pixels[:, 2, 4, 4] = 7
    assert read_missing(plate.add_image("A/2/0", pixels, "czyx")) == [(), ()]


@pytest.mark.parametrize(("depth", "expected"), [(2, ()), (3, ("DNA", "ER"))])
def test_roi_table_declares_shorter_stack(external_plate, random_pixels, depth, expected):
    pixels = random_pixels(2, 4, 8, 16)
    pixels[:, 2:, :, 8:] = 0
    plate = external_plate().add_image("A/1/0", pixels, "czyx", chunks=(1, 1, 8, 8))
    (plate.add_field_table("A/1/0", []).path / "A/1/0/tables/FOV_ROI_table/table.csv").write_text(
        "y_micrometer,x_micrometer,len_y_micrometer,len_x_micrometer,len_z_micrometer\n"
        f"0,0,4,4,4\n0,4,4,4,{depth}"
    )
    assert read_missing(plate) == [(), expected]


def test_inspect_shows_projection(external_plate, random_pixels):
    plate = external_plate().add_image("A/1/0", random_pixels(2, 4, 4))
    assert inspect(plate.path)["projection"] is None
    plate.add_image("A/2/0", random_pixels(2, 6, 4, 4), "czyx")
    assert inspect(plate.path)["projection"] == "maximum projection of 1 to 6 z planes (projection=max)"
