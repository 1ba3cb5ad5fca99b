import numpy as np
import pytest
import tifffile

from platewise import Frame, Layout, Objects, SettingError
from platewise.testing import SimulatedField, simulate_field
from platewise.testing.field import CAMERA_OFFSET
from platewise_plugins.flatfield import FlatField

LAYOUT = Layout(("Brightfield", "DNA", "RNA"), "DNA", ("RNA",), ("Brightfield",))
RADIUS_SQUARED = np.add.outer(*2 * [np.linspace(-1, 1, 128) ** 2]) / 2


@pytest.fixture(scope="module")
def fields():
    """Fields cropped from larger ones, because simulated cells are denser along the border."""
    uncropped = (simulate_field(seed=seed, size=160, diameter=10) for seed in range(64))
    return [
        SimulatedField(*({name: array[16:-16, 16:-16] for name, array in part.items()} for part in field))
        for field in uncropped
    ]


def apply_vignette(field, vignette):
    gain = 1 - vignette * RADIUS_SQUARED
    images = {name: field.images.get(name, field.images["ER"]) for name in LAYOUT.channels}
    return build_frame({n: (v - float(CAMERA_OFFSET)) * gain + CAMERA_OFFSET for n, v in images.items()})


def build_frame(images, layout=LAYOUT):
    return Frame(layout, {name: (image / 65535).astype(np.float32) for name, image in images.items()})


def fit_flatfield(frames, **settings):
    step = FlatField(**settings)
    return step.fit([step.survey(frame) for frame in frames], frames[0].layout if frames else LAYOUT)


def compute_corner_ratio(images, fields):
    """Return the corner-to-center ratio of nuclear brightness, from a linear fit over the squared radius."""
    radii, levels = [], []
    for image, field in zip(images, fields, strict=True):
        nuclei = Objects(field.labels["Nuclei"])
        background = np.median(image[field.labels["Cells"] == 0])
        for values, source in ((radii, RADIUS_SQUARED), (levels, image - background)):
            values.extend(np.add.reduceat(nuclei.gather(source), nuclei.offsets[:-1]) / nuclei.area)
    slope, center = np.polyfit(radii, levels, 1)
    return 1 + slope / center


@pytest.mark.parametrize("channel", ["DNA", "RNA"])
def test_corrected_intensity_is_independent_of_position(fields, channel):
    frames = [apply_vignette(field, 0.4) for field in fields]
    fit = fit_flatfield(frames[:40])
    before = [frame.images[channel] for frame in frames[40:]]
    after = [FlatField().correct(frame, fit)[channel] for frame in frames[40:]]
    uniform_ratio = compute_corner_ratio([field.images[channel] for field in fields[40:]], fields[40:])
    assert compute_corner_ratio(before, fields[40:]) / uniform_ratio < 0.65
    assert compute_corner_ratio(after, fields[40:]) / uniform_ratio == pytest.approx(1, abs=0.06)
    assert np.mean(after) == pytest.approx(np.mean(before), rel=0.02)


def test_does_not_correct_uniform_illumination(fields):
    fit = fit_flatfield([apply_vignette(field, 0) for field in fields])
    assert FlatField().correct(apply_vignette(fields[0], 0), fit) == {}
    assert "no significant shading" in fit.summary


def test_cell_density_gradient_does_not_affect_the_gain(fields):
    frames = []
    for seed, field in enumerate(fields):
        nuclei = Objects(field.labels["Nuclei"])
        removed_ids = nuclei.ids[
            np.random.default_rng(seed).random(len(nuclei)) < nuclei.centroids[:, 1] / 160
        ]
        is_removed = np.isin(field.labels["Cells"], removed_ids)
        empty = simulate_field(seed=seed, cells=0).images
        frames.append(
            build_frame({n: np.where(is_removed, empty[n], field.images[n]) for n in LAYOUT.stains})
        )
    assert all(np.ptp(gain) < 0.1 for gain, _ in fit_flatfield(frames).arrays.values())


def test_skips_and_reports_site_count_below_minimum(fields):
    frames = [apply_vignette(field, 0.4) for field in fields[:11]]
    fit = fit_flatfield(frames)
    assert fit.summary == "Flat field: skipped, since 11 sites are fewer than min_sites=12."
    assert FlatField().correct(frames[0], fit) == {}
    assert "no site is usable" in fit_flatfield([]).summary


def test_duplicate_sites_give_no_shading(fields):
    assert fit_flatfield([apply_vignette(fields[0], 0)] * 30).arrays == {}


@pytest.mark.parametrize("level", [0, 700])
def test_does_not_correct_a_plate_without_signal(level):
    images = np.random.default_rng(0).poisson(level, (16, 2, 40, 50))
    assert (
        fit_flatfield([build_frame(dict(zip(LAYOUT.stains, pair, strict=True))) for pair in images]).arrays
        == {}
    )


def test_corrects_only_selected_stains_at_the_fitted_size(fields):
    frames = [apply_vignette(field, 0.4) for field in fields[:30]]
    other = build_frame({name: np.ones((64, 80)) for name in LAYOUT.channels})
    fit = fit_flatfield([*frames, other])
    assert list(FlatField().correct(frames[0], fit)) == ["DNA", "RNA"]
    assert FlatField().correct(other, fit) == {}
    assert "at 64x80 pixels, skipped" in fit.summary
    assert list(FlatField().correct(frames[0], fit_flatfield(frames, channels=("RNA",)))) == ["RNA"]
    with pytest.raises(SettingError, match="Unknown channel"):
        FlatField(channels=("GFP",)).verify(LAYOUT)


def test_reduces_real_shading_on_held_out_sites(shared):
    layout = Layout(("DNA",), "DNA")
    frames = [
        build_frame({"DNA": tifffile.imread(p)}, layout) for p in sorted(shared.glob("bbbc039/images/*.tif"))
    ]
    fit = fit_flatfield(frames[::2])

    def compute_tile_cv(images):
        tiles = (
            np.array(images)[:, ::4, ::4].reshape(-1, 5, 26, 6, 29).transpose(1, 3, 0, 2, 4).reshape(30, -1)
        )
        levels = [np.median(tile[tile > 2 * np.median(tile)]) for tile in tiles]
        return np.std(levels) / np.mean(levels)

    after = compute_tile_cv([FlatField().correct(frame, fit)["DNA"] for frame in frames[1::2]])
    assert after < 0.8 * compute_tile_cv([frame.images["DNA"] for frame in frames[1::2]])
