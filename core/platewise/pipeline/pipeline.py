"""A recipe's steps, validated against a plate's layout and applied to one frame."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from .. import columns
from ..errors import InputError, SettingError
from ..frames.channels import add_channels
from ..frames.frame import Frame, Layout
from ..frames.read_only import ReadOnlyArrays, ReadOnlyError, find_write_message, freeze_array, sample_array
from ..recipes.recipe import Recipe
from ..steps import Check, Corrector, Featurizer, Fit, ImageStep, Segmenter, Step, Tracker, Verdict
from .tracking import Tracking

MAX_OBJECTS = 200_000
"""The limit for one frame. A 2160 x 2160 field at 4x holds about 30,000 cells."""


def get_step_key(step: Step) -> str:
    """Return the key of `step` in fits, timings and records."""
    return f"{step.kind}.{step.name}"


@dataclass(frozen=True)
class ColumnBlock:
    """The columns that one step fills for one compartment."""

    step: Featurizer
    compartment: str
    names: tuple[str, ...]
    span: slice


@dataclass(frozen=True)
class ObjectTable:
    """The measured cells of one frame."""

    ids: np.ndarray
    features: np.ndarray
    """(cells, `Pipeline.features`), column-major; NaN where undefined."""
    flags: np.ndarray
    """Boolean (cells, `Pipeline.cell_flags`)."""

    def select_features(self, mask: np.ndarray) -> np.ndarray:
        """Return the rows of `features` where `mask` is true, in column-major order."""
        return self.features.T.compress(mask, axis=1).T


@dataclass(frozen=True)
class Pipeline:
    """Steps and their fits. Construction uses only the steps' declarations, and reads no pixels."""

    input_layout: Layout
    correctors: tuple[Corrector, ...] = ()
    checks: tuple[Check, ...] = ()
    segmenter: Segmenter | None = None
    featurizers: tuple[Featurizer, ...] = ()
    tracking: Tracking | None = None
    fits: Mapping[str, Fit] = field(default_factory=dict)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float), compare=False)
    """The time spent in each step so far."""

    @classmethod
    def from_recipe(cls, recipe: Recipe, layout: Layout) -> Self:
        """Build and validate the pipeline of all image steps in `recipe`."""
        segmenter = next(iter(recipe.steps("segmenter")), None)
        featurizers = recipe.steps("featurizer") + recipe.steps("encoder")
        pipeline = cls(
            layout, recipe.steps("corrector"), recipe.steps("check"), segmenter, featurizers
        ).validate_steps()
        tracking = Tracking.from_recipe(recipe, pipeline.layout, pipeline.features)
        return replace(pipeline, tracking=tracking).validate_steps() if tracking else pipeline

    def validate_steps(self) -> Self:
        """Return self, or raise `SettingError` if a step's input is missing or a column name is repeated."""
        for step in self.steps:
            step.verify(self.get_layout(step))
        available: set[str] = set()
        for step in self.featurizers:
            if missing := [name for name in step.reads_columns(self.layout) if name not in available]:
                raise SettingError(
                    f"The {step.kind} {step.name!r} reads the column {missing[0]}, which no earlier step "
                    "produces. Add the step that measures it to featurizers; `platewise plugins` lists them."
                )
            available.update(name for block in self.blocks if block.step is step for name in block.names)
        track_columns = self.tracking.names if self.tracking else ()
        for name, count in Counter(
            [*self.profile_names, *track_columns, *self.site_columns, *self.cell_flags]
        ).items():
            if count > 1:
                raise SettingError(f"The column {name} is produced {count} times. Remove one of its steps.")
        return self

    @property
    def steps(self) -> tuple[ImageStep, ...]:
        """The steps in the order that they run."""
        segmenters = (self.segmenter,) if self.segmenter else ()
        trackers = (self.tracking.tracker,) if self.tracking else ()
        return (*self.correctors, *self.checks, *segmenters, *self.featurizers, *trackers)

    @cached_property
    def _corrected_layouts(self) -> list[Layout]:
        layouts = [self.input_layout]
        for step in self.correctors:
            added = step.added_channels(layouts[-1])
            layouts.append(add_channels(layouts[-1], added, generated=step.generates))
        return layouts

    @cached_property
    def layout(self) -> Layout:
        """The layout of a corrected and segmented frame."""
        layout = self._corrected_layouts[-1]
        if self.segmenter is None:
            return layout
        return replace(layout, compartments=tuple(self.segmenter.compartments(layout)))

    def get_layout(self, step: ImageStep) -> Layout:
        """Return the layout of the frames that `step` receives."""
        if isinstance(step, Corrector):
            return self._corrected_layouts[self.correctors.index(step)]
        return self.layout

    @cached_property
    def blocks(self) -> list[ColumnBlock]:
        """The cell matrix's columns, by compartment and then by step."""
        declared = [(step, step.columns(self.layout)) for step in self.featurizers]
        for step, names in declared:
            if not isinstance(names, Mapping) or any(isinstance(value, str) for value in names.values()):
                raise SettingError(
                    f"The {step.kind} {step.name!r} must declare a list of columns for each compartment, "
                    f"as in {{'Cells': ['Name']}}, not {names!r:.80}."
                )
            self.layout.select_compartments(names)
        blocks: list[ColumnBlock] = []
        for compartment in self.layout.compartments:
            for step, names in declared:
                if full_names := tuple(f"{compartment}_{name}" for name in names.get(compartment, ())):
                    start = blocks[-1].span.stop if blocks else 0
                    blocks.append(
                        ColumnBlock(step, compartment, full_names, slice(start, start + len(full_names)))
                    )
        return blocks

    @cached_property
    def features(self) -> list[str]:
        """The names of the cell matrix's columns."""
        return [name for block in self.blocks for name in block.names]

    @cached_property
    def frame_blocks(self) -> list[ColumnBlock]:
        """The features of a whole frame, which follow the cells' in a profile."""
        blocks: list[ColumnBlock] = []
        for step in self.featurizers:
            if full_names := tuple(
                f"{columns.FRAME_FEATURE_PREFIX}_{name}" for name in step.frame_columns(self.layout)
            ):
                start = blocks[-1].span.stop if blocks else len(self.features)
                blocks.append(
                    ColumnBlock(
                        step, columns.FRAME_FEATURE_PREFIX, full_names, slice(start, start + len(full_names))
                    )
                )
        return blocks

    @cached_property
    def profile_names(self) -> list[str]:
        """The names of the values of a site's or a well's profile."""
        return [*self.features, *(name for block in self.frame_blocks for name in block.names)]

    @cached_property
    def site_columns(self) -> list[str]:
        """The names of the checks' values for a frame."""
        return [columns.QC + name for step in self.checks for name in step.columns(self.layout)]

    @cached_property
    def cell_flags(self) -> dict[str, bool]:
        """The flags of a cell, and whether each excludes the cell from profiles."""
        flags = (flag for step in self.checks for flag in step.cell_flags(self.layout).items())
        return {columns.BORDER: True} | {columns.QC + name: excludes for name, excludes in flags}

    @cached_property
    def constant_columns(self) -> dict[str, str]:
        """The metadata columns that have one value in every table: the names of any generated channels."""
        return {columns.GENERATED: ", ".join(self.layout.generated)} if self.layout.generated else {}

    @cached_property
    def required_channels(self) -> set[str]:
        """The channels that at least one step reads."""
        return {name for step in self.steps for name in step.reads(self.get_layout(step))}

    @contextmanager
    def enter_step(self, step: Step, frame: Frame | None = None) -> Iterator[Fit]:
        """Yield the read-only fit of `step`, time the block, and add the step's name to any exception.

        A write to a read-only array raises `ReadOnlyError`. torch and compiled extensions can ignore the
        flag, so a sample of the fit, and of the images and labels of `frame`, is compared after the block.
        """
        start_time = time.perf_counter()
        fit = self.fits.get(get_step_key(step), Fit())
        fit = replace(fit, arrays=ReadOnlyArrays(fit.arrays))
        inputs = {"fit.arrays": fit.arrays}
        if frame:
            inputs |= {
                "frame.images": frame.images,
                "frame.raw": frame.uncorrected,
                "frame.labels": frame.labels,
            }
        samples = _sample_inputs(inputs)
        try:
            yield fit
        except Exception as error:
            if message := find_write_message(error):
                raise _build_read_only_error(step, message) from error
            error.add_note(f"in the {step.kind} {step.name!r}")
            raise
        for name, sample in _sample_inputs(inputs).items():
            if sample != samples[name]:
                raise _build_read_only_error(step, f"{name} has changed")
        self.seconds[get_step_key(step)] += time.perf_counter() - start_time

    def prepare_frame(self, frame: Frame, step: ImageStep) -> Frame:
        """Apply the steps that precede `step`."""
        if isinstance(step, Corrector):
            return self.correct_images(frame, self.correctors.index(step))
        corrected = self.correct_images(frame)
        return self.segment_objects(corrected) if isinstance(step, Featurizer | Tracker) else corrected

    def fit_to_frame(self, frame: Frame) -> Self:
        """Return the pipeline with every step that has no fit yet fitted on `frame` alone."""
        fitted = self
        for step in self.steps:
            if step.fit_scope and get_step_key(step) not in self.fits:
                prepared = fitted.prepare_frame(frame, step)
                with self.enter_step(step, prepared):
                    fit = step.fit([step.survey(prepared)], self.get_layout(step))
                fitted = replace(fitted, fits={**fitted.fits, get_step_key(step): fit})
        return fitted

    def correct_images(self, frame: Frame, count: int | None = None) -> Frame:
        """Apply the first `count` correctors, or all of them if `count` is None."""
        for step, layout in zip(self.correctors[:count], self._corrected_layouts[1:], strict=False):
            with self.enter_step(step, frame) as fit:
                changed = {
                    n: np.ascontiguousarray(v, np.float32) for n, v in step.correct(frame, fit).items()
                }
                images = {**frame.images, **changed}
                _validate_names("channels", images, layout.channels)
                for name, image in changed.items():
                    if image.shape != frame.shape or not np.isfinite(image).all():
                        raise ValueError(f"The image {name} must be finite and of shape {frame.shape}.")
            uncorrected = {name: frame.raw(name) for name in frame.images}
            frame = replace(frame, layout=layout, images=images, uncorrected=uncorrected)
        return frame if count is not None else replace(frame, layout=self.layout)

    def check_frame(self, frame: Frame) -> Verdict:
        """Run all checks on a corrected frame. The values are keyed by their full column names."""
        values: dict[str, float] = {}
        flags: list[str] = []
        for step in self.checks:
            with self.enter_step(step, frame) as fit:
                verdict = step.check(frame, fit)
                _validate_names("values", verdict.values, step.columns(self.layout))
            values |= {columns.QC + name: float(value) for name, value in verdict.values.items()}
            flags += verdict.flags
        return Verdict(values, flags)

    def segment_objects(self, frame: Frame) -> Frame:
        """Return a corrected frame with its label images."""
        if self.segmenter is None:
            return frame
        with self.enter_step(self.segmenter, frame) as fit:
            labels = self.segmenter.segment(frame, fit)
            _validate_names("compartments", labels, self.layout.compartments)
            checked = {n: validate_labels(n, labels[n], frame.shape) for n in self.layout.compartments}
        return replace(frame, labels=checked)

    def measure_objects(self, frame: Frame, dtype: type[np.floating] = np.float32) -> ObjectTable:
        """Measure a segmented frame. Compartments are joined by id, with NaN where a cell is missing one."""
        objects = {name: frame.objects(name) for name in self.layout.compartments}
        ids = np.unique(np.concatenate([index.ids for index in objects.values()]))
        if len(ids) > MAX_OBJECTS:
            raise InputError(
                f"The site has {len(ids):,} objects, and the limit is {MAX_OBJECTS:,}. "
                "Check the segmentation, or split the image into several sites."
            )
        rows = {name: np.searchsorted(ids, index.ids) for name, index in objects.items()}
        features = np.full((len(ids), len(self.features)), np.nan, dtype, order="F")
        flags = np.zeros((len(ids), len(self.cell_flags)), bool)
        if len(ids) == 0:
            return ObjectTable(ids, features, flags)

        for step in self.featurizers:
            if blocks := [block for block in self.blocks if block.step is step]:
                for name in step.reads_columns(self.layout):
                    source = next(block for block in self.blocks if name in block.names)
                    values = features[rows[source.compartment], source.span.start + source.names.index(name)]
                    values = np.where(np.isinf(values), np.nan, values).astype(np.float64)
                    cast("ReadOnlyArrays", frame.measured).store_array(name, values)
                with self.enter_step(step, frame) as fit:
                    measured = step.measure(frame, fit)
                    for block in blocks:
                        _copy_measurements(
                            features[:, block.span], rows[block.compartment], measured, block.compartment
                        )
        features[np.isinf(features)] = np.nan

        for name, index in objects.items():
            flags[rows[name], 0] |= index.touches_border
        for check in self.checks:
            with self.enter_step(check, frame) as fit:
                flagged = check.flag_cells(frame, fit)
                _validate_names("cell flags", flagged, check.cell_flags(self.layout))
            for name, flagged_ids in flagged.items():
                flags[:, list(self.cell_flags).index(columns.QC + name)] = np.isin(ids, flagged_ids)
        return ObjectTable(ids, features, flags)

    def get_inclusion_mask(self, cells: ObjectTable) -> np.ndarray:
        """Return a mask of the cells that have no excluding flag."""
        return np.logical_not(cells.flags[:, list(self.cell_flags.values())].any(axis=1))

    def measure_frame(self, frame: Frame) -> np.ndarray:
        """Return a profile with the frame-level features, and NaN for the cell features."""
        profile = np.full(len(self.profile_names), np.nan)
        for block in self.frame_blocks:
            with self.enter_step(block.step, frame) as fit:
                values = block.step.measure_frame(frame, fit)
                if np.shape(values) != (len(block.names),):
                    raise ValueError(
                        f"The step must return {len(block.names)} values, not {np.shape(values)}."
                    )
                profile[block.span] = np.where(np.isinf(values), np.nan, values)
        return profile

    def aggregate_profile(self, features: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Reduce rows of the cell matrix and frame profiles to one profile, with each step's `aggregate`."""
        profile = np.full(len(self.profile_names), np.nan, np.float32)
        for blocks, rows in ((self.blocks, features), (self.frame_blocks, frames)):
            for block in blocks if len(rows) else ():
                with self.enter_step(block.step):
                    profile[block.span] = block.step.aggregate(freeze_array(rows[:, block.span]))
        return profile


def validate_labels(name: str, labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `labels` as a contiguous array in native byte order, or raise `InputError`."""
    labels = np.asarray(labels)
    if labels.shape != shape:
        raise InputError(f"The labels {name} have the shape {labels.shape}, but the images have {shape}.")
    if labels.dtype.kind not in "iu":
        raise InputError(f"The labels {name} are {labels.dtype}; give each object its own integer.")
    if labels.min() < 0 or labels.max() > np.iinfo(np.int64).max:
        raise InputError(f"The labels {name} have ids outside 0 to 2**63 - 1; use 0 for the background.")
    return np.ascontiguousarray(labels, labels.dtype.newbyteorder("="))


def _sample_inputs(inputs: Mapping[str, Mapping[str, np.ndarray]]) -> dict[str, object]:
    return {
        f"{name!r} in {source}": sample_array(array)
        for source, arrays in inputs.items()
        for name, array in arrays.items()
    }


def _build_read_only_error(step: Step, cause: str) -> ReadOnlyError:
    return ReadOnlyError(
        f"The {step.kind} {step.name!r} writes to a read-only input, or needs it to be writable ({cause}). "
        "Steps share their inputs, so change the plugin to work on a copy, such as frame.images[name].copy()."
    )


def _validate_names(noun: str, actual: Iterable[str], declared: Iterable[str]) -> None:
    if set(actual) != set(declared):
        raise ValueError(f"The step declared the {noun} {sorted(declared)} but returned {sorted(actual)}.")


def _copy_measurements(
    target: np.ndarray, rows: np.ndarray, measured: Mapping[str, np.ndarray], compartment: str
) -> None:
    if not isinstance(measured, Mapping):
        raise TypeError(
            f"The step must return a dict of arrays by compartment, not {type(measured).__name__}."
        )
    expected = (len(rows), target.shape[1])
    shape = np.shape(measured[compartment]) if compartment in measured else "nothing"
    if shape != expected:
        raise ValueError(
            f"The step must return (objects, columns) = {expected} for {compartment}, not {shape}."
        )
    with np.errstate(over="ignore"):
        target[slice(None) if len(rows) == len(target) else rows] = measured[compartment]
