"""Neighbors of each object within its compartment, as in CellProfiler's MeasureObjectNeighbors."""

from collections.abc import Mapping, Sequence
from typing import Literal, override

import numpy as np
import pydantic

import platewise

Distance = int | Literal["adjacent", "expanded"]

FEATURES = (
    "NumberOfNeighbors", "PercentTouching", "FirstClosestObjectNumber", "FirstClosestDistance",
    "SecondClosestObjectNumber", "SecondClosestDistance", "AngleBetweenNeighbors",
)  # fmt: skip
MAX_DISTANCE = 1000


class Neighbors(platewise.Featurizer):
    """Measures each object's neighbor count, its outline in contact, and its two closest objects."""

    name = "neighbors"

    compartments: tuple[str, ...] | None = None
    """The compartments to measure. The default is all except Cytoplasm."""
    distances: tuple[Distance, ...] | None = None
    """Pixels, "adjacent" or "expanded". The default is 1 for Nuclei, and otherwise 5 and adjacent."""

    @pydantic.field_validator("distances", mode="wrap")
    @classmethod
    def _validate_distances(
        cls, value: object, validate: pydantic.ValidatorFunctionWrapHandler
    ) -> tuple[Distance, ...] | None:
        message = f"each distance must be an integer from 1 to {MAX_DISTANCE}, adjacent or expanded"
        try:
            distances: tuple[Distance, ...] | None = validate(value)
        except pydantic.ValidationError:
            raise ValueError(message) from None
        if any(
            isinstance(distance, int) and not 1 <= distance <= MAX_DISTANCE for distance in distances or ()
        ):
            raise ValueError(message)
        return distances and tuple(dict.fromkeys(distances))

    def _select_distances(self, layout: platewise.Layout) -> dict[str, tuple[Distance, ...]]:
        return {
            name: self.distances or ((1,) if name.casefold() == "nuclei" else (5, "adjacent"))
            for name in layout.select_compartments(self.compartments)
            if self.compartments is not None or name.casefold() != "cytoplasm"
        }

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        return {
            name: [
                f"Neighbors_{feature}_{str(distance).title()}"
                for distance in distances
                for feature in FEATURES
            ]
            for name, distances in self._select_distances(layout).items()
        }

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        from .closest import measure_closest_objects
        from .contacts import expand_objects, measure_contacts

        features = {}
        for name, distances in self._select_distances(frame.layout).items():
            objects = frame.objects(name)
            closest = measure_closest_objects(objects)
            columns = []
            for distance in distances:
                contact_objects = expand_objects(objects) if distance == "expanded" else objects
                columns += [
                    measure_contacts(contact_objects, distance if isinstance(distance, int) else 1),
                    closest,
                ]
            features[name] = np.hstack(columns)
        return features


@platewise.hookimpl
def platewise_featurizers() -> list[type[platewise.Featurizer]]:
    return [Neighbors]
