"""Access to the tables of a screen, for all sections of its report."""

from typing import Any

import polars as pl

from ..columns import PLATE, WELL, WITHIN_GROUP
from ..profiles.results import ScreenResults

SCORE_TITLES = {
    "PercentOfControl": "% of control",
    "PercentInhibition": "% inhibition",
    "RobustZ": "Robust z",
    "BScore": "B-score",
    "SSMD": "SSMD",
}
"""The title of each score of a single read-out."""


def get_readout_summary(results: ScreenResults) -> dict[str, Any]:
    """Return the read-outs and the settings that called their hits. A profiling screen has none."""
    return results.record["summaries"].get("readouts", {})


def get_toxic_limit(results: ScreenResults) -> float:
    """Return the viability below which a well or a treatment is toxic, or 0 if toxicity was not scored."""
    scorer = results.record["scorers"].get("toxicity")
    return float(scorer["settings"]["toxic"]) if scorer else 0


def read_tested_units(results: ScreenResults) -> pl.DataFrame:
    """Read the scores with one row for each dose and reagent, which ``hits`` may have aggregated."""
    return results.table(next(name for name in ("reagents", "doses", "hits") if name in results.tables))


def get_series_names(treatments: pl.DataFrame) -> pl.Series:
    """Return each treatment's name without its dose."""
    return treatments.get_column("Series", default=treatments["Treatment"]).fill_null(treatments["Treatment"])


def get_well_names(wells: pl.DataFrame) -> pl.Series:
    """Return each row's plate and well."""
    return wells[PLATE].cast(pl.String) + " " + wells[WELL]


def get_stratum_names(table: pl.DataFrame) -> pl.Series:
    """Return each row's plate, followed by its ``--within`` group if there are groups."""
    plates = table[PLATE].cast(pl.String)
    if WITHIN_GROUP not in table.columns:
        return plates
    return (plates + " (" + table[WITHIN_GROUP] + ")").fill_null(plates)
