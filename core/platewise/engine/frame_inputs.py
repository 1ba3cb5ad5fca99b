"""Opening plates and finished runs as sources of frames, with the fits that `run` would use."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, override

import polars as pl

from .. import columns
from .._utils.hashing import hash_json
from ..errors import InputError
from ..execution.pool import InlinePool
from ..frames.frame import Layout
from ..frames.intensity_scale import Scale
from ..pipeline.pipeline import Pipeline, get_step_key
from ..plates import read_platemap
from ..recipes.recipe import Recipe
from ..results.directories import OutputDirectory, PlateDirectory
from ..results.fits import DirectoryFitStore, MemoryFitStore, PlateFitKey, SharedFitKey
from ..results.identity import get_recorded_assay, list_differences
from ..results.reader import PlateResults, find_results
from ..results.records import RunRecord
from ..steps import Corrector, Fit
from .fitting import Fitter, hash_fit_basis
from .frame_sources import PlateFrames
from .frames import FrameReader, FrameStream, StoredSegmentation
from .plan import Plan, describe_step
from .sampling import Sampler
from .sources import find_sources


@dataclass(frozen=True)
class _PartialRecipe(Recipe):
    """A recipe that has only the steps of `kinds`."""

    kinds: tuple[str, ...]

    @override
    def steps(self, kind: str) -> tuple[Any, ...]:
        return super().steps(kind) if kind in self.kinds else ()


@dataclass(frozen=True)
class FrameInputs:
    """Plates, microscope directories and output directories of runs, and how to prepare their frames."""

    paths: Sequence[str | Path]
    recipe: Recipe
    platemap: Path | None
    import_directory: Path
    is_segmented: bool
    is_corrected: bool
    _fit_store: MemoryFitStore = field(default_factory=MemoryFitStore)

    def open_plates(self) -> list[PlateFrames]:
        """Fit every plate. Call this inside `restart_when_scale_widens`."""
        plates: list[PlateFrames] = []
        unmeasured_paths = []
        for path in dict.fromkeys(self.paths):
            if (
                PlateDirectory(Path(path)).record_path.exists()
                or OutputDirectory(Path(path)).record_path.exists()
            ):
                plates += map(self._open_results, find_results(path))
            else:
                unmeasured_paths.append(path)
        for source in (
            find_sources(unmeasured_paths, self.import_directory, self.recipe) if unmeasured_paths else ()
        ):
            source.import_images(self.recipe)
            plates.append(self._open_plate(source.plate_location))
        if duplicates := [name for name, count in Counter(plate.id for plate in plates).items() if count > 1]:
            raise InputError(f"Two of the inputs are the plate {duplicates[0]}. Pass it once, or rename one.")
        if not any(plate.frame_keys for plate in plates):
            raise InputError(f"{', '.join(map(str, self.paths))} holds no usable site. See the run's report.")
        return plates

    @cached_property
    def _partial_recipe(self) -> Recipe:
        # Without the segmenter, a model that needs no cells accepts plates that the segmenter would reject.
        kinds = ("corrector",) * self.is_corrected + ("check", "segmenter") * self.is_segmented
        choices = self.recipe.choices.model_copy(update={"tracker": ""})
        return _PartialRecipe(choices, self.recipe.tables, self.recipe.registry, kinds)

    def _build_fitter(self, plan: Plan) -> Fitter:
        return Fitter(
            Sampler(plan, InlinePool()), self._fit_store, self._fit_store, has_dependent_plates=True
        )

    def _open_plate(self, location: str) -> PlateFrames:
        plan = Plan.from_location(location, self._partial_recipe, platemap=self.platemap)
        fitter = self._build_fitter(plan)
        with fitter.widen_scale_on_error():
            stream = fitter.open_stream()
        identity = hash_fit_basis(plan, stream, list(plan.fingerprints.values()))
        keys = [
            (site.well, site.number, time_index) for site in plan.sites for time_index in range(site.times)
        ]
        return PlateFrames(fitter, stream.require_channels(stream.reader.layout.stains), identity, keys)

    def _open_results(self, results: PlateResults) -> PlateFrames:
        record = results.record
        stored_names = zip(results.plate.channels, record["settings"]["stored_channels"], strict=True)
        names = {stored: name for stored, name in stored_names if name}
        layout = self._restore_layout(results, set(names.values()))
        corrector_names = record["recipe"]["correctors"] if self.is_corrected else ()
        correctors = tuple(_restore_corrector(results, name, self.recipe) for name in corrector_names)
        fits = {
            key: read_fit(results, key)
            for key in (get_step_key(step) for step in correctors if step.fit_scope)
        }
        pipeline = Pipeline(layout, correctors, fits=fits)

        sites = results.sites().drop_nulls(columns.CELL_COUNT)
        rows = sites.select(columns.WELL, columns.SITE, columns.TIME, columns.FLAGS).rows()
        flags = {(well, site, time_index): (text,) if text else () for well, site, time_index, text in rows}
        stream = FrameStream(
            FrameReader(layout, names, frozenset(layout.stains), record["recipe"]["projection"]),
            Scale(record["scale"]["divisor"], record["scale"]["reason"]),
            pipeline,
            StoredSegmentation(results, flags) if self.is_segmented else None,
            validates_scale=False,
        )
        wells = tuple(well for well, state in record["wells"].items() if state != "pending")
        plan = Plan(results.plate, self._partial_recipe, names, pipeline, wells, self._read_platemap(results))
        identity = hash_json([record["basis"], record.get("tables"), record["started"], self.is_corrected])
        return PlateFrames(
            self._build_fitter(plan), stream, identity, [key for key in flags if not flags[key]]
        )

    def _restore_layout(self, results: PlateResults, stored_channels: set[str]) -> Layout:
        """Return the layout of a run's frames, with the calibration that the recipe overrides."""
        record = results.record
        return replace(
            restore_layout(record, stored_channels),
            compartments=tuple(record["compartments"]) if self.is_segmented else (),
            pixel_size=self.recipe.choices.pixel_size or record["plate"]["pixel_size"],
            stored_labels=tuple(results.plate.stored_labels),
            frame_interval=self.recipe.choices.frame_interval or record["plate"]["frame_interval"],
        )

    def _read_platemap(self, results: PlateResults) -> pl.DataFrame | None:
        if self.platemap:
            return read_platemap(
                self.platemap, plate=results.plate.barcode, well_column=self.recipe.choices.well_column
            )
        path = PlateDirectory(results.folder).get_table_path("platemap")
        return pl.read_parquet(path, glob=False) if path.exists() else None


def restore_layout(record: RunRecord, stored_channels: Collection[str]) -> Layout:
    """Return the layout of a run's frames without labels, and without the channels that correctors added."""
    roles = record["roles"]

    def select_stored(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in stored_channels)

    return Layout(
        select_stored(record["settings"]["channels"]),
        nuclear=roles["nuclear"] if roles["nuclear"] in stored_channels else None,
        body=select_stored(roles["body"]),
        transmitted=select_stored(roles["transmitted"]),
        pixel_size=record["plate"]["pixel_size"],
        times=record["plate"]["times"],
        frame_interval=record["plate"]["frame_interval"],
        generated=select_stored(record["identity"].get("generated", ())),
    )


def _restore_corrector(results: PlateResults, name: str, recipe: Recipe) -> Corrector:
    """Rebuild a run's corrector. Unrecorded settings, such as a model's path, come from `recipe`."""
    identity = results.record["settings"]["steps"][f"corrector.{name}"]
    tables = {name: {**recipe.tables.get(name, {}), **identity["settings"]}}
    step: Corrector = replace(recipe, tables=tables).step("corrector", name)
    if differences := list_differences(identity, describe_step(recipe, step)):
        raise InputError(
            f"{results.folder} was corrected with another {name} ({differences[0]}). Run the plate again, or "
            "pass the plate itself."
        )
    return step


def read_fit(results: PlateResults, step_key: str) -> Fit:
    """Return the fit that a run used for one step."""
    store = DirectoryFitStore(OutputDirectory(results.folder.parent))
    plate_key = PlateFitKey(step_key, results.folder.name)
    assay_hash = hash_json([get_recorded_assay(results.record), results.record["scale"]["divisor"]])
    for key in (plate_key, SharedFitKey(step_key, assay_hash)):
        record, arrays = store.read_fit(key)
        if record:
            return Fit(arrays, record["summary"])
    raise InputError(
        f"{store.get_path(plate_key)} is missing. Run the plate again, or pass the plate itself."
    )
