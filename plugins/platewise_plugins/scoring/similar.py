"""The nearest annotated treatments."""

import numpy as np
import polars as pl

from platewise import SettingError
from platewise.profiles import (
    Scores,
    Screen,
    cast_to_float,
    cast_to_text,
    find_column,
    iterate_blocks,
    normalize_rows,
)

from .ranking import build_treatment_table, find_largest, get_top_ranked_rows

ANNOTATIONS = ("moa", "mechanism", "mechanism_of_action", "target", "pathway")


def find_similar(screen: Screen, *, annotation: str | None, count: int) -> Scores:
    """List each treatment's nearest annotated treatments, or its nearest hits if there are no annotations."""
    table = screen.treatments
    scored = (table["Status"] == "scored").to_numpy()
    if column := _find_annotation_column(screen, annotation):
        labels = cast_to_text(table[column])
        eligible = labels.is_not_null().to_numpy()
    else:
        labels = pl.repeat(None, len(table), dtype=pl.String, eager=True)
        eligible = table["Hit"].to_numpy() if "Hit" in table.columns else scored
    queries, candidates = np.flatnonzero(scored), np.flatnonzero(scored & eligible)
    if not len(candidates):
        return Scores()

    substance_ids = _compute_substance_ids(screen)
    targets = np.empty((len(candidates), screen.consensus.shape[1]), np.float32)
    for block in iterate_blocks(*targets.shape):
        targets[block] = normalize_rows(screen.consensus[candidates[block]])
    blocks = []
    for block in iterate_blocks(len(queries), max(targets.shape) // 4):
        cosines = normalize_rows(screen.consensus[queries[block]]).astype(np.float32) @ targets.T
        cosines[substance_ids[queries[block], None] == substance_ids[candidates]] = -np.inf
        rows, ranks, columns = find_largest(cosines, count)
        blocks.append((queries[block][rows], ranks, candidates[columns], cosines[rows, columns]))
    treatments, ranks, nearest, cosines = map(np.concatenate, zip(*blocks, strict=True))
    similar = build_treatment_table(
        screen,
        treatments,
        Rank=ranks,
        Nearest=table["Treatment"][nearest],
        NearestAnnotation=labels[nearest],
        NearestCosine=cosines,
    )
    top = get_top_ranked_rows(screen, treatments, similar)
    return Scores(
        treatments={name: top[name] for name in ("Nearest", "NearestAnnotation", "NearestCosine")},
        tables={"similar": similar},
        summary={"annotation": column},
    )


def _find_annotation_column(screen: Screen, annotation: str | None) -> str | None:
    if annotation is None:
        names = {name.casefold(): name for name in screen.treatments.columns}
        return next((names[key] for suffix in ANNOTATIONS if (key := f"metadata_{suffix}") in names), None)
    column = find_column(screen.raw.metadata, annotation)
    if column not in screen.treatments.columns:
        raise SettingError(
            f"similar.annotation={annotation!r} differs between the wells of a treatment. Choose a column "
            "that is constant within each treatment."
        )
    return column


def _compute_substance_ids(screen: Screen) -> np.ndarray:
    """Return ids that are equal for treatments that differ only in amounts, which are not neighbors."""
    keys = screen.treatments.select(name for name in screen.treatment_columns if name != screen.dose_column)
    names = [key.name for key in keys if cast_to_float(key).null_count() > key.null_count()] or keys.columns
    if not names:
        return np.arange(len(screen.treatments))
    return keys.select(pl.struct(names).rank("dense")).to_series().to_numpy()
