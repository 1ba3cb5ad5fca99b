"""Computation of the 13 shape measures."""

import numpy as np

from platewise import Objects

from .._shared.geometry.moments import compute_geometric_moments
from .._shared.morphometry import MEASURES
from .._shared.morphometry.components import select_largest_components
from .._shared.morphometry.raster import RASTER_MEASURES, compute_raster_measures


def measure_morphometry(objects: Objects) -> np.ndarray:
    """Return an (objects, `MEASURES`) array in pixels, for each object's largest 8-connected component."""
    objects = select_largest_components(objects)
    area = objects.area
    central = (
        compute_geometric_moments(objects, 2, origins=objects.centroids - objects.boxes[:, :2])
        / area[:, None, None]
    )
    var_y, var_x, covariance = central[:, 2, 0], central[:, 0, 2], central[:, 1, 1]
    mean_eigenvalue = (var_y + var_x) / 2 + 1 / 12  # MATLAB treats a pixel as a unit square, not a point
    half_difference = np.hypot((var_y - var_x) / 2, covariance)

    measures = dict(zip(RASTER_MEASURES, compute_raster_measures(objects).T, strict=True))
    measures |= {
        "Area": area,
        "MjrAxisLength": 4 * np.sqrt(mean_eigenvalue + half_difference),
        "MnrAxisLength": 4 * np.sqrt(mean_eigenvalue - half_difference),
        "Eccentricity": np.sqrt(2 * half_difference / (mean_eigenvalue + half_difference)),
        "EquivDiameter": np.sqrt(4 * area / np.pi),
        "Solidity": area / measures["ConvexArea"],
        "Extent": area / (objects.boxes[:, 2:] - objects.boxes[:, :2]).prod(axis=1),
    }
    return np.column_stack([measures[name] for name in MEASURES])
