"""Scatter plots of treatments and control wells. Their size is bounded, whatever the screen's size."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from .pictures import PALETTE, name_points, use_plain_log_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.transforms import Bbox

CATEGORY_COLORS = {
    "negative": "#7d8894",
    "positive": "#009e73",
    "hit": "#d55e00",
    "undecided": "#7a5195",
    "other": "#56b4e9",
}
CATEGORY_LABELS = {
    "negative": "negative control",
    "positive": "positive control",
    "hit": "hit",
    "undecided": "undecided",
    "other": "other treatment",
}
MAX_LABELS = 20
MAX_PANELS = 5
"""The maximum number of read-outs that are drawn."""
MAX_TOOLTIP_POINTS = 5000
MAX_VECTOR_POINTS = 200
"""A scatter plot with more points is rasterized, to limit the size of the SVG."""


def categorize_treatments(treatments: pl.DataFrame) -> np.ndarray:
    """Return each treatment's key in `CATEGORY_COLORS`."""
    masks = {
        "positive": treatments["Role"] == "positive",
        "hit": treatments["Hit"],
        "undecided": treatments["Status"] != "scored",
    }
    return np.select([mask.to_numpy() for mask in masks.values()], list(masks), "other")


def draw_points(axes: Axes, x: np.ndarray, y: np.ndarray, category: str, names: pl.Series) -> None:
    """Draw points in the color of `category`, with `names` as their tooltips."""
    if not np.isfinite(x + y).any():
        return
    scatter = axes.scatter(
        x,
        y,
        s=(24 if category == "negative" else 36) / (1 if len(x) < 500 else 3),
        c=CATEGORY_COLORS[category],
        alpha=0.8,
        lw=0,
        label=CATEGORY_LABELS[category],
        rasterized=len(x) > MAX_VECTOR_POINTS,
    )
    if len(x) <= MAX_TOOLTIP_POINTS:
        name_points(scatter, names)


def draw_treatments(axes: Axes, x: np.ndarray, y: np.ndarray, treatments: pl.DataFrame) -> None:
    """Draw each treatment in the color of its category."""
    categories = categorize_treatments(treatments)
    for category in ("other", "undecided", "positive", "hit"):
        mask = categories == category
        draw_points(axes, x[mask], y[mask], category, treatments["Treatment"].filter(mask))


def draw_annotated_treatments(
    axes: Axes, x: np.ndarray, y: np.ndarray, treatments: pl.DataFrame, column: str
) -> None:
    """Draw the 14 annotations with the most hits in distinct colors and markers, and the rest as crosses."""
    labels = treatments[column].cast(pl.String)
    names = (treatments["Treatment"] + "\n" + labels).fill_null(treatments["Treatment"])
    hit_counts = pl.DataFrame({"label": labels, "hit": treatments["Hit"]}).drop_nulls()
    hit_counts = hit_counts.group_by("label", maintain_order=True).agg(pl.col("hit").sum())
    is_other = np.ones(len(x), bool)
    for index, label in enumerate(hit_counts.sort("hit", descending=True, maintain_order=True)["label"][:14]):
        mask = labels.eq_missing(label).to_numpy()
        style: dict[str, Any] = {"color": PALETTE[index % 7], "marker": "o^"[index // 7], "s": 36, "lw": 0}
        # The leading space stops matplotlib from hiding a label that starts with an underscore.
        scatter = axes.scatter(x[mask], y[mask], label=f" {truncate_text(label)}", zorder=3, **style)
        name_points(scatter, names.filter(mask))
        is_other &= ~mask
    if is_other.any():
        style = {"s": 14, "marker": "+", "c": "#222222", "lw": 0.6}
        style["rasterized"] = is_other.sum() > MAX_VECTOR_POINTS
        name_points(axes.scatter(x[is_other], y[is_other], label="others", **style), names.filter(is_other))


def add_legend(axes: Axes) -> None:
    """Add a legend at the right of `axes`, unless nothing was drawn."""
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))


def label_treatments(
    figure: Figure, axes: Axes, x: np.ndarray, y: np.ndarray, treatments: pl.DataFrame, names: pl.Series
) -> None:
    """Label all but the inactive treatments. Call it last, because labels are positioned in pixels."""
    use_plain_log_labels(figure)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    mask = categorize_treatments(treatments) != "other"
    _label_points(axes, np.column_stack([x, y])[mask], names.filter(mask).to_list())


def _label_points(axes: Axes, points: np.ndarray, names: Sequence[str]) -> None:
    """Label the first point with each name, unless the label would overlap another label or point."""
    pixels = axes.transData.transform(points)
    label_boxes: list[Bbox] = []
    visited: set[str] = set()
    for point, pixel, name in zip(points, pixels, names, strict=True):
        if name in visited or not np.isfinite(pixel).all():
            continue
        if len(label_boxes) == MAX_LABELS or len(visited) == 2 * MAX_LABELS:
            break
        visited.add(name)
        other_pixels = pixels[(pixels != pixel).any(axis=1)]
        for offset in ((5, 3), (-5, 3), (5, -9), (-5, -9)):
            alignment = "left" if offset[0] > 0 else "right"
            text = axes.annotate(
                truncate_text(name), point, offset, textcoords="offset points", ha=alignment, fontsize=8
            )
            box = text.get_window_extent()
            is_inside = axes.bbox.x0 < box.x0 and box.x1 < axes.bbox.x1
            if is_inside and not (
                box.count_overlaps(label_boxes) or box.padded(2).count_contains(other_pixels)
            ):
                label_boxes.append(box)
                break
            text.remove()


def truncate_text(text: str, max_length: int = 34) -> str:
    """Shorten `text` to `max_length` characters, including an ellipsis."""
    return text if len(text) <= max_length else text[: max_length - 1] + "\N{HORIZONTAL ELLIPSIS}"
