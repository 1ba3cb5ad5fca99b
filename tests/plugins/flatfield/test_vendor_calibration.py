import json
import re
import shutil

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import platewise
from platewise import Frame, Layout
from platewise.plates import find_importer, import_plate, inspect, open_plate
from platewise_plugins._shared.calibration import decode_shading, encode_shading
from platewise_plugins.flatfield import FlatField
from platewise_plugins.flatfield.registration import warp_image
from platewise_plugins.importers.harmony_calibration import parse_profile

SIZE, DARK_LEVEL = 192, 100
AFFINE = [1.004, -0.002, 1.1, 0.002, 1.002, -1.6]
PROFILE = (
    "{Background: {Character: NonFlat, Mean: 400, Profile: {Coefficients: [[1], [0.2, -0.1], [0, 0.4, -1]], "
    "Dims: [65, 33], Origin: [32, 16], Scale: [0.015625, 0.03125], Type: Polynomial}}, Channel: 1, "
    'ChannelName: "405ex, 570-em)", Version: Acapella:2013}'
)


def build_gain(size=SIZE, falloff=0.4):
    y, x = np.meshgrid(*2 * [np.linspace(-1, 1, size)], indexing="ij")
    gain = 1 - falloff * ((x - 0.3) ** 2 + y**2) / 2.69
    return gain / gain.mean()


def simulate_site(seed, *, falloff=0.4, direction=1):
    """Return the true stain, and raw images of two channels. The second is displaced by `AFFINE`."""
    rng = np.random.default_rng(seed)
    stain = 2000 * ndimage.gaussian_filter(
        ndimage.maximum_filter(rng.random((SIZE, SIZE)) < 0.002, 7) * 1.0, 1
    )
    matrix = np.linalg.matrix_power(np.reshape([*AFFINE, 0, 0, 1], (3, 3)), -direction)
    displaced = ndimage.affine_transform(stain.T, matrix, mode="nearest").T
    images = [(s + 60) * build_gain(falloff=falloff) + DARK_LEVEL for s in (stain, displaced)]
    return stain + 60 + DARK_LEVEL, [rng.normal(image, 3) for image in images]


def correct_sites(sites, calibration, **settings):
    """Return the fit's summary, and the RMS error of each corrected channel in camera counts."""
    layout, step = Layout(("DNA", "GFP"), calibration=calibration), FlatField(**settings)
    frames = [
        Frame(
            layout, {n: np.float32(image / 65535) for n, image in zip(layout.channels, images, strict=True)}
        )
        for _, images in sites
    ]
    fit = step.fit([step.survey(frame) for frame in frames], layout)
    images = {**frames[0].images, **step.correct(frames[0], fit)}
    return fit.summary, [np.std((image * 65535 - sites[0][0])[4:-4, 4:-4]) for image in images.values()]


def build_calibration(falloff=0.4):
    shading = encode_shading(build_gain(33, falloff), np.full((33, 33), DARK_LEVEL))
    calibration = {"shape": [SIZE, SIZE], "shading": shading}
    return {"DNA": calibration, "GFP": calibration | {"affine": AFFINE}}


@pytest.mark.parametrize("direction", [-1, 1])
def test_corrects_shading_and_registers_in_the_direction_that_the_images_show(direction):
    sites = [simulate_site(seed, direction=direction) for seed in range(3)]
    summary, errors = correct_sites(sites, build_calibration())
    assert "shading applied to DNA, GFP; registration applied to GFP" in summary
    assert max(errors) < 8  # the noise is 3, and the second channel is interpolated twice
    summary, errors = correct_sites(sites, build_calibration(), vendor=False)
    assert "Microscope" not in summary
    assert min(errors) > 30


def test_corrected_images_are_not_corrected_again():
    sites = [simulate_site(seed, falloff=0, direction=0) for seed in range(3)]
    summary, errors = correct_sites(sites, build_calibration())
    assert "shading not applied to DNA, GFP" in summary
    assert "better aligned without it" in summary
    assert max(errors) < 3.1
    dark_subtracted = [(stain, [image - DARK_LEVEL - 55 for image in images]) for stain, images in sites]
    assert "shading not applied" in correct_sites(dark_subtracted, build_calibration())[0]


def test_unrelated_channels_are_not_registered():
    sites = [(0, [simulate_site(seed)[1][0], simulate_site(seed + 9)[1][1]]) for seed in range(4)]
    assert "cannot confirm" in correct_sites(sites, build_calibration())[0]


def test_estimate_keeps_an_accurate_calibration_and_improves_an_outdated_one():
    sites = [simulate_site(seed) for seed in range(16)]
    assert max(correct_sites(sites, build_calibration())[1]) < 8
    outdated = build_calibration(falloff=0.15)
    assert correct_sites(sites, outdated)[1][0] < correct_sites(sites, outdated, min_sites=17)[1][0] / 2


def test_warp_agrees_with_scipy():
    image = ndimage.gaussian_filter(np.random.default_rng(0).random((40, 60), np.float32), 2)
    matrix = np.reshape(AFFINE, (2, 3))
    expected = ndimage.affine_transform(image.T, matrix, mode="nearest").T
    np.testing.assert_allclose(warp_image(image, matrix)[4:-4, 4:-4], expected[4:-4, 4:-4], atol=1e-3)


def test_harmony_polynomial_has_x_along_columns():
    calibration = parse_profile(PROFILE)
    gain, background = decode_shading(calibration["shading"])
    assert (calibration["shape"], np.ptp(gain)) == ([33, 65], 0)
    # The center, the middle of the right edge, and the bottom right corner.
    np.testing.assert_allclose(background[[16, 16, 32], [16, 32, 32]], [400, 440, 360])


def test_damaged_harmony_profiles_raise_only_value_errors():
    rng = np.random.default_rng(0)
    for _ in range(200):
        start = rng.integers(len(PROFILE))
        insertion = rng.choice(["", "{", "]", ": ", "-", "NaN", "e999", "*a", "&a ", "!!x ", "9" * 30, ","])
        try:
            calibration = parse_profile(PROFILE[:start] + insertion + PROFILE[start + rng.integers(6) :])
        except ValueError:
            continue
        assert not calibration or np.isfinite(decode_shading(calibration["shading"])).all()


def test_harmony_7_channels_without_a_profile_have_no_calibration(shared):
    source = shared / "vendor/harmony-index-only/Version7"
    calibration = find_importer(source).read_calibration(source, list("1234567"))
    assert [number for number, entry in enumerate(calibration, 1) if entry] == [1, 3, 6]


def test_harmony_profile_flattens_real_images_once(shared, tmp_path):
    plate = open_plate(import_plate(shared / "vendor/operetta", tmp_path / "plate.zarr").path)
    (name,) = plate.channels
    layout, step = Layout(plate.channels, calibration=plate.calibration), FlatField()
    frames = [Frame(layout, {name: np.float32(site.read().images[name] / 65535)}) for site in plate.sites]
    fit = step.fit([step.survey(frame) for frame in frames], layout)
    corrected = [Frame(layout, step.correct(frame, fit)) for frame in frames]
    for pair in zip(frames, corrected, strict=True):
        before, after = (np.quantile(f.images[name].reshape(8, 135, 8, 135), 0.02, (1, 3)) for f in pair)
        assert after.std() < 0.6 * before.std()
    assert not step.fit([step.survey(frame) for frame in corrected], layout).arrays


def test_harmony_profile_is_read_from_its_own_file_unless_the_export_is_corrected(tmp_path):
    for name in ("Images", "FFC_Profile"):
        (tmp_path / name).mkdir()
    (tmp_path / "FFC_Profile/FFC_Profile_Measurement 1.xml").write_text(
        f'<Map><Entry ChannelID="1"><FlatfieldProfile>{PROFILE}</FlatfieldProfile></Entry></Map>'
    )
    entry = '<Entry ChannelID="1"><ChannelType>{}</ChannelType></Entry>'
    for entries, url, has_calibration in (
        (entry.format("Fluorescence"), "r01c01.tiff", True),
        (entry.format("Fluorescence"), "flex_r01c01.tiff", False),
        (entry.format("Brightfield"), "r01c01.tiff", False),
        ("", "r01c01.tiff", False),
    ):
        (tmp_path / "Images/Index.xml").write_text(
            f"<EvaluationInputData>{entries}<Image><URL>{url}</URL></Image></EvaluationInputData>"
        )
        assert bool(find_importer(tmp_path).read_calibration(tmp_path, ["1"])[0]) == has_calibration


def test_yokogawa_transform_is_selected_by_objective_and_filter(shared):
    source = shared / "vendor/yokogawa/CV8000-Minimal-DataSet-2C-3W-4S-FP2-stack"
    first, second, repeated = find_importer(source).read_calibration(source, ["1", "2", "1.1"])
    assert first["affine"][::2] == [1.00025864826325, -0.342066811732957, 1.00019041096173]
    assert ("shading" in first, second, repeated) == (False, {}, first)  # its shading images are blank


@pytest.fixture
def yokogawa_source(tmp_path):
    source, records, cameras, channels = tmp_path / "source", "", "", ""
    source.mkdir()
    sites = [simulate_site(seed)[1] for seed in range(2)]
    for channel, name in enumerate(("DNA", "GFP"), 1):
        for column, images in enumerate(sites, 1):
            tifffile.imwrite(source / f"{column}{name}.tif", np.uint16(images[channel - 1]))
            records += (
                f'<MeasurementRecord Type="IMG" Row="1" Column="{column}" FieldIndex="1" Ch="{channel}" '
                f'TimePoint="1">{column}{name}.tif</MeasurementRecord>'
            )
        cameras += (
            f'<MeasurementChannel Ch="{channel}" HorizontalPixelDimension="0.65" InputBitDepth="16" '
            f'CameraNumber="3" HorizontalPixels="{SIZE}" VerticalPixels="{SIZE}" '
            'ShadingCorrectionSource="SC.tif"/>'
        )
        channels += (
            f'<Channel Ch="{channel}" Target="{name}" MethodID="1" ObjectiveID="2" FilterID="{channel}"/>'
        )
    tifffile.imwrite(source / "SC.tif", np.uint16(5000 * build_gain() + DARK_LEVEL))
    tifffile.imwrite(source / "DC_DCAM#1_CAM3.tif", np.full((SIZE, SIZE), DARK_LEVEL, np.uint16))
    coefficients = " ".join(f'{key}="{value}"' for key, value in zip("ABCDEF", AFFINE, strict=True))
    transform = f'<AffineParameter MethodID="1" ObjectiveID="2" FilterID="2" Use="true" {coefficients}/>'
    for filename, content in {
        "MeasurementData.mlf": records,
        "MeasurementDetail.mrf": cameras,
        "settings.mes": channels,
        "geometry_parameter.xml": transform,
    }.items():
        (source / filename).write_text(f"<root>{content}</root>")
    return source


def test_run_records_the_calibration_and_import_keeps_the_pixels(yokogawa_source, tmp_path):
    summary = import_plate(yokogawa_source, tmp_path / "plate.zarr", channels=["DAPI", "Actin"])
    plate = open_plate(summary.path)
    np.testing.assert_array_equal(
        plate.sites[0].read().images["Actin"], tifffile.imread(yokogawa_source / "1GFP.tif")
    )
    np.testing.assert_allclose(
        decode_shading(plate.calibration["DAPI"]["shading"])[0], build_gain(33), atol=0.01
    )
    assert inspect(yokogawa_source)["calibration"] == {"DNA": "shading", "GFP": "shading and registration"}
    shutil.rmtree(yokogawa_source)
    assert inspect(summary.path)["calibration"] == {"DAPI": "shading", "Actin": "shading and registration"}
    platewise.run(summary.path, out=tmp_path / "out", workers=1, settings={"featurizers": ["shape"]})
    fits = json.loads((tmp_path / "out/plate/run.json").read_text())["fits"]
    assert "shading applied to Actin, DAPI; registration applied to Actin" in fits["corrector.flatfield"]


def test_plate_that_was_imported_without_calibration_stays_so_until_overwritten(yokogawa_source, tmp_path):
    marker, path = yokogawa_source / "OTF_geometry_parameter.xml", tmp_path / "plate.zarr"
    marker.touch()
    import_plate(yokogawa_source, path)
    marker.unlink()
    assert (import_plate(yokogawa_source, path).written, open_plate(path).calibration) == (0, {})
    for overwrite in (True, False):
        import_plate(yokogawa_source, path, overwrite=overwrite)
        assert list(open_plate(path).calibration) == ["DNA", "GFP"]


def test_damaged_yokogawa_calibration_does_not_stop_an_import(yokogawa_source, caplog):
    importer, rng = find_importer(yokogawa_source), np.random.default_rng(0)
    for name in ("geometry_parameter.xml", "MeasurementDetail.mrf", "settings.mes"):
        original = (yokogawa_source / name).read_text()
        values = list(re.finditer(r'"[^"]*"', original))
        for index in rng.integers(len(values), size=20):
            value = rng.choice(['""', '"nan"', '"0"', '"-1e400"', '"9999"', '"<', '"settings.mes"'])
            start, end = values[index].span()
            (yokogawa_source / name).write_text(original[:start] + value + original[end:])
            json.dumps(importer.read_calibration(yokogawa_source, ["1", "2"]), allow_nan=False)
        (yokogawa_source / name).write_text(original)
    assert "not used" in caplog.text
