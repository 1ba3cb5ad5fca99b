"""Plots that the pages of several kinds of model share: embeddings in 2-D, and the training history."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from ...report import Page, name_points

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _PointStyle(TypedDict):
    s: float
    linewidths: float
    rasterized: bool


def draw_map(axes: Axes, places: np.ndarray, groups: dict[str, np.ndarray], title: str = "") -> None:
    """Draw a scatter plot colored by group, with a legend.

    Parameters
    ----------
    axes
        Matplotlib axes to draw on.
    places
        Coordinates of shape (points, 2).
    groups
        Boolean mask of the points for each group name. Points in no group are gray.
    title
        Title of the legend.
    """
    import matplotlib

    style = _get_point_style(len(places))
    (x, y), is_ungrouped = places.T, ~np.any([np.zeros(len(places)), *groups.values()], axis=0)
    axes.scatter(x[is_ungrouped], y[is_ungrouped], c="#d0d4d8", **style)
    colors = matplotlib.rcParams["axes.prop_cycle"].by_key()["color"]
    if len(groups) > len(colors):
        colors = list(matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, len(groups))))
    handles = [
        axes.scatter(x[mask], y[mask], color=color, **style)
        for mask, color in zip(groups.values(), colors, strict=False)
    ]
    if groups:
        axes.legend(
            handles,
            list(groups),
            title=title,
            markerscale=2,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            ncols=1 + len(groups) // 15,
        )
    axes.set(xticks=[], yticks=[])


def show_maps(
    page: Page,
    caption: str,
    places: np.ndarray,
    grouped: tuple[str, dict[str, np.ndarray]],
    valued: tuple[str, np.ndarray],
    names: Iterable[str] | None = None,
) -> None:
    """Add a figure with two scatter plots of the same points, colored by group and by value.

    Parameters
    ----------
    page
        Page to add the figure to.
    caption
        Caption of the figure.
    places
        Coordinates of shape (points, 2).
    grouped
        Legend title and group masks for the left plot, as from `label_groups`.
    valued
        Color bar label and one value per point for the right plot.
    names
        Tooltip text for each point of the right plot. If None, there are no tooltips.
    """
    (legend_title, groups), (value_label, values) = grouped, valued
    with page.figure(caption, size=(10, 4)) as figure:
        left, right = figure.subplots(1, 2, subplot_kw={"xticks": [], "yticks": []})
        draw_map(left, places, groups, legend_title)
        points = right.scatter(*places.T, c=values, **_get_point_style(len(places)))
        figure.colorbar(points, label=value_label)
        if names is not None:
            name_points(points, names)


def show_history(
    page: Page, history: Mapping[str, Sequence[float | None]], titles: Mapping[str, str], text: str
) -> None:
    """Add a section that plots validation metrics against the training step.

    Parameters
    ----------
    page
        Page to add the section to.
    history
        History from `train_network`.
    titles
        Plot title for each metric. If `history` lacks one of these metrics, no section is added.
    text
        Introductory text of the section.
    """
    if not titles.keys() <= history.keys():
        return
    page.section("Training", text)
    with page.figure(size=(1 + 3.5 * len(titles), 2.8)) as figure:
        panels = figure.subplots(1, len(titles), squeeze=False)[0]
        for axes, (name, title) in zip(panels, titles.items(), strict=True):
            # Step 0 is omitted, because the untrained network's value would dominate the y axis.
            axes.plot(history["step"][1:], np.array(history[name][1:], float), marker=".")
            axes.update_datalim([(history["step"][-1], 0)])
            axes.set(title=title, xlabel="Step", ylim=0)


def _get_point_style(point_count: int) -> _PointStyle:
    return {"s": float(np.clip(12_000 / point_count, 4, 16)), "linewidths": 0, "rasterized": True}
