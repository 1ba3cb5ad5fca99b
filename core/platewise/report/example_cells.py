"""Images of treated cells and of control cells from the same plate, at the same contrast and scale."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ..columns import CELL_COUNT, OBJECT_NUMBER, PLATE, SITE, TIME, USED, WELL, WITHIN_GROUP
from ..errors import InputError
from ..profiles.matrices import compute_column_mean, compute_column_quantile
from ..results.reader import PlateResults
from ..results.records import RunRecord
from .micrographs import Display
from .pictures import Picture

log = logging.getLogger(__name__)

TREATED_CELL_COUNT, CONTROL_CELL_COUNT = 3, 1
CELL_IMAGE_SIZE, SITE_IMAGE_SIZE = 160, 400
MAX_FAILURES = 3
"""No further wells are read after this many errors, because each attempt may wait for a network timeout."""
_APPEARANCE_PATTERN = re.compile("_AreaShape_Area$|_Intensity_MeanIntensity_")

type Comparison = tuple[list[Picture | str], list[Picture]]
"""The pictures of a treatment, optionally followed by a color legend, and the pictures of its control."""


def open_run_results(sources: Mapping[str, Path]) -> dict[str, PlateResults]:
    """Open the sources of a screen that are run results and still exist, by plate id."""
    results = {}
    for plate, path in sources.items():
        try:
            results[plate] = PlateResults(path)
        except InputError:
            log.debug("%s is not the results directory of a plate", path)
    return results


@dataclass(frozen=True)
class _Control:
    """The pictures of a negative control well, and the contrast and crop size that it determines."""

    display: Display
    crop_size: int
    cells: list[Picture]
    site: Picture


class ExampleRenderer:
    """Renders example images for the treatments of a screen. `wells` is the screen's ``well_scores``."""

    def __init__(self, plates: Mapping[str, PlateResults], wells: pl.DataFrame) -> None:
        self._plates = plates
        if WITHIN_GROUP not in wells.columns:
            wells = wells.with_columns(pl.lit(None, pl.String).alias(WITHIN_GROUP))
        self._wells = wells.filter(pl.col(PLATE).is_in(list(plates)), pl.col("Status") != "no usable images")
        self._controls: dict[tuple[str, str | None, str | None], _Control] = {}
        self.errors: list[str] = []

    def render_comparison(
        self, treatment: str, features: Sequence[str] = (), *, full_site: bool = False
    ) -> Comparison:
        """Render the treatment's median well and a control: cells typical in `features`, or a full site."""
        wells = self._wells.filter(Treatment=treatment)
        wells = wells if full_site else wells.filter(Status="scored")
        if not len(wells) or len(self.errors) >= MAX_FAILURES:
            return [], []
        plate, well, group = _find_median_well(wells, "Viability" if full_site else "Distance")
        results = self._plates[plate]
        try:
            control = self._render_control(results, group, _find_dominant_stain(results.record, features))
            if full_site:
                sites = pl.scan_parquet(results.folder / "sites.parquet", glob=False)
                time_index = _get_profile_time(results.record)
                usable = sites.filter(USED, pl.col(WELL) == well, pl.col(TIME) == time_index)
                site = usable.select(SITE).collect().item(0, 0)
                pixels = control.display.render_image(results.images(well, site), SITE_IMAGE_SIZE)
                return [Picture.of(pixels, _format_caption(treatment, plate, well, site))], [control.site]
            site, ids = _find_typical_cells(results, well, features, TREATED_CELL_COUNT)
            images, labels = results.images(well, site), _read_cell_labels(results, well, site)
            caption = _format_caption(treatment, plate, well, site)
            cells = [
                Picture.of(control.display.render_image(crop, CELL_IMAGE_SIZE), caption)
                for crop in _crop_cells(images, labels, ids, control.crop_size)
            ]
            return [*cells, control.display.format_legend()], control.cells
        except Exception as error:  # The hit calls remain valid if the images were moved or damaged.
            log.debug("Cannot render well %s of %s", well, plate, exc_info=True)
            self.errors.append(str(error))
            return [], []

    def _render_control(self, results: PlateResults, group: str | None, stain: str | None) -> _Control:
        if (key := (results.id, group, stain)) not in self._controls:
            negatives = self._wells.filter(pl.col(PLATE) == results.id, Role="negative", Status="scored")
            _, well, _ = _find_median_well(
                negatives.filter(pl.col(WITHIN_GROUP).eq_missing(group)), "Distance"
            )
            site, ids = _find_typical_cells(results, well, (), CONTROL_CELL_COUNT)
            images, labels = results.images(well, site), _read_cell_labels(results, well, site)
            display = Display.from_images(images, results.record["roles"], required_stain=stain)
            areas = np.unique(labels[labels > 0], return_counts=True)[1]
            crop_size = max(24, round(2.2 * np.sqrt(np.median(areas))))
            caption = _format_caption("Control", results.id, well, site)
            cells = [
                Picture.of(display.render_image(crop, CELL_IMAGE_SIZE), caption)
                for crop in _crop_cells(images, labels, ids, crop_size)
            ]
            site_picture = Picture.of(display.render_image(images, SITE_IMAGE_SIZE), caption)
            self._controls[key] = _Control(display, crop_size, cells, site_picture)
        return self._controls[key]


def _find_dominant_stain(record: RunRecord, features: Sequence[str]) -> str | None:
    """Return the non-nuclear channel that occurs most often in the names of `features`."""
    stains = [name for name in record["settings"]["channels"] if name != record["roles"]["nuclear"]]
    counts = Counter(stain for feature in features for stain in stains if f"_{stain}_" in f"{feature}_")
    return max(counts, key=counts.__getitem__, default=None)


def _find_median_well(wells: pl.DataFrame, column: str) -> tuple[str, str, str | None]:
    """Return the plate, well and group with the median of `column`, or of the cell count if it is absent."""
    sort_key = column if column in wells.columns else CELL_COUNT
    return wells.sort(sort_key, PLATE, WELL).select(PLATE, WELL, WITHIN_GROUP).row((len(wells) - 1) // 2)


def _format_caption(name: str, plate: str, well: str, site: int) -> str:
    return f"{name}: {plate}, {well} site {site}"


def _get_profile_time(record: RunRecord) -> int:
    time: int = record["recipe"]["time"]
    return time % record["plate"]["times"]


def _read_cell_labels(results: PlateResults, well: str, site: int) -> np.ndarray:
    labels = results.labels(well, site)
    return labels["Cells"] if "Cells" in labels else next(iter(labels.values()))


def _find_typical_cells(
    results: PlateResults, well: str, features: Sequence[str], count: int
) -> tuple[int, list[int]]:
    """Return the site with the most cells, and the ids of its `count` cells closest to the well's median."""
    cells = results.cells(well, platemap=False)
    names = [name for name in cells.columns if name in features or _APPEARANCE_PATTERN.search(name)]
    cells = cells.select(SITE, TIME, OBJECT_NUMBER, USED, *names)
    cells = cells.filter(USED, pl.col(TIME) == _get_profile_time(results.record))
    # The constant column preserves the row count if `names` is empty.
    values = cells.select(*names, constant=pl.col(SITE) * 0.0).to_numpy().astype(float)
    deviations = np.abs(values - compute_column_quantile(values))
    distance = np.nansum(deviations / np.fmax(compute_column_mean(deviations), 1e-12), axis=1)
    site = cells[SITE].mode().sort()[0]
    ranked = (
        cells.with_columns(distance=distance).filter(pl.col(SITE) == site).sort("distance", OBJECT_NUMBER)
    )
    return site, ranked[OBJECT_NUMBER].head(count).to_list()


def _crop_cells(
    images: Mapping[str, np.ndarray], labels: np.ndarray, ids: list[int], size: int
) -> list[dict[str, np.ndarray]]:
    """Crop a square around each cell, shifted inward where it would cross the image border."""
    size, crops = min(size, *labels.shape), []
    for cell_id in ids:
        if len(pixels := np.argwhere(labels == cell_id)):
            center = pixels.mean(axis=0).astype(int)
            top, left = np.clip(center - size // 2, 0, np.subtract(labels.shape, size))
            box = np.s_[top : top + size, left : left + size]
            crops.append({name: image[box] for name, image in images.items()})
    return crops
