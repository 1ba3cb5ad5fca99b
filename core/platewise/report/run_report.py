"""The run report of one plate: its failures, segmentation overlays, heat maps and settings."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

from .. import columns
from .._utils.text import format_count, format_truncated_list, strip_column_prefix
from ..columns import CELL_COUNT, FLAGS, PLATE, QC, SITE, SITE_COUNT, TIME, USABLE_SITE_COUNT, USED, WELL
from ..frames.projection import describe_projection
from ..results.directories import PlateDirectory
from ..results.reader import PlateResults
from ..results.records import RunRecord, UnmatchedWells
from .micrographs import Display, draw_outlines, get_outline_colors
from .page import Page, Tone
from .pictures import PALETTE, Picture
from .plate_maps import Layer, Marker, add_plate_maps

log = logging.getLogger(__name__)

MAX_TRIAL_WELLS = 6
"""A run with at most this many usable wells gets an overlay for each well."""
MAX_EXCLUDED_OVERLAYS = 3
OVERLAY_SIZE = 900
MAX_QUALITY_MAPS = 24
MAX_PLATEMAP_COLUMNS = 3
MAX_CAUSE_LENGTH = 600
MAX_IMPORT_FAILURES = 10
_AREA_TITLES = {
    "Nuclei_AreaShape_Area": "Nuclear area (pixels)",
    "Cells_AreaShape_Area": "Cell area (pixels)",
}


def write_run_report(results: PlateResults) -> Path:
    """Write ``report.html`` in the results directory of one plate.

    If the input images can no longer be read, the report says so and omits the overlays.

    Parameters
    ----------
    results
        The results of the plate.

    Returns
    -------
    Path
        The path of the report.
    """
    record, wells, directory = results.record, results.wells(), PlateDirectory(results.folder)
    frames = pl.scan_parquet(directory.get_table_path("sites"), glob=False).select("^Metadata_.*$").collect()
    # Heat maps and overlays show the time point of the well profiles.
    sites = frames.join(wells.select(WELL, TIME), on=[WELL, TIME], how="semi")
    start_time = record["started"].replace("T", " ").replace("+00:00", " UTC")
    page = Page(f"Plate {results.id}", subtitle=f"Run report \N{MIDDLE DOT} {start_time}")
    _add_summary(page, record, wells, frames)
    _add_failures(page, record, frames)
    if len(wells):
        _add_overlays(page, results, sites)
        _add_plate_overview(page, record, wells)
        _add_quality_maps(page, record, wells, sites)
    _add_method(page, record)
    return page.write(directory.report_path)


def _add_summary(page: Page, record: RunRecord, wells: pl.DataFrame, frames: pl.DataFrame) -> None:
    state_counts = Counter(record["wells"].values())
    requested_count = state_counts.total() - state_counts["pending"]
    failed_wells = [well for well, state in record["wells"].items() if state in ("failed", "incomplete")]
    flagged = frames.filter(~pl.col(USED) & ~pl.col(WELL).is_in(failed_wells))
    kept_wells = {
        kind: [well for well, state in record["wells"].items() if state == kind]
        for kind in ("without source", "outdated")
    }
    cell_count = int(wells[CELL_COUNT].sum())
    unmatched = record["platemap"] or UnmatchedWells(unmapped_wells=[], unimaged_wells=[])
    wells_by_problem = {
        "Failed or missing images": failed_wells,
        "Results kept, but without source images": kept_wells["without source"],
        "Results kept, but outdated": kept_wells["outdated"],
        "With sites excluded by quality control": flagged[WELL].unique(maintain_order=True).to_list(),
        "Without a usable site or a profile": wells.filter(pl.col(USABLE_SITE_COUNT) == 0)[WELL].to_list(),
        "Without cells": wells.filter(pl.col(CELL_COUNT) == 0)[WELL].to_list(),
        "Imaged, but not in the plate map": unmatched["unmapped_wells"],
    }
    details = [
        f"{problem}: {format_truncated_list(names)}." for problem, names in wells_by_problem.items() if names
    ]
    details += (f"Not imported: {cause}" for cause in record.get("import_failures", [])[:MAX_IMPORT_FAILURES])
    tone: Tone = "warning" if details else "good"
    text = f"All {requested_count:,} wells were measured." if requested_count > 1 else "1 well was measured."
    if failed_wells:
        tone = "bad"
        text = (
            f"{len(failed_wells):,} of {format_count(requested_count, 'well')} could not be fully measured."
        )
    elif not cell_count:
        tone, text = "bad", "No well has usable cells. Check the channel roles and the images below."
    elif len(flagged):
        text += f" Quality control excluded {len(flagged):,} of {format_count(len(frames), 'site')}."
    if kept_count := sum(map(len, kept_wells.values())):
        text += (
            f" The results of {format_count(kept_count, 'well')} could not be verified against the images."
        )
    if pending_count := state_counts["pending"]:
        details.append(f"The plate has {format_count(pending_count, 'more well')}, not selected in this run.")
    if unimaged_wells := unmatched["unimaged_wells"]:
        details.append(f"In the plate map, but not imaged: {format_truncated_list(unimaged_wells)}.")
    page.verdict(text, tone=tone, details=details)
    if generated := record["identity"].get("generated"):
        page.verdict(
            f"A model generated the channels {', '.join(generated)}.",
            tone="warning",
            details=["They were not imaged. Outlines and features derived from them are model predictions."],
        )
    page.facts(
        {
            "Wells with a profile": f"{(wells[CELL_COUNT] > 0).sum():,} of {requested_count:,}",
            "Usable sites": f"{frames[USED].sum():,} of {len(frames):,}",
            "Cells in profiles": cell_count,
            "Median cells per well": wells[CELL_COUNT].quantile(0.5, "lower"),
            "Features": len(columns.select_feature_columns(wells.columns)),
        }
    )


def _add_failures(page: Page, record: RunRecord, frames: pl.DataFrame) -> None:
    if failures := record["failures"]:
        page.section("Failures", "The next run tries these again. The tracebacks are in run.json.")
        page.table(
            {
                "Well": [failure["well"] for failure in failures],
                "Site": [failure["site"] for failure in failures],
                "Cause": [failure["cause"][:MAX_CAUSE_LENGTH] for failure in failures],
            }
        )
    failed_sites = {(failure["well"], failure["site"]) for failure in failures}
    flagged = frames.filter(pl.col(FLAGS).is_not_null())
    has_failed = np.array([key in failed_sites for key in flagged.select(WELL, SITE).rows()], bool)
    flagged = flagged.filter(~has_failed)
    if len(flagged):
        page.section("Excluded sites", "These sites are not included in their wells' profiles.")
        keys = [WELL, SITE, TIME] if record["plate"]["times"] > 1 else [WELL, SITE]
        page.table(
            {strip_column_prefix(key): flagged[key] for key in keys}
            | {"Reason": flagged[FLAGS].str.slice(0, MAX_CAUSE_LENGTH)}
        )


def _select_platemap_columns(wells: pl.DataFrame) -> list[str]:
    """Return the plate map columns whose values differ between wells."""
    standard_names = {name for name in vars(columns).values() if isinstance(name, str)}
    return [
        name
        for name in wells.columns
        if name.startswith(columns.METADATA) and name not in standard_names and wells[name].n_unique() > 1
    ]


def _add_heat_maps(page: Page, record: RunRecord, wells: pl.DataFrame, layers: list[Layer]) -> None:
    tooltip_lines = [
        pl.lit(f"{strip_column_prefix(name)}: ") + pl.col(name).cast(pl.String)
        for name in _select_platemap_columns(wells)[:MAX_PLATEMAP_COLUMNS]
    ]
    tooltip = pl.concat_str(*tooltip_lines, pl.lit(None), separator="\n", ignore_nulls=True)
    is_done = np.array([record["wells"][well] == "done" for well in wells[WELL]])
    has_excluded_sites = (wells[USABLE_SITE_COUNT] < wells[SITE_COUNT]).to_numpy()
    markers = [
        Marker("cross", "failed or missing images", ~is_done),
        Marker("ring", "excluded sites", has_excluded_sites & is_done),
    ]
    tooltips = wells.select(WELL, tooltip=tooltip)["tooltip"]
    add_plate_maps(page, wells.select(PLATE, WELL), layers, tooltips=tooltips, markers=markers)


def _add_plate_overview(page: Page, record: RunRecord, wells: pl.DataFrame) -> None:
    page.section(
        "Plate",
        "A pattern that follows rows, columns or the plate edge instead of the plate map suggests a handling "
        "artifact.",
    )
    cells_per_site = wells[CELL_COUNT] / wells[USABLE_SITE_COUNT]
    layers = [Layer("Cells per usable site", cells_per_site.fill_nan(None), lower_bound=0)]
    layers += [Layer(title, wells[name]) for name, title in _AREA_TITLES.items() if name in wells.columns]
    drawable = [
        column
        for column in wells.select(_select_platemap_columns(wells))
        if column.dtype.is_numeric() or column.drop_nulls().n_unique() <= len(PALETTE)
    ]
    for column in drawable[:MAX_PLATEMAP_COLUMNS]:
        title = f"Plate map: {strip_column_prefix(column.name)}"
        layers.append(Layer(title, column, is_logarithmic=_has_wide_range(column)))
    _add_heat_maps(page, record, wells, layers)


def _has_wide_range(column: pl.Series) -> bool:
    """Return whether a non-negative column spans two orders of magnitude, as a dilution series does."""
    values = column.drop_nulls().to_numpy()
    if not column.dtype.is_numeric() or (values < 0).any() or not values.any():
        return False
    return bool(values.max() >= 100 * values[values > 0].min())


def _add_quality_maps(page: Page, record: RunRecord, wells: pl.DataFrame, sites: pl.DataFrame) -> None:
    metrics = [
        column.name
        for column in sites
        if column.name.startswith(QC) and column.dtype.is_float() and column.null_count() < len(column)
    ]
    if not metrics:
        return
    maxima = wells.select(WELL).join(
        sites.group_by(WELL).agg(pl.col(metrics).max()), on=WELL, how="left", maintain_order="left"
    )
    nonzero_metrics = [name for name in metrics if maxima[name].drop_nulls().ne(0).any()]
    page.section(
        "Image quality",
        "Each well shows the maximum of its sites. A large EdgeWidth indicates blur. Saturated and Debris "
        "are fractions of the image. Metrics that are 0 in every well are omitted.",
    )
    layers = [
        Layer(strip_column_prefix(name).replace("_", " in ", 1), maxima[name], lower_bound=0)
        for name in nonzero_metrics[:MAX_QUALITY_MAPS]
    ]
    _add_heat_maps(page, record, wells, layers)


def _select_overlay_sites(sites: pl.DataFrame) -> dict[tuple[str, int], str]:
    """Return a caption by well and site number. The median site is first, because it sets the contrast."""
    usable = sites.filter(USED).sort(CELL_COUNT, WELL, SITE)
    flagged = sites.filter(~pl.col(USED)).unique(FLAGS, keep="first", maintain_order=True)
    # Sites without a cell count go last: they were not segmented, often because they are unreadable.
    flagged = flagged.sort(pl.col(CELL_COUNT).is_null(), maintain_order=True)
    captions: dict[tuple[str, int], str] = {}
    indices = {"Median cell count": len(usable) // 2, "Fewest cells": 0, "Most cells": -1}
    for reason, index in indices.items() if len(usable) else ():
        well, site, count = usable.select(WELL, SITE, CELL_COUNT).row(index)
        captions.setdefault((well, site), f"{reason}: {well} site {site}, {format_count(count or 0, 'cell')}")
    if usable[WELL].n_unique() <= MAX_TRIAL_WELLS:
        for rows in usable.partition_by(WELL):
            well, site, count = rows.select(WELL, SITE, CELL_COUNT).row(len(rows) // 2)
            if well not in {selected_well for selected_well, _ in captions}:
                captions[well, site] = f"{well} site {site}, {format_count(count or 0, 'cell')}"
    for well, site, flags in flagged.head(MAX_EXCLUDED_OVERLAYS).select(WELL, SITE, FLAGS).rows():
        captions[well, site] = f"Excluded: {well} site {site}, {flags[:120]}"
    return captions


def _add_overlays(page: Page, results: PlateResults, sites: pl.DataFrame) -> None:
    colors = get_outline_colors(results.record["compartments"])
    segmented = set(sites.drop_nulls(CELL_COUNT).select(WELL, SITE).rows())
    display, pictures, errors = None, [], []
    for key, caption in _select_overlay_sites(sites).items():
        try:
            images = results.images(*key)
            display = display or Display.from_images(images, results.record["roles"])
            pixels = display.render_image(images, OVERLAY_SIZE)
            if key in segmented:
                draw_outlines(pixels, results.labels(*key), colors)
            pictures.append(Picture.of(pixels, caption))
        except Exception as error:  # The results remain valid if the images were moved or damaged.
            log.debug("Cannot render the overlay of %s", key, exc_info=True)
            errors.append(str(error))
    page.section("Segmentation")
    if display and pictures:
        outlines = ", ".join(f"{name.lower()} {color}" for name, color in colors.items()) or "none"
        page.text(
            f"Channels: {display.format_legend()}. Outlines: {outlines}. All images have the same contrast. "
            "Click an image to enlarge it."
        )
        page.pictures(pictures, width=400)
    else:
        page.text(f"No image could be read for this report. {errors[0] if errors else ''}")


def _add_method(page: Page, record: RunRecord) -> None:
    plate, roles = record["plate"], record["roles"]
    projection = describe_projection(record["settings"]["projection"], [plate.get("planes", 1)])
    page.section("Method", "The complete settings are in run.json, next to this file.")
    page.settings(
        {
            "Images": plate["location"],
            **({"Projection": projection} if projection else {}),
            "Channels": ", ".join(record["settings"]["channels"]),
            "Nuclear stain": roles["nuclear"] or "none",
            "Cell body stains": ", ".join(roles["body"]) or "none",
            "Pixel size": f"{plate['pixel_size']:.4g} \N{MICRO SIGN}m" if plate["pixel_size"] else "unknown",
            "Intensity scale": f"{record['scale']['divisor']} ({record['scale']['reason']})",
            "Steps": ", ".join(record["settings"]["order"]),
            **{key: summary for key, summary in record["fits"].items() if summary},
            "Versions": ", ".join(f"{name} {version}" for name, version in record["versions"].items()),
        }
    )
