"""The implementation of `apply`: label images for image files, plates and runs."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import tifffile

from platewise import Frame, InputError, Layout, Progress, SettingError, atomic_path, write_table
from platewise.models import Inputs, find_frames, fit_plates

from .fields import partition_inputs
from .image_files import read_image
from .segmenter import Unet
from .settings import STEP_NAME, UnetInferenceSettings

_COUNTS_FILE_NAME = "counts.csv"
_FLOAT_CAMERA_MAX = 65535
"""The number of quantization steps that is assumed for an image with fractional values."""


@dataclass(frozen=True)
class Prediction:
    """The segmentation of one field."""

    name: str
    images: dict[str, np.ndarray]
    """The input channels of the network."""
    labels: np.ndarray
    mask_path: Path | None = None
    """The ground truth, if the field is an image file with a mask."""


class Predictions:
    """Segments the inputs during iteration. Each image file has a separate fit; plates are sampled."""

    def __init__(self, inputs: Inputs, settings: UnetInferenceSettings) -> None:
        self.step = Unet.parse({**dict(settings), "model": inputs.model, "cells": "band"}, section=STEP_NAME)
        self.files, plates = partition_inputs(inputs)
        self.frames = find_frames(plates) if plates else []
        channels = self.step.saved.trained.channels
        self._file_layout = Layout(
            tuple(sorted(channels)), channels[0], pixel_size=inputs.recipe.choices.pixel_size
        )
        layouts = [self._file_layout] * bool(self.files) + [source.layout for source in self.frames]
        for layout in dict.fromkeys(layouts):
            self.step.verify(layout)

    def __iter__(self) -> Iterator[Prediction]:
        step = self.step
        with Progress("Segmenting", len(self.files) + len(self.frames), "fields") as progress:
            for path, mask_path in self.files.items():
                yield self._segment_file(path, mask_path)
                progress.advance()
            fits = fit_plates(
                self.frames,
                step.survey,
                step.fit,
                step.get_input_channels,
                sample_size=step.sample_size,
                is_compatible=step.is_fit_compatible,
            )
            for source in self.frames:
                if frame := source.read(channels := step.get_input_channels(source.layout)):
                    yield Prediction(
                        f"{source.plate.id}_{source.site.well}_s{source.site.number}_t{source.time}",
                        {name: frame.images[name] for name in channels},
                        step.segment(frame, fits[source.plate])[step.predicted_compartment],
                    )
                progress.advance()

    def _segment_file(self, path: Path, mask_path: Path | None) -> Prediction:
        channels, layout = self.step.saved.trained.channels, self._file_layout
        pixels = read_image(path, len(channels))
        max_value = float(np.abs(pixels).max()) or 1.0
        images = dict(zip(channels, pixels / np.float32(max_value), strict=True))
        frame = Frame(layout, images, _FLOAT_CAMERA_MAX if np.any(pixels % 1) else int(max_value))
        labels = self.step.segment(frame, self.step.fit([self.step.survey(frame)], layout))
        return Prediction(path.stem, images, labels[self.step.predicted_compartment], mask_path)


def write_masks(inputs: Inputs, output_directory: Path, settings: UnetInferenceSettings) -> Path:
    """Write ``NAME_masks.tif`` for each field, and a table of counts, to a new or empty directory."""
    if output_directory.is_file() or (output_directory.is_dir() and any(output_directory.iterdir())):
        raise SettingError(
            f"--out {output_directory} is not empty, and masks in it could be overwritten. "
            "Specify a new or empty directory."
        )
    predictions = Predictions(inputs, settings)
    paths_by_stem: dict[str, Path] = {}
    for path in predictions.files:
        if (first_path := paths_by_stem.setdefault(path.stem.casefold(), path)) != path:
            raise InputError(
                f"The masks of {first_path} and {path} would have the same file name. "
                "Apply the model to them separately."
            )
    rows = []
    with ExitStack() as cleanup:  # After a failure, a rerun needs the directory to be empty.
        for prediction in predictions:
            path, object_count = (
                output_directory / f"{prediction.name}_masks.tif",
                int(prediction.labels.max()),
            )
            with atomic_path(path) as temporary_path:
                dtype = np.promote_types(np.min_scalar_type(object_count), np.uint16)
                tifffile.imwrite(temporary_path, prediction.labels.astype(dtype), compression="zlib")
            cleanup.callback(path.unlink, missing_ok=True)
            rows.append((path.name, object_count))
        counts = pl.DataFrame(rows, ["Mask", predictions.step.predicted_compartment], orient="row")
        write_table(counts, output_directory / _COUNTS_FILE_NAME)
        cleanup.pop_all()
    return output_directory
