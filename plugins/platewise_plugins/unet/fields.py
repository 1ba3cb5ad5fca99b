"""A common representation of the inputs of a model: image files, plates and runs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from platewise import InputError, SettingError, load_recipe
from platewise.models import FrameSource, Inputs, find_frames, sample_order
from platewise.plates import find_importer, is_plate, open_plate

from .image_files import MaskPaths, find_images, read_image, read_mask

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabeledField:
    """An image with labels, which is read on demand."""

    well: tuple[str, str]
    """The unit that is held out for validation. Each image file is a separate unit."""
    pixel_size: float | None
    read: Callable[[], tuple[np.ndarray, np.ndarray] | None]
    """Returns (channels, rows, columns) and the labels, or None for a flagged or missing site."""


def partition_inputs(inputs: Inputs) -> tuple[MaskPaths, Inputs | None]:
    """Return the image files with their masks, and the inputs that are plates or runs, if any."""
    files: MaskPaths = {}
    plates = []
    for path in dict.fromkeys(inputs.paths):
        if Path(path).is_file() and not is_plate(path):
            files[Path(path)] = None
            continue
        images = find_images(Path(path)) if Path(path).is_dir() and not is_plate(path) else {}
        if any(images.values()) or (images and not find_importer(path, inputs.recipe)):
            files |= images
        else:
            plates.append(path)
    return files, replace(inputs, paths=tuple(plates)) if plates else None


def build_file_fields(files: MaskPaths, channel_count: int, pixel_size: float | None) -> list[LabeledField]:
    """Return a field for each image. An image without a mask is an error, not an example of background."""
    if unlabeled := [image for image, mask in files.items() if mask is None]:
        raise InputError(
            f"{len(unlabeled)} of {len(files)} images have no mask, such as {unlabeled[0]}. Save the mask of "
            "images/NAME.tif as labels/NAME.tif, or the mask of NAME.tif as NAME_masks.tif."
        )
    return [
        LabeledField(("", image.stem), pixel_size, partial(_read_image_and_mask, image, mask, channel_count))
        for image, mask in files.items()
        if mask
    ]


def find_labeled_frames(inputs: Inputs) -> list[FrameSource]:
    """Return frames in a fixed random order. Stored labels are used unless the recipe sets a segmenter."""
    has_segmenter = "segmenter" in inputs.recipe.choices.model_fields_set
    labeled = [p for p in inputs.paths if not has_segmenter and is_plate(p) and open_plate(p).stored_labels]
    sources = []
    if labeled:
        recipe = load_recipe(inputs.recipe, {"segmenter": "stored-labels"})
        sources += find_frames(replace(inputs, paths=tuple(labeled), recipe=recipe), segmented=True)
    if others := tuple(path for path in inputs.paths if path not in labeled):
        log.info("The labels of %s come from a segmenter, so the model also learns its errors.", others[0])
        sources += find_frames(replace(inputs, paths=others), segmented=True)
    return sample_order(sources)


def build_frame_field(source: FrameSource, channels: Sequence[str], compartment: str) -> LabeledField:
    """Return the field of a frame, or raise `SettingError` if a channel or the compartment is missing."""
    layout = source.layout
    layout.select_channels(channels)
    if compartment not in layout.compartments:
        raise SettingError(
            f"The plate {source.plate.id} has labels for {', '.join(layout.compartments)}, but not for "
            f"{compartment}. Select a compartment with --set objects=NAME."
        )

    def read_frame() -> tuple[np.ndarray, np.ndarray] | None:
        if (frame := source.read(channels)) is None:
            return None
        return np.stack([frame.images[name] for name in channels]), frame.labels[compartment]

    return LabeledField(source.well, layout.pixel_size, read_frame)


def _read_image_and_mask(image: Path, mask: Path, channel_count: int) -> tuple[np.ndarray, np.ndarray]:
    pixels = read_image(image, channel_count)
    return pixels, read_mask(mask, pixels.shape[1:])
