"""The built-in normalizers, which scale each plate, and correct for skew, cell counts and batches."""

import platewise
from platewise.profiles import Normalizer

from .cell_count import CellCountRegression
from .covariance_alignment import CovarianceAlignment
from .inverse_normal import InverseNormal
from .scaling import MadRobustize, Pooled, Robustize, Standardize


@platewise.hookimpl
def platewise_normalizers() -> list[type[Normalizer]]:
    return [
        Pooled,
        Standardize,
        Robustize,
        MadRobustize,
        InverseNormal,
        CellCountRegression,
        CovarianceAlignment,
    ]
