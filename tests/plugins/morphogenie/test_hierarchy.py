import numpy as np
import pytest
from scipy import ndimage, stats
from skimage.filters.rank import entropy
from skimage.measure import regionprops

import platewise
from platewise import Objects
from platewise_plugins.morphogenie.features import compute_bulk_features, compute_texture_features
from platewise_plugins.morphogenie.names import CATEGORIES, FEATURES

Y, X = np.indices((48, 48)) - 24
MASK = ((Y + X / 2) / 16) ** 2 + (X / 10) ** 2 < 1


def measure_features(image, labels=MASK, pixel_size=1.0, row=0):
    objects = Objects(labels.astype(int))
    values = objects.gather(image.astype(np.float32))
    actual = np.hstack(
        [compute_bulk_features(objects, pixel_size), compute_texture_features(objects, values, pixel_size)]
    )
    return dict(zip(FEATURES, actual[row], strict=True))


def test_features_match_reference_implementations():
    image = (
        (np.random.default_rng(0).random(MASK.shape) ** 2 * 0.5 + Y / 100 + 0.3) * MASK * 255
    ).round() / 255
    pixel_size, (region,) = 0.15, regionprops(MASK.astype(int))
    dy, dx = np.indices(MASK.shape) - np.array(region.centroid)[:, None, None]
    rho = np.hypot(dy, dx) / np.hypot(dy, dx)[MASK & ~ndimage.binary_erosion(MASK)].mean()

    def compute_shift(values):
        return pixel_size * np.hypot(*np.subtract(ndimage.center_of_mass(values * MASK), region.centroid))

    def summarize_map(values, dispersion, bias):
        object_values = values[MASK]
        moments = stats.skew(object_values, bias=bias), stats.kurtosis(object_values, fisher=False, bias=bias)
        return [
            object_values.mean(),
            dispersion(object_values, ddof=1),
            *moments,
            compute_shift(values),
            (object_values * rho[MASK]).mean() / pixel_size**2,
        ]

    intensity, (height, width), r = summarize_map(image, np.var, False), region.image.shape, rho * pixel_size
    local_std = ndimage.generic_filter(image, lambda window: window.std(ddof=1), 5)
    local_entropy = entropy((image * 255).round().astype(np.uint8), np.ones((9, 9)))
    second_moment = (image * r**2).sum() / (image.sum() - 1)
    expected = {
        "BulkA": MASK.sum() * pixel_size**2,
        "BulkV": 4 / 3 * np.pi * (height / 2) ** 2 * (width / 2) * pixel_size**3,
        "BulkAR": height / width,
        "BulkO": np.degrees(region.orientation),
        **dict(
            zip(
                FEATURES[7:13],
                [image.max(), *intensity[1:4], np.ptp(image[MASK]), image[MASK].min()],
                strict=True,
            )
        ),
        "GlobalCentDisp": intensity[4],
        **dict(
            zip(
                FEATURES[14:26],
                summarize_map(local_std, np.std, False) + summarize_map(local_entropy, np.var, True),
                strict=True,
            )
        ),
        "GlobalIntArr1": (image * r).sum() / image.sum(),
        "GlobalIntArr2": second_moment,
        "GlobalIntArr3": (image * r**3).sum() / (image.sum() - 1) / second_moment,
    }
    angles = np.linspace(-np.pi, np.pi, 3600, endpoint=False)
    rays = [
        32 + np.rint(np.outer(function(angles), np.arange(32))).astype(int) for function in (np.sin, np.cos)
    ]
    spectrum = np.abs(np.fft.fftshift(np.fft.fft2(image, (64, 64))))[*rays].sum(axis=1)
    expected["GlobalIntArr4"] = (spectrum * angles**2).sum() / (spectrum.sum() - 1)
    expected["GlobalIntArr5"] = (spectrum * angles**4).sum() / (spectrum * angles**2).sum()
    actual = measure_features(image, pixel_size=pixel_size)
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert actual["BulkE"] == pytest.approx(region.eccentricity, abs=0.005)
    assert [len(indices) for indices in CATEGORIES.values()] == [7, 12, 16]


def test_disk_is_circular_and_stripes_are_detected_as_fibers():
    y, x = np.indices((200, 200)) - 100
    disk = np.hypot(y, x) < 95
    uniform, striped = (measure_features(0.5 + amplitude * np.sin(x), disk) for amplitude in (0, 0.3))
    assert uniform["BulkC"] == pytest.approx(1, abs=0.03) and uniform["BulkD"] == 1 - uniform["BulkC"]
    assert striped["LocalTextFib3"] > uniform["LocalTextFib3"] + 0.2


def test_orientation_of_symmetric_object_is_translation_invariant():
    bar = np.zeros((9, 15), bool)
    bar[:2, :7] = bar[2, 1:6] = True
    shifted = (np.pad(bar, [(shift, 0), (3 * shift, 0)]) for shift in range(12))
    assert {measure_features(np.ones(mask.shape), mask)["BulkO"] for mask in shifted} == {90}


def test_features_are_independent_of_adjacent_objects():
    image = np.random.default_rng(0).random(MASK.shape)
    assert measure_features(image, np.where(MASK, 1, 2)) == pytest.approx(measure_features(image))


def test_featurizer_has_expected_columns_and_is_exposure_invariant():
    image = np.random.default_rng(0).integers(0, 250, MASK.shape).astype(np.uint16)
    tables = [
        platewise.measure(
            {"DNA": image * gain}, {"Nuclei": MASK.astype(int)}, settings={"featurizers": "hierarchy"}
        )
        for gain in (1, 64)
    ]
    dim, bright = (table.select("^Nuclei_Hierarchy_.*$") for table in tables)
    assert dim.width == 35 and {"Nuclei_Hierarchy_BulkA", "Nuclei_Hierarchy_GlobalInt1_DNA"} < set(
        dim.columns
    )
    np.testing.assert_allclose(dim.to_numpy(), bright.to_numpy(), rtol=1e-3)
