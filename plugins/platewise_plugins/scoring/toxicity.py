"""Loss of cells."""

import numpy as np
import polars as pl

from platewise.profiles import Scores, Screen, group_rows

from .failures import SUSPECT_STATUS, is_chance_count

TOTAL_COUNT_COLUMN = "Metadata_TotalCellCount"
"""The count that includes border cells. Treatments that enlarge cells put a larger fraction at the border."""
AREA_COLUMNS = ("Metadata_UsableArea", "Metadata_Site_Count")
"""Measures of the area in which cells were counted: platewise's pixels, or pycytominer's site count."""


def score_toxicity(screen: Screen, *, toxic: float, lethal: float) -> Scores:
    """Compute the viability of wells and treatments, and make the lethal treatments hits."""
    if screen.cell_counts is None:
        return Scores(
            messages=[
                "Toxicity was not scored, because the profiles have no cell count. If the column has a "
                "nonstandard name, set it with --set profiles.count_column=COL."
            ]
        )
    viability = compute_viability(screen)
    medians = screen.by_treatment(viability)
    # In sparse wells, having too few cells for a profile does not by itself indicate cell death.
    is_lethal = (medians < lethal) | ((medians < toxic) & (screen.treatments["ScoredWells"] == 0).to_numpy())
    return Scores(
        wells={"Viability": viability},
        treatments={"Viability": medians, "Toxic": (medians < toxic) | is_lethal, "Lethal": is_lethal},
        revisions=_call_lethal_hits(screen, is_lethal, viability < toxic),
    )


def compute_viability(screen: Screen) -> np.ndarray:
    """Return each well's cells per area relative to its negative controls, or NaN if that is unknown."""
    viability = np.full(len(screen.wells), np.nan)
    if screen.cell_counts is None:
        return viability
    totals = (
        screen.numbers(TOTAL_COUNT_COLUMN) if TOTAL_COUNT_COLUMN in screen.wells.columns else viability.copy()
    )
    areas = [screen.numbers(name) for name in AREA_COLUMNS if name in screen.wells.columns]
    imaged = (screen.wells["Status"] != "no usable images").to_numpy()
    for rows in group_rows(screen.raw.plate_indices).values():
        area = next((area[rows] for area in areas if (area[rows] > 0).any()), np.ones(len(rows)))
        # Wells that an earlier release measured have no total, and the two counts are not comparable.
        has_totals = np.isfinite(totals[rows][np.isfinite(screen.cell_counts[rows])]).all()
        counts = (totals if has_totals else screen.cell_counts)[rows]
        density = counts / np.where(imaged[rows] & (area > 0), area, np.nan)
        if len(controls := density[screen.negative[rows] & screen.usable[rows] & (density > 0)]):
            viability[rows] = density / np.median(controls)
    return viability


def _call_lethal_hits(
    screen: Screen, is_lethal: np.ndarray, has_lost_cells: np.ndarray
) -> dict[str, pl.Series]:
    """Return the revised columns. A single well is no hit if it may have failed, as some controls did."""
    table = screen.treatments
    if not {"Hit", "HitBy", "Status"} <= set(table.columns) or not is_lethal.any():
        return {}
    is_single = ((table["Wells"] == 1) & (table["Role"] == "treatment")).to_numpy()
    is_new = is_lethal & ~table["Hit"].to_numpy()
    is_suspect = (table["Status"] == SUSPECT_STATUS).to_numpy()
    if (has_lost_cells & screen.negative).any() and is_chance_count(
        int((is_lethal & is_single).sum()), int(is_single.sum())
    ):
        is_suspect = is_suspect | (is_new & is_single)
    is_hit = pl.Series(is_new & ~is_suspect)
    statuses = table["Status"].set(is_hit & (table["ScoredWells"] > 0), "scored")
    return {
        "Hit": table["Hit"] | is_hit,
        "HitBy": table["HitBy"].set(is_hit, "lethal"),
        "Status": statuses.set(pl.Series(is_suspect), SUSPECT_STATUS),
    }
