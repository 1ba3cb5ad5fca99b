"""Fitting a microscope's own calibration: each part is used only if the sampled images support it."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from platewise import Frame, Layout

from .._shared.calibration import Calibration, decode_shading
from .registration import build_matrix, score_directions, select_direction
from .vendor_shading import is_shading_contradicted

type Survey = Mapping[str, np.ndarray]


def survey_calibration(frame: Frame) -> Survey:
    """Return what the fit needs of one frame, in addition to the pixel samples."""
    survey = {"camera_max": np.array(frame.camera_max)}
    if affines := _get_affines(frame.layout, frame.shape):
        images = {name: frame.images[name] for name in frame.layout.stains or frame.layout.channels}
        survey["registration"] = score_directions(images, affines)
    return survey


def fit_vendor_shading(
    surveys: Sequence[Survey], layout: Layout, names: Sequence[str]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the microscope's shading for those of `names` whose images have it, and the summaries."""
    shadings, rejected_names, mismatched_names = {}, [], []
    for index, name in enumerate(names):
        if "shading" in (calibration := _get_calibration(layout, name)):
            shading = decode_shading(calibration["shading"]).copy()
            shading[1] /= surveys[0]["camera_max"]
            if calibration["shape"] != surveys[0]["shape"].tolist():
                mismatched_names.append(name)
            elif is_shading_contradicted(np.array([survey["samples"][index] for survey in surveys]), shading):
                rejected_names.append(name)
            else:
                shadings[name] = shading
    summaries = {
        "applied to {}": list(shadings),
        "not applied to {}, whose images do not have that shading": rejected_names,
        "not applied to {}, since it is for another image size": mismatched_names,
    }
    return shadings, [
        f"shading {text.format(', '.join(found))}" for text, found in summaries.items() if found
    ]


def fit_vendor_registration(
    surveys: Sequence[Survey], layout: Layout
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the matrix for `warp_image` of each channel that needs one, and the summaries."""
    if not (affines := _get_affines(layout, surveys[0]["shape"].tolist())):
        return {}, []
    direction = select_direction(np.concatenate([survey["registration"] for survey in surveys]))
    if direction is None:
        return {}, ["registration not applied, since the images cannot confirm it"]
    if direction == 0:
        return {}, ["registration not applied, since the channels are better aligned without it"]
    matrices = {name: build_matrix(affine, direction) for name, affine in affines.items()}
    return matrices, [f"registration applied to {', '.join(matrices)}"]


def _get_calibration(layout: Layout, name: str) -> Calibration:
    return cast("Calibration", layout.calibration.get(name, {}))


def _get_affines(layout: Layout, shape: Sequence[int]) -> dict[str, list[float]]:
    calibrations = {name: _get_calibration(layout, name) for name in layout.channels}
    return {name: c["affine"] for name, c in calibrations.items() if "affine" in c and c["shape"] == [*shape]}
