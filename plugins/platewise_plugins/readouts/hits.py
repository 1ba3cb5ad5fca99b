"""Calling the hits of one read-out, by the FDR or by a threshold."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from platewise import format_truncated_list
from platewise.profiles import Screen

from .._shared.significance import compute_q_values
from .deviations import Deviations
from .failures import find_suspect_treatments
from .layout import Layout
from .significance import compute_significance

if TYPE_CHECKING:
    from . import Readouts

SIGNS = {"both": 0, "increase": 1, "decrease": -1}
CONFOUNDED_STATUS, SUSPECT_STATUS = "confounded with position", "possibly failed well"


def call_hits(
    screen: Screen, table: pl.DataFrame, deviations: Deviations, layout: Layout, settings: Readouts
) -> pl.DataFrame:
    """Append ``P``, ``Q``, ``Direction``, ``Hit`` and ``Status`` to the treatments' scores of a read-out."""
    sign, is_positive = SIGNS[settings.direction], (table["Role"] == "positive").to_numpy()

    def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
        # Positive controls are a separate family, because their rejections would relax the others' threshold.
        q_values = np.empty(len(table))
        for family in (is_positive, ~is_positive):
            q_values[family] = compute_q_values(p_values[family])
        return np.minimum(len(screen.raw.readouts) * q_values, 1)

    uncorrected = compute_significance(deviations.omit_layout(), layout, sign)
    test = (
        uncorrected if screen.position_variances is None else compute_significance(deviations, layout, sign)
    )
    q_values, shifts = adjust_p_values(test.p_values), test.statistics
    is_confounded = is_suspect = np.zeros(len(table), bool)
    if settings.threshold is None:
        is_hit = q_values <= settings.fdr
        is_confounded = ~is_hit & (adjust_p_values(uncorrected.p_values) <= settings.fdr)
        is_suspect = find_suspect_treatments(screen, layout, table["Readout"][0], deviations.scores, is_hit)
    else:
        # Controls without spread give no robust z.
        shifts = table["BScore" if settings.metric == "BScore" else "RobustZ"].to_numpy()
        shifts = np.where(np.isnan(shifts), uncorrected.statistics, shifts)
        is_hit = _passes_threshold(table[settings.metric].to_numpy(), settings) & (sign * shifts >= 0)
    directions = np.select([shifts > 0, shifts < 0], ["increase", "decrease"], "")
    return table.with_columns(
        P=pl.Series(test.p_values, nan_to_null=True),
        Q=pl.Series(q_values, nan_to_null=True),
        Direction=pl.Series(directions).replace("", None),
        Hit=is_hit & ~is_suspect,
        Status=np.select(
            [np.isnan(test.p_values), is_suspect, is_confounded],
            ["no value", SUSPECT_STATUS, CONFOUNDED_STATUS],
            "scored",
        ),
    )


def list_hit_messages(table: pl.DataFrame, settings: Readouts) -> list[str]:
    """Return the warnings about the hits in the `call_hits` tables of all read-outs."""
    messages = []
    for condition, message in (
        (
            pl.col("Status") == CONFOUNDED_STATUS,
            "These treatments differ from the negative controls in a read-out, but by no more than their "
            "positions can explain: {}. To test them, scatter their replicates and the controls.",
        ),
        (
            pl.col("Status") == SUSPECT_STATUS,
            "These treatments have one well, which differs from the controls as a failed well does, and are "
            "not hits: {}. Inspect their images, or repeat them.",
        ),
        (
            pl.col("Hit") & (pl.col("Wells") == 1),
            "These hits have one well, so no replicate rules out a failed well: {}.",
        ),
        (
            (pl.col("Wells") > 0) & pl.col(settings.metric).is_null() & (settings.threshold is not None),
            f"These treatments cannot reach the threshold, because {settings.metric} divides by 0 on their "
            "plates: {}. Choose another readouts.metric.",
        ),
    ):
        if len(names := table.filter(condition)["Treatment"].unique(maintain_order=True)):
            messages.append(message.format(format_truncated_list(names, separator="; ")))
    return messages


def _passes_threshold(scores: np.ndarray, settings: Readouts) -> np.ndarray:
    neutral = 100 * (settings.metric == "PercentOfControl")
    limit = (settings.threshold or 0) - neutral
    is_one_sided = limit < 0 or settings.metric.startswith("Percent")
    changes = (scores - neutral) * np.sign(limit) if is_one_sided else np.abs(scores)
    return np.asarray(changes >= abs(limit))
