"""Parsing the image metadata of OME-NGFF 0.4, 0.5 and 0.6 into one model.

ome-zarr's readers are not used: they require valid metadata, and return zeros if an image fails to load.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..errors import InputError
from .array import Array, Box
from .store import JsonObject, Store

PLATEWISE_KEY = "platewise"
"""The attribute that holds what NGFF does not define: barcode, site number, bit depth and frame times."""

EXPORT_PREFIX = "platewise_"
"""The prefix of the names of the label images and tables that an export adds to a plate."""

AXIS_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}

_MICROMETERS_PER_UNIT = {
    "angstrom": 1e-4, "nanometer": 1e-3, "nm": 1e-3, "micrometer": 1.0, "micron": 1.0, "um": 1.0, "µm": 1.0,
    "μm": 1.0, "millimeter": 1e3, "mm": 1e3, "centimeter": 1e4, "meter": 1e6, "m": 1e6,
}  # fmt: skip
_SECONDS_PER_UNIT = {"millisecond": 0.001, "second": 1, "minute": 60, "hour": 3600, "day": 86400}


def read_attributes(store: Store, path: str, zarr_format: int) -> JsonObject | None:
    """Return a group's attributes, with those under ``ome`` moved to the top, or None if it has none."""
    prefix = f"{path}/" if path else ""
    attributes = store.read_json(prefix + (".zattrs" if zarr_format == 2 else "zarr.json"))
    if attributes is not None and zarr_format == 3:
        attributes = attributes.get("attributes") or {}
    if attributes and isinstance(attributes.get("ome"), dict):
        return {**attributes, **attributes["ome"]}
    return attributes


def join_path(parent: str, name: object) -> str:
    """Return the path of a node that metadata names. Raise `InputError` if it is outside `parent`."""
    parts = str(name).strip("/").split("/")
    if ".." in parts or "" in parts:
        raise InputError(f"The metadata of {parent or 'the plate'} names {name!r}, which is not inside it.")
    return "/".join([parent, *parts] if parent else parts)


@contextmanager
def wrap_metadata_errors(store: Store, path: str) -> Iterator[None]:
    """Convert the exceptions that malformed metadata causes to an `InputError` that names `path`."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"The metadata of {store.root}/{path} is not valid OME-Zarr: {cause}. Restore or rewrite it."
        ) from error


@dataclass(frozen=True, slots=True)
class Image:
    """The full-resolution level of a multiscale image."""

    path: str
    array: Array
    axes: str
    """One letter of ``tczyx`` for each axis of the array."""
    scale: tuple[float, float]
    """The scale of y and x: in micrometers if its unit is a length, otherwise as stored."""
    z_scale: float
    """The scale of z, in the same way."""
    pixel_height: float
    """The scale of y in the unit of ``scale[1]``. It differs from ``scale[0]`` if their units differ."""
    pixel_size: float | None
    """The pixel width in micrometers, if it is known."""
    frame_interval: float | None
    """The seconds between time points, if they are known."""
    channels: tuple[str, ...]
    """The channel names. An unnamed channel has an empty string."""
    platewise_attributes: Mapping[str, Any] = field(compare=False, repr=False)
    """The attributes that `PlateWriter` adds. Empty for an image that another tool wrote."""

    @classmethod
    def from_store(cls, store: Store, path: str, zarr_format: int) -> Self:
        """Read the metadata of an image or a label image."""
        with wrap_metadata_errors(store, path):
            attributes = read_attributes(store, path, zarr_format)
            if not attributes:
                raise InputError(f"{store.root}/{path} has no image metadata; it may still be being written.")
            multiscale = attributes["multiscales"][0]
            dataset = multiscale["datasets"][0]
            array = Array.from_store(store, join_path(path, dataset["path"]), zarr_format)
            axes = get_axes(multiscale)
            letters = _get_axis_letters(axes) if axes else "tczyx"[-len(array.shape) :]
            if not len(array.shape) == len(letters) == len(set(letters)) or not {"y", "x"} <= set(letters):
                raise ValueError(f"its axes {letters!r} do not fit an image of shape {array.shape}")
            if array.dtype.kind not in "buif":
                raise ValueError(f"its pixels are of the type {array.dtype}")

            scale = compute_scale(multiscale, dataset, len(letters))
            y, x, t = letters.index("y"), letters.index("x"), letters.find("t")
            units = [_MICROMETERS_PER_UNIT.get(axis.get("unit", "")) for axis in axes] or [None] * len(scale)
            unit = units[x]
            yx_scale = scale[y] * (unit or 1), scale[x] * (unit or 1)
            pixel_height = scale[y] * ((units[y] or unit) if unit else 1)
            if not 0 < min(yx_scale) <= max(yx_scale) < math.inf:
                yx_scale, pixel_height, unit = (1.0, 1.0), 1.0, None
            z_scale = scale[z] * (units[z] or 1) if (z := letters.find("z")) >= 0 else 1.0
            extra = dict(attributes.get(PLATEWISE_KEY, {}))
            # Writers store a scale of 1.0 if the pixel size is unknown.
            pixel_size = yx_scale[1] if unit and scale[x] != 1 else extra.get("pixel_size")
            interval = _convert_to_seconds(scale[t], axes[t].get("unit")) if axes and t >= 0 else None
            channels = _get_channel_names(
                attributes, array.shape[letters.index("c")] if "c" in letters else 1
            )
            return cls(
                path, array, letters, yx_scale, z_scale, pixel_height, pixel_size, interval, channels, extra
            )

    def read_lower_levels(self) -> list[Self]:
        """Read the metadata of the lower resolution levels. Only their `array` differs from this image's."""
        store, zarr_format = self.array.store, self.array.zarr_format
        with wrap_metadata_errors(store, self.path):
            datasets = (read_attributes(store, self.path, zarr_format) or {})["multiscales"][0]["datasets"]
            paths = (join_path(self.path, dataset["path"]) for dataset in datasets[1:])
            arrays = [Array.from_store(store, path, zarr_format) for path in paths]
        return [replace(self, array=array) for array in arrays if len(array.shape) == len(self.axes)]

    @property
    def location(self) -> str:
        """The absolute path or URL of the image."""
        return f"{self.array.store.root}/{self.path}"

    def get_size(self, axis: str) -> int:
        """Return the length of an axis, or 1 if the image does not have it."""
        return self.array.shape[self.axes.index(axis)] if axis in self.axes else 1

    def get_chunk_size(self, axis: str) -> int:
        """Return the length of a chunk along an axis, or 1 if the image does not have it."""
        return self.array.chunk_shape[self.axes.index(axis)] if axis in self.axes else 1

    def build_box(self, spans: Mapping[str, range]) -> Box:
        """Return the box that has the ranges in `spans`, and the full range of each other axis."""
        return [spans.get(axis, range(size)) for axis, size in zip(self.axes, self.array.shape, strict=True)]

    def transpose_to_czyx(self, values: np.ndarray) -> np.ndarray:
        """Return a view of one time point's values with the axes c, z, y and x."""
        axes = self.axes + "".join(axis for axis in "tcz" if axis not in self.axes)
        expanded = values.reshape(values.shape + (1,) * (5 - values.ndim))
        return expanded.transpose([axes.index(axis) for axis in "tczyx"])[0, ...]


def get_axes(multiscale: JsonObject) -> list[JsonObject]:
    """Return the axes of a multiscale. NGFF 0.6 stores them in the coordinate system of the levels."""
    if systems := multiscale.get("coordinateSystems"):
        output = multiscale["datasets"][0]["coordinateTransformations"][0].get("output")
        name = output.get("name") if isinstance(output, dict) else output
        return list(next((system for system in systems if system["name"] == name), systems[0])["axes"])
    return [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", ())]


def compute_scale(multiscale: JsonObject, dataset: JsonObject, axis_count: int) -> list[float]:
    """Return a level's scale on each axis, multiplied by the scale that all levels share."""
    transformations = list(dataset.get("coordinateTransformations") or ())
    if "coordinateSystems" not in multiscale:  # in NGFF 0.6, these map to other coordinate systems
        transformations += multiscale.get("coordinateTransformations") or ()
    scale = [1.0] * axis_count
    for transformation in transformations:
        for step in transformation.get("transformations", (transformation,)):
            if "scale" in step:
                scale = [value * factor for value, factor in zip(scale, step["scale"], strict=True)]
    return scale


def _get_channel_names(attributes: JsonObject, channel_count: int) -> tuple[str, ...]:
    channels = (attributes.get("omero") or {}).get("channels") or ()
    names = [str(channel.get("label") or "").strip() for channel in channels[:channel_count]]
    return (*names, *[""] * min(channel_count - len(names), 2**16))


def _convert_to_seconds(step: float, unit: str | None) -> float | None:
    factor = _SECONDS_PER_UNIT.get(str(unit), 0)
    is_default = step == 1 and factor <= 1
    return step * factor if 0 < step * factor < math.inf and not is_default else None


def _get_axis_letters(axes: list[JsonObject]) -> str:
    names = "".join(axis["name"] for axis in axes).lower()
    if len(names) == len(axes) and set(names) <= set("tczyx"):
        return names
    spatial = iter("zyx"[-sum(axis.get("type") == "space" for axis in axes) :])
    return "".join(
        next(spatial, "x") if axis.get("type") == "space" else "t" if axis.get("type") == "time" else "c"
        for axis in axes
    )
