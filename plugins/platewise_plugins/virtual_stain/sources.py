"""Selection of the frames that a command processes."""

from collections.abc import Sequence
from dataclasses import replace

import platewise
from platewise.models import FrameSource, Inputs, find_frames
from platewise.plates import parse_well

from .settings import NAME


def select_frames(
    inputs: Inputs, wells: Sequence[str] | None, *, corrected: bool = True
) -> list[FrameSource]:
    """Return the frames of `wells`, or of all wells, without applying the recipe's ``virtual-stain``."""
    correctors = [name for name in inputs.recipe.choices.get_step_names("corrector") if name != NAME]
    recipe = platewise.load_recipe(inputs.recipe, {"correctors": correctors})
    sources = find_frames(replace(inputs, recipe=recipe), corrected=corrected)
    if wells is None:
        return sources
    requested, available = set(map(parse_well, wells)), {source.site.well for source in sources}
    if missing := requested - available:
        raise platewise.build_unknown_choice_error("well", min(missing), available)
    return [source for source in sources if source.site.well in requested]
