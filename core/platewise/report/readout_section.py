"""The plots of single read-outs: each treatment's score, with the controls and the threshold."""

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ..profiles.results import ScreenResults
from .page import Page
from .scatter_plots import (
    CATEGORY_COLORS,
    MAX_PANELS,
    add_legend,
    draw_points,
    draw_treatments,
    label_treatments,
    truncate_text,
)
from .screen_tables import (
    SCORE_TITLES,
    get_readout_summary,
    get_series_names,
    get_well_names,
    read_tested_units,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NEUTRAL_SCORES = {"PercentOfControl": 100}


def add_readout_plots(page: Page, results: ScreenResults) -> None:
    """Add a plot for each of the first read-outs."""
    summary = get_readout_summary(results)
    readouts, units, wells = (
        summary["readouts"],
        results.table("readout_hits"),
        results.table("readout_wells"),
    )
    scores = read_tested_units(results)
    units = units.with_columns(Series=pl.concat([get_series_names(scores)] * len(readouts)))
    text = "A point is the median of a treatment's wells at one dose. The control wells are at the right."
    if summary["threshold"] is None:
        text += " The test also uses replicates and positions, so no single score separates the hits."
    if len(readouts) > MAX_PANELS:
        text += f" Only the first {MAX_PANELS} of {len(readouts)} read-outs are drawn."
    page.section("Read-outs", text)
    for readout in readouts[:MAX_PANELS]:
        _draw_readout(page, readout, units.filter(Readout=readout), wells.filter(Readout=readout), summary)


def choose_score(wells: pl.DataFrame, summary: dict[str, Any]) -> str:
    """Return the column of one read-out's `wells` to plot: that of the threshold, or the usual one."""
    preferred = ["PercentInhibition"] * ("positive" in wells["Role"]) + ["RobustZ"]
    preferred = preferred if summary["threshold"] is None else [summary["metric"], *preferred]
    has_most_values = (
        name
        for name in preferred
        if name in wells.columns and 2 * wells[name].count() > wells["Value"].count()
    )
    return next(has_most_values, "Value")


def _draw_readout(
    page: Page, readout: str, units: pl.DataFrame, wells: pl.DataFrame, summary: dict[str, Any]
) -> None:
    has_threshold = summary["threshold"] is not None and bool(units[summary["metric"]].count())
    score = summary["metric"] if has_threshold else choose_score(wells, summary)
    units = units.filter(Role="treatment").drop_nulls(score).sort(score, descending=True, maintain_order=True)
    x, y = np.arange(1, len(units) + 1), units[score].to_numpy()
    with page.figure("Hover over a point to see its name.", size=(11.5, 3.8)) as figure:
        axes = figure.subplots()
        if score != "Value":
            axes.axhline(_NEUTRAL_SCORES.get(score, 0), color=CATEGORY_COLORS["negative"], lw=0.6, zorder=0)
        draw_treatments(axes, x, y, units)
        for role, offset in (("negative", 0.08), ("positive", 0.16)) if score in wells.columns else ():
            controls = wells.filter(Role=role).drop_nulls(score)
            jitter = np.random.default_rng(0).uniform(0, 0.05, len(controls))
            positions = len(units) + max(len(units), 8) * (offset + jitter)
            draw_points(axes, positions, controls[score].to_numpy(), role, get_well_names(controls))
        if has_threshold:
            _draw_threshold(axes, summary)
        axes.set_title(truncate_text(readout, 100), loc="left", fontweight="bold")
        title = SCORE_TITLES.get(score, score)
        if score == "PercentInhibition" and "positive" in wells["Role"]:
            title += " (positive controls at 100)"
        axes.set(xlabel="Treatments, by decreasing score", ylabel=title, xticks=[])
        add_legend(axes)
        label_treatments(figure, axes, x, y, units, get_series_names(units))


def _draw_threshold(axes: Axes, summary: dict[str, Any]) -> None:
    """Draw the threshold. A positive one for a score that is no percentage applies to both directions."""
    threshold = summary["threshold"]
    limits = [threshold]
    if threshold > 0 and not summary["metric"].startswith("Percent"):
        signs = {"increase": [1], "decrease": [-1], "both": [1, -1]}[summary["direction"]]
        limits = [sign * threshold for sign in signs]
    for limit in limits:
        label = f"threshold ({limit:g})"
        axes.axhline(limit, color=CATEGORY_COLORS["hit"], linestyle="--", lw=1, label=label)
