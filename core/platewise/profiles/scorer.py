"""The base class of scorer steps, and their output."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..steps import Step

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

    from .screen import Screen

    type Column = np.ndarray | pl.Series | Sequence[Any]


@dataclass(frozen=True)
class Scores:
    """The output of a scorer. Each column has one value per row of its table. NaN is stored as null."""

    wells: Mapping[str, Column] = field(default_factory=dict)
    """Columns of ``well_scores.parquet``, in the order of ``screen.wells``."""
    treatments: Mapping[str, Column] = field(default_factory=dict)
    """Columns of ``hits.parquet``, in the order of ``screen.treatments``."""
    plates: Mapping[str, Column] = field(default_factory=dict)
    """Columns of ``plates.parquet``, in the order of ``screen.plates``."""
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """Additional tables, each stored as ``<name>.parquet``."""
    summary: Mapping[str, Any] = field(default_factory=dict)
    """Values that describe the entire screen, stored in ``screen.json`` under the scorer's name."""
    messages: Sequence[str] = ()
    """Warnings for the user. They are logged, and shown at the top of the report."""
    revisions: Mapping[str, Column] = field(default_factory=dict)
    """New values of existing columns of ``screen.treatments``, such as ``Hit`` and ``Status``."""
    well_revisions: Mapping[str, Column] = field(default_factory=dict)
    """New values of existing columns of ``screen.wells``."""


class Scorer(Step):
    """A step that scores the wells, treatments or plates of a screen. Scorers run in the recipe's order."""

    kind = "scorer"

    @abstractmethod
    def score(self, screen: Screen) -> Scores:
        """Score a screen.

        Parameters
        ----------
        screen
            The wells, treatments and plates, with the columns of earlier scorers. Do not modify its arrays.

        Returns
        -------
        Scores
            The new columns, tables and messages. Column and table names must not be in use already.
        """
