import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import platewise
from platewise.testing import simulate_field


@pytest.fixture(scope="module")
def image():
    return np.random.default_rng(0).integers(300, 60000, (40, 40), dtype=np.uint16)


def build_labels(*ids):
    labels = np.zeros((40, 40), np.int64)
    for index, object_id in enumerate(ids):
        labels[2 + 12 * index : 12 + 12 * index, 5:20] = object_id
    return labels


def test_default_recipe_matches_cellprofiler_columns(shared, cpjump1_field):
    table = platewise.measure(*cpjump1_field("A21"))
    expected = {
        f"{name}_{column}"
        for name in ("Nuclei", "Cells", "Cytoplasm")
        for column in pl.read_parquet_schema(shared / f"cpjump1/cellprofiler/A21/{name}.parquet")
        if column != "ObjectNumber"
    }
    assert {name for name in table.columns if not name.startswith("Metadata_")} == expected


def test_preserves_large_and_sparse_ids(image):
    table = platewise.measure({"DNA": image}, {"Nuclei": build_labels(1, 3, 2**40)})
    assert table["Metadata_ObjectNumber"].to_list() == [1, 3, 2**40]


def test_compartments_join_by_id(image):
    table = platewise.measure(
        {"DNA": image}, {"Cells": build_labels(1, 2, 3), "Cytoplasm": build_labels(3, 0, 1)}
    )
    assert table["Cytoplasm_AreaShape_Center_Y"].to_list() == [30.5, None, 6.5]
    assert table["Cells_AreaShape_Center_Y"].to_list() == [6.5, 18.5, 30.5]


def test_empty_labels_produce_full_schema(image):
    images = {"DNA": image, "ER": image.T}
    empty = platewise.measure(images, {"Cells": build_labels()})
    assert empty.height == 0
    assert empty.schema == platewise.measure(images, {"Cells": build_labels(1)}).schema


def test_undefined_values_are_null(image):
    labels = build_labels(1, 2)
    labels[35, 35] = 3
    first, second = image.copy(), image.T.copy()
    first[labels == 1] = second[labels == 1] = 0
    first[labels == 2] = 500
    table = platewise.measure({"DNA": first, "ER": second}, {"Cells": labels})
    features = table.select(pl.exclude("^Metadata_.*$"))
    assert np.abs(features.fill_null(0).to_numpy()).max() < 1e9
    assert table["Cells_Correlation_Correlation_DNA_ER"].to_list() == [None] * 3


def test_values_are_independent_of_dtype_and_memory_layout(image):
    labels = {"Cells": build_labels(1, 2)}
    expected = platewise.measure({"DNA": image}, labels)
    for equivalent in (
        image.astype(">u2"),
        np.asfortranarray(image),
        image / np.float32(65535),
        image.astype("f8"),
    ):
        assert_frame_equal(
            platewise.measure({"DNA": equivalent}, {"Cells": labels["Cells"].astype(">u2")}), expected
        )


def test_bit_depth_sets_the_scale():
    table = platewise.measure(
        {"DNA": np.full((40, 40), 819, np.uint16)}, {"Cells": build_labels(1)}, settings={"bit_depth": 12}
    )
    assert table["Cells_Intensity_MeanIntensity_DNA"][0] == pytest.approx(0.2)


def test_segment_and_measure_do_not_modify_inputs():
    images = {name: pixels / np.float32(65535) for name, pixels in simulate_field(seed=1).images.items()}
    originals = {name: pixels.copy() for name, pixels in images.items()}
    labels = platewise.segment(images)
    assert list(labels) == ["Nuclei", "Cells", "Cytoplasm"]
    assert platewise.measure(images, labels).height == len(np.unique(labels["Nuclei"])) - 1 > 0
    np.testing.assert_equal(images, originals)


@pytest.mark.parametrize(
    ("pixels", "labels", "message"),
    [
        (np.zeros((2, 40, 40)), build_labels(1), "must be 2-D"),
        (np.zeros((30, 40)), build_labels(1), "shape"),
        (np.full((40, 40), np.nan), build_labels(1), "NaN"),
        (np.zeros((40, 40)), build_labels(1) > 0, "integer"),
        (np.zeros((40, 40)), build_labels(-1), "0 for the background"),
        (np.ones((500, 500)), np.arange(250_000).reshape(500, 500), "the limit is 200,000"),
    ],
)
def test_rejects_invalid_arrays(pixels, labels, message):
    with pytest.raises(platewise.InputError, match=message):
        platewise.measure({"DNA": pixels}, {"Cells": labels})
