"""The screen at the end of ``platewise run``, for a recipe with a ``[screen]`` table."""

import logging
from dataclasses import dataclass
from typing import Self

from .._utils.hashing import hash_json
from .._utils.urls import redact_urls
from ..engine.plan import describe_step
from ..errors import InputError, PlatewiseError
from ..execution.tasks import Failure
from ..recipes.assays import ScreenDesign
from ..recipes.recipe import Recipe
from ..results.assays import (
    SCREEN_DIRECTORY,
    SCREEN_STATE_FILENAME,
    ScreenStateRecord,
    hash_profiles,
    hash_screen_files,
    read_screen_state,
)
from ..results.directories import OutputDirectory
from ..results.storage import abort_on_write_error, write_json

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScreenPlan:
    """The validated settings of a screen."""

    recipe: Recipe
    design: ScreenDesign
    settings_hash: str

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> Self | None:
        """Return None if `recipe` has no design. Raise `SettingError` if a screen setting is invalid."""
        if "screen" not in recipe.tables:
            return None
        from ..profiles.normalization import ProfileSettings  # imports polars
        from ..profiles.normalizer_chain import load_normalizer_steps

        design, settings = recipe.section("screen", ScreenDesign), recipe.section("profiles", ProfileSettings)
        steps = (*load_normalizer_steps(recipe, settings.method), *recipe.steps("scorer"))
        identities = [(step.name, describe_step(recipe, step)) for step in steps]
        return cls(
            recipe, design, hash_json([design.model_dump(), settings.model_dump(mode="json"), identities])
        )

    def update_screen(self, output: OutputDirectory, refusal: str | None = None) -> None:
        """Screen all plates in `output` unless the screen is current, or record `refusal` as its failure."""
        record: ScreenStateRecord = {
            "settings": self.settings_hash,
            "profiles": hash_profiles(output),
            "files": hash_screen_files(output),
            "cause": None,
        }
        directory, previous = output.path / SCREEN_DIRECTORY, read_screen_state(output)
        if not refusal and previous and previous.items() >= record.items():
            log.info("%s: nothing to do", directory)
            return
        from .screen import screen

        state_path = output.path / SCREEN_STATE_FILENAME
        write_json(state_path, record | {"files": ""})  # so that a screen that is killed is outdated
        try:
            if refusal:
                raise InputError(refusal)
            results = screen(output.path, out=directory, recipe=self.recipe, **self.design.model_dump())
        except Exception as error:
            record["cause"] = redact_urls(Failure.from_exception(error).cause)
            is_unexpected = not isinstance(error, PlatewiseError)
            log.error("The screen of %s failed: %s", output.path, record["cause"], exc_info=is_unexpected)
        else:
            log.info("Screened %s. See %s", output.path, results.report)
        write_json(state_path, record | {"files": hash_screen_files(output)})


def clear_screen_failure(output: OutputDirectory) -> None:
    """Delete the record of a failed screen, because the recipe no longer requests one."""
    if (record := read_screen_state(output)) and record["cause"]:
        with abort_on_write_error(output.path):
            (output.path / SCREEN_STATE_FILENAME).unlink()
