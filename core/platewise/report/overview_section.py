"""The overview of a profiling screen."""

import numpy as np
import polars as pl

from .page import Page
from .scatter_plots import add_legend, draw_points, draw_treatments, label_treatments
from .screen_tables import get_well_names


def add_overview(
    page: Page, treatments: pl.DataFrame, wells: pl.DataFrame, names: pl.Series, toxic_limit: float
) -> None:
    """Plot each treatment's distance against its viability, or against its rank if viability is unknown."""
    controls = wells.filter(Role="negative").drop_nulls("Distance")
    y = treatments["Distance"].to_numpy()
    page.section("Overview")
    with page.figure(
        "Each colored point is a treatment, at its strongest dose if it has several. Each gray point is a "
        "negative control well, scored by a fit that excluded it. Hover over a point to see its name.",
        size=(11.5, 4.4),
    ) as figure:
        axes = figure.subplots()
        if "Viability" in treatments.columns:
            x, control_x = treatments["Viability"].to_numpy(), controls["Viability"].to_numpy()
            axes.set(xlabel="Viability (cell count relative to the controls)")
            axes.update_datalim([(0.4, 1)])
            label = f"toxic (below {toxic_limit:g})"
            axes.axvline(toxic_limit, color="#d98e04", linestyle="--", lw=1, label=label, zorder=0)
        else:
            x = np.arange(1, len(treatments) + 1)
            control_x = len(x) * np.random.default_rng(0).uniform(1.05, 1.15, len(controls))
            axes.set(xlabel="Treatments, by decreasing distance", xticks=[])
        max_distance = np.nanmax(np.append(y, controls["Distance"]))
        axes.set(ylabel="Distance from the negative controls", yscale="log" if max_distance > 8 else "linear")
        if 8 < max_distance < 100:
            axes.locator_params("y", subs=(1, 2, 5))
        draw_points(axes, control_x, controls["Distance"].to_numpy(), "negative", get_well_names(controls))
        draw_treatments(axes, x, y, treatments)
        add_legend(axes)
        label_treatments(figure, axes, x, y, treatments, names)
