"""Decompositions and functions of symmetric matrices."""

import math

from platewise import SettingError

from .arrays import Array, is_gradient_required
from .jobs import MatrixFunction, Operation
from .kernels import run_matrix_kernel


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Compute the eigendecomposition of symmetric matrices.

    The gradient omits rotations within the eigenspace of a repeated eigenvalue, so it stays finite.

    Parameters
    ----------
    matrices
        Symmetric matrices of shape ``(..., n, n)``.

    Returns
    -------
    eigenvalues : Array
        Shape ``(..., n)``, in ascending order. NaN for a matrix that is not finite.
    eigenvectors : Array
        Shape ``(..., n, n)``, with the unit eigenvectors as columns.

    Raises
    ------
    InputError
        If `matrices` has an unsupported shape, dtype or device.
    """
    eigenvalues, eigenvectors = run_operation("eigh", matrices)
    return eigenvalues, eigenvectors


def cholesky(matrices: Array) -> Array:
    """Compute the Cholesky factor of positive definite matrices.

    Parameters
    ----------
    matrices
        Positive definite matrices of shape ``(..., n, n)``.

    Returns
    -------
    Array
        The lower triangular factors, of shape ``(..., n, n)``. NaN for a matrix that is not positive
        definite.

    Raises
    ------
    InputError
        If `matrices` has an unsupported shape, dtype or device.
    """
    return run_operation("cholesky", matrices)


def nearest_spd(matrices: Array, *, floor: float = 1e-10) -> Array:
    """Compute the nearest symmetric matrices, in the Frobenius norm, with no eigenvalue below `floor`.

    Parameters
    ----------
    matrices
        Symmetric matrices of shape ``(..., n, n)``.
    floor
        The minimum eigenvalue. The effective floor is at least 64 machine epsilons times the largest absolute
        eigenvalue, so that `logm` always accepts the result.

    Returns
    -------
    Array
        Positive definite matrices of shape ``(..., n, n)``. NaN for a matrix that is not finite.

    Raises
    ------
    InputError
        If `matrices` has an unsupported shape, dtype or device.
    SettingError
        If `floor` is not positive and finite.
    """
    return run_operation("function", matrices, floor=_validate_floor(floor))


def logm(matrices: Array, *, floor: float | None = None) -> Array:
    """Compute the matrix logarithm of positive definite matrices.

    Parameters
    ----------
    matrices
        Positive definite matrices of shape ``(..., n, n)``.
    floor
        If not None, eigenvalues below this value are raised to it first.

    Returns
    -------
    Array
        Symmetric matrices of shape ``(..., n, n)``. Without `floor`, NaN for a matrix that is not positive
        definite or is singular to within rounding.

    Raises
    ------
    InputError
        If `matrices` has an unsupported shape, dtype or device.
    SettingError
        If `floor` is not positive and finite.
    """
    floor = 0.0 if floor is None else _validate_floor(floor)
    return run_operation("function", matrices, function="log", floor=floor)


def expm(matrices: Array) -> Array:
    """Compute the matrix exponential of symmetric matrices.

    Parameters
    ----------
    matrices
        Symmetric matrices of shape ``(..., n, n)``.

    Returns
    -------
    Array
        Positive definite matrices of shape ``(..., n, n)``. NaN for a matrix whose exponential overflows.

    Raises
    ------
    InputError
        If `matrices` has an unsupported shape, dtype or device.
    """
    return run_operation("function", matrices, function="exp")


def sqrtm(matrices: Array) -> Array:
    """Compute the symmetric square root of positive semidefinite matrices.

    Parameters
    ----------
    matrices
        Positive semidefinite matrices of shape ``(..., n, n)``.

    Returns
    -------
    Array
        Shape ``(..., n, n)``. NaN for a matrix with an eigenvalue that is negative by more than rounding
        error.

    Raises
    ------
    InputError
        If `matrices` has an unsupported shape, dtype or device.
    """
    return run_operation("function", matrices, function="sqrt")


def invsqrtm(matrices: Array) -> Array:
    """Compute the inverse of the symmetric square root of positive definite matrices.

    Parameters
    ----------
    matrices
        Positive definite matrices of shape ``(..., n, n)``.

    Returns
    -------
    Array
        Shape ``(..., n, n)``. NaN for a matrix that is not positive definite or is singular to within
        rounding.

    Raises
    ------
    InputError
        If `matrices` has an unsupported shape, dtype or device.
    """
    return run_operation("function", matrices, function="inverse_sqrt")


def run_operation(
    operation: Operation, *arrays: Array, function: MatrixFunction = "identity", floor: float = 0.0
) -> Array:
    """Run a matrix kernel, through autograd if any of `arrays` requires a gradient."""
    if not is_gradient_required(*arrays):
        return run_matrix_kernel(operation, *arrays, function=function, floor=floor)
    from .gradients import MatrixKernel

    return MatrixKernel.apply(operation, function, floor, *arrays)


def _validate_floor(floor: float) -> float:
    if not 0 < floor < math.inf:
        raise SettingError(f"floor={floor} is invalid. Pass a positive, finite number, such as 1e-10.")
    return float(floor)
