"""The gene and reagent columns of siRNA, shRNA and CRISPR screens."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from .._utils.tables import normalize_column_name
from .selectors import cast_to_text, find_column

_GENE_COLUMN = re.compile(r"(target|ncbi|entrez|hgnc)?gene(symbol|name|id|target)?|symbol")
_REAGENT_COLUMN = re.compile(
    r"(s[ihg]rna|[gd]rna|crrna|dsrna|guide(rna)?|oligo|duplex|hairpin|reagent)(id|name|number|no|sequence)?"
)


def find_gene_columns(
    metadata: pl.DataFrame, *, gene: str | None = None, reagent: str | None = None
) -> tuple[str, str] | None:
    """Find the columns that name each well's gene and its siRNA or guide.

    Parameters
    ----------
    metadata
        The metadata of wells or treatments.
    gene, reagent
        The names of the columns. If None, a standard name such as ``Gene`` or ``siRNA`` is used.

    Returns
    -------
    tuple of str, or None
        The full names of the gene and the reagent column, or None if either is absent.

    Raises
    ------
    SettingError
        If `gene` or `reagent` does not exist.
    """
    gene, reagent = (
        find_column(metadata, name)
        if name
        else next(
            (column for column in metadata.columns if pattern.fullmatch(normalize_column_name(column))), None
        )
        for name, pattern in ((gene, _GENE_COLUMN), (reagent, _REAGENT_COLUMN))
    )
    return (gene, reagent) if gene and reagent else None


def list_reagent_columns(
    metadata: pl.DataFrame, treatment: Sequence[str], settings: Mapping[str, Any]
) -> list[str]:
    """Return the reagent column if `treatment` pools the reagents of a gene, which are no replicates.

    `treatment` has full column names, and `settings` is the recipe's ``[genes]`` table.
    """
    columns = find_gene_columns(metadata, gene=settings.get("gene"), reagent=settings.get("reagent"))
    if not columns or columns[0] not in treatment or columns[1] in treatment:
        return []
    table = metadata.filter(*(cast_to_text(metadata[name]).is_not_null() for name in columns))
    # Controls often have several reagents in a library that has one pool per gene.
    counts = table.group_by(treatment).agg(pl.col(columns[1]).n_unique())[columns[1]]
    return [columns[1]] if 2 * (counts > 1).sum() > len(counts) else []
