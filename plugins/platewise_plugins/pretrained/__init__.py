"""Embeddings of each channel of each cell or site from a pretrained vision model, without training."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, override

import numpy as np
import pydantic
from pydantic import Field

import platewise
from platewise import Fit, Frame, Layout
from platewise.models import (
    DEFAULT_BACKBONE,
    Cropper,
    CropSettings,
    Precision,
    choose_device,
    fit_levels,
    hash_backbone,
    load_backbone,
    survey_levels,
)

from .._shared.shared_fits import are_levels_compatible, build_levels_fit, is_size_compatible

DEFAULT_SIZES = {"cells": 112, "sites": 448}
GPU_BATCH_SIZE = 512


class Pretrained(platewise.Encoder, CropSettings):
    """Embeds each channel with a vision model from the Hugging Face Hub or a directory."""

    name = "pretrained"
    fit_scope = "output"
    sample_size = 12
    uses_gpu = True

    model: str = DEFAULT_BACKBONE
    """A Hugging Face Hub name, or a directory that transformers saved with safetensors."""
    on: Literal["cells", "sites"] = "cells"
    """What to embed: the masked crop of each cell, or the entire image of each site."""
    size: int | None = Field(None, ge=16, le=2048)
    """The side length of the model's input in pixels. The default is 112 for cells and 448 for sites."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto selects a GPU if one is available."""
    precision: Precision = "float32"
    """bfloat16 is faster on hardware that supports it, and has about two significant digits."""

    @pydantic.field_validator("model")
    @classmethod
    def _resolve_model_path(cls, name: str) -> str:
        directory = Path(name).expanduser()
        # Workers may have another working directory.
        return str(directory.resolve()) if name and directory.is_dir() else name

    @override
    def identity(self) -> dict[str, Any]:
        settings = self.model_dump(mode="json", exclude={"model", "device"})
        return {"version": self.version, "settings": settings, "model": self._digest}

    @override
    def verify(self, layout: Layout) -> None:
        if self.on == "cells" and self.crop is not None:
            self.width([], layout)

    @override
    def reads(self, layout: Layout) -> Sequence[str]:
        return self.chosen_channels(layout)

    @override
    def columns(self, layout: Layout) -> Mapping[str, Sequence[str]]:
        return {self.chosen_compartment(layout): self._list_columns(layout)} if self.on == "cells" else {}

    @override
    def frame_columns(self, layout: Layout) -> Sequence[str]:
        return self._list_columns(layout) if self.on == "sites" else ()

    @override
    def survey(self, frame: Frame) -> Mapping[str, np.ndarray]:
        if self.on == "sites":
            return survey_levels(frame, self.reads(frame.layout), None)
        return Cropper.from_settings(self, frame.layout).survey(frame)

    @override
    def fit(self, surveys: Sequence[Mapping[str, np.ndarray]], layout: Layout) -> Fit:
        if (levels := fit_levels(surveys)) is None:
            return Fit(conclusive=False)
        if self.on == "sites":
            return build_levels_fit(surveys, {"levels": levels})
        width = self.width(surveys, layout)
        arrays = {"levels": levels, "width": np.array([width])}
        return build_levels_fit(surveys, arrays, f"Crops are {width:.0f} pixels wide.")

    @override
    def is_fit_compatible(self, shared: Fit, plate_fit: Fit) -> bool:
        return are_levels_compatible(shared, plate_fit) and (
            self.on == "sites"
            or is_size_compatible(shared.arrays["width"].item(), plate_fit.arrays["width"].item())
        )

    @override
    def measure(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        cropper = Cropper.from_settings(self, frame.layout)
        if not len(frame.objects(cropper.compartment)):
            return {cropper.compartment: np.empty((0, len(self._list_columns(frame.layout))))}
        arrays = self._resolve_fit_arrays(frame, fit)
        batch_size = GPU_BATCH_SIZE if choose_device(self.device).type == "cuda" else None
        batches = cropper.cut(
            frame, side=self._side, width=arrays["width"].item(), levels=arrays["levels"], batch=batch_size
        )
        return {cropper.compartment: np.vstack([self._embed_images(images) for images, _ in batches])}

    @override
    def measure_frame(self, frame: Frame, fit: Fit) -> np.ndarray:
        if self.on == "cells":
            return np.empty(0)
        levels = self._resolve_fit_arrays(frame, fit)["levels"].tolist()
        images = [
            np.sqrt(((frame.images[name] - black) / (white - black)).clip(0, 1))
            for name, (black, white) in zip(self.reads(frame.layout), levels, strict=True)
        ]
        return self._embed_images(np.array([images])).ravel()

    @property
    def _side(self) -> int:
        return self.size or DEFAULT_SIZES[self.on]

    @cached_property
    def _digest(self) -> str:
        return hash_backbone(self.model)

    @cached_property
    def _feature_count(self) -> int:
        """The features per channel, from a trial image. This also validates `size` before any work."""
        try:
            image = np.zeros((1, self._side, self._side))
            return load_backbone(self.model, "cpu").embed(image, size=None).size
        except platewise.PlatewiseError:
            raise
        except (RuntimeError, ValueError, TypeError) as error:
            raise platewise.SettingError(
                f"{self.model} cannot embed images of {self._side} x {self._side} pixels "
                f"({str(error).splitlines()[0]}). Set pretrained.size to the size that it was trained on."
            ) from None

    def _list_columns(self, layout: Layout) -> list[str]:
        digit_count = len(str(self._feature_count - 1))
        return [
            f"Pretrained_{index:0{digit_count}}_{channel}"
            for channel in self.reads(layout)
            for index in range(self._feature_count)
        ]

    def _resolve_fit_arrays(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        """Return the arrays of `fit`, or fit them to `frame` if the sampled frames had no object."""
        return fit.arrays or self.fit([self.survey(frame)], frame.layout).arrays

    def _embed_images(self, images: np.ndarray) -> np.ndarray:
        return load_backbone(self.model, self.device).embed(images, size=self._side, precision=self.precision)


@platewise.hookimpl
def platewise_encoders() -> list[type[platewise.Encoder]]:
    return [Pretrained]
