"""The content of a stored stage score model. The keys and the file name are part of the stored format."""

from collections.abc import Mapping
from typing import Any, TypedDict, cast

from platewise.models import Trained

TREES_FILE_NAME = "trees.ubj"


class Preprocessing(TypedDict):
    """The content of `Trained.preprocessing`."""

    features: list[str]
    """The selected features, in order of decreasing importance."""
    weights: dict[str, float]
    """The weight of each stage, in ascending order."""
    reference: str | None
    """COL=VALUE of the reference wells. It is None with the paper's protocol, as is `reference_degrees`."""
    reference_degrees: int | None
    plates: list[str]
    identity: Mapping[str, Any] | None
    """How the training profiles were measured, if that is known."""


class TukeyTable(TypedDict):
    """The columns of a table with one row per pair of groups."""

    Condition: list[str]
    Against: list[str]
    Difference: list[float]
    Low: list[float]
    High: list[float]
    p: list[float]


class Anova(TypedDict, total=False):
    """A one-way ANOVA with Tukey's test. It is empty if the groups cannot be compared."""

    F: float
    p: float
    tukey: TukeyTable


class Validation(TypedDict):
    """The content of `Trained.validation`: metrics on held-out rows."""

    holdout: str
    wells: int
    sites: int
    accuracy: float
    spearman: float
    site_sd: float
    """The standard deviation of the site scores within a stage."""
    confusion: list[list[int]]
    classifiers: dict[str, list[float]]
    """The accuracy of each classifier in each fold."""
    anova: Anova


def get_preprocessing(trained: Trained) -> Preprocessing:
    """Return `trained.preprocessing` with its type."""
    return cast(Preprocessing, trained.preprocessing)


def get_validation(trained: Trained) -> Validation:
    """Return `trained.validation` with its type."""
    return cast(Validation, trained.validation)
