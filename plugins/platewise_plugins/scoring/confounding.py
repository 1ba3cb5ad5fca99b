"""Testing treatments against the shift that wells in the same positions would have without a treatment."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import fdtrc

from platewise.profiles import Screen, group_rows, iterate_blocks

from .variogram import TREND_EXPONENT, Variogram, fit_variogram

MAX_GROUP_WELLS = 64
"""Larger groups of controls or replicates are represented by this many wells, evenly spaced."""
MAX_VARIOGRAM_WELLS = 512
"""The limit for the controls, and again for the replicates."""
MAX_FEATURES = 256
PLATE_WIDTHS = (12, 24, 48, 99)
POSITION_DIMENSION = 4
"""Position effects vary in few directions, however many features there are."""
VARIANCE_DEGREES = 20
"""Position effects vary in size across a plate, so their variance has only these degrees of freedom."""
NEGLIGIBLE_VARIANCE = 0.3
INACTIVE_SDS = 2
MIN_SUBSTANCES = 4
MAX_UNSEEN_VARIANCE = 1.5
"""The largest variogram across a plate that is assumed without evidence, relative to the noise."""


class PositionTest:
    """The null distribution of a treatment's mean shift, given the positions of its wells and controls."""

    def __init__(self, screen: Screen, error_variances: np.ndarray) -> None:
        self._screen, self._error_variances = screen, error_variances
        self._replicates = [_thin(rows, MAX_GROUP_WELLS) for rows in screen.replicates()]
        self._strata = screen.raw.plate_indices
        rows = np.flatnonzero(screen.negative & screen.usable)
        self._controls = {
            stratum: _thin(rows[group], MAX_GROUP_WELLS)
            for stratum, group in group_rows(self._strata[rows]).items()
        }
        positions = screen.positions
        used = positions[screen.usable]
        is_edge = ((positions == used.min(axis=0)) | (positions == used.max(axis=0))).any(axis=1)
        self._coordinates = np.column_stack([positions, is_edge]).astype(float)
        column_count = next(width for width in PLATE_WIDTHS if (used <= (width * 2 // 3, width)).all())
        self._max_slope = MAX_UNSEEN_VARIANCE / column_count**TREND_EXPONENT
        self._batches = self._sample_groups()

    def compute_p_values(self, treatments: np.ndarray, feature: int | None = None) -> np.ndarray:
        """Return the p-value of each of `treatments`, in all features or in the selected one `feature`.

        It is NaN for a treatment that has no position effect to allow for.
        """
        p_values = np.full(len(treatments), np.nan)
        if not self._batches:
            return p_values
        feature_count = len(self._screen.unsphered.kept)
        variograms = [self._variogram]
        if feature is not None:  # one feature can have a larger effect, but gives a less precise estimate
            feature_variogram = fit_variogram(
                [(values[..., [feature]], points) for values, points in self._batches], self._max_slope
            )
            variograms = [replace(self._variogram, dimension=1), feature_variogram]
        if not self._error_variances.any() and not any(item.weights.any() for item in variograms):
            return p_values
        sizes = np.array([len(self._replicates[index]) for index in treatments])
        for size, members in group_rows(sizes).items():
            for part in iterate_blocks(len(members), size * max(4 * MAX_GROUP_WELLS, feature_count)):
                block = members[part]
                rows = np.array([self._replicates[index] for index in treatments[block]])
                values = self._transform(rows)[..., slice(None) if feature is None else [feature]]
                p_values[block] = np.fmax.reduce(
                    [self._test_groups(rows, values, item) for item in variograms]
                )
        return p_values

    @cached_property
    def _variogram(self) -> Variogram:
        step = -(-len(self._screen.unsphered.kept) // MAX_FEATURES)
        return fit_variogram(
            [(values[..., ::step], points) for values, points in self._batches], self._max_slope
        )

    def _test_groups(self, rows: np.ndarray, values: np.ndarray, variogram: Variogram) -> np.ndarray:
        size, strata, points = rows.shape[1], self._strata[rows], self._coordinates[rows]
        to_controls, control_counts = np.zeros(rows.shape), np.full(rows.shape, np.inf)
        for stratum, entries in group_rows(strata.ravel()).items():
            if stratum in self._controls:
                controls = self._coordinates[self._controls[stratum]]
                between = variogram.compute_position_part(points.reshape(-1, 3)[entries], controls)
                within = variogram.compute_position_part(controls, controls)
                to_controls.flat[entries] = 2 * between.mean(axis=1) - within.mean()
                control_counts.flat[entries] = len(controls)
        # Plates are assumed to have the same pattern, so a position that is repeated does not average out.
        position = to_controls.mean(axis=1) - variogram.compute_position_part(points, points).mean(
            axis=(1, 2)
        )
        position = position.clip(0)
        shared = (strata[:, :, None] == strata[:, None, :]).mean(axis=2)
        correction = variogram.noise * ((shared - 1 / size) * self._error_variances[rows]).mean(axis=1)
        noise = variogram.noise * (1 / size + (1.5 * shared / control_counts).mean(axis=1)) + correction
        variance = noise + position
        # Satterthwaite's approximation for a sum of two chi-squared variables
        degrees = variance**2 / (
            noise**2 / variogram.dimension + position**2 / min(variogram.dimension, POSITION_DIMENSION)
        )
        variance_degrees = np.where(
            variogram.is_significant or self._error_variances.any(), VARIANCE_DEGREES, 1e4
        )
        if values.shape[2] < len(self._screen.unsphered.kept):  # the most extreme of many features
            share = (position / variance).clip(0.01)
            variance_degrees = np.minimum(variance_degrees, POSITION_DIMENSION / share**2)
        statistics = np.square(values.mean(axis=1)).mean(axis=1) / variance
        # The controls' own distances already calibrate a single well whose position adds little.
        is_affected = position + correction > (NEGLIGIBLE_VARIANCE * noise if size == 1 else 0)
        p_values: np.ndarray = np.where(is_affected, fdtrc(degrees, variance_degrees, statistics), np.nan)
        return p_values

    def _transform(self, rows: np.ndarray) -> np.ndarray:
        values: np.ndarray = np.nan_to_num(self._screen.unsphered.transform(rows.ravel()))
        return values.reshape(*rows.shape, -1)

    def _sample_groups(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the values and coordinates of groups of wells that differ only by position and noise."""
        replicated = [rows for rows in self._replicates if len(rows) > 1]
        replicates = [
            replicated[index][group]
            for index in _thin(np.arange(len(replicated)), MAX_VARIOGRAM_WELLS // 2)
            for group in group_rows(self._strata[replicated[index]]).values()
        ]
        replicates = _sample_wells(replicates)
        if replicates:  # responding wells vary more, and may be the doses of a series
            is_inactive = np.zeros(len(self._strata), bool)
            rows = np.concatenate(replicates)
            is_inactive[rows] = self._find_inactive(rows)
            replicates = [rows for rows in replicates if is_inactive[rows].all()]
        groups = [*map(self._add_inactive_wells, _sample_wells(list(self._controls.values()))), *replicates]
        batches = []
        for size, members in group_rows(np.array(list(map(len, groups)), int)).items():
            if size > 1:
                rows = np.array([groups[index] for index in members])
                batches.append((self._transform(rows).clip(-5, 5).astype(float), self._coordinates[rows]))
        return batches

    def _add_inactive_wells(self, controls: np.ndarray) -> np.ndarray:
        """Add one well of each inactive substance in the stratum of `controls`, if most are inactive."""
        screen = self._screen
        rows = np.flatnonzero((self._strata == self._strata[controls[0]]) & screen.usable & ~screen.positive)
        rows = rows[np.lexsort(screen.positions[rows].T)]
        rows = np.random.default_rng(0).permutation(rows[screen.substances[rows] >= 0])
        rows = rows[np.sort(np.unique(screen.substances[rows], return_index=True)[1])][:MAX_GROUP_WELLS]
        if len(rows) < MIN_SUBSTANCES or (is_inactive := self._find_inactive(rows)).mean() < 0.5:
            return controls
        return np.concatenate([controls, rows[is_inactive]])

    def _find_inactive(self, rows: np.ndarray) -> np.ndarray:
        values = self._transform(rows).clip(-10, 10)
        is_inactive: np.ndarray = (
            np.square(values).mean(axis=1) < (INACTIVE_SDS + 1.5 / np.sqrt(values.shape[1])) ** 2
        )
        return is_inactive


def _sample_wells(groups: list[np.ndarray]) -> list[np.ndarray]:
    """Return evenly spaced `groups` of two or more wells, with about `MAX_VARIOGRAM_WELLS` wells at most."""
    groups = [rows for rows in groups if len(rows) > 1]
    count = -(-len(groups) * MAX_VARIOGRAM_WELLS // max(1, sum(map(len, groups))))
    return [groups[index] for index in _thin(np.arange(len(groups)), count)]


def _thin(items: np.ndarray, count: int) -> np.ndarray:
    """Return at most `count` evenly spaced items."""
    return items if len(items) <= count else items[np.linspace(0, len(items) - 1, count).astype(int)]
