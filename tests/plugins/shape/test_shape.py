import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from scipy.spatial.distance import pdist
from skimage.measure import regionprops

import platewise

label_images = arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.integers(0, 2))


def measure_shapes(labels, **settings):
    settings = {"featurizers": "shape", **{f"shape.{key}": value for key, value in settings.items()}}
    table = platewise.measure({}, {"Cells": np.array(labels, int)}, settings=settings)
    return table.rename(lambda name: name.removeprefix("Cells_AreaShape_")).to_dicts()


def test_features_of_a_small_rectangle():
    (actual,) = measure_shapes(np.pad(np.ones((3, 5)), ((1, 0), (2, 4))))
    expected = {
        "Area": 15, "Perimeter": 12, "Center_X": 4, "Center_Y": 2, "BoundingBoxMinimum_X": 2,
        "BoundingBoxMaximum_X": 7, "Orientation": 90, "MinFeretDiameter": 2, "MaxFeretDiameter": 20**0.5,
        "MaximumRadius": 2, "MeanRadius": 18 / 15, "MedianRadius": 1, "Solidity": 1, "EulerNumber": 1,
    }  # fmt: skip
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


@given(label_images)
@example(ndimage.label(ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(150, 150)), 3) > 0)[0])
def test_features_match_scikit_image_and_scipy(labels):
    for actual, region in zip(measure_shapes(labels, advanced=True), regionprops(labels), strict=True):
        padded = np.pad(region.image, 1)
        radii = ndimage.distance_transform_edt(padded)[padded]
        expected = {
            "Area": region.area,
            "BoundingBoxArea": region.area_bbox,
            "ConvexArea": region.area_convex,
            "Eccentricity": region.eccentricity,
            "EquivalentDiameter": region.equivalent_diameter_area,
            "EulerNumber": region.euler_number,
            "MajorAxisLength": region.axis_major_length,
            "MinorAxisLength": region.axis_minor_length,
            "Perimeter": region.perimeter,
            "MaxFeretDiameter": pdist(region.coords).max(initial=0),
            "MaximumRadius": radii.max(),
            "MeanRadius": radii.mean(),
            "MedianRadius": np.median(radii),
            **{f"HuMoment_{k}": value for k, value in enumerate(region.moments_hu)},
            **{f"InertiaTensor_{p}_{q}": value for (p, q), value in np.ndenumerate(region.inertia_tensor)},
        }
        for p, q in [(0, 2), (1, 1), (2, 1), (0, 3)]:
            expected[f"SpatialMoment_{p}_{q}"] = region.moments[p, q]
            expected[f"CentralMoment_{p}_{q}"] = region.moments_central[p, q]
            expected[f"NormalizedMoment_{p}_{q}"] = region.moments_normalized[p, q]
        assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-8, abs=1e-6)

        if not np.isclose(*region.inertia_tensor.diagonal()):
            assert np.sin(np.radians(actual["Orientation"]) - region.orientation) == pytest.approx(
                0, abs=1e-9
            )
        angles = np.linspace(0, np.pi, 2001)
        widths = np.ptp(region.coords @ [np.sin(angles), np.cos(angles)], axis=0)
        assert -1e-9 <= widths.min() - actual["MinFeretDiameter"] <= 1e-3 * actual["MaxFeretDiameter"]


@pytest.mark.parametrize(
    ("mask", "degrees"),
    [
        ([[1]], 45),
        (np.ones((3, 3)), 45),
        ([[1], [1]], 0),
        ([[1, 1]], 90),
        (np.eye(3), -45),
        (np.eye(3)[::-1], 45),
    ],
)
def test_orientation_of_symmetric_shapes_matches_cellprofiler(mask, degrees):
    assert measure_shapes(mask)[0]["Orientation"] == degrees


def test_single_pixel_gives_null_form_factor_and_zernike():
    (actual,) = measure_shapes([[0, 1]])
    assert {name for name, value in actual.items() if value is None} == {
        name for name in actual if name.startswith(("FormFactor", "Zernike"))
    }


def test_settings_select_the_columns():
    assert [len(measure_shapes([[1]], **s)[0]) - 3 for s in ({}, {"zernike": False}, {"advanced": True})] == [
        55,
        25,
        108,
    ]
