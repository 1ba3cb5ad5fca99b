"""The model kind ``spd-dictionary``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, override

import platewise
from platewise.models import Inputs, Model, Trained

from .settings import NAME, DictionarySettings, SegmentationSettings, get_preprocessing, resolve_auto_device

if TYPE_CHECKING:
    from platewise.report import Page


class SpdDictionary(Model, DictionarySettings):
    """Learns patch covariance atoms without labels, to segment and encode cells in transmitted light."""

    name = NAME
    apply_settings = SegmentationSettings

    @override
    def train(self, inputs: Inputs) -> Trained:
        platewise.require_extra("torch", "deep", NAME)
        from .training import train_dictionary

        return train_dictionary(resolve_auto_device(self), inputs)

    @override
    def apply(self, trained: Trained, inputs: Inputs, out: Path, settings: SegmentationSettings) -> Path:
        """Write each cell's atom weights. A transmitted-light model also segments the plate."""
        from platewise.models import apply_encoder

        overrides = {f"{NAME}.{key}": value for key, value in [*settings, ("model", inputs.model)]}
        has_explicit_segmenter = "segmenter" in inputs.recipe.choices.model_fields_set
        is_transmitted_only = not any(get_preprocessing(trained)["units"])
        if is_transmitted_only and not has_explicit_segmenter:
            overrides["segmenter"] = NAME
        recipe = platewise.load_recipe(inputs.recipe, overrides)
        return apply_encoder(recipe.step("encoder", NAME), replace(inputs, recipe=recipe), out)

    @override
    def explain(self, trained: Trained, inputs: Inputs, page: Page, settings: SegmentationSettings) -> None:
        from .explanation import explain_dictionary

        explain_dictionary(trained, inputs, page, settings)
