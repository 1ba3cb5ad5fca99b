"""The model kind and the scorer that are both named ``stage-score``."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import platewise
import platewise.models
from platewise.models import Inputs, Model, SavedModel, Trained, load_model
from platewise.profiles import Scorer, Scores

from .settings import ApplySettings, ScoringSettings, StageTrainingSettings

if TYPE_CHECKING:
    from platewise.profiles import Screen
    from platewise.report import Page


class StageScore(Model, StageTrainingSettings):
    """Boosted trees that classify stages. The score is the probability-weighted mean of the stage weights."""

    name = "stage-score"
    apply_settings = ApplySettings

    @override
    def train(self, inputs: Inputs) -> Trained:
        from .training import train_model

        return train_model(self, platewise.models.read_sites(inputs))

    @override
    def apply(self, trained: Trained, inputs: Inputs, out: Path, settings: ApplySettings) -> Path:
        from .scoring import score_sites

        scores = score_sites(self, trained, platewise.models.read_sites(inputs), settings)
        table = scores.build_well_table() if settings.level == "wells" else scores.build_site_table()
        return platewise.write_table(table, out, name="scores")

    @override
    def explain(self, trained: Trained, inputs: Inputs, page: Page, settings: ApplySettings) -> None:
        from .explanation import add_explanation
        from .scoring import score_sites

        scores = score_sites(self, trained, platewise.models.read_sites(inputs), settings)
        add_explanation(page, self, trained, scores)


class StageScorer(Scorer, ScoringSettings):
    """The scores of a screen's wells and treatments from a trained stage score model."""

    name = "stage-score"

    model: Path
    """The directory that `platewise train stage-score` wrote."""

    @cached_property
    def saved(self) -> SavedModel:
        """The trained model."""
        return load_model(self.model.expanduser(), kind=self.name)

    @override
    def identity(self) -> dict[str, Any]:
        return super().identity() | {"model": self.saved.digest}

    @override
    def score(self, screen: Screen) -> Scores:
        from .scoring import score_screen

        return score_screen(self.saved, screen, self)
