"""CellVoyager's dark frames, shading images and channel registration."""

import logging
import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from platewise import InputError
from platewise.plates import Importer, Plane

from .._shared.calibration import GRID_SIZE, Calibration, encode_shading
from .._shared.metadata import iterate_xml_records, list_matching_paths, translate_parse_errors

log = logging.getLogger(__name__)

_PROCESSED_PATTERN = r"OTF_.*|.*\.(ppf|icr)"
"""The files of on-the-fly correction and of post-processing, whose images may already be corrected."""
_OPTICS_KEYS = ("MethodID", "ObjectiveID", "FilterID")
_MAX_DISPLACEMENT = 0.05
"""The largest plausible displacement of a pixel, as a fraction of the image's width."""

type _Fields = Mapping[str, str]


def read_yokogawa_calibration(
    source: Path, channels: Collection[str], importer: Importer
) -> dict[str, Calibration]:
    """Return the calibration of each of the numbers `channels`, unless the measurement was processed."""
    paths = list_matching_paths(source, rf"{_PROCESSED_PATTERN}|DC_.*|geometry_parameter\.xml|.*\.(mrf|mes)")
    if any(re.fullmatch(_PROCESSED_PATTERN, path.name, re.IGNORECASE) for path in paths):
        return {}

    def find_path(pattern: str) -> Path | None:
        return next((path for path in paths if re.fullmatch(pattern, path.name, re.IGNORECASE)), None)

    cameras = _read_records(find_path(r"MeasurementDetail\.mrf"), "MeasurementChannel")
    settings = {fields.get("Ch"): fields for fields in _read_records(find_path(r".*\.mes"), "Channel")}
    transforms = _read_records(find_path(r"geometry_parameter\.xml"), "AffineParameter")
    calibrations, failures = {}, []
    for camera in (fields for fields in cameras if fields.get("Ch") in channels):
        calibration: Calibration = {}
        try:
            channel, shape = camera["Ch"], [int(camera["VerticalPixels"]), int(camera["HorizontalPixels"])]
            if affine := _find_affine(transforms, settings.get(channel, {}), shape):
                calibration = {"description": "registration", "shape": shape, "affine": affine}
            dark_path = find_path(rf"DC_.*_CAM{int(camera['CameraNumber'])}\.tiff?")
            flat_path = source / Path(camera.get("ShadingCorrectionSource", "")).name
            if dark_path and flat_path.is_file():
                dark, flat = (_read_surface(importer, path, shape) for path in (dark_path, flat_path))
                shading = encode_shading(flat - dark, dark)
                description = "shading and registration" if affine else "shading"
                calibration |= {"description": description, "shape": shape, "shading": shading}
        except Exception as error:  # the image decoders have no common exception class
            failures.append(f"channel {camera.get('Ch')}: {error}")
        if calibration:
            calibrations[channel] = calibration
    if failures:
        log.warning("%s: a part of the calibration is not used, such as that of %s.", source, failures[0])
    return calibrations


def _read_records(path: Path | None, tag: str) -> list[_Fields]:
    if path is None:
        return []
    try:
        with translate_parse_errors(path):
            return [fields for _, fields in iterate_xml_records(path, (tag,))]
    except InputError as error:
        log.warning("A part of the calibration is not used. %s", error)
        return []


def _find_affine(transforms: Sequence[_Fields], setting: _Fields, shape: Sequence[int]) -> list[float] | None:
    """Return the transform for a channel's optics. The reference channel has none, with ``Use="false"``."""
    optics = [setting.get(key, "") for key in _OPTICS_KEYS]
    fields = next((t for t in transforms if [t.get(key) for key in _OPTICS_KEYS] == optics), {})
    if fields.get("Use") != "true":
        return None
    a, b, c, d, e, f = (float(fields[key]) for key in "ABCDEF")
    binning = int(setting.get("Binning", 1))
    displacement = max(shape) * math.hypot(a - 1, b, d, e - 1) + math.hypot(c, f) / binning
    if not displacement < _MAX_DISPLACEMENT * max(shape):
        raise ValueError(f"the registration would move pixels by {displacement:.0f}")
    return [a, b, c / binning, d, e, f / binning]


def _read_surface(importer: Importer, path: Path, shape: Sequence[int]) -> np.ndarray:
    """Reduce an image to the grid, by interpolating between the means of the grid's cells."""
    (image,) = importer.read(str(path), [Plane("A01", 1, "", str(path))])
    if list(image.shape) != shape or min(shape) < GRID_SIZE:
        raise ValueError(f"{path.name} has the shape {image.shape}, but the images have {tuple(shape)}")
    for length in shape:
        edges = np.linspace(0, length, GRID_SIZE).round().astype(int)
        means = np.array([rows.mean(axis=0) for rows in np.split(image, edges[1:-1])])
        means = np.pad(means, ((1, 1), (0, 0)), "reflect", reflect_type="odd")
        image = (means[:-1] + means[1:]).T / 2
    return image
