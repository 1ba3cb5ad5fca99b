"""Dose-response curves."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from platewise import SettingError
from platewise.profiles import Scores, Screen, group_rows

from .curves import NO_TREND, Curve, fit_curve
from .layout import get_readout_values
from .plate_scores import compute_median, compute_robust_sd

PARAMETER_COLUMNS = ("EC50", "EC50_Low", "EC50_High", "Hill", "Bottom", "Top", "R2")
INHIBITION_COLUMNS = ("IC50", "IC50_Low", "IC50_High", "AbsoluteIC50")
PERCENT_UNIT = "percent of control"
MIN_CENTER_SDS = 2
"""A percentage is too noisy to fit if the controls' median is within this many standard deviations of 0."""


def score_doses(screen: Screen, *, responses: Sequence[str], axis: str) -> Scores:
    """Fit a curve for each response and series. A series is the treatments that differ only in dose."""
    if screen.dose_column is None:
        return Scores()
    if "Effect" in responses and "Effect" not in screen.wells.columns:
        raise SettingError("dose.responses includes Effect, which requires the scorer distance before dose.")
    doses = screen.numbers(screen.dose_column)
    keys = [name for name in screen.treatment_columns if name != screen.dose_column]
    table = screen.treatments.select(*keys, Series=_format_series_name(keys)).with_row_index("index")
    series = table.group_by(*keys, "Series", maintain_order=True).agg("index")
    rows_by_series = [np.concatenate([screen.members[index] for index in group]) for group in series["index"]]
    axis = _choose_axis(doses[np.concatenate(rows_by_series)], axis)
    to_dose = np.exp if axis == "log" else np.asarray
    with np.errstate(divide="ignore", invalid="ignore"):
        positions = np.log(doses) if axis == "log" else doses
    plate_indices = screen.raw.plate_indices

    curves, points = [], []
    for response in dict.fromkeys(responses):
        values, unit = _read_response(screen, response)
        is_valid = np.isfinite(values)
        full_effect = np.nan_to_num(compute_median(values[screen.positive & is_valid]))
        controls = np.flatnonzero(screen.negative & is_valid)
        for number, rows in enumerate(rows_by_series):
            rows = rows[is_valid[rows] & ~np.isnan(positions[rows])]
            untreated = values[controls[np.isin(plate_indices[controls], plate_indices[rows])]]
            curve = _fit_series(positions[rows], values[rows], untreated)
            parameters = (
                *to_dose([curve.midpoint, curve.low, curve.high]),
                curve.slope,
                curve.bottom,
                curve.top,
            )
            curves.append(
                {"number": number, "Response": response, "Fit": "no fit" if curve.failure_reason else "fit"}
                | {"Reason": curve.failure_reason, "Axis": axis}
                | dict(zip(PARAMETER_COLUMNS, map(float, (*parameters, curve.r_squared)), strict=True))
            )
            if screen.raw.readouts:
                inhibition = _locate_inhibition(curve, unit, full_effect, positions[rows])
                curves[-1] |= {"Unit": unit} | dict(
                    zip(INHIBITION_COLUMNS, map(float, to_dose(inhibition)), strict=True)
                )
            points.append((np.full(len(rows), len(curves) - 1), rows, values[rows]))

    fitted = pl.DataFrame(curves, schema_overrides={"Reason": pl.String})
    fitted = series.drop("index")[fitted["number"]].hstack(fitted.drop("number"))
    curve_indices, rows, values = map(np.concatenate, zip(*points, strict=True))
    point_table = fitted.select("Series", "Response")[curve_indices].hstack(
        screen.wells.select("Metadata_Plate", "Metadata_Well")[rows]
    )
    series_indices = series.with_row_index("number").explode("index").sort("index")["number"]
    return Scores(
        treatments={"Series": table["Series"], "DoseFit": fitted["Fit"][series_indices]}
        | {
            name: fitted[name][series_indices]
            for name in (*PARAMETER_COLUMNS[:3], *INHIBITION_COLUMNS)
            if name in fitted.columns
        },
        tables={
            "dose_curves": fitted,
            "dose_points": point_table.with_columns(Dose=doses[rows], Value=values),
        },
    )


def _read_response(screen: Screen, name: str) -> tuple[np.ndarray, str | None]:
    """Return each well's response and its unit. A read-out is relative to the controls of its plate."""
    if name not in screen.raw.readouts:
        # Raw features of wells without a profile are unreliable.
        return np.where(screen.usable | (name in screen.wells.columns), screen.numbers(name), np.nan), None
    values = get_readout_values(screen)[:, screen.raw.readouts.index(name)]
    is_control, centers = screen.negative & np.isfinite(values), np.empty(len(values))
    for rows in group_rows(screen.raw.plate_indices).values():
        centers[rows] = compute_median(values[rows[is_control[rows]]])
    spread = compute_robust_sd((values - centers)[is_control])
    if (centers <= MIN_CENTER_SDS * spread).any():
        return values - centers, "difference from control"
    return 100 * values / centers, PERCENT_UNIT


def _locate_inhibition(
    curve: Curve, unit: str | None, full_effect: float, positions: np.ndarray
) -> list[float]:
    """Return the `INHIBITION_COLUMNS` on the fitted axis. They are NaN unless the curve nears `full_effect`.

    `full_effect` is the response of the positive controls, or 0 without any.
    """
    neutral = 100 * (unit == PERCENT_UNIT)
    if not (curve.top - curve.bottom) * (full_effect - neutral or -1) > 0:
        return [np.nan] * len(INHIBITION_COLUMNS)
    half = curve.find_position((neutral + full_effect) / 2) if full_effect != neutral else np.nan
    is_tested = positions[np.isfinite(positions)].min() <= half <= positions.max()
    return [curve.midpoint, curve.low, curve.high, half if is_tested else np.nan]


def _fit_series(x: np.ndarray, y: np.ndarray, untreated: np.ndarray) -> Curve:
    if not len(untreated):
        return fit_curve(x, y)
    # The controls count as one well: they are numerous, and vary less than responding wells.
    curve = fit_curve(np.append(x, -np.inf), np.append(y, untreated.mean()))
    if curve.failure_reason == NO_TREND and (y.min() > untreated.max() or y.max() < untreated.min()):
        return Curve("a response at every dose, without a trend")
    if not curve.failure_reason and untreated.min() <= y.min() and y.max() <= untreated.max():
        return Curve("no dose outside the range of the controls")
    return curve


def _format_series_name(keys: list[str]) -> pl.Expr:
    return pl.concat_str(keys, separator=", ", ignore_nulls=True) if keys else pl.lit("all wells")


def _choose_axis(doses: np.ndarray, axis: str) -> str:
    distinct = np.unique(doses[np.isfinite(doses)])
    if axis == "log" and (distinct < 0).any():
        raise SettingError(f"dose.axis=log cannot take the dose {distinct[0]:g}. Set dose.axis=linear.")
    is_ranked = len(distinct) > 3 and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    return axis if axis != "auto" else "linear" if is_ranked or (distinct < 0).any() else "log"
