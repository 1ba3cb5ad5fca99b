"""Names that differ only in letter case or spaces, such as ``Taxol`` and ``taxol``."""

import re

import polars as pl

from .._utils.tables import normalize_column_name

_CASE_SENSITIVE_COLUMN = re.compile(r"smiles|smarts|inchi(?!key)")
_CASE_SENSITIVE_UNIT = re.compile(r"(?:^(?=..$)|(?<=\d)\s*)([mM][mMU])(?![A-Za-z\d])")
"""A unit such as mM, after a number or as the entire value. Its letter case gives the order of magnitude."""


def fold_names(names: pl.Series) -> pl.Series:
    """Return lowercase strings without whitespace, except between two digits."""
    for _ in range(2):  # matches cannot overlap, as they do in "1 2 3"
        names = names.str.replace_all(r"(\d)\s+(\d)", "${1}\0${2}")
    return names.str.replace_all(r"\s", "").str.to_lowercase()


def list_units(name: str) -> tuple[str, ...]:
    """Return the units in `name` whose letter case matters."""
    return tuple(_CASE_SENSITIVE_UNIT.findall(name))


def merge_spellings(names: pl.Series) -> pl.Series:
    """Give one spelling to strings that differ only in letter case or spaces.

    Parameters
    ----------
    names
        A column of strings. It is unchanged if it is named like a chemical structure, such as SMILES.

    Returns
    -------
    polars.Series
        The most frequent spelling of each string. Units such as mM and MM remain distinct.
    """
    if _CASE_SENSITIVE_COLUMN.search(normalize_column_name(names.name)):
        return names
    counts = names.drop_nulls().alias("name").value_counts()
    counts = counts.with_columns(key=fold_names(counts["name"])).filter(pl.col("key").is_duplicated())
    spellings: dict[tuple[str, ...], str] = {}
    replacements = {
        name: spellings.setdefault((key, *list_units(name)), name)
        for name, _, key in counts.sort("count", "name", descending=[True, False]).iter_rows()
    }
    return names.replace(replacements) if replacements else names
