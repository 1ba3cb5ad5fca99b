import numpy as np
import polars as pl
import pytest

from platewise.profiles import simulate_profiles

COMPOUND = pl.col("Metadata_Compound")


def test_toxicity_counts_cells_per_usable_area(screen):
    cells = {"DMSO": 400, "blurred": 100, "lethal": 20, "toxic": 120}
    table = simulate_profiles(["DMSO"] * 6 + [*cells][1:] * 2, plates=2, features=20)
    table = table.with_columns(
        Metadata_CellCount=COMPOUND.replace_strict(cells) * pl.col("Metadata_Plate").rank("dense"),
        Metadata_UsableArea=pl.when(COMPOUND == "blurred").then(1e6).otherwise(4e6),
    )
    hits = screen(table).hits()
    assert hits["Viability"].to_list() == pytest.approx([1, 0.05, 0.3])
    assert hits.select("Toxic", "Lethal").rows() == [(False, False), (True, True), (True, False)]


def test_viability_counts_border_cells_on_plates_that_have_totals(screen):
    table = simulate_profiles(["DMSO"] * 6 + ["large"] * 2, plates=2, features=20).with_columns(
        Metadata_CellCount=pl.when(COMPOUND == "DMSO").then(400).otherwise(48),
        Metadata_TotalCellCount=pl.when(pl.col("Metadata_Plate") == "P001").then(
            pl.when(COMPOUND == "DMSO").then(500).otherwise(95)
        ),
    )
    viability = screen(table).well_scores().filter(Treatment="large")["Viability"]
    assert viability.to_list() == pytest.approx([0.19, 0.19, 0.12, 0.12])


@pytest.mark.parametrize("replicates", [1, 3])
@pytest.mark.parametrize(("cell_count", "status"), [(0, "too few cells"), (30, "scored")])
def test_lethal_treatment_is_hit(screen, replicates, cell_count, status):
    table = simulate_profiles(["DMSO"] * 12 + ["inactive", "lethal"] * replicates, features=20)
    counts = pl.when(COMPOUND == "lethal").then(cell_count).otherwise("Metadata_CellCount")
    hits = screen(table.with_columns(Metadata_CellCount=counts)).hits()
    assert hits.select("Hit", "HitBy", "Status").rows() == [(False, None, "scored"), (True, "lethal", status)]


def test_toxicity_is_skipped_without_cell_counts(screen):
    results = screen(simulate_profiles(["DMSO"] * 8 + ["a"] * 4, features=20).drop("Metadata_CellCount"))
    assert "Viability" not in results.hits().columns
    assert "profiles.count_column" in results.messages[-1]


def test_z_prime_and_ssmd_match_closed_form(screen):
    table = simulate_profiles(["DMSO"] * 3 + ["plus"] * 3, plates=2, features=5)
    table = table.with_columns(Readout=np.array([-1, 0, 1, 28, 30, 32, -1, 0, 1, 1, 3, 5]))
    results = screen(table, positive="Compound=plus", settings={"separation.readout": "Readout"})
    assert results.plates()["ZPrime"].to_list() == pytest.approx([0.7, -2])
    assert results.plates()["SSMD"].to_list() == pytest.approx([30 / 5**0.5, 3 / 5**0.5])
    assert "(Z' below 0) on P002." in results.messages[-1]


@pytest.mark.parametrize(("effect", "low", "high"), [(0, -np.inf, -1), (10, 0.6, 1)])
def test_control_axis_does_not_separate_noise(screen, effect, low, high):
    table = simulate_profiles(["DMSO"] * 16 + ["plus"] * 8, effects={"plus": effect}, features=1000)
    assert low < screen(table, positive="Compound=plus").plates()["ZPrime"].item() < high


def test_nearest_treatment_is_annotated_and_different_substance(screen):
    groups = ["DMSO"] * 12 + ["x"] * 12 + ["y"] * 4
    table = simulate_profiles(groups, effects={"x": 6, "y": 6}).with_columns(
        Metadata_Compound=pl.Series(["DMSO"] * 12 + [*np.repeat(["known", "new", "newer", "other"], 4)]),
        Metadata_Dose=pl.int_range(pl.len()) % 2 + 1,
    )
    table = table.with_columns(
        Metadata_MOA=COMPOUND.replace_strict({"known": "X", "other": "Y"}, default=None)
    )
    hits = screen(table, treatment="Compound,Dose").hits()
    assert hits["NearestAnnotation"].to_list() == [*"YYXXXXXX"]
    assert hits["NearestCosine"][2] > 0.7 > hits["NearestCosine"][0]


def test_movers_are_ranked_by_shift_in_control_deviations(screen):
    table = simulate_profiles(["DMSO"] * 60 + ["drug"] * 5, features=30)
    shifts = {"Cells_Simulated_7": -20, "Cells_Simulated_2": 10}
    table = table.with_columns(
        pl.col(name) + pl.col(name).std() * size * (COMPOUND == "drug") for name, size in shifts.items()
    )
    movers = screen(table, settings={"movers.count": 2}).table("movers")
    assert movers["Feature"].to_list() == list(shifts)
    assert movers["Shift"].to_list() == pytest.approx([-20, 10], rel=0.15)
