"""A 2-D latent space of cell shape, and a classifier of migration phenotypes.

Follows "Representation of high-dimensional cell morphology and morphodynamics in 2-D latent space"
(Cunningham and the Sun lab). torch is required only to train the latent space.
"""

from pathlib import Path
from typing import TYPE_CHECKING, override

import platewise
from platewise.models import Inputs, Model, Trained

from .encoders import ClassifierEncoder, LatentEncoder
from .settings import (
    CLASSIFIER_KIND,
    LATENT_KIND,
    SHIPPED_DIRECTORY,
    ClassifierApplySettings,
    ClassifierSettings,
    LatentApplySettings,
    LatentSettings,
)

if TYPE_CHECKING:
    from platewise.report import Page


class ShapeLatent(Model, LatentSettings):
    """An adversarial autoencoder that maps the 13 shape measures, or any columns, to a 2-D Gaussian."""

    name = LATENT_KIND
    apply_settings = LatentApplySettings
    shipped = SHIPPED_DIRECTORY / name

    @override
    def train(self, inputs: Inputs) -> Trained:
        from .latent_training import train_latent

        return train_latent(self, inputs)

    @override
    def apply(self, trained: Trained, inputs: Inputs, out: Path, settings: LatentApplySettings) -> Path:
        from .applying import apply_latent

        return apply_latent(trained, inputs, out, settings.compartment)

    @override
    def explain(self, trained: Trained, inputs: Inputs, page: Page, settings: LatentApplySettings) -> None:
        from .latent_page import explain_latent

        explain_latent(page, trained, inputs, settings)


class ShapeClassifier(Model, ClassifierSettings):
    """A support vector machine that assigns each cell a phenotype, or marks it as in transition."""

    name = CLASSIFIER_KIND
    apply_settings = ClassifierApplySettings
    shipped = SHIPPED_DIRECTORY / name

    @override
    def train(self, inputs: Inputs) -> Trained:
        from .classifier_training import train_classifier

        return train_classifier(self, inputs)

    @override
    def apply(self, trained: Trained, inputs: Inputs, out: Path, settings: ClassifierApplySettings) -> Path:
        from .applying import apply_classifier

        return apply_classifier(trained, inputs, out, settings)

    @override
    def explain(
        self, trained: Trained, inputs: Inputs, page: Page, settings: ClassifierApplySettings
    ) -> None:
        from .classifier_page import explain_classifier

        explain_classifier(page, trained, inputs, settings)


@platewise.hookimpl
def platewise_models() -> list[type[Model]]:
    return [ShapeLatent, ShapeClassifier]


@platewise.hookimpl
def platewise_encoders() -> list[type[platewise.Encoder]]:
    return [LatentEncoder, ClassifierEncoder]
