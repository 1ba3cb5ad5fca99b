"""Black and white levels: the intensities that are mapped to 0 and 1 in a model's input."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...frames.frame import Frame
from ...steps import Fit

SAMPLED_PIXEL_COUNT = 8192
BLACK_PERCENTILE = 1
WHITE_PERCENTILE = 99.9
MAX_EXPOSURE_RATIO = 2.0
MAX_BLACK_OFFSET = 0.05
"""As a fraction of the model's intensity range."""


def survey_levels(frame: Frame, channels: Sequence[str], compartment: str | None) -> dict[str, np.ndarray]:
    """Sample the pixels of a frame for `fit_levels`. The sample is deterministic.

    Parameters
    ----------
    frame
        Frame to sample.
    channels
        Channels to sample.
    compartment
        Compartment whose objects are the foreground. If None, all pixels are foreground.

    Returns
    -------
    dict[str, np.ndarray]
        ``everywhere`` samples all pixels, and ``inside`` samples the foreground. Each has one row per channel
        and at most 8,192 columns.
    """
    everywhere = [_sample_pixels(frame.images[name].ravel()) for name in channels]
    inside = everywhere
    if compartment:
        inside = [_sample_pixels(frame.intensities(compartment, name)) for name in channels]
    return {"everywhere": np.array(everywhere), "inside": np.array(inside)}


def fit_levels(surveys: Sequence[Mapping[str, np.ndarray]]) -> np.ndarray | None:
    """Estimate the black and white level of each channel.

    Black is the 1st percentile of all pixels, and white is the 99.9th percentile of the foreground. If white
    is not above black, it is set to black plus 1.

    Parameters
    ----------
    surveys
        Results of `survey_levels` or `Cropper.survey`.

    Returns
    -------
    np.ndarray | None
        Black and white levels of shape (channels, 2), or None if the surveys have no foreground pixel.
    """
    if not any(survey["inside"].size for survey in surveys):
        return None
    everywhere = np.concatenate([survey["everywhere"] for survey in surveys], axis=1)
    inside = np.concatenate([survey["inside"] for survey in surveys], axis=1)
    black = np.percentile(everywhere, BLACK_PERCENTILE, axis=1)
    white = np.percentile(inside, WHITE_PERCENTILE, axis=1)
    return np.column_stack([black, np.where(white > black, white, black + 1)]).astype(np.float64)


def has_similar_exposure(model_levels: np.ndarray, plate_levels: np.ndarray) -> np.ndarray:
    """Return, for each channel, whether the plate's levels are close enough to use the model's."""
    model_range, plate_range = np.diff(model_levels)[:, 0], np.diff(plate_levels)[:, 0]
    is_similar: np.ndarray = np.abs(np.log(plate_range / model_range)) < np.log(MAX_EXPOSURE_RATIO)
    is_similar &= np.abs(plate_levels[:, 0] - model_levels[:, 0]) < MAX_BLACK_OFFSET * model_range
    return is_similar


def _sample_pixels(values: np.ndarray) -> np.ndarray:
    sample_size = min(len(values), SAMPLED_PIXEL_COUNT)
    return values[np.random.default_rng(0).integers(max(len(values), 1), size=sample_size)]


def have_similar_levels(shared: Fit, plate_fit: Fit) -> bool:
    """Return whether every channel has a similar exposure in the two fits."""
    return bool(has_similar_exposure(shared.arrays["levels"], plate_fit.arrays["levels"]).all())
