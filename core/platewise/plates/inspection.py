"""``platewise inspect``: summarizing a plate or a microscope directory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from ..frames.channels import ChannelSettings
from ..frames.projection import DEFAULT_PROJECTION, describe_projection
from .acquisitions import AmbiguousAcquisitionError
from .ngff import PLATEWISE_KEY
from .plate import (
    build_plate_id,
    is_plate,
    map_calibration,
    open_plate,
    read_plate_attributes,
    resolve_channel_names,
)


class _ChannelRoles(TypedDict):
    nuclear: str | None
    body: list[str]
    transmitted: list[str]


class PlateSummary(TypedDict):
    """The return value of `inspect`. All values are JSON values."""

    id: str
    location: str
    importer: str | None
    """The name of the importer for a microscope directory, and None for an OME-Zarr plate."""
    convention: str | None
    """The naming convention that the files of a microscope directory follow, if they have no index."""
    proposed_pattern: str | None
    """If no importer recognizes the directory, the inferred `pattern` that gives this summary."""
    samples: dict[str, str]
    """The well of each sample, if the images have no wells."""
    acquisition: str | None
    """The acquisition that is described."""
    acquisitions: dict[str, str]
    """The description of each acquisition, if there are several and none was selected."""
    wells: list[str]
    sites: int
    """The total number of sites."""
    shapes: list[list[int]]
    """The distinct heights and widths of the sites, in pixels."""
    z_planes: int
    """The number of z planes of the deepest site."""
    projection: str | None
    """How a run combines the z planes by default, or None if every site has one plane."""
    times: int
    frame_times: list[float | None] | None
    """The start of each time point in seconds, if it is known."""
    channels: list[str]
    roles: _ChannelRoles
    """The ``nuclear``, ``body`` and ``transmitted`` channels, inferred from their names."""
    generated: list[str]
    """The channels that a model generated."""
    calibration: dict[str, str]
    """For each channel, the corrections that the microscope recorded but did not apply."""
    dtype: str
    bit_depth: int | None
    pixel_size: float | None
    """The pixel width in micrometers, if it is known."""
    stored_labels: list[str]
    missing_images: int
    """The number of planes that are, or would be, recorded as missing."""
    problems: dict[str, str]
    """The cause for each well that cannot be read."""


def inspect(
    location: str | Path,
    *,
    channels: Sequence[str] | None = None,
    acquisition: str | None = None,
    pattern: str | None = None,
) -> PlateSummary:
    """Summarize a plate from its metadata.

    A microscope directory is described as it would be imported. For that, one image per channel is read.

    Parameters
    ----------
    location
        The path or URL of an OME-Zarr plate, or a microscope directory.
    channels
        A name for each channel, in stored order. If None, use the stored names.
    acquisition
        The acquisition to describe. If None and there are several, list them and describe the first.
    pattern
        A regular expression for the file names of a directory, as in `import_plate`.

    Returns
    -------
    PlateSummary
        A dictionary of JSON values.

    Raises
    ------
    InputError
        If `location` is neither a readable plate nor a directory of images whose names are understood.
    SettingError
        If `channels` or `acquisition` does not match the plate.
    """
    if "://" not in str(location) and not is_plate(location):
        source = Path(location).expanduser().resolve()
        may_be_source = source.exists() and source.suffix.lower() != ".zarr"
        if may_be_source and (summary := _inspect_source(source, pattern, channels)):
            return summary
    choices: dict[str, str] = {}
    try:
        plate = open_plate(location, channels=channels, acquisition=acquisition)
    except AmbiguousAcquisitionError as error:
        choices, acquisition = error.choices, next(iter(error.choices))
        plate = open_plate(location, channels=channels, acquisition=acquisition)
    sites, root = plate.sites, read_plate_attributes(plate.sites[0].image.array.store)
    longest = max(sites, key=lambda site: site.times)
    return {
        "id": plate.id,
        "location": plate.location,
        "importer": None,
        "convention": None,
        "proposed_pattern": None,
        "samples": root[0].get(PLATEWISE_KEY, {}).get("samples", {}) if root else {},
        "acquisition": acquisition,
        "acquisitions": choices,
        "wells": list(plate.wells),
        "sites": len(sites),
        "shapes": [list(shape) for shape in sorted({site.shape for site in sites})],
        "z_planes": max(site.image.get_size("z") for site in sites),
        "projection": describe_projection(DEFAULT_PROJECTION, [site.image.get_size("z") for site in sites]),
        "times": longest.times,
        "frame_times": list(longest.frame_times) if longest.frame_times else None,
        "channels": list(plate.channels),
        "roles": _infer_roles(plate.channels),
        "generated": list(plate.generated),
        "calibration": _describe_calibration(plate.calibration),
        "dtype": plate.dtype.name,
        "bit_depth": plate.bit_depth,
        "pixel_size": plate.pixel_size,
        "stored_labels": list(plate.stored_labels),
        "missing_images": sum(len(site.image.platewise_attributes.get("missing", ())) for site in sites),
        "problems": {well.name: well.problem for well in plate.wells.values() if well.problem},
    }


def _inspect_source(source: Path, pattern: str | None, channels: Sequence[str] | None) -> PlateSummary | None:
    """Summarize what an import would write. Return None if `source` has no images."""
    from .importing.calibration import read_calibration
    from .importing.image_files import list_image_files
    from .importing.plan import ImportPlan
    from .importing.sampling import infer_pixel_type, read_sample_images
    from .importing.selection import UnknownNamesError, select_importer, validate_square_pixels

    proposed_pattern = None
    try:
        importer = select_importer(source, pattern)
    except UnknownNamesError as error:
        if not next(list_image_files(source), None):
            return None
        if not (proposed_pattern := error.pattern):
            raise
        importer = select_importer(source, proposed_pattern)
    scan = importer.scan(source)
    validate_square_pixels(scan, source)
    plan = ImportPlan.from_scan(scan, str(source), None)
    names = resolve_channel_names(plan.channels, channels, str(source))
    samples = read_sample_images(importer, plan, source).values()
    sites, (dtype, bit_depth) = plan.sites, infer_pixel_type(samples, scan)
    return {
        "id": build_plate_id(plan.barcode, str(source)),
        "location": str(source),
        "importer": importer.name,
        "convention": scan.convention,
        "proposed_pattern": proposed_pattern,
        "samples": dict(scan.samples),
        "acquisition": None,
        "acquisitions": {},
        "wells": list(dict.fromkeys(site.well for site in sites)),
        "sites": len(sites),
        "shapes": [list(shape) for shape in sorted({image.shape for image in samples})],
        "z_planes": max(site.z_count for site in sites),
        "projection": describe_projection(DEFAULT_PROJECTION, [site.z_count for site in sites]),
        "times": sites[0].time_count,
        "frame_times": sites[0].frame_times if set(sites[0].frame_times) != {None} else None,
        "channels": list(names),
        "roles": _infer_roles(names),
        "generated": [],
        "calibration": _describe_calibration(
            map_calibration(names, read_calibration(importer, source, plan))
        ),
        "dtype": dtype.name,
        "bit_depth": bit_depth,
        "pixel_size": scan.pixel_size,
        "stored_labels": [],
        "missing_images": plan.count_missing_images(),
        "problems": {},
    }


def _describe_calibration(calibration: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    return {name: str(entry.get("description", "")) for name, entry in calibration.items()}


def _infer_roles(channels: Sequence[str]) -> _ChannelRoles:
    layout = ChannelSettings().build_layout(channels)
    nuclear = None if layout.nuclear_candidates else layout.nuclear  # `run` rejects a tie
    return {"nuclear": nuclear, "body": list(layout.body), "transmitted": list(layout.transmitted)}
