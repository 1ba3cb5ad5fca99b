import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

from platewise import InputError, SettingError
from platewise.plates import find_importer, import_plate, inspect, open_plate

YOKOGAWA = "vendor/yokogawa/CV8000-Minimal-DataSet-2C-3W-4S-FP2-stack"


def generate_pixels(name):
    return np.random.default_rng(list(name.encode())).integers(1, 4000, (4, 6), np.uint16)


def write_tiff(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, generate_pixels(path.name))


def copy_metadata(source, target):
    """Copy the vendor metadata without the images, which tests replace with small generated ones."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.tif*"), copy_function=shutil.copyfile)
    for directory in (target, *target.rglob("*/")):
        directory.chmod(0o755)
    return target


def read_stored_array(site):
    return zarr.open_array(f"{site.image.array.store.root}/{site.image.array.path}", mode="r")[:]


def test_imports_operetta_with_legacy_index(shared, tmp_path):
    plate = open_plate(import_plate(shared / "vendor/operetta", tmp_path / "p.zarr").path)
    assert (plate.id, plate.channels, plate.bit_depth) == ("Test_Sample_BALL", ("Fluorescein (FITC)",), 16)
    assert plate.pixel_size == pytest.approx(1.195952)
    for site, file in zip(plate.sites, sorted(shared.glob("vendor/operetta/Images/*.tiff")), strict=True):
        assert site.well == "C03"
        np.testing.assert_array_equal(read_stored_array(site)[0, 0, 0], tifffile.imread(file))


def test_imports_harmony_7_index_and_load_data_with_missing_image(shared, tmp_path):
    source = copy_metadata(shared / "vendor/harmony-index-only/Version7", tmp_path / "source")
    with pytest.raises(InputError, match="None of the images"):
        import_plate(source, tmp_path / "index.zarr")
    for channel in range(1, 7):
        write_tiff(source / f"images/r01c01f01p01-ch{channel}sk1fk1fl1.tiff")
    for input_path, name, nuclear_channel, missing_channel in (
        (source, "index.zarr", "HOECHST 33342", "Brightfield"),
        (source / "load_data_version7.csv", "table.zarr", "OrigDNA", "OrigBrightfield"),
    ):
        summary = import_plate(input_path, tmp_path / name)
        plate = open_plate(summary.path)
        assert (plate.id, len(plate.channels), summary.missing) == (
            "240624_WES_Perturbs_n_densities_1.1",
            7,
            1,
        )
        assert plate.pixel_size == pytest.approx(0.296688)
        frame = plate.sites[0].read()
        assert frame.missing == (missing_channel,)
        np.testing.assert_array_equal(
            frame.images[nuclear_channel], generate_pixels("r01c01f01p01-ch6sk1fk1fl1.tiff")
        )


def test_imports_harmony_index_with_missing_image(tmp_path):
    images = "".join(
        f"<Image><URL>{url}</URL><Row>2</Row><Col>3</Col><FieldID>{site}</FieldID><PlaneID>{z}</PlaneID>"
        f"<ChannelID>1</ChannelID><PositionZ>{2 * z}E-06</PositionZ></Image>"
        for site, z, url in ((1, 1, "1.tiff"), (1, 2, "2.tiff"), (2, 1, "absent.tiff"))
    )
    (tmp_path / "Index.xml").write_text(
        '<EvaluationInputData xmlns="urn:harmony"><Plate><PlateID>P1</PlateID></Plate><Entry ChannelID="1">'
        "<ChannelName>DAPI</ChannelName><ImageResolutionX>5E-07</ImageResolutionX>"
        f"<MaxIntensity>65536</MaxIntensity></Entry>{images}</EvaluationInputData>"
    )
    for name in ("1.tiff", "2.tiff"):
        write_tiff(tmp_path / name)
    assert find_importer(tmp_path).scan(tmp_path).z_step == 2
    plate = open_plate(import_plate(tmp_path, tmp_path / "p.zarr").path)
    assert (plate.id, plate.channels, plate.bit_depth, list(plate.wells)) == ("P1", ("DAPI",), 16, ["B03"])
    assert plate.pixel_size == pytest.approx(0.5)
    np.testing.assert_array_equal(
        read_stored_array(plate.sites[0])[0, 0], [generate_pixels("1.tiff"), generate_pixels("2.tiff")]
    )
    assert plate.sites[1].read().missing == ("DAPI",)


def test_imports_harmony_filenames_without_index(tmp_path):
    source = tmp_path / "BR007__2020-11-04T20_45_01-Measurement 1"
    names = {
        (t, c, z): f"r27c02f03p0{z + 1}-ch{c + 1}sk{t + 1}fk1fl1.tiff" for t, c, z in np.ndindex(2, 2, 3)
    }
    for name in names.values():
        write_tiff(source / "Images" / name)
    plate = open_plate(import_plate(source, tmp_path / "p.zarr").path)
    assert (plate.id, plate.sites[0].well, plate.sites[0].number) == ("BR007", "AA02", 3)
    np.testing.assert_array_equal(
        read_stored_array(plate.sites[0]).reshape(-1, 4, 6), [*map(generate_pixels, names.values())]
    )


@pytest.mark.parametrize(
    ("directory", "plate_id", "channels", "pixel_size", "times"),
    [
        ("9987_Plate_3420", "9987_Plate_3420", ["DAPI"], 1.3672, [0]),
        ("9987_Plate_3435", "9987_Plate_3435", ["DAPI", "FITC"], 1.3672, [0, 30.029]),
        (
            "1well-3C-2S-Zmix-T",
            "1well-3C-2S-Zmix-T_Plate_1697",
            ["FITC", "Cy3", "Texas Red"],
            13.5504,
            [0, 5.502],
        ),
    ],
)
def test_imports_imagexpress_pixels_and_metadata(
    shared, tmp_path, directory, plate_id, channels, pixel_size, times
):
    source = shared / "vendor/imagexpress" / directory
    description = inspect(import_plate(source, tmp_path / "p.zarr").path)
    assert [description[key] for key in ("id", "channels", "pixel_size", "frame_times")] == [
        plate_id,
        channels,
        pixel_size,
        times,
    ]
    sites = {
        (site.well, site.number): read_stored_array(site) for site in open_plate(tmp_path / "p.zarr").sites
    }
    files = list(source.rglob("*.[Tt][Ii][Ff]"))
    assert len(files) == len(sites) * len(channels) * len(times)
    for file in files:
        time, well, site, channel = re.search(r"Point_(\d)/.*?_([BC]0\d)(?:_s(\d)_w(\d))?", str(file)).groups(
            "1"
        )
        np.testing.assert_array_equal(
            sites[well, int(site)][int(time) - 1, int(channel) - 1, 0], tifffile.imread(file)
        )


def test_imagexpress_skips_projections_and_thumbnails_and_records_missing_wells(tmp_path):
    source = tmp_path / "source"
    for name in ("P_A01_w1.TIF", "P_A01_w2.TIF", "ZStep_1/P_A01_w1_thumb.TIF"):
        write_tiff(source / "TimePoint_1" / name)
    for z in (1, 2):
        (source / f"TimePoint_1/ZStep_{z}").mkdir(exist_ok=True)
        tifffile.imwrite(source / f"TimePoint_1/ZStep_{z}/P_A01_w1.TIF", generate_pixels(str(z)))
    (source / "P.HTD").write_text('"WellsSelection1", TRUE, TRUE \n"WaveName1", "DAPI" \n"WaveName2", "TL"\n')
    imaged, missing = open_plate(import_plate(source, tmp_path / "p.zarr").path).sites
    np.testing.assert_array_equal(
        read_stored_array(imaged)[0, 0], [generate_pixels("1"), generate_pixels("2")]
    )
    np.testing.assert_array_equal(imaged.read().images["TL"], generate_pixels("P_A01_w2.TIF"))
    assert (imaged.read().missing, missing.well, missing.read().missing) == ((), "A02", ("DAPI", "TL"))


def test_imports_yokogawa_pixels_and_metadata(shared, tmp_path):
    source = copy_metadata(shared / YOKOGAWA, tmp_path / "source")
    names = [file.name for file in (shared / YOKOGAWA).glob("*_T0001F*.tif")]
    for name in names:
        write_tiff(source / name)
    plate = open_plate(import_plate(source, tmp_path / "p.zarr").path)
    assert (plate.id, plate.channels, plate.pixel_size) == (Path(YOKOGAWA).name, ("405", "488"), 0.325)
    scale = zarr.open_group(tmp_path / "p.zarr/D/08/0").attrs["multiscales"][0]["datasets"][0]
    assert scale["coordinateTransformations"][0]["scale"][2] == 3
    sites = {(site.well, site.number): read_stored_array(site) for site in plate.sites}
    assert len(names) == len(sites) * 8 == 96
    for name in names:
        well, site, z, channel = re.search(r"_(\w\d\d)_T0001F(\d+)L.*Z(\d+)C(\d+)", name).groups()
        np.testing.assert_array_equal(
            sites[well, int(site)][0, int(channel) - 1, int(z) - 1], generate_pixels(name)
        )


def test_yokogawa_records_autofocus_errors_as_missing_and_merges_timelines(shared):
    source = shared / "vendor/yokogawa/metadata_only/CV8000_AF_Error"
    planes, index = find_importer(source).scan(source).planes, (source / "MeasurementData.mlf").read_text()
    failed = {(well, int(site)) for well, site in re.findall(r"AF Error at (\w+) No. (\d+)", index)}
    assert {plane[:2] for plane in planes if plane.path is None} == failed != set()
    assert sum(plane.path is not None for plane in planes) == index.count('Type="IMG"')
    assert {plane.time for plane in planes} == {0}


def test_yokogawa_separates_repeated_actions_and_renumbers_time_points(tmp_path):
    records = "".join(
        f'<MeasurementRecord Type="{kind}" Row="1" Column="{column}" FieldIndex="{site}" Ch="1" '
        f'TimePoint="{column}" TimelineIndex="{column}" ActionIndex="{action}">image.tif</MeasurementRecord>'
        for kind, column, site, action in (
            ("IMG", 1, 1, 1),
            ("IMG", 1, 1, 2),
            ("IMG", 2, 1, 1),
            ("ERR", 2, 2, 1),
        )
    )
    (tmp_path / "MeasurementData.mlf").write_text(f"<MeasurementData>{records}</MeasurementData>")
    planes = find_importer(tmp_path).scan(tmp_path).planes
    assert [(*plane[:3], plane.time, plane.path is None) for plane in planes] == [
        ("A01", 1, "1", 0, False),
        ("A01", 1, "1.1", 0, False),
        ("A02", 1, "1", 0, False),
        ("A02", 2, "1", 0, True),
    ]


def test_nd2_records_corrupt_file_as_missing(shared, tmp_path):
    nd2 = pytest.importorskip("nd2")
    with pytest.raises(InputError, match="does not identify one well"):
        import_plate(shared / "vendor/nd2", tmp_path / "p.zarr")
    shutil.copyfile(shared / "vendor/nd2/cluster.nd2", tmp_path / "WellB03_Seq0000.nd2")
    (tmp_path / "plate 2 C4.nd2").write_bytes(b"cut")
    summary = import_plate(tmp_path, tmp_path / "p.zarr")
    plate = open_plate(summary.path)
    assert (list(plate.wells), plate.channels[0], plate.bit_depth) == (["B03", "C04"], "5-FAM/pH 9.0", 12)
    np.testing.assert_array_equal(
        read_stored_array(plate.sites[0]), nd2.imread(shared / "vendor/nd2/cluster.nd2").swapaxes(1, 2)
    )
    with nd2.ND2File(shared / "vendor/nd2/cluster.nd2") as file:
        assert plate.pixel_size == file.voxel_size().x
        seconds = (
            np.array([file.frame_metadata(page).channels[0].time.relativeTimeMs for page in (0, 10, 20)])
            / 1000
        )
    np.testing.assert_allclose(plate.sites[0].frame_times, seconds - seconds[0], atol=0.01)
    assert "C4.nd2" in summary.failures[0]
    assert plate.sites[1].read().missing == plate.channels


def test_load_data_selects_plate_and_resolves_moved_directory(tmp_path):
    rows = [f"{plate},a1,2.0,{plate}.tif,D:\\screen\\{plate},illum.npy" for plate in ("007", "008")]
    header = "Metadata_Plate,Metadata_Well,Metadata_Site,FileName_DNA,PathName_DNA,FileName_IllumDNA"
    (tmp_path / "load_data.csv").write_text("\n".join([header, *rows]))
    write_tiff(tmp_path / "008/008.tif")
    with pytest.raises(SettingError, match="several plates: 007, 008"):
        import_plate(tmp_path, tmp_path / "p.zarr")
    (site,) = open_plate(import_plate(tmp_path, tmp_path / "p.zarr", plate_id="008").path).sites
    assert (site.well, site.number) == ("A01", 2)
    np.testing.assert_equal(site.read().images, {"DNA": generate_pixels("008.tif")})


def test_reimports_after_load_data_table_changes(tmp_path):
    write_tiff(tmp_path / "other.tif")
    for name in ("wrong.tif", "right.tif"):
        write_tiff(tmp_path / name)
        (tmp_path / "load_data.csv").write_text(f"Well,FileName_DNA\nA1,{name}\nA2,other.tif")
        site, _ = open_plate(import_plate(tmp_path, tmp_path / "p.zarr").path).sites
        np.testing.assert_equal(site.read().images, {"DNA": generate_pixels(name)})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("load_data.csv", "Well,Site,FileName_DNA\nA1,two,a.tif", "row 2, has 'two' as its Site"),
        ("load_data.csv", "Well,Site\nA1,1", "no FileName_"),
        (
            "load_data.csv",
            "Well,FileName_DNA,PathName_DNA\nA1,a.tif,/x/p1\nA2,a.tif,/x/p2",
            "could be either",
        ),
        ("Index.xml", "<EvaluationInputData><Images>", "cannot be read"),
        ("MeasurementData.mlf", '<a><MeasurementRecord Type="IMG"/></a>', "has no field 'Row'"),
    ],
)
def test_errors_name_the_invalid_index_file(tmp_path, name, text, message):
    write_tiff(tmp_path / "a.tif")
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        import_plate(tmp_path, tmp_path / "p.zarr")


@pytest.mark.parametrize("directory", ["vendor", "vendor/imagexpress", "vendor/yokogawa", "bbbc013/images"])
def test_unsupported_directories_have_no_importer(shared, directory):
    assert find_importer(shared / directory) is None


def test_documented_example_importer_imports_a_plate(tmp_path, install_plugin):
    page = (Path(__file__).parents[3] / "docs/importing.md").read_text(encoding="utf-8")
    install_plugin("acme", re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    write_tiff(tmp_path / "source/b3-DNA.tif")
    (tmp_path / "source/acme.ini").touch()
    plate = open_plate(import_plate(tmp_path / "source", tmp_path / "p.zarr").path)
    assert (list(plate.wells), plate.channels, plate.bit_depth) == (["B03"], ("DNA",), 12)
