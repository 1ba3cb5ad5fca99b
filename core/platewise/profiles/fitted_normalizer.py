"""Calling a normalizer step and validating what it returns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..steps import Fit
from .normalizer import ContextNormalizer, Normalizer
from .normalizer_context import NormalizerContext

RESERVED_ARRAY_NAMES = ("directions", "gains")
"""The names of the sphering's arrays in ``fit.safetensors``."""


@dataclass(frozen=True)
class FittedNormalizer:
    """A normalizer with one of its fits."""

    step: Normalizer
    fit: Fit

    def transform(self, values: np.ndarray, context: NormalizerContext | np.ndarray) -> np.ndarray:
        """Return the normalized `values`, writable and in their dtype. `context` may be plate indices."""
        context = _build_context(context, values)
        if isinstance(self.step, ContextNormalizer):
            result = self.step.transform_with_context(values, context, self.fit)
        else:
            result = self.step.transform(values, context.plates, self.fit)
        if np.shape(result) != values.shape:
            raise ValueError(
                f"The normalizer {self.step.name!r} returned shape {np.shape(result)} for values of shape "
                f"{values.shape}. Its transform must preserve the shape."
            )
        if not self.step.is_featurewise:
            result = np.where(np.isinf(result), np.nan, result)
        return np.require(result, values.dtype, "W")

    def take_features(self, features: np.ndarray) -> Self:
        """Return the fit of a featurewise normalizer for the columns `features`."""
        arrays = {name: array[..., features] for name, array in self.fit.arrays.items()}
        return replace(self, fit=replace(self.fit, arrays=arrays))


def fit_normalizer(
    step: Normalizer, values: np.ndarray, context: NormalizerContext | np.ndarray, reference: np.ndarray
) -> FittedNormalizer:
    """Fit `step` on read-only inputs, and validate that the fit can be stored."""
    context = _build_context(context, values)
    values, reference = _get_read_only_view(values), _get_read_only_view(reference)
    if isinstance(step, ContextNormalizer):
        fit = step.fit_with_context(values, context, reference)
    else:
        fit = step.fit(values, context.plates, reference)
    prefix = f"The normalizer {step.name!r} returned"
    if not isinstance(fit, Fit):
        raise TypeError(f"{prefix} {type(fit).__name__} from fit. Return a platewise.Fit.")
    for name, array in fit.arrays.items():
        if name in RESERVED_ARRAY_NAMES:
            raise ValueError(f"{prefix} an array named {name!r}, which the sphering uses. Rename it.")
        if (dtype := np.asarray(array).dtype).kind not in "biuf":
            raise TypeError(f"{prefix} the array {name!r} with dtype {dtype}. Only real numbers are stored.")
        if step.is_featurewise and np.shape(array)[-1:] != values.shape[1:]:
            raise ValueError(
                f"{prefix} the array {name!r} with shape {np.shape(array)}. With is_featurewise=True, its "
                f"last axis must index the {values.shape[1]} features."
            )
    return FittedNormalizer(step, fit)


def _build_context(context: NormalizerContext | np.ndarray, values: np.ndarray) -> NormalizerContext:
    """Return a read-only context from a context or from plate indices."""
    if isinstance(context, np.ndarray):
        context = NormalizerContext.from_plates(context, values.shape[1])
    return NormalizerContext(*map(_get_read_only_view, vars(context).values()))


def _get_read_only_view(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
