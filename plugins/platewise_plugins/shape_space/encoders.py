"""Encoders that run the two models as steps of a recipe."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, override

import numpy as np
from pydantic import Field

import platewise
from platewise.models import SavedModel, load_model

from .._shared.morphometry import list_measure_columns
from .classifier import Classifier
from .latent import LatentSpace
from .settings import CLASSIFIER_KIND, DEFAULT_CONFIDENCE, LATENT_KIND, SHIPPED_DIRECTORY


class _ColumnEncoder(platewise.Encoder):
    """An encoder that reads columns of one compartment. Its small model is serialized with the step."""

    model: Path | None = None
    """The model directory that `platewise train` wrote. Defaults to the shipped model."""
    compartment: str = "Cells"
    """The compartment whose columns are read, and to which the new columns are added."""

    @cached_property
    def saved(self) -> SavedModel:
        """The loaded model."""
        return load_model((self.model or SHIPPED_DIRECTORY / self.name).expanduser(), kind=self.name)

    @override
    def identity(self) -> dict[str, Any]:
        settings = self.model_dump(mode="json", exclude={"model"})
        return {"version": self.version, "settings": settings, "model": self.saved.digest}

    @override
    def reads(self, layout: platewise.Layout) -> Sequence[str]:
        return ()

    @override
    def verify(self, layout: platewise.Layout) -> None:
        layout.select_compartments([self.compartment])
        for column in self.reads_columns(layout):
            if not column.startswith(f"{self.compartment}_"):
                raise platewise.SettingError(
                    f"The {self.name} model reads {column}, which is not a column of {self.compartment}. Set "
                    f"{self.name}.compartment, or use `platewise apply` for a model of several compartments."
                )

    @override
    def reads_columns(self, layout: platewise.Layout) -> Sequence[str]:
        return self.saved.trained.preprocessing["columns"] or list_measure_columns(self.compartment)

    def _read_features(self, frame: platewise.Frame) -> np.ndarray:
        return np.column_stack([frame.column(name) for name in self.reads_columns(frame.layout)])


class LatentEncoder(_ColumnEncoder):
    """Each cell's position in the 2-D shape space. The shipped model requires the featurizer morphometry."""

    name = LATENT_KIND

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        return {self.compartment: ["Latent_0", "Latent_1"]}

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        space = LatentSpace(self.saved.trained)
        return {self.compartment: space.encode(space.scale_features(self._read_features(frame)))}


class ClassifierEncoder(_ColumnEncoder):
    """Each cell's phenotype and each well's fractions. The shipped model requires morphometry."""

    name = CLASSIFIER_KIND

    confidence: float = Field(DEFAULT_CONFIDENCE, ge=0, lt=1)
    """A cell is in transition unless the probability of one class exceeds this threshold."""

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        classifier = Classifier(self.saved.trained)
        names = [f"Phenotype_{state}" for state in classifier.states]
        return {self.compartment: names + [f"Probability_{name}" for name in classifier.classes]}

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        classifier = Classifier(self.saved.trained)
        probabilities = classifier.predict_probabilities(self._read_features(frame))
        states = classifier.assign_states(probabilities, self.confidence)[:, None]
        indicators = np.where(states < 0, np.nan, states == np.arange(len(classifier.states)))
        return {self.compartment: np.hstack([indicators, probabilities])}

    @override
    def aggregate(self, values: np.ndarray) -> np.ndarray:
        classified = values[~np.isnan(values[:, 0])]
        return classified.mean(axis=0, dtype=float) if len(classified) else values[0]
