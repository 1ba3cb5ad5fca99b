import numpy as np
import polars as pl
import pytest
import scipy.stats

import platewise
from platewise.profiles import simulate_profiles
from platewise.testing import check_steps
from platewise_plugins.stage_score import StageScorer
from platewise_plugins.stage_score.selection import select_columns
from platewise_plugins.stage_score.trees import StageClassifier

WEIGHTS = {"early": 1.0, "middle": 2.5, "late": 4.0}
SETTINGS = {"label": "Stage", "weights": "early:1,middle:2.5,late:4"}
FEATURES = [f"Cells_F{number}" for number in range(40)]


def simulate_sites(name, *, seed, wells=8, sites=3, effect=2.0, well_sd=0.3, stages=tuple(WEIGHTS)):
    """Return sites in which F0 to F5 follow the stage, F6 repeats F0, and the other features are noise.

    Offsets differ between plates.
    """
    rng = np.random.default_rng(seed)
    stage = np.repeat(np.arange(len(stages)), wells * sites)
    well = np.repeat(np.arange(len(stages) * wells), sites)
    values = rng.normal(size=(len(well), 40)) + rng.normal(0, well_sd, (well.max() + 1, 40))[well]
    values[:, :6] += effect * stage[:, None] * [1, -1, 0.8, 0.7, -0.6, 0.5]
    values[:, 6] = values[:, 0] + rng.normal(0, 0.05, len(well))
    metadata = {
        "Metadata_Plate": name,
        "Metadata_Well": [f"{'ABCDE'[s]}{w % wells + 1:02}" for s, w in zip(stage, well, strict=True)],
        "Metadata_Site": np.arange(len(well)) % sites + 1,
        "Metadata_Stage": np.array(stages)[stage],
    }
    return pl.DataFrame(metadata).hstack(pl.DataFrame(values + rng.normal(0, 5, 40), FEATURES))


@pytest.fixture
def table_writer(tmp_path):
    def write_tables(*tables):
        path = tmp_path / f"table{len(list(tmp_path.iterdir()))}.parquet"
        pl.concat(tables).write_parquet(path)
        return path

    return write_tables


@pytest.fixture
def trainer(table_writer, tmp_path):
    def train_model(*tables, **settings):
        settings = SETTINGS | {"folds": 2} | settings
        return platewise.train(
            "stage-score", table_writer(*tables), out=tmp_path / "model", settings=settings
        )

    return train_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stage")
    pl.concat([simulate_sites(f"P{n}", seed=n) for n in range(3)]).write_parquet(directory / "sites.parquet")
    return platewise.train(
        "stage-score", directory / "sites.parquet", out=directory / "model", settings=SETTINGS
    )


@pytest.fixture
def scorer(model, table_writer, tmp_path):
    def score_tables(*tables, directory=model.folder, **settings):
        return pl.read_parquet(
            platewise.apply(directory, table_writer(*tables), out=tmp_path / "out", settings=settings)
        )

    return score_tables


def get_true_weights(wells):
    return wells["Metadata_Stage"].replace_strict(WEIGHTS).to_numpy()


def test_score_is_probability_weighted_mean_of_stage_weights(scorer):
    wells = scorer(simulate_sites("new", seed=9))
    probabilities = wells.select(f"Probability_{stage}" for stage in WEIGHTS).to_numpy()
    assert len(wells) == 24
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert wells["Score"].to_numpy() == pytest.approx(probabilities @ list(WEIGHTS.values()))
    assert np.abs(wells["Score"].to_numpy() - get_true_weights(wells)).mean() < 0.3


def test_selects_informative_features_and_prunes_duplicates(model):
    features = model.trained.preprocessing["features"]
    assert features[0] in FEATURES[:7]
    assert not {"Cells_F0", "Cells_F6"} <= set(features)
    assert model.trained.validation["holdout"] == "plates"
    assert len(model.trained.validation["classifiers"]) == 6
    assert {path.suffix for path in model.folder.iterdir()} == {".json", ".safetensors", ".ubj"}


def test_well_interval_is_t_interval_over_sites(scorer):
    new_plate = simulate_sites("new", seed=9)
    sites = scorer(new_plate, level="sites").filter(Metadata_Well="B03")["Score"].to_numpy()
    low, high = scipy.stats.ttest_1samp(sites, 0).confidence_interval()
    well = scorer(new_plate).filter(Metadata_Well="B03").row(0, named=True)
    assert (well["Score_Low"], well["Score_High"]) == pytest.approx((max(low, 1), min(high, 4)))
    single_site = scorer(new_plate.filter(Metadata_Site=1))
    assert (single_site["Score_Low"] < single_site["Score_High"]).all()


def test_score_is_independent_of_other_wells_and_plates(scorer):
    new_plate = simulate_sites("new", seed=9)
    complete = scorer(new_plate, simulate_sites("other", seed=10)).filter(Metadata_Plate="new")
    subset = scorer(new_plate.filter(pl.col("Metadata_Stage") != "middle"))
    assert subset["Score"].equals(complete.filter(pl.col("Metadata_Stage") != "middle")["Score"])


@pytest.mark.parametrize("gain", [0.3, 3])
def test_scaling_corrects_plate_gain_and_offset(scorer, gain):
    new_plate = simulate_sites("new", seed=9)
    changed = scorer(new_plate.with_columns(pl.col(FEATURES) * gain + 100))
    assert (changed["Score"] - scorer(new_plate)["Score"]).abs().mean() < 0.1


def test_plate_without_reference_requires_stored_scaling(scorer):
    treated = simulate_sites("P0", seed=0).filter(pl.col("Metadata_Stage") != "early")
    with pytest.raises(platewise.InputError, match=r"Stage=early.*: P0\..*stored_scaling=true"):
        scorer(treated, simulate_sites("fine", seed=5))
    assert scorer(treated.drop("Metadata_Stage"), stored_scaling=True)["Score"].is_between(1, 4).all()
    renamed = simulate_sites("new", seed=9, stages=("DMSO", "x", "y"))
    assert scorer(renamed, reference="Stage=DMSO")["Score"].equals(
        scorer(simulate_sites("new", seed=9))["Score"]
    )


def test_outliers_are_flagged_and_unusable_wells_have_null_score(scorer):
    well = pl.col("Metadata_Well")
    new_plate = simulate_sites("new", seed=9).with_columns(
        pl.col(FEATURES) + 50 * (well == "B01"), Metadata_QC_Used=well != "B02"
    )
    wells = scorer(new_plate)
    assert wells.filter(well == "B01")["Outlier"].item()
    assert wells["Outlier"].sum() <= 3
    assert wells.filter(well == "B02").select("Score", "Score_Low", "ScoredSites").row(0) == (None, None, 0)


def test_accuracy_on_noise_is_at_chance_except_with_paper_protocol(trainer):
    noise = simulate_sites("P", seed=1, effect=0, well_sd=5, sites=9)
    held_out = trainer(noise, folds=4).trained.validation
    assert held_out["holdout"] == "wells"
    assert held_out["accuracy"] < 0.55
    assert trainer(noise, protocol="paper").trained.validation["accuracy"] > 0.75


def test_paper_protocol_needs_no_reference_and_removes_outliers(trainer, scorer):
    directory = trainer(simulate_sites("P", seed=1), protocol="paper").folder
    wells = scorer(simulate_sites("new", seed=9), directory=directory)
    assert wells["OutlierSites"].sum() == 6  # 5% of each condition's 24 sites, rounded up
    assert (wells["ScoredSites"] + wells["OutlierSites"] == 3).all()
    assert np.abs(wells["Score"].to_numpy() - get_true_weights(wells)).mean() < 0.5


def test_anova_and_tukey_use_held_out_wells(model):
    scores, stages = (model.trained.arrays[f"held_out_{name}"] for name in ("scores", "stages"))
    groups = [scores[stages == stage] for stage in range(3)]
    anova = model.trained.validation["anova"]
    assert list(map(len, groups)) == [24, 24, 24]
    assert anova["F"] == pytest.approx(
        24 * np.var(np.mean(groups, 1), ddof=1) / np.var(groups, 1, ddof=1).mean()
    )
    assert (anova["tukey"]["Condition"][1], anova["tukey"]["Against"][1]) == ("late", "early")
    assert anova["tukey"]["Difference"][1] == pytest.approx(groups[2].mean() - groups[0].mean())


def test_weights_come_from_the_preset_or_from_a_numeric_label(trainer):
    five_stages = simulate_sites("P", seed=1, wells=3, sites=1, stages=(0, 24, 48, 96, 192))
    emt = trainer(five_stages, weights="emt", stages="0,24,48,96,192").trained.preprocessing
    assert emt["weights"] == {"0": 1, "24": 2.92, "48": 4.39, "96": 4.92, "192": 6.07}
    assert list(trainer(five_stages, weights=None).trained.preprocessing["weights"].values()) == [
        0,
        24,
        48,
        96,
        192,
    ]


def test_score_is_monotonic_in_phenotype_strength(model):
    classifier = StageClassifier.from_bytes(model.trained.files["trees.ubj"], 3, is_ordinal=True)
    profiles = model.trained.arrays["profiles"]
    scores = classifier.predict_probabilities(profiles) @ list(WEIGHTS.values())
    direction = profiles[scores > 3.5].mean(axis=0) - profiles[scores < 1.5].mean(axis=0)
    path = np.linspace(-1, 2, 60)[:, None] * direction * (np.abs(direction) > 1)
    path_scores = classifier.predict_probabilities(path) @ list(WEIGHTS.values())
    assert np.diff(path_scores).min() > -1e-5
    assert path_scores[0] < 1.2 < 3.8 < path_scores[-1]


def test_classifier_learns_non_monotonic_marker():
    rng = np.random.default_rng(0)
    stages = np.arange(600) % 3
    values = rng.normal(size=(600, 2)) + 6 * np.column_stack([stages == 1, stages == 2])
    classifier = StageClassifier.from_data(values[:300], stages[:300], is_ordinal=True, seed=0)
    assert np.mean(classifier.predict_probabilities(values[300:]).argmax(axis=1) == stages[300:]) > 0.95


def test_recovers_order_from_two_wells_per_stage_and_many_features():
    rng = np.random.default_rng(0)
    stages = np.arange(210) % 5
    values = rng.normal(size=(210, 1000))
    values[:, :20] += stages[:, None]
    selected = select_columns(
        values[:10], stages[:10], max_count=15, max_spearman=0.75, is_ordinal=True, seed=0
    ).columns
    classifier = StageClassifier.from_data(values[:10, selected], stages[:10], is_ordinal=True, seed=0)
    scores = classifier.predict_probabilities(values[10:, selected]) @ np.arange(5)
    assert scipy.stats.spearmanr(scores, stages[10:]).statistic > 0.9


def test_training_is_deterministic(trainer):
    assert trainer(simulate_sites("P", seed=1)).digest == trainer(simulate_sites("P", seed=1)).digest


def test_model_and_scorer_satisfy_step_contract(table_writer, tmp_path):
    """The model is trained on profiles like those that the contract check scores."""
    table = table_writer(simulate_profiles(["DMSO", "active"] * 6, effects={"active": 5}, features=30))
    settings = {"label": "Compound", "weights": "DMSO:0,active:1", "folds": 2}
    trained = platewise.train("stage-score", table, out=tmp_path / "model", settings=settings)
    check_steps(trained.model, StageScorer(model=trained.folder), inputs=[table])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "Stag"}, "Did you mean 'Stage'"),
        ({"weights": "early:1,lat:2"}, "Did you mean 'late'"),
        ({"weights": "early:1,late:soon"}, "weights"),
        ({"weights": "early,late"}, "STAGE:NUMBER"),
        ({"weights": "early:1"}, "needs 2 to 20 stages"),
        ({"weights": None}, "need weights"),
        ({"weights": "emt", "stages": "a,b"}, "one label for each"),
        ({"holdout": "plates"}, "holdout=wells"),
        ({"where": "Well=A01", "weights": "early:1,Early:2"}, "has 0 usable wells"),
        ({"reference": "Stage=DMSO"}, "no usable well of the reference"),
    ],
)
def test_invalid_settings_raise_specific_errors(trainer, settings, message):
    with pytest.raises(platewise.PlatewiseError, match=message):
        trainer(simulate_sites("P", seed=1), **settings)


def test_error_names_missing_feature(model, scorer):
    feature = model.trained.preprocessing["features"][0]
    with pytest.raises(platewise.InputError, match=feature):
        scorer(simulate_sites("new", seed=9).drop(feature))


def test_cell_table_is_reduced_to_site_medians(scorer):
    sites = simulate_sites("new", seed=9)
    cells = [
        sites.with_columns(pl.col(FEATURES) + shift, Metadata_ObjectNumber=n)
        for n, shift in enumerate([-1, 0, 90])
    ]
    assert scorer(*cells)["Score"].equals(scorer(sites)["Score"])


def test_scorer_adds_scores_to_screen_tables(model, scorer, table_writer, tmp_path):
    wells = (
        simulate_sites("new", seed=9)
        .drop("Metadata_Site")
        .group_by("^Metadata_.*$", maintain_order=True)
        .median()
    )
    settings = {"scorers": "stage-score", "stage-score.model": str(model.folder)}
    out = tmp_path / "screen"
    platewise.screen(
        table_writer(wells), out=out, negative="Stage=early", treatment="Stage", settings=settings
    )
    assert pl.read_parquet(out / "well_scores.parquet")["Score"].equals(scorer(wells)["Score"])
    late, middle = pl.read_parquet(out / "hits.parquet").sort("Treatment")["Score"]
    assert late > 3.3 > middle > 1.7


def test_train_apply_and_explain_escape_labels(cli, table_writer, tmp_path):
    table, directory = (
        table_writer(simulate_sites("P", seed=1, stages=("=a$_$", "<b>", "c"))),
        tmp_path / "model",
    )
    weights = "weights==a$_$:1,<b>:2,c:3"
    settings = ("--set", "label=Stage", "--set", weights, "--set", "folds=2")
    cli("train", "stage-score", table, "--out", directory, *settings)
    platewise.apply(directory, table, out=tmp_path / "scores.csv")
    assert pl.read_csv(tmp_path / "scores.csv")["Metadata_Stage"][0] == "'=a$_$"
    html = platewise.explain(directory, table, out=tmp_path).read_text()
    assert "&lt;b&gt;" in html
    assert "Tukey" in html
    assert "UMAP of the input" in html
