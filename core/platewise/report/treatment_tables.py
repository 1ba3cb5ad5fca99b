"""The screen report's tables of hits and lethal treatments."""

from collections.abc import Sequence

import polars as pl

from ..columns import METADATA
from ..profiles.results import ScreenResults
from ..profiles.selectors import cast_to_float
from .example_cells import Comparison, ExampleRenderer
from .page import Page, format_value
from .screen_tables import (
    SCORE_TITLES,
    get_readout_summary,
    get_series_names,
    get_toxic_limit,
    read_tested_units,
)

MAX_HITS_WITH_IMAGES, MAX_LETHAL_WITH_IMAGES = 30, 8
MIN_COSINE_SIMILARITY = 0.5
"""The most similar treatment is shown only if its cosine similarity reaches this value."""

type TableColumns = dict[str, Sequence[object]]
"""The cells of a table, by column title."""

_COLUMN_LEGENDS = {
    "Distance": "Distance is measured from the negative controls, where a typical control well has 1.",
    "q": "q is the p-value of the deciding test, adjusted for the number of treatments.",
    "mAP": "mAP is 1 if each replicate is closer to the other replicates than to any control.",
    "Viability": "Viability is the cell count relative to the controls.",
    "Robust z": "Robust z is the change in robust standard deviations of the plate's negative controls.",
    "% inhibition": "Inhibition is 0% at the negative controls, and 100% at the positive controls.",
    "Largest shift": "Shifts are in standard deviations of the controls.",
    "Most similar": f"The most similar profile is shown if its cosine is at least {MIN_COSINE_SIMILARITY}.",
}
_Q_VALUE_COLUMNS = {
    "distance": "Distance_Q",
    "mAP": "mAP_Q",
    "feature": "Standout_Q",
    "read-out": "Readout_Q",
}
_BUILT_IN_COLUMN_PATTERNS = (
    "^(row|Treatment|Role|Status|Wells|ScoredWells|Hit|HitBy|Viability|Toxic|Lethal|Series|DoseFit)$",
    "^(Distance|mAP|Standout|EC50|IC50|Nearest|TopFeature).*$",
    "^(Position_P|Reagents|AgreeingReagents|GeneHit|SupportsGene)$",
    f"^{METADATA}.*$",
)
_READOUT_COLUMN_PATTERN = f"^(Readout.*|Changes|Direction|Value|AbsoluteIC50|{'|'.join(SCORE_TITLES)})$"


def build_name_columns(results: ScreenResults, treatments: pl.DataFrame) -> TableColumns:
    """Build the Treatment column, and the Dose column if the screen has dose series."""
    dose = results.record["design"]["dose"] or ""
    has_doses = dose in treatments.columns and "Series" in treatments.columns
    names = get_series_names(treatments) if has_doses else treatments["Treatment"]
    is_toxic = pl.col("Viability") < get_toxic_limit(results) if "Viability" in treatments.columns else False
    suffixes = (
        pl.when(pl.col("Role") == "positive").then(pl.lit("(positive control)")),
        pl.when(is_toxic).then(pl.lit("(toxic)")),
    )
    labels = treatments.select(pl.concat_str(pl.lit(names), *suffixes, separator=" ", ignore_nulls=True))
    columns: TableColumns = {"Treatment": labels.to_series().to_list()}
    if has_doses:
        columns["Dose"] = cast_to_float(treatments[dose]).to_list()
    return columns


def build_score_columns(results: ScreenResults, treatments: pl.DataFrame) -> TableColumns:
    """Build the score columns, including those of third-party scorers. Empty columns are omitted."""
    annotation = results.record["summaries"].get("similar", {}).get("annotation") or ""

    def get_column(name: str) -> pl.Series:
        return treatments.get_column(name, default=pl.repeat(None, len(treatments), eager=True))

    shifts = zip(get_column("TopFeature"), get_column("TopFeatureShift"), strict=True)
    similarity_mask = get_column("NearestCosine").fill_null(0) >= MIN_COSINE_SIMILARITY
    neighbors = zip(get_column("Nearest"), get_column("NearestAnnotation"), similarity_mask, strict=True)
    has_readouts = bool(get_readout_summary(results))
    built_in = [*_BUILT_IN_COLUMN_PATTERNS, *[_READOUT_COLUMN_PATTERN] * has_readouts]
    third_party = treatments.select(pl.exclude(built_in)).select(~pl.selectors.nested())
    reagents = zip(get_column("AgreeingReagents"), get_column("Reagents"), strict=True)
    columns: dict[str, pl.Series | list[str | None]] = {
        **(
            _build_readout_columns(results, treatments)
            if has_readouts
            else {"Distance": get_column("Distance")}
        ),
        "q": treatments.select(_select_q_value(treatments)).to_series(),
        "mAP": get_column("mAP"),
        "Viability": get_column("Viability"),
        "IC50": get_column("IC50"),
        "EC50": get_column("EC50").set(get_column("IC50").is_not_null(), None),
        "Agreeing reagents": [None if total is None else f"{count} of {total}" for count, total in reagents],
        **third_party.to_dict(),
        "Wells": treatments["Wells"].zip_with(
            treatments["Hit"] & (treatments["ScoredWells"] == 0), treatments["ScoredWells"]
        ),
        "Largest shift": []
        if has_readouts
        else [
            name and f"{name.replace('_', ' ')} ({'+' * (shift > 0)}{format_value(shift)})"
            for name, shift in shifts
        ],
        "Annotation": get_column(annotation),
        "Most similar": [
            name + f" ({label})" * bool(label) if is_similar else None
            for name, label, is_similar in neighbors
        ],
    }
    return {title: list(cells) for title, cells in columns.items() if any(cell is not None for cell in cells)}


def _build_readout_columns(results: ScreenResults, treatments: pl.DataFrame) -> dict[str, pl.Series]:
    """Build the scores of each treatment's strongest read-out."""
    summary = get_readout_summary(results)
    titles = {"Readout": "Read-out"} if len(summary["readouts"]) > 1 else {}
    if treatments["Changes"].cast(pl.String).str.contains(";").any():
        titles["Changes"] = "All changes"
    titles |= {"Value": "Value", **SCORE_TITLES}
    if not results.record["design"]["positive"] and summary["metric"] != "PercentInhibition":
        del titles["PercentInhibition"]  # It would be 100 minus the percent of control.
    return {title: treatments[name] for name, title in titles.items()}


def _select_q_value(treatments: pl.DataFrame) -> pl.Expr:
    """Select the q-value of the test that called a hit, or else the first available q-value."""
    q_values = {test: pl.col(name) for test, name in _Q_VALUE_COLUMNS.items() if name in treatments.columns}
    hit_test = pl.col("HitBy") if "HitBy" in treatments.columns else pl.lit("")
    deciding = [pl.when(hit_test == test).then(value) for test, value in q_values.items()]
    return pl.coalesce(*deciding, *q_values.values(), pl.repeat(None, pl.len(), dtype=pl.Float64))


def add_hit_table(
    page: Page, results: ScreenResults, treatments: pl.DataFrame, renderer: ExampleRenderer
) -> None:
    """Add the section of hits, in the order of `treatments` but with positive controls last."""
    hits = treatments.filter("Hit").sort(pl.col("Role") == "positive", maintain_order=True)
    if not len(hits):
        if "hits" in results.record["summaries"] or get_readout_summary(results):
            page.section("Hits", "No treatment is a hit.")
        return
    movers = results.table("movers") if "movers" in results.tables else None
    comparisons = []
    for name in hits["Treatment"].head(MAX_HITS_WITH_IMAGES):
        features = () if movers is None else movers.filter(Treatment=name)["Feature"].to_list()
        comparisons.append(renderer.render_comparison(name, features))
    scores = build_score_columns(results, hits)
    images = _build_image_columns(comparisons, len(hits), "Typical cells")
    if images and (summary := get_readout_summary(results)):  # The table would be wider than the page.
        omitted = {"Value", "B-score", "SSMD"} - {SCORE_TITLES[summary["metric"]]}
        scores = {title: cells for title, cells in scores.items() if title not in omitted}
    page.section("Hits")
    page.table(build_name_columns(results, hits) | images | scores)
    legends = [_COLUMN_LEGENDS[title] for title in scores if title in _COLUMN_LEGENDS]
    page.note(" ".join(["Click a column heading to sort.", *legends]))
    if images:
        text = (
            "The cells are from the well with the median distance, at the contrast and scale of a control on "
            "the same plate. They include the stain that changed most. Click an image to enlarge it."
        )
        if len(hits) > MAX_HITS_WITH_IMAGES:
            text += f" Only the first {MAX_HITS_WITH_IMAGES} hits have images."
        page.note(text)
    if renderer.errors:
        page.note(f"Some images could not be read. {renderer.errors[0]}")


def add_lethal_table(
    page: Page, results: ScreenResults, treatments: pl.DataFrame, renderer: ExampleRenderer
) -> None:
    """Add the section of lethal treatments, if there are any. A dose series has a row per lethal dose."""
    if not treatments["Lethal"].any():
        return
    lethal = read_tested_units(results).filter("Lethal").sort("Viability", maintain_order=True)
    page.section("Lethal", "Almost no cells survived these treatments.")
    names = lethal["Treatment"].head(MAX_LETHAL_WITH_IMAGES)
    comparisons = [renderer.render_comparison(name, full_site=True) for name in names]
    images = _build_image_columns(comparisons, len(lethal), "Example site")
    scores = lethal.select("Viability", "Wells", "Status", "Hit").to_dict()
    page.table(build_name_columns(results, lethal) | images | scores)


def _build_image_columns(comparisons: list[Comparison], row_count: int, title: str) -> TableColumns:
    if not any(treated for treated, _ in comparisons):
        return {}
    treated, controls = zip(*comparisons, *[([], [])] * (row_count - len(comparisons)), strict=True)
    return {title: treated, "Control": controls}
