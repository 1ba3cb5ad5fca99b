"""The section of the shape-latent page that shows the motion of tracked cells."""

from dataclasses import replace

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from platewise import InputError
from platewise.models import Cells
from platewise.profiles import cast_to_float, group_rows
from platewise.report import Page

from .._shared.motion import get_hours_per_frame, statistics
from .._shared.motion.points import TrackPoints
from .cells import PLATE, SITE, TIME, TRACK, WELL, group_by_treatment
from .grids import AXIS, GRID, compute_flow_field, compute_heat_map
from .latent_map import LatentMap
from .settings import LatentApplySettings

TRACK_COLUMNS = (TRACK, TIME, "Metadata_TrackY", "Metadata_TrackX")
MAX_PANELS = 12
MAX_LAG = 10


def add_motion_section(
    page: Page, latent_map: LatentMap, cells: Cells, latent: np.ndarray, settings: LatentApplySettings
) -> None:
    """Add heat maps of motion on the plate, streamlines in the latent space, and a table of exponents."""
    treatments, treatment_indices = group_by_treatment(cells, settings.treatment)
    page.section("Motion")
    rows, positions = _read_track_points(cells)
    starts, steps = positions.compute_displacements()
    if not len(starts):
        page.text(
            "The input has no tracks. Pass the results of a time-lapse, or a table with the columns "
            f"{', '.join(TRACK_COLUMNS)}."
        )
        return

    pixel_size, frame_interval = _get_common_scale(cells)
    hours_per_frame, time_unit = get_hours_per_frame(frame_interval), "hour" if frame_interval else "frame"
    track_sites = np.empty(positions.track_count, int)
    track_sites[positions.track] = cells.compute_group_indices(PLATE, WELL, SITE)[rows]
    centers = statistics.estimate_centers(positions, track_sites)
    if settings.centre:
        centers[:] = settings.centre[::-1]
    radial_starts, radial_steps = statistics.compute_radial_steps(positions, centers)
    velocity_unit = f"{'µm' if pixel_size else 'pixels'} per {time_unit}"
    velocity_factor = (pixel_size or 1) / hours_per_frame
    measurements = {
        f"Speed, {velocity_unit}": (starts, np.linalg.norm(steps, axis=1) * velocity_factor),
        f"Radial velocity, {velocity_unit}": (radial_starts, radial_steps * velocity_factor),
        "Persistence, mean cosine": positions.compute_turn_cosines(),
    }
    _add_heat_maps(page, latent_map, latent[rows], measurements)

    latent_points = replace(positions, coordinates=latent[rows])
    feature_points = replace(positions, coordinates=latent_map.space.scale_features(cells.values[rows]))
    groups = {treatments[index]: members for index, members in group_rows(treatment_indices[rows]).items()}
    latent_groups = {name: latent_points.select_rows(members) for name, members in groups.items()}
    _add_streamlines(page, latent_map, latent_groups, hours_per_frame, time_unit)

    lag_count = statistics.choose_lag_count(positions.time.max() + 1, MAX_LAG)
    table: dict[str, object] = {
        "Treatment": list(groups),
        "Tracks": [points.track_count for points in latent_groups.values()],
    }
    for name, points in {"features": feature_points, "latent": latent_points}.items():
        subsets = [points.select_rows(members) for members in groups.values()]
        table[f"MSD exponent, {name}"] = [
            statistics.compute_msd_exponent(subset, lag_count)[-1] for subset in subsets
        ]
        table[f"Lyapunov exponent per {time_unit}, {name}"] = [
            statistics.compute_lyapunov_exponent(subset)[-1] / hours_per_frame for subset in subsets
        ]
    page.heading("Dynamics in the feature space and the latent space")
    page.table(table)


def _read_track_points(cells: Cells) -> tuple[np.ndarray, TrackPoints]:
    """Return the rows of the tracked cells, sorted by track and time, and their positions in that order."""
    values = np.full((len(cells.values), len(TRACK_COLUMNS)), np.nan)
    if len(cells.select_existing_columns(*TRACK_COLUMNS)) == len(TRACK_COLUMNS):
        values = np.column_stack([cast_to_float(cells.table[name]) for name in TRACK_COLUMNS])
    rows = np.flatnonzero(~np.isnan(values).any(axis=1))
    track_ids, track = np.unique(
        cells.compute_group_indices(PLATE, WELL, SITE, TRACK)[rows], return_inverse=True
    )
    time = values[rows, 1]
    if (is_invalid := (time < 0) | (time >= 2**31) | (time % 1 > 0)).any():
        raise InputError(
            f"{TIME} contains {time[is_invalid][0]:g}, which is not a frame index. Use integers from 0 to "
            f"{2**31 - 1}."
        )
    order = np.lexsort((time, track))
    rows = rows[order]
    return rows, TrackPoints(len(track_ids), track[order], time[order].astype(int), values[rows, 2:])


def _get_common_scale(cells: Cells) -> tuple[float | None, float | None]:
    """Return the mean pixel size and frame interval, or None for both unless all plates agree within 2%."""
    plates = [results.record["plate"] for results in cells.plates.values()]
    scales = np.array(list({(plate["pixel_size"], plate["frame_interval"]) for plate in plates}), float)
    if not plates or not np.allclose(scales, scales[0], rtol=0.02):
        return None, None
    pixel_size, frame_interval = scales.mean(axis=0)
    return pixel_size, frame_interval


def _add_heat_maps(
    page: Page,
    latent_map: LatentMap,
    latent: np.ndarray,
    measurements: dict[str, tuple[np.ndarray, np.ndarray]],
) -> None:
    """Plot each measurement, which is a pair of rows of `latent` and the values at those rows."""
    caption = "Motion on the plate as a function of cell shape. Regions with few cells are blank."
    with page.figure(caption, size=(11, 4.8)) as figure:
        for axes, (name, (rows, values)) in zip(figure.subplots(1, 3), measurements.items(), strict=True):
            field = compute_heat_map(latent[rows], values) if len(values) else np.full(GRID.shape[:2], np.nan)
            limit = np.nanmax(abs(field), initial=1e-9)
            style = (
                {"cmap": "viridis"}
                if name.startswith("Speed")
                else {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
            )
            mesh = axes.pcolormesh(AXIS, AXIS, field, rasterized=True, **style)
            latent_map.draw_background(axes, filled=False)
            figure.colorbar(mesh, location="top", label=name, shrink=0.8)


def _add_streamlines(
    page: Page, latent_map: LatentMap, groups: dict[str, TrackPoints], hours_per_frame: float, time_unit: str
) -> None:
    names = sorted(sorted(groups, key=lambda name: -len(groups[name].time))[:MAX_PANELS])
    caption = "The mean step in the latent space. Color shows the mean time, and line width the step length."
    if len(groups) > len(names):
        caption += f" Only the {len(names)} of {len(groups)} treatments with the most cells are shown."
    column_count = min(len(names), 2 if len(names) == 4 else 3)
    row_count = -(-len(names) // column_count)
    axis, flows = AXIS[::4], {}
    for name in names:
        points = groups[name]
        starts, steps = points.compute_displacements()
        if len(starts):
            # Steps are placed at their midpoints. At their starts, any stationary population would appear to
            # flow toward its center.
            midpoints = points.coordinates[starts] + steps / 2
            values = np.column_stack([steps, points.time[starts] * hours_per_frame])
            flows[name] = compute_flow_field(midpoints, values, GRID[::4, ::4]).transpose(2, 0, 1)
    max_speed = max((np.nanmax(np.hypot(u, v), initial=1e-9) for u, v, _ in flows.values()), default=1)
    time_norm = Normalize(0, max(points.time.max() for points in groups.values()) * hours_per_frame)
    with page.figure(caption, size=(min(11, 4 * column_count + 1), 3.8 * row_count)) as figure:
        for index, name in enumerate(names, 1):
            axes = figure.add_subplot(row_count, column_count, index, title=name)
            if name in flows:
                u, v, time = flows[name]
                width = 0.3 + 2.2 * np.nan_to_num(np.hypot(u, v)) / max_speed
                axes.streamplot(
                    axis, axis, u, v, 1.1, width, time, cmap="plasma", norm=time_norm, arrowsize=0.7
                )
            latent_map.draw_background(axes)
        figure.colorbar(
            ScalarMappable(time_norm, "plasma"), ax=figure.axes, label=f"Time, {time_unit}s", shrink=0.7
        )
