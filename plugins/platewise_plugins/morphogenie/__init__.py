"""MorphoGenie: ten disentangled latents per cell, and a GAN that visualizes each of them.

Follows Murthy et al., Nature Communications 2025, doi:10.1038/s41467-025-66267-w.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast, override

import platewise
from platewise.models import CellEncoder, Inputs, Model, SavedModel, Trained, load_weights

from .hierarchy import Hierarchy
from .settings import ExplainSettings, MorphoGenieSettings

if TYPE_CHECKING:
    from torch import nn

    from platewise.report import Page


class MorphoGenieEncoder(CellEncoder):
    """The latents of each cell, from a trained MorphoGenie model."""

    name = "morphogenie"

    @classmethod
    @override
    def build_network(cls, saved: SavedModel) -> nn.Module:
        from .vae import Vae

        vae = Vae.from_settings(cast(MorphoGenieSettings, saved.model), len(saved.trained.channels))
        return load_weights(vae, saved.trained.arrays, "vae").encoder

    @override
    def names(self) -> Sequence[str]:
        return [
            f"MorphoGenie_{index}" for index in range(cast(MorphoGenieSettings, self.saved.model).latents)
        ]


class MorphoGenie(MorphoGenieSettings):
    """A FactorVAE that learns a few independent latents from cell crops, and a GAN that visualizes them."""

    name = "morphogenie"
    encoder = MorphoGenieEncoder
    apply_settings = ExplainSettings

    @override
    def train(self, inputs: Inputs) -> Trained:
        platewise.require_extra("torch", "deep", "MorphoGenie")
        from .search import train_best_model

        return train_best_model(self, inputs)

    @override
    def explain(self, trained: Trained, inputs: Inputs, page: Page, settings: ExplainSettings) -> None:
        platewise.require_extra("torch", "deep", "MorphoGenie")
        from .page import explain_model

        explain_model(page, self, trained, inputs, settings)


@platewise.hookimpl
def platewise_models() -> list[type[Model]]:
    return [MorphoGenie]


@platewise.hookimpl
def platewise_encoders() -> list[type[platewise.Encoder]]:
    return [MorphoGenieEncoder]


@platewise.hookimpl
def platewise_featurizers() -> list[type[platewise.Featurizer]]:
    return [Hierarchy]
