"""Clustering landmark cells on a t-SNE map, and assigning other cells to those clusters."""

from typing import Self, override

import numpy as np
import torch
from torch import Tensor, nn

from platewise.models import Trained, load_weights

from .network import AutoencoderNetwork
from .settings import AutoencoderSettings

PROJECTION_NEIGHBOR_COUNT = 5


def find_clusters(embeddings: np.ndarray, *, min_fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return positions on a cosine t-SNE map and their HDBSCAN clusters: 0 is the largest, -1 is noise."""
    from sklearn.cluster import HDBSCAN
    from sklearn.manifold import TSNE

    if not np.ptp(embeddings, axis=0).max() > 1e-6:
        return np.zeros((len(embeddings), 2), np.float32), np.full(len(embeddings), -1)
    tsne = TSNE(metric="cosine", perplexity=min(30, len(embeddings) / 8), max_iter=600, random_state=seed)
    positions = tsne.fit_transform(embeddings)
    min_size = max(round(min_fraction * len(positions)), 5)
    # Cells usually form one continuum, which the default excess-of-mass selection would not split.
    hdbscan = HDBSCAN(min_size, min_samples=min(min_size, 5), cluster_selection_method="leaf", copy=True)
    labels = hdbscan.fit_predict(positions)
    size_ranks = np.argsort(np.argsort(-np.bincount(labels[labels >= 0]), kind="stable"))
    return positions, np.append(size_ranks, -1)[labels]


class ClusteringEncoder(nn.Module):
    """Outputs a cell's embedding, followed by the one-hot cluster of its nearest landmark."""

    embeddings: Tensor
    positions: Tensor
    one_hot: Tensor

    def __init__(
        self, network: AutoencoderNetwork, embeddings: np.ndarray, positions: np.ndarray, clusters: np.ndarray
    ) -> None:
        super().__init__()
        self.network = network
        one_hot = np.eye(clusters.max() + 2, dtype=np.float32)[clusters]  # noise (-1) is the last column
        for name, array in (("embeddings", embeddings), ("positions", positions), ("one_hot", one_hot)):
            self.register_buffer(name, torch.tensor(array))

    @classmethod
    def from_trained(cls, settings: AutoencoderSettings, trained: Trained) -> Self:
        """Create the encoder from the weights and landmarks of a trained autoencoder."""
        network = AutoencoderNetwork(settings.size, len(trained.channels), settings.variant)
        landmarks = (trained.arrays[f"landmarks.{name}"] for name in ("embeddings", "places", "clusters"))
        return cls(load_weights(network, trained.arrays), *landmarks)

    @override
    def forward(self, images: Tensor, masks: Tensor) -> Tensor:
        embeddings = self.network(images, masks)
        with torch.autocast(images.device.type, enabled=False):
            return torch.cat([embeddings, self.one_hot[(embeddings @ self.embeddings.T).argmax(1)]], 1)

    def project_embeddings(self, embeddings: np.ndarray) -> np.ndarray:
        """Return each cell's position on the t-SNE map: the median position of its nearest landmarks."""
        similarities = torch.tensor(embeddings, device=self.positions.device) @ self.embeddings.T
        neighbors = similarities.topk(PROJECTION_NEIGHBOR_COUNT).indices
        return self.positions[neighbors].median(1).values.cpu().numpy()
