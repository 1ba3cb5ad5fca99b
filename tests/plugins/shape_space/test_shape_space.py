import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.svm import SVC

import platewise
from platewise.models import Trained, load_model
from platewise_plugins._shared.morphometry import (
    MEASURES,
    PUBLISHED_PIXEL_SIZE,
    compute_unit_factors,
    list_measure_columns,
)
from platewise_plugins.shape_space import ShapeClassifier, ShapeLatent
from platewise_plugins.shape_space.classifier import Classifier
from platewise_plugins.shape_space.classifier_training import fit_calibrated_svm
from platewise_plugins.shape_space.distortion import compute_lengths_and_angles
from platewise_plugins.shape_space.grids import GRID, compute_flow_field, compute_heat_map
from platewise_plugins.shape_space.latent import LatentSpace


@pytest.fixture
def spheroids(shared):
    return shared / "tables/spheroid-shapes/Spheroid_3p0mgmL_2kr.csv"


@pytest.fixture
def manifold(tmp_path):
    """A table of cells on a curved 2-D manifold, in six wells, with two linearly separable classes."""
    u, v = np.random.default_rng(0).normal(size=(2, 600))
    table = pl.DataFrame(
        {
            "Metadata_Well": [f"A{1 + index % 6}" for index in range(600)],
            "id": [f"{index:04}" for index in range(600)],
            **{
                f"Cells_F{i}": f
                for i, f in enumerate([u, 1000 * v - 5000, u * v, np.tanh(2 * u), v**2, 0 * u])
            },
            "Cells_Location_Center_X": u,
            "Kind": np.where(u > 0, "long", "round"),
        }
    )
    table.write_csv(tmp_path / "manifold.csv")
    return tmp_path / "manifold.csv"


@pytest.fixture
def ellipses(tmp_path):
    """A table of the 13 measures of 20 ellipses of increasing length."""
    y, x = np.indices((40, 100)) - np.array([20, 50])[:, None, None]
    labels = np.vstack([(np.hypot(y / 12, x / (13 + index)) < 1) * (index + 1) for index in range(20)])
    table = platewise.measure({}, {"Cells": labels}, settings={"featurizers": "morphometry"}, pixel_size=1)
    table.select(list_measure_columns("Cells")).write_csv(tmp_path / "ellipses.csv")
    return tmp_path / "ellipses.csv"


def apply_model(model, table, tmp_path, **settings):
    return pl.read_parquet(platewise.apply(model, table, out=tmp_path / "applied", settings=settings))


def test_short_training_outperforms_pca_and_matches_prior(spheroids, tmp_path):
    settings = {"steps": 700, "label": "Class", "compare": "pca,kernel-pca"}
    saved = platewise.train("shape-latent", spheroids, out=tmp_path / "model", settings=settings)
    aae, pca, kernel = saved.trained.validation["methods"].values()
    assert aae["error"] < 0.95 * pca["error"] and 0.026 < pca["error"] < 0.03 and kernel["error"] < 0.04
    assert np.abs(aae["mean"]).max() < 0.5 and np.abs(np.subtract(aae["sd"], 1)).max() < 0.3
    assert aae["neighbour_accuracy"] > 0.68


def test_published_weights_reproduce_published_latents(spheroids):
    published = json.loads(spheroids.with_name("published_aae_weights.json").read_text())
    arrays = {"network.centre": np.zeros(13), "network.spread": np.ones(13)}
    for module in ("encoder", "decoder"):
        for index, layer in enumerate(published[module]):
            arrays[f"network.{module}.{2 * index}.weight"] = np.transpose(layer["kernel"])
            arrays[f"network.{module}.{2 * index}.bias"] = np.array(layer["bias"])
    space = LatentSpace(Trained(arrays={**load_model(ShapeLatent.shipped).trained.arrays, **arrays}))
    table = pl.read_csv(spheroids)
    scaled = space.scale_features(
        table.select(MEASURES).to_numpy() * compute_unit_factors(PUBLISHED_PIXEL_SIZE)
    )
    np.testing.assert_allclose(space.encode(scaled), table["Latent-0", "Latent-1"], atol=1e-5)
    assert abs(space.decode(space.encode(scaled)) - scaled).mean() == pytest.approx(0.0233, abs=1e-4)


def test_shipped_models_match_paper_table_in_any_unit(spheroids, tmp_path):
    result = apply_model("shape-latent", spheroids, tmp_path)
    assert result["Latent_Error"].mean() < 0.024 and result["Latent_Valid"].mean() > 0.99
    assert (
        LatentSpace(load_model(ShapeLatent.shipped).trained).compute_bound_violation(20 * GRID[[0, -1]]) > 0
    ).all()
    measures = result.select(MEASURES).to_numpy()
    pl.DataFrame(
        measures * compute_unit_factors(PUBLISHED_PIXEL_SIZE), list_measure_columns("Cells")
    ).write_csv(tmp_path / "um.csv")
    pl.DataFrame(measures * compute_unit_factors(2), MEASURES).write_csv(tmp_path / "px.tsv", separator="\t")
    for name, settings in {"um.csv": {}, "px.tsv": {"pixel_size": PUBLISHED_PIXEL_SIZE / 2}}.items():
        converted = apply_model("shape-latent", tmp_path / name, tmp_path, **settings)
        np.testing.assert_allclose(
            converted["Latent_0", "Latent_1"], result["Latent_0", "Latent_1"], atol=1e-6
        )

    result = apply_model("shape-classifier", spheroids, tmp_path)
    names = result["Class"].replace_strict(
        dict(enumerate(["ActinEdge", "Filopodial", "Blebbing", "Lamellipodial"]))
    )
    is_confident = result["Phenotype"] != "InTransition"
    assert (is_confident == (result.select("^Probability_.*$").max_horizontal() > 0.7)).all()
    assert (
        0.7 < is_confident.mean() < 0.95 and (result["Phenotype"] == names).filter(is_confident).mean() > 0.93
    )


def test_shipped_latent_is_independent_of_input_unit(ellipses, tmp_path):
    expected = apply_model("shape-latent", ellipses, tmp_path)
    pixels = expected.select(list_measure_columns("Cells")).to_numpy() * compute_unit_factors(2)
    pl.DataFrame(pixels, MEASURES, orient="row").write_csv(tmp_path / "pixels.csv")
    actual = apply_model("shape-latent", tmp_path / "pixels.csv", tmp_path, pixel_size=0.5)
    np.testing.assert_allclose(actual["Latent_0", "Latent_1"], expected["Latent_0", "Latent_1"], atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "expected_text"),
    [("shape-latent", "decoded ellipses"), ("shape-classifier", "Predicted Blebbing")],
)
def test_explains_shipped_model_on_table_without_images(ellipses, tmp_path, kind, expected_text):
    assert expected_text in platewise.explain(kind, ellipses, out=tmp_path / "pages").read_text()


def test_apply_imports_neither_torch_nor_sklearn(ellipses, tmp_path):
    code = (
        "import sys, platewise\n"
        "for kind in ('shape-latent', 'shape-classifier'):\n"
        "    platewise.apply(kind, sys.argv[1], out=sys.argv[2])\n"
        "assert not {'torch', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, ellipses, tmp_path / "applied"], check=True)


def test_trains_on_selected_columns_and_fine_tunes_last_layers(manifold, tmp_path):
    settings = {"columns": "Cells_*", "steps": 250, "compare": "pca,ae,vae"}
    base = platewise.train("shape-latent", manifold, out=tmp_path / "base", settings=settings).trained
    assert base.preprocessing["columns"] == [f"Cells_F{index}" for index in range(5)]
    assert (base.validation["held_out"], base.validation["held_out_cells"]) == ("wells", 100)
    errors = {name: metrics["error"] for name, metrics in base.validation["methods"].items()}
    assert max(errors["aae"], errors["ae"], errors["vae"]) < errors["pca"]
    result = apply_model(tmp_path / "base", manifold, tmp_path)
    assert result["id"][7] == "0007" and result["Cells_F0"].dtype == pl.Float64

    settings = {"start_from": tmp_path / "base", "steps": 5}
    tuned = platewise.train("shape-latent", manifold, out=tmp_path / "tuned", settings=settings).trained
    changed = {name for name, array in tuned.arrays.items() if not np.array_equal(array, base.arrays[name])}
    assert changed == {
        f"network.{module}.4.{name}"
        for module in ("encoder", "decoder", "critic")
        for name in ("weight", "bias")
    }


@pytest.mark.parametrize("class_count", [2, 4])
def test_stored_classifier_matches_sklearn_svm(class_count):
    rng = np.random.default_rng(0)
    targets = np.arange(240) % class_count
    features = rng.normal(size=(240, 3)) + 2.5 * rng.normal(size=(class_count, 3))[targets]
    arrays = fit_calibrated_svm(features, targets, np.arange(240), ShapeClassifier(cost=1, gamma=0.5))
    classifier = Classifier(
        Trained(arrays=arrays, preprocessing={"columns": "abc", "classes": "abcd"[:class_count]})
    )
    scaled, probabilities = (
        (features - arrays["centre"]) / arrays["spread"],
        classifier.predict_probabilities(features),
    )
    svm = SVC(C=1, gamma=0.5, class_weight="balanced", decision_function_shape="ovo").fit(scaled, targets)
    decisions = np.column_stack([svm.decision_function(scaled), np.ones(240)])
    log_odds = np.log(probabilities[:, 1:] / probabilities[:, :1])
    np.testing.assert_allclose(decisions @ np.linalg.lstsq(decisions, log_odds)[0], log_odds, atol=1e-6)
    assert np.mean(probabilities.argmax(axis=1) == svm.predict(scaled)) > 0.93


def test_fractions_are_per_well_and_exclude_cells_with_missing_values(manifold, tmp_path):
    settings = {"columns": "Cells_F0,Cells_F1", "label": "Kind", "names": "long:=Long"}
    saved = platewise.train("shape-classifier", manifold, out=tmp_path / "model", settings=settings)
    assert saved.trained.validation["accuracy"] > 0.95
    table = pl.read_csv(manifold, infer_schema=False)
    table[0, "Cells_F0"] = "NA"
    manifold.write_text(table.write_csv() + "\n ,,\n")
    cells = pl.read_csv(platewise.apply(tmp_path / "model", manifold, out=tmp_path / "out.csv"))
    fractions = pl.read_csv(tmp_path / "out.shares.csv")
    assert cells["Phenotype"][0] is None and set(cells["Phenotype"][1:]) == {
        "'=Long",
        "round",
        "InTransition",
    }
    assert fractions["Metadata_CellCount"].to_list() == [99] + [100] * 5
    assert (
        fractions["Phenotype_round"][0] == (cells.filter(Metadata_Well="A1")["Phenotype"] == "round").mean()
    )


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("shape-latent", {}, "no column Cells_Morphometry_Area.*featurizers=defaults,morphometry"),
        ("shape-latent", {"columns": "Cells_Location_Center_X"}, "metadata columns are not features"),
        ("shape-latent", {"columns": "Cells_F0"}, "at least 50 cells and 2 columns"),
        ("shape-latent", {"columns": "Cells_F5"}, "numbers that vary"),
        ("shape-latent", {"columns": "Cells_F*", "start_from": "shape-latent"}, "Omit columns"),
        ("shape-classifier", {"columns": "Cells_F*"}, "Unknown column 'Class'"),
        ("shape-classifier", {"columns": "Cells_F*", "label": "id"}, "has 600 classes"),
        ("shape-classifier", {"columns": "Cells_F*", "label": "Cells_F0"}, "also one of the feature columns"),
        (
            "shape-classifier",
            {"columns": "Cells_F*", "label": "Kind", "names": "lon:L"},
            "Did you mean 'long'",
        ),
    ],
)
def test_rejects_invalid_training_settings(manifold, tmp_path, kind, settings, message):
    with pytest.raises(platewise.PlatewiseError, match=message):
        platewise.train(kind, manifold, out=tmp_path / "model", settings=settings)


def test_reports_position_of_malformed_number(tmp_path):
    (tmp_path / "t.csv").write_text(",".join(MEASURES) + "\n" + "1," * 12 + "1\n" + "1," * 12 + "1.2.3\n")
    with pytest.raises(platewise.InputError, match=r"'1\.2\.3' in data row 2 of BlebLen"):
        apply_model("shape-latent", tmp_path / "t.csv", tmp_path)


def test_grid_interpolation_preserves_axis_order():
    points = np.random.default_rng(0).uniform(-2, 2, (5000, 2))
    is_interior = (abs(GRID) < 1.2).all(axis=-1)
    field = compute_heat_map(points, points[:, 0])
    np.testing.assert_allclose(field[is_interior], GRID[is_interior][:, 0], atol=0.08)
    flow = compute_flow_field(points, points[:, ::-1], GRID[::10, ::10])
    np.testing.assert_allclose(
        flow[is_interior[::10, ::10]], GRID[::10, ::10][is_interior[::10, ::10]][:, ::-1], atol=0.1
    )
    assert np.isnan(field[0, 0]) and np.isnan(flow[0, 0]).all()
    np.testing.assert_allclose(
        compute_lengths_and_angles(np.array([[(0, 0), (3, 0), (4, 1.0)]])), [[3], [45]]
    )
