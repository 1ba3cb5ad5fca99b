"""The recipe, intensity scale, corrections and fits of a run, for the result of `PlateResults.images`."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..errors import InputError, PlatewiseError, SettingError
from ..frames.channels import ChannelSettings
from ..frames.frame import Frame, Layout
from ..frames.intensity_scale import Scale
from ..pipeline.pipeline import Pipeline, get_step_key
from ..recipes.recipe import Recipe
from ..results.identity import list_differences
from ..results.records import RunRecord
from ..results.site_images import ImageSource
from ..steps import Fit, ImageStep
from .frame_inputs import read_fit, restore_layout
from .plan import describe_step

log = logging.getLogger(__name__)

_RESTORED_CHOICES = {"correctors", "segmenter", "featurizers", "encoders"}
"""``plugins`` is absent, because reading results must not execute the files that they name."""


@dataclass(frozen=True)
class RunContext:
    """A frame's run, and the caller's settings, which take precedence over the run's."""

    source: ImageSource
    overrides: Recipe

    @property
    def record(self) -> RunRecord:
        """The content of the run's ``run.json``."""
        return self.source.results.record

    def restore_steps(self, kind: str) -> tuple[Any, ...]:
        """Return the run's steps of one kind, or those that the caller selected.

        A run does not record the paths of models, so the caller must supply them. A featurizer or encoder
        that cannot be restored is omitted with a warning, because no other value depends on it.
        """
        steps = []
        is_selected = not self.overrides.choices.model_fields_set.isdisjoint([kind, f"{kind}s"])
        for name in dict.fromkeys(self._recipe.choices.get_step_names(kind)):
            is_configured = is_selected or name in self.overrides.tables
            try:
                step = self._recipe.step(kind, name)
                if not is_configured and (differences := self._list_differences(step)):
                    raise SettingError(f"It has changed ({differences[0]}).")
                steps.append(step)
            except PlatewiseError as error:
                if is_configured:
                    raise
                message = (
                    f"The {kind} {name!r} of {self.source.results.folder} cannot be restored. {error} "
                    "Pass the run's recipe as recipe=, or pass dict(images) to ignore the run's settings."
                )
                if kind in ("corrector", "segmenter"):
                    raise SettingError(message) from None
                log.warning("%s Its columns are omitted.", message)
        return tuple(steps)

    def build_frame(self, images: Mapping[str, np.ndarray], pixel_size: float | None) -> Frame:
        """Return `images` scaled and corrected as in the run, with the run's roles and pixel size."""
        scale, bit_depth = self._run_scale, self.overrides.choices.bit_depth
        if bit_depth and scale.divisor > 1:
            scale = Scale.from_bit_depth(bit_depth, "bit_depth")
        raw = {name: self._scale_image(image, scale) for name, image in images.items()}
        corrected = dict(raw)
        if self._correction.correctors:
            # The fits are valid only on the run's scale.
            gain = np.float32(self._run_scale.divisor / scale.divisor)
            corrected |= {name: image * gain for name, image in self._correct_images(images).items()}
        channels = self._merge_channel_settings()
        names = channels.map_names(list(corrected))
        layout = self._build_layout(channels, names, pixel_size)
        old_names = {new: old for old, new in names.items()}
        return Frame(
            layout,
            {name: corrected[old_names[name]] for name in layout.channels},
            scale.camera_max,
            uncorrected={new: raw[old] for old, new in names.items() if old in raw},
            read_stored_labels=partial(self.source.site.read_labels, time=self.source.time_index),
            time=self.source.time_index,
        )

    def read_fits(self, steps: Collection[ImageStep], frame: Frame) -> dict[str, Fit]:
        """Return the run's fits of those `steps` whose settings and input are the same as in the run."""
        compartments = set(frame.layout.compartments)
        if (
            replace(frame.layout, compartments=()) != self._correction.layout
            or (compartments and compartments != set(self.record["compartments"]))
            or frame.camera_max != self._run_scale.camera_max
            or [*map(get_step_key, self._correction.correctors)] != self._list_run_correctors()
        ):
            return {}
        keys = [get_step_key(step) for step in steps if step.fit_scope and not self._list_differences(step)]
        return {key: read_fit(self.source.results, key) for key in keys}

    @cached_property
    def _recipe(self) -> Recipe:
        choices = {key: self.record["recipe"][key] for key in _RESTORED_CHOICES}
        choices |= self.overrides.choices.model_dump(include=_RESTORED_CHOICES, exclude_unset=True)
        tables: dict[str, dict[str, Any]] = {}
        for key, identity in self.record["settings"]["steps"].items():
            tables.setdefault(key.partition(".")[2], {}).update(identity.get("settings", {}))
        for name, table in self.overrides.tables.items():
            tables.setdefault(name, {}).update(table)
        return replace(self.overrides, choices=self.overrides.choices.parse(choices), tables=tables)

    @cached_property
    def _run_scale(self) -> Scale:
        return Scale(self.record["scale"]["divisor"], self.record["scale"]["reason"])

    @cached_property
    def _correction(self) -> Pipeline:
        """The correctors with the run's fits. One frame is too small a sample to fit them again."""
        correctors, fits = self.restore_steps("corrector"), {}
        keys = [*map(get_step_key, correctors)]
        for count, (key, step) in enumerate(zip(keys, correctors, strict=True), 1):
            if step.fit_scope:
                if keys[:count] != self._list_run_correctors()[:count] or any(
                    map(self._list_differences, correctors[:count])
                ):
                    raise SettingError(
                        f"The corrector {step.name!r} is fitted on a plate, and {self.source.results.folder} "
                        "was run with other correctors or corrector settings. Run the plate with these "
                        'settings, or pass settings={"correctors": []}.'
                    )
                fits[key] = read_fit(self.source.results, key)
        layout = restore_layout(self.record, self.source.images.keys())
        layout = replace(layout, stored_labels=self.source.stored_labels)
        return Pipeline(layout, correctors, fits=fits).validate_steps()

    def _list_run_correctors(self) -> list[str]:
        return [key for key in self.record["settings"]["order"] if key.startswith("corrector.")]

    def _list_differences(self, step: ImageStep) -> list[str]:
        recorded = self.record["settings"]["steps"].get(get_step_key(step))
        return list_differences(recorded, describe_step(self._recipe, step))

    def _scale_image(self, image: np.ndarray, scale: Scale) -> np.ndarray:
        """Apply `scale`, unless the caller has converted `image` between counts and the range 0 to 1."""
        if all(image.dtype != original.dtype for original in self.source.images.values()):
            dtype_scale = Scale.from_dtype(image.dtype, float(image.max()))
            scale = dtype_scale if 1 in (dtype_scale.divisor, scale.divisor) else scale
        return scale.apply(image)

    def _correct_images(self, images: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Correct the run's channels in `images`. A corrector can also read those that the caller removed."""
        pipeline, source, scale = self._correction, self.source, self._run_scale
        if (shape := next(iter(images.values())).shape) != source.site.shape:
            raise InputError(
                f"The images have the shape {shape}, but the run corrected images of {source.site.shape}. "
                'Pass settings={"correctors": []} to process them without correction.'
            )
        layout, arrays = pipeline.input_layout, {**source.images, **images}
        frame = Frame(
            layout,
            {name: self._scale_image(arrays[name], scale) for name in layout.channels},
            scale.camera_max,
            read_stored_labels=partial(source.site.read_labels, time=source.time_index),
            time=source.time_index,
        )
        removed = source.images.keys() - images.keys()
        return {
            name: image
            for name, image in pipeline.correct_images(frame).images.items()
            if name not in removed
        }

    def _merge_channel_settings(self) -> ChannelSettings:
        """Return the caller's channel settings, except the renames and exclusions of the run."""
        recorded, channels = self.record["recipe"]["channels"], self.overrides.channels
        rename = {old: new for old, new in channels.rename.items() if recorded["rename"].get(old) != new}
        ignore = tuple(name for name in channels.ignore if name not in recorded["ignore"])
        return channels.model_copy(update={"rename": rename, "ignore": ignore})

    def _build_layout(
        self, channels: ChannelSettings, names: Mapping[str, str], pixel_size: float | None
    ) -> Layout:
        """Return the layout for `names`, a map from old to new names. The run's roles are the default."""
        layout = self._correction.layout

        def rename(old_names: Collection[str | None]) -> tuple[str, ...]:
            return tuple(new for old, new in names.items() if old in old_names)

        assigned = {channels.nuclear, *(channels.body or ()), *(channels.transmitted or ())}
        body = tuple(name for name in rename(layout.body) if name not in assigned)
        inherited = {
            "nuclear": next(iter(rename([layout.nuclear])), None),
            "body": None if layout.body and not body else body,
            "transmitted": tuple(name for name in rename(layout.transmitted) if name not in assigned),
        }
        explicit = channels.model_dump(include=set(inherited), exclude_none=True)
        roles = ChannelSettings.parse(inherited | explicit).build_layout(list(names.values()))
        return replace(
            roles,
            pixel_size=pixel_size or self.overrides.choices.pixel_size or layout.pixel_size,
            stored_labels=layout.stored_labels,
            times=layout.times,
            frame_interval=self.overrides.choices.frame_interval or layout.frame_interval,
            generated=roles.select_channels(rename(layout.generated)),
        )
