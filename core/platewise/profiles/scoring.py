"""Running a recipe's scorers on a screen."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from .._utils.text import format_truncated_list
from ..columns import METADATA
from .failed_controls import FAILED_STATUS
from .scorer import Scorer
from .screen import Screen

RESERVED_TABLES = ("normalized", "treatments", "hits", "well_scores", "plates", "features", "doses")


@dataclass
class ScoredScreen:
    """A screen's tables with the output of all scorers."""

    wells: pl.DataFrame
    treatments: pl.DataFrame
    plates: pl.DataFrame
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    summaries: dict[str, dict[str, Any]] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)


def run_scorers(screen: Screen, scorers: Sequence[Scorer]) -> ScoredScreen:
    """Run the scorers in order, passing each one the columns of the earlier ones."""
    scored = ScoredScreen(
        screen.wells, screen.treatments, screen.plates, messages=_describe_preparation(screen)
    )
    for scorer in scorers:
        scores = scorer.score(
            replace(screen, wells=scored.wells, treatments=scored.treatments, plates=scored.plates)
        )
        scored.wells = _append_columns(scored.wells, scores.wells, scorer, "wells")
        scored.treatments = _append_columns(scored.treatments, scores.treatments, scorer, "treatments")
        scored.plates = _append_columns(scored.plates, scores.plates, scorer, "plates")
        scored.wells = _revise_columns(scored.wells, scores.well_revisions, scorer, "wells")
        scored.treatments = _revise_columns(scored.treatments, scores.revisions, scorer, "treatments")
        for name, table in scores.tables.items():
            if name in (*RESERVED_TABLES, *scored.tables) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                raise ValueError(
                    f"The scorer {scorer.name!r} returned a table named {name!r}, which is in use or "
                    "invalid. Use a new name of lowercase letters, digits and underscores."
                )
            scored.tables[name] = table.fill_nan(None)
        if scores.summary:
            text = json.dumps(dict(scores.summary), default=lambda value: value.tolist())
            scored.summaries[scorer.name] = json.loads(text, parse_constant=lambda _: None)
        scored.messages += scores.messages
    if "Hit" not in scored.treatments.columns:
        scored.treatments = scored.treatments.with_columns(Hit=False)
        scored.messages.append(
            "No selected scorer calls hits. To call hits, add 'defaults' to the recipe's scorers."
        )
    return scored


def _describe_preparation(screen: Screen) -> list[str]:
    messages = []
    if len(failed := np.flatnonzero((screen.wells["Status"] == FAILED_STATUS).to_numpy())):
        messages.append(
            "Negative controls that are far from the other controls, and are excluded as failed wells: "
            f"{screen.name_wells(failed)}."
        )
    if screen.position_variances is not None and screen.position_variances.any():
        plates = np.unique(screen.raw.plates[screen.position_variances > 0]).tolist()
        messages.append(
            "Position effects were confirmed on held-out wells, and removed from: "
            f"{format_truncated_list(plates)}. If most treatments on these plates have the same activity, "
            "set profiles.position_effects=false."
        )
    return messages


def _revise_columns(
    table: pl.DataFrame, columns: Mapping[str, Any], scorer: Scorer, level: str
) -> pl.DataFrame:
    if missing := [name for name in columns if name not in table.columns]:
        raise ValueError(
            f"The scorer {scorer.name!r} revised the column {missing[0]!r}, which the {level} do not have. "
            "Return it as a new column."
        )
    return _append_columns(table.drop(list(columns)), columns, scorer, level).select(table.columns)


def _append_columns(
    table: pl.DataFrame, columns: Mapping[str, Any], scorer: Scorer, level: str
) -> pl.DataFrame:
    for name, values in columns.items():
        if name in table.columns or name.startswith(METADATA):
            raise ValueError(
                f"The scorer {scorer.name!r} returned the column {name!r}, which exists already or starts "
                f"with {METADATA}. Rename it."
            )
        if len(values) != len(table):
            raise ValueError(
                f"The scorer {scorer.name!r} returned {len(values)} values of {name!r} for {len(table)} "
                f"{level}. Return one value per row."
            )
        column = pl.Series(name, values)
        table = table.with_columns(column.fill_nan(None) if column.dtype.is_float() else column)
    return table
