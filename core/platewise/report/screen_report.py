"""The screen report: the hits, and the evidence for their reliability."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from .._utils.text import format_count, format_truncated_list, strip_column_prefix
from ..columns import CELL_COUNT, METADATA, PLATE, SITE_COUNT, USABLE_SITE_COUNT, WITHIN_GROUP
from ..profiles.results import ScreenResults
from ..profiles.selectors import cast_to_float
from ..results.directories import PlateDirectory
from ..results.reader import PlateResults
from .control_section import add_controls
from .dose_section import add_dose_curves
from .example_cells import ExampleRenderer, open_run_results
from .overview_section import add_overview
from .page import Page
from .plate_maps import Layer, Marker, add_plate_maps
from .profile_map import add_profile_map
from .readout_section import add_readout_plots, choose_score
from .scatter_plots import CATEGORY_COLORS, CATEGORY_LABELS, MAX_PANELS, categorize_treatments
from .screen_summary import add_headline_figures, add_summary, add_warnings
from .screen_tables import (
    SCORE_TITLES,
    get_readout_summary,
    get_series_names,
    get_toxic_limit,
    read_tested_units,
)
from .treatment_tables import add_hit_table, add_lethal_table, build_name_columns, build_score_columns

MAX_SCORE_MAPS = 4
MAX_TREATMENT_ROWS = 2000
_BUILT_IN_WELL_COLUMNS = ("Distance", "Effect", "Viability", "ControlAxis", "SeparationValue", *SCORE_TITLES)


def write_screen_report(results: ScreenResults, *, link_directory: Path | None = None) -> Path:
    """Write ``report.html`` in the output directory of a screen.

    Sections are omitted if the scorers that they need did not run.

    Parameters
    ----------
    results
        The results of the screen.
    link_directory
        The directory that the links to the run reports are relative to, if the report will be moved there.

    Returns
    -------
    Path
        The path of the report.
    """
    wells, treatments = results.well_scores(), results.hits().with_row_index("row")
    sort_keys = [pl.col(name).abs() for name in ("RobustZ", "Distance") if name in treatments.columns]
    treatments = treatments.sort(["Hit", *sort_keys], descending=True, nulls_last=True, maintain_order=True)
    if "Lethal" not in treatments.columns:
        treatments = treatments.with_columns(Lethal=False)
    runs = open_run_results(results.sources)
    plate_count = format_count(results.record["counts"]["plates"], "plate")
    plate_names = format_truncated_list(results.plates()[PLATE].unique(maintain_order=True), 4)
    page = Page("Screen report", subtitle=f"{plate_count}: {plate_names}")

    add_summary(page, results, treatments, wells)
    add_warnings(page, results, treatments, runs)
    add_headline_figures(page, results, wells)
    renderer = ExampleRenderer(runs, wells)
    add_hit_table(page, results, treatments, renderer)
    add_lethal_table(page, results, treatments, renderer)
    names, has_readouts = get_series_names(treatments), bool(get_readout_summary(results))
    has_distances = "Distance" in treatments.columns and treatments["Distance"].count() > 0
    if has_readouts:
        add_readout_plots(page, results)
    elif has_distances:
        add_overview(page, treatments, wells, names, get_toxic_limit(results))
    add_controls(page, results, wells)
    _add_heat_maps(page, results, wells)
    _add_run_report_links(page, runs, link_directory or results.folder)
    add_dose_curves(page, results, treatments)
    if has_distances and not has_readouts and results.record["counts"]["selected_features"] > 1:
        add_profile_map(page, results, treatments, wells, names)
    _add_treatment_table(page, results, treatments)
    _add_method(page, results)
    return page.write(results.report)


def _add_heat_maps(page: Page, results: ScreenResults, wells: pl.DataFrame) -> None:
    layers = _build_readout_layers(results)
    if not layers and "Distance" in wells.columns:
        layers.append(Layer("Distance from the controls", wells["Distance"], is_logarithmic=True))
    other_scores = [
        column
        for column in wells
        if column.dtype.is_numeric()
        and column.name not in _BUILT_IN_WELL_COLUMNS
        and not column.name.startswith((METADATA, "Probability_"))
    ]
    layers += [Layer(column.name, column) for column in other_scores[:MAX_SCORE_MAPS]]
    if "Viability" in wells.columns:
        layers.append(Layer("Viability", wells["Viability"], lower_bound=0))
    if CELL_COUNT in wells.columns:
        layers.append(Layer("Cells", cast_to_float(wells[CELL_COUNT]), lower_bound=0))
    if {SITE_COUNT, USABLE_SITE_COUNT} <= set(wells.columns):
        excluded_counts = cast_to_float(wells[SITE_COUNT]) - cast_to_float(wells[USABLE_SITE_COUNT])
        if excluded_counts.sum():
            layers.append(Layer("Excluded sites", excluded_counts, lower_bound=0))
    if WITHIN_GROUP in wells.columns:
        layers.append(Layer("Group", wells[WITHIN_GROUP]))
    labels = _label_wells(results, wells)
    colors = {CATEGORY_LABELS[name]: color for name, color in CATEGORY_COLORS.items()}
    layers.insert(1, Layer("Hits and controls", labels, colors=colors))

    page.section(
        "Plates",
        "Hits along an edge, a row or a column may be handling artifacts, not treatment effects. A blank "
        "position was excluded or not measured.",
    )
    markers = [
        Marker("cross", "no usable images", np.asarray(wells["Status"] == "no usable images")),
        Marker(
            "ring", "failed or possibly failed well", np.asarray(wells["Status"].str.ends_with("failed well"))
        ),
    ]
    add_plate_maps(page, wells, layers, tooltips=wells["Treatment"].fill_null(labels), markers=markers)


def _build_readout_layers(results: ScreenResults) -> list[Layer]:
    if not (summary := get_readout_summary(results)):
        return []
    table, layers = results.table("readout_wells"), []
    for readout in summary["readouts"][:MAX_PANELS]:
        wells = table.filter(Readout=readout)
        scores = [choose_score(wells, summary), *["BScore"] * (len(summary["readouts"]) == 1)]
        layers += [
            Layer(f"{readout}: {SCORE_TITLES.get(name, name)}", wells[name]) for name in dict.fromkeys(scores)
        ]
    return layers


def _label_wells(results: ScreenResults, wells: pl.DataFrame) -> pl.Series:
    """Return each well's entry of `CATEGORY_LABELS`, or null if it is neither treated nor a control."""
    units = read_tested_units(results).filter(Role="treatment").unique("Treatment", keep="first")
    categories = pl.Series(categorize_treatments(units), dtype=pl.String)
    treated = pl.col("Treatment").replace_strict(units["Treatment"], categories, default="other")
    category = pl.when(pl.col("Role") == "treatment").then(treated).otherwise("Role")
    return wells.select(category.replace_strict(CATEGORY_LABELS, default=None)).to_series()


def _add_run_report_links(page: Page, runs: Mapping[str, PlateResults], directory: Path) -> None:
    targets = {}
    for plate, run in runs.items():
        report = PlateDirectory(run.folder).report_path
        with suppress(ValueError):  # On Windows, there is no relative path to another drive.
            targets[plate] = Path(os.path.relpath(report, directory)).as_posix()
    if targets:
        page.add("links", text="For segmentation and image quality, see the run reports:", targets=targets)


def _add_treatment_table(page: Page, results: ScreenResults, treatments: pl.DataFrame) -> None:
    page.section(
        "All treatments",
        "The complete table is hits.parquet. To export it as CSV, run: platewise export DIR --to csv",
    )
    # Unscored treatments come first, so that the row limit cannot hide them.
    treatments = treatments.sort(pl.col("Status") == "scored", maintain_order=True)
    columns = {
        **build_name_columns(results, treatments),
        **treatments.select("Hit", "Status").to_dict(),
        **build_score_columns(results, treatments),
    }
    page.table(columns, limit=MAX_TREATMENT_ROWS)


def _add_method(page: Page, results: ScreenResults) -> None:
    record, design = results.record, results.record["design"]
    reasons = results.table("features")["Reason"].drop_nulls().str.extract(r"^(\w+)")
    dropped = [f"{count:,} {reason}" for reason, count in reasons.value_counts().sort("Reason").rows()]
    normalization = "{method} scaling on the {reference}".format(**record["settings"])
    if record["settings"]["sphere"]:
        normalization += ", then sphering"
    page.section("Method", "The complete settings are in screen.json, next to this file.")
    readouts = get_readout_summary(results).get("readouts")
    processing = {"Normalization": normalization, "Features dropped": ", ".join(dropped) or "none"}
    page.settings(
        {
            "Negative controls": design["negative"],
            "Positive controls": design["positive"] or "none",
            "Treatments": ", ".join(map(strip_column_prefix, design["treatment"])),
            "Dose": strip_column_prefix(design["dose"] or "none"),
            "Groups": ", ".join(map(strip_column_prefix, design.get("within", ()))) or "none",
            "Excluded with --exclude": ", ".join(design.get("exclude", ())) or "none",
            **({"Read-outs": ", ".join(readouts)} if readouts else processing),
            "Scorers": ", ".join(record["scorers"]),
            "Version": f"platewise {record['platewise']}",
        }
    )
