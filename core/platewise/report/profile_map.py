"""The profile map: a polar plot with the distance from the controls as radius, and the phenotype as angle.

A linear projection cannot show the distance. The sphering removes the direction of every control from the
treatments, so the controls are almost orthogonal to the principal components and project to a single point.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ..columns import METADATA
from ..profiles.matrices import normalize_rows
from ..profiles.results import ScreenResults
from .page import Page
from .scatter_plots import (
    CATEGORY_COLORS,
    add_legend,
    draw_annotated_treatments,
    draw_points,
    draw_treatments,
    label_treatments,
)
from .screen_tables import get_well_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_TREATMENTS, MAX_CONTROLS = 3000, 400
MAX_ANCHORS = 300
"""The angles of this many profiles are optimized together. The other profiles are positioned among them."""
ANGLES = np.linspace(0, 2 * np.pi, 360, endpoint=False)
SWEEP_COUNT = 6
CONCENTRATION = 6
"""Two points that are an angle a apart represent the cosine similarity exp(CONCENTRATION * (cos(a) - 1))."""


def add_profile_map(
    page: Page, results: ScreenResults, treatments: pl.DataFrame, wells: pl.DataFrame, names: pl.Series
) -> None:
    """Add the section, with the consensus profiles and the negative control wells."""
    selected = np.flatnonzero(treatments["Distance"].is_not_null())[:MAX_TREATMENTS]
    treatments, names, treatment_count = treatments[selected], names[selected], len(selected)
    controls = np.flatnonzero((wells["Role"] == "negative") & (wells["Status"] == "scored"))
    controls = controls[:: max(1, math.ceil(len(controls) / MAX_CONTROLS))]
    consensus = _read_profiles(results, "treatments", treatments["row"].to_numpy())
    profiles = np.vstack([consensus, _read_profiles(results, "normalized", controls)])
    distances = np.append(treatments["Distance"].to_numpy(), wells["Distance"].to_numpy()[controls])
    coordinates = compute_map_coordinates(profiles, distances)
    (x, y), (control_x, control_y) = np.split(coordinates, [treatment_count], axis=1)

    annotation = results.record["summaries"].get("similar", {}).get("annotation")
    caption = (
        "A point's radius is its distance from the negative controls, on the scale of the circles. Each "
        "control well is scored by a fit that excluded it. Similar profiles have similar angles, but one "
        "angle cannot represent every similarity. Near the circle of 1, angles are noise."
    )
    if treatment_count == MAX_TREATMENTS:
        caption += f" Only the {treatment_count:,} strongest treatments are shown."
    page.section("Profile map")
    with page.figure(caption, size=(11.5, 6.6)) as figure:
        axes = figure.subplots()
        _draw_circles(axes, float(np.nanmax(distances)))
        if annotation in treatments.columns:
            draw_annotated_treatments(axes, x, y, treatments, annotation)
        else:
            draw_treatments(axes, x, y, treatments)
        draw_points(axes, control_x, control_y, "negative", get_well_names(wells[controls]))
        add_legend(axes)
        label_treatments(figure, axes, x, y, treatments, names)


def compute_map_coordinates(profiles: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return the x and y of each row of `profiles`, with the shape (2, rows)."""
    radii, directions = _compute_radii(distances), normalize_rows(profiles)
    anchors = np.argsort(-np.nan_to_num(radii), kind="stable")[:MAX_ANCHORS]
    weights = np.nan_to_num(radii[anchors]) ** 2
    similarities = (directions @ directions[anchors].T).clip(0)
    kernel = np.exp(CONCENTRATION * (np.cos(ANGLES[:, None] - ANGLES) - 1))
    # Each anchor in turn takes the angle that minimizes the weighted squared error of its similarities.
    angle_indices, is_positioned = np.zeros(len(anchors), int), np.zeros(len(anchors), bool)

    def find_best_angles(targets: np.ndarray, mask: np.ndarray) -> np.ndarray:
        represented, masked_weights = kernel[angle_indices], weights * mask
        errors = masked_weights @ represented**2 - 2 * (targets * masked_weights) @ represented
        return np.asarray(errors.argmin(axis=-1))

    for index in [*range(len(anchors))] * SWEEP_COUNT:
        is_positioned[index] = False
        angle_indices[index] = find_best_angles(similarities[anchors[index]], is_positioned)
        is_positioned[index] = True
    angles = ANGLES[find_best_angles(similarities, is_positioned)]
    angles[anchors] = ANGLES[angle_indices]
    return np.asarray(radii * [np.cos(angles), np.sin(angles)])


def _compute_radii(distances: np.ndarray | float) -> np.ndarray:
    """Compress large distances logarithmically, or the strongest phenotype would leave the others no room."""
    return np.asarray(np.log1p(np.square(distances)) / 2)


def _draw_circles(axes: Axes, max_distance: float) -> None:
    color, candidates = CATEGORY_COLORS["negative"], [1, 2, 5, 10, 30, *(10**power for power in range(2, 7))]
    for distance in (value for value in candidates if value <= max(max_distance, 2)):
        radius, angles = float(_compute_radii(distance)), np.linspace(0, 2 * np.pi, 91)
        axes.plot(radius * np.cos(angles), radius * np.sin(angles), color=color, lw=0.5, ls=":", zorder=0)
        axes.text(0, radius, f"{distance:,}", color=color, fontsize=8, ha="center", va="bottom", zorder=0)
    limit = 1.06 * float(_compute_radii(max(max_distance, 2)))
    axes.set(xlim=(-1.25 * limit, 1.25 * limit), ylim=(-limit, limit), aspect="equal", anchor="W")
    axes.set_axis_off()


def _read_profiles(results: ScreenResults, table: str, rows: np.ndarray) -> np.ndarray:
    """Read the features of `rows`, in that order, by streaming a table that may have several gigabytes."""
    query = pl.scan_parquet(results.folder / f"{table}.parquet", glob=False)
    query = query.select(~pl.selectors.starts_with(METADATA)).with_row_index(METADATA)
    query = query.filter(pl.col(METADATA).is_in(rows.tolist())).drop(METADATA)
    values = query.collect(engine="streaming").to_numpy().astype(np.float32)
    return np.nan_to_num(values)[np.argsort(np.argsort(rows))]
