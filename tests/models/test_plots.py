import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness

import platewise
from platewise.models import label_groups, umap_of, value_groups
from platewise.models.plots.umap_layout import build_fuzzy_graph


def test_umap_preserves_neighbors_and_is_deterministic():
    digits = load_digits().data[:600]
    positions = umap_of(digits)
    assert trustworthiness(digits, positions, n_neighbors=15) > 0.97  # two principal components reach 0.85
    np.testing.assert_array_equal(positions, umap_of(digits))


def test_fuzzy_graph_is_scale_invariant_with_unit_weight_to_nearest_neighbor():
    values = np.random.default_rng(0).normal(size=(80, 4))
    graph = build_fuzzy_graph(values).toarray()
    nearest = np.linalg.norm(values[:, None] - values, axis=2).argsort(axis=1)[:, 1]
    np.testing.assert_allclose(graph[range(80), nearest], 1)
    np.testing.assert_allclose(graph, build_fuzzy_graph(values * 1e-6).toarray().T, atol=1e-6)
    assert (graph.sum(axis=1) > np.log2(15) - 0.01).all() and graph.max() < 1 + 1e-9


@pytest.mark.parametrize("values", [np.ones((4, 1)), np.eye(3).repeat(30, axis=0), np.arange(5)[:, None]])
def test_umap_accepts_duplicate_rows_and_a_single_column(values):
    positions = umap_of(values)
    assert positions.shape == (len(values), 2) and np.isfinite(positions).all()


def test_groups_are_ordered_numerically_or_alphabetically():
    table = pl.DataFrame(
        {"Metadata_Dose": ["10", "2", " ", "10"] * 8, "Metadata_Control": ["pos", "neg", None, "neg"] * 8}
    ).with_row_index("Metadata_Row")
    assert list(value_groups(table["Metadata_Control"])) == ["pos", "neg"]
    name, groups = label_groups(table, None)
    assert (name, list(groups), groups["neg"].sum()) == ("Control", ["neg", "pos"], 16)
    assert list(label_groups(table, "dose")[1]) == ["2", "10"]
    assert not value_groups(table["Metadata_Row"])
    with pytest.raises(platewise.SettingError, match="32 values"):
        label_groups(table, "Row")
