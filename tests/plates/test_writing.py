"""The output of `PlateWriter`, compared with zarr and ome-zarr."""

import subprocess
import sys

import numpy as np
import pytest
import zarr
from ome_zarr.writer import write_multiscales_metadata, write_plate_metadata, write_well_metadata

from platewise.plates import PlateWriter


def test_metadata_equals_that_of_ome_zarr(tmp_path):
    writer = PlateWriter(tmp_path, ["DNA"], levels=2, pixel_size=0.5)
    writer.write_plate(["B02", "A01"], plate_id="P1")
    writer.write_image("B02", 1, (4, 4))
    writer.write_well("B02", [1])
    actual = zarr.open_group(tmp_path, mode="r")

    expected = zarr.create_group({}, zarr_format=2)
    write_plate_metadata(expected, ["A", "B"], ["01", "02"], ["A/01", "B/02"], name="P1")
    write_well_metadata(expected, ["0"])
    datasets = [
        {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1, size, size]}]}
        for level, size in enumerate((0.5, 1.0))
    ]
    units = dict.fromkeys("yx", "micrometer")
    write_multiscales_metadata(expected, datasets, axes="tczyx", axes_units=units, name="B02 1")

    assert actual.attrs["plate"] == expected.attrs["plate"]
    assert actual["B/02"].attrs["well"] == expected.attrs["well"]
    assert actual["B/02/0"].attrs["multiscales"][0].items() >= expected.attrs["multiscales"][0].items()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint32", "float32"])
def test_stores_all_zero_chunks(tmp_path, dtype):
    writer = PlateWriter(tmp_path, ["DNA", "ER"], dtype=dtype, levels=2)
    writer.write_frame("A01", 1, 0, np.zeros((2, 4, 4), dtype))
    for level in "01":
        assert all((tmp_path / f"A/01/0/{level}/0/{channel}/0/0/0").exists() for channel in "01")


def test_overwrites_corrupt_edge_chunk(tmp_path, random_pixels):
    writer, pixels = PlateWriter(tmp_path, ["DNA"]), random_pixels(2, 2561)
    writer.write_image("A01", 1, pixels.shape)
    writer.write_plane("A01", 1, pixels)
    (tmp_path / "A/01/0/0/0/0/0/0/1").write_bytes(b"truncated")
    writer.write_plane("A01", 1, pixels)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "A/01/0/0", mode="r")[0, 0, 0], pixels)


def test_array_metadata_keeps_key_order_of_0_2_0(tmp_path):
    """A site's fingerprint depends on the order, and a re-import may rewrite this file."""
    PlateWriter(tmp_path, ["DNA"]).write_image("A01", 1, (4, 6))
    assert (tmp_path / "A/01/0/0/.zarray").read_text() == (
        '{"zarr_format": 2, "shape": [1, 1, 1, 4, 6], "chunks": [1, 1, 1, 4, 6], "dtype": "<u2", '
        '"compressor": {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0}, '
        '"fill_value": 0, "filters": null, "order": "C", "dimension_separator": "/"}'
    )


def test_writing_and_reading_do_not_import_ome_zarr(tmp_path):
    script = """
import sys, numpy
from platewise.plates import PlateWriter, open_plate
writer = PlateWriter(sys.argv[1], ["DNA"])
writer.write_plate(["A01"])
writer.write_frame("A01", 1, 0, [numpy.ones((2, 2))])
writer.write_image("A01", 1, (2, 2))
writer.write_well("A01", [1])
open_plate(writer.path).sites[0].read()
assert "ome_zarr" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
