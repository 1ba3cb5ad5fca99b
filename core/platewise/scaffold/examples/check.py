"""A check flags frames and cells. Flagged rows stay in the tables, but are excluded from the profiles."""

from collections.abc import Mapping, Sequence
from typing import override

import numpy as np

import platewise


class ExampleCheck(platewise.Check):
    """Flags frames whose nuclear stain has a bright background, and cells that are too small."""

    name = "example"

    max_background: float = 0.5
    """The maximum background, as a fraction of the camera's range."""
    min_area: int = 20
    """The minimum area of a cell in its first compartment, in pixels."""

    @override
    def verify(self, layout: platewise.Layout) -> None:
        layout.require_nuclear()

    @override
    def columns(self, layout: platewise.Layout) -> Sequence[str]:
        return ["Example_Background"]

    @override
    def check(self, frame: platewise.Frame, fit: platewise.Fit) -> platewise.Verdict:
        background = float(np.percentile(frame.raw(frame.layout.require_nuclear()), 5))
        flags = ["bright background"] if background > self.max_background else []
        return platewise.Verdict({"Example_Background": background}, flags)

    @override
    def cell_flags(self, layout: platewise.Layout) -> Mapping[str, bool]:
        return {"Example_Small": True}

    @override
    def flag_cells(self, frame: platewise.Frame, fit: platewise.Fit) -> Mapping[str, np.ndarray]:
        objects = frame.objects(frame.layout.compartments[0])
        return {"Example_Small": objects.ids[objects.area < self.min_area]}


@platewise.hookimpl
def platewise_checks() -> list[type[platewise.Check]]:
    return [ExampleCheck]
