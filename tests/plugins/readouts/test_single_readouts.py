"""Screens of single read-outs, compared with implementations that are written from the definitions."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

import platewise
from platewise import InputError, SettingError
from platewise.plates import format_well

ROWS, COLUMNS = np.divmod(np.arange(384), 24)
IS_NEGATIVE, IS_POSITIVE = np.isin(COLUMNS, [0, 1, 22]), COLUMNS == 23


def build_plate(values, names=None, plate="Plate1", **columns):
    """Columns 1, 2 and 23 are DMSO, and 24 is the positive control. By default, each well is a compound."""
    names = np.array([f"c{index}" for index in range(384)] if names is None else names)
    return pl.DataFrame(
        {
            "Metadata_Plate": plate,
            "Metadata_Well": [
                format_well(row + 1, column + 1) for row, column in zip(ROWS, COLUMNS, strict=True)
            ],
            "Metadata_Compound": np.select([IS_NEGATIVE, IS_POSITIVE], ["DMSO", "reference"], names),
            "Signal": np.where(IS_POSITIVE, values / 10, values),
            **columns,
        }
    )


def simulate_signal(seed=0):
    return np.random.default_rng(seed).normal(1000, 50, 384)


@pytest.fixture
def screen(tmp_path):
    defaults = {
        "out": tmp_path,
        "negative": "Compound=DMSO",
        "positive": "Compound=reference",
        "report": False,
    }
    return lambda table, **options: platewise.screen(
        table, **defaults | {"treatment": "Compound", "readout": "Signal"} | options
    )


def list_hits(results):
    return set(results.hits().filter("Hit", Role="treatment")["Treatment"])


def compute_b_scores(values):
    residuals = values.reshape(16, 24)[:, :23].copy()
    for _ in range(10):
        residuals -= np.median(residuals, axis=1, keepdims=True)
        residuals -= np.median(residuals, axis=0, keepdims=True)
    return residuals.ravel() / stats.median_abs_deviation(residuals, axis=None, scale="normal")


def test_scores_match_their_definitions(screen):
    plates = [
        build_plate(gain * (simulate_signal(gain) + 10 * ROWS), ROWS.astype(str), f"Plate{gain}")
        for gain in (1, 3)
    ]
    results = screen(pl.concat(plates))
    for index, plate in enumerate(plates):
        values, wells = plate["Signal"].to_numpy(), results.table("readout_wells")[384 * index :][:384]
        negative, positive = values[IS_NEGATIVE], values[IS_POSITIVE]
        center = np.median(negative)
        np.testing.assert_allclose(wells["PercentOfControl"], 100 * values / center)
        np.testing.assert_allclose(
            wells["PercentInhibition"], 100 * (center - values) / (center - np.median(positive))
        )
        np.testing.assert_allclose(
            wells["RobustZ"], (values - center) / stats.median_abs_deviation(negative, scale="normal")
        )
        np.testing.assert_allclose(wells["BScore"].filter(~IS_POSITIVE), compute_b_scores(values), atol=1e-9)
        z_prime = 1 - 3 * (negative.std(ddof=1) + positive.std(ddof=1)) / (negative.mean() - positive.mean())
        assert results.table("readout_plates")["ZPrime"][index] == pytest.approx(z_prime)
        assert results.plates()["ZPrime"][index] == pytest.approx(z_prime)


def test_ssmd_and_q_values_match_their_definitions(screen):
    table = build_plate(simulate_signal() - 200 * (ROWS == 3) * ~IS_NEGATIVE, ROWS.astype(str))
    scores = screen(table).table("readout_hits").filter(Role="treatment")
    treated, negative = (table.filter(Metadata_Compound=name)["Signal"] for name in ("3", "DMSO"))
    expected = (treated.mean() - negative.mean()) / (treated.var() + negative.var()) ** 0.5
    assert scores.filter("Hit").select("Treatment", "Direction", "SSMD").rows() == [
        ("3", "decrease", pytest.approx(expected))
    ]
    np.testing.assert_allclose(scores["Q"], stats.false_discovery_control(scores["P"]))


def test_p_values_approach_a_z_test_without_position_effects(screen):
    values = simulate_signal()
    wells = screen(build_plate(values)).table("readout_hits").filter(Role="treatment")
    assert np.corrcoef(stats.norm.isf(wells["P"] / 2), np.abs(wells["Value"] - 1000) / 50)[0, 1] > 0.9
    assert stats.kstest(wells["P"], "uniform").pvalue > 0.01


def test_finds_single_wells_despite_failed_controls_and_an_edge_effect(screen):
    ring = np.min([ROWS, COLUMNS, 15 - ROWS, 23 - COLUMNS], axis=0)
    values, actives = simulate_signal() - 200 * np.exp(-ring), np.arange(10) * 25 + 29
    values[actives] -= 300
    values[[24, 49]] = 0, 5000
    hits, expected = list_hits(screen(build_plate(values))), {f"c{index}" for index in actives}
    assert len(hits & expected) >= 9
    assert len(hits - expected) <= 1


@pytest.mark.parametrize(
    "units", [ROWS * 12 + COLUMNS // 2, ROWS // 4 * 24 + COLUMNS], ids=["pairs", "columns"]
)
def test_position_effects_and_failed_wells_are_no_hits(screen, units):
    rng, readouts = np.random.default_rng(1), {}
    for index in range(12):
        offsets = rng.normal(0, 50, 16)[ROWS] + rng.normal(0, 50, 24)[COLUMNS] + rng.normal(0, 10) * COLUMNS
        readouts[f"Signal{index}"] = (simulate_signal(index) + offsets) * (rng.random(384) > 0.01)
    results = screen(
        build_plate(simulate_signal(), units.astype(str), **readouts),
        readout=list(readouts),
        settings={"readouts.fdr": 0.6},
    )
    # With 12 read-outs, each is tested at an FDR of 0.05.
    assert results.table("readout_hits").filter("Hit", Role="treatment")["Readout"].n_unique() <= 2


def test_finds_every_treatment_if_all_are_active(screen):
    values = simulate_signal() - np.where(IS_NEGATIVE, 0, 300 + 20 * COLUMNS)
    assert len(list_hits(screen(build_plate(values, COLUMNS.astype(str))))) == 20


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"threshold": 6}, {"c30", "c60", "c90"}),
        ({"threshold": 6, "direction": "decrease"}, {"c30", "c60"}),
        ({"threshold": -6, "metric": "BScore"}, {"c30", "c60"}),
        ({"threshold": 50, "metric": "PercentOfControl"}, {"c30"}),
        ({"threshold": 150, "metric": "PercentOfControl"}, {"c90"}),
        ({"threshold": 70, "metric": "PercentInhibition"}, {"c30"}),
        ({"direction": "increase"}, {"c90"}),
    ],
)
def test_threshold_and_direction_select_hits(screen, settings, expected):
    values = simulate_signal()
    values[[30, 60, 90]] = 200, 550, 1800
    assert (
        list_hits(
            screen(
                build_plate(values), settings={f"readouts.{key}": value for key, value in settings.items()}
            )
        )
        == expected
    )


def test_ratio_decides_the_hits(screen):
    size = np.random.default_rng(1).uniform(1, 2, 384) * (1 + 9 * (np.arange(384) == 60))
    values = simulate_signal() * size * (1 + (np.arange(384) == 30))
    size[100] = 0
    results = screen(build_plate(values, **{"Area, um2/cell": size}), readout="signal / Area, um2/cell")
    assert list_hits(results) == {"c30"}
    assert results.hits().filter(Treatment="c100")["Value"].item() is None


def test_readout_that_is_zero_in_all_controls(screen):
    assert list_hits(screen(build_plate(60.0 * (np.arange(384) == 30) + (np.arange(384) == 60)))) == {"c30"}


@pytest.mark.parametrize(("column", "readout"), [("Cell Count", None), ("Metadata_CellCount", "CellCount")])
def test_cell_count_is_a_readout(screen, column, readout):
    counts = np.random.default_rng(0).poisson(500, 384)
    counts[[30, 60]] = 30, 0
    table = build_plate(counts).with_columns(pl.col("Signal").round()).rename({"Signal": column})
    results = screen(
        table if readout is None else table.with_columns(Area=simulate_signal()), readout=readout
    )
    assert list_hits(results) == {"c30", "c60"}
    assert results.hits().filter(Treatment="c30")["PercentOfControl"].item() == pytest.approx(6, abs=0.2)


def test_ic50_matches_a_least_squares_fit(screen):
    def compute_response(log_dose, bottom, top, hill, log_ic50):
        return bottom + (top - bottom) / (1 + np.exp(hill * (log_dose - log_ic50)))

    doses = np.where(IS_NEGATIVE | IS_POSITIVE, np.nan, 0.001 * 3.0 ** ((COLUMNS - 2) // 2))
    means = np.where(
        np.isnan(doses) | (ROWS > 1), 1000, compute_response(np.log(doses), 300, 1000, 1.2, np.log(0.2))
    )
    table = build_plate(means + (simulate_signal() - 1000) / 3, (ROWS > 1).astype(str), Metadata_Dose=doses)
    results = screen(table, dose="Dose")
    series = table.filter(Metadata_Compound="False")
    fitted = optimize.curve_fit(
        compute_response, np.log(series["Metadata_Dose"].to_numpy()), series["Signal"], [300, 1000, 1, -1]
    )[0]
    hit = results.hits().filter("Hit", Role="treatment").row(by_predicate=pl.lit(True), named=True)
    assert hit["IC50"] == pytest.approx(np.exp(fitted[3]), rel=0.02)
    assert hit["IC50_Low"] < np.exp(fitted[3]) < hit["IC50_High"]
    half = (
        np.median(table["Signal"].filter(IS_NEGATIVE)) + np.median(table["Signal"].filter(IS_POSITIVE))
    ) / 2
    expected = optimize.brentq(lambda x: compute_response(x, *fitted) - half, -10, 10)
    assert hit["AbsoluteIC50"] == pytest.approx(np.exp(expected), rel=0.02)


@pytest.mark.parametrize("readout", ["Signal", None])
def test_gene_requires_reagents_that_agree(screen, readout):
    genes, reagents = (
        COLUMNS.astype(str),
        [f"si{column}-{row // 4}" for row, column in zip(ROWS, COLUMNS, strict=True)],
    )
    shifts = {"si4-0": -600, "si4-2": -500, "si9-1": -900, "si15-0": -600, "si15-3": 600}
    values = simulate_signal() + [shifts.get(reagent, 0) for reagent in reagents]
    table = build_plate(
        values, genes, Metadata_siRNA=reagents, Area=simulate_signal(1), Shape=simulate_signal(2)
    )
    options = {"negative": "Gene=DMSO", "positive": "Gene=reference", "readout": readout}
    table = table.rename({"Metadata_Compound": "Metadata_Gene"})
    results = screen(table, treatment="Gene", **options)
    assert list_hits(results) == {"4"}
    assert set(results.table("reagents").filter("Hit", Role="treatment")["Metadata_siRNA"]) == set(shifts)
    by_reagent = screen(table, treatment="siRNA", **options)
    assert list_hits(by_reagent) == set(shifts)
    assert by_reagent.table("genes").filter("Hit").select(
        "Metadata_Gene", "Reagents", "AgreeingReagents"
    ).rows() == [("4", 4, 2)]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"readout": "Signal/Signl"}, SettingError, "Unknown read-out 'Signl'. Did you mean 'Signal'"),
        ({"readout": "__import__('os').getpid()"}, SettingError, "a ratio of two columns"),
        ({"readout": "Compound"}, InputError, "Compound has no finite number"),
        (
            {"settings": {"readouts.threshold": -3, "readouts.direction": "increase"}},
            SettingError,
            "cannot reach",
        ),
    ],
)
def test_rejects_invalid_readouts(screen, options, error, cause):
    with pytest.raises(error, match=cause):
        screen(build_plate(simulate_signal()), **options)


@pytest.mark.parametrize("evidence", ["control", "count", "features"])
def test_withholds_single_wells_that_look_failed(screen, evidence):
    rng, values = np.random.default_rng(2), simulate_signal(2)
    values[[30, 60]] = 10, 1600
    is_failed = np.arange(384) == 30
    values[24] *= evidence != "control"
    columns = {
        "count": {"Metadata_CellCount": rng.poisson(np.where(is_failed, 100, 500))},
        "features": {f"Feature{index}": rng.normal(size=384) * (1 + 20 * is_failed) for index in range(30)},
    }
    results = screen(build_plate(values, **columns.get(evidence, {})))
    assert list_hits(results) == {"c60"}
    assert results.table("readout_hits").filter(Treatment="c30")["Status"].item() == "possibly failed well"


def test_finds_known_actives_on_plates_with_six_controls(screen, shared):
    """The Aurora kinase inhibitor AZ-A enlarges cells. Most other treatments are active too."""
    options = {"treatment": "Compound,Concentration", "readout": "Cells_AreaShape_Area", "positive": None}
    hits = screen(shared / "tables/bbbc021/wells.parquet", **options).hits()
    assert hits.filter(Metadata_Compound="AZ-A")["Hit"].mean() > 0.8
    assert hits["Hit"].sum() > 40
