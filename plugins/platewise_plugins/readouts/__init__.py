"""Scorers of single read-outs. Each class imports its implementation on first use."""

from typing import TYPE_CHECKING, Literal, Self, override

from pydantic import Field, model_validator

import platewise
from platewise.profiles import Scorer, Scores

if TYPE_CHECKING:
    from platewise.profiles import Screen


class Readouts(Scorer):
    """Percent of control, robust z, B-score, SSMD and hits, for the read-outs that --readout selects."""

    name = "readouts"

    fdr: float = Field(0.05, gt=0, lt=1)
    """The false discovery rate, over all treatments and read-outs."""
    direction: Literal["both", "increase", "decrease"] = "both"
    """The changes of a read-out that can be hits."""
    threshold: float | None = None
    """The value of the metric that a hit must reach. If set, it decides the hits instead of the FDR."""
    metric: Literal["RobustZ", "BScore", "SSMD", "PercentOfControl", "PercentInhibition"] = "RobustZ"
    """The score that the threshold applies to."""

    @model_validator(mode="after")
    def _validate_threshold(self) -> Self:
        if self.threshold is None:
            return self
        neutral = 100 * (self.metric == "PercentOfControl")
        if self.threshold == neutral:
            raise ValueError(
                f"threshold={neutral} is the {self.metric} of the controls. Choose another value"
            )
        is_contradictory = (
            self.direction == "increase"
            if self.threshold < neutral
            else self.direction == "decrease" and neutral
        )
        if is_contradictory and self.metric != "PercentInhibition":
            raise ValueError(
                f"{self.metric} cannot reach threshold={self.threshold:g} with direction={self.direction}. "
                "Change one of them"
            )
        return self

    @override
    def score(self, screen: Screen) -> Scores:
        from .scores import score_readouts

        return score_readouts(screen, self) if screen.raw.readouts else Scores()


class Genes(Scorer):
    """Calls a gene where independent siRNAs or guides are hits with the same phenotype."""

    name = "genes"

    gene: str | None = None
    """The gene column, if it is not named like Gene or GeneSymbol."""
    reagent: str | None = None
    """The reagent column, if it is not named like siRNA, sgRNA, Guide or Reagent."""
    min_reagents: int = Field(2, ge=1)
    """The number of reagents that must agree."""

    @override
    def score(self, screen: Screen) -> Scores:
        from .genes import call_genes

        return call_genes(screen, gene=self.gene, reagent=self.reagent, min_reagents=self.min_reagents)


class Separation(Scorer):
    """Z' and SSMD of the positive against the negative controls, for each plate and each feature."""

    name = "separation"

    readout: str | None = None
    """The feature or score for each plate's Z' and SSMD. By default the first read-out, or ControlAxis."""

    @override
    def score(self, screen: Screen) -> Scores:
        from .separation import score_separation

        return score_separation(screen, readout=self.readout)


class Dose(Scorer):
    """A four-parameter curve for each dose series, with its EC50."""

    name = "dose"

    responses: tuple[str, ...] = Field(("Effect",), min_length=1)
    """The features or well scores to fit curves to, such as Viability. With --readout, the read-outs."""
    axis: Literal["auto", "log", "linear"] = "auto"
    """Use log for concentrations, and linear for ranks and logarithms. With auto, the doses decide."""

    @override
    def score(self, screen: Screen) -> Scores:
        from .dose import score_doses

        readouts = () if "responses" in self.model_fields_set else screen.raw.readouts
        return score_doses(screen, responses=readouts or self.responses, axis=self.axis)


@platewise.hookimpl
def platewise_scorers() -> list[type[Scorer]]:
    return [Readouts, Genes, Separation, Dose]
