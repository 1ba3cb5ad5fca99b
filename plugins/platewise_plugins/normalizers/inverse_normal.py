"""The rank-based inverse normal transform of the JUMP profiling recipe."""

from typing import override

import numpy as np

import platewise
from platewise.profiles import ContextNormalizer, NormalizerContext

BLOM_OFFSET = 3 / 8
MAX_KNOTS = 1024
"""With more wells, the transform is interpolated between this many order statistics."""


class InverseNormal(ContextNormalizer):
    """Replaces each value by the normal quantile of its rank among all wells of the screen."""

    name = "inverse-normal"
    scales_plates = False

    @override
    def fit_with_context(
        self, values: np.ndarray, context: NormalizerContext, reference: np.ndarray
    ) -> platewise.Fit:
        from scipy.special import ndtri

        knot_count = min(int(context.usable.sum()), MAX_KNOTS)
        knots, scores = np.full((2, values.shape[1], knot_count), np.nan, values.dtype)
        for block in platewise.profiles.iterate_blocks(values.shape[1], len(values)):
            columns = np.ascontiguousarray(values[context.usable, block].T)
            columns.sort(axis=1)
            for index, column in enumerate(columns, block.start):
                ordered = column[~np.isnan(column)]
                if not len(ordered) or ordered[0] == ordered[-1]:
                    continue
                knots[index] = ordered[_select_knots(len(ordered), knot_count)]
                # Tied values share their mean rank.
                ranks = (
                    ordered.searchsorted(knots[index]) + ordered.searchsorted(knots[index], "right") + 1
                ) / 2
                scores[index] = ndtri((ranks - BLOM_OFFSET) / (len(ordered) + 1 - 2 * BLOM_OFFSET))
        center = platewise.profiles.compute_column_quantile(_interpolate(values[reference], knots, scores))
        return platewise.Fit({"knots": knots, "scores": scores - center[:, None]})

    @override
    def transform_with_context(
        self, values: np.ndarray, context: NormalizerContext, fit: platewise.Fit
    ) -> np.ndarray:
        return _interpolate(values, fit.arrays["knots"], fit.arrays["scores"])


def _select_knots(value_count: int, knot_count: int) -> np.ndarray:
    """Return ascending indices of all sorted values, or of a subset that is dense in the tails."""
    steps = np.arange(knot_count)
    if value_count <= knot_count:
        return np.minimum(steps, value_count - 1)
    fractions = np.sin(np.pi / 2 * steps / (knot_count - 1)) ** 2
    indices: np.ndarray = steps + (fractions * (value_count - knot_count)).round().astype(int)
    return indices


def _interpolate(values: np.ndarray, knots: np.ndarray, scores: np.ndarray) -> np.ndarray:
    columns = np.array(values.T, order="C")
    for column, column_knots, column_scores in zip(columns, knots, scores, strict=True):
        column[:] = np.interp(column, column_knots, column_scores)
    return np.ascontiguousarray(columns.T)
