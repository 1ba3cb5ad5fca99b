"""Properties that the texture, granularity and colocalization featurizers have in common."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

import platewise

FAMILIES = {"texture": "Texture", "granularity": "Granularity", "colocalization": "Correlation"}


def measure_families(images, labels, **settings):
    return platewise.measure(images, labels, settings={"featurizers": ",".join(FAMILIES), **settings})


def generate_noise(shape):
    return dict(zip("AB", np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8), strict=True))


@pytest.mark.parametrize("well", ["D14", "M02", "A21"])
def test_all_values_match_cellprofiler(shared, cpjump1_field, well):
    images, labels = cpjump1_field(well)
    table = measure_families(images, labels)[:, 2:]
    expected = pl.concat(
        [
            pl.read_parquet(shared / f"cpjump1/cellprofiler/{well}/{name}.parquet").select(
                pl.col(f"^({'|'.join(FAMILIES.values())})_.*$").name.prefix(f"{name}_")
            )
            for name in labels
        ],
        how="horizontal",
    )
    assert sorted(table.columns) == sorted(expected.columns)
    np.testing.assert_allclose(table.to_numpy(), expected[table.columns].to_numpy(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 2), (2, 1), (2, 2), (1, 40), (40, 1), (3, 3), (5, 4), (11, 13)]
)
@pytest.mark.parametrize("subsample", [0.01, 0.3, 0.5, 1])
def test_measures_tiny_images(shape, subsample):
    table = measure_families(
        generate_noise(shape), {"Cells": np.ones(shape, int)}, **{"granularity.subsample": subsample}
    )
    undefined = [column.name for column in table if column.has_nulls()]
    assert undefined == ["Cells_Correlation_Correlation_A_B"] * (shape == (1, 1))
    assert 0 < table["Cells_Granularity_1_A"].item() <= 100


@pytest.mark.parametrize("costes", ["faster", "fast", "accurate"])
def test_zero_images_give_zero_texture_and_otherwise_null(costes):
    images = dict.fromkeys("AB", np.zeros((20, 20), np.uint16))
    table = measure_families(images, {"Cells": np.ones((20, 20), int)}, **{"colocalization.costes": costes})
    for name, value in table[:, 2:].row(0, named=True).items():
        assert value == (0 if "Texture" in name else None), name


def test_supports_sparse_ids_and_empty_compartments():
    labels = np.arange(30 * 30).reshape(30, 30) // 300
    consecutive = measure_families(generate_noise(labels.shape), {"Cells": labels + 1})
    sparse = measure_families(
        generate_noise(labels.shape), {"Cells": np.array([1, 3, 2**50])[labels], "Nuclei": 0 * labels}
    )
    assert sparse[consecutive.columns[1:]].equals(consecutive[:, 1:])
    assert np.isnan(sparse.select("^Nuclei_.*$").to_numpy()).all()


def test_supports_object_counts_above_uint16():
    tile = {name: np.maximum(image, 50) for name, image in generate_noise((2, 2)).items()}
    labels = np.arange(1, 70_001).reshape(250, 280).repeat(2, axis=0).repeat(2, axis=1)
    images = {name: np.tile(image, (250, 280)) for name, image in tile.items()}
    table = measure_families(images, {"Cells": labels}, **{"texture.scales": 1})
    single = measure_families(tile, {"Cells": labels[:2, :2]}, **{"texture.scales": 1})
    local = pl.col("^Cells_(Texture|Correlation_(Correlation|Manders|RWC))_.*$")
    assert len(table) == 70_000
    assert table.select(local).unique().equals(single.select(local))


@pytest.mark.parametrize("family", FAMILIES)
def test_selects_channels_and_compartments(family):
    images = generate_noise((20, 20)) | {
        "C": np.eye(20, dtype=np.uint8),
        "Brightfield": np.eye(20, dtype=np.uint8),
    }
    labels = dict.fromkeys(("Cells", "Nuclei"), np.ones((20, 20), int))
    default = measure_families(images, labels, featurizers=family)
    selected = measure_families(
        images,
        labels,
        featurizers=family,
        **{f"{family}.channels": "C,A", f"{family}.compartments": "Nuclei"},
    )
    assert not any("Brightfield" in name for name in default.columns)
    assert selected.equals(default.select(pl.exclude("^Cells_.*$", "^.*_B(_.*)?$")))


@pytest.mark.parametrize(
    "setting",
    [
        "texture.scales=0",
        "texture.levels=257",
        "texture.channels=Z",
        "granularity.subsample=0",
        "granularity.length=1000",
        "colocalization.metrics=slope",
        "colocalization.threshold=100",
    ],
)
def test_rejects_invalid_setting(setting):
    key, value = setting.split("=")
    with pytest.raises(platewise.SettingError, match=value):
        measure_families(generate_noise((4, 4)), {"Cells": np.ones((4, 4), int)}, **{key: value})


@pytest.mark.parametrize("family", FAMILIES)
def test_memory_is_bounded_for_a_large_confluent_site(family):
    rng, tiles = np.random.default_rng(0), np.arange(2160) // 72
    layout = platewise.Layout(tuple("ABCDE"), compartments=("Cells",))
    images = {name: rng.random((2160, 2160), np.float32) for name in layout.channels}
    frame = platewise.Frame(layout, images, labels={"Cells": 1 + 30 * tiles[:, None] + tiles})
    for name in images:
        frame.intensities("Cells", name)  # shared by all families
    measure_families(generate_noise((4, 4)), {"Cells": np.ones((4, 4), int)})  # compile before tracing memory
    tracemalloc.start()
    platewise.load_recipe().step("featurizer", family).measure(frame, platewise.Fit())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
