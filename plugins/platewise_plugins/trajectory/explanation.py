"""The explanation page of a trajectory."""

import math
from typing import TypedDict

import numpy as np
import polars as pl

import platewise
from platewise.models import Trained, label_groups, umap_of
from platewise.report import Page

PSEUDOTIME_BIN_COUNT = 12
MAX_PLOTTED_COLUMNS = 6
MAX_PLOTTED_LINEAGES = 6


class _PointStyle(TypedDict):
    s: float
    linewidths: float
    rasterized: bool
    vmin: float
    vmax: float


_POINT_STYLE = _PointStyle(s=5, linewidths=0, rasterized=True, vmin=0, vmax=1)


def add_explanation(page: Page, trained: Trained, cells: pl.DataFrame, label: str | None, root: str) -> None:
    """Add the map, the trends and the pseudotime of the projected `cells` by group to `page`."""
    _add_map(page, trained)
    _add_trends(page, trained)
    try:
        label, groups = label_groups(cells, label or root.partition("=")[0])
    except platewise.SettingError as error:
        if label:
            raise
        page.note(f"To compare groups of cells, add --set label=COLUMN. {error}")
    else:
        _add_group_comparison(page, cells, label, groups)


def _add_map(page: Page, trained: Trained) -> None:
    arrays, points = trained.arrays, trained.arrays["points"]
    is_planar = points.shape[1] <= 2
    positions = np.pad(points, ((0, 0), (0, 2 - points.shape[1]))) if is_planar else umap_of(points)
    projection = "principal components" if is_planar else "UMAP"
    clusters, terminals, (x, y) = arrays["clusters"], arrays["terminals"], positions.T
    nodes = np.array([np.median(positions[clusters == index], axis=0) for index in range(clusters.max() + 1)])
    page.section("Map", f"The landmarks on their {projection}, and the graph of their clusters.")
    with page.figure("A red ring marks the terminal cluster of a lineage.", size=(7.5, 5)) as figure:
        axes = figure.subplots(subplot_kw={"xticks": [], "yticks": []})
        figure.colorbar(axes.scatter(x, y, c=arrays["pseudotime"], **_POINT_STYLE), label="Pseudotime")
        axes.plot(*nodes[arrays["edges"]].transpose(2, 1, 0), color="#222222", linewidth=1)
        ring_colors = list(np.where(np.isin(range(len(nodes)), terminals), "#d55e00", "#222222"))
        axes.scatter(nodes[:, 0], nodes[:, 1], 200, "white", edgecolors=ring_colors, linewidths=2, zorder=3)
        for index, node in enumerate(nodes):
            axes.annotate(str(index), node, ha="center", va="center")
    if count := min(len(terminals), MAX_PLOTTED_LINEAGES):
        with page.figure("The probability of each lineage, from 0 to 1.", size=(3 * count, 3)) as figure:
            for index, axes in enumerate(figure.subplots(1, count, squeeze=False)[0]):
                axes.scatter(x, y, c=arrays["lineages"][:, index], cmap="plasma", **_POINT_STYLE)
                axes.set(title=f"Lineage {index}, to cluster {terminals[index]}", xticks=[], yticks=[])


def _add_trends(page: Page, trained: Trained) -> None:
    """Plot the columns that correlate most with pseudotime, reconstructed from the principal components."""
    arrays, bin_count = trained.arrays, PSEUDOTIME_BIN_COUNT
    is_reachable = ~np.isnan(arrays["pseudotime"])
    values = (arrays["points"] @ np.linalg.pinv(arrays["axes"]) + arrays["centre"])[is_reachable]
    pseudotime = arrays["pseudotime"][is_reachable]
    lineages = arrays["lineages"][is_reachable, :MAX_PLOTTED_LINEAGES]
    if not lineages.size:
        return
    scores = np.abs((pseudotime - pseudotime.mean()) @ values) / np.maximum(values.std(axis=0), 1e-12)
    columns = np.argsort(-scores)[:MAX_PLOTTED_COLUMNS]
    bins = np.minimum(pseudotime * bin_count, bin_count - 1).astype(int)
    row_count = math.ceil(len(columns) / 3)
    page.section("Trends", "The mean of each column along each lineage.")
    with page.figure(size=(10, 2.4 * row_count)) as figure:
        for panel, column in enumerate(columns, 1):
            axes = figure.add_subplot(row_count, 3, panel)
            for index, weights in enumerate(lineages.T):
                total_weights = np.bincount(bins, weights, bin_count)
                sums = np.bincount(bins, weights * values[:, column], bin_count)
                means = sums / np.where(total_weights >= 3, total_weights, np.nan)
                axes.plot(
                    (np.arange(bin_count) + 0.5) / bin_count, means, marker=".", label=f"Lineage {index}"
                )
            axes.set(title=trained.preprocessing["columns"][column], xlabel="Pseudotime")
        figure.axes[0].legend()


def _add_group_comparison(page: Page, cells: pl.DataFrame, label: str, groups: dict[str, np.ndarray]) -> None:
    pseudotime = cells["Pseudotime"].to_numpy()
    samples = {name: pseudotime[mask & ~np.isnan(pseudotime)] for name, mask in groups.items()}
    samples = {name: sample for name, sample in samples.items() if len(sample)}
    if not samples:
        return
    page.section(f"Pseudotime by {label}")
    with page.figure("The pseudotime of the input cells.", size=(8, 3.2)) as figure:
        axes = figure.subplots()
        axes.boxplot(list(samples.values()), tick_labels=list(samples), showfliers=False)
        axes.set(xlabel=label, ylabel="Pseudotime")
    means = pl.concat(
        cells.filter(mask).select("Pseudotime", "^Lineage_.*$").mean() for mask in groups.values()
    )
    page.table(
        {label: list(groups), "Cells": [int(mask.sum()) for mask in groups.values()], **means.to_dict()}
    )
