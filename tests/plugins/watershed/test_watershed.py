import numpy as np
import pytest
import tifffile
from scipy import ndimage

import platewise
from platewise import Frame, Layout, SettingError
from platewise.testing import Phenotype, simulate_field
from platewise_plugins._shared.segmentation.matching import compute_f1_scores
from platewise_plugins.watershed import Bodies, Watershed

Y, X = np.mgrid[-110:110, -110:110]
LAYOUT = Layout(("DNA",), "DNA")


def draw_disk(y, x, radius, stretch=1):
    return np.hypot(Y - y, (X - x) / stretch) < radius


def simulate_image(intensity):
    rng = np.random.default_rng(0)
    texture = np.exp(0.6 * ndimage.gaussian_filter(rng.normal(size=intensity.shape), 1.5))
    return rng.poisson(200 + ndimage.gaussian_filter(3000 * intensity * texture, 1)).astype(np.uint16)


def build_frame(image):
    return Frame(LAYOUT, {"DNA": (image / 65535).astype(np.float32)})


def fit_step(step, *images):
    return step.fit([step.survey(build_frame(image)) for image in images], LAYOUT)


@pytest.fixture(scope="module")
def plate_fit():
    """The fit of a plate with nuclei 20 pixels across."""
    return fit_step(
        Watershed(), simulate_image(sum(draw_disk(y, x, 10) for y in (-60, 0, 60) for x in (-60, 0, 60)))
    )


@pytest.fixture(scope="module")
def bbbc039_test_fields(shared):
    return [
        (tifffile.imread(path), tifffile.imread(shared / "bbbc039/labels" / path.name))
        for path in sorted(shared.glob("bbbc039/images/*.tif"))[2::3]
    ]


def test_f1_pools_fields_and_ignores_ids():
    truth = np.array([[1, 1, 1, 1, 0, 2, 2]])
    result = np.array([[70000, 70000, 70000, 0, 0, 0, 3]])  # IoU 0.75 and 0.5
    assert compute_f1_scores([(truth, result)], [0.5, 0.7, 0.8]).tolist() == [0.5, 0.5, 0]
    assert compute_f1_scores([(truth, result), (truth, truth), (truth, 0 * truth)], [0.5]).tolist() == [0.6]


def test_nuclei_match_bbbc039_ground_truth(bbbc039_test_fields):
    scores = compute_f1_scores(
        (truth, platewise.segment({"DNA": image})["Nuclei"]) for image, truth in bbbc039_test_fields
    )
    assert scores[0] >= 0.93
    assert scores.mean() >= 0.83


@pytest.mark.parametrize("zoom", [0.5, 3])
def test_nuclei_match_rescaled_bbbc039_ground_truth(bbbc039_test_fields, zoom):
    pairs = []
    for image, truth in bbbc039_test_fields[:3]:
        image, truth = (
            ndimage.zoom(array, zoom, order=order, grid_mode=True, mode="nearest")
            for array, order in ((image, 1), (truth, 0))
        )
        pairs.append((truth, platewise.segment({"DNA": image})["Nuclei"]))
    assert compute_f1_scores(pairs)[0] >= 0.9


def test_cells_agree_with_cellprofiler(cpjump1_field):
    images, expected = cpjump1_field("D14")
    actual = platewise.segment(images)
    for name, min_f1 in (("Nuclei", 0.85), ("Cells", 0.8)):
        border = actual["Cells"].copy()
        border[1:-1, 1:-1] = 0
        assert (
            compute_f1_scores([(expected[name], actual[name] * ~np.isin(actual[name], border))])[0] >= min_f1
        )


@pytest.mark.parametrize("diameter", [8, 16, 50])
def test_compartments_match_ground_truth_and_share_ids(diameter):
    field = simulate_field(size=10 * diameter, diameter=diameter, vignette=0.4)
    result = platewise.segment(field.images)
    assert list(result) == ["Nuclei", "Cells", "Cytoplasm"]
    for name, labels in result.items():
        assert compute_f1_scores([(field.labels[name], labels)])[0] > 0.9
        assert set(np.unique(labels)) == set(range(result["Nuclei"].max() + 1))
        np.testing.assert_array_equal(labels[labels > 0], result["Cells"][labels > 0])


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: (image >> 8).astype(np.uint8),
        lambda image: image >> 4,
        lambda image: image.astype(">u2"),
        lambda image: image / 65535,
        lambda image: image.astype(np.float32),
        lambda image: image + 20000,
        np.asfortranarray,
    ],
    ids=["8 bits", "12 bits", "big-endian", "0 to 1", "float counts", "offset", "column-major"],
)
def test_labels_are_independent_of_dtype_offset_and_memory_order(convert):
    image = simulate_field(size=160).images["DNA"]
    expected, actual = (platewise.segment({"DNA": array})["Nuclei"] for array in (image, convert(image)))
    assert expected.max() > 10
    assert compute_f1_scores([(expected, actual)], [0.85]) == 1


EMPTY_IMAGES = {
    "zeros": lambda rng: np.zeros(Y.shape),
    "constant": lambda rng: np.full(Y.shape, 500),
    "normal": lambda rng: rng.normal(500, 20, Y.shape),
    "few photons": lambda rng: rng.poisson(0.3, Y.shape),
    "uniform": lambda rng: rng.integers(0, 65535, Y.shape),
    "vignette": lambda rng: rng.poisson(3000 - 0.07 * (X * X + Y * Y)),
    "hot pixels": lambda rng: rng.poisson(100, Y.shape) + 9000 * (rng.random(Y.shape) < 0.001),
    "denoised": lambda rng: ndimage.gaussian_filter(rng.normal(1000, 200, Y.shape), 1.5),
    "stripes": lambda rng: rng.normal(500, 10, Y.shape) + rng.normal(0, 10, (len(Y), 1)),
    "tiny": lambda rng: rng.normal(500, 20, (5, 7)),
    "one pixel": lambda rng: np.ones((1, 1)),
}


@pytest.mark.parametrize("step", [Watershed(), Bodies()], ids=lambda step: step.name)
@pytest.mark.parametrize("kind", EMPTY_IMAGES)
def test_empty_field_has_no_objects(kind, step, plate_fit):
    image = EMPTY_IMAGES[kind](np.random.default_rng(0)).round()
    single_site_fit = fit_step(step, image)
    assert not single_site_fit.conclusive
    for fit in (single_site_fit, plate_fit):
        result = step.segment(build_frame(image), fit)
        assert tuple(result) == step.compartments(LAYOUT)
        assert all(labels.shape == image.shape and not labels.any() for labels in result.values())


def test_smoothed_noise_with_dust_is_not_segmented_as_nuclei():
    rng = np.random.default_rng(0)
    image = rng.normal(150, 4, (150, 150)) + ndimage.gaussian_filter(
        120.0 * (rng.random((150, 150)) < 0.002), 0.8
    )
    assert platewise.segment({"DNA": ndimage.zoom(image, 3, order=1).astype(np.uint16)})["Nuclei"].max() < 60


def test_real_background_has_no_objects(cpjump1_field):
    image = cpjump1_field("A21")[0]["DNA"][120:330, 800:1060]
    assert not platewise.segment({"DNA": image})["Nuclei"].any()


@pytest.mark.parametrize("radius", [3, 15, 70])
def test_segments_single_nucleus_of_any_size(radius):
    truth = draw_disk(0, 0, radius) * 1
    assert (
        compute_f1_scores([(truth, platewise.segment({"DNA": simulate_image(truth)})["Nuclei"])], [0.85]) == 1
    )


SHAPES = {
    "giant": (draw_disk(0, 0, 50), 1),
    "long": (draw_disk(0, 0, 8, 4), 1),
    "kidney": (draw_disk(0, 0, 20, 1.3) & ~draw_disk(18, 0, 13), 1),
    "horseshoe": (draw_disk(0, 0, 22) & ~draw_disk(0, 0, 8) & ~((Y > 0) & (abs(X) < 5)), 1),
    "two lobes": (draw_disk(0, -15, 24) | draw_disk(0, 15, 24), 1),
    "three lobes": (np.hypot(Y, X) < 20 * (1 + 0.3 * np.cos(3 * np.arctan2(Y, X))), 1),
    "dark nucleoli": (draw_disk(0, 0, 14, 1.3) * (1 - 0.8 * (draw_disk(-5, 0, 4) | draw_disk(5, 0, 4))), 1),
    "pair": (draw_disk(0, -9, 10) | draw_disk(0, 9, 10), 2),
    "bright beside dim": (4 * draw_disk(0, -10, 10) + draw_disk(0, 10, 10), 2),
    "three": (draw_disk(-6, -10, 10) | draw_disk(-6, 10, 10) | draw_disk(11.3, 0, 10), 3),
    "sheet": (
        sum(draw_disk(16.5 * i, 19 * j + 9.5 * (i % 2), 9.7) for i in range(5) for j in range(5)) > 0,
        25,
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_splits_touching_nuclei_but_not_irregular_ones(name, plate_fit):
    intensity, expected_count = SHAPES[name]
    nuclei = Watershed().segment(build_frame(simulate_image(intensity)), plate_fit)["Nuclei"]
    assert nuclei.max() == expected_count
    assert np.mean(nuclei[intensity > 0] > 0) > 0.85


def test_diameter_is_estimated_unless_set():
    image = simulate_image(draw_disk(-50, 0, 15) | draw_disk(50, 0, 15))
    assert fit_step(Watershed(), image, 0 * image).arrays["diameter"] == pytest.approx(30, rel=0.07)
    assert fit_step(Watershed(diameter=40), image).summary == "Nuclei are 40 pixels across, as set."


def test_cells_are_bands_if_many_are_unstained():
    field = simulate_field(size=480)
    reporter = np.where(field.labels["Cells"] % 3 == 1, 700, field.images["RNA"])

    def measure_max_cell_distance(image, **settings):
        result = platewise.segment(
            {"DNA": field.images["DNA"], "GFP": image}, settings={"watershed": settings}
        )
        return ndimage.distance_transform_edt(result["Nuclei"] == 0)[result["Cells"] > 0].max()

    assert measure_max_cell_distance(reporter) < 5
    assert measure_max_cell_distance(field.images["RNA"], cells="band") < 5
    assert measure_max_cell_distance(reporter, cells="stain") > 12
    assert measure_max_cell_distance(field.images["RNA"]) > 12


@pytest.mark.parametrize("diameter", [8, 32])
def test_bodies_segments_cells_without_nuclear_stain(diameter):
    field = simulate_field(size=16 * diameter, diameter=diameter, cells=15, phenotype=Phenotype(elongation=2))
    result = platewise.segment({"GFP": field.images["RNA"]}, segmenter="bodies")
    assert list(result) == ["Cells"]
    assert compute_f1_scores([(field.labels["Cells"], result["Cells"])], [0.7]) > 0.85


def test_bodies_includes_protrusions_and_dark_nucleus():
    cell = draw_disk(0, 0, 22) | ((abs(Y) < 3) & (abs(X) < 60)) | draw_disk(0, 60, 6)
    result = platewise.segment({"GFP": simulate_image(cell & ~draw_disk(0, 0, 8))}, segmenter="bodies")[
        "Cells"
    ]
    assert compute_f1_scores([(cell * 1, result)], [0.8]) == 1


def test_channel_errors_name_the_setting_to_use():
    images = dict.fromkeys(["GFP", "RFP"], np.ones((8, 8), np.uint8))
    with pytest.raises(SettingError, match=r"channels.nuclear=NAME.*segmenter=bodies"):
        platewise.segment(images)
    with pytest.raises(SettingError, match=r"GFP, RFP with --set bodies.channel=NAME"):
        platewise.segment(images, segmenter="bodies")
    with pytest.raises(SettingError, match="Unknown channel 'YFP'"):
        platewise.segment(images, segmenter="bodies", settings={"bodies.channel": "YFP"})
