import numpy as np
import polars as pl
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import graph, measure

import platewise
from platewise_plugins._shared.morphometry import MEASURES
from platewise_plugins._shared.morphometry.raster import (
    RASTER_MEASURES,
    compute_perimeters,
    compute_raster_measures,
)
from platewise_plugins.morphometry.features import measure_morphometry

FULL_CONNECTIVITY = np.ones((3, 3))


def measure_mask(mask):
    return dict(zip(MEASURES, measure_morphometry(platewise.Objects(mask.astype(int)))[0], strict=True))


def simulate_mask(seed, sigma):
    rng = np.random.default_rng(seed)
    return ndimage.gaussian_filter(rng.standard_normal(rng.integers(1, 50, 2)), sigma) > 0


def select_largest_component(mask):
    labels = ndimage.label(mask, FULL_CONNECTIVITY)[0]
    return labels == 1 + np.bincount(labels.ravel())[1:].argmax()


def compute_golay_skeleton(mask):
    edge, corner = np.array([[0, 0, 0], [2, 1, 2], [1, 1, 1]]), np.array([[2, 0, 0], [1, 1, 0], [2, 1, 2]])
    elements = [np.rot90(element, turns) for turns in (0, 2, 1, 3) for element in (edge, corner)]
    previous, mask = None, np.pad(mask, 2)
    while not np.array_equal(previous, mask):
        previous = mask.copy()
        for element in elements:
            mask &= ~ndimage.binary_hit_or_miss(mask, element == 1, element == 0)
    return mask


def test_matches_matlab_reference(shared):
    directory = shared / "tables/shape-truth"
    links = pl.read_csv(directory / "row_to_mask.csv")
    reference, errors = pl.read_csv(directory / "Example_Data.csv")[links["row"]], []
    for (name,), rows in reference.with_columns(links["mask"]).group_by("mask"):
        labels = ndimage.label(tifffile.imread(directory / name), FULL_CONNECTIVITY)[0]
        ids = labels[rows["CenterY"].cast(int) - 1, rows["CenterX"].cast(int) - 1]
        expected = rows.select(MEASURES).to_numpy()
        errors.append(
            abs(measure_morphometry(platewise.Objects(labels))[ids - 1] - expected) / expected.clip(1e-9)
        )
    errors = np.vstack(errors)
    assert len(errors) == 305
    assert (np.median(errors, axis=0) < [0.001] * 10 + [0.02, 1e-6, 0.02]).all()
    assert errors[:, MEASURES.index("Perimeter")].max() < 1e-6


def test_rectangle_matches_known_values():
    result = measure_mask(np.ones((5, 21), bool))
    assert (result["Area"], result["ConvexArea"], result["Extent"], result["InscribeR"]) == (105, 105, 1, 2)
    assert result["Perimeter"] == result["ConvexPerim"] == pytest.approx(48 * 0.98 - 4 * 0.091)
    assert result["MjrAxisLength"] == pytest.approx(21 * 4 / 12**0.5)
    assert result["FibLen"] == pytest.approx(16 + 4 * 2**0.5, abs=1)  # the skeleton reaches the corners


def test_compute_perimeters_matches_raster_measures():
    objects = platewise.Objects(platewise.testing.simulate_field().labels["Nuclei"])
    np.testing.assert_array_equal(
        compute_perimeters(objects), compute_raster_measures(objects)[:, RASTER_MEASURES.index("Perimeter")]
    )


def test_measures_single_pixel_and_diagonal_line():
    assert [measure_mask(np.ones((1, 1), bool))[name] for name in MEASURES[8:]] == [0] * 5
    assert measure_mask(np.eye(9, dtype=bool))["FibLen"] == pytest.approx(8 * 2**0.5)


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 2, 4]))
def test_random_masks_match_scipy_and_scikit_image(seed, sigma):
    if not (mask := simulate_mask(seed, sigma)).any():
        return
    result, component = measure_mask(mask), np.pad(select_largest_component(mask), 1)
    (cell,) = measure.regionprops(component.astype(int))
    assert result["Area"] == cell.area
    assert result["MnrAxisLength"] == pytest.approx(np.sqrt(cell.axis_minor_length**2 + 4 / 3))
    assert cell.area <= result["ConvexArea"] <= cell.area_convex
    filled = ndimage.binary_fill_holes(component)
    outline = component & ~ndimage.binary_erosion(filled, FULL_CONNECTIVITY)
    assert result["InscribeR"] == pytest.approx(ndimage.distance_transform_edt(~outline)[component].max())
    assert result["Perimeter"] == measure_mask(filled)["Perimeter"]

    skeleton = compute_golay_skeleton(filled)
    path_finder = graph.MCP_Geometric(np.where(skeleton, 1.0, -1.0))
    endpoints = np.argwhere(skeleton & (ndimage.convolve(skeleton.astype(int), FULL_CONNECTIVITY) <= 3))
    max_length = max(
        path_finder.find_costs([endpoint])[0][skeleton].max()
        for endpoint in endpoints[:: 1 + len(endpoints) // 40]
    )
    assert max_length - 1 <= measure_mask(filled)["FibLen"] <= skeleton.sum() * 2**0.5
    if len(endpoints) < 40:
        assert measure_mask(filled)["FibLen"] == pytest.approx(max_length, abs=1)


@given(st.integers(0, 10**6))
def test_measures_are_independent_of_other_objects(seed):
    labels = np.random.default_rng(seed).integers(0, 4, (7, 9)).repeat(3, 0).repeat(2, 1) * 1000
    joint_values = measure_morphometry(platewise.Objects(labels))
    for row, object_id in zip(joint_values, np.unique(labels[labels > 0]), strict=True):
        np.testing.assert_allclose(
            row, list(measure_mask(np.pad(labels == object_id, 3)).values()), atol=1e-7
        )


def test_measures_in_micrometers_and_requires_pixel_size():
    labels = {"Nuclei": np.eye(30, dtype=int), "Cells": np.pad(np.ones((8, 20), int), ((11, 11), (5, 5)))}
    options = {"settings": {"featurizers": "morphometry"}}
    unit_scale, half_scale = (
        platewise.measure({}, labels, pixel_size=size, **options)[:, 2:] for size in (1, 0.5)
    )
    assert unit_scale.columns == [f"Cells_Morphometry_{name}" for name in MEASURES]
    np.testing.assert_allclose(
        (half_scale / unit_scale).row(0), 0.5 ** np.array([2, 1, 1, 0, 2, 1, 0, 0, 1, 1, 1, 1, 1])
    )
    with pytest.raises(platewise.SettingError, match="pixel_size"):
        platewise.measure({}, labels, **options)
