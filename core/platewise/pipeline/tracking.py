"""A time-lapse's tracker and track featurizers, validated against the columns of the other steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from .. import columns
from ..errors import SettingError
from ..frames.frame import Layout
from ..recipes.recipe import Recipe
from ..steps import Tracker, TrackFeaturizer

TRACKING_KINDS = ("tracker", "track_featurizer")


@dataclass(frozen=True)
class Tracking:
    """The steps that work across a site's frames, and the columns that they read and produce."""

    tracker: Tracker
    featurizers: tuple[tuple[TrackFeaturizer, tuple[str, ...]], ...]
    """Each with the full names of its columns."""
    input_columns: dict[str, int]
    """The cell features that the featurizers read, with their column indices in the cell matrix."""

    @classmethod
    def from_recipe(cls, recipe: Recipe, layout: Layout, measured: Sequence[str]) -> Self | None:
        """Validate the tracking steps. Return None for a plate with one time point or no tracker."""
        if layout.times == 1 or not recipe.choices.tracker:
            return None
        (tracker,) = recipe.steps("tracker")
        tracker.tracked(layout)
        featurizers, input_columns = [], {}
        for step in recipe.steps("track_featurizer"):
            for name in step.reads_columns(layout, measured):
                if name not in measured:
                    raise SettingError(
                        f"The track featurizer {step.name!r} reads the column {name}, which no step "
                        "produces. Check its spelling, or add the step that measures it."
                    )
                input_columns[name] = measured.index(name)
            featurizers.append(
                (step, tuple(f"{columns.TRACK_FEATURE_PREFIX}_{n}" for n in step.columns(layout, measured)))
            )
        return cls(tracker, tuple(featurizers), input_columns)

    @property
    def names(self) -> list[str]:
        """The features of a track, which are also features of its well."""
        return [name for _, names in self.featurizers for name in names]
