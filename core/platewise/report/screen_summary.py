"""The top of the screen report: the hits, their toxicity, the warnings and the headline figures."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from .._utils.text import format_count, format_truncated_list, strip_column_prefix
from ..columns import WITHIN_GROUP
from ..profiles.results import ScreenResults
from ..results.reader import PlateResults
from .page import Page, Tone
from .screen_tables import (
    SCORE_TITLES,
    get_readout_summary,
    get_series_names,
    get_toxic_limit,
    get_well_names,
    read_tested_units,
)

MIN_COUNT_CORRELATION = 0.98
"""A read-out with a higher correlation to the viability is a cell count."""


def add_summary(page: Page, results: ScreenResults, treatments: pl.DataFrame, wells: pl.DataFrame) -> None:
    """Add the number and names of the hits, and the hits and controls that lost cells."""
    tested, positives = treatments.filter(Role="treatment"), treatments.filter(Role="positive")
    hits, lethal = tested.filter("Hit"), treatments.filter("Lethal")
    criterion = _describe_criterion(results)
    text = f"{format_count(len(tested), 'treatment')}. No scorer called hits."
    if criterion or len(hits):
        text = format_count(len(hits), "hit") if len(hits) else "No hits"
        text += f" among {format_count(len(tested), 'treatment')}{criterion}."
    toxic_hits = (
        hits.filter(pl.col("Viability") < get_toxic_limit(results))
        if "Toxic" in hits.columns
        else hits.clear()
    )
    if len(toxic_hits) == len(hits) > 0:
        text += " It is toxic." if len(hits) == 1 else f" All {len(hits):,} are toxic."
    elif len(toxic_hits):
        text += f" {len(toxic_hits):,} of the hits {'is' if len(toxic_hits) == 1 else 'are'} toxic."
    if undecided_count := len(tested.filter(~pl.col("Hit"), ~pl.col("Lethal"), pl.col("Status") != "scored")):
        text += f" {format_count(undecided_count, 'treatment')} could not be decided."
    details = [
        f"{title}: {_format_names(rows)}."
        for title, rows in (("Hits, strongest first", hits), ("Lethal", lethal))
        if len(rows)
    ]
    if len(positives) and positives["Hit"].all():
        details.append("The positive controls are hits, as expected.")
    if "Reagents" in hits.columns:
        details.append("A gene is called only where independent reagents agree.")
    if WITHIN_GROUP in wells.columns:
        columns = ", ".join(map(strip_column_prefix, results.record["design"].get("within", ())))
        groups = format_truncated_list(wells[WITHIN_GROUP].drop_nulls().unique().sort(), separator="; ")
        details.append(f"Each {columns} is compared with its own controls: {groups}.")
    page.verdict(text, details=details)
    if "Viability" in wells.columns:
        is_evident = _is_count_screen(results, wells) or not toxic_hits["ScoredWells"].sum()
        toxic_hits = toxic_hits.clear() if is_evident else toxic_hits
        _add_toxicity(page, results, toxic_hits, wells)


def _describe_criterion(results: ScreenResults) -> str:
    summary = get_readout_summary(results) or results.record["summaries"].get("hits")
    if not summary:
        return ""
    readouts = f" on {format_truncated_list(summary['readouts'], 3)}" if "readouts" in summary else ""
    if summary.get("direction", "both") != "both":
        readouts += f" ({summary['direction']}s only)"
    if summary.get("threshold") is not None:
        return f"{readouts}, at a threshold of {summary['threshold']:g} ({SCORE_TITLES[summary['metric']]})"
    return f"{readouts}, at a false discovery rate of {100 * summary['fdr']:g}%"


def _is_count_screen(results: ScreenResults, wells: pl.DataFrame) -> bool:
    """Return whether the only read-out counts cells, so that their loss is the measured effect."""
    if len(get_readout_summary(results).get("readouts", ())) != 1:
        return False
    correlation = wells.select(pl.corr("PercentOfControl", "Viability").fill_nan(None)).item()
    return bool((correlation or 0) > MIN_COUNT_CORRELATION)


def _add_toxicity(page: Page, results: ScreenResults, toxic_hits: pl.DataFrame, wells: pl.DataFrame) -> None:
    limit = get_toxic_limit(results)
    controls = wells.filter(Role="negative").drop_nulls("Viability")
    toxic_controls = controls.filter(pl.col("Viability") < limit).sort("Viability")
    subjects, details = [], []
    if len(toxic_hits):
        subjects.append(format_count(len(toxic_hits), "hit"))
        details.append(
            f"Toxic hits: {_format_names(toxic_hits)}. Their scores may reflect the loss of cells, and not a "
            "specific effect."
        )
        viable = get_series_names(read_tested_units(results).filter("Hit", pl.col("Viability") >= limit))
        if len(specific := toxic_hits.filter(get_series_names(toxic_hits).is_in(viable.implode()))):
            details.append(f"Also hits at a dose that is not toxic: {_format_names(specific)}.")
    if len(toxic_controls):
        subjects.append(f"{len(toxic_controls):,} of {format_count(len(controls), 'negative control well')}")
        is_used = toxic_controls["Status"] == "scored"
        for mask, usage in ((is_used, "still used as controls"), (~is_used, "not used as controls")):
            rows = toxic_controls.filter(mask)
            pairs = zip(get_well_names(rows), rows["Viability"], strict=True)
            if names := [f"{name} ({viability:.0%})" for name, viability in pairs]:
                details.append(f"Negative controls that lost cells, {usage}: {format_truncated_list(names)}.")
        details.append("Cells were lost without a treatment, so check the seeding, washing and plate map.")
    if subjects:
        text = f"Toxic, with a viability below {limit:.0%}: {' and '.join(subjects)}."
        page.verdict(text, tone="warning", details=details)


def _format_names(treatments: pl.DataFrame) -> str:
    return format_truncated_list(get_series_names(treatments).unique(maintain_order=True), 5, "; ")


def add_warnings(
    page: Page, results: ScreenResults, treatments: pl.DataFrame, runs: Mapping[str, PlateResults]
) -> None:
    """Add the failed controls and plates, the treatments without a call, and the scorers' messages."""
    undecided = treatments.filter(~pl.col("Hit"), ~pl.col("Lethal"))
    missed_positives = undecided.filter(Role="positive")["Treatment"].to_list()
    missed_positives = missed_positives if _describe_criterion(results) else []
    incomplete_plates = [plate for plate, run in runs.items() if run.record["failures"]]
    rows_by_status = undecided.filter(pl.col("Status") != "scored").group_by("Status", maintain_order=True)
    names_by_problem = {
        "Positive controls that are not hits": missed_positives,
        "Plates on which sites or wells failed (see their run reports)": incomplete_plates,
        **{f"Undecided ({status})": rows["Treatment"].to_list() for (status,), rows in rows_by_status},
    }
    warnings = [
        f"{problem}: {format_truncated_list(names, 8, '; ')}."
        for problem, names in names_by_problem.items()
        if names
    ]
    if warnings or results.messages:
        tone: Tone = "bad" if missed_positives or incomplete_plates else "warning"
        page.verdict("Warnings", tone=tone, details=warnings + results.messages)


def add_headline_figures(page: Page, results: ScreenResults, wells: pl.DataFrame) -> None:
    """Add the numbers of wells, controls and features, and Z'."""
    plates, counts = results.plates(), results.record["counts"]
    facts: dict[str, object] = {
        "Wells with a profile": f"{(wells['Status'] == 'scored').sum():,} of {len(wells):,}",
        "Negative control wells": plates["NegativeWells"].sum(),
        "Features used": f"{counts['selected_features']:,} of {counts['features']:,}",
    }
    if readouts := get_readout_summary(results).get("readouts"):
        values = results.table("readout_wells")["Value"].is_not_null().reshape((len(readouts), -1))
        valid_count = values.to_numpy().any(axis=0).sum()
        facts = {
            "Wells with a value": f"{valid_count:,} of {len(wells):,}",
            "Negative control wells": facts["Negative control wells"],
            "Read-outs": len(readouts),
        }
    if "ZPrime" in plates.columns and (z_primes := plates["ZPrime"].drop_nulls().to_numpy()).size:
        facts["Z' of the controls" if len(plates) == 1 else "Median Z'"] = round(
            float(np.median(z_primes)), 2
        )
        if len(plates) > 1:
            facts["Lowest Z'"] = round(float(z_primes.min()), 2)
    page.facts(facts)
