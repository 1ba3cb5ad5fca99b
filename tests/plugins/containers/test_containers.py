import shutil
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tifffile

import platewise
from platewise import InputError, PlatewiseError, SettingError
from platewise.engine.sources import find_sources
from platewise.plates import find_importer, format_well, import_plate, inspect, open_plate
from platewise.testing import check_steps

IMPORTERS = {".nd2": "nd2", ".czi": "czi", ".lif": "lif", ".tif": "micro-manager-stack"}
NAME_FORMATS = {
    ".nd2": ["{row}{column}_{site:04}", "{row}{column:02}#{site}"],
    ".czi": ["{row}{column}"],
    ".lif": ["TileScan 1/{row}/{column}/R{site}", "Scan/{row}{column}/R{site}"],
    ".tif": ["{row}{column}-Site_{site}"],
}
OPTIONS = {
    ".lif": [{"order": "TCZ"}, {"order": "TZC", "is_confocal": True}, {"order": "ZTC"}],
    ".tif": [{"version": 1.4}, {"version": 2}],
}

for module in ("nd2", "czifile", "liffile"):
    pytest.importorskip(module)
parametrize_formats = pytest.mark.parametrize("suffix", IMPORTERS)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def import_source(source, **options):
    return open_plate(import_plate(source, source.parent / "plate.zarr", workers=2, **options).path)


def read_sites(plate):
    """Return the pixels of each site, with the axes time, z, channel, y and x."""
    return {
        (site.well, site.number): np.array(
            [[site.read_stack(name, time) for name in plate.channels] for time in range(site.times)]
        ).swapaxes(1, 2)
        for site in plate.sites
    }


def format_names(suffix, wells=(("B", 2), ("C", 3))):
    return [NAME_FORMATS[suffix][0].format(row=row, column=column, site=1) for row, column in wells]


@parametrize_formats
@pytest.mark.parametrize("seed", range(3))
def test_random_layouts_round_trip(write_container, source, suffix, seed):
    rng = np.random.default_rng(seed)
    wells = [(str(row), rng.integers(1, 25)) for row in rng.choice(list("ABCDEFGHIJKLMNO"), 2, replace=False)]
    positions = [(*well, site) for well in wells for site in range(1, rng.integers(2, 4))]
    name_format, options = rng.choice(NAME_FORMATS[suffix]), rng.choice(OPTIONS.get(suffix, [{}]))
    names = [name_format.format(row=row, column=column, site=site) for row, column, site in positions]
    channels = ("Hoechst 33342", "Cy5", "AF488")[: rng.integers(1, 4)]
    time_count, z_count = rng.integers(1, 4, 2).tolist()
    pixels = write_container(f"Screen_P1{suffix}", names, (time_count, z_count), channels, 0.325, **options)

    plate = import_source(source)
    keys = [(format_well(row, column), site) for row, column, site in positions]
    np.testing.assert_equal(read_sites(plate), dict(zip(keys, pixels, strict=True)))
    assert find_importer(source).scan(source).start_time == pytest.approx(1_700_000_000, abs=0.01)
    assert z_count == 1 or find_importer(source).scan(source).z_step == pytest.approx(2)
    before, after = inspect(source), inspect(plate.location)
    assert before["importer"] == IMPORTERS[suffix]
    for summary in (before, after):
        assert (summary["channels"], summary["bit_depth"]) == (list(channels), 12)
        assert (summary["pixel_size"], summary["z_planes"], summary["missing_images"]) == (0.325, z_count, 0)
        assert summary["frame_times"] == pytest.approx([60 * time for time in range(time_count)], abs=0.01)
        assert summary["wells"] == sorted({well for well, _ in keys})
    assert import_plate(source, plate.location).written == 0


@parametrize_formats
def test_satisfies_the_importer_contract(write_container, source, suffix):
    write_container(f"plate{suffix}", format_names(suffix))
    check_steps(
        platewise.load_recipe().step("importer", IMPORTERS[suffix]), inputs=[source, min(source.iterdir())]
    )


@parametrize_formats
def test_refuses_counters_in_file_and_position_names(write_container, source, suffix):
    write_container(f"Screen_P1{suffix}", ["P1", "P2"])
    with pytest.raises(InputError, match=r"Screen_P1.* does not identify one well.*'P1', 'P2'"):
        import_source(source)


@parametrize_formats
def test_positions_of_a_file_per_well_are_sites(write_container, source, suffix):
    first = write_container(f"WellB03{suffix}", ["P1", "P2"])
    second = write_container(f"WellP01{suffix}", ["P1"], channels=("GFP", "DAPI"))
    expected = {("B03", 1): first[0], ("B03", 2): first[1], ("P01", 1): second[0, :, :, ::-1]}
    np.testing.assert_equal(read_sites(import_source(source)), expected)


@parametrize_formats
def test_refuses_several_plates_in_a_directory(write_container, source, suffix):
    write_container(f"first{suffix}", format_names(suffix))
    pixels = write_container(f"second{suffix}", format_names(suffix, [("G", 2), ("H", 3)]))
    with pytest.raises(InputError, match=r"several plates, such as first.* and second"):
        import_source(source)
    np.testing.assert_equal(
        read_sites(import_source(max(source.iterdir()))), {("G02", 1): pixels[0], ("H03", 1): pixels[1]}
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"plate.nd2": {"names": ["B2", "C3", "blank"]}}, "well of position 3 .'blank'. is unknown"),
        ({"WellG05.nd2": {"names": ["B2", "C3"]}}, "has the well G05, but its positions are in B02"),
        ({"Plate1_WellA01.nd2": {}, "Plate2_WellA02.nd2": {}}, "several plates"),
        ({"WellA01.nd2": {}, "WellA02.nd2": {"pixel_size": 1.3}}, "WellA02.nd2 has a pixel size of 1.3"),
        ({"WellA01.czi": {"pixel_height": 1.3}}, "0.65 µm along x and 1.3 µm along y"),
        ({"WellA01.czi": {"shape": (1, 2), "axis": "H"}}, "has the dimension H"),
    ],
)
def test_refuses_inconsistent_metadata(write_container, source, files, message):
    for filename, options in files.items():
        write_container(filename, **{"names": [""], **options})
    with pytest.raises(InputError, match=message):
        import_source(source)


def test_nd2_plate_metadata_determines_wells(write_container, source):
    wells = [{"wellRowIndex": 15, "wellColIndex": 0}] * 2 + [{"wellRowIndex": 1, "wellColIndex": 9}]
    frame_wells = [{"seqIndex": index, "plateIndex": 0, "wellName": "", **w} for index, w in enumerate(wells)]
    pixels = write_container("Screen_P1.nd2", ["#1", "#2", "#3"], frame_wells=frame_wells)
    expected = dict(zip([("P01", 1), ("P01", 2), ("B10", 1)], pixels, strict=True))
    np.testing.assert_equal(read_sites(import_source(source)), expected)
    for change, message in (
        ({"wellName": "C4"}, "row 2, column 10 'C4'"),
        ({"plateIndex": 1}, "several plates"),
    ):
        write_container(
            "Screen_P1.nd2", ["#1", "#2", "#3"], frame_wells=[*frame_wells[:2], frame_wells[2] | change]
        )
        with pytest.raises(InputError, match=message):
            inspect(source)


def test_nd2_files_per_point_time_and_channel_are_merged(write_container, source):
    expected = np.zeros((2, 2, 1, 2, 4, 6))
    for sequence, (point, time, channel) in enumerate(np.ndindex(2, 2, 2)):
        name = ("DAPI", "GFP")[channel]
        filename = f"Time{time:05}_WellC02_PointC02_{point:04}_Channel{name}_Seq{sequence:04}.nd2"
        expected[point, time, 0, channel] = write_container(filename, [""], channels=[name]).squeeze()
    np.testing.assert_equal(
        read_sites(import_source(source)), {("C02", 1): expected[0], ("C02", 2): expected[1]}
    )


def test_shorter_z_stack_is_complete(write_container, source):
    write_container("WellB02.nd2", [""], (1, 3))
    write_container("WellB03.nd2", [""], (1, 1))
    assert inspect(source)["missing_images"] == 0


def test_nd2_frames_after_an_abort_are_missing(write_container, source):
    write_container("plate.nd2", ["B2", "C3"], frame_count=1)
    assert [site.read().missing for site in import_source(source).sites] == [(), ("DAPI", "GFP")]


@pytest.mark.parametrize("suffix", [".nd2", ".czi", ".lif"])
def test_damaged_file_of_a_well_is_missing_until_restored(write_container, source, suffix):
    for well in ("B02", "B03"):
        write_container(f"Well{well}{suffix}", ["P1"])
    path = source / f"WellB03{suffix}"
    path.write_bytes(path.read_bytes()[:-60])
    summary = import_plate(source, source.parent / "plate.zarr")
    assert (summary.missing, [path.name in failure for failure in summary.failures]) == (2, [True])
    pixels = write_container(path.name, ["P1"])
    np.testing.assert_array_equal(read_sites(import_source(source))["B03", 1], pixels[0])


def test_czi_written_by_libczi_has_a_site_for_each_tile(tmp_path):
    path = shutil.copy(Path(__file__).with_name("libczi_plate.czi"), tmp_path)
    plate = import_source(Path(path))
    expected = np.arange(24).reshape(4, 6) + 100 * np.arange(16).reshape(4, 1, 2, 2, 1, 1)
    keys = [("P01", 1), ("P01", 2), ("B04", 1), ("B04", 2)]
    np.testing.assert_equal(read_sites(plate), dict(zip(keys, expected, strict=True)))
    assert (plate.channels, plate.pixel_size) == (("DAPI", "EGFP"), 0.45)


def test_czi_file_per_scene_keeps_the_barcode(write_container, source):
    expected = {}
    for index, (well, site) in enumerate([("B02", 1), ("B02", 2), ("C05", 1)]):
        scene = f'<Scene Index="{index}" Name="P{site}"><ArrayName>{well}</ArrayName></Scene>'
        filename = f"Plate-Scene-{index + 1}-P{site}-{well}.czi"
        (expected[well, site],) = write_container(filename, [well], scenes=scene, barcode="000123")
    plate = import_source(source)
    np.testing.assert_equal(read_sites(plate), expected)
    assert plate.barcode == "000123"


def test_czi_drawn_region_is_not_a_well(write_container, source):
    shape = '<Shape Name=""><RowIndex>1</RowIndex><ColumnIndex>1</ColumnIndex></Shape>'
    write_container("slide.czi", [""], scenes=f'<Scene Index="0" Name="TR1">{shape}</Scene>')
    with pytest.raises(InputError, match="does not identify one well"):
        import_source(source)


def test_lif_tiles_are_sites(write_container, source):
    pixels = write_container("plate.lif", ["TileScan 1/P/1"] * 3, (2, 2), order="TMCZ")
    np.testing.assert_equal(read_sites(import_source(source)), {("P01", i + 1): pixels[i] for i in range(3)})


def test_lif_group_is_selected_and_other_images_are_skipped(write_container, source, caplog):
    names = ["Overview", "Scan 1/B/2/R1", "Scan 2/B/2/R1", "Scan 2/B/2/R1_Merged", "Scan 2/B/3/R1_ICC"]
    pixels = write_container("plate.lif", names)
    with pytest.raises(SettingError, match=r"'Scan 1', 'Scan 2'.*lif.group"):
        import_source(source)
    plate = import_source(source, recipe=platewise.load_recipe(settings={"lif.group": "Scan 2"}))
    np.testing.assert_equal(read_sites(plate), {("B02", 1): pixels[2], ("B03", 1): pixels[4]})
    assert "'Overview'" in caplog.text


def test_lif_header_is_parsed_once_for_all_sites(write_container, source, monkeypatch):
    import liffile

    write_container("plate.lif", [f"B/{column}" for column in range(1, 9)])
    paths, open_file = [], liffile.LifFile
    monkeypatch.setattr(liffile, "LifFile", lambda path: paths.append(path) or open_file(path))
    assert (len(import_source(source).sites), len(paths)) == (8, 1)


def test_micro_manager_pixels_equal_those_of_tifffile(write_container, source):
    write_container("plate.tif", ["A1-Site_0", "A1-Site_1", "B2-Site_0"], (2, 3))
    with tifffile.TiffFile(min(source.iterdir())) as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes) == ("mmstack", "TRZCYX")
        expected = tiff.series[0].asarray().swapaxes(0, 1)
    np.testing.assert_array_equal(list(read_sites(import_source(source)).values()), expected)


def test_micro_manager_absent_and_damaged_positions_are_missing(write_container, source):
    pixels = write_container("plate.tif", ["A1-Site_0", "A1-Site_1", "A1-Site_2"])
    (source / "plate_MMStack_A1-Site_0.ome.tif").write_bytes(b"II")
    (source / "plate_MMStack_A1-Site_1.ome.tif").unlink()
    summary = import_plate(source, source.parent / "plate.zarr")
    assert (summary.missing, ["Site_0" in failure for failure in summary.failures]) == (4, [True])
    site = open_plate(summary.path).sites[2]
    np.testing.assert_array_equal(site.read().images["GFP"], pixels[2, 0, 0, 1])


@pytest.mark.parametrize(("suffix", "module"), [(".nd2", "nd2"), (".czi", "czifile"), (".lif", "liffile")])
def test_detection_needs_no_reader_and_import_names_the_extra(source, monkeypatch, suffix, module):
    source.mkdir()
    (source / f"PLATE{suffix.upper()}").touch()
    monkeypatch.setitem(sys.modules, module, None)
    assert find_importer(source).name == IMPORTERS[suffix]
    with pytest.raises(SettingError, match=rf"\[{IMPORTERS[suffix]}\]"):
        import_source(source)


def test_run_accepts_each_file_as_a_plate(write_container, source, tmp_path):
    for name in ("first.czi", "second.czi"):
        write_container(name, ["B2", "C3"])
    sources = find_sources(sorted(source.iterdir()), tmp_path / "out", platewise.load_recipe())
    assert [Path(s.plate_location).name for s in sources] == ["first.czi.ome.zarr", "second.czi.ome.zarr"]


def test_stray_file_hides_no_plates(write_container, source):
    write_container("overview.czi", [""])
    write_container("2024/BR001/plate.lif", ["B/2"])
    assert (find_importer(source), find_importer(source / "2024/BR001").name) == (None, "lif")


@parametrize_formats
def test_damaged_files_give_only_platewise_errors(write_container, source, suffix):
    write_container(f"plate{suffix}", format_names(suffix)[:1], (2, 2))
    importer = find_importer(source)
    path, rng, outcomes = min(source.iterdir()), np.random.default_rng(0), Counter()
    original = np.fromfile(path, np.uint8)
    for iteration in range(40):
        content = original[: rng.integers(len(original)) if iteration % 5 == 0 else None].copy()
        indices = rng.choice(np.flatnonzero(original), rng.integers(1, 4))
        content[indices[indices < len(content)]] = rng.choice([0, 45, 48, 57, 65, 127, 255])
        content.tofile(path)
        try:
            with warnings.catch_warnings(action="ignore"):  # the readers warn about some damage
                importer.scan(source) if iteration % 3 else inspect(source)
            outcomes["read"] += 1
        except PlatewiseError as error:
            assert str(source) in str(error)
            outcomes["refused"] += 1
    assert len(outcomes) == 2
