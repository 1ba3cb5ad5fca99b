"""The cell-count regression of the JUMP profiling recipe, with an intercept for each plate."""

from typing import Literal, override

import numpy as np

import platewise
from platewise.profiles import ContextNormalizer, NormalizerContext


class CellCountRegression(ContextNormalizer):
    """Subtracts the part of each feature that is linear in the well's cell count."""

    name = "cell-count"
    scales_plates = False
    needs_cell_counts = True

    wells: Literal["all", "reference"] = "all"
    """The wells that the slopes are fitted on. With all, effects that follow toxicity are removed too."""

    @override
    def fit_with_context(
        self, values: np.ndarray, context: NormalizerContext, reference: np.ndarray
    ) -> platewise.Fit:
        is_training = (context.usable if self.wells == "all" else reference) & np.isfinite(
            context.cell_counts
        )
        rows_by_plate = platewise.profiles.group_rows(context.plates)
        reference_counts = platewise.profiles.compute_consensus(
            context.cell_counts[:, None], [rows[reference[rows]] for rows in rows_by_plate.values()]
        )
        products, squares = np.zeros((2, values.shape[1]))
        for rows in rows_by_plate.values():
            features = values[rows[is_training[rows]]]
            counts = np.where(np.isnan(features), np.nan, context.cell_counts[rows[is_training[rows]], None])
            counts -= platewise.profiles.compute_column_mean(counts)
            products += np.nansum(counts * features, axis=0)
            squares += np.nansum(counts**2, axis=0)
        slopes = products / np.where(squares > 0, squares, np.inf)
        return platewise.Fit({"slope": slopes, "reference_count": reference_counts[:, 0]})

    @override
    def transform_with_context(
        self, values: np.ndarray, context: NormalizerContext, fit: platewise.Fit
    ) -> np.ndarray:
        differences = np.nan_to_num(context.cell_counts - fit.arrays["reference_count"][context.plates])
        corrected: np.ndarray = values - np.outer(
            differences.astype(values.dtype), fit.arrays["slope"].astype(values.dtype)
        )
        return corrected
