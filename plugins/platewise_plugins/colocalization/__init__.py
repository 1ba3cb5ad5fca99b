"""Colocalization of channel pairs, as in CellProfiler's MeasureColocalization."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import override

import numpy as np
from pydantic import Field

import platewise

from .definitions import FEATURES, CostesSearch, Metric


class Colocalization(platewise.Featurizer):
    """Measures the correlation and overlap of each pair of channels within each object."""

    name = "colocalization"

    channels: tuple[str, ...] | None = None
    """The channels whose pairs are measured. The default is all except transmitted light."""
    compartments: tuple[str, ...] | None = None
    """The compartments to measure. The default is all."""
    metrics: tuple[Metric, ...] = Field(tuple(FEATURES), min_length=1)
    """The metrics to compute: any of correlation, overlap (includes K), manders, rwc and costes."""
    threshold: float = Field(15, ge=0, le=99)
    """The intensity threshold for overlap, manders and rwc, as a percentage of each object's maximum."""
    costes: CostesSearch = "faster"
    """The search method for the Costes thresholds: faster, fast or accurate."""

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        names = [
            "Correlation_" + feature.format(*pair)
            for pair in combinations(layout.select_channels(self.channels), 2)
            for metric, features in FEATURES.items()
            if metric in self.metrics
            for feature in features
        ]
        return dict.fromkeys(layout.select_compartments(self.compartments), names)

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        from .coefficients import compute_coefficients
        from .costes import compute_costes_thresholds
        from .ranks import Ranks, iterate_compartment_ranks

        channels = frame.layout.select_channels(self.channels)
        compartments = frame.layout.select_compartments(self.compartments)
        thresholds = None
        if "costes" in self.metrics:
            thresholds = compute_costes_thresholds(
                [frame.images[name] for name in channels], frame.camera_max, self.costes
            )
        ranks_by_compartment: Iterable[tuple[str, Sequence[Ranks] | None]] = dict.fromkeys(
            compartments
        ).items()
        if "rwc" in self.metrics:
            ranks_by_compartment = iterate_compartment_ranks(frame, compartments, channels)
        return {
            name: compute_coefficients(
                [frame.intensities(name, channel) for channel in channels],
                frame.objects(name).offsets,
                metrics=self.metrics,
                fraction=self.threshold / 100,
                costes=thresholds,
                ranks=ranks,
            )
            for name, ranks in ranks_by_compartment
        }


@platewise.hookimpl
def platewise_featurizers() -> Sequence[type[platewise.Featurizer]]:
    return [Colocalization]
