"""Validating a plate against a recipe, without reading pixels."""

import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

from .. import plates
from .._utils.text import format_truncated_list
from ..errors import SettingError
from ..pipeline.pipeline import Pipeline, get_step_key
from ..pipeline.tracking import TRACKING_KINDS
from ..plates import Plate, Site, open_plate, parse_well
from ..plates.site import compute_fingerprints
from ..recipes.recipe import Recipe
from ..results.identity import hash_well_input
from ..results.reader import resolve_time_index
from ..results.records import Assay, ChannelRoles, PlateSettings, RecipeIdentity, StepIdentity
from ..steps import Step
from .frames import FrameReader

if TYPE_CHECKING:
    import polars as pl

IMAGE_KINDS = ("corrector", "check", "segmenter", "featurizer", "encoder")


def describe_recipe(recipe: Recipe) -> RecipeIdentity:
    """Return the parts of `recipe` that determine the results of any plate."""
    steps = _describe_steps(recipe, IMAGE_KINDS)
    return {
        "steps": steps,
        "order": list(steps),
        "bit_depth": recipe.choices.bit_depth,
        "projection": recipe.choices.projection,
    }


def describe_step(recipe: Recipe, step: Step) -> StepIdentity:
    """Return the identity that a run records for one step of `recipe`."""
    plugin = recipe.registry.get_plugin(step)
    # Authors of single-file plugins rarely raise `version`, so the hash of the source is included.
    return step.identity() | ({"source": plugin.version} if plugin.is_file else {})


def _describe_steps(recipe: Recipe, kinds: Sequence[str]) -> dict[str, StepIdentity]:
    return {get_step_key(step): describe_step(recipe, step) for kind in kinds for step in recipe.steps(kind)}


def get_package_versions(recipe: Recipe) -> dict[str, str]:
    """Return the version of platewise, and of each package that provides an image step of `recipe`."""
    selected = {
        (kind, name) for kind in IMAGE_KINDS + TRACKING_KINDS for name in recipe.choices.get_step_names(kind)
    }
    plugins = [p for p in recipe.registry.plugins if any((s.kind, s.name) in selected for s in p.steps)]
    packages = {plugin.package: plugin.version for plugin in plugins if not plugin.is_file}
    return {"platewise": importlib.metadata.version("platewise")} | packages


@dataclass(frozen=True)
class Plan:
    """A plate, and a recipe that has been validated against it."""

    plate: Plate
    recipe: Recipe
    channel_names: dict[str, str]
    """The name that steps receive, for each stored channel that is used."""
    pipeline: Pipeline
    requested_wells: tuple[str, ...]
    platemap: pl.DataFrame | None
    platemap_path: Path | None = None
    import_failures: tuple[str, ...] = ()
    """The source files that could not be imported."""

    @classmethod
    def from_location(
        cls, location: str, recipe: Recipe, wells: Sequence[str] | None = None, platemap: Path | None = None
    ) -> Self:
        """Open a plate. Raise `SettingError` if `recipe` or `wells` does not match it."""
        channels = recipe.channels
        plate = open_plate(location, channels=channels.names, acquisition=recipe.choices.acquisition)
        try:
            names = channels.map_names(plate.channels)
            layout = replace(
                channels.build_layout(list(names.values())),
                pixel_size=recipe.choices.pixel_size or plate.pixel_size,
                calibration={names[stored]: c for stored, c in plate.calibration.items() if stored in names},
                stored_labels=tuple(plate.stored_labels),
                times=max(site.times for site in plate.sites),
                frame_interval=recipe.choices.frame_interval or plate.frame_interval,
                generated=tuple(sorted(names[stored] for stored in plate.generated if stored in names)),
            )
            pipeline = Pipeline.from_recipe(recipe, layout)
            requested = tuple(plate.wells if wells is None else dict.fromkeys(map(parse_well, wells)))
            if unknown := [well for well in requested if well not in plate.wells]:
                available = format_truncated_list(plate.wells, 24)
                raise SettingError(f"The plate has no well {unknown[0]}. Its wells are: {available}.")
        except SettingError as error:
            raise SettingError(f"{plate.location}: {error}") from None
        table = (
            None
            if platemap is None
            else plates.read_platemap(platemap, plate=plate.barcode, well_column=recipe.choices.well_column)
        )
        resolve_time_index(recipe.choices.time, layout.times, plate.location)
        return cls(plate, recipe, names, pipeline, requested, table, platemap)

    @cached_property
    def sites(self) -> list[Site]:
        """The sites of all wells, including those that were not requested."""
        return self.plate.sites

    @property
    def time_count(self) -> int:
        """The number of time points of the longest site."""
        return self.pipeline.layout.times

    @cached_property
    def plane_count(self) -> int:
        """The number of z planes of the deepest stack."""
        return max(site.image.get_size("z") for site in self.sites)

    @cached_property
    def reader(self) -> FrameReader:
        """The reader of the plate's pixels."""
        required = frozenset(self.pipeline.required_channels)
        return FrameReader(
            self.pipeline.input_layout, self.channel_names, required, self.recipe.choices.projection
        )

    @property
    def input_labels(self) -> Sequence[str]:
        """The plate's stored label images that the segmenter reads."""
        segmenter = self.pipeline.segmenter
        return segmenter.reads_labels(self.pipeline.layout) if segmenter else ()

    @cached_property
    def fingerprints(self) -> dict[tuple[str, int], str]:
        """The fingerprint of each site, by well and site number."""
        values = compute_fingerprints(self.sites, self.input_labels)
        return {(site.well, site.number): value for site, value in zip(self.sites, values, strict=True)}

    def hash_well_input(self, name: str) -> str | None:
        """Return the hash of a well's input, or None if the well is absent or unreadable."""
        well = self.plate.wells.get(name)
        if well is None or well.problem:
            return None
        fingerprints = ((site.number, self.fingerprints[name, site.number]) for site in well.sites)
        return hash_well_input(fingerprints, self.pipeline.layout.frame_interval)

    @cached_property
    def roles(self) -> ChannelRoles:
        """The channels that have each role."""
        layout = self.pipeline.layout
        return {"nuclear": layout.nuclear, "body": list(layout.body), "transmitted": list(layout.transmitted)}

    @cached_property
    def assay(self) -> Assay:
        """What plates must have in common, besides the intensity scale, for their values to be comparable."""
        layout = self.pipeline.layout
        pixel_size = None if layout.pixel_size is None else float(f"{layout.pixel_size:.3g}")
        assay = cast("Assay", describe_recipe(self.recipe))
        assay.update({"channels": list(layout.channels), "roles": self.roles, "pixel_size": pixel_size})
        if layout.generated:
            models = {self.channel_names.get(stored): model for stored, model in self.plate.generated.items()}
            assay["generated"] = {name: models.get(name, "a corrector") for name in layout.generated}
        return assay

    @cached_property
    def settings(self) -> PlateSettings:
        """The assay, and how this plate is read. Changing a value requires ``--overwrite``."""
        stored_names = self.recipe.channels.names or self.plate.channels
        settings = cast("PlateSettings", self.assay.copy())
        settings["acquisition"] = self.recipe.choices.acquisition
        settings["stored_channels"] = [self.channel_names.get(name) for name in stored_names]
        if self.pipeline.tracking:
            steps = _describe_steps(self.recipe, TRACKING_KINDS)
            settings["tracking"] = {**steps, "order": list(steps)}
        return settings
