"""The model kind ``unet``."""

from pathlib import Path
from typing import TYPE_CHECKING, override

import platewise
from platewise.models import Inputs, Model, Trained

from .settings import BUNDLED_MODEL, STEP_NAME, UnetInferenceSettings, UnetTrainingSettings

if TYPE_CHECKING:
    from platewise.report import Page


class UnetModel(Model, UnetTrainingSettings):
    """A small U-Net that segments nuclei or cells, trained on images with label masks."""

    name = STEP_NAME
    apply_settings = UnetInferenceSettings
    shipped = BUNDLED_MODEL
    manages_output = True

    @override
    def train(self, inputs: Inputs) -> Trained:
        platewise.require_extra("torch", "deep", STEP_NAME)
        from .training import train_unet

        return train_unet(self, inputs)

    @override
    def apply(self, trained: Trained, inputs: Inputs, out: Path, settings: UnetInferenceSettings) -> Path:
        from .inference import write_masks

        return write_masks(inputs, out, settings)

    @override
    def explain(self, trained: Trained, inputs: Inputs, page: Page, settings: UnetInferenceSettings) -> None:
        from .explanation import add_explanation

        add_explanation(page, trained, inputs, settings)
