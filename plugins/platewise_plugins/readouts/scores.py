"""The tables of single read-outs."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from platewise.profiles import Scores, Screen

from .deviations import compute_deviations
from .hits import CONFOUNDED_STATUS, SUSPECT_STATUS, call_hits, list_hit_messages
from .layout import Layout, get_readout_values
from .plate_scores import WELL_SCORES, compute_mean_and_sd, compute_polish_residuals, score_wells
from .separation import describe_controls

if TYPE_CHECKING:
    from . import Readouts

CHANGE_SEPARATOR = "; "


def score_readouts(screen: Screen, settings: Readouts) -> Scores:
    """Return the tables of all read-outs, and the columns of each treatment's strongest one."""
    layout = Layout.from_screen(screen)
    plate_keys = pl.selectors.by_name("Metadata_Plate", "Metadata_WithinGroup", require_all=False)
    well_keys = screen.wells.select(plate_keys, "Metadata_Well", "Role", "Treatment")
    treatment_keys = screen.treatments.select(*screen.treatment_columns, "Treatment", "Role")
    well_tables, treatment_tables, plate_tables = [], [], []
    for name, values in zip(screen.raw.readouts, get_readout_values(screen).T, strict=True):
        has_value = np.isfinite(values)
        polished = has_value & ~layout.positive & (layout.negative | (layout.treatments >= 0))
        residuals = compute_polish_residuals(values, layout.plates, layout.positions, polished)
        scores, standardized, controls = np.empty((len(WELL_SCORES), len(values))), np.empty(len(values)), []
        for rows in layout.rows_by_plate:
            negative, positive = (mask[rows] & has_value[rows] for mask in (layout.negative, layout.positive))
            scores[:, rows] = score_wells(values[rows], residuals[rows], negative, positive, polished[rows])
            controls.append(describe_controls(values[rows][positive], values[rows][negative]))
            mean, sd = compute_mean_and_sd(values[rows][negative])
            standardized[rows] = (values[rows] - mean) / (sd or np.nan)
        wells = pl.DataFrame({"Value": values, **dict(zip(WELL_SCORES, scores, strict=True))}).fill_nan(None)
        treatments = treatment_keys.with_columns(Readout=pl.lit(name)).hstack(
            _aggregate_wells(wells, standardized, layout)
        )
        treatment_tables.append(
            call_hits(screen, treatments, compute_deviations(values, residuals, layout), layout, settings)
        )
        well_tables.append(well_keys.with_columns(Readout=pl.lit(name)).hstack(wells))
        plate_tables.append(
            screen.plates.select(plate_keys, Readout=pl.lit(name)).hstack(pl.DataFrame(controls))
        )

    table = pl.concat(treatment_tables)
    changes = pl.concat_str(
        [
            part.select(pl.when("Hit").then(pl.format("{} {}", "Readout", "Direction"))).to_series()
            for part in treatment_tables
        ],
        separator=CHANGE_SEPARATOR,
        ignore_nulls=True,
    )
    strongest = (
        table.with_columns(index=pl.int_range(pl.len()) % layout.treatment_count)
        .sort("index", ~pl.col("Hit"), "P", -pl.col("RobustZ").abs(), nulls_last=True, maintain_order=True)
        .unique("index", keep="first", maintain_order=True)
    )
    is_withheld = strongest["Status"].is_in([CONFOUNDED_STATUS, SUSPECT_STATUS])
    hit_by = "read-out" if settings.threshold is None else "threshold"
    return Scores(
        wells={name: well_tables[0][name] for name in WELL_SCORES},
        treatments={
            "Hit": strongest["Hit"],
            "HitBy": strongest.select(pl.when("Hit").then(pl.lit(hit_by))).to_series(),
            "Changes": pl.select(changes).to_series().replace("", None),
            **{name: strongest[name] for name in ("Readout", "Direction", "Value", *WELL_SCORES, "SSMD")},
            **{f"Readout_{name}": strongest[name] for name in ("P", "Q")},
        },
        revisions={"Status": strongest["Status"].zip_with(is_withheld, screen.treatments["Status"])},
        tables={
            "readout_hits": table,
            "readout_wells": pl.concat(well_tables),
            "readout_plates": pl.concat(plate_tables),
        },
        summary={"readouts": screen.raw.readouts, **settings.model_dump()},
        messages=list_hit_messages(table, settings),
    )


def _aggregate_wells(wells: pl.DataFrame, standardized: np.ndarray, layout: Layout) -> pl.DataFrame:
    """Return each treatment's number of wells with a value, its median scores, and its SSMD."""
    unit = pl.col("standardized")
    return (
        wells.with_columns(index=layout.treatments, standardized=pl.Series(standardized, nan_to_null=True))
        .filter(pl.col("index") >= 0)
        .group_by("index")
        .agg(
            pl.col("Value").count().cast(pl.Int64).alias("Wells"),
            pl.col(wells.columns).median(),
            SSMD=unit.mean() / (unit.var().fill_null(1) + 1).sqrt(),
        )
        .sort("index")
        .drop("index")
    )
