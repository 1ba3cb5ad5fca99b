"""A scorer adds columns to a screen's tables of wells, treatments or plates."""

from typing import override

import numpy as np

import platewise
from platewise.profiles import Scorer, Scores, Screen


class ExampleScorer(Scorer):
    """The fraction of a well's normalized features that are far from zero."""

    name = "example"

    threshold: float = 3.0
    """The absolute normalized value that a feature must exceed."""

    @override
    def score(self, screen: Screen) -> Scores:
        fractions = np.mean(np.abs(screen.normalized.values) > self.threshold, axis=1)
        scores = np.where(screen.usable, fractions, np.nan)
        return Scores(
            wells={"ExampleShiftedFraction": scores},
            treatments={"ExampleShiftedFraction": screen.by_treatment(scores)},
        )


@platewise.hookimpl
def platewise_scorers() -> list[type[Scorer]]:
    return [ExampleScorer]
