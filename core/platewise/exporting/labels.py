"""Writing a label image that has the axes, resolution levels and NGFF version of an existing image."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numcodecs
import numpy as np
import zarr
from ome_zarr.format import FormatV04
from ome_zarr.writer import add_metadata, get_metadata, write_multiscales_metadata
from zarr.codecs import ZstdCodec
from zarr.types import AnyArray

from ..plates.array import Array
from ..plates.ngff import (
    AXIS_TYPES,
    Image,
    compute_scale,
    get_axes,
    join_path,
    read_attributes,
    wrap_metadata_errors,
)
from ..plates.pyramid import MAX_CHUNK_LENGTH
from ..plates.site import Site
from ..plates.store import JsonObject


@dataclass(frozen=True)
class _Level:
    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    factors: tuple[float, ...]
    """The downsampling factors of y and x."""
    dataset: JsonObject
    """The level's entry in the multiscale's ``datasets``."""


@dataclass(frozen=True)
class LabelLayout:
    """The layout of an image's label images: that of the image, with one z plane and no channel axis."""

    image: Image
    version: str
    """The NGFF version of the image."""
    multiscale: JsonObject
    """The multiscale metadata of the image."""
    axes: list[JsonObject]
    levels: tuple[_Level, ...]

    @classmethod
    def from_image(cls, image: Image, site_shape: tuple[int, int]) -> Self:
        """Return the layout for `image`, with chunks of at most `site_shape`."""
        store, zarr_format, letters = image.array.store, image.array.zarr_format, image.axes
        attributes = read_attributes(store, image.path, zarr_format) or {}
        multiscale = attributes["multiscales"][0]
        axis_indices = [index for index, letter in enumerate(letters) if letter != "c"]
        image_axes = get_axes(multiscale) or [{"name": letter} for letter in letters]
        axes = [{"type": AXIS_TYPES[letters[i]], **image_axes[i]} for i in axis_indices]
        paths = [join_path(image.path, dataset["path"]) for dataset in multiscale["datasets"]]
        shapes = [Array.from_store(store, path, zarr_format).shape for path in paths]
        datasets = multiscale["datasets"]
        if not all(dataset.get("coordinateTransformations") for dataset in datasets):
            generated = FormatV04().generate_coordinate_transformations(shapes)
            datasets = [{"coordinateTransformations": transformations} for transformations in generated]
        base_scale = compute_scale(multiscale, datasets[0], len(letters))
        site_sizes = dict(zip("yx", site_shape, strict=True))
        levels = []
        for number, (dataset, sizes) in enumerate(zip(datasets, shapes, strict=True)):
            scale = compute_scale(multiscale, dataset, len(letters))
            z_count = sizes[letters.index("z")] if "z" in letters else 1
            transformations = _project_transformations(dataset["coordinateTransformations"], letters, z_count)
            for step in transformations if "coordinateSystems" in multiscale else ():
                step["input"] = {"path": str(number)} if isinstance(step["input"], dict) else str(number)
            level = _Level(
                shape=tuple(1 if letters[i] == "z" else sizes[i] for i in axis_indices),
                chunk_shape=tuple(
                    min(site_sizes.get(letters[i], 1), sizes[i], MAX_CHUNK_LENGTH) for i in axis_indices
                ),
                factors=tuple(scale[i] / base_scale[i] for i in map(letters.index, "yx")),
                dataset={"path": str(number), "coordinateTransformations": transformations},
            )
            levels.append(level)
        return cls(
            image, "0.4" if zarr_format == 2 else attributes["version"], multiscale, axes, tuple(levels)
        )

    @property
    def version_metadata(self) -> JsonObject:
        """The entry that each NGFF group needs. From 0.5, the version is stored once per group."""
        return {} if self.image.array.zarr_format == 2 else {"version": self.version}

    def write_metadata(self, group: zarr.Group, name: str) -> None:
        """Write the NGFF attributes of the label image `name` to `group`."""
        datasets = [level.dataset for level in self.levels]
        if (
            "coordinateSystems" in self.multiscale
        ):  # NGFF 0.6, which `write_multiscales_metadata` cannot write
            output = datasets[0]["coordinateTransformations"][0]["output"]
            system = {"name": output["name"] if isinstance(output, dict) else output, "axes": self.axes}
            multiscale = {"name": name, "datasets": datasets, "coordinateSystems": [system]}
            add_metadata(group, {"multiscales": [multiscale]})
        else:
            with wrap_metadata_errors(self.image.array.store, self.image.path):
                write_multiscales_metadata(group, datasets, axes=self.axes, name=name)
            if shared := self.multiscale.get("coordinateTransformations"):
                (multiscale,) = get_metadata(group)["multiscales"]
                multiscale["coordinateTransformations"] = _project_transformations(shared, self.image.axes, 1)
                add_metadata(group, {"multiscales": [multiscale]})
        label = {"source": {"image": "../../"}} | ({} if self.version_metadata else {"version": self.version})
        add_metadata(group, {"image-label": label, **self.version_metadata})

    def create_arrays(self, group: zarr.Group, dtype: np.dtype) -> list[AnyArray]:
        """Create an empty array in `group` for each level."""
        is_v2 = self.image.array.zarr_format == 2
        return [
            group.create_array(
                str(number),
                shape=level.shape,
                chunks=level.chunk_shape,
                dtype=dtype,
                fill_value=0,
                compressors=numcodecs.Zstd(level=1) if is_v2 else ZstdCodec(level=1),
                chunk_key_encoding={"name": "v2" if is_v2 else "default", "separator": "/"},
                dimension_names=None if is_v2 else [axis["name"] for axis in self.axes],
                config={"write_empty_chunks": True},  # skips a comparison; empty sites are not written
            )
            for number, level in enumerate(self.levels)
        ]

    def write_site(
        self, arrays: Sequence[AnyArray], site: Site, time: int, ids: np.ndarray, *, merge: bool
    ) -> None:
        """Write a site's ids to each level. With `merge`, its background keeps the ids already stored."""
        letters = self.image.axes.replace("c", "")
        for array, level in zip(arrays, self.levels, strict=True):
            slices, values = {"t": slice(time, time + 1), "z": slice(0, 1)}, ids
            for axis, (letter, span) in enumerate(zip("yx", (site.rows, site.columns), strict=True)):
                size = level.shape[letters.index(letter)]
                slices[letter], indices = _sample_axis(size, level.factors[axis], span)
                values = values.take(indices, axis)
            if values.any():
                selection = tuple(slices[letter] for letter in letters)
                values = values if letters.index("y") < letters.index("x") else values.T
                values = values.reshape([part.stop - part.start for part in selection])
                array[selection] = np.where(values, values, array[selection]) if merge else values


def _sample_axis(size: int, factor: float, span: range) -> tuple[slice, np.ndarray]:
    """Return the part of a level's axis that a site's `span` covers, and the site's pixel for each index."""
    pixels = (np.arange(size) * factor + 1e-6).astype(np.intp)
    start, stop = np.searchsorted(pixels, [span.start, span.stop]).tolist()
    return slice(start, stop), pixels[start:stop] - span.start


def _project_transformations(
    transformations: Sequence[JsonObject], axes: str, z_count: int
) -> list[JsonObject]:
    """Return a copy without the channel axis, in which one z plane is as thick as `z_count` planes."""
    result = copy.deepcopy(list(transformations))
    for step in (step for item in result for step in item.get("transformations", (item,))):
        if "scale" in step and "z" in axes:
            step["scale"][axes.index("z")] *= z_count
        for key in {"scale", "translation"} & step.keys() if "c" in axes else ():
            del step[key][axes.index("c")]
    return result
