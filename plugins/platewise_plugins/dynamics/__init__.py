"""Features of cell motion and shape change, per track and per well."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import override

import numpy as np
from pydantic import Field, PositiveFloat

import platewise

from .._shared.morphometry import PUBLISHED_DIVISORS, list_measure_columns
from .._shared.motion import IN_TRANSITION, get_hours_per_frame, statistics
from .._shared.motion.points import TrackPoints, divide_or_nan

POSITION_FEATURES = ("Speed", "RadialVelocity", "Persistence", "MSDExponent", "DivisionRate")
SHAPE_FEATURES = ("Speed", "Persistence", "MSDExponent", "Lyapunov")


class Dynamics(platewise.TrackFeaturizer):
    """Speed, persistence and diffusion on the plate and in shape space, and phenotype transition rates."""

    name = "dynamics"

    centre: tuple[float, float] | None = None
    """The origin of the radial velocity, as X,Y in pixels. Defaults to each site's mean track start."""
    max_lag: int = Field(10, ge=2, le=1000)
    """The maximum lag of the MSD, in frames. The lag is limited to a quarter of the duration, or to 2."""
    compartment: str = "Cells"
    """The compartment whose morphometry, latent and phenotype columns are read, if they are measured."""
    features: dict[str, PositiveFloat] | None = None
    """The feature space, as COLUMN:DIVISOR pairs. Defaults to the 13 measures with the paper's divisors."""

    @override
    def columns(self, layout: platewise.Layout, measured: Sequence[str]) -> Sequence[str]:
        shape_columns = (
            f"{space}_{name}" for space in self._find_spaces(measured) for name in SHAPE_FEATURES
        )
        pairs = permutations(self._find_phenotypes(measured).values(), 2)
        return [*POSITION_FEATURES, *shape_columns, *(f"Transition_{a}_{b}" for a, b in pairs)]

    @override
    def reads_columns(self, layout: platewise.Layout, measured: Sequence[str]) -> Sequence[str]:
        if "compartment" in self.model_fields_set:
            layout.select_compartments([self.compartment])
        spaces = self._find_spaces(measured).values()
        return [*dict.fromkeys(name for space in spaces for name in space), *self._find_phenotypes(measured)]

    @override
    def measure(self, tracks: platewise.Tracks) -> tuple[np.ndarray, np.ndarray]:
        hours_per_frame = get_hours_per_frame(tracks.layout.frame_interval)
        lag_count = statistics.choose_lag_count(tracks.times, self.max_lag)
        columns = self._measure_positions(tracks, hours_per_frame, lag_count)
        for divisors in self._find_spaces(list(tracks.columns)).values():
            points = _build_points(tracks, divisors)
            columns += [
                statistics.compute_speed(points) / hours_per_frame,
                statistics.compute_persistence(points),
                statistics.compute_msd_exponent(points, lag_count),
                statistics.compute_lyapunov_exponent(points) / hours_per_frame,
            ]
        if phenotypes := self._find_phenotypes(list(tracks.columns)):
            states = _build_points(tracks, dict.fromkeys(phenotypes, 1))
            rates = statistics.compute_transition_rates(states) / hours_per_frame
            columns += [rates[:, a, b] for a, b in permutations(range(len(phenotypes)), 2)]
        values = np.column_stack(columns)
        return values[:-1], values[-1]

    def _measure_positions(
        self, tracks: platewise.Tracks, hours_per_frame: float, lag_count: int
    ) -> list[np.ndarray]:
        """Return the columns of `POSITION_FEATURES`."""
        points = TrackPoints(len(tracks), tracks.track, tracks.time, tracks.position)
        velocity_factor = (tracks.layout.pixel_size or 1) / hours_per_frame
        centers = statistics.estimate_centers(points, tracks.site)
        if self.centre:
            centers[:] = self.centre[::-1]
        parents = np.flatnonzero(np.isin(np.arange(len(tracks)), tracks.parent))
        division_rows = np.searchsorted(tracks.track, np.intersect1d(parents, tracks.track), "right") - 1
        observed_frames = points.sum_by_track(np.flatnonzero(points.time < tracks.times - 1))
        return [
            statistics.compute_speed(points) * velocity_factor,
            points.average_by_track(*statistics.compute_radial_steps(points, centers)) * velocity_factor,
            statistics.compute_persistence(points),
            statistics.compute_msd_exponent(points, lag_count),
            divide_or_nan(points.sum_by_track(division_rows), hours_per_frame * observed_frames),
        ]

    def _find_spaces(self, measured: Sequence[str]) -> dict[str, dict[str, float]]:
        """Map the name of each available space to the divisors of its columns."""
        shape = dict(zip(list_measure_columns(self.compartment), PUBLISHED_DIVISORS, strict=True))
        latent = {f"{self.compartment}_Latent_{axis}": 1.0 for axis in (0, 1)}
        # An explicit feature space is always included, so that a missing column is reported as an error.
        return {
            name: divisors
            for name, divisors in {"Feature": self.features or shape, "Latent": latent}.items()
            if divisors is self.features or divisors.keys() <= set(measured)
        }

    def _find_phenotypes(self, measured: Sequence[str]) -> dict[str, str]:
        """Map each phenotype indicator column to the name of its phenotype."""
        prefix = f"{self.compartment}_Phenotype_"
        names = {column: column.removeprefix(prefix) for column in measured if column.startswith(prefix)}
        return {column: name for column, name in names.items() if name != IN_TRANSITION}


def _build_points(tracks: platewise.Tracks, divisors: Mapping[str, float]) -> TrackPoints:
    coordinates = np.column_stack([tracks.columns[name] / divisor for name, divisor in divisors.items()])
    return TrackPoints(len(tracks), tracks.track, tracks.time, coordinates).drop_nonfinite()


@platewise.hookimpl
def platewise_track_featurizers() -> list[type[platewise.TrackFeaturizer]]:
    return [Dynamics]
