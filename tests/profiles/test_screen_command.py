import polars as pl
import pytest
from polars.testing import assert_frame_equal

import platewise
from platewise import InputError, SettingError
from platewise.profiles import ScreenResults, simulate_profiles

DESIGN = {"negative": "Compound=DMSO", "treatment": "Compound", "report": False}
COMPOUND = pl.col("Metadata_Compound")


@pytest.fixture
def table():
    compounds = ["DMSO"] * 16 + ["active", "inactive", "lethal", "unimaged"] * 4
    table = simulate_profiles(compounds, effects={"active": 6}, features=60)
    return table.with_columns(
        pl.when(~COMPOUND.is_in(["lethal", "unimaged"])).then(pl.selectors.starts_with("Cells_")),
        Metadata_CellCount=pl.when(COMPOUND.is_in(["lethal", "unimaged"])).then(0).otherwise(500),
        Metadata_UsableSiteCount=pl.when(COMPOUND == "unimaged").then(0).otherwise(2),
    )


def test_cli_writes_tables_and_prints_report_path(cli, table, tmp_path):
    table.write_csv(tmp_path / "wells.csv")
    options = "--out", tmp_path / "out", "--negative", "Compound=DMSO", "--treatment", "Compound"
    printed = cli("screen", tmp_path / "wells.csv", *options).stdout
    results = ScreenResults(tmp_path / "out")
    assert printed == f"Hits: 2 of 4 treatments, and 1 lethal. Report: {results.report}\n"
    assert "active" in results.report.read_text(encoding="utf-8")
    assert len(results.normalized()) == len(table)
    in_memory = platewise.screen(table, out=tmp_path / "again", **DESIGN)
    assert_frame_equal(*(r.hits().drop(pl.selectors.contains("Count")) for r in (results, in_memory)))


def test_hits_table_includes_unscored_treatments(table, tmp_path):
    results = platewise.screen(table, out=tmp_path, **DESIGN)
    assert results.hits().select("Treatment", "Status", "Hit", "Lethal").rows() == [
        ("active", "scored", True, False),
        ("inactive", "scored", False, False),
        ("lethal", "too few cells", True, True),
        ("unimaged", "no usable images", False, False),
    ]
    assert results.treatments()["Cells_Simulated_0"].is_null().to_list() == [False, False, True, True]
    for name in results.tables:
        floats = results.table(name).select(pl.selectors.float())
        assert all(column.is_finite().all() for column in floats), name


def test_handles_screen_with_only_lethal_treatments(table, tmp_path):
    results = platewise.screen(table.filter(COMPOUND.is_in(["DMSO", "lethal"])), out=tmp_path, **DESIGN)
    assert results.hits().select("Hit", "Lethal").rows() == [(True, True)]


def test_site_embeddings_require_no_cells(table, tmp_path):
    table = table.filter(pl.col("Metadata_CellCount") > 0).with_columns(Metadata_CellCount=0)
    table = table.rename(lambda name: name.replace("Cells_", "Image_"))
    assert platewise.screen(table, out=tmp_path, **DESIGN).hits()["Hit"].to_list() == [True, False]


def test_hits_are_independent_of_row_order(table, tmp_path):
    shuffled = table.sample(fraction=1, shuffle=True, seed=0)
    first = platewise.screen(table, out=tmp_path, **DESIGN).hits()
    assert_frame_equal(first, platewise.screen(shuffled, out=tmp_path, **DESIGN).hits(), rel_tol=1e-4)


def test_excludes_and_reports_blank_wells(table, tmp_path):
    results = platewise.screen(table.with_columns(COMPOUND.replace("inactive", " ")), out=tmp_path, **DESIGN)
    assert "inactive" not in results.hits()["Treatment"]
    assert "blank in the treatment columns, and so are excluded: P001 A18" in results.messages[0]


def test_platemap_time_column_distinguishes_treatments(table, tmp_path):
    layout = table.select("Metadata_Well", Time=pl.Series([24] * 24 + [48] * 8))
    layout.write_csv(tmp_path / "map.csv")
    options = DESIGN | {"treatment": "Compound,time", "platemap": tmp_path / "map.csv"}
    results = platewise.screen(table.with_columns(Metadata_Time=0), out=tmp_path, **options)
    assert results.hits()["Treatment"][:2].to_list() == ["active, 24", "active, 48"]


def test_rerun_deletes_stale_tables_and_preserves_other_files(table, tmp_path):
    table.write_parquet(tmp_path / "unrelated.parquet")
    first = platewise.screen(table, out=tmp_path, positive="Compound=active", **DESIGN).tables
    second = platewise.screen(tmp_path / "unrelated.parquet", out=tmp_path, **DESIGN).tables
    assert set(first) - set(second) == {"feature_separation"}
    assert {path.stem for path in tmp_path.glob("*.parquet")} == {*second, "unrelated"}


def test_rejects_output_that_would_replace_input(table, tmp_path):
    table.write_parquet(tmp_path / "normalized.parquet")
    with pytest.raises(SettingError, match="would be replaced"):
        platewise.screen(tmp_path / "normalized.parquet", out=tmp_path, **DESIGN)
    assert pl.read_parquet(tmp_path / "normalized.parquet").equals(table)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"negative": "Compound=water"}, SettingError, "No well matches Compound=water.*DMSO"),
        ({"positive": "Compound=dmso"}, SettingError, "16 wells match both"),
        ({"treatment": "Compund"}, SettingError, "Did you mean 'Compound'"),
        ({"dose": "Compound"}, InputError, "dose of A17 on P001 is 'active'"),
        ({"settings": {"profiles.rigde": 2}}, SettingError, "Did you mean 'ridge'"),
        ({"settings": {"profiles.method": "poled"}}, SettingError, "Unknown normalizer.*mean 'pooled'"),
        ({"settings": {"scorers": "hits"}}, SettingError, "requires the scorers distance and replicates"),
        ({"settings": {"profiles.blocklist": "*"}}, InputError, "All 60 features were dropped"),
    ],
)
def test_rejects_invalid_options(table, tmp_path, options, error, cause):
    with pytest.raises(error, match=cause):
        platewise.screen(table, out=tmp_path, **DESIGN | options)
    assert not list(tmp_path.iterdir())


def test_runs_third_party_scorer(install_plugin, table, tmp_path):
    source = """
        import platewise
        from platewise.profiles import Scorer, Scores

        class Crowding(Scorer):
            "Cells per well."
            name = "crowding"

            def score(self, screen):
                return Scores(treatments={"Crowding": screen.by_treatment(screen.numbers("CellCount"))})

        @platewise.hookimpl
        def platewise_scorers():
            return [Crowding]
    """
    install_plugin("crowding_plugin", source)
    results = platewise.screen(table, out=tmp_path, settings={"scorers": "defaults,crowding"}, **DESIGN)
    assert results.hits().select("Hit", "Crowding").rows() == [
        (True, 500),
        (False, 500),
        (True, 0),
        (False, 0),
    ]
