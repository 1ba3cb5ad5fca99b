"""The input of an image step: the layout of a plate, and its frames."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, override

import numpy as np

from ..errors import SettingError, build_unknown_choice_error
from .objects import Objects
from .read_only import ReadOnlyArrays, freeze_array


@dataclass(frozen=True)
class Layout:
    """The channels, compartments and calibration that all frames of a plate share.

    The layout is known before any pixel is read. Steps use it to validate their settings and to declare their
    columns.
    """

    channels: tuple[str, ...]
    """The channel names after renaming, in case-insensitive alphabetical order. The order in which the plate
    stores them has no effect."""
    nuclear: str | None = None
    """The nuclear stain, or None if no channel has that role. See `require_nuclear`."""
    body: tuple[str, ...] = ()
    """The stains that show the cell body, used to grow cells from their nuclei. By default it is empty only
    if the plate has no stain other than the nuclear one."""
    transmitted: tuple[str, ...] = ()
    """The transmitted-light channels, such as brightfield. They are measured only if a setting names them."""
    compartments: tuple[str, ...] = ()
    """The names of the label images, in the order that the segmenter declares. Empty for correctors."""
    pixel_size: float | None = None
    """The side length of a pixel in micrometers, or None if it is unknown."""
    stored_labels: tuple[str, ...] = ()
    """The names of the label images that the input plate already contains."""
    times: int = 1
    """The maximum number of time points of any site."""
    frame_interval: float | None = None
    """The time between consecutive time points in seconds, or None if it is unknown."""
    generated: tuple[str, ...] = ()
    """The channels that a model generated, as opposed to those that were imaged."""
    nuclear_candidates: tuple[str, ...] = ()
    """The channels whose names are equally likely to be the nuclear stain, if there are several and no
    setting selects one. `nuclear` is then the first of them, and `require_nuclear` raises an error."""
    calibration: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False, compare=False)
    """The corrections that the microscope recorded but did not apply, by channel."""

    @property
    def stains(self) -> tuple[str, ...]:
        """All channels except transmitted light, in the order of `channels`."""
        return tuple(name for name in self.channels if name not in self.transmitted)

    def require_nuclear(self) -> str:
        """Return the nuclear channel, for a step that cannot work without one.

        Returns
        -------
        str
            The value of `nuclear`.

        Raises
        ------
        SettingError
            If `nuclear` is None or there are `nuclear_candidates`. The message explains how to assign the
            role.
        """
        if self.nuclear_candidates:
            raise SettingError(
                f"Several channels ({', '.join(self.nuclear_candidates)}) are named like a nuclear stain. "
                "Select one with --set channels.nuclear=NAME."
            )
        if self.nuclear is None:
            raise SettingError(
                f"None of the channels ({', '.join(self.channels)}) is recognized as a nuclear stain. Select "
                "one with --set channels.nuclear=NAME, or name all channels in their stored order with "
                "--channels DNA,..."
            )
        return self.nuclear

    def select_channels(self, names: Iterable[str] | None) -> tuple[str, ...]:
        """Validate a selection of channels, such as a step's ``channels`` setting.

        Parameters
        ----------
        names
            The channels to select. If None, select all channels except transmitted light.

        Returns
        -------
        tuple of str
            The selected names in the order of `channels`, without duplicates.

        Raises
        ------
        SettingError
            If an entry of `names` is not in `channels`.
        """
        return self.stains if names is None else _select_names("channel", names, self.channels)

    def select_compartments(self, names: Iterable[str] | None) -> tuple[str, ...]:
        """Validate a selection of compartments, such as a step's ``compartments`` setting.

        Parameters
        ----------
        names
            The compartments to select. If None, select all.

        Returns
        -------
        tuple of str
            The selected names in the order of `compartments`, without duplicates.

        Raises
        ------
        SettingError
            If an entry of `names` is not in `compartments`.
        """
        return self.compartments if names is None else _select_names("compartment", names, self.compartments)


def _select_names(category: str, names: Iterable[str], choices: tuple[str, ...]) -> tuple[str, ...]:
    requested = list(names)
    for name in requested:
        if name not in choices:
            raise build_unknown_choice_error(category, name, choices)
    return tuple(choice for choice in choices if choice in requested)


@dataclass(frozen=True, eq=False)
class Frame:
    """The images and labels of one site at one time point.

    All steps share the arrays of a frame, including those that its methods return, so the arrays and their
    mappings are read-only. They are views: the arrays that are passed to the constructor remain writable.
    """

    layout: Layout
    """The channels and compartments of the plate."""
    images: Mapping[str, np.ndarray]
    """The images by channel: finite, C-contiguous float32 arrays of the same 2-D shape. A value of 1 is the
    maximum of the camera's range. Corrected or floating-point input may lie outside 0 to 1."""
    camera_max: int = 65535
    """The camera count that was scaled to 1, such as 4095 for a 12-bit camera."""
    labels: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The integer label images by compartment, with 0 for the background. A cell has the same id in all of
    them, and ids may have gaps. Empty until the frame is segmented."""
    uncorrected: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The images before correction, by channel. Use `raw`, which also works if no corrector has run."""
    read_stored_labels: Callable[[str], np.ndarray] | None = None
    """A function that takes a name in ``layout.stored_labels`` and reads that label image for this frame, at
    the size of `images`. None if the frame does not come from a plate."""
    time: int = 0
    """The zero-based index of the time point."""
    memory: dict[str, Any] = field(default_factory=dict)
    """State that persists across the frames of one site. They are processed in time order, and frames with
    missing data are skipped. A step may store a value of bounded size here, with its name as the key. A frame
    that is surveyed for a fit has an empty dict."""
    measured: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The values that `column` returns, by column name. The engine fills it."""

    def __post_init__(self) -> None:
        for name in ("images", "labels", "uncorrected", "measured"):
            object.__setattr__(self, name, ReadOnlyArrays(getattr(self, name)))

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        # A copy calls the constructor, so that its arrays are also read-only.
        return type(self), tuple(getattr(self, member.name) for member in fields(self))

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the images, in pixels."""
        return next(iter((self.images or self.labels).values())).shape

    def raw(self, channel: str) -> np.ndarray:
        """Return a channel's image before any correction.

        Parameters
        ----------
        channel
            A name in ``layout.channels``.

        Returns
        -------
        ndarray
            A float32 image on the same 0 to 1 scale as `images`. For a channel that a corrector added, it is
            the image that this corrector returned.
        """
        return self.uncorrected.get(channel, self.images[channel])

    def objects(self, compartment: str) -> Objects:
        """Return the index of a compartment's objects.

        The index is built on first use, and cached for all steps.

        Parameters
        ----------
        compartment
            A key of `labels`.

        Returns
        -------
        Objects
            The objects in ascending order of id. There may be none.
        """
        if compartment not in self._objects:
            self._objects[compartment] = Objects(self.labels[compartment])
        return self._objects[compartment]

    def intensities(self, compartment: str, channel: str) -> np.ndarray:
        """Return a channel's values at all object pixels of a compartment.

        The array is built on first use, and cached for all steps.

        Parameters
        ----------
        compartment
            A key of `labels`.
        channel
            A key of `images`.

        Returns
        -------
        ndarray
            A 1-D float32 array, grouped by object. With ``offsets = frame.objects(compartment).offsets``, the
            pixels of object ``i`` are the slice ``offsets[i]:offsets[i + 1]``.
        """
        if (compartment, channel) not in self._intensities:
            values = self.objects(compartment).gather(self.images[channel])
            self._intensities[compartment, channel] = freeze_array(values)
        return self._intensities[compartment, channel]

    def column(self, name: str) -> np.ndarray:
        """Return a feature that a preceding step measured on this frame.

        Parameters
        ----------
        name
            A full column name that the calling step declares in `Featurizer.reads_columns`.

        Returns
        -------
        ndarray
            A float64 value for each object of the column's compartment, in the order of `Objects.ids`.
            Undefined values are NaN.

        Raises
        ------
        KeyError
            If no step has declared `name`.
        """
        return self.measured[name]

    @cached_property
    def _objects(self) -> dict[str, Objects]:
        return {}

    @cached_property
    def _intensities(self) -> dict[tuple[str, str], np.ndarray]:
        return {}
