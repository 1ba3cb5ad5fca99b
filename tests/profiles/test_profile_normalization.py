import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import platewise
from platewise import InputError
from platewise.columns import select_feature_columns
from platewise.profiles import (
    compute_column_mean,
    compute_column_quantile,
    correlations,
    fit_scaling,
    normalize_rows,
    select_features,
    simulate_profiles,
)
from platewise.profiles.scaling import compress_tails
from platewise.profiles.sphering import fit_sphering

LAYOUT = ["DMSO"] * 12 + [f"c{index}" for index in range(12)] * 3
ATLAS = "tables/pediatric-atlas/BR00147001_bulk_{}.parquet"
# pycytominer sets a deprecated pandas option on import.
ignore_pycytominer_warning = pytest.mark.filterwarnings("ignore:The 'mode.copy_on_write' option")


@pytest.fixture
def screen(tmp_path):
    def run_screen(table, negative="Compound=DMSO", treatment="Compound", **profiles):
        settings = {"profiles": profiles, "scorers": "distance"}
        return platewise.screen(
            table,
            out=tmp_path,
            negative=negative,
            treatment=treatment,
            within="none",
            settings=settings,
            report=False,
        )

    return run_screen


def get_feature_matrix(table):
    return table.select(select_feature_columns(table.columns)).to_numpy()


def simulate_correlated_features(rows, features, seed, missing=0.0):
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, 5))[:, random.integers(5, size=features)]
    values = values + random.normal(size=values.shape) * random.uniform(0.1, 0.6, features)
    values[:, ::3][random.random(values[:, ::3].shape) < missing] = np.nan
    return values * random.lognormal(0, 1, features) + random.normal(0, 50, features)


@given(st.integers(1, 9), st.floats(0, 1), st.floats(0, 1), st.integers(0, 99))
def test_column_statistics_match_numpy(rows, quantile, missing, seed):
    values = simulate_correlated_features(rows, 7, seed, missing)
    with warnings.catch_warnings(action="ignore"):
        expected = np.nanquantile(values, quantile, axis=0), np.nanmean(values, axis=0)
    np.testing.assert_allclose(
        (compute_column_quantile(values, quantile), compute_column_mean(values)), expected
    )


@ignore_pycytominer_warning
@pytest.mark.parametrize("reference", ["controls", "plate"])
@pytest.mark.parametrize("method", ["standardize", "robustize", "mad_robustize"])
def test_matches_pycytominer_with_equivalent_settings(screen, method, reference):
    import pycytominer

    table = simulate_profiles(LAYOUT, plates=2, features=1).drop("Cells_Simulated_0")
    names = [*(f"Cells_F{index}" for index in range(39)), "Nuclei_Correlation_RWC_DNA_ER"]
    table = table.hstack(
        pl.DataFrame(simulate_correlated_features(len(table), 40, 1, missing=0.04), names).fill_nan(None)
    )
    table = table.sample(fraction=1, shuffle=True, seed=0)
    samples = "all" if reference == "plate" else "Metadata_Compound == 'DMSO'"
    plates = table.to_pandas().groupby("Metadata_Plate")
    expected = pd.concat(pycytominer.normalize(wells, method=method, samples=samples) for _, wells in plates)
    operations = ["blocklist", "drop_na_columns", "variance_threshold", "correlation_threshold"]
    expected = pycytominer.feature_select(expected.sort_index(), operation=operations)

    results = screen(table, method=method, reference=reference, sphere=False)
    selected = select_feature_columns(expected.columns)
    assert 5 < len(selected) < 35
    assert select_feature_columns(results.normalized().columns) == selected
    np.testing.assert_allclose(
        get_feature_matrix(results.normalized()), expected[selected], rtol=1e-5, atol=1e-9
    )
    consensus = pycytominer.consensus(expected, replicate_columns=["Metadata_Compound"], features=selected)
    np.testing.assert_allclose(
        get_feature_matrix(results.treatments()), consensus[selected][1:], rtol=1e-5, atol=1e-9
    )


def test_normalization_matches_published_pediatric_atlas(screen, shared):
    settings = {"method": "standardize", "reference": "plate", "sphere": False, "max_correlation": 1}
    actual = screen(
        shared / ATLAS.format("annotated"), "cell_line=U2-OS", "cell_line", **settings
    ).normalized()
    published = pl.read_parquet(shared / ATLAS.format("normalized"))
    assert actual["Metadata_Well"].equals(published["Metadata_Well"])
    assert actual.width > 2500
    expected = published.select(select_feature_columns(actual.columns)).to_numpy()
    np.testing.assert_allclose(get_feature_matrix(actual), expected, atol=1e-6)


@ignore_pycytominer_warning
def test_selection_matches_pycytominer_on_pediatric_atlas(shared):
    import pycytominer

    table = pl.read_parquet(shared / ATLAS.format("normalized"))
    names = select_feature_columns(table.columns)[::4]
    operations = ["drop_na_columns", "variance_threshold", "correlation_threshold"]
    expected = pycytominer.feature_select(
        table.select(names).to_pandas(), features=names, operation=operations
    )
    actual = [
        names[index] for index in select_features(table.select(names).to_numpy(), names, blocklist=()).kept
    ]
    assert len(actual) < len(names) / 2
    assert actual == list(expected.columns)


@pytest.mark.parametrize("max_float64_values", [10**6, 0])
@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("row_count", [60, 150])
def test_correlations_exclude_missing_values_pairwise(monkeypatch, row_count, missing, max_float64_values):
    monkeypatch.setattr(correlations, "MAX_FLOAT64_VALUES", max_float64_values)
    values = simulate_correlated_features(row_count, 300, 2, missing)
    blocks = correlations.iterate_correlations(values, np.arange(300), correlations.compute_moments(values))
    actual = np.concatenate([block for _, block in blocks])
    np.testing.assert_allclose(
        actual, pd.DataFrame(values).corr(), atol=1e-12 if max_float64_values else 1e-5
    )


def test_records_reason_for_each_dropped_feature(screen):
    table = simulate_profiles(LAYOUT, features=20)
    first, is_control = pl.col("Cells_Simulated_0"), pl.col("Metadata_Compound") == "DMSO"
    table = table.with_columns(
        Constant=pl.when(is_control).then(0).otherwise(0.1),
        Incomplete=pl.when(pl.int_range(pl.len()) % 4 > 0).then(first),
        Duplicate=first * 2,
        Nuclei_Granularity_14_DNA=pl.col("Cells_Simulated_1").reverse(),
    )
    assert dict(screen(table).table("features").filter(~pl.col("Kept")).drop("Kept").rows()) == {
        "Constant": "constant in the controls",
        "Incomplete": "missing in 25% of the rows",
        "Duplicate": "correlated with Cells_Simulated_0",
        "Nuclei_Granularity_14_DNA": "blocklist",
    }


@pytest.mark.parametrize("shape", [(8, 30), (40, 6)])
def test_sphering_equals_regularized_inverse_square_root(shape):
    controls = np.random.default_rng(0).uniform(-2, 2, shape)
    covariance = controls.T @ controls
    variances, vectors = np.linalg.eigh(covariance + 0.5 * covariance.trace() / shape[1] * np.eye(shape[1]))
    expected = vectors / np.sqrt(variances) @ vectors.T
    actual = fit_sphering(controls, ridge=0.5).apply(np.eye(shape[1]))
    np.testing.assert_allclose(actual / actual.trace(), expected / expected.trace(), atol=1e-6)


@given(st.floats(0.1, 1e4), st.sampled_from([0, 0.1]), st.integers(0, 99))
def test_tail_compression_preserves_length_and_order(scale, missing, seed):
    random = np.random.default_rng(seed)
    values = random.standard_t(2, (4, 150)) * scale
    values[random.random(values.shape) < missing] = np.nan
    values[0] = 0
    compressed = compress_tails(values.copy())
    np.testing.assert_array_equal(np.isnan(compressed), np.isnan(values))
    np.testing.assert_allclose(np.nansum(compressed**2, axis=1), np.nansum(values**2, axis=1))
    np.testing.assert_array_equal(compressed.argsort(kind="stable"), values.argsort(kind="stable"))


def test_tail_compression_is_logarithmic_beyond_the_threshold():
    values = np.zeros((1, 100))
    values[0, :3] = 1, -2 * np.e, 2 * np.e**2
    np.testing.assert_array_equal(compress_tails(values[:, :99].copy()), values[:, :99])
    compressed = compress_tails(values)[0]
    np.testing.assert_allclose(compressed[:3] / compressed[0], [1, -4, 6])


def test_stored_fit_reproduces_stored_profiles(screen):
    table = simulate_profiles(LAYOUT, plates=2, features=50)
    results = screen(table)
    fit = safetensors.numpy.load_file(results.folder / "fit.safetensors")
    z = ((get_feature_matrix(table)[-1] - fit["center"][1]) / fit["scale"][1])[
        results.table("features")["Kept"]
    ]
    z += (z @ fit["directions"].T * (fit["gains"] - 1)) @ fit["directions"]
    np.testing.assert_allclose(get_feature_matrix(results.normalized())[-1], z, atol=1e-5)


@pytest.mark.parametrize(("controls", "plates"), [(16, 1), (6, 4)])
def test_held_out_controls_match_inactive_treatments(screen, controls, plates):
    compounds = ["DMSO"] * controls + [f"c{index}" for index in range(30)]
    results = screen(simulate_profiles(compounds, plates=plates, features=400))
    wells = results.well_scores().with_columns(
        Length=np.linalg.norm(get_feature_matrix(results.normalized()), axis=1)
    )
    ratios = wells.filter(Role="negative").median().select("Distance", "Length") / (
        wells.filter(Role="treatment").median().select("Distance", "Length")
    )
    assert ratios.row(0) == pytest.approx((1, 1), abs=0.1)


def test_pooled_scale_is_robust_to_one_failed_control():
    values, plates = np.random.default_rng(0).normal(size=(24, 100)), np.repeat(list("abcd"), 6)
    values[3] *= 1000
    assert np.median(fit_scaling(values, plates).scale) < 1.8


def test_sparse_features_do_not_dominate_distance(screen):
    table, random = simulate_profiles(LAYOUT, effects={"c0": 6}), np.random.default_rng(0)
    sparse = np.where(random.random((48, 10)) < 0.15, random.uniform(1, 4, (48, 10)), 0)
    sparse[:12, 0] = 0
    sparse += random.normal(0, 1e-7, sparse.shape)
    wells = screen(table.hstack(pl.DataFrame(sparse))).well_scores()
    is_active = wells["Treatment"].eq_missing("c0")
    assert wells.filter(is_active)["Distance"].min() > 1.3 * wells.filter(~is_active)["Distance"].max()


@pytest.mark.parametrize("compounds", [LAYOUT, ["DMSO", "c0"] * 16])
def test_retains_features_correlated_only_by_strong_treatment(screen, compounds):
    results = screen(simulate_profiles(compounds, effects={"c0": 100}))
    assert results.table("features")["Kept"].all()


def test_rejects_plate_without_usable_controls(screen):
    table = simulate_profiles(LAYOUT, plates=3, features=10)
    is_removed = (pl.col("Metadata_Plate") == "P002") & (pl.col("Metadata_Compound") == "DMSO")
    without_cells = table.with_columns(Metadata_CellCount=pl.when(is_removed).then(0).otherwise(500))
    for invalid in (table.filter(~is_removed), without_cells):
        with pytest.raises(InputError, match=r"no usable negative control for normalization: P002\."):
            screen(invalid)
    with pytest.raises(InputError, match="too few"):
        screen(table[10:48])


def test_removes_row_and_column_effects(screen):
    compounds = np.random.default_rng(0).permutation(["DMSO"] * 32 + [f"c{index}" for index in range(160)])
    table = simulate_profiles(compounds, effects={"c0": 8}, features=40)
    features, edge = pl.selectors.starts_with("Cells_"), pl.col("Metadata_Well").str.contains("^A|24$")
    drift = pl.col("Metadata_Well").str.count_matches("^A|24$")
    table = table.with_columns(features + features.std() * drift * 4)
    before, after = (
        screen(table, position_effects=enabled, sphere=False).well_scores() for enabled in (False, True)
    )
    assert before.filter(edge)["Distance"].median() > 2
    assert after.filter(edge)["Distance"].median() < 1.15
    assert after.sort("Distance")["Treatment"][-1] == "c0"


def test_harmony_reduces_batch_effect_absent_from_controls(screen):
    pytest.importorskip("harmonypy")
    table = simulate_profiles(LAYOUT, plates=2, features=10)
    shifted = (pl.col("Metadata_Plate") == "P002") & (pl.col("Metadata_Compound") != "DMSO")
    features = pl.selectors.starts_with("Cells_")
    table = table.with_columns(features + features.head(48).std() * shifted)

    def compute_batch_distance(**settings):
        values = get_feature_matrix(screen(table, sphere=False, **settings).normalized())
        return np.linalg.norm(values[12:48].mean(axis=0) - values[60:].mean(axis=0))

    assert compute_batch_distance(harmony="Plate") < 0.7 * compute_batch_distance()


def test_bbbc021_nearest_neighbors_share_mechanism(screen, shared):
    table = pl.read_parquet(shared / "tables/bbbc021/wells.parquet")
    mechanism = dict(table.select("Metadata_Compound", "Metadata_MOA").rows())
    treatments = screen(table.drop("Metadata_MOA"), treatment="Compound,Concentration").treatments()
    compounds, profiles = (
        treatments["Metadata_Compound"].to_numpy(),
        normalize_rows(get_feature_matrix(treatments)),
    )
    nearest = np.where(compounds[:, None] == compounds, -1, profiles @ profiles.T).argmax(axis=1)
    mechanisms = np.array([mechanism[compound] for compound in compounds])
    assert len(mechanisms) == 103
    assert (mechanisms == mechanisms[nearest]).sum() >= 95
    keys = ["Metadata_Compound", "Metadata_Concentration"]
    batches = treatments.select(keys).join(
        table.group_by(keys).agg(pl.col("Metadata_Batch").unique()), on=keys, maintain_order="left"
    )["Metadata_Batch"]
    is_excluded = np.array([[bool(set(a) & set(b)) for b in batches.to_list()] for a in batches.to_list()])
    nearest = np.where(is_excluded | (compounds[:, None] == compounds), -1, profiles @ profiles.T).argmax(
        axis=1
    )
    assert (mechanisms == mechanisms[nearest]).sum() >= 76
