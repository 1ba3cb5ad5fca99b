"""Properties that the shape, intensity, radial and neighbors featurizers have in common."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import ndimage, special

import platewise
from platewise_plugins._shared.geometry.hull import compute_convex_hulls, compute_enclosing_circles
from platewise_plugins._shared.geometry.zernike import list_zernike_orders

PER_OBJECT_FEATURIZERS = "shape,intensity,radial"
ALL_FEATURIZERS = f"{PER_OBJECT_FEATURIZERS},neighbors"
OPTIONS = {"shape.advanced": True, "radial.zernike": "magnitudes-and-phases"}
FAMILIES = ("AreaShape", "Number", "Intensity", "Location", "RadialDistribution", "Neighbors")


def measure_cells(image, labels, featurizers=ALL_FEATURIZERS):
    return platewise.measure(
        {"DNA": image}, {"Cells": labels}, settings={"featurizers": featurizers, **OPTIONS}
    )


def is_close(actual, expected):
    return np.isclose(actual, expected, rtol=1e-4, atol=1e-6, equal_nan=True)


def compute_zernike_tie_variants(mask, circle):
    """Return the magnitudes for each subset of the pixels that lie exactly on the circle."""
    z = ((np.argwhere(mask) - circle[:2]) @ [1, 1j] / circle[2])[:, None]
    n, m = np.array(list_zernike_orders(9)).T
    terms = z**m * special.eval_jacobi((n - m) // 2, 0, m, 2 * abs(z) ** 2 - 1)
    tied = terms[abs(z[:, 0]) > 1 - 1e-11]
    dropped = np.array(list(product((0, 1), repeat=len(tied))))
    return abs(terms.sum(axis=0) - dropped @ tied) / (np.pi * circle[2] ** 2)


@pytest.mark.parametrize(
    ("well", "max_tie_counts"), [("D14", (70, 4, 49)), ("M02", (180, 6, 76)), ("A21", (62, 4, 33))]
)
def test_only_ties_differ_from_cellprofiler(shared, cpjump1_field, well, max_tie_counts):
    images, labels = cpjump1_field(well)
    table = platewise.measure(images, labels, settings={"featurizers": ALL_FEATURIZERS})
    expected_names, tied = set(), [set(), set(), set()]
    for compartment, label_image in labels.items():
        reference = pl.read_parquet(shared / f"cpjump1/cellprofiler/{well}/{compartment}.parquet")
        names = [name for name in reference.columns if name.split("_")[0] in FAMILIES]
        expected_names |= {f"{compartment}_{name}" for name in names}
        actual = table.select(f"{compartment}_{name}" for name in names).to_numpy()
        objects = platewise.Objects(label_image)
        circles = compute_enclosing_circles(compute_convex_hulls(objects))
        differs = ~is_close(actual, reference.select(names).to_numpy())
        for i in np.flatnonzero(differs.any(axis=1)).tolist():
            expected_row, mask = reference.row(i, named=True), objects.crop(i)[1]
            mismatches = {name for name, is_different in zip(names, differs[i], strict=True) if is_different}
            if zernikes := {name for name in mismatches if "Zernike" in name}:
                magnitudes = [expected_row[f"AreaShape_Zernike_{n}_{m}"] for n, m in list_zernike_orders(9)]
                assert is_close(compute_zernike_tie_variants(mask, circles[i]), magnitudes).all(axis=1).any()
                tied[0].add((compartment, i))
            for name in (peaks := {name for name in mismatches if name.startswith("Location_MaxIntensity")}):
                channel = name.split("_")[-1]
                actual_row = table.filter(Metadata_ObjectNumber=i + 1).row(0, named=True)
                actual_peak = tuple(
                    int(actual_row[f"{compartment}_Location_MaxIntensity_{axis}_{channel}"]) for axis in "YX"
                )
                expected_peak = tuple(
                    int(expected_row[f"Location_MaxIntensity_{axis}_{channel}"]) for axis in "YX"
                )
                assert (label_image[actual_peak], images[channel][actual_peak]) == (
                    i + 1,
                    images[channel][expected_peak],
                )
                tied[1].add((compartment, i))
            if rings := {name for name in mismatches if name.startswith("Radial")}:
                top, left, bottom, right = objects.boxes[i]
                neighborhood = label_image[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1]
                distances = ndimage.distance_transform_edt(neighborhood == i + 1)
                assert (distances == distances.max()).sum() > 1
                tied[2].add((compartment, i))
            assert mismatches == zernikes | peaks | rings
    assert set(table.columns[2:]) == expected_names
    assert all(len(ties) <= max_count for ties, max_count in zip(tied, max_tie_counts, strict=True)), list(
        map(len, tied)
    )


@pytest.mark.parametrize("seed", range(3))
def test_values_are_invariant_to_other_objects_ids_and_translation(seed):
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.normal(size=(5, 50, 60)), (0, 3, 3))
    labels = np.pad(noise.argmax(axis=0), 1)
    image = rng.integers(0, 9, labels.shape).astype(np.uint16)
    combined = measure_cells(image, labels, PER_OBJECT_FEATURIZERS)
    features = pl.exclude("^.*(Number|Location|Center|BoundingBoxM|Displacement).*$")
    for row, object_id in enumerate(combined["Metadata_ObjectNumber"]):
        isolated_labels = (labels == object_id) * (2**40 + 5)
        isolated = measure_cells(image, isolated_labels, PER_OBJECT_FEATURIZERS).select(
            pl.exclude("^.*Number.*$")
        )
        assert isolated.equals(combined[row].select(isolated.columns))
        translated = measure_cells(
            *(np.pad(array, ((301, 2), (517, 0))) for array in (image, isolated_labels)),
            PER_OBJECT_FEATURIZERS,
        )
        assert translated.select(features).equals(isolated.select(features))


@pytest.mark.parametrize(
    "labels",
    [
        [[1]],
        [[1, 1, 1]],
        [[1], [0], [1]],
        [[1, 1], [1, 1]],
        [[1, 2], [2, 1]],
        [[0, 0, 0], [0, 70000, 0], [3, 0, 1]],
    ],
)
@pytest.mark.parametrize("level", [0, 500])
def test_degenerate_objects_give_null_or_bounded_values(labels, level):
    labels = np.array(labels)
    table = measure_cells(np.full(labels.shape, level, np.uint16), labels)
    assert table["Cells_Number_Object_Number"].to_list() == sorted(set(labels.flat) - {0})
    assert table["Cells_AreaShape_Area"].sum() == np.count_nonzero(labels)
    assert np.nanmax(abs(table.to_numpy())) <= 70000


def test_empty_compartment_gives_nulls():
    labels = {"Nuclei": np.eye(4, dtype=int), "Cells": np.zeros((4, 4), int)}
    settings = {"featurizers": ALL_FEATURIZERS, "neighbors.distances": "2,expanded", **OPTIONS}
    table = platewise.measure({"DNA": np.ones((4, 4))}, labels, settings=settings)
    assert np.isnan(table.select("^Cells_.*$").to_numpy()).all()
    assert table["Nuclei_AreaShape_Area"].to_list() == [4]


def test_measures_labels_without_images():
    table = platewise.measure({}, {"Cells": np.eye(3, dtype=int)}, settings={"featurizers": ALL_FEATURIZERS})
    assert table["Cells_Location_Center_X"].to_list() == [1]


def test_selects_channels_and_compartments():
    images = dict.fromkeys(["DNA", "RNA", "Brightfield"], np.ones((3, 3)))
    labels = dict.fromkeys(["Nuclei", "Cells"], np.eye(3, dtype=int))
    settings = {f"{step}.compartments": "Cells" for step in ALL_FEATURIZERS.split(",")}
    settings |= {
        "featurizers": ALL_FEATURIZERS,
        "intensity.channels": "Brightfield",
        "radial.channels": "Brightfield",
    }
    names = platewise.measure(images, labels, settings=settings).columns[2:]
    assert all(name.startswith("Cells_") and "NA" not in name for name in names)
    assert sum("Brightfield" in name for name in names) == 21 + 12


def test_supports_object_counts_above_uint16():
    labels = np.arange(1, 70226).reshape(265, 265).repeat(2, axis=0).repeat(2, axis=1)
    table = platewise.measure(
        {"DNA": labels / 70225}, {"Cells": labels}, settings={"featurizers": ALL_FEATURIZERS}
    )
    assert np.array_equal(table["Cells_Number_Object_Number"], np.arange(1, 70226))
    np.testing.assert_allclose(
        table["Cells_Intensity_MedianIntensity_DNA"], np.arange(1, 70226) / 70225, 1e-6
    )
    assert (table["Cells_Neighbors_NumberOfNeighbors_Adjacent"] == 4).sum() == 263**2
