"""The names of the shape features, in column order."""

import numpy as np

from .._shared.geometry.zernike import list_zernike_orders

ZERNIKE_DEGREE = 9

BASIC_FEATURES = (
    "Area", "BoundingBoxArea", "BoundingBoxMaximum_X", "BoundingBoxMaximum_Y", "BoundingBoxMinimum_X",
    "BoundingBoxMinimum_Y", "Center_X", "Center_Y", "Compactness", "ConvexArea", "Eccentricity",
    "EquivalentDiameter", "EulerNumber", "Extent", "FormFactor", "MajorAxisLength", "MaxFeretDiameter",
    "MaximumRadius", "MeanRadius", "MedianRadius", "MinFeretDiameter", "MinorAxisLength", "Orientation",
    "Perimeter", "Solidity",
)  # fmt: skip
ZERNIKE_FEATURES = tuple(f"Zernike_{n}_{m}" for n, m in list_zernike_orders(ZERNIKE_DEGREE))
ADVANCED_FEATURES = (
    *(f"SpatialMoment_{p}_{q}" for p, q in np.ndindex(3, 4)),
    *(f"CentralMoment_{p}_{q}" for p, q in np.ndindex(3, 4)),
    *(f"NormalizedMoment_{p}_{q}" for p, q in np.ndindex(4, 4)),
    *(f"HuMoment_{k}" for k in range(7)),
    *(f"InertiaTensor_{p}_{q}" for p, q in np.ndindex(2, 2)),
    *(f"InertiaTensorEigenvalues_{k}" for k in range(2)),
)
