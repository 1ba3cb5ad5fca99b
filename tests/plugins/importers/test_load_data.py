"""A load_data table addresses exactly the images that it lists, however it was saved."""

import random

import numpy as np
import polars as pl
import pytest
import tifffile

from platewise import InputError, PlatewiseError
from platewise_plugins.importers.load_data import LoadData

FIELDS = np.random.default_rng(0).integers(1, 4000, (3, 2, 5, 6), np.uint16)


def build_table(directory, name="B02.ome.tif"):
    with tifffile.TiffWriter(directory / name) as writer:
        for field in FIELDS:
            writer.write(field, metadata={"axes": "CYX"})
    columns = {"Metadata_Well": ["B02"] * 3, "Metadata_Site": [1, 2, 3], "Metadata_Z": [float("nan")] * 3}
    for frame, channel in enumerate(("DNA", "Actin")):
        columns |= {f"FileName_{channel}": [name] * 3, f"Series_{channel}": range(3)}
        columns[f"Frame_{channel}"] = [frame] * 3
    return pl.DataFrame(columns)


def scan_table(table, path):
    table.write_parquet(path) if path.suffix == ".parquet" else table.write_csv(path)
    assert LoadData().recognises(path.parent)
    return LoadData().scan(path.parent)


@pytest.mark.parametrize("name", ["B02.ome.tif", "B02.tif"])
@pytest.mark.parametrize(("prefix", "suffix"), [("", "csv"), ("Image_", "csv"), ("", "parquet")])
def test_series_and_frame_select_the_image(tmp_path, name, prefix, suffix):
    table = build_table(tmp_path, name).rename(lambda column: prefix + column)
    planes = scan_table(table, tmp_path / f"load_data.{suffix}").planes
    assert len(planes) == 6
    for plane in planes:
        (pixels,) = LoadData().read(plane.path, [plane])
        np.testing.assert_array_equal(pixels, FIELDS[plane.site - 1, int(plane.channel == "Actin")])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.lit(0).alias("Frame_Actin"), "same image.*as DNA of B02 site 1 and as Actin"),
        (pl.lit(0).alias("Series_DNA"), "same image.*site 1 and as DNA of B02 site 2"),
        (pl.col("Series_DNA") + 1, "series 3 and frame 0 .* no such image"),
        (pl.lit(None).alias("Frame_DNA"), "does not select one image"),
    ],
)
def test_refuses_ambiguous_addresses(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        scan_table(build_table(tmp_path).with_columns(change), tmp_path / "load_data.csv")


def test_reads_elapsed_times_and_both_resolutions(tmp_path):
    columns = {"Well": ["A1"] * 2, "Time": ["01d00h00m", "00d04h30m"], "FileName_DNA": ["b.tif", "a.tif"]}
    table = pl.DataFrame(columns).with_columns(ImageResolutionX=1e-6, ImageResolutionY=2e-6)
    scan = scan_table(table, tmp_path / "load_data.csv")
    assert [plane.seconds for plane in scan.planes] == [86400, 16200]
    assert (scan.pixel_size, scan.pixel_height, scan.start_time) == (1, 2, None)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_damaged_table_gives_only_clear_errors(tmp_path, suffix):
    path, rng = tmp_path / f"load_data.{suffix}", random.Random(0)
    scan_table(build_table(tmp_path), path)
    content = path.read_bytes()
    for _ in range(40):
        position = rng.randrange(len(content))
        text = rng.choice([b"", b",", b"\n", b"-1", b"1e999", b"nan", b'"', b"\xff"])
        path.write_bytes(content[:position] + text + content[position + rng.choice([0, 1, 10**6]) :])
        try:
            LoadData().scan(path)
        except PlatewiseError as error:
            assert path.name in str(error)
