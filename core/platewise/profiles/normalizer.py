"""The base class of normalizer steps."""

from abc import abstractmethod
from typing import ClassVar, override

import numpy as np

from ..steps import Fit, Step
from .normalizer_context import NormalizerContext


class Normalizer(Step):
    """A step that makes the raw profiles of different plates comparable. ``profiles.method`` selects them.

    A screen fits the normalizer once on all reference wells, and again without each fold of the negative
    controls. Feature selection and sphering follow, and treat the output as deviations from the reference
    wells: these should be centered on 0, with a spread near 1.
    """

    kind = "normalizer"

    is_featurewise: ClassVar[bool] = False
    """Whether the screen may omit dropped features, and non-reference rows from a refit, to save time.

    Set it only if `fit` reads only the reference rows, the last axis of each fitted array indexes the
    features, and `transform` treats each feature independently and returns no infinity.
    """
    limits_outliers: ClassVar[bool] = False
    """Whether the screen limits the influence of extreme output values.

    Each well's most extreme 1% of features are then capped, and its tails are compressed. Feature selection
    sees values clipped at 5, and drops a feature only if it is also incomplete or correlated in the controls.
    """
    scales_plates: ClassVar[bool] = True
    """Whether the step centers and scales each plate. If no selected step does, ``pooled`` runs first."""
    needs_cell_counts: ClassVar[bool] = False
    """Whether a screen without cell counts is refused. A `ContextNormalizer` receives the counts."""

    @abstractmethod
    def fit(self, values: np.ndarray, plates: np.ndarray, reference: np.ndarray) -> Fit:
        """Estimate the parameters of the normalization.

        Parameters
        ----------
        values
            Raw profiles of shape (wells, features), read-only, with NaN for missing values. Rows outside
            `reference` can include wells with too few cells or no usable images.
        plates
            Each row's plate, as an index from 0 into the sorted plate names.
        reference
            Mask of the reference wells. Every plate has at least one.

        Returns
        -------
        Fit
            Numeric arrays for `transform`. Those of the fit on all reference wells are stored in
            ``fit.safetensors``, where the names ``directions`` and ``gains`` are reserved for the sphering.
        """

    @abstractmethod
    def transform(self, values: np.ndarray, plates: np.ndarray, fit: Fit) -> np.ndarray:
        """Return normalized profiles.

        A screen transforms its wells in blocks, so a row's result must not depend on the other rows.

        Parameters
        ----------
        values
            Raw profiles of shape (wells, features), with NaN for missing values.
        plates
            Each row's plate index, as in `fit`.
        fit
            The return value of `fit`.

        Returns
        -------
        numpy.ndarray
            A new array with the shape of `values`. Return NaN for a feature that cannot be scaled. A feature
            in which a reference well's value becomes NaN is dropped as constant.
        """


class ContextNormalizer(Normalizer):
    """A normalizer that also needs cell counts or batches, which it receives in a `NormalizerContext`.

    A screen calls `fit_with_context` and `transform_with_context` instead of `fit` and `transform`, under the
    same rules.
    """

    @abstractmethod
    def fit_with_context(self, values: np.ndarray, context: NormalizerContext, reference: np.ndarray) -> Fit:
        """Estimate the parameters of the normalization.

        Parameters
        ----------
        values, reference
            As in `Normalizer.fit`.
        context
            The covariates of `values`.

        Returns
        -------
        Fit
            Numeric arrays for `transform_with_context`.
        """

    @abstractmethod
    def transform_with_context(self, values: np.ndarray, context: NormalizerContext, fit: Fit) -> np.ndarray:
        """Return normalized profiles.

        Parameters
        ----------
        values
            As in `Normalizer.transform`.
        context
            The covariates of `values`.
        fit
            The return value of `fit_with_context`.

        Returns
        -------
        numpy.ndarray
            A new array with the shape of `values`.
        """

    @override
    def fit(self, values: np.ndarray, plates: np.ndarray, reference: np.ndarray) -> Fit:
        return self.fit_with_context(
            values, NormalizerContext.from_plates(plates, values.shape[1]), reference
        )

    @override
    def transform(self, values: np.ndarray, plates: np.ndarray, fit: Fit) -> np.ndarray:
        return self.transform_with_context(
            values, NormalizerContext.from_plates(plates, values.shape[1]), fit
        )
