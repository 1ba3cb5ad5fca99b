"""Each naming convention round-trips random layouts, and survives damaged names."""

import itertools
import random
import re
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import tifffile

from platewise import InputError, PlatewiseError, load_recipe
from platewise.plates import find_importer, import_plate, inspect, open_plate
from platewise.plates.importing.plan import ImportPlan
from platewise.plates.importing.selection import select_importer
from platewise_plugins.importers.conventions import CONVENTIONS
from platewise_plugins.importers.file_names import FileNames

STAINS = ("DAPI", "GFP", "Texas Red")
GUID = "B35C6D5D-DBF9-4779-990D-5E7AFB14D600"
# Each template formats indices from 0: s (site), c (channel), z and t. S, C, Z and T count from 1.
TEMPLATES = [
    ("IN Cell", "{row} - {column:02}(fld {S} wv UV - {stain} z {Z:02}).tif"),
    ("IN Cell", "Plate1_{row} - {column}(fld {S:02} z {Z}- time {T} - {t}500 ms).tif"),
    ("EVOS", "scan_Plate_R_p{t:02}_z{z:02}_0_{well}f{s:02}d{c}.TIF"),
    ("CellInsight or ArrayScan", "AS_09125_050116030001_{well}f{s:02}d{c}.TIF"),
    ("Cytation", "{row}{column}_01_{C}_{S}Z{z}_{stain}_{T:03}.tif"),
    ("Cytation", "{row}{column}_-1_{C}_{S}_Stitched[{stain} 377,447]_{T:03}.tif"),
    ("Incucyte", "A172_{color}_{row}{column}_{S}_{t:02}d04h30m.tif"),
    ("Incucyte", "{color}/VID12_{row}{column}_{S}_2024y03m{T:02}d_10h00m.tif"),
    ("CellVoyager", "Assay_C01_{well}_T{T:04}F{S:03}L01A{C:02}Z{Z:02}C{C:02}.tif"),
    ("ImageXpress", "Exp_P01_{well}_s{S}_w{C}" + GUID + ".tif"),
    ("ImageXpress", "{well}_s{S}.TIF"),
    ("Opera", "{row_number:03}{column:03}{S:03}.flex"),
    ("Micro-Manager", "{row}{column}-Site_{s}/img_channel{c:03}_position007_time{t:09}_z{z:03}.tif"),
    ("Micro-Manager 1.4", "{row}{column}-Site_{s}/img_{t:09}_{stain}_{z:03}.tif"),
    ("Micro-Manager stacks", "run_1_MMStack_{row}{column}-Site_{s}.ome.tif"),
    ("NIS-Elements", "Time{t:05}_Well{well}_Point{well}_{s:04}_Channel{stain}_Seq{t}{s:03}.tiff"),
    ("NIS-Elements", "20260728_143951_318__Well{well}_ChannelDAPI,GFP,Texas Red_Seq0003xy{S}z{Z}c{C}.tif"),
    ("OME-TIFF", "screen_{well}_s{S}.ome.tif"),
]


@dataclass(frozen=True)
class Layout:
    """File names by well, site, time, channel and z index."""

    names: dict[tuple, str]

    @classmethod
    def generate(cls, template, rng):
        def count(pattern):
            return rng.randint(1, 3) if re.search(rf"{{({pattern})[:}}]", template) else 1

        positions = rng.sample(list(itertools.product(range(1, 17), range(1, 25))), 2)
        sites = sorted(rng.sample(range(12), rng.randint(1, 2)))
        axes = [range(count(pattern)) for pattern in ("t|T", "c|C|stain|color", "z|Z")]
        names = {}
        for (row_number, column), (rank, s), t, c, z in itertools.product(positions, enumerate(sites), *axes):
            row = chr(64 + row_number)
            values = {"s": s, "c": c, "z": z, "t": t}
            names[f"{row}{column:02}", rank, t, c, z] = template.format(
                **values, **{key.upper(): value + 1 for key, value in values.items()},
                row=row, row_number=row_number, column=column, well=f"{row}{column:02}",
                stain=STAINS[c], color=("Green", "Phase", "Red")[c],
            )  # fmt: skip
        return cls(names)

    def write(self, directory, content):
        for name in self.names.values():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        return directory


@pytest.fixture(scope="module")
def tiff_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiff") / "image.tif"
    tifffile.imwrite(path, np.arange(12, dtype=np.uint16).reshape(3, 4))
    return path.read_bytes()


@pytest.fixture
def write_names(tmp_path, tiff_bytes):
    return lambda *names: Layout(dict(enumerate(names))).write(tmp_path / "source", tiff_bytes)


def list_scanned_names(source):
    return sorted(plane.path.removeprefix(f"{source}/") for plane in FileNames().scan(source).planes)


def test_each_convention_has_a_template():
    assert {name for name, _ in TEMPLATES} == {convention.name for convention in CONVENTIONS}


@pytest.mark.parametrize(("convention", "template"), TEMPLATES)
def test_random_layouts_round_trip(tmp_path, tiff_bytes, convention, template):
    for seed in range(4):
        layout = Layout.generate(template, random.Random(f"{template}{seed}"))
        source = layout.write(tmp_path / str(seed), tiff_bytes)
        assert FileNames().recognises(source)
        scan = FileNames().scan(source)
        plan = ImportPlan.from_scan(scan, str(source), None)
        actual = {
            (well, rank, *index): plane.path.removeprefix(f"{source}/")
            for well, sites in itertools.groupby(plan.sites, lambda site: site.well)
            for rank, site in enumerate(sites)
            for index, plane in site.planes.items()
        }
        assert (scan.convention, actual, plan.count_missing_images()) == (convention, layout.names, 0)
        if "stain" in template or "DAPI" in template:
            assert all(name.endswith(stain) for name, stain in zip(plan.channels, STAINS, strict=False))


def test_damaged_names_give_only_clear_errors(tmp_path, tiff_bytes):
    rng, recipe = random.Random(0), load_recipe()
    for index, (_, template) in enumerate(TEMPLATES * 4):
        names = {}
        for key, name in list(Layout.generate(template, rng).names.items())[:5]:
            position = rng.randrange(len(name) - 4)
            text = rng.choice(["", "0", "99999999999", "_", " ", "(", "Z", "é", "٣", "²", "-"])
            names[key] = name[:position] + text + name[position + rng.randint(0, 1) :]
        source = Layout(names).write(tmp_path / str(index), tiff_bytes)
        try:
            select_and_plan(source, recipe)
        except PlatewiseError as error:
            assert str(source) in str(error)


def select_and_plan(source, recipe):
    return ImportPlan.from_scan(select_importer(source, None, recipe).scan(source), str(source), None)


@pytest.mark.parametrize(
    ("expected", "skipped"),
    [
        ("s_Plate_R_p00_0_B02f00d0.TIF", "s_Plate_D_p00_0_B02f00d0.TIF"),
        ("SCAN_1_B02f00d0.TIF", "SCAN_1_B02f00o1.TIF"),
        ("B2_01_1_1Z0_DAPI_001.tif", "B2_02_1_1_ZProj[DAPI 377,447]_001.tif"),
        ("VID1_B2_1_00d00h00m.png", "VID1_B2_1_00d00h00m.jpg"),
        ("B - 02(fld 1).tif", "overview.tif"),
    ],
)
def test_skips_processed_copies(write_names, expected, skipped):
    assert list_scanned_names(write_names(expected, skipped)) == [expected]


def test_refuses_many_unmatched_images(write_names):
    source = write_names("B - 02(fld 1).tif", *(f"B - 0{i}(fld 1) new.tif" for i in range(3, 7)))
    with pytest.raises(InputError, match=r"4 images .* not named as IN Cell"):
        FileNames().scan(source)


def test_stray_image_does_not_hide_plates(write_names):
    source = write_names("X_B02f00d0.TIF", "plate/X_B02f00d0.TIF")
    assert (find_importer(source), find_importer(source / "plate").name) == (None, "file-names")


def test_prefix_is_a_barcode_only_if_it_is_unique(write_names, tmp_path):
    assert inspect(write_names("scan_Plate_R_p00_0_B02f00d0.TIF"))["id"] == "source"
    with pytest.raises(PlatewiseError, match="several plates: other_Plate, scan_Plate"):
        inspect(write_names("other_Plate_R_p00_0_B03f00d0.TIF"))


def test_imports_incucyte_times(write_names, tmp_path):
    source = write_names(*(f"G_B2_1_{time}.tif" for time in ("01d02h00m", "00d04h30m", "00d00h00m")))
    (site,) = open_plate(import_plate(source, tmp_path / "p.zarr").path).sites
    assert list(site.frame_times) == [0, 4.5 * 3600, 26 * 3600]


def test_reads_in_cell_pixel_size(write_names):
    source = write_names("B - 02(fld 1 wv DAPI - DAPI).tif")
    (source / "a.xdce").write_text('<a><ObjectiveCalibration pixel_width="0.325" pixel_height="0.325"/></a>')
    summary = inspect(source)
    assert (summary["pixel_size"], summary["channels"], summary["convention"]) == (0.325, ["DAPI"], "IN Cell")


def test_imports_real_arrayscan_files(shared):
    summary = inspect(shared / "cellprofiler/examples/human-cells/images")
    assert (summary["id"], summary["wells"], len(summary["channels"])) == (
        "AS_09125_050116030001",
        ["D03"],
        3,
    )


def test_imports_real_imagexpress_stk_files(shared, tmp_path):
    source = tmp_path / "images"
    source.mkdir()
    files = [shutil.copy(path, source) for path in sorted(shared.glob("bbbc022/images/*_A13_*"))]
    plate = open_plate(import_plate(source, tmp_path / "p.zarr").path)
    assert (plate.id, plate.pixel_size, plate.bit_depth) == ("BR00021344", 0.645, 12)
    assert (plate.channels[0], plate.channels[3]) == ("DAPI", "TxRed")
    np.testing.assert_equal(list(plate.sites[0].read().images.values()), list(map(tifffile.imread, files)))


def test_imagexpress_site_is_not_a_well(write_names):
    source = write_names(*(f"TimePoint_1/Assay_B02_s{site}.TIF" for site in range(1, 13)))
    assert [plane[:2] for plane in sorted(find_importer(source).scan(source).planes)] == [
        ("B02", site) for site in range(1, 13)
    ]


def test_imagexpress_flags_z_steps_that_no_site_has(write_names):
    source = write_names(*(f"ZStep_{z}/P_A01_w1.TIF" for z in (1, 2)))
    (source / "P.HTD").write_text('"ZSteps", 4\n')
    assert (inspect(source)["z_planes"], inspect(source)["missing_images"]) == (4, 2)
