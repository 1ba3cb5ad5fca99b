"""K-means clusters of the atom weights, their probabilities, and their split into background and cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from platewise import InputError

MIN_CONTRAST = 0.7
"""The minimum difference in mean contrast between foreground and background, in natural-log units."""

_ARRAY_KEYS = {
    "centers": "clusters.centres",
    "contrasts": "clusters.contrasts",
    "area_fractions": "clusters.shares",
    "variance": "clusters.variance",
}
"""The key of each field in a stored model."""


@dataclass(frozen=True)
class Clusters:
    """Clusters of patches, in ascending order of contrast."""

    centers: np.ndarray
    """Shape (clusters, atoms)."""
    contrasts: np.ndarray
    """The mean log eigenvalue of each cluster's covariances."""
    area_fractions: np.ndarray
    """Each cluster's fraction of the training patches."""
    variance: np.ndarray
    """The variance of a weight about its cluster's center, pooled over clusters and atoms."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Read the clusters from `Trained.arrays`."""
        return cls(**{name: arrays[key] for name, key in _ARRAY_KEYS.items()})

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the entries for `Trained.arrays`."""
        return {key: getattr(self, name) for name, key in _ARRAY_KEYS.items()}

    def compute_probabilities(self, weights: np.ndarray) -> np.ndarray:
        """Return (..., clusters) for weights of shape (..., atoms). Each cluster is an isotropic Gaussian."""
        scores = weights @ self.centers.T - np.square(self.centers).sum(axis=1) / 2
        probabilities: np.ndarray = softmax(scores / self.variance, axis=-1)
        return probabilities


def fit_clusters(
    weights: np.ndarray, contrasts: np.ndarray, cluster_count: int, seed: int
) -> tuple[Clusters, int]:
    """Return the clusters of `weights`, of shape (patches, atoms), and the number of background clusters.

    That number is Kittler and Illingworth's minimum-error threshold on `contrasts`. Unlike Otsu's threshold,
    it handles a background whose variance is much lower than that of the cells.
    """
    from sklearn.cluster import KMeans

    if len(np.unique(contrasts.round(4))) < 4 * cluster_count:
        raise InputError(
            f"The images have too few distinct patches for clusters={cluster_count}. Check that the channel "
            "shows cells, or train on more sites."
        )
    kmeans = KMeans(cluster_count, n_init=2, random_state=seed).fit(weights)
    mean_contrasts = (np.bincount(kmeans.labels_, contrasts) / np.bincount(kmeans.labels_)).astype(np.float32)
    order = np.argsort(mean_contrasts)
    labels, centers = np.argsort(order)[kmeans.labels_], kmeans.cluster_centers_[order]

    def compute_split_error(background_count: int) -> float:
        classes = contrasts[labels < background_count], contrasts[labels >= background_count]
        # Without the floor, the identical patches of a blank border would form the entire background.
        return sum(len(values) * np.log(max(values.std(), 0.1) / len(values)) for values in classes)

    background_count = min(range(1, cluster_count), key=compute_split_error)
    separation = contrasts[labels >= background_count].mean() - contrasts[labels < background_count].mean()
    if separation < MIN_CONTRAST:
        raise InputError(
            f"The foreground is indistinguishable from noise: its contrast is {separation:.2f} above the "
            f"background, and {MIN_CONTRAST} is required. Check that the channel shows cells, and that some "
            "sites have background between the cells."
        )
    variance = np.array([kmeans.inertia_ / weights.size], np.float32)
    area_fractions = np.bincount(labels) / len(labels)
    return Clusters(centers, mean_contrasts[order], area_fractions, variance), background_count
