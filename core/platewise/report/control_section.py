"""The screen report's section on the controls: their separation on each plate, and their outliers."""

import numpy as np
import polars as pl
from scipy.special import chdtri

from .._utils.text import format_truncated_list, strip_column_prefix
from ..columns import METADATA, PLATE, WITHIN_GROUP
from ..profiles.results import ScreenResults
from ..profiles.selectors import cast_to_float
from .page import Page, format_value
from .pictures import name_points
from .scatter_plots import CATEGORY_COLORS, MAX_PANELS, add_legend, draw_points, truncate_text
from .screen_tables import get_readout_summary, get_stratum_names, get_well_names

MAX_STRIP_PLOT_PLATES = 12
OUTLIER_CONTROL_DISTANCE, OUTLIER_PROBABILITY = 3, 1e-4
"""A negative control well is listed as an outlier if its distance is both greater and less probable."""
_Z_PRIME_LEGEND = "Above a Z' of 0.5 the controls are well separated; below 0 they overlap."
_NO_POSITIVES = "Select positive controls with --positive to measure their separation."
_TITLES = {
    WITHIN_GROUP: "Group",
    "Readout": "Read-out",
    "ScoredWells": "With a profile",
    "NegativeWells": "Negative",
    "PositiveWells": "Positive",
    "NegativeMean": "Negative mean",
    "NegativeSD": "Negative SD",
    "PositiveMean": "Positive mean",
    "PositiveSD": "Positive SD",
    "ZPrime": "Z'",
    "RobustZPrime": "Robust Z'",
}


def add_controls(page: Page, results: ScreenResults, wells: pl.DataFrame) -> None:
    """Add the section for a screen of either kind."""
    if get_readout_summary(results):
        return _add_readout_controls(page, results)
    plates = results.plates()
    if "ZPrime" not in plates.columns:
        page.section("Controls", _NO_POSITIVES)
    else:
        _add_separation(page, results, wells, plates)
    _add_plate_table(page, plates if plates["PositiveWells"].sum() else plates.drop("PositiveWells"))
    if "Distance" in wells.columns:
        # With few features, chance alone gives large distances. The squared distance is chi-squared.
        extreme, median = chdtri(results.record["counts"]["selected_features"], [OUTLIER_PROBABILITY, 0.5])
        limit = max(OUTLIER_CONTROL_DISTANCE, np.sqrt(extreme / median))
        outliers = wells.filter(pl.col("Distance") > limit, Role="negative")
        outliers = outliers.sort("Distance", descending=True)
        pairs = zip(get_well_names(outliers), outliers["Distance"], strict=True)
        if names := [f"{name} ({format_value(value)})" for name, value in pairs]:
            page.text(f"Outlier negative controls, with their distances: {format_truncated_list(names)}.")
    if "feature_separation" in results.tables:
        page.heading("Features that best separate the controls")
        page.text("They were selected on these same wells, so their scores are slightly optimistic.")
        page.table(results.table("feature_separation").head(5).rename({"ZPrime": "Z'"}))


def _add_separation(page: Page, results: ScreenResults, wells: pl.DataFrame, plates: pl.DataFrame) -> None:
    """Start the section, and plot the variable that Z' was computed on."""
    readout = results.record["summaries"].get("separation", {}).get("readout", "ControlAxis")
    is_axis = readout == "ControlAxis"
    page.section(
        "Controls", f"Z' is computed on {'the control axis' if is_axis else readout}. {_Z_PRIME_LEGEND}"
    )
    names = [name for name in ("SeparationValue", readout, METADATA + readout) if name in wells.columns]
    if not names:  # The screen does not store its raw features.
        return _draw_z_primes(page, plates, readout)
    caption = "Each point is a well."
    if is_axis:
        caption += (
            " The axis runs from the negative to the positive controls, and is fitted without that well."
        )
    values = wells.with_columns(Value=cast_to_float(wells[names[0]])).filter(Status="scored")
    _draw_separation(page, values, plates, "Control axis" if is_axis else readout, caption)


def _add_readout_controls(page: Page, results: ScreenResults) -> None:
    plates, wells = results.table("readout_plates"), results.table("readout_wells")
    has_positives = bool(plates["PositiveMean"].count())
    page.section("Controls", _Z_PRIME_LEGEND if has_positives else _NO_POSITIVES)
    for readout in get_readout_summary(results)["readouts"][:MAX_PANELS]:
        tables = wells.filter(Readout=readout), plates.filter(Readout=readout)
        _draw_separation(page, *tables, readout, "Each point is a well.")
    _add_plate_table(page, plates)


def _add_plate_table(page: Page, plates: pl.DataFrame) -> None:
    plates = plates.sort("ZPrime", maintain_order=True) if "ZPrime" in plates.columns else plates
    page.table(
        {
            _TITLES.get(column.name, strip_column_prefix(column.name)): column
            for column in plates
            if column.count()
        }
    )


def _draw_separation(page: Page, wells: pl.DataFrame, plates: pl.DataFrame, title: str, caption: str) -> None:
    """Plot the ``Value`` of each plate's control wells or, for many plates, each plate's Z'."""
    if len(plates) > MAX_STRIP_PLOT_PLATES:
        return _draw_z_primes(page, plates, title)
    strata = get_stratum_names(plates)
    with page.figure(caption, size=(11.5, 1.1 + 0.45 * len(plates))) as figure:
        axes = figure.subplots()
        for role in ("negative", "positive"):
            controls = wells.filter(Role=role).drop_nulls("Value")
            rows = get_stratum_names(controls).replace_strict(strata, range(len(plates))).to_numpy()
            y = rows + np.random.default_rng(0).uniform(-0.25, 0.25, len(rows))
            draw_points(axes, controls["Value"].to_numpy(), y, role, get_well_names(controls))
        labels = [
            truncate_text(name) + f"\nZ' = {format_value(z_prime)}" * (z_prime is not None)
            for name, z_prime in zip(strata, plates["ZPrime"], strict=True)
        ]
        axes.set_yticks(range(len(plates)), labels)
        axes.set(xlabel=truncate_text(title, 100), ylim=(len(plates) - 0.5, -0.5))
        add_legend(axes)


def _draw_z_primes(page: Page, plates: pl.DataFrame, title: str) -> None:
    if not plates["ZPrime"].count():
        return
    with page.figure(f"Z' on {title}. Each point is a plate, sorted by name.", size=(11.5, 2.6)) as figure:
        axes = figure.subplots()
        positions, strata = np.arange(1, len(plates) + 1), get_stratum_names(plates)
        name_points(axes.scatter(positions, plates["ZPrime"].clip(-1).to_numpy(), s=20), strata)
        axes.axhline(0.5, color=CATEGORY_COLORS["negative"], linestyle=":")
        axes.set(xlabel=strip_column_prefix(PLATE), ylabel="Z' (clipped at -1)", ylim=(-1.05, 1))
        if len(plates) <= MAX_STRIP_PLOT_PLATES:
            axes.set_xticks(positions, [truncate_text(name, 14) for name in strata])
