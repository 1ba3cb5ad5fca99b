"""Computation of the 35 features. As in the paper, each object is measured alone on a zero background."""

from functools import lru_cache

import numpy as np
import scipy.fft

from platewise import Objects

from .._shared.filters import smooth_image
from .._shared.geometry.moments import compute_geometric_moments
from .._shared.morphometry.components import select_largest_components
from .._shared.morphometry.raster import compute_perimeters
from .kernels import (
    compute_local_entropy,
    compute_local_std,
    compute_object_statistics,
    update_ridge_response,
)

PADDING = 8
"""The zero padding around an object, in pixels. It exceeds the radius of the local filters."""
RIDGE_SIGMAS = np.array([4, 6, 8, 10, 12, 14]) / 6
ANGLE_COUNT = 3600


def compute_bulk_features(objects: Objects, pixel_size: float) -> np.ndarray:
    """Return each object's area, volume, circularity, deformation, eccentricity, aspect ratio and angle."""
    if not len(objects):
        return np.empty((0, 7))
    height, width = (objects.boxes[:, 2:] - objects.boxes[:, :2]).T.astype(float)
    components = select_largest_components(objects)
    circularity = 4 * np.pi * components.area / (compute_perimeters(components) + np.pi) ** 2
    central = compute_geometric_moments(components, 2, origins=components.centroids - components.boxes[:, :2])
    var_y, var_x, covariance = central[:, [2, 0, 1], [0, 2, 1]].T / components.area
    # Without rounding, floating-point error would give a symmetric object either -90 or 90 degrees.
    sine_term, cosine_term = np.round([2 * covariance, var_y - var_x], 9) + 0.0
    eigenvalue_gap = np.hypot(sine_term, cosine_term)
    # MATLAB treats a pixel as a unit square, which adds 1/12 to each variance.
    eccentricity = np.sqrt(2 * eigenvalue_gap / (var_y + var_x + 1 / 6 + eigenvalue_gap))
    return np.column_stack(
        [
            objects.area * pixel_size**2,
            np.pi / 6 * height**2 * width * pixel_size**3,
            circularity,
            1 - circularity,
            eccentricity,
            height / width,
            np.degrees(np.arctan2(sine_term, cosine_term)) / 2,
        ]
    )


@np.errstate(divide="ignore", invalid="ignore")
def compute_texture_features(objects: Objects, values: np.ndarray, pixel_size: float) -> np.ndarray:
    """Return the 28 global and local features of each object. The pixel `values` are clipped to [0, 1]."""
    if not len(objects):
        return np.empty((0, 28))
    values, starts = values.clip(0, 1).astype(np.float32), objects.offsets[:-1]
    coordinates = np.array(np.divmod(objects.pixels, objects.shape[1]))
    (std_map, entropy_map, ridge_map), spectrum = _filter_objects(objects, coordinates, values)
    dy, dx = coordinates - np.repeat(objects.centroids.T, objects.area, 1)
    radii = np.hypot(dy, dx)
    on_border = ((coordinates == 0) | (coordinates + 1 == np.array(objects.shape)[:, None])).any(axis=0)
    is_edge = objects.on_edge | on_border
    edge_radii = np.add.reduceat(radii * is_edge, starts) / np.add.reduceat(is_edge, starts, dtype=float)
    relative_radii = radii / np.repeat(edge_radii, objects.area)
    unit_factors = np.array([1, 1, 1, 1, pixel_size, pixel_size**-2])

    def summarize_map(pixel_map: np.ndarray, *, correct_bias: bool = True) -> np.ndarray:
        result: np.ndarray = compute_object_statistics(
            pixel_map, dy, dx, relative_radii, objects.offsets, correct_bias
        )
        result *= unit_factors
        return result

    intensity, std = summarize_map(values), summarize_map(std_map)
    entropy, ridges = summarize_map(entropy_map, correct_bias=False), summarize_map(ridge_map)
    std[:, 1] **= 0.5
    maximum, minimum = np.maximum.reduceat(values, starts), np.minimum.reduceat(values, starts)
    fiber_fractions = [
        np.add.reduceat(ridge_map > threshold, starts, dtype=float) / objects.area
        for threshold in (0.75, 0.5)
    ]
    total, *radial = (
        np.add.reduceat(values * (relative_radii * pixel_size) ** power, starts) for power in range(4)
    )
    radial_divisor, angular_divisor = (
        np.where(sums > 1, sums - 1, np.nan) for sums in (total, spectrum[:, 0])
    )
    return np.column_stack(
        [
            *(maximum, intensity[:, 1:4], maximum - minimum, minimum, intensity[:, 4]),
            *(std, entropy, ridges[:, 4:], *fiber_fractions),
            *(radial[0] / total, radial[1] / radial_divisor, radial[2] / radial[1]),
            *(spectrum[:, 1] / angular_divisor, spectrum[:, 2] / spectrum[:, 1]),
        ]
    )


def _filter_objects(
    objects: Objects, coordinates: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the three local filter responses of each pixel, and each object's angular spectrum moments."""
    maps, spectrum = np.zeros((3, len(values)), np.float32), np.empty((len(objects), 3))
    rows, columns = coordinates
    for i, (top, left, bottom, right) in enumerate(objects.boxes.tolist()):
        pixels = slice(objects.offsets[i], objects.offsets[i + 1])
        patch = np.zeros((bottom - top + 2 * PADDING, right - left + 2 * PADDING), np.float32)
        ys, xs = rows[pixels] + (PADDING - top), columns[pixels] + (PADDING - left)
        patch[ys, xs] = values[pixels]
        compute_local_std(patch, ys, xs, maps[0, pixels])
        compute_local_entropy(patch, ys, xs, maps[1, pixels])
        for sigma in RIDGE_SIGMAS:
            update_ridge_response(smooth_image(patch, sigma), sigma, ys, xs, maps[2, pixels])
        side = 1 << (max(patch.shape) - 1).bit_length()
        spectrum[i] = _build_angle_weights(side) @ np.abs(scipy.fft.rfft2(patch, (side, side))).ravel()
    return maps, spectrum


@lru_cache(maxsize=8)
def _build_angle_weights(side: int) -> np.ndarray:
    """Return the matrix from real FFT magnitudes S to the sums of S, S t^2 and S t^4 on rays at angles t."""
    angles, radii = np.linspace(-np.pi, np.pi, ANGLE_COUNT, endpoint=False), np.arange(side // 2)
    dy, dx = (np.rint(np.outer(function(angles), radii)).astype(int) for function in (np.sin, np.cos))
    indices = (np.where(dx < 0, -dy, dy) % side * (side // 2 + 1) + np.abs(dx)).ravel()
    powers = [np.repeat(angles**power, len(radii)) for power in (0, 2, 4)]
    return np.array([np.bincount(indices, weights, side * (side // 2 + 1)) for weights in powers])
