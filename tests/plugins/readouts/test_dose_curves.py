import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import curve_fit

from platewise.profiles import simulate_profiles
from platewise_plugins.readouts.curves import fit_curve

DOSES = np.repeat(np.geomspace(0.01, 30, 8), 3)
X = np.log(DOSES)
NOISE = np.random.default_rng(0).normal(size=len(X))


def evaluate_logistic(x, bottom, top, slope, midpoint):
    return bottom + (top - bottom) / (1 + np.exp(-slope * (x - midpoint)))


@given(
    st.integers(-30, 20).map(lambda tenths: tenths / 10 + 0.05),
    st.floats(0.7, 2),
    st.sampled_from([-1e-6, -1, 1, 1e6]),
)
def test_fit_matches_scipy_at_any_scale(midpoint, slope, scale):
    y = evaluate_logistic(X, 1, 3, slope, midpoint) + 0.05 * NOISE
    expected = curve_fit(evaluate_logistic, X, y, (1, 3, slope, midpoint))[0]
    curve = fit_curve(X, y * scale)
    actual = curve.bottom / scale, curve.top / scale, curve.slope, curve.midpoint
    assert actual == pytest.approx(expected, abs=0.01)
    assert curve.low < curve.midpoint < curve.high


def test_interval_has_nominal_coverage():
    noises = np.random.default_rng(1).normal(0, 0.1, (150, len(X)))
    curves = [fit_curve(X, evaluate_logistic(X, 0, 1, 1, -0.5) + noise) for noise in noises]
    assert 0.9 <= np.mean([curve.low <= -0.5 <= curve.high for curve in curves]) < 1


@pytest.mark.parametrize(
    ("x", "y", "failure_reason"),
    [
        (X, NOISE, "no trend with dose"),
        (X, np.full(len(X), 0.1), "no trend with dose"),
        (X[:9], X[:9], "fewer than 4 usable doses"),
        (X[:12:3], X[:12:3], "fewer than 5 usable wells"),
        (X, evaluate_logistic(X, 0, 1, 1, 6), "EC50 above the highest dose"),
        (X, evaluate_logistic(X, 0, 1, 1, -7), "EC50 below the lowest dose"),
    ],
)
def test_failed_fit_reports_reason(x, y, failure_reason):
    curve = fit_curve(x, y)
    assert curve.failure_reason == failure_reason
    assert np.isnan(curve.midpoint)


@pytest.fixture
def titrations():
    effects = {"graded": 15 * DOSES / (DOSES + 0.5), "saturated": 10}
    table = simulate_profiles(
        ["DMSO"] * 16 + [*np.repeat(["flat", "graded", "saturated"], 24)], effects=effects
    )
    return table.with_columns(Metadata_Dose=np.concatenate([np.zeros(16), np.tile(DOSES, 3)]))


def test_compound_has_one_row_and_one_curve(screen, titrations):
    results = screen(titrations, dose="Dose")
    hits = results.hits()
    assert hits["Hit"].to_list() == [False, True, True]
    assert hits["DoseFit"].to_list() == ["no fit", "fit", "no fit"]
    assert hits["EC50"][1] == pytest.approx(0.5, rel=0.25)
    assert hits["Metadata_Dose"][1] > 5
    assert len(results.table("doses")) == 24
    assert len(results.treatments()) == 3


def test_ranked_doses_use_linear_axis(screen, titrations):
    ranked = titrations.with_columns(pl.col("Metadata_Dose").rank("dense") - 1)
    results = screen(ranked, treatment="Compound,Dose", dose="Dose")
    curve = results.table("dose_curves").row(1, named=True)
    assert (curve["Axis"], len(results.hits())) == ("linear", 24)
    assert curve["EC50"] == pytest.approx(1 + np.log(0.5 / 0.01) / (X[3] - X[0]), abs=0.25)


def test_fits_lincs_dose_series(screen, shared):
    results = screen(
        shared / "tables/lincs/SQ00015054_normalized_feature_select.csv.gz",
        negative="pert_type=control",
        treatment="pert_id",
        dose="mmoles_per_liter",
    )
    table = results.hits().join(results.table("dose_curves").select("Series", "Reason"), on="Series")
    fitted = table.filter(DoseFit="fit")
    assert len(fitted) >= 4
    assert fitted["Hit"].all()
    assert fitted["EC50"].is_between(0.04, 10).all()
    # The more potent ATPase inhibitor is near its plateau by the second dose.
    assert table.filter(Metadata_moa="ATPase inhibitor")["EC50"].min() < 0.1
    reasons = dict(table.select("Metadata_moa", "Reason").rows())
    assert reasons["proteasome inhibitor"] == "fewer than 4 usable doses"
    assert reasons["PKC activator"] == "a response at every dose, without a trend"
