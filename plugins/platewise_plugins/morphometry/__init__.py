"""The 13 shape measures of the morphological latent space, with MATLAB's definitions, in micrometers.

Follows "Representation of high-dimensional cell morphology and morphodynamics in 2-D latent space"
(Cunningham and the Sun lab).
"""

from collections.abc import Mapping, Sequence
from typing import override

import numpy as np

import platewise

from .._shared.morphometry import COLUMN_FAMILY, MEASURES, compute_unit_factors


class Morphometry(platewise.Featurizer):
    """The 13 size, outline and skeleton measures of the shape space, in micrometers."""

    name = "morphometry"

    compartments: tuple[str, ...] | None = None
    """The compartments to measure. Defaults to Cells, or to all compartments if Cells does not exist."""

    @override
    def verify(self, layout: platewise.Layout) -> None:
        if layout.pixel_size is None:
            raise platewise.SettingError(
                "morphometry measures in micrometers, but the pixel size is not known. Set it with "
                "--set pixel_size=UM."
            )

    @override
    def reads(self, layout: platewise.Layout) -> Sequence[str]:
        return ()

    @override
    def columns(self, layout: platewise.Layout) -> Mapping[str, Sequence[str]]:
        default = ("Cells",) if "Cells" in layout.compartments else None
        compartments = layout.select_compartments(self.compartments or default)
        return dict.fromkeys(compartments, tuple(f"{COLUMN_FAMILY}_{measure}" for measure in MEASURES))

    @override
    def measure(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        from .features import measure_morphometry

        unit_factors = compute_unit_factors(frame.layout.pixel_size or np.nan)
        return {
            compartment: measure_morphometry(frame.objects(compartment)) * unit_factors
            for compartment in self.columns(frame.layout)
        }


@platewise.hookimpl
def platewise_featurizers() -> list[type[platewise.Featurizer]]:
    return [Morphometry]
