"""The model kind ``virtual-stain``."""

from pathlib import Path
from typing import TYPE_CHECKING, override

import platewise
from platewise.models import Inputs, Model, Trained

from .corrector import VirtualStains
from .settings import NAME, ApplySettings, GenerationSettings, StainTrainingSettings

if TYPE_CHECKING:
    from platewise.report import Page


class VirtualStain(Model, StainTrainingSettings):
    """Generates stains from brightfield, with a diffusion model that is trained on stained plates."""

    name = NAME
    apply_settings = ApplySettings
    manages_output = True

    @override
    def train(self, inputs: Inputs) -> Trained:
        """Train on plates, or convert a directory that contains the MONET authors' checkpoint."""
        platewise.require_extra("diffusers", "deep", NAME)
        from .monet import convert_checkpoint, has_checkpoint
        from .training import train_stain_model

        checkpoint = next(filter(has_checkpoint, inputs.paths), None)
        if checkpoint is None:
            return train_stain_model(self, inputs)
        if len(inputs.paths) > 1:
            raise platewise.SettingError(
                f"The checkpoint {checkpoint} must be the only input. Convert it first, and then train on "
                "plates with --set start_from=MODEL."
            )
        return convert_checkpoint(Path(checkpoint), inputs.recipe.choices.pixel_size)

    @override
    def apply(self, trained: Trained, inputs: Inputs, out: Path, settings: ApplySettings) -> Path:
        """Write an OME-Zarr plate with the brightfield and the generated stains."""
        from .plate_output import write_generated_plates

        return write_generated_plates(_create_corrector(inputs, settings), inputs, out, settings)

    @override
    def explain(self, trained: Trained, inputs: Inputs, page: Page, settings: ApplySettings) -> None:
        step = _create_corrector(inputs, settings)
        from .explanation import explain_model

        explain_model(step, inputs, page, settings)


def _create_corrector(inputs: Inputs, settings: ApplySettings) -> VirtualStains:
    platewise.require_extra("diffusers", "deep", NAME)
    return VirtualStains.parse(
        {"model": inputs.model, **settings.model_dump(include={*GenerationSettings.model_fields})}
    )
