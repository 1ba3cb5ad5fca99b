"""The JSON record of a screen. The keys are part of the stored format."""

from typing import Any, NotRequired, TypedDict

from ..results.records import StepIdentity


class DesignRecord(TypedDict):
    """The control selectors as the user typed them, and the full names of the treatment and dose columns."""

    negative: str
    positive: str | None
    treatment: list[str]
    dose: str | None
    within: NotRequired[list[str]]
    """The full names of the columns that define groups, whether they were passed or found."""
    exclude: NotRequired[list[str]]
    readout: NotRequired[list[str]]
    """The read-outs that decided the hits. Empty for a profiling screen. 0.2.0 lacks these three keys."""


class ScreenCounts(TypedDict):
    """The size of a screen, and the number of its hits and lethal treatments."""

    plates: int
    wells: int
    features: int
    selected_features: int
    treatments: int
    hits: int
    lethal: int


class ScreenRecord(TypedDict):
    """The content of ``screen.json``."""

    format: int
    platewise: str
    """The version that wrote the screen."""
    design: DesignRecord
    sources: dict[str, str]
    """The path of each plate's results directory or table."""
    platemap: str | None
    settings: dict[str, Any]
    """The ``[profiles]`` table of the recipe, with its defaults."""
    normalizer: NotRequired[StepIdentity]
    """The version and settings of the normalizer that ``method`` names. 0.2.0 did not record them."""
    scorers: dict[str, StepIdentity]
    counts: ScreenCounts
    summaries: dict[str, dict[str, Any]]
    """The `Scores.summary` of each scorer that has one. The scorer defines the keys."""
    messages: list[str]
    tables: list[str]
    """The names of the parquet files, without their suffix."""
