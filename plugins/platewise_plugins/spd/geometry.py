"""Distances, means and tangent vectors on the manifold of positive definite matrices."""

import logging
import math
from contextlib import nullcontext

import numpy as np

from platewise import InputError

from .arrays import (
    Array,
    apply_congruence,
    compute_inner_product,
    get_namespace,
    is_gradient_required,
    validate_float_array,
)
from .kernels import validate_matrices
from .matrices import expm, invsqrtm, logm, run_operation, sqrtm

log = logging.getLogger(__name__)

MAX_MEAN_ITERATIONS = 200
MAX_STALLED_ITERATIONS = 8
"""Ill-conditioned matrices stop improving above the rounding error."""


def stein_divergence(a: Array, b: Array) -> Array:
    """Compute the Stein divergence, ``log det((a + b) / 2) - log det(a b) / 2``.

    Its square root is a metric.

    Parameters
    ----------
    a
        Positive definite matrices of shape ``(..., n, n)``.
    b
        Positive definite matrices with the same n, dtype and device. The batch axes broadcast against those
        of `a`.

    Returns
    -------
    Array
        One value per pair, with the broadcast batch shape. NaN if either matrix is not positive definite.

    Raises
    ------
    InputError
        If `a` or `b` has an unsupported shape, dtype or device, or if the two do not match.
    """
    return run_operation("stein", a, b)


def affine_invariant_distance(a: Array, b: Array) -> Array:
    """Compute the affine-invariant Riemannian distance.

    It is the Euclidean norm of the logarithms of the eigenvalues of ``inverse(a) b``.

    Parameters
    ----------
    a
        Positive definite matrices of shape ``(..., n, n)``.
    b
        Positive definite matrices with the same n, dtype and device. The batch axes broadcast against those
        of `a`.

    Returns
    -------
    Array
        One value per pair, with the broadcast batch shape. NaN if either matrix is not positive definite.

    Raises
    ------
    InputError
        If `a` or `b` has an unsupported shape, dtype or device, or if the two do not match.
    """
    return run_operation("affine_distance", a, b)


def log_euclidean_distance(a: Array, b: Array) -> Array:
    """Compute the log-Euclidean distance, the Frobenius norm of ``logm(a) - logm(b)``.

    Parameters
    ----------
    a
        Positive definite matrices of shape ``(..., n, n)``.
    b
        Positive definite matrices with the same n, dtype and device. The batch axes broadcast against those
        of `a`.

    Returns
    -------
    Array
        One value per pair, with the broadcast batch shape. NaN if either matrix is not positive definite.

    Raises
    ------
    InputError
        If `a` or `b` has an unsupported shape, dtype or device, or if the two do not match.
    """
    a, b = validate_matrices(a, b)
    return get_namespace(a).linalg.matrix_norm(logm(a) - logm(b))


def to_vectors(symmetric: Array) -> Array:
    """Convert symmetric matrices to vectors whose Euclidean norm equals the Frobenius norm.

    Parameters
    ----------
    symmetric
        Shape ``(..., n, n)``. Only the upper triangle is read.

    Returns
    -------
    Array
        Shape ``(..., n (n + 1) / 2)``: the upper triangle in row-major order, with the off-diagonal entries
        multiplied by the square root of 2.

    Raises
    ------
    InputError
        If `symmetric` has an unsupported shape, dtype or device.
    """
    (symmetric,) = validate_matrices(symmetric)
    *batch_shape, _, n = symmetric.shape
    rows, columns = np.triu_indices(n)
    flattened = symmetric.reshape(*batch_shape, n * n)
    return _gather_weighted_entries(flattened, rows * n + columns, np.where(rows == columns, 1, math.sqrt(2)))


def from_vectors(vectors: Array) -> Array:
    """Convert vectors to symmetric matrices. This is the inverse of `to_vectors`.

    Parameters
    ----------
    vectors
        Shape ``(..., n (n + 1) / 2)``, in float32 or float64.

    Returns
    -------
    Array
        Symmetric matrices of shape ``(..., n, n)``.

    Raises
    ------
    InputError
        If `vectors` has an unsupported dtype or device, or if its last axis does not have ``n (n + 1) / 2``
        entries for any positive n.
    """
    vectors = validate_float_array(vectors, "vectors")
    length = vectors.shape[-1] if vectors.ndim else 0
    n = math.isqrt(2 * length)
    if n == 0 or n * (n + 1) != 2 * length:
        raise InputError(
            f"The last axis of vectors has {length} entries. Pass n (n + 1) / 2 entries for an n x n matrix."
        )
    indices = np.zeros((n, n), np.intp)
    indices[np.triu_indices(n)] = np.arange(length)
    weights = np.where(np.eye(n), 1, math.sqrt(0.5))
    return _gather_weighted_entries(vectors, np.maximum(indices, indices.T), weights)


def tangent_vectors(matrices: Array, *, reference: Array | None = None) -> Array:
    """Compute the coordinates of positive definite matrices in the tangent space at `reference`.

    The norm of a vector is the affine-invariant distance from `reference`. At the identity, the result is the
    log-Euclidean vector.

    Parameters
    ----------
    matrices
        Positive definite matrices of shape ``(..., n, n)``.
    reference
        Positive definite matrices of shape ``(..., n, n)`` that broadcast against the batch. If None, the
        identity.

    Returns
    -------
    Array
        Shape ``(..., n (n + 1) / 2)``, ordered as in `to_vectors`. NaN if a matrix or its reference is not
        positive definite.

    Raises
    ------
    InputError
        If `matrices` or `reference` has an unsupported shape, dtype or device, or if the two do not match.
    """
    if reference is not None:
        matrices, reference = validate_matrices(matrices, reference)
        matrices = apply_congruence(invsqrtm(reference), matrices)
    return to_vectors(logm(matrices))


def from_tangent_vectors(vectors: Array, *, reference: Array | None = None) -> Array:
    """Convert tangent vectors to positive definite matrices. This is the inverse of `tangent_vectors`.

    Parameters
    ----------
    vectors
        Shape ``(..., n (n + 1) / 2)``, in float32 or float64.
    reference
        Positive definite matrices of shape ``(..., n, n)`` that broadcast against the batch. If None, the
        identity.

    Returns
    -------
    Array
        Shape ``(..., n, n)``. NaN for a vector that is not finite.

    Raises
    ------
    InputError
        If `vectors` or `reference` has an unsupported shape, dtype or device, or if the two do not match.
    """
    matrices = expm(from_vectors(vectors))
    if reference is None:
        return matrices
    matrices, reference = validate_matrices(matrices, reference)
    return apply_congruence(sqrtm(reference), matrices)


def log_euclidean_mean(matrices: Array) -> Array:
    """Compute the log-Euclidean mean, the exponential of the mean logarithm.

    Parameters
    ----------
    matrices
        Positive definite matrices of shape ``(..., count, n, n)``. The mean is taken over `count`.

    Returns
    -------
    Array
        Shape ``(..., n, n)``. NaN for a set that contains a matrix that is not positive definite.

    Raises
    ------
    InputError
        If `matrices` has an unsupported shape, dtype or device, or if `count` is 0.
    """
    return expm(_average_matrices(logm(_validate_matrix_sets(matrices))))[..., 0, :, :]


def affine_invariant_mean(matrices: Array) -> Array:
    """Compute the matrix that minimizes the sum of squared affine-invariant distances to `matrices`.

    The solver is iterative. It logs a warning and returns its last estimate if it has not converged after 200
    iterations.

    Parameters
    ----------
    matrices
        Positive definite matrices of shape ``(..., count, n, n)``. The mean is taken over `count`.

    Returns
    -------
    Array
        Shape ``(..., n, n)``. NaN for a set that contains a matrix that is not positive definite.

    Raises
    ------
    InputError
        If `matrices` has an unsupported shape, dtype or device, or if `count` is 0.
    """
    matrices = _validate_matrix_sets(matrices)
    xp = get_namespace(matrices)
    with nullcontext() if xp is np else xp.no_grad():
        factor, whitener = _solve_mean_factor(matrices)
    if not is_gradient_required(matrices):
        return (factor @ factor.mT)[..., 0, :, :]
    from .gradients import ImplicitMean

    whitened = apply_congruence(whitener, matrices)
    displacement = ImplicitMean.apply(_average_matrices(logm(whitened)), whitened.detach())
    return apply_congruence(factor, expm(displacement))[..., 0, :, :]


def _solve_mean_factor(matrices: Array) -> tuple[Array, Array]:
    """Return F and its inverse, where F F' is the mean, by gradient descent with Barzilai-Borwein steps."""
    xp = get_namespace(matrices)
    tolerance = xp.finfo(matrices.dtype).eps * matrices.shape[-1]
    half_step = _average_matrices(logm(matrices)) / 2
    factor, whitener = expm(half_step), expm(-half_step)
    previous, step_size, min_residual, stall_count = None, 1.0, math.inf, 0
    for _ in range(MAX_MEAN_ITERATIONS):
        direction = _average_matrices(logm(apply_congruence(whitener, matrices)))
        squared_norm = compute_inner_product(direction, direction)
        residual = math.sqrt(xp.nan_to_num(squared_norm).sum())
        stall_count = 0 if residual < min_residual else stall_count + 1
        min_residual = min(min_residual, residual)
        if residual <= tolerance or stall_count == MAX_STALLED_ITERATIONS:
            break
        if previous is None:
            step_size = 1 / (1 + squared_norm**0.5)
        else:
            # Updating the factor parallel-transports the tangent space, so the two gradients are comparable.
            previous_square = compute_inner_product(previous, previous) + xp.finfo(matrices.dtype).tiny
            decrease = previous_square - compute_inner_product(previous, direction)
            # The Hessian's eigenvalues are at least 1, so the step size never needs to exceed 1.
            step_size = 1 / (decrease / (step_size * previous_square)).clip(1, 100)
        half_step, previous = step_size * direction / 2, direction
        factor, whitener = factor @ expm(half_step), expm(-half_step) @ whitener
    else:
        log.warning(
            "The affine-invariant mean did not converge in %d iterations. The gradient norm is %.1g.",
            MAX_MEAN_ITERATIONS,
            residual,
        )
    return factor + 0 * squared_norm, whitener  # the second term propagates NaN


def _average_matrices(matrices: Array) -> Array:
    # NumPy sums an outer axis sequentially, which loses too much precision in float32 for large sets.
    xp = get_namespace(matrices)
    mean = matrices.mean(-3, dtype=xp.float64)[..., None, :, :]
    return mean.astype(matrices.dtype) if xp is np else mean.to(matrices.dtype)


def _validate_matrix_sets(matrices: Array) -> Array:
    (matrices,) = validate_matrices(matrices)
    if matrices.ndim < 3 or matrices.shape[-3] == 0:
        raise InputError(
            f"matrices has shape {tuple(matrices.shape)}. A mean requires shape (..., count, n, n) with a "
            "count of at least 1."
        )
    return matrices


def _gather_weighted_entries(vectors: Array, indices: np.ndarray, weights: np.ndarray) -> Array:
    xp = get_namespace(vectors)
    # NumPy's advanced indexing would traverse the batch once per index.
    entries = vectors.take(indices, axis=-1) if xp is np else vectors[..., indices]
    entries *= xp.asarray(weights, dtype=vectors.dtype, device=vectors.device)
    return entries
