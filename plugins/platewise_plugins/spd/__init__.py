"""Covariances and the geometry of symmetric positive definite (SPD) matrices, in C++ and CUDA.

Matrices are NumPy arrays or torch tensors of shape ``(..., n, n)`` in float32 or float64, with n from 1 to
`MAX_SIZE`. A result has the array type, dtype and device of its input. The matrix functions read only the
symmetric part of their input. A matrix that is not finite, or is outside a function's domain, gives NaN in
every entry of its result and does not affect the rest of the batch.

The compiled modules are loaded on first use. This package imports torch only to record a gradient.
"""

from collections.abc import Sequence

import platewise

from .backends import gpu_count, running_on, targets
from .covariances import object_covariances, patch_covariances
from .featurizer import Covariance, select_verified_target
from .geometry import (
    affine_invariant_distance,
    affine_invariant_mean,
    from_tangent_vectors,
    from_vectors,
    log_euclidean_distance,
    log_euclidean_mean,
    stein_divergence,
    tangent_vectors,
    to_vectors,
)
from .kernels import MAX_SIZE
from .matrices import cholesky, eigh, expm, invsqrtm, logm, nearest_spd, sqrtm

__all__ = [
    "MAX_SIZE",
    "Covariance",
    "affine_invariant_distance",
    "affine_invariant_mean",
    "cholesky",
    "eigh",
    "expm",
    "from_tangent_vectors",
    "from_vectors",
    "gpu_count",
    "invsqrtm",
    "log_euclidean_distance",
    "log_euclidean_mean",
    "logm",
    "nearest_spd",
    "object_covariances",
    "patch_covariances",
    "running_on",
    "select_verified_target",
    "sqrtm",
    "stein_divergence",
    "tangent_vectors",
    "targets",
    "to_vectors",
]


@platewise.hookimpl
def platewise_featurizers() -> Sequence[type[platewise.Featurizer]]:
    return [Covariance]
