"""The screen report's section of dose-response curves."""

import math
from typing import TYPE_CHECKING, NotRequired, TypedDict, cast

import numpy as np
import polars as pl

from .._utils.text import strip_column_prefix
from ..profiles.results import ScreenResults
from .page import Page, format_value
from .pictures import name_points
from .scatter_plots import CATEGORY_COLORS, MAX_TOOLTIP_POINTS, MAX_VECTOR_POINTS, truncate_text
from .screen_tables import get_well_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_CURVES, MAX_CURVES = 8, 32


class _DoseCurve(TypedDict):
    """The columns of ``dose_curves.parquet`` that are drawn. The numbers are null without a fit."""

    Series: str
    Response: str
    Axis: str
    Fit: str
    Reason: str | None
    Bottom: float
    Top: float
    Hill: float
    EC50: float
    EC50_Low: float | None
    EC50_High: float | None
    Unit: NotRequired[str | None]
    IC50: NotRequired[float | None]
    """Equal to EC50 if the curve of a single read-out is an inhibition."""


def add_dose_curves(page: Page, results: ScreenResults, treatments: pl.DataFrame) -> None:
    """Add the curves and their table, in the order of `treatments` but with fitted curves first."""
    if "dose_curves" not in results.tables:
        return
    points = results.table("dose_points")
    series = points.group_by("Series").agg(doses=pl.col("Dose").n_unique()).filter(pl.col("doses") > 1)
    curves = results.table("dose_curves").filter(pl.col("Series").is_in(series["Series"].implode()))
    if not len(curves):
        return page.section("Dose curves", "No treatment has wells at two or more doses.")
    rank = {name: index for index, name in enumerate(treatments["Series"].unique(maintain_order=True))}
    curves = curves.sort("Fit", pl.col("Series").replace_strict(rank, default=len(rank)), maintain_order=True)
    definition = "Effect is the distance from the negative controls, corrected for their own scatter."
    page.section("Dose curves", definition if "Effect" in curves["Response"] else "")
    _draw_dose_curves(page, curves, points, results.record["design"]["dose"] or "Dose")
    bounds = curves.select("EC50_Low", "EC50_High", "Fit").rows()
    intervals = [_format_interval(low, high) if fit == "fit" else None for low, high, fit in bounds]
    columns = {
        **curves.select("Series", "Response").to_dict(),
        "IC50": (ic50 := curves.get_column("IC50", default=curves["EC50"].clear(len(curves)))),
        "EC50": curves["EC50"].set(ic50.is_not_null(), None),
        "95% interval": pl.Series(intervals, dtype=pl.String),
        "Absolute IC50": curves.get_column("AbsoluteIC50", default=pl.Series()),
        "Hill slope": curves["Hill"],
        "R\N{SUPERSCRIPT TWO}": curves["R2"],
        "Fit": ("no fit: " + curves["Reason"]).fill_null("fit"),
    }
    page.table({title: column for title, column in columns.items() if column.count()})


def _format_interval(low: float | None, high: float | None) -> str:
    if low is None:
        return "unbounded" if high is None else f"below {format_value(high)}"
    return f"above {format_value(low)}" if high is None else f"{format_value(low)} to {format_value(high)}"


def _draw_dose_curves(page: Page, curves: pl.DataFrame, points: pl.DataFrame, dose_column: str) -> None:
    """Draw a panel for each of the first `curves`: the fitted ones, and enough others to fill the grid."""
    fitted_count = int(curves["Fit"].eq("fit").sum())
    panel_count = min(len(curves), MAX_CURVES, 4 * math.ceil(max(fitted_count, MIN_CURVES) / 4))
    column_count = min(4, panel_count)
    row_count = math.ceil(panel_count / column_count)
    width, height = (2.95 * column_count, 2.45 * row_count) if column_count > 2 else (4.8 * column_count, 3.3)
    caption = "Each point is a well. The shaded band is the 95% interval of the half-maximal dose."
    if len(curves) > panel_count:
        caption += f" Only the first {panel_count} of {len(curves):,} series are shown."
    with page.figure(caption, size=(width, height)) as figure:
        # The margins are fixed, in inches, because a layout engine would double the time for the report.
        figure.set_layout_engine("none")
        margin = 0.8 if "Unit" in curves.columns else 0.62
        panel_size = 1 / column_count - (margin + 0.18) / width, 1 / row_count - 1.0 / height
        for index, curve in enumerate(curves.head(panel_count).iter_rows(named=True)):
            row, column = divmod(index, column_count)
            left = column / column_count + margin / width
            bottom = (row_count - 1 - row) / row_count + 0.52 / height
            axes = figure.add_axes((left, bottom, *panel_size))
            wells = points.filter(Series=curve["Series"], Response=curve["Response"])
            _draw_dose_curve(axes, cast(_DoseCurve, curve), wells)
            label = truncate_text(curve["Response"], 22 if column_count > 2 else 34)
            axes.set(
                xlabel=truncate_text(strip_column_prefix(dose_column)),
                ylabel=f"{label}\n{curve['Unit']}" if curve.get("Unit") else label,
            )


def _draw_dose_curve(axes: Axes, curve: _DoseCurve, wells: pl.DataFrame) -> None:
    is_logarithmic = curve["Axis"] == "log"
    wells = wells.filter(pl.col("Dose") > 0) if is_logarithmic else wells
    doses, values = wells["Dose"].to_numpy(), wells["Value"].to_numpy()
    scatter = axes.scatter(doses, values, s=16, lw=0, rasterized=len(doses) > MAX_VECTOR_POINTS)
    if len(wells) <= MAX_TOOLTIP_POINTS:
        name_points(scatter, get_well_names(wells))
    axes.locator_params(nbins=5)
    if is_logarithmic and len(doses):
        axes.set_xscale("log")
        axes.minorticks_off()
        if doses.max() < 100 * doses.min():  # The range is too narrow for ticks at powers of ten.
            axes.set_xticks([doses.min(), doses.max()])
    if curve["Response"] == "Effect":  # The axis includes 0 to 2, so that noise does not look like a trend.
        axes.update_datalim([(0, 0), (0, 2)], updatex=False)
    elif curve.get("Unit") == "percent of control":
        axes.update_datalim([(0, 0), (0, 100)], updatex=False)
    subtitle = f"no fit: {curve['Reason']}"
    if curve["Fit"] == "fit":
        name = "EC50" if curve.get("IC50") is None else "IC50"
        subtitle, color = f"{name} {format_value(curve['EC50'])}", CATEGORY_COLORS["hit"]
        grid = (np.geomspace if is_logarithmic else np.linspace)(doses.min(), doses.max(), 80)
        offset = np.log(grid / curve["EC50"]) if is_logarithmic else grid - curve["EC50"]
        fraction = (1 + np.tanh(curve["Hill"] * offset / 2)) / 2
        axes.plot(grid, curve["Bottom"] + (curve["Top"] - curve["Bottom"]) * fraction, color=color)
        low, high = np.array([curve["EC50_Low"], curve["EC50_High"]], float)
        axes.axvspan(np.fmax(low, grid[0]), np.fmin(high, grid[-1]), color=color, alpha=0.13, lw=0)
    axes.autoscale_view()
    axes.set_title(f"{truncate_text(curve['Series'])}\n{subtitle}", fontsize=9, y=1)
