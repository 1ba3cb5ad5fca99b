"""UMAP (McInnes, Healy and Melville 2018) with its usual settings, for a few thousand rows.

umap-learn compiles for over a minute on first use, for searches and metrics that these plots do not need.
"""

import numpy as np
from scipy.sparse import csr_array
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from ..._utils.jit import kernel

NEIGHBOR_COUNT = 15
"""Includes the row itself."""
EPOCH_COUNT = 300
NEGATIVE_SAMPLE_COUNT = 5
A, B = 1.577, 0.895
"""The similarity at distance d is 1 / (1 + A d^2B). These values correspond to ``min_dist=0.1``."""


def umap_of(values: np.ndarray, *, seed: int = 0) -> np.ndarray:
    """Embed rows in two dimensions with UMAP, using 15 neighbors and a minimum distance of 0.1.

    Parameters
    ----------
    values
        Finite array of shape (rows, features), with at least four rows. Rows may be identical.
    seed
        Random seed. The same seed gives the same result.

    Returns
    -------
    np.ndarray
        float32 coordinates of shape (rows, 2).
    """
    graph, rng = build_fuzzy_graph(values).tocoo(), np.random.default_rng(seed)
    with np.errstate(invalid="ignore"):  # the explained variance ratio of identical rows is 0 / 0
        initial = PCA(2, random_state=seed).fit_transform(np.pad(values, ((0, 0), (0, 1))))
    initial = initial * 10 / (np.ptp(initial) or 1) + rng.normal(0, 1e-3, initial.shape)
    positions = np.ascontiguousarray(initial, np.float32)
    edges = np.column_stack([graph.row, graph.col]).astype(np.uint32)
    for epoch in range(EPOCH_COUNT):
        # The weight of an edge is the fraction of epochs in which it is active.
        active_edges = edges[np.floor((epoch + 1) * graph.data) > np.floor(epoch * graph.data)]
        shape = len(active_edges), NEGATIVE_SAMPLE_COUNT
        negative_samples = rng.integers(len(positions), size=shape, dtype=np.uint32)
        _update_positions(positions, active_edges, negative_samples, np.float32(1 - epoch / EPOCH_COUNT))
    return positions


def build_fuzzy_graph(values: np.ndarray) -> csr_array:
    """Return the symmetric neighbor graph, with membership strengths from 0 to 1."""
    count = min(NEIGHBOR_COUNT, len(values) - 1)
    distances, neighbors = NearestNeighbors(n_neighbors=count - 1).fit(values).kneighbors()
    min_distances = distances.min(axis=1, where=distances > 0, initial=np.inf, keepdims=True)
    excess_distances = (distances - min_distances).clip(0)
    bandwidths = np.full((len(values), 1), distances.mean() or 1.0)
    for step in 0.5 ** np.arange(-3, 12):  # bisection on the logarithm of each bandwidth
        is_too_wide = np.exp(-excess_distances / bandwidths).sum(axis=1, keepdims=True) > np.log2(count)
        bandwidths *= np.exp(np.where(is_too_wide, -step, step))
    weights, row_offsets = np.exp(-excess_distances / bandwidths), np.arange(len(values) + 1) * (count - 1)
    graph = csr_array((weights.ravel(), neighbors.ravel(), row_offsets), shape=(len(values), len(values)))
    return graph + graph.T - graph * graph.T


@kernel(fastmath=True)
def _update_positions(
    positions: np.ndarray, edges: np.ndarray, negative_samples: np.ndarray, rate: np.float32
) -> None:
    """Attract the two ends of each edge, and repel its head from the edge's negative samples."""
    a, b, one, limit = np.float32(A), np.float32(B), np.float32(1), np.float32(4)
    for edge in range(len(edges)):
        head = edges[edge, 0]
        for sample in range(1 + NEGATIVE_SAMPLE_COUNT):  # sample 0 is the edge itself
            tail = negative_samples[edge, sample - 1] if sample else edges[edge, 1]
            dx, dy = positions[head, 0] - positions[tail, 0], positions[head, 1] - positions[tail, 1]
            squared_distance = dx * dx + dy * dy
            if squared_distance > 0:
                power = a * squared_distance**b
                force = (
                    (b + b)
                    / (one + power)
                    * (one / (squared_distance + np.float32(1e-3)) if sample else -power / squared_distance)
                )
                dx = rate * min(max(force * dx, -limit), limit)
                dy = rate * min(max(force * dy, -limit), limit)
                positions[head, 0] += dx
                positions[head, 1] += dy
                if not sample:
                    positions[tail, 0] -= dx
                    positions[tail, 1] -= dy
