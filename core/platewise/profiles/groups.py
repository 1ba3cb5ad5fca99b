"""Groups of wells that have their own negative controls, such as cell lines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from .._utils.tables import normalize_column_name
from .._utils.text import format_truncated_list, strip_column_prefix
from ..columns import IN_PLATEMAP, METADATA, PLATE, QC, WELL, WITHIN_GROUP
from ..errors import InputError
from .matrices import compute_column_mean, compute_column_quantile, compute_consensus, group_rows
from .selectors import cast_to_text, find_column
from .spellings import merge_spellings
from .table import Profiles

BLANK_GROUP = "(blank)"
MIN_GROUP_CONTROLS = 2
MAX_COMPARED_CONTROLS = 512
SIGNIFICANCE = 1e-3
MIN_SEPARATION = 2
"""The standard deviation between groups, relative to that within them, above which a column of any name
defines groups. The two halves of a linear gradient reach at most 1.73.
"""
_CELL_LINE_COLUMN = re.compile(r"(platemap)?(cell(line|type)(name|id)?|line|genotype|strain)")
_TECHNICAL_COLUMN = re.compile(
    r"^(platemap)?(well|plate)?(row|col|column|rep|repeat)(s|id|name|no|number|index)?$|replicate"
    r"|count(s$|$|cells|nuclei)|numberof|(fields?|sites?|usablearea)$"
)


@dataclass(frozen=True)
class WellRoles:
    """Row masks of the wells that are assigned to groups."""

    negative: np.ndarray
    treated: np.ndarray
    """Treatments and positive controls."""
    usable: np.ndarray


def assign_groups(
    wells: Profiles, roles: WellRoles, columns: Sequence[str], *, needs_controls: bool
) -> Profiles:
    """Return `wells` with the column `WITHIN_GROUP`, which joins the values of `columns`."""
    labels = _build_labels(wells.metadata, [find_column(wells.metadata, name) for name in columns])
    # An unused well is often blank in the plate map, and must not form a group without controls.
    table = wells.metadata.select(PLATE, label=labels, is_assigned=pl.Series(roles.negative | roles.treated))
    label, is_assigned = pl.col("label"), pl.col("is_assigned")
    labels = table.select(
        pl.when(is_assigned.any().over(PLATE, "label"))
        .then(label)
        .otherwise(label.filter(is_assigned).min().over(PLATE).fill_null(label))
        .alias(WITHIN_GROUP)
    ).to_series()
    grouped = replace(wells, metadata=wells.metadata.with_columns(labels))
    controls = roles.negative & roles.usable
    missing = np.setdiff1d(
        grouped.strata[np.isin(wells.plates, wells.plates[controls])], grouped.strata[controls]
    )
    if needs_controls and len(missing):
        names = ", ".join(map(strip_column_prefix, columns))
        raise InputError(
            f"Wells are normalized within {names}, but these groups have no usable negative control on their "
            f"plate: {format_truncated_list(missing, separator='; ')}. Correct the plate map, drop their "
            "wells with --exclude COL=VALUE, or pool all controls of a plate with --within none."
        )
    return grouped


def find_group_columns(
    wells: Profiles, roles: WellRoles, *, treatment: Sequence[str], dose: str | None
) -> list[str]:
    """Return the metadata columns whose values each have treatments and negative controls of their own.

    A column that is named like a cell line needs no other evidence, unless some of its groups lack controls.
    For any other column, the controls of one plate must differ between its values.
    """
    controls = roles.negative & roles.usable
    candidates = [
        name
        for name in wells.metadata.columns
        if name not in (PLATE, WELL, IN_PLATEMAP, dose)
        and not name.startswith(QC)
        and not _TECHNICAL_COLUMN.search(normalize_column_name(name))
        and not wells.metadata[name].dtype.is_nested()
        and 1 < wells.metadata[name].filter(controls).n_unique() <= controls.sum() // MIN_GROUP_CONTROLS
    ]
    is_cell_line = {
        name: bool(_CELL_LINE_COLUMN.fullmatch(normalize_column_name(name))) for name in candidates
    }
    selected: list[str] = []
    parents = wells.plate_indices
    for name in sorted(candidates, key=lambda name: (not is_cell_line[name], name not in treatment)):
        levels = _build_labels(wells.metadata, [name]).rank("dense").to_numpy().astype(int)
        strata = np.unique(parents * (levels.max() + 1) + levels, return_inverse=True)[1]
        control_counts = np.bincount(strata[controls], minlength=strata.max() + 1)
        is_covered = control_counts[strata] >= MIN_GROUP_CONTROLS
        coverage = is_covered[roles.treated].mean()
        if len(np.unique(levels[roles.treated & is_covered])) < 2 or coverage < 0.5:
            continue
        splits_plates = len(np.unique(strata[controls])) > len(np.unique(parents[controls]))
        if is_cell_line[name] and coverage == 1:
            is_group = splits_plates or name not in treatment
        else:
            separation = 0 if is_cell_line[name] or name in treatment else MIN_SEPARATION
            rows = np.flatnonzero(controls & is_covered)
            is_group = splits_plates and _controls_differ(wells.values, rows, parents, strata, separation)
        if is_group:
            selected.append(name)
            parents = strata
    return selected


def describe_found_groups(wells: Profiles, columns: Sequence[str]) -> str:
    """Return the message about groups that were found without ``--within``."""
    names = ",".join(name.removeprefix(METADATA) for name in columns)
    groups = format_truncated_list(wells.metadata[WITHIN_GROUP].unique().sort(), separator="; ")
    return (
        f"These groups have their own negative controls, and are normalized and scored separately, as with "
        f"--within {names}: {groups}. To pool them, pass --within none."
    )


def _build_labels(metadata: pl.DataFrame, columns: Sequence[str]) -> pl.Series:
    parts = (merge_spellings(cast_to_text(metadata[name])).fill_null(BLANK_GROUP) for name in columns)
    return pl.select(pl.concat_str(*parts, separator=", ")).to_series()


def _controls_differ(
    values: np.ndarray, rows: np.ndarray, parents: np.ndarray, strata: np.ndarray, min_separation: float
) -> bool:
    """Return whether a feature of `rows` differs between the `strata` of a parent, by a winsorized F test."""
    from scipy.special import fdtrc

    divided = [
        rows[members] for members in group_rows(parents[rows]).values() if np.ptp(strata[rows[members]])
    ]
    if not divided:
        return False
    rows = np.concatenate(divided[:: -(-sum(map(len, divided)) // MAX_COMPARED_CONTROLS)])
    values = values[rows].astype(float)

    def compute_centers(labels: np.ndarray, *, mean: bool) -> tuple[np.ndarray, int]:
        groups = list(group_rows(labels).values())
        return compute_consensus(values, groups, mean=mean)[np.unique(labels, return_inverse=True)[1]], len(
            groups
        )

    medians = compute_centers(strata[rows], mean=False)[0]
    limit = 2 * compute_column_quantile(np.abs(values - medians), 0.9)
    values = values.clip(medians - limit, medians + limit)
    means, stratum_count = compute_centers(strata[rows], mean=True)
    parent_means, parent_count = compute_centers(parents[rows], mean=True)
    between, within = (
        compute_column_mean((means - parent_means) ** 2),
        compute_column_mean((values - means) ** 2),
    )
    ratios = between / np.maximum(within + 1e-12 * compute_column_mean(values**2), 1e-300)
    degrees = stratum_count - parent_count, len(rows) - stratum_count
    p_values = fdtrc(*degrees, ratios * degrees[1] / degrees[0]) * len(ratios)
    return bool(((p_values < SIGNIFICANCE) & (ratios > min_separation**2)).any())
