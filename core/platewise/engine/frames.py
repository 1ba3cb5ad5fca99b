"""The only code that turns a site's stored pixels into the frames that steps receive."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ..errors import InputError
from ..execution.tasks import TaskInterrupt
from ..frames.frame import Frame, Layout
from ..frames.intensity_scale import Scale
from ..frames.projection import Projection
from ..pipeline.pipeline import Pipeline
from ..plates import Site
from ..results.reader import PlateResults
from ..steps import ImageStep, Verdict

type FrameKey = tuple[str, int, int]
"""A well, a site number and a time index."""


class ScaleExceededError(TaskInterrupt):
    """A pixel is above the detected intensity scale, so the scale is wrong."""

    def __init__(self, well: str, site_number: int, max_value: float) -> None:
        super().__init__(well, site_number, max_value)
        self.well, self.site_number, self.max_value = well, site_number, max_value


@dataclass(frozen=True)
class MissingChannels:
    """Replaces a frame in which a required channel has no data."""

    channels: tuple[str, ...]


@dataclass(frozen=True)
class RawImages:
    """A frame's images in camera counts."""

    images: dict[str, np.ndarray]
    required_images: list[np.ndarray]

    @cached_property
    def max_value(self) -> float:
        return max(float(image.max()) for image in self.required_images)

    @property
    def min_value(self) -> float:
        return min(float(image.min()) for image in self.required_images)


@dataclass(frozen=True)
class PixelLimit:
    """A magnitude above which a pixel fails its site, instead of widening the intensity scale."""

    value: float
    explanation: str
    """The end of the error message: what the limit is, and the remedy."""


@dataclass(frozen=True)
class CheckedFrame:
    """A corrected frame and the verdict of the quality checks."""

    frame: Frame
    verdict: Verdict


@dataclass(frozen=True)
class FrameReader:
    """Reads and projects the channels of one plate."""

    layout: Layout
    names: Mapping[str, str]
    """The name that steps receive, for each stored channel that is used."""
    required_channels: frozenset[str]
    projection: Projection

    def read_raw_images(self, site: Site, time_index: int) -> RawImages | MissingChannels:
        """Read one frame. A channel with NaN or infinity counts as missing."""
        raw = site.read(time_index, self.projection)
        images = {name: raw.images[stored] for stored, name in self.names.items()}
        missing = {self.names[stored] for stored in raw.missing if stored in self.names}
        for name, image in images.items():
            if image.dtype.kind == "f" and not np.isfinite(image).all():
                missing.add(name)
                images[name] = np.zeros_like(image)
        if missing & self.required_channels:
            return MissingChannels(tuple(sorted(missing & self.required_channels)))
        names = images.keys() & self.required_channels or images
        return RawImages(images, [images[name] for name in names])


@dataclass(frozen=True)
class StoredSegmentation:
    """The labels and quality flags of a finished run, which replace the checks and the segmenter."""

    results: PlateResults
    flags: Mapping[FrameKey, tuple[str, ...]]
    """The flags of each frame that the run measured."""


@dataclass(frozen=True)
class FrameStream:
    """Reads, scales, corrects, checks and segments the frames of one plate."""

    reader: FrameReader
    scale: Scale
    pipeline: Pipeline
    stored: StoredSegmentation | None = None
    validates_scale: bool = True
    """Whether a pixel above the scale raises an error. The caller must then be able to restart."""
    pixel_limit: PixelLimit | None = None

    def require_channels(self, names: Iterable[str]) -> Self:
        """Return a stream in which a frame is also missing if one of `names` has no data."""
        required = self.reader.required_channels | {*names}
        return replace(self, reader=replace(self.reader, required_channels=required))

    def iterate_frames(self, site: Site) -> Iterator[tuple[int, CheckedFrame | MissingChannels]]:
        """Yield each time index of `site` with its segmented frame. The frames share one ``memory``."""
        memory: dict[str, Any] = {}
        for time_index in range(site.times):
            yield time_index, self.read_frame(site, time_index, memory)

    def read_frame(
        self, site: Site, time_index: int, memory: dict[str, Any], *, segment_flagged: bool = True
    ) -> CheckedFrame | MissingChannels:
        """Return one frame after the correctors, the checks and the segmenter."""
        frame = self._read_scaled_frame(site, time_index, memory)
        if isinstance(frame, MissingChannels):
            return frame
        frame = self.pipeline.correct_images(frame)
        if self.stored:
            verdict = Verdict(flags=self.stored.flags[site.well, site.number, time_index])
        else:
            verdict = self.pipeline.check_frame(frame)
        if segment_flagged or not verdict.flags:
            frame = self._add_labels(site, frame)
        return CheckedFrame(frame, verdict)

    def read_survey_frame(
        self, site: Site, time_index: int, step: ImageStep | None
    ) -> Frame | MissingChannels:
        """Return one frame as `step` receives it, or after all steps for None. No check runs."""
        frame = self._read_scaled_frame(site, time_index, {})
        if isinstance(frame, MissingChannels):
            return frame
        if step and not self.stored:
            return self.pipeline.prepare_frame(frame, step)
        return self._add_labels(site, self.pipeline.correct_images(frame))

    def _add_labels(self, site: Site, frame: Frame) -> Frame:
        if self.stored:
            return replace(frame, labels=self.stored.results.labels(site.well, site.number, frame.time))
        return self.pipeline.segment_objects(frame)

    def _read_scaled_frame(
        self, site: Site, time_index: int, memory: dict[str, Any]
    ) -> Frame | MissingChannels:
        if self.stored and (site.well, site.number, time_index) not in self.stored.flags:
            return MissingChannels(self.reader.layout.channels)
        raw = self.reader.read_raw_images(site, time_index)
        if isinstance(raw, MissingChannels):
            return raw
        if self.validates_scale and self.pixel_limit:
            extreme = max(raw.max_value, raw.min_value, key=abs)
            if abs(extreme) > self.pixel_limit.value:
                raise InputError(f"A pixel value of {extreme:g} is outside {self.pixel_limit.explanation}")
        if self.validates_scale and raw.max_value > self.scale.limit:
            if not self.scale.stated:
                raise ScaleExceededError(site.well, site.number, raw.max_value)
            raise InputError(
                f"A pixel value of {raw.max_value:g} exceeds the range of {self.scale.reason}. "
                "Set bit_depth to the camera's bit depth."
            )
        return Frame(
            self.reader.layout,
            {name: self.scale.apply(raw.images[name]) for name in self.reader.layout.channels},
            camera_max=self.scale.camera_max,
            time=time_index,
            memory=memory,
            read_stored_labels=partial(site.read_labels, time=time_index),
        )
