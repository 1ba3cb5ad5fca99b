"""Combining normalizers, as in ``profiles.method = "pooled,inverse-normal"``."""

from typing import TYPE_CHECKING, Any, override

import numpy as np

from ..errors import SettingError
from ..steps import Fit
from .fitted_normalizer import FittedNormalizer, fit_normalizer
from .normalizer import ContextNormalizer, Normalizer
from .normalizer_context import NormalizerContext

if TYPE_CHECKING:
    from ..recipes.recipe import Recipe

DEFAULT_METHOD = "pooled"


class NormalizerChain(ContextNormalizer):
    """Applies normalizers in order, each fitted on the output of the previous one."""

    name = "chain"

    steps: tuple[Normalizer, ...]

    @override
    def identity(self) -> dict[str, Any]:
        return {"version": self.version, "settings": {step.name: step.identity() for step in self.steps}}

    @override
    def fit_with_context(self, values: np.ndarray, context: NormalizerContext, reference: np.ndarray) -> Fit:
        fits = {}
        for step in self.steps:
            fitted = fit_normalizer(step, values, context, reference)
            fits[step.name] = fitted.fit
            if step is not self.steps[-1]:
                values = fitted.transform(values, context)
        arrays = {f"{name}.{key}": array for name, fit in fits.items() for key, array in fit.arrays.items()}
        return Fit(arrays, " ".join(fit.summary for fit in fits.values() if fit.summary))

    @override
    def transform_with_context(self, values: np.ndarray, context: NormalizerContext, fit: Fit) -> np.ndarray:
        for step in self.steps:
            prefix = f"{step.name}."
            arrays = {
                key.removeprefix(prefix): array for key, array in fit.arrays.items() if key.startswith(prefix)
            }
            values = FittedNormalizer(step, Fit(arrays)).transform(values, context)
        return values


class _OutlierLimitingChain(NormalizerChain):
    limits_outliers = True


def load_normalizer_steps(recipe: Recipe, method: str) -> tuple[Normalizer, ...]:
    """Create the comma-separated normalizers of `method`, after the default one if none scales the plates."""
    names = [name.strip() for name in method.split(",")]
    if len(set(names)) < len(names):
        raise SettingError(f"profiles.method={method!r} repeats a normalizer. Name each one once.")
    steps = tuple(recipe.step("normalizer", name) for name in names)
    if any(step.scales_plates for step in steps):
        return steps
    return recipe.step("normalizer", DEFAULT_METHOD), *steps


def load_normalizer(recipe: Recipe, method: str) -> Normalizer:
    """Create the one normalizer that applies all steps of `method`."""
    steps = load_normalizer_steps(recipe, method)
    if len(steps) == 1:
        return steps[0]
    limits_outliers = any(step.limits_outliers for step in steps)
    return (_OutlierLimitingChain if limits_outliers else NormalizerChain)(steps=steps)
