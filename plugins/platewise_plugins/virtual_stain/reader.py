"""Reading of training frames at the model's scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from platewise import InputError, Layout, SettingError, build_unknown_choice_error
from platewise.models import FrameSource, ModelUse, Trained, zoomed_shape

from .architecture import SIZES
from .intensities import resize_cubic
from .metadata import ModelMetadata
from .settings import NAME, StainTrainingSettings


@dataclass(frozen=True)
class TrainingReader:
    """Reads the brightfield planes and the stains of frames."""

    brightfield: tuple[str, ...]
    stains: tuple[str, ...]
    pixel_size: float | None
    binning: float
    matching: ModelUse

    def compute_zoom(self, layout: Layout) -> float:
        """Return the scale factor from the plate's pixels to the network's."""
        return self.matching.match_scale(self.pixel_size, layout) / self.binning

    def read_frame(self, source: FrameSource) -> tuple[np.ndarray, list[np.ndarray | None]] | None:
        """Return the brightfield planes and the stains (None if missing), or None for an incomplete frame."""
        if (frame := source.read(self.brightfield)) is None:
            return None
        # The projection is one of the planes, because it is the input when stains are generated for a stack.
        planes = [frame.images[name] for name in self.brightfield]
        for stored_name, name in source.plate.channel_names.items():
            if name in self.brightfield and source.site.image.get_size("z") > 1:
                stack = source.site.read_stack(stored_name, source.time)
                planes += [source.plate.scale.apply(plane) for plane in stack if np.isfinite(plane).all()]
        shape = zoomed_shape(frame.shape, self.compute_zoom(frame.layout))
        real_stains = _list_real_stains(frame.layout)
        stains = [
            resize_cubic(frame.images[name], shape) if name in real_stains else None for name in self.stains
        ]
        return resize_cubic(np.array(planes), shape), stains


def create_reader(
    settings: StainTrainingSettings, sources: Sequence[FrameSource], initial: Trained | None
) -> TrainingReader:
    """Return the reader for `sources`, after validating each plate. `initial` is the model to fine-tune."""
    layouts = {source.plate.id: source.layout for source in sources}
    first_layout = sources[0].layout
    brightfield = settings.brightfield or first_layout.transmitted
    if not brightfield:
        raise SettingError(
            f"None of the channels ({', '.join(first_layout.channels)}) is recognized as brightfield. Select "
            "one with --set brightfield=NAME."
        )
    available = dict.fromkeys(name for layout in layouts.values() for name in _list_real_stains(layout))
    stains = settings.stains or tuple(name for name in available if name not in brightfield)
    for name in stains:
        if name not in available or name in brightfield:
            raise build_unknown_choice_error("real stain", name, available.keys() - {*brightfield})
    matching = ModelUse(zoom=settings.zoom)
    if initial is None:
        binning = settings.binning or (2 if SIZES[settings.size].local else 1)
        pixel_size = first_layout.pixel_size and first_layout.pixel_size / (settings.zoom or 1)
        reader = TrainingReader(brightfield, tuple(dict.fromkeys(stains)), pixel_size, binning, matching)
    else:
        metadata = ModelMetadata.from_trained(initial)
        if unknown := [name for name in settings.stains or () if name not in metadata.stains]:
            raise build_unknown_choice_error(f"stain of {settings.start_from}", unknown[0], metadata.stains)
        reader = TrainingReader(brightfield, metadata.stains, initial.pixel_size, metadata.binning, matching)
    for plate_id, layout in layouts.items():
        _validate_plate(reader, plate_id, layout)
    return reader


def _validate_plate(reader: TrainingReader, plate_id: str, layout: Layout) -> None:
    layout.select_channels(reader.brightfield)
    reader.compute_zoom(layout)
    if not set(reader.stains) & set(_list_real_stains(layout)):
        raise InputError(
            f"The plate {plate_id} has the channels {', '.join(layout.channels)}, but {NAME} trains on "
            f"brightfield and real images of {', '.join(reader.stains) or 'stains'}. Use a stained plate, or "
            "name its stains with channels.rename."
        )


def _list_real_stains(layout: Layout) -> tuple[str, ...]:
    return tuple(name for name in layout.stains if name not in layout.generated)
