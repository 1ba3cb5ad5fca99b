"""Image formats, their metadata, and the times and unknown names of their files."""

import random
import re
import shlex
import struct
import zlib
from datetime import datetime

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from platewise import InputError, PlatewiseError
from platewise.cli import app
from platewise.plates import find_importer, import_plate, inspect, open_plate, parse_times
from platewise.plates.importing.pattern import PatternImporter
from platewise.plates.importing.plan import ImportPlan
from platewise.plates.importing.sampling import read_planes

WELL, CHANNEL = r"(?P<well>[A-H]\d\d)", r"(?P<well>[A-H]\d\d)_(?P<channel>[A-Za-z0-9]+)"
PIXELS = np.random.default_rng(0).integers(1, 250, (3, 2, 6, 7), np.uint8)
"""Three fields of two channels."""


def read_source(source, pattern):
    """Return the scan, and each site's images by channel name."""
    importer = PatternImporter(pattern=pattern)
    scan = importer.scan(source)
    plan = ImportPlan.from_scan(scan, str(source), None)
    return scan, {
        site.key: {
            plan.channels[index[1]]: next(read_planes(importer, plane.path, [plane]))
            for index, plane in site.planes.items()
        }
        for site in plan.sites
    }


def write_cellomics(path, pixels):
    header = struct.pack("<IiiHHIIii", 40, *pixels.shape[::-1], 1, 16, 0, 0, 2_000_000, 2_000_000) + bytes(20)
    content = header + pixels.astype("<u2").tobytes()
    path.write_bytes(struct.pack(">I", 16) + zlib.compress(content) if path.suffix == ".C01" else content)


def write_picture(path, pixels):
    Image.fromarray(pixels).save(path)


def write_ome(path, fields=PIXELS, names=("Phalloidin", "DAPI"), **metadata):
    with tifffile.TiffWriter(path, ome=True) as writer:
        for field in fields:
            writer.write(field, metadata={"axes": "CYX", "Channel": {"Name": list(names)}, **metadata})


def write_flex(path, fields=PIXELS, factor=1):
    arrays = "".join(f'<Array Name="Exp1Cam{c}" Factor="{factor}"/>' for _ in fields for c in (1, 2))
    layout = "".join(f'<Field No="{number}"/>' for number in range(1, len(fields) + 1))
    xml = f"<Root><Arrays>{arrays}</Arrays>{layout}<ImageResolutionX>5e-7</ImageResolutionX></Root>"
    pages = np.concatenate(fields)
    tifffile.imwrite(
        path, pages, photometric="minisblack", metadata=None, extratags=[(65200, "s", 0, xml, True)]
    )


def write_names(directory, *names):
    for seed, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(directory / name, np.random.default_rng(seed).integers(1, 99, (3, 4), np.uint8))
    return directory


@pytest.mark.parametrize(
    ("suffix", "write", "pixel_size"),
    [("png", write_picture, None), ("C01", write_cellomics, 0.5), ("DIB", write_cellomics, 0.5)],
)
def test_reads_16_bit_bitmaps(tmp_path, suffix, write, pixel_size):
    write(tmp_path / f"B02_DNA.{suffix}", pixels := PIXELS[0, 0] * np.uint16(200))
    scan, images = read_source(tmp_path, CHANNEL)
    np.testing.assert_equal((images, scan.pixel_size), ({("B02", 1): {"DNA": pixels}}, pixel_size))


def test_previews_beside_tiffs_need_their_suffix_in_the_pattern(tmp_path):
    write_picture(write_names(tmp_path, "B02_DNA.tif") / "B02_Phase.jpg", PIXELS[0, 0])
    assert list(read_source(tmp_path, CHANNEL)[1]["B02", 1]) == ["DNA"]
    assert list(read_source(tmp_path, CHANNEL + r"\.(tif|jpg)")[1]["B02", 1]) == ["DNA", "Phase"]


@pytest.mark.parametrize("color", [(0, 0, 1), (0, 1, 1), (1, 1, 1), (1, 0.5, 0)])
@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_pseudocolor_stain_is_one_channel(tmp_path, color, suffix):
    stain = PIXELS[0, 0] * np.uint16(200)
    stain[0, :3] = 65535
    rgb = np.rint(stain[..., None] * np.array(color)).astype(np.uint16)
    rgb[0, :3] = 65535  # a white scale bar
    for well, pixels in (("B01", 0 * rgb), ("B02", rgb)):
        imagecodecs.imwrite(tmp_path / f"{well}_GFP.{suffix}", pixels)
    expected = {("B01", 1): {"GFP": 0 * stain}, ("B02", 1): {"GFP": stain}}
    np.testing.assert_equal(read_source(tmp_path, CHANNEL)[1], expected)


def test_jpeg_stain_is_one_channel_and_a_composite_is_three(tmp_path):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(2, 128, 128)), (0, 4, 4))
    first, second = np.clip(noise * 2000 - 50, 0, 255).astype(np.uint8)
    write_picture(tmp_path / "B02_GFP.jpg", np.dstack([0 * first, first, 0 * first]))
    write_picture(tmp_path / "B02_Merge.jpg", np.dstack([0 * first, first, second]))
    images = read_source(tmp_path, CHANNEL)[1]["B02", 1]
    assert list(images) == ["GFP", "Merge_1", "Merge_2", "Merge_3"]
    np.testing.assert_array_equal(images["GFP"], imagecodecs.imread(tmp_path / "B02_GFP.jpg")[..., 1])


def test_second_stain_in_an_unsampled_file_is_an_error(tmp_path):
    for column in range(1, 11):
        rgb = np.dstack([PIXELS[0, 0], PIXELS[0, 1] * (column == 2), 0 * PIXELS[0, 0]])
        tifffile.imwrite(tmp_path / f"B{column:02}_GFP.tif", rgb)
    assert "components are different images" in str(read_source(tmp_path, CHANNEL)[1]["B02", 1]["GFP"])


def test_ome_series_are_sites_with_named_channels(tmp_path):
    size = {"PhysicalSizeX": 325, "PhysicalSizeY": 0.325, "PhysicalSizeXUnit": "nm"}
    write_ome(tmp_path / "B02.ome.tif", **size)
    write_ome(tmp_path / "B03.ome.tif", PIXELS[:, ::-1], ("DAPI", "Phalloidin"), **size)
    (tmp_path / "B04.ome.tif").write_bytes(b"")
    summary = import_plate(tmp_path, tmp_path / "p.zarr")
    plate = open_plate(summary.path)
    assert (plate.channels, plate.pixel_size, len(summary.failures)) == (("Phalloidin", "DAPI"), 0.325, 1)
    for well in ("B02", "B03"):
        np.testing.assert_equal(
            [list(site.read().images.values()) for site in plate.wells[well].sites], PIXELS
        )


@pytest.mark.parametrize("axes", ["TZCYX", "CTZYX", "ZCTYX"])
def test_ome_pages_equal_those_of_tifffile(tmp_path, axes):
    pixels = np.random.default_rng(0).integers(1, 99, (2, 3, 4, 5, 6), np.uint8)
    tifffile.imwrite(tmp_path / "B02.ome.tif", pixels, metadata={"axes": axes, "TimeIncrement": 30})
    importer = PatternImporter(pattern=WELL)
    planes = importer.scan(tmp_path).planes
    assert len(planes) == 24
    for plane, actual in zip(planes, importer.read(planes[0].path, planes), strict=True):
        index = {"T": plane.time, "Z": plane.z, "C": int(plane.channel) - 1}
        np.testing.assert_equal((actual, plane.seconds), (pixels[*map(index.get, axes[:3])], 30 * plane.time))


def test_ome_plate_metadata_gives_the_wells(tmp_path):
    write_ome(path := tmp_path / "plate.ome.tif")
    wells = "".join(
        f'<Well Row="2" Column="{column}"><WellSample><ImageRef ID="Image:{series}"/></WellSample></Well>'
        for series, column in enumerate((4, 4, 9))
    )
    tifffile.tiffcomment(
        path, tifffile.tiffcomment(path).replace("<Image ", f"<Plate>{wells}</Plate><Image ", 1)
    )
    summary = inspect(path)
    assert (summary["wells"], summary["sites"], summary["samples"]) == (["C05", "C10"], 3, {})


@pytest.mark.parametrize("has_companion", [False, True])
def test_ome_set_with_a_file_for_each_channel(tmp_path, has_companion):
    blocks = "".join(
        f'<Channel Name="{name}"/><TiffData IFD="0" FirstC="{c}" PlaneCount="3"><UUID>id{c}</UUID></TiffData>'
        for c, name in enumerate(("GFP", "DAPI"))
    )
    image = f'<Image><Pixels DimensionOrder="XYZCT" SizeZ="3" SizeC="2" SizeT="1">{blocks}</Pixels></Image>'
    (tmp_path / "set.companion.ome").write_text(f"<OME>{image}</OME>")
    for c in (0, 1):
        body = '<BinaryOnly MetadataFile="set.companion.ome"/>' if has_companion else image
        options = {"description": f'<OME UUID="id{c}">{body}</OME>', "metadata": None, "ome": False}
        tifffile.imwrite(tmp_path / f"B02_{c}.ome.tif", PIXELS[:, c], photometric="minisblack", **options)
    summary = inspect(tmp_path, pattern=CHANNEL)
    assert (summary["channels"], summary["z_planes"]) == (["GFP", "DAPI"], 3)


def test_flex_fields_are_sites(tmp_path):
    write_flex(tmp_path / "B02.flex")
    scan, images = read_source(tmp_path, WELL)
    np.testing.assert_equal([list(site.values()) for site in images.values()], PIXELS)
    assert (list(images["B02", 3]), scan.pixel_size) == (["Exp1Cam1", "Exp1Cam2"], 0.5)
    write_flex(tmp_path / "B02.flex", factor=4)
    with pytest.raises(InputError, match="scale factor"):
        read_source(tmp_path, WELL)


def test_reads_cytation_pixel_size(tmp_path):
    xml = "<BTIImageMetaData><PixelWidth>7</PixelWidth><ImageWidthMicrons>14</ImageWidthMicrons>"
    tifffile.imwrite(tmp_path / "B02.tif", PIXELS[0, 0], description=xml, metadata=None)
    assert read_source(tmp_path, WELL)[0].pixel_size == 2


def test_refuses_unequal_and_mixed_pixel_sizes(tmp_path):
    write_ome(tmp_path / "B02.ome.tif", PIXELS[:1], PhysicalSizeX=0.5, PhysicalSizeY=1)
    with pytest.raises(InputError, match=r"0\.5 µm along x and 1 µm along y"):
        import_plate(tmp_path, tmp_path / "p.zarr", pattern=WELL)
    assert import_plate(tmp_path, tmp_path / "p.zarr", pattern=WELL, pixel_size=0.5).written == 1
    write_ome(tmp_path / "B03.ome.tif", PIXELS[:1], PhysicalSizeX=2, PhysicalSizeY=2)
    with pytest.raises(InputError, match="each objective separately"):
        read_source(tmp_path, WELL)


def test_short_stack_is_missing_images_unless_its_file_declares_it(tmp_path):
    write_names(tmp_path / "planes", "B02_z1.tif", "B02_z2.tif", "B03_z1.tif")
    summary = import_plate(tmp_path / "planes", tmp_path / "p.zarr", pattern=WELL + r"_z(?P<z>\d)")
    assert [site.read().missing for site in open_plate(summary.path).sites] == [(), ("Channel1",)]
    (tmp_path / "stacks").mkdir()
    for well, depth in (("B02", 3), ("B03", 2)):
        tifffile.imwrite(tmp_path / f"stacks/{well}.ome.tif", PIXELS[:depth], metadata={"axes": "ZCYX"})
    assert inspect(tmp_path / "stacks")["missing_images"] == 0


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("B02.ome.tif", write_ome),
        ("B02.flex", write_flex),
        *((f"B02.{suffix}", lambda path: write_cellomics(path, PIXELS[0, 0])) for suffix in ("C01", "DIB")),
        *((f"B02.{suffix}", lambda path: write_picture(path, PIXELS[:, 0].T)) for suffix in ("png", "jpg")),
    ],
)
def test_damaged_file_gives_only_clear_errors(tmp_path, name, write):
    write(path := tmp_path / name)
    content, rng = path.read_bytes(), random.Random(name)
    for _ in range(40):
        position = rng.randrange(len(content))
        byte = bytes([rng.choice([0, 255, rng.randrange(256), *b'09-"<'])])
        path.write_bytes(content[:position] + byte + content[position + 1 :] * (rng.random() < 0.8))
        try:
            read_source(tmp_path, WELL)
        except PlatewiseError as error:
            assert name in str(error)


@pytest.mark.parametrize(
    ("texts", "seconds"),
    [
        (["t9", "t10"], [None, None]),
        (["00d04h30m", "01d00h00m"], [16200, 86400]),
        (["30min", "1.5h"], [1800, 5400]),
        (
            ["2024y03m05d_10h00m", "2024-03-05T10:00:30"],
            [datetime(2024, 3, 5, 10, 0, s).timestamp() for s in (0, 30)],
        ),
        (
            ["20231231_2359", "2024-01-01"],
            [datetime(2023, 12, 31, 23, 59).timestamp(), datetime(2024, 1, 1).timestamp()],
        ),
    ],
)
def test_parses_times(texts, seconds):
    times = parse_times(texts)
    assert times[texts[0]][0] < times[texts[1]][0]
    assert [times[text][1] for text in texts] == seconds


@pytest.mark.parametrize("text", ["05-03-2024", "2024-13-01", "noon", "1_2"])
def test_refuses_times_that_cannot_be_ordered(text):
    with pytest.raises(InputError, match=text):
        parse_times(["t1", text])


@pytest.mark.parametrize(
    "template",
    [
        "{row}{column}_s{site}_{stain}.tif",
        "exp 2-{stain}-Well{row}{column:02}-{site:03}.tif",
        "Channel{channel}-{row_number}{column}{site}-{row}-{column:02}-f{site}.tif",
        "{row}{column:02}/field{site}/{stain}.tif",
        "x_r{row_number:02}c{column:02}f{site}ch{channel}.tif",
    ],
)
def test_proposes_a_pattern_that_gives_the_layout(tmp_path, template):
    names = {
        (well, site, channel): template.format(
            row=well[0], row_number=ord(well[0]) - 64, column=int(well[1:]), site=site, channel=channel,
            stain=stain,
        )
        for well in ("B02", "B11", "D02")
        for site in (1, 2)
        for channel, stain in enumerate(("Cy5", "DAPI"))
    }  # fmt: skip
    write_names(tmp_path, *names.values())
    with pytest.raises(InputError, match=r"3 wells \(B02, B11, D02\), 6 sites, 2 channels") as error:
        import_plate(tmp_path, tmp_path / "p.zarr")
    (pattern,) = shlex.split(re.search(r"--pattern ('.*') it has", str(error.value))[1])
    plan = ImportPlan.from_scan(PatternImporter(pattern=pattern).scan(tmp_path), "", None)
    actual = {
        (*site.key, index[1]): plane.path for site in plan.sites for index, plane in site.planes.items()
    }
    assert actual == {key: f"{tmp_path}/{name}" for key, name in names.items()}


def test_inspect_shows_the_proposal_for_real_names(shared, capsys):
    app(["inspect", str(shared / "bbbc013/images")], standalone_mode=False)
    assert re.search(r"--pattern '.*<row>.*Wells +96.*Channel1, Channel2", capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize(
    ("names", "samples", "channels"),
    [
        (["img10.tif", "img2.tif"], ["img2", "img10"], ["Channel1"]),
        (["control.tif", "day 3/drug x.tif"], ["control", "day 3/drug x"], ["Channel1"]),
        (["a_DAPI.tif", "a_GFP.tif", "b_DAPI.tif", "b_GFP.tif"], ["a_*", "b_*"], ["DAPI", "GFP"]),
        (
            ["e_xy1c1.tif", "e_xy1c2.tif", "e_xy2c1.tif", "e_xy2c2.tif"],
            ["e_xy1c*", "e_xy2c*"],
            ["Channel1", "Channel2"],
        ),
    ],
)
def test_images_without_wells_are_understood_but_not_discovered(tmp_path, names, samples, channels):
    summary = inspect(write_names(tmp_path, *names))
    assert (summary["samples"], summary["channels"]) == (
        dict(zip(samples, ["A01", "A02"], strict=True)),
        channels,
    )
    assert (summary["importer"], find_importer(tmp_path)) == ("images", None)


def test_unknown_words_may_be_channels_and_are_refused(tmp_path):
    write_names(tmp_path, "1_left.tif", "1_right.tif", "2_left.tif", "2_right.tif")
    with pytest.raises(InputError, match=r"<sample>.*2 channels \(left, right\)"):
        import_plate(tmp_path, tmp_path / "p.zarr")


@pytest.mark.parametrize("template", ["00100{}-1.tif", "W000{}F0001.tif", "well_{}.tif", "M0{}.tif"])
def test_numbered_wells_are_not_taken_for_samples(tmp_path, template):
    with pytest.raises(InputError, match="No importer recognizes"):
        import_plate(write_names(tmp_path, *map(template.format, (1, 2))), tmp_path / "p.zarr")


def test_sample_keeps_its_well_when_files_are_added(tmp_path):
    source = write_names(tmp_path / "source", "middle.tif", "top.tif")
    import_plate(source, tmp_path / "p.zarr")
    assert import_plate(write_names(source, "bottom.tif"), tmp_path / "p.zarr").written == 1
    assert inspect(tmp_path / "p.zarr")["samples"] == {"middle": "A01", "top": "A02", "bottom": "A03"}
