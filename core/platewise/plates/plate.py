"""Opening an OME-Zarr plate. Only metadata is read."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.text import format_truncated_list
from ..errors import InputError, SettingError
from . import limits
from .acquisitions import WellImage, select_acquisition
from .ngff import PLATEWISE_KEY, Image, join_path, read_attributes, wrap_metadata_errors
from .regions import FIELD_TABLE, read_field_regions
from .site import ChannelIndices, Site
from .store import JsonObject, Store, open_store
from .well_paths import get_well_paths
from .wells import get_well_position, parse_well

SCALE_TOLERANCE = 0.01
"""The relative difference between two pixel sizes that counts as rounding."""
REFERENCE_IMAGE_COUNT = 4


@dataclass(frozen=True)
class Well:
    """A well that the plate's metadata lists."""

    name: str
    """The standard name, such as ``A01``."""
    sites: tuple[Site, ...] = ()
    """The sites, in stored order."""
    problem: str | None = None
    """Why the well has no sites: it is still being written, or its metadata is invalid."""


@dataclass(frozen=True)
class Plate:
    """The metadata of a plate, as `open_plate` returns it."""

    location: str
    """The absolute path, or the URL without its user name, password and query."""
    id: str
    """The barcode, or otherwise the name of the store. It is valid as a directory name."""
    channels: tuple[str, ...]
    """The channel names, in stored order."""
    pixel_size: float | None
    """The pixel width in micrometers, if it is known."""
    frame_interval: float | None
    """The seconds between time points, if they are known."""
    bit_depth: int | None
    """The camera's bit depth, if the import recorded it."""
    dtype: np.dtype
    """The data type of most images."""
    stored_labels: tuple[str, ...]
    """The names of the label images that any image has."""
    wells: Mapping[str, Well] = field(repr=False)
    """The wells by name, in row-major order."""
    generated: Mapping[str, str] = field(default_factory=dict)
    """For each channel that a model generated in any image, a string that identifies the model."""
    fields: tuple[int, ...] = ()
    """For an imported plate, the site numbers in the order of their paths. See `PlateWriter.fields`."""
    origin: Mapping[str, str] = field(default_factory=dict)
    """For an imported plate, what identifies its acquisition. A run copies it to ``run.json``."""
    calibration: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    """For an imported plate, the corrections that the microscope recorded but did not apply, by channel."""

    @property
    def barcode(self) -> str:
        """The name that barcode tables use. Unlike `id`, it is the same for all acquisitions of a plate."""
        return self.origin.get("barcode", self.id)

    @property
    def sites(self) -> list[Site]:
        """The sites of all wells."""
        return [site for well in self.wells.values() for site in well.sites]


def open_plate(
    location: str | Path,
    *,
    channels: Sequence[str] | None = None,
    acquisition: str | None = None,
    wells: Iterable[str] | None = None,
) -> Plate:
    """Open an OME-Zarr plate without reading pixels.

    Parameters
    ----------
    location
        The plate's path or URL. A URL may have a password or a query, which is sent with each request.
    channels
        A name for each channel, in stored order. If None, use the stored names.
    acquisition
        The acquisition, staining cycle or copy to read. It is required if a well has several.
    wells
        The wells to open. The plate's first well is always included, because it determines the channel
        order. If None, open all wells.

    Returns
    -------
    Plate
        The plate. A well that cannot be read has no sites, and its `Well.problem` states the cause.

    Raises
    ------
    InputError
        If `location` is not a plate, or no well can be read.
    SettingError
        If `channels` or `acquisition` does not match the plate.
    """
    store = open_store(location)
    root = read_plate_attributes(store)
    if root is None:
        raise _build_not_a_plate_error(store)
    attributes, zarr_format = root
    with wrap_metadata_errors(store, ""):
        paths = get_well_paths(attributes, store.root)
        titles = {str(a["id"]): a.get("name") for a in attributes["plate"].get("acquisitions") or ()}
        extra = attributes.get(PLATEWISE_KEY, {})
        barcode, fields = extra.get("id"), tuple(extra.get("fields", ()))
    if wells is not None:
        requested = {*list(paths)[:1], *map(parse_well, wells)}
        paths = {name: path for name, path in paths.items() if name in requested}
    results = _read_wells(store, paths, zarr_format, allow_listing=PLATEWISE_KEY not in attributes)
    problems = {well: result for well, result in results.items() if isinstance(result, str)}
    readable = {well: result for well, result in results.items() if not isinstance(result, str)}
    if not readable:
        raise _build_no_wells_error(store, problems)
    selected = select_acquisition(readable, titles, acquisition, store.root)
    entries = [entry for well_entries in selected.values() for entry in well_entries]
    images = [entry.image for entry in entries]
    stored_names, dtype = _find_common_channels(images), _find_mode(image.array.dtype for image in images)
    names = resolve_channel_names(stored_names, channels, store.root)
    channel_indices = {
        image_names: _match_channels(image_names, stored_names, names)
        for image_names in {image.channels for image in images}
    }
    references = _select_reference_images(images)
    pixel_size = _find_mode(image.pixel_size for image in images)

    def build_well(name: str) -> Well:
        try:
            for entry in selected[name]:  # a subset of the wells does not determine the plate's pixel size
                _validate_pixel_size(entry.image, pixel_size if wells is None else None)
            return Well(name, _build_sites(name, selected[name], channel_indices, dtype, references))
        except (InputError, OSError) as error:
            return Well(name, problem=str(error))

    all_wells = store.map_reads(build_well, list(selected))
    all_wells += (Well(name, problem=problem) for name, problem in problems.items())
    if not any(well.sites for well in all_wells):
        raise _build_no_wells_error(store, {well.name: str(well.problem) for well in all_wells})
    return Plate(
        location=store.root,
        id=build_plate_id(barcode, store.root),
        channels=names,
        pixel_size=pixel_size,
        frame_interval=_find_mode(image.frame_interval for image in images),
        bit_depth=_find_mode(image.platewise_attributes.get("bit_depth") for image in images),
        dtype=dtype,
        stored_labels=tuple(dict.fromkeys(name for entry in entries for name in entry.labels)),
        wells={well.name: well for well in sorted(all_wells, key=lambda well: get_well_position(well.name))},
        generated={
            name: str(image.platewise_attributes["generated"][stored_name])
            for image in images
            for stored_name, name in zip(stored_names, names, strict=True)
            if stored_name in image.platewise_attributes.get("generated", ())
        },
        fields=fields,
        calibration=map_calibration(names, extra.get("calibration", ())),
        origin={} if "settings" in (origin := extra.get("origin", {})) else origin,  # as written until 0.2.0
    )


def is_plate(location: str | Path) -> bool:
    """Return whether a location is an OME-Zarr plate.

    Parameters
    ----------
    location
        A path or URL.

    Returns
    -------
    bool
        True if it has plate metadata. Also True if its metadata is unreadable, so that `open_plate` reports
        the cause.
    """
    try:
        return read_plate_attributes(open_store(location)) is not None
    except InputError:
        return True


def find_plates(location: str | Path) -> list[str]:
    """Find the OME-Zarr plates at a location.

    Parameters
    ----------
    location
        The path or URL of a plate, or of a directory of plates.

    Returns
    -------
    list[str]
        The location itself if it is a plate. Otherwise the plates directly inside it, sorted, if any.
        A URL keeps its password and query, so that `open_plate` can open it.
    """
    store = open_store(location)
    if is_plate(store.get_location()):
        return [store.get_location()]
    children = [store.get_location(name) for name in store.list_directory("") if not name.startswith(".")]
    return list(itertools.compress(children, store.map_reads(is_plate, children)))


def read_plate_attributes(store: Store) -> tuple[JsonObject, int] | None:
    """Return the attributes and the Zarr format of a plate, or None if the store is not a plate."""
    try:
        for zarr_format in (3, 2):
            with wrap_metadata_errors(store, ""):
                if "plate" in (attributes := read_attributes(store, "", zarr_format) or {}):
                    return attributes, zarr_format
    except OSError as error:
        raise InputError(f"{store.root} cannot be opened. {error}") from error
    return None


def build_plate_id(barcode: str | None, location: str) -> str:
    """Return the barcode, or otherwise the store's name without its suffix, as a valid directory name."""
    name = barcode or re.sub(r"(\.ome)?\.zarr$", "", location.rpartition("/")[2], flags=re.IGNORECASE)
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.', "_", str(name).strip())[:120] or "plate"


def resolve_channel_names(
    stored_names: Sequence[str], requested_names: Sequence[str] | None, location: str
) -> tuple[str, ...]:
    """Return `requested_names`, or otherwise `stored_names` with ``Channel<number>`` for an empty name."""
    count = len(stored_names)
    if count > limits.MAX_CHANNELS:
        raise InputError(f"{location} has {count} channels, over the limit of {limits.MAX_CHANNELS}.")
    default_names = tuple(name or f"Channel{number}" for number, name in enumerate(stored_names, 1))
    names = default_names if requested_names is None else tuple(requested_names)
    if len(names) != count or not all(names):
        raise SettingError(
            f"{location} has {count} channels ({', '.join(default_names)}), but the channel names are set to "
            f"{','.join(names)}. Specify one name for each channel, in stored order."
        )
    if duplicates := [name for name, occurrences in Counter(names).items() if occurrences > 1]:
        raise (InputError if requested_names is None else SettingError)(
            f"The channel name {duplicates[0]!r} is repeated for {location}. Specify {count} distinct names "
            "with --channels, in stored order."
        )
    return names


def map_calibration(
    channels: Sequence[str], calibration: Sequence[Mapping[str, Any]]
) -> dict[str, Mapping[str, Any]]:
    """Return the calibration of each of `channels` that has one."""
    pairs = zip(channels, calibration, strict=True) if len(channels) == len(calibration) else ()
    return {name: entry for name, entry in pairs if entry}


def _build_not_a_plate_error(store: Store) -> InputError:
    cause = (
        "it has no plate metadata. Specify the root directory of one plate, or create a plate with platewise "
        "import. For unknown file names, platewise inspect proposes a --pattern"
    )
    if "://" not in store.root:
        if not Path(store.root).exists():
            cause = "it does not exist. Check the path"
        elif Path(store.root).is_dir() and not store.list_directory(""):
            cause = "it is empty. Try again once the microscope has written to it"
        elif names := [Path(plate).name for plate in find_plates(store.root)]:
            cause = f"it is a directory of plates. Specify one of them: {format_truncated_list(names)}"
    return InputError(f"{store.root} is not an OME-Zarr plate: {cause}.")


def _build_no_wells_error(store: Store, problems: Mapping[str, str]) -> InputError:
    cause = next((f"Well {well}: {problem}" for well, problem in problems.items()), "It lists no wells.")
    return InputError(f"No well of {store.root} can be read. {cause}")


def _find_mode[T: Hashable](values: Iterable[T]) -> T:
    return Counter(values).most_common(1)[0][0]


def _read_wells(
    store: Store, paths: Mapping[str, str], zarr_format: int, allow_listing: bool
) -> dict[str, list[WellImage] | str]:
    """Return the images of each well, or the reason why they cannot be read."""
    paths_with_metadata = []

    def read_names(path: str, kind: str) -> list[str]:
        attributes = read_attributes(store, f"{path}/{kind}", zarr_format) or {}
        return [str(name) for name in attributes.get(kind, ())]

    def read_image(well_path: str, entry: JsonObject) -> WellImage:
        path, acquisition = join_path(well_path, entry["path"]), entry.get("acquisition")
        return WellImage(
            name=str(entry["path"]),
            acquisition=None if acquisition is None else str(acquisition),
            image=Image.from_store(store, path, zarr_format),
            tables=read_names(path, "tables"),
            labels=read_names(path, "labels"),
        )

    def read_well(path: str, use_listing: bool = False) -> list[WellImage] | str:
        try:
            with wrap_metadata_errors(store, path):
                well = (read_attributes(store, path, zarr_format) or {}).get("well")
                if well is not None:
                    paths_with_metadata.append(path)
                elif use_listing:
                    names = sorted(store.list_directory(path), key=lambda name: (len(name), name))
                    well = {"images": [{"path": name} for name in names if "." not in name]}
                if not well or not well["images"]:
                    return f"{store.root}/{path} lists no images; it may still be being written."
                if len(well["images"]) > limits.MAX_WELL_SITES:
                    return f"{store.root}/{path} lists more than the limit of {limits.MAX_WELL_SITES} images."
                return [read_image(path, entry) for entry in {e["path"]: e for e in well["images"]}.values()]
        except (InputError, OSError) as error:
            paths_with_metadata.append(path)
            return str(error)

    results = store.map_reads(read_well, list(paths.values()))
    if allow_listing and not paths_with_metadata:  # some writers store no well metadata
        results = store.map_reads(lambda path: read_well(path, use_listing=True), list(paths.values()))
    return dict(zip(paths, results, strict=True))


def _find_common_channels(images: Sequence[Image]) -> tuple[str, ...]:
    """Return the channel names that most images have, in the order of the first such image."""
    order_counts = Counter(image.channels for image in images)
    set_counts: Counter[frozenset[str]] = Counter()
    for names, count in order_counts.items():
        set_counts[frozenset(names)] += count
    return max(order_counts, key=lambda names: (any(names), set_counts[frozenset(names)], len(names)))


def _match_channels(
    image_names: tuple[str, ...], stored_names: tuple[str, ...], names: tuple[str, ...]
) -> ChannelIndices:
    """Pair each of `names`, which the plate stores as `stored_names`, with its index in one image."""
    if image_names == stored_names or (not any(image_names) and len(image_names) == len(stored_names)):
        return tuple((name, index) for index, name in enumerate(names))
    indices = [
        image_names.index(name) if name and image_names.count(name) == stored_names.count(name) == 1 else None
        for name in stored_names
    ]
    return tuple(zip(names, indices, strict=True))


def _select_reference_images(images: Sequence[Image]) -> dict[str, tuple[Image, ...]]:
    """Map the path of each image that another tool wrote to a sample of the images with the same planes."""
    groups = defaultdict(list)
    for image in images:
        if not image.platewise_attributes:
            groups[image.channels, image.get_size("t"), image.get_size("z")].append(image)
    references: dict[str, tuple[Image, ...]] = {}
    for group in groups.values():
        sample = tuple(group[:: math.ceil(len(group) / REFERENCE_IMAGE_COUNT)])
        references |= {image.path: sample for image in group}
    return references


def _validate_pixel_size(image: Image, plate_pixel_size: float | None) -> None:
    """Raise `InputError` unless one pixel size gives the right lengths in `image` and the other images."""
    if not math.isclose(image.pixel_height, image.scale[1], rel_tol=SCALE_TOLERANCE):
        unit = " \N{MICRO SIGN}m" if image.pixel_size else ""
        raise InputError(
            f"{image.location} has unequal scales: {image.pixel_height:g}{unit} along y and "
            f"{image.scale[1]:g}{unit} along x. Lengths and shapes require square pixels. Resample the "
            "images to one scale, or correct their coordinateTransformations if the pixels are square."
        )
    if (
        image.pixel_size
        and plate_pixel_size
        and not image.platewise_attributes
        and not math.isclose(image.pixel_size, plate_pixel_size, rel_tol=SCALE_TOLERANCE)
    ):
        raise InputError(
            f"{image.location} has a pixel size of {image.pixel_size:g} \N{MICRO SIGN}m, but most images of "
            f"the plate have {plate_pixel_size:g} \N{MICRO SIGN}m. Store each magnification as its own plate."
        )


def _build_sites(
    well: str,
    entries: Sequence[WellImage],
    channel_indices: Mapping[tuple[str, ...], ChannelIndices],
    dtype: np.dtype,
    references: Mapping[str, tuple[Image, ...]],
) -> tuple[Site, ...]:
    sites: list[Site] = []
    for entry in entries:
        image = entry.image
        if image.array.dtype != dtype and min(dtype.itemsize, image.array.dtype.itemsize) < 4:
            raise InputError(
                f"{image.location} has the dtype {image.array.dtype}, but the plate has {dtype}, so their "
                f"intensities cannot be compared. Convert the image to {dtype}."
            )
        is_fused = FIELD_TABLE in entry.tables
        regions = (
            read_field_regions(image)
            if is_fused
            else {(range(image.get_size("y")), range(image.get_size("x"))): None}
        )
        for region, depth in regions.items():
            number = len(sites) + 1 if is_fused else image.platewise_attributes.get("site", len(sites) + 1)
            channels, reference_images = channel_indices[image.channels], references.get(image.path, ())
            sites.append(Site(well, number, image, *region, channels, reference_images, depth))
            limits.validate_site_size(image.location, sites[-1].shape, len(image.channels))
        plane_count = len(image.channels) * image.get_size("z") * image.get_size("t")
        if max(image.array.file_count, plane_count) > limits.MAX_SITE_CHUNKS:
            raise InputError(
                f"{image.location} has more than the limit of {limits.MAX_SITE_CHUNKS} planes or chunks. "
                "Write it with larger chunks, or split it."
            )
    return tuple(sites)
