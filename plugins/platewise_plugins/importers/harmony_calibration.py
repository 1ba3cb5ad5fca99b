"""Harmony's flat-field profiles: polynomials for the background and the gain of each channel."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from platewise import InputError

from .._shared.calibration import GRID_SIZE, Calibration, encode_shading
from .._shared.metadata import iterate_xml_records, list_matching_paths, translate_parse_errors

log = logging.getLogger(__name__)

_MAX_PROFILE_LENGTH = 10_000


def read_harmony_calibration(index: Path) -> dict[str, Calibration]:
    """Return the calibration of each fluorescence channel of an export that is not corrected yet.

    Revvity's script for corrected exports removes the index's map entries, and starts file names with
    ``flex_``.
    """
    entries: dict[str, dict[str, str]] = {}
    with translate_parse_errors(index):
        for tag, record in iterate_xml_records(index, ("Entry", "Image")):
            if tag == "Entry":
                entries.setdefault(record.get("ChannelID", ""), {}).update(record)
            elif record.get("URL"):  # the map entries precede the images
                if record["URL"].startswith("flex_") or not entries:
                    return {}
                break
    if not any("FlatfieldProfile" in entry for entry in entries.values()):
        for channel, profile in _read_profile_files(index).items():
            entries.setdefault(channel, {})["FlatfieldProfile"] = profile
    calibrations = {}
    for channel, entry in entries.items():
        if entry.get("FlatfieldProfile") and entry.get("ChannelType", "Fluorescence") == "Fluorescence":
            try:
                calibrations[channel] = parse_profile(entry["FlatfieldProfile"])
            except ValueError as error:
                log.warning(
                    "%s: the flat-field profile of channel %s is not used: %s.", index, channel, error
                )
    return calibrations


def _read_profile_files(index: Path) -> dict[str, str]:
    """Return the profiles that some versions of Harmony export next to the ``Images`` directory."""
    profiles = {}
    is_in_export = index.parent.name.lower() == "images"
    for directory in list_matching_paths(index.parent.parent, "FFC_Profile") if is_in_export else ():
        for path in list_matching_paths(directory, r".*\.xml")[:1]:
            try:
                with translate_parse_errors(path):
                    for _, record in iterate_xml_records(path, ("Entry",)):
                        profiles[record["ChannelID"]] = record.get("FlatfieldProfile", "")
            except InputError as error:
                log.warning("The flat-field profiles are not used. %s", error)
                return {}
    return profiles


def parse_profile(text: str) -> Calibration:
    """Parse a ``FlatfieldProfile``, which is in YAML's flow style. Raise `ValueError` if it is invalid."""
    import yaml

    try:
        profile = yaml.load(text[:_MAX_PROFILE_LENGTH], yaml.BaseLoader)  # it constructs only plain values
        polynomials = {
            name: profile[name]["Profile"]
            for name in ("Background", "Foreground")
            if name in profile and profile[name]["Profile"]["Type"] != "Identity"
        }
        # Without the background's level, the gain would amplify the camera's offset.
        if "Background" not in polynomials and ("Foreground" not in polynomials or not _has_mean(profile)):
            return {}
        with np.errstate(all="ignore"):
            gain, background = (
                _evaluate_polynomial(polynomials[name]) if name in polynomials else np.ones((GRID_SIZE,) * 2)
                for name in ("Foreground", "Background")
            )
            shading = encode_shading(gain, background * float(profile["Background"]["Mean"]))
        width, height = map(int, next(iter(polynomials.values()))["Dims"])
    except (yaml.YAMLError, ArithmeticError, LookupError, RecursionError, TypeError) as error:
        raise ValueError(f"it is malformed ({type(error).__name__})") from error
    description = "background and gain" if "Foreground" in polynomials else "background"
    return {"description": description, "shape": [height, width], "shading": shading}


def _has_mean(profile: Mapping[str, Any]) -> bool:
    return "Mean" in profile["Background"] and profile["Background"]["Mean"] != "NaN"


def _evaluate_polynomial(polynomial: Mapping[str, Any]) -> np.ndarray:
    """Evaluate a profile on the grid. The coefficients of degree n are those of x^n, x^(n-1) y, ..., y^n."""
    if polynomial["Type"] != "Polynomial":
        raise ValueError(f"its type {polynomial['Type']!r} is unknown")
    x, y = (
        (np.linspace(0, int(length) - 1, GRID_SIZE) - float(origin)) * float(scale)
        for length, origin, scale in zip(*(polynomial[k] for k in ("Dims", "Origin", "Scale")), strict=True)
    )
    surface = np.zeros((GRID_SIZE, GRID_SIZE))
    for degree, coefficients in enumerate(polynomial["Coefficients"]):
        for power, coefficient in zip(range(degree + 1), coefficients, strict=True):
            surface += float(coefficient) * np.outer(y**power, x ** (degree - power))
    return surface
