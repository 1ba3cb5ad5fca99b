"""Geometric moments of objects, and the Zernike moments that are derived from them."""

from functools import cache
from math import comb

import numpy as np

from platewise import Objects, kernel

from .zernike import list_zernike_orders


def compute_geometric_moments(
    objects: Objects, degree: int, *, origins: np.ndarray | None = None
) -> np.ndarray:
    """Return (objects, p, q): the sum of row^p column^q over each object's pixels, up to `degree`.

    Coordinates are relative to the top left of the bounding box, or to `origins`, which are relative to it.
    """
    transforms = np.ones((len(objects), 3))
    transforms[:, :2] = 0 if origins is None else origins
    return _compute_power_sums(objects, degree, transforms, np.full(len(objects), np.inf), None)


def compute_zernike_moments(
    objects: Objects, circles: np.ndarray, degree: int, *, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return complex (objects, orders): each Zernike polynomial on `circles`, summed over the pixels.

    CellProfiler drops a pixel that is exactly on the circle if rounding puts it outside. If the center is a
    multiple of 0.5, that rounding depends only on the object and is reproduced here. Otherwise it depends on
    the object's position in the image, and all such pixels are included. A radius of 0 gives NaN.
    """
    is_exact = (circles[:, :2] % 0.5 == 0).all(axis=1)
    sums = _compute_power_sums(objects, degree, circles, np.where(is_exact, 1, np.inf), weights)
    sums[circles[:, 2] == 0] = np.nan
    # With BLAS in place of einsum, rounding would depend on the number of objects.
    components = np.einsum(
        "op,zp->oz", sums.reshape(len(objects), (degree + 1) ** 2), _compute_zernike_coefficients(degree)
    )
    return np.ascontiguousarray(components).view(np.complex128)


@cache
def _compute_zernike_coefficients(degree: int) -> np.ndarray:
    """Expand the real and imaginary part of each R_nm(r) ((y + ix) / r)^m in the monomials y^p x^q."""
    orders = list_zernike_orders(degree)
    terms = np.zeros((len(orders), 2, degree + 1, degree + 1))
    for z, (n, m) in enumerate(orders):
        for k in range((n - m) // 2 + 1):
            power = (n - m) // 2 - k  # of r^2
            radial = (-1) ** k * comb(n - k, k) * comb(n - 2 * k, power)
            for j in range(power + 1):
                for x_power in range(m + 1):
                    q = 2 * j + x_power
                    term = radial * comb(power, j) * comb(m, x_power) * (-1) ** (x_power // 2)
                    terms[z, x_power % 2, n - 2 * k - q, q] += term
    return terms.reshape(2 * len(orders), -1)


def _compute_power_sums(
    objects: Objects, degree: int, transforms: np.ndarray, limits: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    sums = np.zeros((len(objects), degree + 1, degree + 1))
    _sum_powers(
        objects.runs,
        objects.run_offsets,
        objects.run_pixels,
        objects.boxes,
        transforms,
        limits,
        np.empty(0, np.float32) if weights is None else weights,
        np.zeros((objects.shape[1] + 1, degree + 1)),
        np.empty(degree + 1),
        sums,
    )
    return sums


@kernel
def _sum_powers(
    runs: np.ndarray,
    run_offsets: np.ndarray,
    run_pixels: np.ndarray,
    boxes: np.ndarray,
    transforms: np.ndarray,
    limits: np.ndarray,
    weights: np.ndarray,
    powers: np.ndarray,
    run_sums: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sum y^p x^q, with each object's origin and scale from `transforms`.

    The first or last pixel of a run is skipped if its y^2 + x^2 exceeds the object's entry in `limits`.
    Without weights, `powers` holds prefix sums of x^q along the bounding box, so a run costs one subtraction.
    """
    term_count, is_weighted = len(run_sums), len(weights) > 0
    for i in range(len(boxes)):
        top, left = boxes[i, 0], boxes[i, 1]
        origin_y, origin_x, scale = transforms[i, 0], transforms[i, 1], transforms[i, 2]
        for column in range(boxes[i, 3] - left):
            x, power = (column - origin_x) / scale, 1.0
            for q in range(term_count):
                powers[column + 1, q] = power if is_weighted else powers[column, q] + power
                power *= x
        for run in range(run_offsets[i], run_offsets[i + 1]):
            y, start, stop = (runs[run, 0] - top - origin_y) / scale, runs[run, 1] - left, runs[run, 2] - left
            first_pixel = run_pixels[run] - start
            if ((start - origin_x) / scale) ** 2 + y * y > limits[i]:
                start += 1
            if start < stop and ((stop - 1 - origin_x) / scale) ** 2 + y * y > limits[i]:
                stop -= 1
            for q in range(term_count):
                run_sums[q] = 0.0 if is_weighted else powers[stop, q] - powers[start, q]
            for column in range(start, stop if is_weighted else start):
                weight = weights[first_pixel + column]
                for q in range(term_count):
                    run_sums[q] += weight * powers[column + 1, q]
            power = 1.0
            for p in range(term_count):
                for q in range(term_count):
                    sums[i, p, q] += power * run_sums[q]
                power *= y
