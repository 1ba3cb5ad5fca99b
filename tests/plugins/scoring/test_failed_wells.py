import numpy as np
import polars as pl
import pytest

from platewise.profiles import simulate_profiles

FEATURES = pl.selectors.starts_with("Cells_")
ACTIVES = {f"c{index}": 6 for index in range(10)}
SUSPECT = "possibly failed well"


def simulate_single_wells(control_count, treatment_count, **options):
    compounds = ["DMSO"] * control_count + [f"c{index}" for index in range(treatment_count)]
    return simulate_profiles(compounds, **options)


def amplify_noise(table, rows, factor):
    factors = pl.when(pl.int_range(pl.len()).is_in(rows)).then(factor).otherwise(1)
    return table.with_columns((FEATURES - FEATURES.median()) * factors + FEATURES.median())


def get_hits(results):
    return set(results.hits().filter("Hit")["Treatment"])


def get_wells(results, status):
    return results.well_scores().filter(Status=status)["Metadata_Well"].to_list()


@pytest.mark.parametrize(("control_count", "size"), [(16, 60), (32, 9), (64, 30)])
def test_two_failed_controls_do_not_hide_actives(screen, control_count, size):
    effects = ACTIVES | {"DMSO": [size, 0, -size] + [0] * (control_count - 3)}
    results = screen(simulate_single_wells(control_count, 200, effects=effects, features=100))
    assert get_hits(results) == set(ACTIVES)
    assert any("P001 A01" in message and "excluded" in message for message in results.messages)


def test_failed_control_is_not_counted(screen):
    results = screen(amplify_noise(simulate_single_wells(24, 4, features=30), [2], 20))
    assert get_wells(results, "failed well") == ["A03"]
    assert results.plates().select("ScoredWells", "NegativeWells").row(0) == (27, 23)


def test_failed_control_of_pair_is_identified_by_other_plates(screen):
    results = screen(amplify_noise(simulate_single_wells(2, 2, plates=12, features=30), [5], 40))
    assert results.well_scores()["Status"].eq("failed well").arg_true().to_list() == [5]
    assert get_hits(results) == set()


def test_failed_single_wells_are_withheld_and_actives_remain(screen):
    table = amplify_noise(simulate_single_wells(24, 200, effects={"c0": 10}, features=50), [48, 72], 15)
    results = screen(table)
    assert get_hits(results) == {"c0"}
    assert get_wells(results, SUSPECT) == ["C01", "D01"]
    assert results.hits().filter(Status=SUSPECT)["Treatment"].to_list() == ["c24", "c48"]


def test_more_gross_wells_than_plausible_failures_are_hits(screen):
    table = amplify_noise(simulate_single_wells(24, 200, features=50), list(range(24, 224, 20)), 15)
    assert len(get_hits(screen(table))) == 10


def test_well_that_resembles_failed_control_is_withheld(screen):
    table = simulate_single_wells(24, 100, effects={"DMSO": [30] + [0] * 23, "c0": 30}, features=50)
    table = pl.concat(
        [table[:-1], table[0].with_columns(Metadata_Well=pl.lit("P24"), Metadata_Compound=pl.lit("x"))]
    )
    results = screen(table)
    assert get_hits(results) == {"c0"}
    assert get_wells(results, SUSPECT) == ["P24"]


def test_gross_doses_that_agree_are_hits(screen):
    table = simulate_profiles(["DMSO"] * 24 + [f"c{index // 4}" for index in range(200)], features=50)
    is_active = pl.col("Metadata_Well").is_in(["B03", "B04"])
    table = table.with_columns(
        FEATURES + 10 * FEATURES.std() * is_active, Metadata_Dose=pl.int_range(pl.len()) % 4 + 1
    )
    assert get_hits(screen(table, treatment="Compound,Dose", dose="Dose")) == {"c0, 3", "c0, 4"}


def test_outlier_in_image_quality_is_withheld(screen):
    table = simulate_single_wells(24, 40, effects={"c0": 20, "c1": 20}, features=5)
    focus = np.random.default_rng(0).normal(1, 0.05, len(table))
    focus[24] = 0.1
    results = screen(table.with_columns(Metadata_FocusScore=focus))
    assert get_hits(results) == {"c1"}
    assert get_wells(results, SUSPECT) == ["B01"]


def test_empty_single_well_is_withheld_if_control_is_empty_too(screen):
    counts = pl.when(pl.col("Metadata_Well").is_in(["A01", "B01"])).then(0).otherwise("Metadata_CellCount")
    hits = screen(simulate_single_wells(24, 100, features=20).with_columns(Metadata_CellCount=counts)).hits()
    assert hits.filter("Lethal").select("Hit", "Status").rows() == [(False, SUSPECT)]


@pytest.mark.parametrize("feature_count", [2, 5])
def test_single_well_actives_in_few_features_are_hits(screen, feature_count):
    effects = ACTIVES | {"DMSO": [40, -40] + [0] * 30}
    hits = get_hits(screen(simulate_single_wells(32, 352, effects=effects, features=feature_count)))
    assert len(hits & set(ACTIVES)) >= 9
    assert len(hits - set(ACTIVES)) <= 1
