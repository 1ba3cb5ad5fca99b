"""Reproducible samples of frames, and fits on them."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from ...engine.fitting import FitRequest
from ...engine.frame_sources import FrameSource, PlateFrames
from ...engine.sampling import hash_site
from ...frames.frame import Frame, Layout
from ...results.fits import MemoryFitStore
from ...steps import Fit

log = logging.getLogger(__name__)


def sample_order(sources: Iterable[FrameSource]) -> list[FrameSource]:
    """Shuffle frames reproducibly, so that any prefix is an unbiased sample.

    Parameters
    ----------
    sources
        The frames. Their order depends only on their well, site and time.

    Returns
    -------
    list[FrameSource]
        The shuffled frames.
    """
    return sorted(sources, key=lambda source: hash_site(source.site, source.time))


def sampled_frames(sources: Iterable[FrameSource], needs: Sequence[str]) -> Iterator[Frame]:
    """Read the usable frames in `sample_order`, one at a time.

    Parameters
    ----------
    sources
        The frames.
    needs
        Channels that must have data, in addition to the stains.

    Returns
    -------
    Iterator[Frame]
        The frames that are neither flagged nor missing.
    """
    return filter(None, (source.read(needs) for source in sample_order(sources)))


def fit_plates(
    sources: list[FrameSource],
    survey: Callable[[Frame], Mapping[str, np.ndarray]],
    fit: Callable[[list[Mapping[str, np.ndarray]], Layout], Fit],
    reads: Callable[[Layout], Sequence[str]],
    *,
    sample_size: int,
    each_plate: bool = False,
    is_compatible: Callable[[Fit, Fit], bool] | None = None,
) -> dict[PlateFrames, Fit]:
    """Compute a fit for each plate, on the sample that `run` would use.

    Parameters
    ----------
    sources
        Frames from `find_frames`. Only their wells are sampled.
    survey
        Reduces a frame to small arrays, like `ImageStep.survey`.
    fit
        Combines the surveys, like `ImageStep.fit`.
    reads
        Returns the channels that must have data, like `ImageStep.reads`.
    sample_size
        The maximum number of frames to survey for one fit.
    each_plate
        If False, plates of one assay share the first conclusive fit.
    is_compatible
        Decides whether a plate can use a shared fit, like `ImageStep.is_fit_compatible`. If None, it can.

    Returns
    -------
    dict[PlateFrames, Fit]
        The fit for each ``source.plate``.

    Raises
    ------
    InputError
        If `fit` raises, or `survey` raises for every sampled frame.
    """
    store = MemoryFitStore()

    def fit_plate(plate: PlateFrames, wells: set[str]) -> Fit:
        stream = replace(plate.stream.require_channels(reads(plate.layout)), validates_scale=False)
        request = FitRequest(
            "the model's preprocessing",
            not each_plate,
            sample_size,
            stream,
            None,
            survey,
            lambda surveys: fit(surveys, plate.layout),
            wells,
            is_compatible,
        )
        result = replace(plate.fitter, store=store).get_fit(request)
        if result.summary:
            log.info("%s: %s", plate.id, result.summary)
        return result

    return {
        plate: fit_plate(plate, {source.site.well for source in plate_sources})
        for plate, plate_sources in groupby(sources, lambda source: source.plate)
    }
