"""Masked, centered crops of single cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import Field

from ...errors import SettingError
from ...frames.frame import Frame, Layout
from ...settings import Settings
from .levels import survey_levels

NUCLEI = "Nuclei"
PIXELS_PER_BATCH = 2**18
WIDTH_PERCENTILE = 90
"""The percentage of cells that fit entirely in a crop of the automatic width."""
MAX_WIDTH = 4096


def select_cell_compartments(layout: Layout, names: Sequence[str] | None = None) -> tuple[str, ...]:
    """Return the requested compartments, with ``Cells`` as the default.

    Parameters
    ----------
    layout
        Layout of the plate.
    names
        Compartments to select. If None, select ``Cells``, or all compartments if the layout has no ``Cells``.

    Returns
    -------
    tuple[str, ...]
        Compartment names.

    Raises
    ------
    SettingError
        If an entry of `names` is not in the layout.
    """
    if names is None and "Cells" in layout.compartments:
        return ("Cells",)
    return layout.select_compartments(names)


class CropSettings(Settings):
    """Settings that define the crop around each cell."""

    channels: tuple[str, ...] | None = Field(None, min_length=1)
    """The channels to crop. The default is all stains."""
    compartment: str | None = None
    """The objects to crop. The default is Cells if it exists, otherwise the segmenter's first compartment."""
    crop: float | None = Field(None, gt=0)
    """The crop width in micrometers, or in pixels if the pixel size is unknown. The default fits 90% of the
    cells."""
    centre: Literal["nucleus", "object"] = "nucleus"
    """The center of a crop. An object without a nucleus is centered on its centroid."""
    align: bool = True
    """Whether to rotate and flip each cell to a standard orientation, so its orientation has no effect."""

    def chosen_compartment(self, layout: Layout) -> str:
        """Return the compartment to crop.

        Parameters
        ----------
        layout
            Layout of the plate.

        Returns
        -------
        str
            `compartment`, or its default for this layout.

        Raises
        ------
        SettingError
            If the layout lacks the compartment.
        """
        default = next(iter(select_cell_compartments(layout)), "Cells")
        return layout.select_compartments([self.compartment or default])[0]

    def chosen_channels(self, layout: Layout) -> tuple[str, ...]:
        """Return the channels to crop.

        Parameters
        ----------
        layout
            Layout of the plate.

        Returns
        -------
        tuple[str, ...]
            `channels` or all stains, in alphabetical order. For a plate without stains, the default is its
            transmitted-light channels.

        Raises
        ------
        SettingError
            If the layout lacks an entry of `channels`.
        """
        return layout.select_channels(self.channels) or layout.channels

    def width(self, surveys: Sequence[Mapping[str, np.ndarray]], layout: Layout) -> float:
        """Return the crop width in the plate's pixels.

        Parameters
        ----------
        surveys
            Results of `Cropper.survey`. They are used only if `crop` is None, and must then contain a cell.
        layout
            Layout of the plate.

        Returns
        -------
        float
            `crop` converted to pixels, or the width that fits 90% of the surveyed cells.

        Raises
        ------
        SettingError
            If `crop` is less than 2 or more than 4096 pixels.
        """
        if self.crop is None:
            radii = np.concatenate([survey["reach"] for survey in surveys])
            return 2 * float(np.percentile(radii, WIDTH_PERCENTILE)) + 2
        width = self.crop / (layout.pixel_size or 1)
        if not 2 <= width <= MAX_WIDTH:
            raise SettingError(
                f"crop={self.crop:g} is {width:.3g} pixels. Set crop to a width from 2 to {MAX_WIDTH} pixels."
            )
        return width


@dataclass(frozen=True)
class Cropper:
    """Extracts a masked crop of each object of one compartment."""

    channels: tuple[str, ...]
    """The channels to crop, in output order."""
    compartment: str
    """The objects to crop."""
    centre: Literal["nucleus", "object"] = "nucleus"
    """The center of a crop. An object without a nucleus is centered on its centroid."""
    align: bool = True
    """Whether to rotate and flip each object to a standard orientation."""

    @classmethod
    def from_settings(cls, settings: CropSettings, layout: Layout) -> Self:
        """Create a cropper for a plate.

        Parameters
        ----------
        settings
            Crop settings.
        layout
            Layout of the plate, which supplies the default channels and compartment.

        Returns
        -------
        Cropper
            The cropper.

        Raises
        ------
        SettingError
            If the layout lacks a requested channel or the compartment.
        """
        channels, compartment = settings.chosen_channels(layout), settings.chosen_compartment(layout)
        return cls(channels, compartment, settings.centre, settings.align)

    def survey(self, frame: Frame) -> dict[str, np.ndarray]:
        """Collect the statistics of one frame that `fit_levels` and `CropSettings.width` need.

        Parameters
        ----------
        frame
            Segmented frame.

        Returns
        -------
        dict[str, np.ndarray]
            The result of `survey_levels`, and under ``reach`` the distance in pixels from the center of each
            crop to the farthest pixel of its object.
        """
        objects = frame.objects(self.compartment)
        radii = np.empty(0)
        if len(objects):
            centers, _ = self._compute_poses(frame)
            object_of_run = np.repeat(np.arange(len(objects)), np.diff(objects.run_offsets))
            rows, starts, stops = (objects.runs - centers[object_of_run][:, [0, 1, 1]]).T
            run_radii = np.hypot(rows, np.maximum(np.abs(starts), np.abs(stops - 1)))
            radii = np.maximum.reduceat(run_radii, objects.run_offsets[:-1])
        return survey_levels(frame, self.channels, self.compartment) | {"reach": radii}

    def cut(
        self, frame: Frame, *, side: int, width: float, levels: np.ndarray, batch: int | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Crop all objects of a frame, in batches.

        A crop is 0 outside its object. Inside, the intensity is scaled from 0 to 1 between the channel's
        `levels`, and its square root is taken so that dim cells keep their detail.

        Parameters
        ----------
        frame
            Segmented frame. If it has no objects, nothing is yielded.
        side
            Side length of a crop in output pixels.
        width
            Side length of a crop in the frame's pixels.
        levels
            Black and white levels of shape (channels, 2), as from `fit_levels`.
        batch
            Maximum number of objects in a batch. If None, a batch has about 262,000 pixels per channel.

        Yields
        ------
        tuple[np.ndarray, np.ndarray]
            float32 images of shape (objects, channels, side, side) and masks of shape (objects, side, side),
            both from 0 to 1, in the order of the object ids.
        """
        from .kernels import bin_objects, sample_patches  # imports numba

        objects, spacing = frame.objects(self.compartment), width / side
        if not len(objects):
            return
        bin_size = max(round(spacing), 1)
        centers, axes = self._compute_poses(frame)
        radius = width * (0.71 if self.align else 0.5) + 2 * bin_size  # a rotated crop needs its diagonal
        starts = np.maximum(objects.boxes[:, :2], np.floor(centers - radius)).astype(np.int64)
        stops = np.minimum(objects.boxes[:, 2:], np.ceil(centers + radius)).astype(np.int64)
        corners, patch_shapes = (
            starts - bin_size,
            np.maximum(stops - starts + bin_size - 1, 0) // bin_size + 2,
        )
        steps = axes * (spacing / bin_size)
        origins = (centers - corners - (bin_size - 1) / 2) / bin_size - steps.sum(axis=1) * (side - 1) / 2
        transforms = np.column_stack([origins, steps.reshape(-1, 4)])
        planes = [frame.images[name] for name in self.channels]
        scales = [(np.float32(black), np.float32(1 / (white - black))) for black, white in levels]
        scales.append((np.float32(0), np.float32(0)))  # a gain of 0 produces the mask
        batch_size = batch or max(PIXELS_PER_BATCH // side**2, 1)
        for start in range(0, len(objects), batch_size):
            rows = slice(start, start + batch_size)
            sizes = patch_shapes[rows].prod(axis=1)
            windows = np.column_stack([corners[rows], patch_shapes[rows], sizes.cumsum() - sizes])
            patches = np.empty((len(scales), sizes.sum()), np.float32)
            run_offsets = objects.run_offsets[start : start + batch_size + 1]
            for plane, scale, patch in zip([*planes, planes[0]], scales, patches, strict=True):
                bin_objects(plane, *scale, objects.runs, run_offsets, windows, bin_size, patch)
            images = np.zeros((len(sizes), len(planes), side * side), np.float32)
            masks = np.zeros((len(sizes), side * side), np.float32)
            sample_patches(patches, windows, transforms[rows], images, masks)
            yield images.reshape(len(sizes), -1, side, side), masks.reshape(-1, side, side)

    def _compute_poses(self, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        """Return each crop's center, and the unit vectors (objects, 2, 2) of its row and column axes."""
        from .kernels import compute_moments, compute_principal_axes  # imports numba

        objects = frame.objects(self.compartment)
        moments = compute_moments(objects.runs, objects.run_offsets)
        centers = moments[:, :2].copy()
        if self.centre == "nucleus" and NUCLEI in frame.labels and len(nuclei := frame.objects(NUCLEI)):
            indices = np.searchsorted(nuclei.ids, objects.ids).clip(max=len(nuclei) - 1)
            has_nucleus = nuclei.ids[indices] == objects.ids
            centers[has_nucleus] = compute_moments(nuclei.runs, nuclei.run_offsets)[indices[has_nucleus], :2]
        if not self.align:
            return centers, np.tile(np.eye(2), (len(objects), 1, 1))
        return centers, compute_principal_axes(objects.runs, objects.run_offsets, moments, centers)
