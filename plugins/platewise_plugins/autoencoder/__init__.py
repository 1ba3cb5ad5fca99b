"""A masked autoencoder with shape attention, and clusters of its embedding.

It follows section 3.1 of the Riemannian dictionary paper (Journal of Imaging 2025,
doi:10.3390/jimaging11040103). The modules that import torch are imported on first use.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, override

import numpy as np

import platewise
from platewise.models import CellApplySettings, CellEncoder, Inputs, Model, SavedModel, Trained

from .settings import EMBEDDING_SIZE, AutoencoderSettings

if TYPE_CHECKING:
    from torch import nn

    from platewise.report import Page


class AutoencoderEncoder(CellEncoder):
    """Computes each cell's autoencoder embedding and cluster, and each well's cluster fractions."""

    name = "autoencoder"

    @classmethod
    @override
    def build_network(cls, saved: SavedModel) -> nn.Module:
        from .clusters import ClusteringEncoder

        assert isinstance(saved.model, AutoencoderSettings)
        return ClusteringEncoder.from_trained(saved.model, saved.trained)

    @override
    def names(self) -> Sequence[str]:
        cluster_count = int(self.saved.trained.arrays["landmarks.clusters"].max()) + 1
        clusters = [f"Autoencoder_Cluster_{name}" for name in (*range(cluster_count), "None")]
        return [*(f"Autoencoder_{index:03}" for index in range(EMBEDDING_SIZE)), *clusters]

    @override
    def aggregate(self, values: np.ndarray) -> np.ndarray:
        one_hot = values[~np.isnan(values[:, 0]), EMBEDDING_SIZE:]
        fractions = one_hot.mean(axis=0) if len(one_hot) else np.full(one_hot.shape[1], np.nan)
        return np.concatenate([super().aggregate(values[:, :EMBEDDING_SIZE]), fractions])


class Autoencoder(AutoencoderSettings):
    """Reconstructs cell crops from a normalized embedding of 256 values, and clusters the embedding."""

    name = "autoencoder"
    encoder = AutoencoderEncoder

    @override
    def train(self, inputs: Inputs) -> Trained:
        platewise.require_extra("torch", "deep", "The autoencoder")
        from .training import train_autoencoder

        return train_autoencoder(self, inputs)

    @override
    def explain(self, trained: Trained, inputs: Inputs, page: Page, settings: CellApplySettings) -> None:
        platewise.require_extra("torch", "deep", "The autoencoder")
        from .explanation import add_explanation

        store, encoder = self.show_cells(trained, inputs, settings), self.step(inputs, settings)
        add_explanation(page, trained, store, encoder, settings.label)


@platewise.hookimpl
def platewise_models() -> list[type[Model]]:
    return [Autoencoder]


@platewise.hookimpl
def platewise_encoders() -> list[type[platewise.Encoder]]:
    return [AutoencoderEncoder]
