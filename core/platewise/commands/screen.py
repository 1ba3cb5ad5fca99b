"""``platewise screen``: from well profiles to hits."""

import importlib.metadata
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from .._utils.text import format_count
from ..columns import METADATA, PLATE, WITHIN_GROUP
from ..errors import SettingError
from ..profiles.design import STATUSES, describe_merged_spellings, format_treatment_names
from ..profiles.normalization import ProfileSettings, ScreenFits
from ..profiles.normalizer_chain import load_normalizer
from ..profiles.preparation import prepare_screen
from ..profiles.reading import ProfileSource, list_sources, read_profiles
from ..profiles.reagents import list_reagent_columns
from ..profiles.records import ScreenRecord
from ..profiles.results import FORMAT_VERSION, ScreenResults
from ..profiles.scorer import Scorer
from ..profiles.scoring import run_scorers
from ..profiles.screen import Screen
from ..profiles.selectors import find_column, get_platemap_mask
from ..profiles.table import Profiles
from ..profiles.writing import prepare_output_directory, stage_screen
from ..recipes.assays import ScreenDesign
from ..recipes.recipe import PROFILE_SCORERS, Recipe, RecipeSource, load_recipe
from ..report.ownership import is_generated_page
from .screen_inputs import select_screen_input, split_list

log = logging.getLogger(__name__)

KEEP_ALL_FEATURES = {"blocklist": (), "max_missing": 1.0, "max_correlation": 1.0}


def screen(
    profiles: ProfileSource | Iterable[ProfileSource],
    *,
    out: str | Path,
    negative: str | Sequence[str],
    treatment: str | Sequence[str],
    positive: str | None = None,
    dose: str | None = None,
    readout: str | Sequence[str] | None = None,
    within: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    platemap: str | Path | None = None,
    well_column: str | None = None,
    recipe: RecipeSource = None,
    settings: Mapping[str, Any] | None = None,
    report: bool = True,
) -> ScreenResults:
    """Normalize well profiles, score each treatment, and write the tables and the report.

    Parameters
    ----------
    profiles
        Output directories of `run`, plate directories, parquet, CSV or TSV files, or data frames.
    out
        The output directory. An earlier screen in it is replaced once all the new files exist.
    negative
        The negative control wells, as one or more ``COL=VALUE``.
    treatment
        The metadata columns that define a treatment, as a sequence or separated by commas.
    positive
        The positive control wells, as ``COL=VALUE``.
    dose
        The dose column. Each dose is scored separately. If the column is not in `treatment`, a treatment is
        represented by the dose with the strongest response.
    readout
        Columns, or ratios such as ``A/B``, that decide the hits instead of the profiles. If None, a table
        with a single measurement, such as a cell count, is screened on it.
    within
        The metadata columns whose groups, such as cell lines, have their own controls. If None, they are
        detected. An empty sequence or ``"none"`` pools the controls of each plate.
    exclude
        What to drop: ``WELL``, ``PLATE``, ``PLATE:WELL``, ``[PLATE:]WELL:SITE`` or ``COL=VALUE``.
    platemap
        A plate map to join. Its columns replace those of the same name.
    well_column
        The plate map's column with the well names. If None, it is found by its name.
    recipe
        A recipe or the path of a TOML file. If None, the default recipe is used.
    settings
        Overrides for the recipe, with the keys of ``--set``.
    report
        Whether to write ``report.html``.

    Returns
    -------
    ScreenResults
        A reader of the output directory.

    Raises
    ------
    SettingError
        If a setting, column or selector is invalid, or writing to `out` fails or would replace an input or
        another file of the user.
    InputError
        If the profiles are malformed or not comparable, there are too few usable reference wells, or no
        feature passes the selection.
    """
    recipe = load_recipe(recipe, settings)
    profile_settings, scorers = recipe.section("profiles", ProfileSettings), recipe.steps("scorer")
    normalizer = load_normalizer(recipe, profile_settings.method)
    if not (names := split_list(treatment)):
        raise SettingError("treatment is empty. Name a column, such as --treatment Compound.")
    design = ScreenDesign.parse(
        {"negative": negative, "treatment": names, "positive": positive, "dose": dose}
        | {"readout": readout, "within": within, "exclude": exclude}
    )
    sources, directory = list_sources(profiles), Path(out).resolve()
    prepare_output_directory(directory, sources)

    well_column = well_column or recipe.choices.well_column
    selected = select_screen_input(
        read_profiles(sources, platemap=platemap, well_column=well_column), design, profile_settings
    )
    raw = selected.wells
    log.info("Read %d wells with %d features.", *raw.values.shape)
    if raw.readouts:
        profile_settings = profile_settings.model_copy(update=KEEP_ALL_FEATURES)
        scorers = _select_readout_scorers(recipe)
    treatment_columns = list(dict.fromkeys(find_column(raw.metadata, name) for name in names))
    reagent_columns = []
    if any(scorer.name == "genes" for scorer in scorers):
        reagent_columns = list_reagent_columns(
            raw.metadata, treatment_columns, recipe.tables.get("genes", {})
        )
    prepared, fits = prepare_screen(
        raw,
        profile_settings,
        normalizer,
        negative=negative,
        positive=positive,
        treatment=treatment_columns + reagent_columns,
        dose=dose,
    )
    if fits.normalizer_fit.summary:
        log.info("%s", fits.normalizer_fit.summary)
    units = format_count(len(prepared.treatments), "treatment dose" if dose else "treatment")
    log.info("Scoring %s on %d features.", units, prepared.consensus.shape[1])
    scored = run_scorers(prepared, scorers)
    if WITHIN_GROUP in prepared.treatment_columns:
        treatment_columns.insert(0, WITHIN_GROUP)
    hits, rows = _select_strongest_rows(scored.treatments, treatment_columns)
    messages = selected.messages + _list_design_messages(prepared) + scored.messages
    tables = {"hits": hits, "well_scores": scored.wells, "plates": scored.plates, **scored.tables}
    if prepared.dose_column not in (None, *treatment_columns):
        tables["doses"] = scored.treatments
    if reagent_columns:
        gene_columns = [name for name in prepared.treatment_columns if name not in reagent_columns]
        _pool_reagents(tables, scored.treatments, gene_columns)
    reasons = pl.Series([fits.selection.dropped.get(name) for name in raw.features], dtype=pl.String)
    tables["features"] = pl.DataFrame({"Feature": raw.features, "Kept": reasons.is_null(), "Reason": reasons})
    record: ScreenRecord = {
        "format": FORMAT_VERSION,
        "platewise": importlib.metadata.version("platewise"),
        "design": {
            "negative": negative if isinstance(negative, str) else ", ".join(negative),
            "positive": positive,
            "treatment": treatment_columns,
            "dose": prepared.dose_column,
            "within": selected.within,
            "exclude": split_list(exclude),
            "readout": list(raw.readouts),
        },
        "sources": {plate: str(path) for plate, path in raw.sources.items()},
        "platemap": str(Path(platemap).resolve()) if platemap else None,
        "settings": profile_settings.model_dump(mode="json"),
        "normalizer": normalizer.identity(),
        "scorers": {scorer.name: scorer.identity() for scorer in scorers},
        "counts": {
            "plates": scored.plates[PLATE].n_unique(),
            "wells": len(raw),
            "features": len(raw.features),
            "selected_features": len(fits.selection.kept),
            "treatments": len(hits),
            "hits": int(tables["hits"]["Hit"].sum()),
            "lethal": int(hits["Lethal"].sum()) if "Lethal" in hits.columns else 0,
        },
        "summaries": scored.summaries,
        "messages": [*raw.notes, *messages],
        "tables": [*tables, "treatments", "normalized"],
    }
    normalized, consensus, arrays = prepared.normalized, prepared.consensus, _collect_fit_arrays(fits)
    # The raw profiles would be a third of the memory while the tables are written.
    del raw, selected, prepared, fits
    consensus = consensus[rows] if len(rows) < len(consensus) else consensus
    shared = hits.select(pl.selectors.starts_with(METADATA))
    profile_tables = {
        "treatments": Profiles(shared, consensus, normalized.features),
        "normalized": normalized,
    }
    del normalized, consensus
    with stage_screen(directory, record, tables, profile_tables, arrays, is_generated_page) as staged:
        for message in messages:
            log.warning("%s", message)
        if report:
            _write_staged_report(staged)
    return ScreenResults(directory)


def _write_staged_report(staged: ScreenResults) -> None:
    """Write the report, with links that are relative to the parent of the staging directory."""
    from ..report import write_screen_report  # defers matplotlib

    write_screen_report(staged, link_directory=staged.folder.parent)


def _select_readout_scorers(recipe: Recipe) -> tuple[Scorer, ...]:
    names = [name for name in recipe.choices.get_step_names("scorer") if name not in PROFILE_SCORERS]
    names = names if "readouts" in names else ["readouts", *names]
    return tuple(recipe.step("scorer", name) for name in dict.fromkeys(names))


def _select_strongest_rows(treatments: pl.DataFrame, columns: list[str]) -> tuple[pl.DataFrame, np.ndarray]:
    """Return each treatment's row for its strongest dose or reagent, and the row indices."""
    # A series stays a treatment if one of its doses is the positive control.
    strength = [pl.col("Role") != "positive"]
    strength += [pl.col(name) for name in ("SupportsGene", "Hit") if name in treatments.columns]
    strength += [pl.col(name).abs() for name in ("RobustZ", "Distance") if name in treatments.columns]
    flags = [name for name in ("Toxic", "Lethal") if name in treatments.columns]
    table = treatments.with_row_index("row").with_columns(pl.col(name).max().over(columns) for name in flags)
    table = table.sort([*strength, "ScoredWells", "row"], descending=True, nulls_last=True)
    table = table.unique(columns, keep="first").sort("row")
    return table.drop("row"), table["row"].to_numpy()


def _pool_reagents(tables: dict[str, pl.DataFrame], reagents: pl.DataFrame, columns: list[str]) -> None:
    """Name the rows of the hits and well scores by `columns`, and make a row a hit only if its gene is."""
    names = format_treatment_names(reagents.select(columns))
    for key in ("hits", "well_scores"):
        tables[key] = tables[key].with_columns(pl.col("Treatment").replace(reagents["Treatment"], names))
    if "GeneHit" in reagents.columns:
        hits = tables["hits"].with_columns(Hit=pl.coalesce("GeneHit", "Hit"))
        tables["hits"] = hits.with_columns(HitBy=pl.when("Hit").then(hits.get_column("HitBy", default=None)))
    tables["reagents"] = reagents


def _list_design_messages(screen: Screen) -> list[str]:
    unmapped = ~get_platemap_mask(screen.wells)
    unnamed = (screen.wells["Role"] == "none").to_numpy() & ~unmapped
    unusable = screen.negative & screen.wells["Status"].is_in(STATUSES[1:]).to_numpy()
    causes = (
        (unmapped, "Wells that are missing from the plate map, and so are neither controls nor treatments"),
        (unnamed, "Wells that are blank in the treatment columns, and so are excluded"),
        (unusable, "Negative controls without a profile"),
    )
    messages = [
        f"{cause}: {screen.name_wells(np.flatnonzero(mask))}." for mask, cause in causes if mask.any()
    ]
    return messages + describe_merged_spellings(screen.wells, screen.treatment_columns)


def _collect_fit_arrays(fits: ScreenFits) -> dict[str, np.ndarray]:
    arrays = dict(fits.normalizer_fit.arrays)
    if sphering := fits.full.sphering:
        arrays |= {"directions": sphering.directions, "gains": sphering.gains}
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}
