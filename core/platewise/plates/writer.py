"""Writing a plate as OME-NGFF 0.4, the most widely supported version.

The NGFF attributes are built here, and a test compares them with ome-zarr's. Every process of a run uses this
writer, and importing ome-zarr would add 0.7 s to each.
"""

import functools
import itertools
import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

from ..errors import InputError
from ..frames.channels import COLORS, assign_channel_colors
from .ngff import AXIS_TYPES, PLATEWISE_KEY
from .pyramid import downsample_plane
from .store import JsonObject
from .wells import format_row, get_well_position, parse_well

FORMAT_VERSION = 1
"""The version of the attributes under `PLATEWISE_KEY`."""
NGFF_VERSION = "0.4"


@dataclass(frozen=True)
class PlateWriter:
    """A writer for one OME-Zarr plate. It is stateless, so several processes can write different sites.

    For each site, call `write_frame` for every time point and `write_image` once, in either order. Call
    `write_well` last: until then, readers report the well as still being written. Each file is replaced
    atomically, and all-zero chunks are stored too.
    """

    path: Path
    """The plate's directory."""
    channels: Sequence[str]
    """The channel names, in stored order."""
    _: KW_ONLY
    dtype: npt.DTypeLike = "uint16"
    """The data type of the stored pixels."""
    levels: int = 1
    """The number of resolution levels. Each is the 2 x 2 mean of the previous one, so use 1 for labels."""
    pixel_size: float | None = None
    """The pixel width in micrometers."""
    bit_depth: int | None = None
    """The camera's bit depth."""
    z_step: float | None = None
    """The distance between z planes in micrometers."""
    time_step: float | None = None
    """The seconds between time points."""
    fields: Sequence[int] = ()
    """The site numbers in the order of their paths ``0``, ``1``, ... By default, site 1 is at ``0``."""
    windows: Sequence[tuple[float, float] | None] = ()
    """Each channel's display range, from black to full intensity. The default is the camera's range."""

    def write_plate(
        self, wells: Iterable[str], *, plate_id: str | None = None, extra: Mapping[str, object] | None = None
    ) -> None:
        """Write the plate's metadata.

        Parameters
        ----------
        wells
            The names of all wells, including those that are not written yet.
        plate_id
            The barcode. If None, readers use the name of the directory.
        extra
            JSON values to add to the plate's ``platewise`` attribute.
        """
        from .zarr_writing import require_group, write_group

        positions = sorted({get_well_position(well) for well in wells})
        row_count, column_count = (max((p[axis] for p in positions), default=1) for axis in (0, 1))
        plate = {
            "version": NGFF_VERSION,
            "name": plate_id or Path(self.path).name,
            "rows": [{"name": format_row(row + 1)} for row in range(row_count)],
            "columns": [{"name": f"{column + 1:02}"} for column in range(column_count)],
            "wells": [
                {"path": f"{format_row(row)}/{column:02}", "rowIndex": row - 1, "columnIndex": column - 1}
                for row, column in positions
            ],
        }
        record = {"format": FORMAT_VERSION, "id": plate_id, **(extra or {})}
        write_group(self.path, "", {"plate": plate, PLATEWISE_KEY: record})
        for row in {row for row, _ in positions}:
            require_group(self.path, format_row(row))

    def write_well(self, well: str, sites: Iterable[int]) -> None:
        """Write a well's metadata, which marks the well as finished.

        Parameters
        ----------
        well
            The well's name.
        sites
            The numbers of its sites.
        """
        from .zarr_writing import write_group

        images = [{"path": self._get_image_name(site)} for site in sorted(sites)]
        write_group(self.path, _get_well_path(well), {"well": {"version": NGFF_VERSION, "images": images}})

    def has_well(self, well: str) -> bool:
        """Return whether a well is finished.

        Parameters
        ----------
        well
            The well's name.

        Returns
        -------
        bool
            True after `write_well`, and False after `reopen_well` or `remove_well`.
        """
        return Path(self._get_well_directory(well), ".zattrs").exists()

    def reopen_well(self, well: str) -> None:
        """Mark a well as unfinished, without deleting its images.

        Parameters
        ----------
        well
            The well's name. The well need not exist.
        """
        Path(self._get_well_directory(well), ".zattrs").unlink(missing_ok=True)

    def remove_well(self, well: str) -> None:
        """Delete a well and its images.

        Parameters
        ----------
        well
            The well's name. The well need not exist.
        """
        self.reopen_well(well)
        if Path(directory := self._get_well_directory(well)).exists():
            shutil.rmtree(directory)

    def write_image(
        self,
        well: str,
        site: int,
        shape: tuple[int, int],
        *,
        times: int = 1,
        depth: int = 1,
        extra: Mapping[str, object] | None = None,
    ) -> None:
        """Write the metadata of a site's image, whose axes are t, c, z, y and x.

        Parameters
        ----------
        well
            The well's name.
        site
            The site's number.
        shape
            The height and width in pixels.
        times
            The number of time points.
        depth
            The number of z planes.
        extra
            JSON values to add to the image's ``platewise`` attribute.
        """
        from .zarr_writing import write_array_metadata, write_group

        path, dtype = self._get_image_path(well, site), np.dtype(self.dtype)
        for level in range(self.levels):
            level_shape = [times, len(self.channels), depth, *(max(length >> level, 1) for length in shape)]
            write_array_metadata(self.path, f"{path}/{level}", level_shape, dtype)
        record = {"site": site, "bit_depth": self.bit_depth, "pixel_size": self.pixel_size, **(extra or {})}
        multiscale = self._build_multiscale(f"{parse_well(well)} {site}")
        write_group(
            self.path,
            path,
            {"multiscales": [multiscale], "omero": self._build_omero(), PLATEWISE_KEY: record},
        )

    def rename_channels(self, well: str, site: int, extra: Mapping[str, object]) -> None:
        """Replace the channel names of an existing site with `channels`.

        Parameters
        ----------
        well
            The well's name.
        site
            The site's number.
        extra
            JSON values to add to the image's ``platewise`` attribute.
        """
        from .zarr_writing import write_group

        path = self._get_image_path(well, site)
        attributes = json.loads(Path(self.path, path, ".zattrs").read_bytes())
        record = {**attributes[PLATEWISE_KEY], **extra}
        write_group(self.path, path, attributes | {"omero": self._build_omero(), PLATEWISE_KEY: record})

    def write_frame(self, well: str, site: int, time: int, planes: Iterable[np.ndarray]) -> None:
        """Write all channels of a site at one time point.

        Parameters
        ----------
        well
            The well's name.
        site
            The site's number.
        time
            The index of the time point, from 0.
        planes
            A 2-D array for each channel, in the order of `channels`.

        Raises
        ------
        InputError
            If `dtype` cannot represent a value exactly.
        """
        for channel, plane in zip(range(len(self.channels)), planes, strict=True):
            self.write_plane(well, site, plane, time=time, channel=channel)

    def write_plane(
        self, well: str, site: int, plane: np.ndarray, *, time: int = 0, channel: int = 0, z: int = 0
    ) -> None:
        """Write one plane at every resolution level.

        Parameters
        ----------
        well
            The well's name.
        site
            The site's number.
        plane
            A 2-D array.
        time, channel, z
            The plane's indices, from 0.

        Raises
        ------
        InputError
            If `dtype` cannot represent a value exactly.
        """
        from .zarr_writing import write_array_plane

        path = self._get_image_path(well, site)
        plane = _cast_exactly(plane, np.dtype(self.dtype))
        for level in range(self.levels):
            plane = downsample_plane(plane) if level else plane
            write_array_plane(self.path, f"{path}/{level}", (time, channel, z), plane)

    def get_image_directory(self, well: str, site: int) -> str:
        """Return the directory of a site's image.

        Parameters
        ----------
        well
            The well's name.
        site
            The site's number.

        Returns
        -------
        str
            A path inside `path`. It need not exist.
        """
        return f"{self.path}/{self._get_image_path(well, site)}"

    def _get_well_directory(self, well: str) -> str:
        return f"{self.path}/{_get_well_path(well)}"

    def _get_image_path(self, well: str, site: int) -> str:
        return f"{_get_well_path(well)}/{self._get_image_name(site)}"

    def _get_image_name(self, site: int) -> str:
        if self.fields:
            return str(self.fields.index(site))
        return str(site - 1) if site else "site0"

    def _build_multiscale(self, name: str) -> JsonObject:
        steps = self.time_step, None, self.z_step, self.pixel_size, self.pixel_size
        axes = [
            {"name": axis, "type": kind}
            | ({"unit": "second" if axis == "t" else "micrometer"} if step else {})
            for (axis, kind), step in zip(AXIS_TYPES.items(), steps, strict=True)
        ]
        datasets = []
        for level in range(self.levels):
            pixel_size = (self.pixel_size or 1.0) * 2**level
            scale = [self.time_step or 1.0, 1.0, self.z_step or 1.0, pixel_size, pixel_size]
            datasets.append(
                {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": scale}]}
            )
        return {
            "version": NGFF_VERSION,
            "name": name,
            "axes": axes,
            "type": "mean",
            "metadata": {"description": "Each level is the 2 x 2 mean of the last."},
            "datasets": datasets,
        }

    def _build_omero(self) -> JsonObject:
        max_count = 2 ** (self.bit_depth or min(8 * np.dtype(self.dtype).itemsize, 16)) - 1
        channels = []
        styles = _get_channel_styles(tuple(self.channels))
        for (name, color, is_active), window in itertools.zip_longest(styles, self.windows):
            start, end = window or (0, max_count)
            channels.append(
                {
                    "label": name,
                    "color": color,
                    "window": {"min": min(start, 0), "max": max(end, max_count), "start": start, "end": end},
                    "active": is_active,
                }
            )
        return {"channels": channels}


@functools.cache
def _get_well_path(well: str) -> str:
    name = parse_well(well)
    return f"{name[:-2]}/{name[-2:]}"


@functools.lru_cache(maxsize=16)
def _get_channel_styles(names: tuple[str, ...]) -> list[tuple[str, str, bool]]:
    """Return each channel's name, its color in hexadecimal, and whether a viewer shows it at first."""
    colors, styles = assign_channel_colors(names), []
    for name in names:
        color = np.array(COLORS[colors[name]])
        # Transmitted light would hide the stains in a composite.
        is_active = colors[name] != "grey" or set(colors.values()) == {"grey"}
        styles.append((name, bytes((255 * color / color.max()).astype(np.uint8)).hex().upper(), is_active))
    return styles


def _cast_exactly(plane: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if plane.dtype == dtype.str.replace("u", "i") and dtype.kind == "u" and plane.min() >= 0:
        return plane.view(dtype)
    result = plane.astype(dtype, copy=False)
    if not np.can_cast(plane.dtype, dtype) and not np.array_equal(result, plane):
        raise InputError(f"Values from {plane.min()} to {plane.max()} do not fit the plate's dtype, {dtype}.")
    return result
