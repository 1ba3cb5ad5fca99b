"""Groups with their own controls, several control labels, spellings and exclusions."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import platewise
from platewise import InputError, SettingError
from platewise.commands.run_screen import ScreenPlan
from platewise.profiles import ScreenResults, select_wells
from platewise.profiles.spellings import merge_spellings

COMPOUND, WELL, PLATE = pl.col("Metadata_Compound"), pl.col("Metadata_Well"), pl.col("Metadata_Plate")
COMPOUNDS = ["DMSO", "a", "b", "active", "c", "DMSO"]


def simulate_lines(column="CellLine", *, offset=30, plates=1, seed=0):
    """Rows A to H are one line and I to P another. Only the second responds to the active compound."""
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "Metadata_Plate": f"Plate{plate + 1}",
            "Metadata_Well": f"{'ABCDEFGHIJKLMNOP'[row]}{index + 1:02}",
            "Metadata_Compound": COMPOUNDS[(index + row) % 6],
            f"Metadata_{column}": "knockout" if row > 7 else "parental",
        }
        | {f"Feature{n}": 100 + rng.normal() + offset * (row > 7) for n in range(4)}
        | {"Reporter": 100 + rng.normal() + 20 * (row > 7 and COMPOUNDS[(index + row) % 6] == "active")}
        for plate in range(plates)
        for row in range(16)
        for index in range(6)
    )


@pytest.fixture
def screen(tmp_path):
    defaults = {"out": tmp_path / "screen", "negative": "Compound=DMSO", "treatment": "Compound"}
    return lambda table, **options: platewise.screen(table, **defaults | {"report": False} | options)


def list_hits(results):
    return results.hits().filter("Hit")["Treatment"].to_list()


@pytest.mark.parametrize(
    ("column", "offset", "options"),
    [
        ("Cell Type", 0, {}),
        ("Background", 30, {}),
        ("Background", 3, {"treatment": "Background,Compound"}),
        ("Background", 0, {"within": "background"}),
    ],
)
def test_scores_each_group_against_its_own_controls(screen, column, offset, options):
    results = screen(simulate_lines(column, offset=offset), **options)
    assert list_hits(results) == ["knockout, active"]
    assert results.record["design"]["within"] == [f"Metadata_{column}"]
    assert results.plates().select("Metadata_WithinGroup", "NegativeWells").rows() == [
        ("knockout", 16),
        ("parental", 16),
    ]
    assert any(f"--within {column}" in message for message in results.messages) == ("within" not in options)


@pytest.mark.parametrize(
    ("column", "offset", "options"),
    [("Operator", 0, {}), ("Replicate", 30, {}), ("CellLine", 30, {"within": "none"})],
)
def test_keeps_plates_undivided(screen, column, offset, options):
    results = screen(simulate_lines(column, offset=offset), **options)
    assert (results.record["design"]["within"], len(results.hits())) == ([], 4)


def test_gradient_across_two_libraries_is_no_group(screen):
    table = simulate_lines("Library", offset=0).with_columns(pl.col("Feature0") + pl.int_range(96) // 6)
    assert screen(table).record["design"]["within"] == []


def test_splits_treatments_of_lines_on_separate_plates(screen):
    table = simulate_lines().with_columns(Metadata_Plate=pl.col("Metadata_CellLine").str.head(1))
    assert list_hits(screen(table)) == ["knockout, active"]


def test_unused_wells_need_no_group(screen):
    is_used = WELL != "A02"
    table = simulate_lines().with_columns(
        pl.when(is_used).then(pl.col("Metadata_CellLine", "Metadata_Compound"))
    )
    results = screen(table, report=True)
    assert (list_hits(results), len(results.plates())) == (["knockout, active"], 2)


def test_rejects_group_without_controls(screen):
    table = simulate_lines().with_columns(
        Metadata_CellLine=pl.when(WELL == "A02").then(pl.lit("rescue")).otherwise("Metadata_CellLine")
    )
    with pytest.raises(InputError, match=r"no usable negative control.*Plate1 \(rescue\)"):
        screen(table)


@pytest.mark.parametrize("negative", [["Compound=DMSO", "Compound=a"], "Compound=dmso, A"])
def test_accepts_several_negative_labels(screen, negative):
    results = screen(simulate_lines("Operator", offset=0), negative=negative)
    assert results.plates()["NegativeWells"].to_list() == [48]
    assert results.hits()["Treatment"].to_list() == ["active", "b", "c"]


def test_each_negative_label_must_match():
    metadata = pl.DataFrame({"Metadata_C": ["1,2-diol", "neg  Control", "1 mM", "1 MM"]})
    assert select_wells(metadata, ["C=1,2-diol", "C=NegControl", "C=1mM"]).tolist() == [
        True,
        True,
        True,
        False,
    ]
    with pytest.raises(SettingError, match="No well matches C=water"):
        select_wells(metadata, "C=neg control,water")


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["MG 132", "mg132", "Mg\u00a0132", "MG  132"], 1),
        (["MM-102", "mm-102"], 1),
        (["Taxol 1 mM", "taxol 1mM"], 1),
        (["10 uM", "10 UM"], 1),
        (["NaCl 1 mM", "NaCl 1 MM"], 2),
        (["mM", "MM"], 2),
        (["mix 1 2 3", "mix 1 23", "mix 12 3"], 3),
    ],
)
def test_merges_spellings_unless_case_has_meaning(names, count):
    assert merge_spellings(pl.Series("Metadata_Compound", names)).n_unique() == count


def test_chemical_structures_are_case_sensitive():
    assert merge_spellings(pl.Series("Metadata_SMILES", ["c1ccccc1", "C1CCCCC1"])).n_unique() == 2


def test_reports_merged_spellings(screen):
    table = simulate_lines("Operator", offset=0)
    edited = table.with_columns(
        pl.when(WELL == "A04").then(pl.lit("Act ive")).otherwise(COMPOUND).alias("Metadata_Compound")
    )
    expected, results = screen(table).hits(), screen(edited)
    assert_frame_equal(results.hits(), expected)
    assert "'Act ive' as 'active'" in results.messages[0]
    assert "Act ive" in results.well_scores()["Metadata_Compound"]


def test_excluding_equals_deleting_rows(screen):
    table = simulate_lines(plates=3)
    is_dropped = (
        (PLATE == "Plate3") | (WELL == "A01") | ((PLATE == "Plate2") & (WELL == "B02")) | (COMPOUND == "c")
    )
    expected = screen(table.filter(~is_dropped)).hits()
    results = screen(table, exclude="Plate3, a1,Plate2:B2,Compound=c")
    assert_frame_equal(results.hits(), expected)
    assert results.messages[0] == "Excluded 1 plate: Plate3."
    for column in (
        pl.when(is_dropped).then(pl.lit("bubble")).otherwise(pl.lit("No")),
        is_dropped.cast(pl.Int64),
    ):
        assert_frame_equal(
            screen(table.with_columns(Exclude=column)).hits().drop("Metadata_Exclude"), expected
        )


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ("A24", "matches no well or plate"),
        ("Plate9:A01", "The plates are Plate1"),
        ("Plate1", "All wells are excluded"),
        ("A01:1", "profiles are from a table"),
    ],
)
def test_rejects_invalid_exclusions(screen, item, cause):
    with pytest.raises(SettingError, match=cause):
        screen(simulate_lines(), exclude=item)


def test_cli_passes_the_design(cli, tmp_path):
    simulate_lines().write_csv(tmp_path / "wells.csv")
    options = "--negative Compound=DMSO --negative Compound=a --treatment Compound --within CellLine"
    options += " --exclude A01 --exclude A02,A03 --readout Reporter/Feature0"
    cli("screen", tmp_path / "wells.csv", "--out", tmp_path / "out", *options.split())
    results = ScreenResults(tmp_path / "out")
    assert list_hits(results) == ["knockout, active"]
    assert results.plates()["Wells"].to_list() == [48, 45]


def test_recipe_table_has_the_design_options():
    table = {
        "negative": ["C=DMSO", "C=water"],
        "treatment": "C",
        "readout": "A/B",
        "within": [],
        "exclude": ["A01"],
    }
    recipe = platewise.load_recipe(settings={f"screen.{key}": value for key, value in table.items()})
    assert ScreenPlan.from_recipe(recipe).design.model_dump(exclude_none=True) == table | {
        "treatment": ("C",)
    }
