"""Scoring of sites with a trained model, and aggregation by well."""

import logging
from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy.stats
from sklearn.ensemble import IsolationForest

import platewise
from platewise.models import SavedModel, Trained
from platewise.profiles import Profiles, Scores, Screen, cast_to_text, find_column, group_rows

from .records import TREES_FILE_NAME, get_preprocessing, get_validation
from .scaling import Reference, find_reference_rows, scale_on_plate, scale_on_reference
from .settings import ScoringSettings, StageTrainingSettings
from .sites import PLATE, TIME, WELL, take_features
from .trees import StageClassifier

log = logging.getLogger(__name__)

OUTLIER_FRACTION = 0.05
PIXEL_SIZE_TOLERANCE = 0.05


@dataclass(frozen=True)
class SiteScores:
    """The predictions for a set of sites. A site has none if over half of the model's features are null."""

    trained: Trained
    metadata: pl.DataFrame
    scaled: np.ndarray
    """The (sites, features) input of the classifier."""
    probabilities: np.ndarray
    is_outlier: np.ndarray
    is_included: np.ndarray
    """Whether each site contributes to the score of its well."""
    condition: str
    """The metadata column that groups wells."""

    def build_site_table(self) -> pl.DataFrame:
        """Return a table with one row per site."""
        weights = get_preprocessing(self.trained)["weights"]
        columns = {"Score": self.probabilities @ np.array([*weights.values()])}
        columns |= {f"Probability_{stage}": self.probabilities[:, i] for i, stage in enumerate(weights)}
        scores = pl.DataFrame(columns, nan_to_null=True).with_columns(Outlier=self.is_outlier)
        scores = scores.with_columns(pl.when(pl.col("Score").is_not_null()).then("Outlier"))
        return self.metadata.hstack(scores)

    def build_well_table(self) -> pl.DataFrame:
        """Return a table with one row per well and time, and the metadata that is constant in every row."""
        weights = get_preprocessing(self.trained)["weights"]
        keys = [name for name in (PLATE, WELL, TIME) if name in self.metadata.columns]
        sites = self.build_site_table().with_columns(is_included=self.is_included)
        wells = sites.group_by(keys, maintain_order=True)
        value_counts = wells.agg(pl.col("^Metadata_.*$").exclude(keys).n_unique())
        constant = [
            name for name in value_counts.columns if name not in keys and value_counts[name].max() == 1
        ]
        table = wells.agg(
            pl.col(constant).first(),
            pl.col("Score", "^Probability_.*$").filter("is_included").mean(),
            Outlier=pl.col("Outlier").mean() > 0.5,
            OutlierSites=pl.col("Outlier").sum(),
            ScoredSites=pl.col("is_included").sum(),
            deviation=pl.col("Score").filter("is_included").std(),
        )
        scores, site_counts = table["Score"].to_numpy(), table["ScoredSites"].to_numpy().astype(float)
        # A well with one site has no standard deviation, so it uses the one from the validation.
        margins = np.full(len(table), scipy.stats.norm.ppf(0.975) * get_validation(self.trained)["site_sd"])
        has_replicates = site_counts > 1
        counts = site_counts[has_replicates]
        deviations = table.drop_in_place("deviation").to_numpy()[has_replicates]
        margins[has_replicates] = scipy.stats.t.ppf(0.975, counts - 1) * deviations / np.sqrt(counts)
        for name, bounds in (("Score_High", scores + margins), ("Score_Low", scores - margins)):
            bounds = np.clip(bounds, min(weights.values()), max(weights.values()))
            table.insert_column(table.columns.index("Score") + 1, pl.Series(name, bounds, nan_to_null=True))
        return table


def score_sites(
    model: StageTrainingSettings,
    trained: Trained,
    sites: Profiles,
    settings: ScoringSettings,
    *,
    is_excluded: np.ndarray | None = None,
) -> SiteScores:
    """Scale each plate as in training, and predict the stage of each site that is not excluded."""
    preprocessing = get_preprocessing(trained)
    _validate_profiles(trained, sites, settings)
    sites = take_features(sites, preprocessing["features"])
    if is_excluded is not None:
        sites.values[is_excluded] = np.nan
    is_paper = model.protocol == "paper"
    scaled = scale_on_plate(sites) if is_paper else _scale_with_stored_reference(trained, sites, settings)

    is_scorable = np.isnan(scaled).mean(axis=1) <= 0.5
    if not is_scorable.any():
        raise platewise.InputError(
            "No site has values for at least half of the model's features. Check the input's QC flags."
        )
    stage_count = len(preprocessing["weights"])
    probabilities = np.full((len(sites), stage_count), np.nan)
    classifier = StageClassifier.from_bytes(
        trained.files[TREES_FILE_NAME], stage_count, is_ordinal=model.is_ordinal
    )
    probabilities[is_scorable] = classifier.predict_probabilities(scaled[is_scorable])

    condition = _find_condition_column(model, sites, settings)
    is_outlier, rows = np.zeros(len(sites), bool), np.flatnonzero(is_scorable)
    if is_paper:
        condition_ids = cast_to_text(sites.metadata[condition]).rank("dense").fill_null(0).to_numpy()
        for group in group_rows(condition_ids[rows]).values():
            is_outlier[rows[group]] = _detect_outliers(scaled[rows[group]], scaled[rows[group]], model.seed)
    else:
        is_outlier[rows] = _detect_outliers(trained.arrays["profiles"], scaled[rows], model.seed)
    is_included = is_scorable & ~is_outlier if is_paper else is_scorable
    return SiteScores(trained, sites.metadata, scaled, probabilities, is_outlier, is_included, condition)


def score_screen(saved: SavedModel, screen: Screen, settings: ScoringSettings) -> Scores:
    """Return each well's score and probabilities, and each treatment's median score."""
    assert isinstance(saved.model, StageTrainingSettings)
    scores = score_sites(saved.model, saved.trained, screen.raw, settings, is_excluded=~screen.usable)
    table = scores.build_site_table().select(pl.exclude("^Metadata_.*$"))
    return Scores(
        wells=table.to_dict(),
        treatments={"Score": screen.by_treatment(table["Score"].to_numpy())},
        summary={"weights": get_preprocessing(saved.trained)["weights"], "validation": saved.trained.summary},
    )


def _validate_profiles(trained: Trained, sites: Profiles, settings: ScoringSettings) -> None:
    """Reject profiles that are incompatible with the model, and warn if they were measured differently."""
    preprocessing = get_preprocessing(trained)
    if missing := [name for name in preprocessing["features"] if name not in sites.features]:
        raise platewise.InputError(
            f"{len(missing)} of the model's features are missing from the profiles, such as {missing[0]}. "
            "Use raw profiles that were measured with the channel names and recipe of the training plates."
        )
    actual, expected = sites.identity.get("pixel_size") if sites.identity else None, trained.pixel_size
    has_other_pixel_size = actual and expected and abs(actual / expected - 1) > PIXEL_SIZE_TOLERANCE
    if has_other_pixel_size and not settings.other_pixel_size:
        raise platewise.InputError(
            f"The pixel size is {actual} um in the plates and {expected} um in the training data, so size "
            "and texture features are not comparable. Train a model at this pixel size, or use "
            "--set other_pixel_size=true."
        )
    identity = preprocessing["identity"]
    if identity and sites.identity and identity != sites.identity:
        changed = ", ".join(key for key in identity if identity[key] != sites.identity.get(key))
        log.warning("These plates were measured differently from the training plates, in: %s.", changed)


def _scale_with_stored_reference(trained: Trained, sites: Profiles, settings: ScoringSettings) -> np.ndarray:
    preprocessing = get_preprocessing(trained)
    selector = settings.reference or preprocessing["reference"]
    degrees_of_freedom = preprocessing["reference_degrees"]
    assert selector is not None and degrees_of_freedom is not None
    remedy = (
        "Select the reference with --set reference=COL=VALUE, or use the scaling of the training plates with "
        "--set stored_scaling=true."
    )
    is_reference = find_reference_rows(sites, selector, required=not settings.stored_scaling, remedy=remedy)
    if len(missing := np.setdiff1d(sites.plates, sites.plates[is_reference])) and settings.stored_scaling:
        log.warning(
            "These plates have no well of the reference %s, and use the stored scaling: %s.",
            selector,
            ", ".join(missing),
        )
    stored = Reference(trained.arrays["center"], trained.arrays["scale"], degrees_of_freedom)
    return scale_on_reference(sites, is_reference, stored)


def _find_condition_column(model: StageTrainingSettings, sites: Profiles, settings: ScoringSettings) -> str:
    try:
        return find_column(sites.metadata, settings.condition or model.label)
    except platewise.SettingError:
        if settings.condition:
            raise
        return PLATE


def _detect_outliers(training_values: np.ndarray, values: np.ndarray, seed: int) -> np.ndarray:
    # The forest is refitted from stored profiles, because scikit-learn can save it only as a pickle.
    forest = IsolationForest(contamination=OUTLIER_FRACTION, random_state=seed)
    is_outlier: np.ndarray = forest.fit(np.nan_to_num(training_values)).predict(np.nan_to_num(values)) < 0
    return is_outlier
