"""Measurement of how the encoder distorts short distances and angles."""

import numpy as np
from scipy.spatial import KDTree

NEIGHBOR_RADIUS = 0.15
"""The paper's maximum length of a small step, in scaled features."""


def sample_neighbor_triples(scaled: np.ndarray, max_count: int = 1500) -> np.ndarray:
    """Return a (triples, 3) array of rows A, B and C, where A and C are within `NEIGHBOR_RADIUS` of B."""
    rng = np.random.default_rng(0)
    sample = rng.permutation(len(scaled))[: 4 * max_count]
    centers = sample[:max_count]
    neighborhoods = KDTree(scaled[sample]).query_ball_point(scaled[centers], NEIGHBOR_RADIUS)
    triples = []
    for center, neighborhood in zip(centers, neighborhoods, strict=True):
        neighbors = [row for row in sample[neighborhood] if row != center]
        if len(neighbors) >= 2:
            first, last = rng.choice(neighbors, 2, replace=False)
            triples.append([first, center, last])
    return np.array(triples, int).reshape(-1, 3)


def compute_lengths_and_angles(triples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the length of AB, and the degrees from AB to BC, for (triples, 3, dimensions) coordinates."""
    first, second = np.diff(triples, axis=1).transpose(1, 0, 2)
    first_lengths, second_lengths = np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1)
    with np.errstate(invalid="ignore"):
        cosines = (first * second).sum(axis=1) / (first_lengths * second_lengths)
    return first_lengths, np.degrees(np.arccos(cosines.clip(-1, 1)))
