"""Names, units and published scales of the 13 shape measures.

The kernels are in the submodules, so that importing this package does not import numba.
"""

import numpy as np

COLUMN_FAMILY = "Morphometry"
LENGTH_EXPONENTS = {
    "Area": 2, "MjrAxisLength": 1, "MnrAxisLength": 1, "Eccentricity": 0, "ConvexArea": 2, "EquivDiameter": 1,
    "Solidity": 0, "Extent": 0, "Perimeter": 1, "ConvexPerim": 1, "FibLen": 1, "InscribeR": 1, "BlebLen": 1,
}  # fmt: skip
"""The exponent of length in the unit of each measure, by published name and in published order."""
MEASURES = tuple(LENGTH_EXPONENTS)


def compute_unit_factors(length_factor: float) -> np.ndarray:
    """Return the factor by which each measure changes when lengths are multiplied by `length_factor`."""
    factors: np.ndarray = float(length_factor) ** np.array(list(LENGTH_EXPONENTS.values()))
    return factors


PUBLISHED_PIXEL_SIZE = 1.075268
"""The pixel size of the paper's tables, in micrometers."""
PUBLISHED_DIVISORS = compute_unit_factors(PUBLISHED_PIXEL_SIZE) * [
    6188, 152.1256531, 81.94161353, 0.999175882, 8247, 88.76264024, 1, 0.927272727, 578.9, 358.986,
    172.1371765, 30.41381264, 154.2254486,
]  # fmt: skip
"""The maximum of each measure over the paper's training cells, with lengths in micrometers."""


def list_measure_columns(compartment: str) -> tuple[str, ...]:
    """Return the full column names of the measures of `compartment`."""
    return tuple(f"{compartment}_{COLUMN_FAMILY}_{measure}" for measure in MEASURES)
