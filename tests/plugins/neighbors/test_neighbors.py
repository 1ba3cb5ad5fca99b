import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

import platewise


def measure_neighbors(labels, distance):
    settings = {"featurizers": "neighbors", "neighbors.distances": distance}
    table = platewise.measure({}, {"Cells": np.array(labels)}, settings=settings)
    return table[:, 2:].rename(lambda name: name.split("_")[2]).to_dict(as_series=False)


def test_neighbors_of_three_pixels():
    labels = np.zeros((4, 5), int)
    labels[0, 0], labels[3, 0], labels[0, 4] = 1, 3, 70000
    assert measure_neighbors(labels, 3) == {
        "NumberOfNeighbors": [1, 1, 0],
        "PercentTouching": [100, 100, 0],
        "FirstClosestObjectNumber": [3, 1, 1],
        "FirstClosestDistance": [3, 3, 4],
        "SecondClosestObjectNumber": [70000, 70000, 3],
        "SecondClosestDistance": [4, 5, 5],
        "AngleBetweenNeighbors": pytest.approx([90, 53.130102, 36.869898]),
    }
    assert measure_neighbors(labels, "expanded")["NumberOfNeighbors"] == [2, 2, 2]


@given(st.integers(0, 1000), st.sampled_from([1, 2, 5, 40]), st.sampled_from([0, 1, 3]))
def test_contacts_match_distance_transforms(seed, distance, smoothing):
    noise = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(12, 24, 96)), (0, smoothing, smoothing)
    )
    labels = np.maximum(noise.argmax(axis=0) - 4, 0)
    actual, ids = measure_neighbors(labels, distance), np.unique(labels[labels > 0])
    for i, object_id in enumerate(ids):
        mask = labels == object_id
        near = labels[ndimage.distance_transform_edt(~mask) <= distance]
        outline = mask & ~ndimage.binary_erosion(mask, np.ones((3, 3)))
        touched = ndimage.distance_transform_edt(mask | (labels == 0)) <= distance + 0.5
        assert actual["NumberOfNeighbors"][i] == len(set(near) - {0, object_id})
        assert actual["PercentTouching"][i] == pytest.approx(100 * touched[outline].mean())
    centers = ndimage.center_of_mass(labels, labels, ids)
    distances = np.sort(cdist(centers, centers))
    assert actual["FirstClosestDistance"] == pytest.approx(distances[:, 1])
    assert actual["SecondClosestDistance"] == pytest.approx(distances[:, 2])


def test_distance_ties_are_broken_by_raster_order():
    actual = measure_neighbors([[0, 9, 0], [5, 1, 2], [0, 3, 0]], "adjacent")
    assert (actual["FirstClosestObjectNumber"][0], actual["SecondClosestObjectNumber"][0]) == (9, 5)


def test_excludes_the_object_itself_at_a_shared_centroid():
    actual = measure_neighbors([[2, 1, 2, 3]], 1)
    assert actual["FirstClosestObjectNumber"][:2] == [2, 1]
    assert actual["AngleBetweenNeighbors"] == [None, None, 0]


def test_missing_neighbors_are_null():
    assert list(measure_neighbors([[1, 0]], 1).values()) == [[0], [0], *[[None]] * 5]
    assert [values[0] for values in measure_neighbors([[1, 2]], 1).values()] == [
        1,
        100,
        2,
        1,
        None,
        None,
        None,
    ]


def test_default_distances_depend_on_the_compartment():
    labels = dict.fromkeys(["Nuclei", "Cells", "Cytoplasm", "Spheroids"], np.eye(2, dtype=int))
    names = platewise.measure({}, labels, settings={"featurizers": "neighbors"}).columns
    assert [name.replace("_Neighbors_PercentTouching", "") for name in names if "Percent" in name] == [
        "Nuclei_1", "Cells_5", "Cells_Adjacent", "Spheroids_5", "Spheroids_Adjacent",
    ]  # fmt: skip


@pytest.mark.parametrize("distance", ["0", "2.5", "adjacnet", "5000"])
def test_rejects_invalid_distance_and_lists_the_choices(distance):
    with pytest.raises(platewise.SettingError, match="1 to 1000, adjacent or expanded"):
        measure_neighbors([[1]], distance)
