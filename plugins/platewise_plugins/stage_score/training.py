"""Training and validation of a stage score on labeled site profiles."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import RepeatedStratifiedKFold, train_test_split

import platewise
from platewise.models import Trained
from platewise.profiles import (
    Profiles,
    cast_to_float,
    find_column,
    get_platemap_mask,
    select_features,
    select_wells,
)

from .records import TREES_FILE_NAME, Preprocessing, Validation
from .scaling import Reference, find_reference_rows, fit_reference, scale_on_plate, scale_on_reference
from .selection import Selection, select_columns
from .settings import WEIGHT_PRESETS, StageTrainingSettings
from .sites import PLATE, compute_well_ids, take_features
from .trees import StageClassifier
from .validation import assign_folds, compare_groups, compute_spearman, evaluate_classifiers

MAX_STAGES = 20
MAX_STORED_ROWS = 2000
"""The maximum number of training profiles that a model stores for refitting its isolation forest."""


@dataclass(frozen=True)
class _TrainingSet:
    """The selected features, and the scaled profiles that the final classifier is trained on."""

    feature_names: list[str]
    selection: Selection
    values: np.ndarray
    stages: np.ndarray
    reference: Reference | None = None


@dataclass
class _HeldOutResults:
    """The predictions for the held-out rows."""

    holdout: str
    probabilities: np.ndarray
    """NaN for a row that no fold held out."""
    accuracies: list[dict[str, float]] = field(default_factory=list)
    """The accuracy of each classifier, for each fold."""


def train_model(settings: StageTrainingSettings, sites: Profiles) -> Trained:
    """Cross-validate scaling, selection and classification, and then train the final model."""
    sites = sites.take(~np.isnan(sites.values).all(axis=1))
    if settings.where is not None:
        sites = sites.take(select_wells(sites.metadata, settings.where))
    weights = _resolve_weights(settings, sites)
    stages = np.full(len(sites), -1)
    for index, stage in enumerate(weights):
        stages[select_wells(sites.metadata, f"{settings.label}={stage}")] = index
    is_on_labeled_plate = np.isin(sites.plates, sites.plates[stages >= 0])
    sites, stages = sites.take(is_on_labeled_plate), stages[is_on_labeled_plate]

    selector = None
    if settings.protocol == "paper":
        _validate_stage_sizes(weights, stages, np.arange(len(sites)), 2 * settings.folds, "sites")
        training_set, results = _run_paper_protocol(settings, sites, stages)
    else:
        _validate_stage_sizes(weights, stages, compute_well_ids(sites), 2, "wells")
        selector = settings.reference or f"{settings.label}={next(iter(weights))}"
        remedy = "Select a condition that all plates have with --set reference=COL=VALUE, or omit the plates."
        is_reference = find_reference_rows(sites, selector, required=True, remedy=remedy)
        is_used = is_reference | (stages >= 0)
        sites, stages = sites.take(is_used), stages[is_used]
        training_set, results = _run_held_out_protocol(settings, sites, stages, is_reference[is_used])

    validation, held_out_arrays = _summarize_validation(results, weights, stages, compute_well_ids(sites))
    values, reference = training_set.values, training_set.reference
    stored_rows = np.random.default_rng(settings.seed).permutation(len(values))[:MAX_STORED_ROWS]
    arrays = {
        "importance": training_set.selection.importance,
        "profiles": values[stored_rows],
        **held_out_arrays,
    }
    if reference is not None:
        arrays |= {"center": reference.center, "scale": reference.scale}
    classifier = StageClassifier.from_data(
        values, training_set.stages, is_ordinal=settings.is_ordinal, seed=settings.seed
    )
    identity: Mapping[str, Any] = sites.identity or {}
    return Trained(
        arrays=arrays,
        files={TREES_FILE_NAME: classifier.to_bytes()},
        preprocessing=Preprocessing(
            features=training_set.feature_names,
            weights=weights,
            reference=selector,
            reference_degrees=reference.degrees_of_freedom if reference else None,
            plates=sites.metadata[PLATE].unique().sort().to_list(),
            identity=sites.identity,
        ),
        channels=tuple(identity.get("channels", ())),
        pixel_size=identity.get("pixel_size"),
        validation=validation,
        summary=(
            f"{len(weights)} stages from {len(training_set.feature_names)} of {len(sites.features):,} "
            f"features. On held-out {results.holdout}, {validation['accuracy']:.0%} of the sites are "
            "classified correctly, and the well score has a Spearman correlation of "
            f"{validation['spearman']:.2f} with the stage."
        ),
    )


def _resolve_weights(settings: StageTrainingSettings, sites: Profiles) -> dict[str, float]:
    """Return the weight of each stage, in ascending order."""
    column = sites.metadata[find_column(sites.metadata, settings.label)]
    weights = settings.weights
    if isinstance(weights, str):
        if weights.casefold() not in WEIGHT_PRESETS:
            raise platewise.SettingError(
                f"weights={weights!r} is not valid. Specify STAGE:NUMBER pairs, such as a:1,b:2.5, or a "
                f"preset ({', '.join(WEIGHT_PRESETS)})."
            )
        preset = WEIGHT_PRESETS[weights.casefold()]
        labels = settings.stages or tuple(preset)
        if len(set(labels)) != len(preset) or len(labels) != len(preset):
            raise platewise.SettingError(
                f"stages={','.join(labels)} does not match the preset {weights}. Specify one label for each "
                f"of {', '.join(preset)}, without duplicates."
            )
        weights = dict(zip(labels, preset.values(), strict=True))
    elif settings.stages is not None:
        raise platewise.SettingError(
            f"stages={','.join(settings.stages)} renames the stages of a preset, but weights is not a "
            "preset. Remove stages, and list the stages in weights, as in --set weights=a:1,b:2.5."
        )
    elif weights is None:
        numbers = cast_to_float(column.filter(get_platemap_mask(sites.metadata)).drop_nulls())
        if numbers.null_count():
            raise platewise.SettingError(
                f"The column {settings.label} is not numeric, so its stages need weights. Specify them as in "
                "--set weights=a:1,b:2.5."
            )
        weights = {f"{number:.15g}": number for number in numbers.unique()}
    if len(set(weights.values())) < 2 or len(weights) > MAX_STAGES:
        raise platewise.SettingError(
            f"A stage score needs 2 to {MAX_STAGES} stages with at least two distinct weights, but got "
            f"{len(weights)} stage(s). List them as in --set weights=a:1,b:2.5."
        )
    return dict(sorted(weights.items(), key=lambda item: item[1]))


def _validate_stage_sizes(
    weights: dict[str, float], stages: np.ndarray, unit_ids: np.ndarray, min_count: int, unit_name: str
) -> None:
    for index, stage in enumerate(weights):
        if (count := len(set(unit_ids[stages == index]))) < min_count:
            raise platewise.InputError(
                f"The stage {stage} has {count} usable {unit_name}, but training and validation need "
                f"{min_count}. Add {unit_name}, or remove the stage from weights."
            )


def _select_features(
    settings: StageTrainingSettings, values: np.ndarray, names: tuple[str, ...], stages: np.ndarray
) -> Selection:
    usable = select_features(values, names, max_correlation=1).kept
    values = values[:, usable]
    values = np.where(np.isnan(values), 0, values)
    selection = select_columns(
        values,
        stages,
        max_count=settings.features,
        max_spearman=settings.max_spearman,
        is_ordinal=settings.is_ordinal,
        seed=settings.seed,
    )
    return replace(selection, columns=usable[selection.columns])


def _run_held_out_protocol(
    settings: StageTrainingSettings, sites: Profiles, stages: np.ndarray, is_reference: np.ndarray
) -> tuple[_TrainingSet, _HeldOutResults]:
    is_labeled = stages >= 0

    def build_training_set(is_excluded: np.ndarray) -> tuple[_TrainingSet, np.ndarray]:
        """Return the training set without the excluded rows, and the scaled values of all rows."""
        is_training, is_training_reference = is_labeled & ~is_excluded, is_reference & ~is_excluded
        # A held-out plate is scaled on its reference wells, as a new plate will be.
        is_on_held_out_plate = ~np.isin(sites.plates, sites.plates[is_training_reference])
        is_scaling_row = is_training_reference | (is_reference & is_on_held_out_plate)
        pooled = sites.take(is_training_reference if is_training_reference.any() else is_scaling_row)
        scaled = scale_on_reference(sites, is_scaling_row, fit_reference(pooled))
        selection = _select_features(settings, scaled[is_training], sites.features, stages[is_training])
        # The gain depends on the set of features, so scale again with only those that `apply` will have.
        names = [sites.features[column] for column in selection.columns]
        reference = fit_reference(take_features(pooled, names))
        scaled = scale_on_reference(take_features(sites, names), is_scaling_row, reference)
        return _TrainingSet(names, selection, scaled[is_training], stages[is_training], reference), scaled

    folds = np.full(len(sites), -1)
    holdout, folds[is_labeled] = assign_folds(
        stages[is_labeled],
        compute_well_ids(sites)[is_labeled],
        sites.plates[is_labeled],
        holdout=settings.holdout,
        fold_count=settings.folds,
        seed=settings.seed,
    )
    results = _HeldOutResults(holdout, np.full((len(sites), stages.max() + 1), np.nan))
    with platewise.Progress("Validating", folds.max() + 1, "folds") as progress:
        for fold in range(folds.max() + 1):
            is_test = folds == fold
            is_on_test_plate = np.isin(sites.plates, sites.plates[is_test])
            _, scaled = build_training_set(is_on_test_plate if holdout == "plates" else is_test)
            results.probabilities[is_test], accuracies = evaluate_classifiers(
                settings, scaled, stages, np.flatnonzero(is_labeled & ~is_test), np.flatnonzero(is_test)
            )
            results.accuracies.append(accuracies)
            progress.advance()
    return build_training_set(np.zeros(len(sites), bool))[0], results


def _run_paper_protocol(
    settings: StageTrainingSettings, sites: Profiles, stages: np.ndarray
) -> tuple[_TrainingSet, _HeldOutResults]:
    scaled = scale_on_plate(sites)
    usable = select_features(scaled, sites.features, min_variance=0.01).kept
    scaled, names = scaled[:, usable], tuple(sites.features[column] for column in usable)
    rows = np.flatnonzero(stages >= 0)
    train_rows, test_rows = train_test_split(
        rows, test_size=0.2, stratify=stages[rows], random_state=settings.seed
    )
    selection = _select_features(settings, scaled[train_rows], names, stages[train_rows])
    scaled = scaled[:, selection.columns]

    results = _HeldOutResults(
        "sites (a random fifth, which overestimates accuracy)",
        np.full((len(sites), stages.max() + 1), np.nan),
    )
    results.probabilities[test_rows], _ = evaluate_classifiers(
        settings, scaled, stages, train_rows, test_rows
    )
    splitter = RepeatedStratifiedKFold(n_splits=settings.folds, n_repeats=3, random_state=settings.seed)
    for fold_train, fold_test in splitter.split(train_rows, stages[train_rows]):
        _, accuracies = evaluate_classifiers(
            settings, scaled, stages, train_rows[fold_train], train_rows[fold_test]
        )
        results.accuracies.append(accuracies)
    selected_names = [names[column] for column in selection.columns]
    return _TrainingSet(selected_names, selection, scaled[train_rows], stages[train_rows]), results


def _summarize_validation(
    results: _HeldOutResults, weights: dict[str, float], stages: np.ndarray, well_ids: np.ndarray
) -> tuple[Validation, dict[str, np.ndarray]]:
    """Return the validation metrics, and the arrays of the held-out wells' scores and stages."""
    is_tested = ~np.isnan(results.probabilities[:, 0])
    probabilities, stages = results.probabilities[is_tested], stages[is_tested]
    stage_weights = np.array([*weights.values()])
    site_scores = probabilities @ stage_weights
    # A well of a time-lapse has several stages, so each (well, stage) pair is one unit.
    units, unit_indices = np.unique(
        np.column_stack([well_ids[is_tested], stages]), axis=0, return_inverse=True
    )
    well_scores, well_stages = np.bincount(unit_indices, site_scores) / np.bincount(unit_indices), units[:, 1]
    scores_by_stage = {name: well_scores[well_stages == index] for index, name in enumerate(weights)}
    stage_means = np.bincount(stages, site_scores) / np.bincount(stages)

    confusion = confusion_matrix(stages, probabilities.argmax(axis=1), labels=range(len(weights)))
    accuracies = defaultdict(list)
    for fold_accuracies in results.accuracies:
        for name, accuracy in fold_accuracies.items():
            accuracies[name].append(accuracy)
    residuals = site_scores - stage_means[stages]
    validation = Validation(
        holdout=results.holdout,
        wells=len(well_scores),
        sites=len(stages),
        accuracy=np.trace(confusion) / len(stages),
        spearman=compute_spearman(well_scores, stage_weights[well_stages]),
        site_sd=np.sqrt(np.sum(residuals**2) / max(len(stages) - len(weights), 1)),
        confusion=confusion.tolist(),
        classifiers=dict(accuracies),
        anova=compare_groups(scores_by_stage),
    )
    return validation, {"held_out_scores": well_scores, "held_out_stages": well_stages}
