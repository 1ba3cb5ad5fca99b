"""The featurizer ``hierarchy``."""

from collections.abc import Mapping, Sequence
from typing import override

import numpy as np

import platewise
from platewise.models import fit_levels, select_cell_compartments, survey_levels

from .._shared.shared_fits import are_levels_compatible, build_levels_fit
from .names import FEATURES


class Hierarchy(platewise.Featurizer):
    """MorphoGenie's 35 bulk, global and local features of each object."""

    name = "hierarchy"
    version = 2
    fit_scope = "output"
    sample_size = 12

    channels: tuple[str, ...] | None = None
    """The channels to measure. Defaults to all stains."""
    compartments: tuple[str, ...] | None = None
    """The compartments to measure. Defaults to Cells if it exists, or else to the first compartment."""

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        names = [f"Hierarchy_{name}" for name in FEATURES if name.startswith("Bulk")]
        for channel in layout.select_channels(self.channels):
            names += [f"Hierarchy_{name}_{channel}" for name in FEATURES if not name.startswith("Bulk")]
        return dict.fromkeys(self._select_compartments(layout), names)

    @override
    def survey(self, frame: platewise.Frame) -> Mapping[str, np.ndarray]:
        channels = frame.layout.select_channels(self.channels)
        return survey_levels(frame, channels, self._select_compartments(frame.layout)[0]) if channels else {}

    @override
    def fit(self, surveys: Sequence[Mapping[str, np.ndarray]], layout: platewise.Layout) -> platewise.Fit:
        surveys = [survey for survey in surveys if survey]
        if (levels := fit_levels(surveys)) is None:
            return platewise.Fit(conclusive=False)
        return build_levels_fit(surveys, {"levels": levels})

    @override
    def is_fit_compatible(self, shared: platewise.Fit, plate_fit: platewise.Fit) -> bool:
        return are_levels_compatible(shared, plate_fit)

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        from .features import compute_bulk_features, compute_texture_features

        channels, pixel_size = frame.layout.select_channels(self.channels), frame.layout.pixel_size or 1.0
        levels = fit.arrays.get("levels", [(0.0, 1.0)] * len(channels))
        result = {}
        for compartment in self._select_compartments(frame.layout):
            objects = frame.objects(compartment)
            blocks = [compute_bulk_features(objects, pixel_size)]
            for channel, (black, white) in zip(channels, levels, strict=True):
                values = (frame.intensities(compartment, channel) - black) / (white - black)
                blocks.append(compute_texture_features(objects, values, pixel_size))
            result[compartment] = np.hstack(blocks)
        return result

    def _select_compartments(self, layout: platewise.Layout) -> tuple[str, ...]:
        return layout.select_compartments(self.compartments or select_cell_compartments(layout)[:1])
