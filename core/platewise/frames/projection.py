"""Projection of a z-stack to one image, one plane at a time."""

from collections.abc import Collection
from typing import Literal

import numpy as np

type Projection = Literal["max", "mean", "focus"]
"""The per-pixel maximum, the per-pixel mean, or the sharpest plane."""

DEFAULT_PROJECTION: Projection = "max"

_DESCRIPTIONS = {"max": "maximum projection", "mean": "mean projection", "focus": "sharpest plane"}


def describe_projection(projection: Projection, plane_counts: Collection[int]) -> str | None:
    """Describe how stacks with `plane_counts` planes become images, or return None if none is a stack."""
    min_count, max_count = min(plane_counts), max(plane_counts)
    if max_count == 1:
        return None
    count = max_count if min_count == max_count else f"{min_count} to {max_count}"
    return f"{_DESCRIPTIONS[projection]} of {count} z planes (projection={projection})"


class Projector:
    """The running projection of one channel. If planes are equally sharp, ``focus`` selects the first."""

    def __init__(self, projection: Projection) -> None:
        self._projection = projection
        self._accumulator: np.ndarray | None = None
        self._max_sharpness: float | None = None
        self.count = 0
        """The number of planes added."""

    def add_plane(self, plane: np.ndarray) -> None:
        """Add the next plane of the stack."""
        self.count += 1
        if self._accumulator is None:
            self._accumulator = plane
        elif self._projection == "max":
            self._accumulator = np.maximum(self._accumulator, plane)
        elif self._projection == "mean":
            self._accumulator = np.add(self._accumulator, plane, dtype=np.float64)
        else:
            if self._max_sharpness is None:  # Deferred, so that a single plane costs nothing.
                self._max_sharpness = compute_sharpness(self._accumulator)
            if (sharpness := compute_sharpness(plane)) > self._max_sharpness:
                self._accumulator, self._max_sharpness = plane, sharpness

    def get_image(self, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
        """Return the projection: zeros if there is no plane, and floats for the mean of several planes."""
        if self._accumulator is None:
            return np.zeros(shape, dtype)
        if self._projection == "mean" and self.count > 1:
            mean: np.ndarray = (self._accumulator / self.count).astype(np.promote_types(dtype, np.float32))
            return mean
        return np.ascontiguousarray(self._accumulator)


def compute_sharpness(plane: np.ndarray) -> float:
    """Sum the products of adjacent central differences along both axes, similar to Vollath's F4.

    The two differences of a product share no pixel, so camera noise adds nothing to the expected sum.
    """
    values = plane.astype(np.float32)
    differences = (image[2:] - image[:-2] for image in (values, values.T))
    return sum(float((delta[1:] * delta[:-1]).sum(dtype=np.float64)) for delta in differences)
