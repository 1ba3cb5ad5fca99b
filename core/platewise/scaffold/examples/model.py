"""A kind of model is trained, applied and explained. platewise stores what `train` returns."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import numpy as np

import platewise
from platewise.models import Inputs, Model, Trained

if TYPE_CHECKING:
    import polars as pl

    from platewise.report import Page


class ExampleModel(Model):
    """Fits the median site profile, and reports the distance of each site from it."""

    name = "example"

    @override
    def train(self, inputs: Inputs) -> Trained:
        sites = platewise.models.read_sites(inputs)
        spread = np.nanstd(sites.values, axis=0)
        varies = spread > 0
        return Trained(
            arrays={"center": np.nanmedian(sites.values, axis=0)[varies], "spread": spread[varies]},
            preprocessing={"features": np.array(sites.features)[varies].tolist()},
            summary=f"Fitted {varies.sum()} features on {len(sites)} sites.",
        )

    @override
    def apply(self, trained: Trained, inputs: Inputs, out: Path, settings: Any) -> Path:
        with platewise.atomic_path(out) as temporary_path:
            self._compute_distances(trained, inputs).write_parquet(temporary_path)
        return out

    @override
    def explain(self, trained: Trained, inputs: Inputs, page: Page, settings: Any) -> None:
        page.section("The most distant sites")
        page.table(
            self._compute_distances(trained, inputs).sort("Distance", descending=True, nulls_last=True)
        )

    def _compute_distances(self, trained: Trained, inputs: Inputs) -> pl.DataFrame:
        sites = platewise.models.read_sites(inputs)
        values = np.column_stack([sites.numbers(name) for name in trained.preprocessing["features"]])
        deviations = (values - trained.arrays["center"]) / trained.arrays["spread"]
        return sites.metadata.with_columns(Distance=np.nanmean(np.abs(deviations), axis=1)).fill_nan(None)


@platewise.hookimpl
def platewise_models() -> list[type[Model]]:
    return [ExampleModel]
