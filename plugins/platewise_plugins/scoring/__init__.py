"""The default scorers. Each class declares the settings, and imports its implementation on first use."""

from typing import TYPE_CHECKING, override

from pydantic import Field

import platewise
from platewise.profiles import Scorer, Scores

if TYPE_CHECKING:
    from platewise.profiles import Screen


class Distance(Scorer):
    """The distance of each well from the negative controls. A typical held-out control is at 1."""

    name = "distance"

    @override
    def score(self, screen: Screen) -> Scores:
        from .distance import score_distance

        return score_distance(screen)


class Replicates(Scorer):
    """Mean average precision (mAP): whether replicates are more similar to each other than to controls."""

    name = "replicates"

    @override
    def score(self, screen: Screen) -> Scores:
        from .replicates import score_replicates

        return score_replicates(screen)


class Standout(Scorer):
    """Whether a single feature separates a treatment's replicates from the negative controls."""

    name = "standout"

    @override
    def score(self, screen: Screen) -> Scores:
        from .standout import find_standouts

        return find_standouts(screen)


class Hits(Scorer):
    """Calls hits by replicate mAP, by distance if there are too few replicates, and by a single feature."""

    name = "hits"
    version = 3

    fdr: float = Field(0.05, gt=0, lt=1)
    """The false discovery rate."""

    @override
    def score(self, screen: Screen) -> Scores:
        from .hits import call_hits

        return call_hits(screen, fdr=self.fdr)


class Toxicity(Scorer):
    """Cells per usable imaged area, relative to the negative controls. A lethal treatment is a hit."""

    name = "toxicity"
    version = 2

    toxic: float = Field(0.5, ge=0, le=1)
    """A treatment with a lower viability is toxic."""
    lethal: float = Field(0.1, ge=0, le=1)
    """A treatment with a lower viability is lethal."""

    @override
    def score(self, screen: Screen) -> Scores:
        from .toxicity import score_toxicity

        return score_toxicity(screen, toxic=self.toxic, lethal=self.lethal)


class Similar(Scorer):
    """The annotated treatments with the most similar consensus profiles, by cosine similarity."""

    name = "similar"

    annotation: str | None = None
    """The annotation column. The default is a column named MOA, Mechanism, Target or Pathway."""
    count: int = Field(3, ge=1, le=100)
    """The number of neighbors to list for each treatment."""

    @override
    def score(self, screen: Screen) -> Scores:
        from .similar import find_similar

        return find_similar(screen, annotation=self.annotation, count=self.count)


class Movers(Scorer):
    """The selected features with the largest shifts in each treatment."""

    name = "movers"
    version = 2

    count: int = Field(10, ge=1, le=100)
    """The number of features to list for each treatment."""

    @override
    def score(self, screen: Screen) -> Scores:
        from .movers import find_movers

        return find_movers(screen, count=self.count)


@platewise.hookimpl
def platewise_scorers() -> list[type[Scorer]]:
    return [Distance, Replicates, Standout, Hits, Toxicity, Similar, Movers]
