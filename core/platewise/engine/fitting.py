"""Fitting the steps of a plate, for run, train and apply."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from .._utils.hashing import hash_json
from ..errors import InputError
from ..execution.tasks import Failure, Task
from ..frames.frame import Frame
from ..frames.intensity_scale import Scale
from ..frames.read_only import ReadOnlyArrays
from ..pipeline.pipeline import Pipeline, get_step_key
from ..plates import Site
from ..results.fits import Arrays, FitKey, FitStore, PlateFitKey, SharedFitKey
from ..results.records import StepFitRecord
from ..steps import Fit, ImageStep
from .frames import FrameStream, MissingChannels, ScaleExceededError
from .plan import Plan
from .sampling import Sampler
from .scale_fitting import ScaleFitter

log = logging.getLogger(__name__)


class ScaleWidened(Exception):
    """The intensity scale has changed, so all values computed with the previous scale are invalid."""


def restart_when_scale_widens[Result](function: Callable[[], Result]) -> Result:
    """Call `function` until it finishes without `ScaleWidened`. This ends because the scale only grows."""
    while True:
        with suppress(ScaleWidened):
            return function()


def hash_fit_basis(plan: Plan, stream: FrameStream, *extra: object) -> str:
    """Return a hash of the settings, the scale and the fits that determine the frames of `stream`."""
    fits = {key: dict(fit.arrays) for key, fit in stream.pipeline.fits.items()}
    return hash_json([plan.settings, stream.scale.divisor, fits, *extra])


@dataclass(frozen=True)
class FitRequest:
    """What to fit: a step of the pipeline, or a model's own functions."""

    key: str
    is_shared: bool
    """Whether all plates of one assay share the fit."""
    sample_size: int
    stream: FrameStream
    step: ImageStep | None
    """The step whose input is surveyed. If None, the survey receives frames after all steps."""
    survey: Callable[[Frame], Arrays]
    fit: Callable[[list[Arrays]], Fit]
    wells: Collection[str] | None = None
    """The wells that may be sampled. If None, all wells."""
    is_compatible: Callable[[Fit, Fit], bool] | None = None
    """Like `ImageStep.is_fit_compatible`. If None, a shared fit is used without fitting the plate."""


def _survey_frame(request: FitRequest, site: Site, time_index: int) -> Arrays | MissingChannels:
    frame = request.stream.read_survey_frame(site, time_index, request.step)
    return frame if isinstance(frame, MissingChannels) else dict(request.survey(frame))


def _fit_surveys(request: FitRequest, surveys: list[Arrays]) -> Fit:
    return request.fit(surveys)


def _survey_step(pipeline: Pipeline, step: ImageStep, frame: Frame) -> Arrays:
    with pipeline.enter_step(step):
        return dict(step.survey(frame))


def _fit_step(pipeline: Pipeline, step: ImageStep, surveys: list[Arrays]) -> Fit:
    with pipeline.enter_step(step):
        fit = step.fit(surveys, pipeline.get_layout(step))
        arrays = {name: np.asarray(array) for name, array in fit.arrays.items()}
        if any(array.dtype.hasobject for array in arrays.values()):
            raise TypeError("Fit.arrays must contain numeric arrays, not Python objects.")
    return replace(fit, arrays=arrays)


@dataclass(frozen=True)
class Fitter:
    """Loads the fits of one plate from a store, and computes those that are absent or outdated."""

    sampler: Sampler
    store: FitStore
    scale_store: FitStore
    has_dependent_plates: bool
    """Whether results of other plates depend on the shared fits, which must then not change."""
    has_results: bool = False
    """Whether the plate has been measured before."""
    policy: Literal["verify", "keep", "refit"] = "verify"
    """What happens to the plate's stored fits. ``keep`` uses them even if their sample has changed."""
    kept_scale: Scale | None = None
    """The scale of wells that cannot be measured again, which therefore cannot be widened."""

    @property
    def plan(self) -> Plan:
        return self.sampler.plan

    @cached_property
    def _scale_fitter(self) -> ScaleFitter:
        return ScaleFitter(self.sampler, self.scale_store, self.store, self.has_dependent_plates)

    @contextmanager
    def widen_scale_on_error(self) -> Iterator[None]:
        """On `ScaleExceededError`, store a scale that includes the pixel, and raise `ScaleWidened`."""
        try:
            yield
        except ScaleExceededError as error:
            log.warning(
                "%s %s site %d has a pixel value of %g. Restarting with the intensity scale %d.",
                *(self.plan.plate.id, error.well, error.site_number, error.max_value),
                self._scale_fitter.widen_scale(error.max_value).divisor,
            )
            raise ScaleWidened from None

    def open_stream(self) -> FrameStream:
        """Return the plate's frames, with the scale and all steps fitted."""
        scale, limit = self._scale_fitter.fit_scale(self.kept_scale)
        return self.fit_pipeline(FrameStream(self.plan.reader, scale, self.plan.pipeline, pixel_limit=limit))

    def fit_pipeline(self, stream: FrameStream) -> FrameStream:
        """Fit the steps of `stream` that have no fit yet, each on the output of the earlier steps."""
        for step in stream.pipeline.steps:
            key, pipeline = get_step_key(step), stream.pipeline
            if step.fit_scope and key not in pipeline.fits:
                survey, fit = partial(_survey_step, pipeline, step), partial(_fit_step, pipeline, step)
                request = FitRequest(
                    key, step.fit_scope == "output", step.sample_size, stream, step, survey, fit
                )
                if type(step).is_fit_compatible is not ImageStep.is_fit_compatible:
                    request = replace(request, is_compatible=step.is_fit_compatible)
                fits = {**pipeline.fits, key: self.get_fit(request)}
                stream = replace(stream, pipeline=replace(pipeline, fits=fits))
        return stream

    def get_fit(self, request: FitRequest) -> Fit:
        """Return the plate's stored fit if it is current, or else a compatible shared fit or a new one."""
        plate_key, basis = (
            PlateFitKey(request.key, self.plan.plate.id),
            hash_fit_basis(self.plan, request.stream),
        )
        plate_fit = _read_fit(self.store, plate_key)
        first_shared = _read_fit(self.store, self._get_shared_key(request, 0)) if request.is_shared else None
        stored = plate_fit or first_shared
        if stored and (
            self.policy == "keep"
            or (
                self.policy == "verify"
                and stored.record["basis"] == basis
                and self.sampler.is_sample_current(stored.record, request.sample_size)
            )
        ):
            return stored.fit

        shared_fits = (
            self._list_shared_fits(request) if request.is_shared and self.has_dependent_plates else []
        )
        # Results without a fit of their own used the first shared fit, whatever its sample size.
        is_first_shared_in_use = self.has_results and not plate_fit
        is_compatible = request.is_compatible
        if shared_fits and not is_compatible and not plate_fit:
            full_size = min(request.sample_size, len(self.plan.sites))
            if is_first_shared_in_use or shared_fits[0].record["usable"] >= full_size:
                return shared_fits[0].fit

        new = self._compute_fit(request, basis)
        candidates = [
            shared
            for shared in shared_fits
            if not new.fit.conclusive
            or (
                (is_first_shared_in_use or shared.record["usable"] >= new.record["usable"])
                and (not is_compatible or is_compatible(_freeze_fit(shared.fit), _freeze_fit(new.fit)))
            )
        ]
        fit = candidates[0].fit if candidates else new.fit
        if request.is_shared and fit.conclusive and not candidates:
            self.store.write_fit(self._get_shared_key(request, len(shared_fits)), new.record, fit.arrays)
            if shared_fits:
                note = f"The fit of {shared_fits[0].record['plate']} does not apply to this plate."
                log.warning("%s: %s: %s It uses its own.", self.plan.plate.id, request.key, note)
                fit = replace(fit, summary=f"{fit.summary} {note}".strip())
        record: StepFitRecord = {**new.record, "summary": fit.summary, "conclusive": fit.conclusive}
        self.store.write_fit(plate_key, record, fit.arrays)
        return fit

    def _compute_fit(self, request: FitRequest, basis: str) -> _StoredFit:
        pool = self.sampler.pool
        surveys, sample = self.sampler.survey_sample(
            _survey_frame, request, request.sample_size, request.wells
        )
        (fit,) = pool.map_tasks([Task(_fit_surveys, pool.share_job(request), (surveys,))])
        if isinstance(fit, Failure):
            raise InputError(f"{self.plan.plate.location}: {request.key} could not be fitted. {fit.cause}")
        return _StoredFit(
            {"summary": fit.summary, "conclusive": fit.conclusive, "basis": basis, **sample}, fit
        )

    def _get_shared_key(self, request: FitRequest, index: int) -> SharedFitKey:
        """Return the key of a shared fit. An assay has several if its plates are not all compatible."""
        parts = [self.plan.assay, request.stream.scale.divisor, *([index] if index else [])]
        return SharedFitKey(request.key, hash_json(parts))

    def _list_shared_fits(self, request: FitRequest) -> list[_StoredFit]:
        shared_fits: list[_StoredFit] = []
        while stored := _read_fit(self.store, self._get_shared_key(request, len(shared_fits))):
            shared_fits.append(stored)
        return shared_fits


@dataclass(frozen=True)
class _StoredFit:
    record: StepFitRecord
    fit: Fit


def _freeze_fit(fit: Fit) -> Fit:
    return replace(fit, arrays=ReadOnlyArrays(fit.arrays))


def _read_fit(store: FitStore, key: FitKey) -> _StoredFit | None:
    record, arrays = store.read_fit(key)
    return _StoredFit(record, Fit(arrays, record["summary"], record["conclusive"])) if record else None
