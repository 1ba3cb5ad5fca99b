"""The first derivatives of the kernels, for torch. All are finite at repeated eigenvalues."""

from collections.abc import Callable
from typing import Any, override

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from platewise import Objects

from .arrays import apply_congruence, compute_inner_product
from .jobs import MatrixFunction, Operation
from .kernels import run_matrix_kernel, run_object_kernel, run_patch_kernel

MAX_SOLVER_ITERATIONS = 100
"""The Hessian's condition number grows only with the logarithm of the matrices' condition number."""


class MatrixKernel(torch.autograd.Function):
    """The differentiable form of `run_matrix_kernel`."""

    @staticmethod
    @override
    def forward(
        ctx: Any, operation: Operation, function: MatrixFunction, floor: float, *arrays: Tensor
    ) -> Any:
        result = run_matrix_kernel(operation, *arrays, function=function, floor=floor)
        ctx.operation, ctx.options = operation, {"function": function, "floor": floor}
        ctx.save_for_backward(*arrays, *(result if operation == "eigh" else [result]))
        return result

    @staticmethod
    @once_differentiable
    @override
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        a, *saved = ctx.saved_tensors
        if ctx.operation == "function":
            gradients = [run_matrix_kernel("function_gradient", a, *upstream, **ctx.options)]
        elif ctx.operation in _DECOMPOSITION_GRADIENTS:
            gradients = [_DECOMPOSITION_GRADIENTS[ctx.operation](*saved, *upstream)]
        else:
            b, distance = saved
            weight, distance = upstream[0][..., None, None], distance[..., None, None]
            compute_gradient = _DISTANCE_GRADIENTS[ctx.operation]
            gradients = [
                (weight * compute_gradient(_symmetrize_matrices(x), _symmetrize_matrices(y), distance))
                for x, y in ((a, b), (b, a))
            ]
            gradients = [gradients[0].sum_to_size(a.shape), gradients[1].sum_to_size(b.shape)]
        return None, None, None, *map(_symmetrize_matrices, gradients)


def _symmetrize_matrices(matrices: Tensor) -> Tensor:
    return (matrices + matrices.mT) / 2


def _backpropagate_eigh(
    values: Tensor, vectors: Tensor, value_gradient: Tensor, vector_gradient: Tensor
) -> Tensor:
    # The basis of a repeated eigenvalue's eigenspace is arbitrary, so its rotation gets no gradient.
    gaps = values[..., None, :] - values[..., :, None]
    tolerance = torch.finfo(values.dtype).eps * 4 * values.shape[-1] * values.abs().amax(-1)[..., None, None]
    rotation = torch.where(gaps.abs() > tolerance, vectors.mT @ vector_gradient / gaps, 0)
    gradient: Tensor = apply_congruence(vectors, rotation + torch.diag_embed(value_gradient))
    return gradient


def _backpropagate_cholesky(factor: Tensor, upstream: Tensor) -> Tensor:
    lower = (factor.mT @ upstream).tril()
    lower.diagonal(dim1=-2, dim2=-1).div_(2)
    left_solution = torch.linalg.solve_triangular(factor.mT, lower, upper=True)
    gradient: Tensor = torch.linalg.solve_triangular(factor, left_solution, upper=False, left=False)
    return gradient


def _compute_stein_gradient(x: Tensor, other: Tensor, divergence: Tensor) -> Tensor:
    gradient: Tensor = torch.linalg.inv_ex(x + other).inverse - torch.linalg.inv_ex(x).inverse / 2
    return gradient + 0 * divergence  # the second term propagates NaN


def _compute_affine_gradient(x: Tensor, other: Tensor, distance: Tensor) -> Tensor:
    whitener = run_matrix_kernel("function", x, function="inverse_sqrt")
    logarithm = run_matrix_kernel("function", apply_congruence(whitener, other), function="log")
    return torch.where(distance == 0, 0, -apply_congruence(whitener, logarithm) / distance)


_DECOMPOSITION_GRADIENTS: dict[str, Callable[..., Tensor]] = {
    "eigh": _backpropagate_eigh,
    "cholesky": _backpropagate_cholesky,
}
_DISTANCE_GRADIENTS = {"stein": _compute_stein_gradient, "affine_distance": _compute_affine_gradient}


class ImplicitMean(torch.autograd.Function):
    """The displacement of the affine-invariant mean, as a function of the mean logarithm at that mean.

    The value is zero. The derivative is the inverse Hessian, applied by conjugate gradients, so autograd does
    not need to record the iterations that computed the mean.
    """

    @staticmethod
    @override
    def forward(ctx: Any, mean_logarithm: Tensor, whitened: Tensor) -> Tensor:
        ctx.save_for_backward(whitened)
        return torch.zeros_like(mean_logarithm)

    @staticmethod
    @once_differentiable
    @override
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (whitened,) = ctx.saved_tensors
        limits = torch.finfo(upstream.dtype)
        solution, residual, direction = torch.zeros_like(upstream), upstream, upstream
        squared_norm = compute_inner_product(residual, residual)
        tolerance = squared_norm * limits.eps**2
        for _ in range(MAX_SOLVER_ITERATIONS):
            if not (squared_norm > tolerance).any():
                break
            terms = run_matrix_kernel("function_gradient", whitened, direction @ whitened, function="log")
            hessian_product = terms.mean(-3, keepdim=True)
            step_size = squared_norm / (compute_inner_product(direction, hessian_product) + limits.tiny)
            solution, residual = solution + step_size * direction, residual - step_size * hessian_product
            squared_norm, previous_square = compute_inner_product(residual, residual), squared_norm
            direction = residual + squared_norm / (previous_square + limits.tiny) * direction
        return solution, None


class PatchCovariances(torch.autograd.Function):
    """The differentiable form of `run_patch_kernel`."""

    @staticmethod
    @override
    def forward(ctx: Any, images: Tensor, size: int, step: int) -> Tensor:
        ctx.save_for_backward(images)
        ctx.size, ctx.step = size, step
        covariances: Tensor = run_patch_kernel(images, size, step)
        return covariances

    @staticmethod
    @once_differentiable
    @override
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (images,), size, step = ctx.saved_tensors, ctx.size, ctx.step
        windows = images.unfold(-2, size, step).unfold(-2, size, step).movedim(-5, -3)
        pixels = windows.flatten(-2)
        weights = ((upstream + upstream.mT) / (size * size - 1)).to(images.dtype)
        centered = pixels - pixels.mean(-1, keepdim=True)
        window_gradients = (weights @ centered).view(windows.shape).movedim(-3, -5)
        gradient = torch.zeros_like(images)
        destination = gradient.unfold(-2, size, step).unfold(-2, size, step)
        # Corresponding step x step blocks of different windows never overlap, so they can be added in place.
        for top in range(0, size, step):
            for left in range(0, size, step):
                block = (..., slice(top, top + step), slice(left, left + step))
                destination[block].add_(window_gradients[block])
        return gradient, None, None


class ObjectCovariances(torch.autograd.Function):
    """The differentiable form of `run_object_kernel`, for ``derivatives=False``."""

    @staticmethod
    @override
    def forward(ctx: Any, objects: Objects, *channels: Tensor) -> Tensor:
        ctx.save_for_backward(*channels)
        ctx.objects = objects
        covariances: Tensor = run_object_kernel(channels, objects)
        return covariances

    @staticmethod
    @once_differentiable
    @override
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        images = torch.stack(ctx.saved_tensors)
        pixels = torch.tensor(ctx.objects.pixels, device=images.device)
        areas = torch.tensor(ctx.objects.area, device=images.device)
        object_indices = torch.repeat_interleave(areas)
        values = images.flatten(1)[:, pixels].T.double()
        sums = values.new_zeros(len(areas), len(images)).index_add_(0, object_indices, values)
        centered = values - (sums / areas[:, None])[object_indices]
        weights = (upstream + upstream.mT) / (areas - 1).clamp(min=1)[:, None, None]
        gradient = torch.zeros_like(images)
        for index, plane in enumerate(gradient):
            plane.view(-1)[pixels] = (weights[object_indices, index] * centered).sum(-1).to(images.dtype)
        return None, *gradient
