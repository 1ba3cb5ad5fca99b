"""The stage score, which estimates the position of a well in an ordered process such as EMT.

The method follows Slager et al., Communications Biology 2025, doi:10.1038/s42003-025-09326-8.
"""

import platewise
from platewise.models import Model
from platewise.profiles import Scorer

from .steps import StageScore, StageScorer


@platewise.hookimpl
def platewise_models() -> list[type[Model]]:
    return [StageScore]


@platewise.hookimpl
def platewise_scorers() -> list[type[Scorer]]:
    return [StageScorer]
