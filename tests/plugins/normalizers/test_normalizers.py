"""The normalizers of the JUMP recipe and of typical variation normalization, against their definitions."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import linalg, stats

import platewise
from platewise.profiles import NormalizerContext, read_profiles, simulate_profiles
from platewise.profiles.batches import find_batches
from platewise.profiles.normalization import ProfileSettings
from platewise.profiles.normalizer_chain import load_normalizer
from platewise.profiles.preparation import prepare_screen

LAYOUT = ["DMSO"] * 12 + [f"c{index}" for index in range(8)] * 3


def normalize(name, values, reference, settings=None, **covariates):
    step = platewise.load_recipe(None, {name: settings or {}}).step("normalizer", name)
    context = replace(
        NormalizerContext.from_plates(np.zeros(len(values), int), values.shape[1]), **covariates
    )
    return step.transform_with_context(values, context, step.fit_with_context(values, context, reference))


def prepare(table, method, **options):
    settings = ProfileSettings(method=method, **options)
    normalizer = load_normalizer(platewise.load_recipe(), method)
    design = {"negative": "Compound=DMSO", "treatment": ["Compound"]}
    return prepare_screen(read_profiles(table), settings, normalizer, **design)


@pytest.mark.parametrize(("row_count", "tolerance"), [(60, 1e-12), (1024, 1e-12), (8000, 0.05)])
def test_inverse_normal_gives_blom_scores(row_count, tolerance):
    values = np.random.default_rng(0).standard_cauchy((row_count, 4))
    values[:, 1], values[::7, 2], values[:, 3] = values[:, 1].clip(-3, 3).round(), np.nan, 5
    usable, reference = np.arange(row_count) > 0, np.arange(row_count) % 4 == 1
    ranks = stats.rankdata(values[usable, :3], axis=0, nan_policy="omit")
    expected = stats.norm.ppf((ranks - 3 / 8) / (np.isfinite(ranks).sum(axis=0) + 1 / 4))
    expected -= np.nanmedian(expected[reference[usable]], axis=0)
    actual = normalize("inverse-normal", values, reference, usable=usable)
    np.testing.assert_allclose(actual[usable, :3], expected, atol=tolerance)
    assert np.isnan(actual[:, 3]).all()


@pytest.mark.parametrize("wells", ["all", "reference"])
def test_cell_count_regression_matches_least_squares(wells):
    random, plates, reference = np.random.default_rng(0), np.arange(90) // 30, np.arange(90) % 3 == 0
    counts = random.uniform(100, 500, 90) + 200 * plates
    values = random.normal(size=(90, 3)) + np.outer(counts, [0.02, -0.01, 0]) + 9 * plates[:, None]
    values[::6, 1], counts[4] = np.nan, np.nan
    actual = normalize("cell-count", values, reference, {"wells": wells}, plates=plates, cell_counts=counts)
    design = np.column_stack([counts, np.eye(3)[plates]])
    medians = np.array([np.median(counts[reference & (plates == plate)]) for plate in range(3)])
    for column, corrected in zip(values.T, actual.T, strict=True):
        rows = np.isfinite(column + counts) & (reference | (wells == "all"))
        slope = linalg.lstsq(design[rows], column[rows])[0][0]
        np.testing.assert_allclose(corrected, column - slope * np.nan_to_num(counts - medians[plates]))


def test_coral_matches_typical_variation_normalization():
    from sklearn.decomposition import PCA

    random, batches, reference = np.random.default_rng(0), np.arange(180) // 60, np.arange(180) % 2 == 0
    values = np.concatenate(
        [random.uniform(-1, 1, (60, 5)) @ random.uniform(-1, 1, (5, 5)) for _ in range(3)]
    )
    pca = PCA().fit(values[reference])
    whitening = pca.components_.T / np.sqrt(pca.explained_variance_)
    expected, ridge = values @ whitening, 0.5 * np.eye(5)
    target = linalg.sqrtm(np.cov(expected[reference].T) + ridge)
    for batch in range(3):
        source = linalg.sqrtm(np.cov(expected[reference & (batches == batch)].T) + ridge)
        expected[batches == batch] @= linalg.inv(source) @ target
    actual = normalize("coral", values, reference, batches=batches)
    np.testing.assert_allclose(actual @ whitening, expected, atol=1e-10)


def test_coral_preserves_one_batch_and_batches_without_controls():
    values, reference = np.random.default_rng(0).normal(size=(40, 30)), np.arange(40) < 12
    values[3, 4] = np.nan
    np.testing.assert_allclose(normalize("coral", values, reference, batches=np.arange(40) // 20), values)


def test_chain_fits_each_step_on_the_previous_output_without_held_out_controls():
    table = simulate_profiles(LAYOUT, plates=2, features=10)
    options = {"sphere": False, "max_correlation": 1, "folds": 2}
    scaled = prepare(table, "mad_robustize", **options)[0].folds[0].transform(np.arange(len(table)))
    screen, fits = prepare(table, "mad_robustize, coral", **options)
    reference = screen.negative.copy()
    reference[screen.folds[0].held_out] = False
    expected = normalize("coral", scaled, reference, batches=screen.raw.plate_indices)
    np.testing.assert_allclose(screen.folds[0].transform(np.arange(len(table))), expected)
    assert {"mad_robustize.center", "coral.corrections"} < set(fits.normalizer_fit.arrays)


@pytest.mark.parametrize(("control_count", "plate_count"), [(3, 1), (2, 3), (12, 2)])
def test_all_corrections_combine_after_the_default_scaling(control_count, plate_count):
    table = simulate_profiles(LAYOUT[12 - control_count :], effects={"c0": 30}, plates=plate_count)
    screen, fits = prepare(table, "cell-count,inverse-normal,coral")
    assert "pooled.center" in fits.normalizer_fit.arrays
    assert np.linalg.norm(screen.consensus, axis=1).argmax() == 0


def test_rejects_invalid_methods():
    table = simulate_profiles(LAYOUT, features=10).drop("Metadata_CellCount")
    with pytest.raises(platewise.InputError, match="'cell-count' requires cell counts"):
        prepare(table, "cell-count")
    with pytest.raises(platewise.SettingError, match="repeats a normalizer"):
        prepare(table, "coral,coral")
    with pytest.raises(platewise.SettingError, match="Week"):
        prepare(table, "coral", batch="Week")


@pytest.mark.parametrize(
    ("name", "labels", "column", "expected"),
    [
        ("Batch_Number", "aaaabb", None, [0, 0, 0, 0, 1, 1]),
        ("Batch", "ababab", None, [0, 0, 1, 1, 2, 2]),
        ("Week", "aaaabb", None, [0, 0, 1, 1, 2, 2]),
        ("Week", "ababab", "Week", [0, 1, 0, 1, 0, 1]),
    ],
)
def test_finds_batches_from_a_column_or_the_plates(name, labels, column, expected):
    table = simulate_profiles(["DMSO", "c0"], plates=3, features=2)
    wells = read_profiles(table.with_columns(pl.Series(f"Metadata_{name}", list(labels))))
    assert find_batches(wells, column).tolist() == expected
