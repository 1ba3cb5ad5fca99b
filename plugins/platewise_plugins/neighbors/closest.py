"""The two nearest neighbors of each object, by centroid distance."""

import numpy as np
from scipy.spatial import KDTree

from platewise import Objects

_CANDIDATE_COUNT = 10  # covers the object itself and 8 equidistant neighbors on a grid


def measure_closest_objects(objects: Objects) -> np.ndarray:
    """Return (objects, 5): the id and distance of the two closest objects, and the angle between them.

    The angle is in degrees. Ties go to the centroid that is first in raster order. A value is NaN if there
    are too few objects for it, and the angle is also NaN if a distance is 0.
    """
    object_count = len(objects)
    raster_order = np.lexsort(objects.centroids.T[::-1])
    centers = objects.centroids[raster_order]
    distances, candidates = KDTree(centers).query(centers, k=_CANDIDATE_COUNT)
    is_self = candidates == np.arange(object_count)[:, None]
    distances[is_self], candidates[is_self] = np.inf, object_count
    closest = np.take_along_axis(candidates, np.lexsort((candidates, distances))[:, :2], axis=1)

    ids = np.append(objects.ids[raster_order], np.nan)[closest]
    points = np.append(centers @ [1j, 1], np.nan)
    vectors = points[closest] - points[:-1, None]
    rotation = vectors[:, 0] * vectors[:, 1].conj()
    angle = np.where(rotation != 0, abs(np.angle(rotation, deg=True)), np.nan)
    result = np.empty((object_count, 5))
    result[raster_order] = np.column_stack(
        [ids[:, 0], abs(vectors[:, 0]), ids[:, 1], abs(vectors[:, 1]), angle]
    )
    return result
