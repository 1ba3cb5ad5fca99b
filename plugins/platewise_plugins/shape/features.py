"""The shape features of a compartment, computed from its moments, convex hulls and outlines."""

import numpy as np

from platewise import Objects

from .._shared.geometry.hull import compute_convex_hulls, compute_enclosing_circles
from .._shared.geometry.moments import compute_geometric_moments, compute_zernike_moments
from .definitions import BASIC_FEATURES, ZERNIKE_DEGREE
from .kernels import (
    compute_convex_areas,
    compute_euler_numbers,
    compute_feret_diameters,
    compute_perimeters,
    compute_radii,
)


@np.errstate(divide="ignore", invalid="ignore")
def measure_shape(objects: Objects, *, zernike: bool, advanced: bool) -> np.ndarray:
    """Return (objects, columns): the id, the basic features, and optionally the Zernike and advanced."""
    area = objects.area
    top, left, bottom, right = objects.boxes.T.astype(np.int64)
    box_area = (bottom - top) * (right - left)
    hulls = compute_convex_hulls(objects)
    convex_area = compute_convex_areas(hulls)
    perimeter = compute_perimeters(objects)
    spatial = compute_geometric_moments(objects, 3 if advanced else 2)
    var_y, var_x, covariance = _compute_covariance(spatial)
    mean_variance, half_difference = (var_y + var_x) / 2, np.hypot((var_y - var_x) / 2, covariance)
    major, minor = mean_variance + half_difference, np.maximum(mean_variance - half_difference, 0)

    basic = {
        "Area": area,
        "BoundingBoxArea": box_area,
        "BoundingBoxMaximum_X": right,
        "BoundingBoxMaximum_Y": bottom,
        "BoundingBoxMinimum_X": left,
        "BoundingBoxMinimum_Y": top,
        "Center_X": objects.centroids[:, 1],
        "Center_Y": objects.centroids[:, 0],
        "Compactness": perimeter**2 / (4 * np.pi * area),
        "ConvexArea": convex_area,
        "Eccentricity": np.where(major > 0, np.sqrt(1 - minor / major), 0),
        "EquivalentDiameter": np.sqrt(4 * area / np.pi),
        "EulerNumber": compute_euler_numbers(objects),
        "Extent": area / box_area,
        "FormFactor": np.where(perimeter > 0, 4 * np.pi * area / perimeter**2, np.nan),
        "MajorAxisLength": 4 * np.sqrt(major),
        "MinorAxisLength": 4 * np.sqrt(minor),
        "Orientation": _compute_orientation(objects, var_y, var_x, covariance),
        "Perimeter": perimeter,
        "Solidity": area / convex_area,
    }
    basic["MinFeretDiameter"], basic["MaxFeretDiameter"] = compute_feret_diameters(hulls)
    basic["MaximumRadius"], basic["MeanRadius"], basic["MedianRadius"] = compute_radii(objects)

    columns = [objects.ids, *(basic[name] for name in BASIC_FEATURES)]
    if zernike:
        circles = compute_enclosing_circles(hulls)
        columns.append(
            abs(compute_zernike_moments(objects, circles, ZERNIKE_DEGREE)) / (np.pi * circles[:, 2:] ** 2)
        )
    if advanced:
        columns += [
            *_compute_moment_features(objects, spatial),
            var_x,
            -covariance,
            -covariance,
            var_y,
            major,
            minor,
        ]
    return np.column_stack(columns)


def _compute_covariance(spatial: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row and column variances and the covariance. Integer numerators keep symmetry exact."""
    n, y, x = spatial[:, 0, 0], spatial[:, 1, 0], spatial[:, 0, 1]
    return (
        (n * spatial[:, 2, 0] - y * y) / n**2,
        (n * spatial[:, 0, 2] - x * x) / n**2,
        (n * spatial[:, 1, 1] - y * x) / n**2,
    )


def _compute_orientation(
    objects: Objects, var_y: np.ndarray, var_x: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """Return the angle from the row axis to the major axis, in degrees.

    If the variances are equal, the major axis is a diagonal. CellProfiler then returns the other diagonal,
    unless rounding in its sums makes the variances differ. Those sums are reproduced for such objects.
    """
    angle: np.ndarray = np.degrees(np.arctan2(2 * covariance, var_y - var_x)) / 2
    angle[(var_y == var_x) & (covariance == 0)] = 45
    for i in np.flatnonzero((var_y == var_x) & (covariance != 0)).tolist():
        _, mask = objects.crop(i)
        area = objects.area[i]
        dy, dx = (
            np.arange(n) - indices.sum() / area for n, indices in zip(mask.shape, mask.nonzero(), strict=True)
        )
        row_moment = (
            (mask * dy[:, None] ** 2).cumsum(axis=0)[-1].cumsum()[-1]
        )  # cumsum fixes the order of addition
        column_moment = (mask.sum(axis=0) * dx**2).cumsum()[-1]
        if (row_moment + column_moment - row_moment) / area == (
            row_moment + column_moment - column_moment
        ) / area:
            angle[i] = -angle[i]
    return angle


def _compute_moment_features(objects: Objects, spatial: np.ndarray) -> list[np.ndarray]:
    """Return the spatial, central, normalized and Hu moments."""
    area = spatial[:, :1, :1]
    central = compute_geometric_moments(objects, 3, origins=spatial[:, [1, 0], [0, 1]] / area[:, 0])
    order = np.add.outer(range(4), range(4))
    normalized = np.where(order >= 2, central / area ** (order / 2 + 1), np.nan)

    # Hu's invariants are products of the complex moments, sum (y + ix)^p (y - ix)^q.
    nu = normalized.transpose(1, 2, 0)
    c20 = nu[2, 0] - nu[0, 2] + 2j * nu[1, 1]
    c21 = nu[3, 0] + nu[1, 2] + 1j * (nu[2, 1] + nu[0, 3])
    c30 = nu[3, 0] - 3 * nu[1, 2] + 1j * (3 * nu[2, 1] - nu[0, 3])
    skew, mixed = c30 * c21.conj() ** 3, c20 * c21.conj() ** 2
    hu = [nu[2, 0] + nu[0, 2], abs(c20) ** 2, abs(c30) ** 2, abs(c21) ** 2, skew.real, mixed.real, skew.imag]
    return [spatial[:, :3].reshape(-1, 12), central[:, :3].reshape(-1, 12), normalized.reshape(-1, 16), *hu]
