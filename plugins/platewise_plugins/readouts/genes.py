"""Calling genes on which independent siRNAs or guides agree."""

import numpy as np
import polars as pl

from platewise import format_truncated_list
from platewise.profiles import (
    Scores,
    Screen,
    cast_to_text,
    find_gene_columns,
    merge_spellings,
    normalize_rows,
)

from .scores import CHANGE_SEPARATOR

MIN_COSINE = 0.3
"""The similarity of two consensus profiles above which they show the same phenotype."""


def call_genes(screen: Screen, *, gene: str | None, reagent: str | None, min_reagents: int) -> Scores:
    """Count the reagents of each gene that are hits with the same phenotype."""
    columns = find_gene_columns(screen.raw.metadata, gene=gene, reagent=reagent)
    if not columns or not {*columns, "Hit"} <= set(screen.treatments.columns):
        return Scores()
    gene, reagent = columns
    # Other treatment columns, such as the cell line, are conditions under which a gene is called separately.
    conditions = [
        name for name in screen.treatment_columns if name not in (gene, reagent, screen.dose_column)
    ]
    table = screen.treatments.with_row_index("index").with_columns(
        merge_spellings(cast_to_text(screen.treatments[name])) for name in columns
    )
    table = table.filter(pl.col(gene).is_not_null(), pl.col(reagent).is_not_null(), Role="treatment")
    keys = [*(name for name in conditions if not _names_reagents(table, name, gene, reagent)), gene]
    genes = table.group_by(keys, maintain_order=True).agg(
        "index",
        Reagents=pl.col(reagent).n_unique(),
        HitReagents=pl.col(reagent).filter("Hit").n_unique(),
        hit_indices=pl.col("index").filter("Hit"),
    )
    if not (genes["Reagents"] > 1).any():
        return Scores()
    reagents = dict(table.select("index", reagent).iter_rows())
    agreeing = [
        _find_agreeing_rows(screen, np.array(rows, int), reagents) for rows in genes["hit_indices"].to_list()
    ]
    genes = genes.with_columns(
        AgreeingReagents=pl.Series(
            [len({reagents[row] for row in rows}) for rows in agreeing], dtype=pl.UInt32
        )
    ).with_columns(Hit=pl.col("AgreeingReagents") >= min_reagents)
    by_treatment = screen.treatments.select(index=pl.int_range(pl.len(), dtype=pl.UInt32)).join(
        genes.drop(keys).explode("index"), on="index", how="left", maintain_order="left"
    )
    is_agreeing = np.isin(np.arange(len(by_treatment)), [row for rows in agreeing for row in rows])
    unconfirmed = genes.filter(~pl.col("Hit"), pl.col("HitReagents") > 0)[gene].unique(maintain_order=True)
    message = (
        f"These genes have a reagent that is a hit, but fewer than {min_reagents} that agree, and are not "
        f"called: {format_truncated_list(unconfirmed)}."
    )
    return Scores(
        treatments={
            "Reagents": by_treatment["Reagents"],
            "AgreeingReagents": by_treatment["AgreeingReagents"],
            "GeneHit": by_treatment["Hit"],
            "SupportsGene": by_treatment["Hit"] & pl.Series(is_agreeing),
        },
        tables={"genes": genes.drop("index", "hit_indices")},
        summary={"gene": gene, "reagent": reagent, "hits": genes["Hit"].sum()},
        messages=[message] if len(unconfirmed) else [],
    )


def _names_reagents(table: pl.DataFrame, name: str, gene: str, reagent: str) -> bool:
    """Return whether a column is constant for each reagent, like its catalog number, and so no condition."""
    return (
        table.n_unique([name, gene, reagent]) == table.n_unique([gene, reagent])
        and name != "Metadata_WithinGroup"
    )


def _find_agreeing_rows(screen: Screen, rows: np.ndarray, reagents: dict[int, str]) -> list[int]:
    """Return the hits that agree with one of `rows`, choosing the one with the most agreeing reagents."""
    if len(rows) < 2:
        return list(rows.tolist())
    if screen.raw.readouts:
        changes = (
            screen.treatments["Changes"].gather(rows).fill_null("").str.split(CHANGE_SEPARATOR).to_list()
        )
        candidates = np.array([[change in other for other in changes] for own in changes for change in own])
    else:
        profiles = normalize_rows(screen.consensus[rows])
        candidates = (profiles @ profiles.T > MIN_COSINE) | np.eye(len(rows), dtype=bool)
        if "Lethal" in screen.treatments.columns:
            is_lethal = screen.treatments["Lethal"].to_numpy()[rows]
            candidates |= np.outer(is_lethal, is_lethal)
    groups = (list(rows[mask].tolist()) for mask in candidates)
    return max(groups, key=lambda group: len({reagents[row] for row in group}))
