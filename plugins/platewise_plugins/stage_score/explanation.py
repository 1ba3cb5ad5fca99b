"""The implementation of `explain`: a page with the validation, the features and the scores of the inputs."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from platewise.models import Trained, show_maps, umap_of, value_groups
from platewise.report import Page

from .records import Anova, get_preprocessing, get_validation
from .scoring import SiteScores
from .settings import StageTrainingSettings
from .sites import PLATE, WELL
from .validation import compare_groups

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTTED_FEATURES = 6
MIN_UMAP_SITES, MAX_UMAP_SITES = 10, 2000
MIN_P_VALUE = 1e-10
"""A smaller p-value of Tukey's test is dominated by the error of the numerical integration."""


def add_explanation(page: Page, model: StageTrainingSettings, trained: Trained, scores: SiteScores) -> None:
    """Add the validation, the features, the scores of the inputs and a UMAP to `page`."""
    _add_validation_section(page, model.label, trained)
    _add_feature_section(page, trained, scores)
    _add_score_section(page, trained, scores)
    _add_umap_section(page, scores, model.seed)


def _add_validation_section(page: Page, label: str, trained: Trained) -> None:
    validation, preprocessing = get_validation(trained), get_preprocessing(trained)
    stages = list(preprocessing["weights"])
    page.section("Validation", f"Measured during training, on held-out {validation['holdout']}.")
    page.facts(
        {
            "Sites classified correctly": f"{validation['accuracy']:.0%}",
            "Spearman correlation of score and stage": validation["spearman"],
            "Wells tested": validation["wells"],
            "Features": len(preprocessing["features"]),
        }
    )
    well_scores, well_stages = trained.arrays["held_out_scores"], trained.arrays["held_out_stages"]
    caption = "Left: the score of each held-out well. Right: the confusion matrix of the held-out sites."
    with page.figure(caption, size=(10, 3.8)) as figure:
        left, right = figure.subplots(1, 2, width_ratios=(3, 2))
        _draw_box_plot(left, {stage: well_scores[well_stages == index] for index, stage in enumerate(stages)})
        left.set(xlabel=label, ylabel="Score")
        confusion = np.array(validation["confusion"])
        fractions = confusion / confusion.sum(axis=1, keepdims=True)
        right.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(confusion):
            color = "white" if fractions[row, column] > 0.6 else "black"
            right.text(column, row, confusion[row, column], ha="center", va="center", color=color)
        right.set_xticks(range(len(stages)), stages)
        right.set_yticks(range(len(stages)), stages)
        right.set(xlabel="Predicted stage", ylabel="True stage")
    _add_anova(page, validation["anova"])
    page.heading("Six classifiers")
    with page.figure("Each point is one fold, with the features selected in it.", size=(7, 2.8)) as figure:
        axes = figure.subplots()
        for row, accuracies in enumerate(validation["classifiers"].values()):
            axes.barh(row, np.mean(accuracies), color="#9cc5e0" if row else "C0", height=0.6)
            axes.scatter(accuracies, [row] * len(accuracies), s=10, color="#222222", clip_on=False)
        axes.set_yticks(range(len(validation["classifiers"])), list(validation["classifiers"]))
        axes.set(xlabel="Fraction of sites classified correctly", xlim=(0, 1))
        axes.invert_yaxis()


def _add_feature_section(page: Page, trained: Trained, scores: SiteScores) -> None:
    names, importance = get_preprocessing(trained)["features"], trained.arrays["importance"]
    page.section("Features")
    caption = "Permutation importance: the increase in loss on the training sites when a feature is shuffled."
    with page.figure(caption, size=(9, 0.9 + 0.24 * len(names))) as figure:
        axes = figure.subplots()
        axes.barh(names, importance.mean(axis=1), xerr=importance.std(axis=1))
        axes.set(xlabel="Increase in log loss", ylim=(len(names) - 0.4, -0.6))
    if not (groups := value_groups(scores.metadata[scores.condition])):
        return
    plotted_names = names[:MAX_PLOTTED_FEATURES]
    row_count = math.ceil(len(plotted_names) / 2)
    with page.figure("The most important features in the input sites.", size=(10, 2.4 * row_count)) as figure:
        for column, name in enumerate(plotted_names):
            axes = figure.add_subplot(row_count, 2, column + 1, title=name, ylabel="Scaled value")
            axes.title.set_fontsize(9)
            _draw_box_plot(axes, {group: scores.scaled[mask, column] for group, mask in groups.items()})
        figure.supxlabel(_strip_metadata_prefix(scores.condition), fontsize=9)


def _add_score_section(page: Page, trained: Trained, scores: SiteScores) -> None:
    wells = scores.build_well_table()
    page.section("Scores of the input")
    if training_plates := sorted(set(wells[PLATE]) & set(get_preprocessing(trained)["plates"])):
        page.text(
            f"The model was trained on wells of {', '.join(training_plates)}. The scores of those wells are "
            "more accurate than the scores of new wells will be."
        )
    conditions = [scores.condition] if scores.condition in wells.columns else []
    if conditions and (groups := value_groups(wells[scores.condition])):
        well_scores = wells["Score"].to_numpy()
        by_condition = {name: well_scores[mask & ~np.isnan(well_scores)] for name, mask in groups.items()}
        with page.figure("Each point is one well.", size=(8, 3.8)) as figure:
            axes = figure.subplots()
            _draw_box_plot(axes, by_condition)
            axes.set(xlabel=_strip_metadata_prefix(scores.condition), ylabel="Score")
        _add_anova(page, compare_groups(by_condition))
    page.heading("Wells")
    table = wells.select(*dict.fromkeys([PLATE, WELL, *conditions]), pl.exclude("^Metadata_.*$"))
    table = table.with_columns(pl.col("^Probability_.*$").round(3))
    page.table({_strip_metadata_prefix(column.name).replace("_", " "): column for column in table})


def _add_umap_section(page: Page, scores: SiteScores, seed: int) -> None:
    page.section("Map")
    site_scores = scores.build_site_table()["Score"].to_numpy()
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(site_scores)))[:MAX_UMAP_SITES]
    if len(rows) < MIN_UMAP_SITES:
        page.text(f"A UMAP needs at least {MIN_UMAP_SITES} sites.")
        return
    values = np.nan_to_num(scores.scaled[rows])
    embedding = umap_of(values / np.maximum(values.std(axis=0), 1e-6), seed=seed)
    groups = {name: mask[rows] for name, mask in value_groups(scores.metadata[scores.condition]).items()}
    names = (scores.metadata[PLATE] + " " + scores.metadata[WELL]).gather(rows)
    caption = "UMAP of the input sites, computed from the model's features."
    condition = _strip_metadata_prefix(scores.condition)
    show_maps(page, caption, embedding, (condition, groups), ("Score", site_scores[rows]), names)


def _draw_box_plot(axes: Axes, groups: Mapping[str, np.ndarray]) -> None:
    values = [group[~np.isnan(group)] for group in groups.values()]
    axes.boxplot(values, tick_labels=list(groups), showfliers=False, medianprops={"color": "#222222"})
    rng = np.random.default_rng(0)
    for position, group in enumerate(values, 1):
        jitter = rng.uniform(-0.15, 0.15, len(group))
        axes.scatter(
            position + jitter, group, s=9, color="C0", alpha=0.6, linewidths=0, rasterized=len(group) > 50
        )
    if sum(map(len, groups)) > 50:
        axes.tick_params(axis="x", labelrotation=45, labelrotation_mode="xtick")


def _add_anova(page: Page, anova: Anova) -> None:
    if anova:
        page.text(
            f"One-way ANOVA of the well scores: F = {anova['F']:.3g}, p = {anova['p']:.2g}. "
            "Tukey's test of each pair, with 95% confidence intervals:"
        )
        page.table({**anova["tukey"], "p": np.maximum(anova["tukey"]["p"], MIN_P_VALUE).tolist()})
        page.note(f"P-values below {MIN_P_VALUE:g} are shown as {MIN_P_VALUE:g}.")


def _strip_metadata_prefix(column: str) -> str:
    return column.removeprefix("Metadata_")
