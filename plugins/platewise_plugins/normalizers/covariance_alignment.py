"""The covariance alignment (CORAL) of typical variation normalization."""

from typing import override

import numpy as np
from pydantic import Field

import platewise
from platewise.profiles import ContextNormalizer, NormalizerContext

MAX_DEFAULT_COMPONENTS = 50
MIN_BATCH_WELLS = 3
OUTLIER_SDS = 5


class CovarianceAlignment(ContextNormalizer):
    """Gives the reference wells of each batch the covariance of the reference wells of all batches."""

    name = "coral"
    scales_plates = False

    components: int | None = Field(None, ge=1)
    """The number of principal components to align. By default half a batch's reference wells, up to 50."""
    ridge: float = Field(0.5, gt=0)
    """The variance that is added to each whitened component. Larger values align less."""

    @override
    def fit_with_context(
        self, values: np.ndarray, context: NormalizerContext, reference: np.ndarray
    ) -> platewise.Fit:
        rows_by_batch = platewise.profiles.group_rows(context.batches[reference])
        batch_size = int(np.median([len(rows) for rows in rows_by_batch.values()]))
        component_count = self.components or min(max(batch_size // 2, 1), MAX_DEFAULT_COMPONENTS)
        # A failed well would dominate the covariance of its batch.
        controls = np.nan_to_num(values[reference]).clip(-OUTLIER_SDS, OUTLIER_SDS)
        controls -= controls.mean(axis=0)
        squares, directions = platewise.profiles.compute_principal_axes(controls, component_count)
        deviations = np.sqrt(squares / max(len(controls) - 1, 1))
        whitened, identity = controls @ directions.T / deviations, np.eye(len(directions))
        corrections = np.zeros((context.batches.max() + 1, *identity.shape), values.dtype)
        aligned = {batch: rows for batch, rows in rows_by_batch.items() if len(rows) >= MIN_BATCH_WELLS}
        for batch, rows in aligned.items():
            residuals = whitened[rows] - whitened[rows].mean(axis=0)
            variances, vectors = np.linalg.eigh(residuals.T @ residuals / (len(rows) - 1))
            gains = np.sqrt((1 + self.ridge) / (variances.clip(0) + self.ridge))
            corrections[batch] = (vectors * gains @ vectors.T - identity) * deviations / deviations[:, None]
        summary = f"Aligned {len(directions)} components in {len(aligned)} of {len(corrections)} batches."
        return platewise.Fit({"components": directions, "corrections": corrections}, summary)

    @override
    def transform_with_context(
        self, values: np.ndarray, context: NormalizerContext, fit: platewise.Fit
    ) -> np.ndarray:
        directions = fit.arrays["components"]
        projections = np.where(np.isnan(values), 0, values) @ directions.T
        for batch, rows in platewise.profiles.group_rows(context.batches).items():
            projections[rows] @= fit.arrays["corrections"][batch]
        aligned: np.ndarray = values + projections @ directions
        return aligned
