"""Pseudotime and lineages on any embedding of cells, with PAGA or StaVia.

The modules that import polars, scikit-learn and numba are imported on first use.
"""

from pathlib import Path
from typing import TYPE_CHECKING, override

import platewise
from platewise.models import Inputs, Model, Trained

from .settings import TrajectoryApplySettings, TrajectorySettings

if TYPE_CHECKING:
    from platewise.report import Page


class Trajectory(Model, TrajectorySettings):
    """Orders landmark cells from a root, and gives other cells the values of their nearest landmarks."""

    name = "trajectory"
    apply_settings = TrajectoryApplySettings

    @override
    def train(self, inputs: Inputs) -> Trained:
        from .landmarks import fit_trajectory

        return fit_trajectory(self, inputs)

    @override
    def apply(self, trained: Trained, inputs: Inputs, out: Path, settings: TrajectoryApplySettings) -> Path:
        from .landmarks import project_cells

        return platewise.write_table(project_cells(trained, inputs), out, name="trajectories")

    @override
    def explain(
        self, trained: Trained, inputs: Inputs, page: Page, settings: TrajectoryApplySettings
    ) -> None:
        from .explanation import add_explanation
        from .landmarks import project_cells

        add_explanation(page, trained, project_cells(trained, inputs), settings.label, self.root)


@platewise.hookimpl
def platewise_models() -> list[type[Model]]:
    return [Trajectory]
