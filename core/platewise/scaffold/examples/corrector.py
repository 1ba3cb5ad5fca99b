"""A corrector modifies a frame's images before any other step runs."""

from collections.abc import Mapping, Sequence
from typing import override

import numpy as np

import platewise


class ExampleCorrector(platewise.Corrector):
    """Subtracts each stain's background, which is estimated from a sample of the plate."""

    name = "example"
    fit_scope = "plate"

    percentile: float = 1.0
    """The percentile of a frame's pixels that estimates its background."""

    @override
    def survey(self, frame: platewise.Frame) -> Mapping[str, np.ndarray]:
        return {name: np.percentile(frame.images[name], [self.percentile]) for name in frame.layout.stains}

    @override
    def fit(self, surveys: Sequence[Mapping[str, np.ndarray]], layout: platewise.Layout) -> platewise.Fit:
        if not surveys:
            return platewise.Fit(summary="No background is subtracted: no site is usable.", conclusive=False)
        levels = {name: np.median([survey[name] for survey in surveys], axis=0) for name in layout.stains}
        return platewise.Fit(levels, f"The background comes from {len(surveys)} sites.")

    @override
    def correct(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        return {name: np.maximum(frame.images[name] - level, 0) for name, level in fit.arrays.items()}


@platewise.hookimpl
def platewise_correctors() -> list[type[platewise.Corrector]]:
    return [ExampleCorrector]
