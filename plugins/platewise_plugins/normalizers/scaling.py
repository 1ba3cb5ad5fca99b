"""The normalizers that subtract a center and divide by a scale for each plate and feature."""

from typing import ClassVar, Literal, override

import numpy as np

import platewise
from platewise.profiles import ContextNormalizer, NormalizerContext


class _ScalingNormalizer(ContextNormalizer):
    """The base of the normalizers that are named after a method of `platewise.profiles.fit_scaling`."""

    name: ClassVar[Literal["pooled", "standardize", "robustize", "mad_robustize"]]
    version = 2
    is_featurewise = True

    @override
    def fit_with_context(
        self, values: np.ndarray, context: NormalizerContext, reference: np.ndarray
    ) -> platewise.Fit:
        scaling = platewise.profiles.fit_scaling(values, context.plates, reference, method=self.name)
        scale = np.array(scaling.scale)
        if self.name == "pooled" and context.scale_groups.any():
            # Cell lines differ in noise. A feature that is constant in one group keeps the common scale.
            for rows in platewise.profiles.group_rows(context.scale_groups).values():
                group = platewise.profiles.fit_scaling(values[rows], context.plates[rows], reference[rows])
                scale[group.plates] = np.where(np.isnan(group.scale), scale[group.plates], group.scale)
        np.fmax(scale, context.scale_floors, out=scale)
        return platewise.Fit({"center": scaling.center, "scale": scale})

    @override
    def transform_with_context(
        self, values: np.ndarray, context: NormalizerContext, fit: platewise.Fit
    ) -> np.ndarray:
        center, scale = fit.arrays["center"], fit.arrays["scale"]
        return platewise.profiles.Scaling(np.arange(len(center)), center, scale).apply(values, context.plates)


class Pooled(_ScalingNormalizer):
    """Centers each plate on its median, and divides by one standard deviation pooled over all plates."""

    name = "pooled"
    limits_outliers = True


class Standardize(_ScalingNormalizer):
    """Centers each plate on its mean, and divides by its standard deviation."""

    name = "standardize"


class Robustize(_ScalingNormalizer):
    """Centers each plate on its median, and divides by its interquartile range."""

    name = "robustize"


class MadRobustize(_ScalingNormalizer):
    """Centers each plate on its median, and divides by 1.4826 times its median absolute deviation."""

    name = "mad_robustize"
