"""A normalizer makes the profiles of different plates comparable. It is refitted for each control fold."""

from typing import override

import numpy as np
from pydantic import Field

import platewise
from platewise.profiles import Normalizer, compute_column_quantile


class ExampleNormalizer(Normalizer):
    """Subtracts each plate's reference median, and divides by a quantile of the absolute residuals."""

    name = "example"

    quantile: float = Field(0.68, gt=0, le=1)
    """The quantile that becomes 1. For normal data, 0.68 gives the standard deviation."""

    @override
    def fit(self, values: np.ndarray, plates: np.ndarray, reference: np.ndarray) -> platewise.Fit:
        values, plates = values[reference], plates[reference]
        center = np.array([compute_column_quantile(values[plates == plate]) for plate in np.unique(plates)])
        scale = compute_column_quantile(np.abs(values - center[plates]), self.quantile)
        return platewise.Fit({"center": center, "scale": np.where(scale > 0, scale, np.nan)})

    @override
    def transform(self, values: np.ndarray, plates: np.ndarray, fit: platewise.Fit) -> np.ndarray:
        normalized: np.ndarray = (values - fit.arrays["center"][plates]) / fit.arrays["scale"]
        return normalized


@platewise.hookimpl
def platewise_normalizers() -> list[type[Normalizer]]:
    return [ExampleNormalizer]
