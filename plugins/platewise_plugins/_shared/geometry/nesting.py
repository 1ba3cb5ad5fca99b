"""Pixel ranges of a compartment that is nested in another, such as the cytoplasm in the cell.

Featurizers use them to process the shared pixels only once.
"""

from typing import NamedTuple

import numpy as np

from platewise import Objects


class PixelSpans(NamedTuple):
    """A subset of the pixels of a compartment, as ascending spans that each lie within one run."""

    runs: np.ndarray
    """The index of the run that contains each span."""
    starts: np.ndarray
    """Indices into the per-pixel arrays of the compartment. `stops` are the exclusive ends."""
    stops: np.ndarray


def get_all_spans(objects: Objects) -> PixelSpans:
    """Return spans that cover all pixels of `objects`."""
    return PixelSpans(np.arange(len(objects.runs)), objects.run_pixels[:-1], objects.run_pixels[1:])


def find_nested_spans(inner: Objects, outer: Objects) -> PixelSpans | None:
    """Locate the runs of `inner` in `outer`. Return None unless each lies in the object with the same id."""
    if not np.isin(inner.ids, outer.ids).all():
        return None

    def compute_run_keys(objects: Objects) -> np.ndarray:
        outer_indices = np.repeat(np.searchsorted(outer.ids, objects.ids), np.diff(objects.run_offsets))
        rows = outer_indices * outer.shape[0] + objects.runs[:, 0]
        keys: np.ndarray = rows * outer.shape[1] + objects.runs[:, 1:].T
        return keys

    (starts, stops), (outer_starts, outer_stops) = compute_run_keys(inner), compute_run_keys(outer)
    runs = outer_starts.searchsorted(starts, "right") - 1
    if (runs < 0).any() or (stops > outer_stops[runs]).any():
        return None
    shifts = outer.run_pixels[runs] - outer_starts[runs]
    return PixelSpans(runs, starts + shifts, stops + shifts)


def complement_spans(spans: PixelSpans, objects: Objects) -> PixelSpans:
    """Return the pixels of `objects` that are not in `spans`."""
    starts = np.sort(np.append(objects.run_pixels[:-1], spans.stops), kind="stable")  # merges sorted inputs
    stops = np.sort(np.append(objects.run_pixels[1:], spans.starts), kind="stable")
    starts, stops = starts[starts < stops], stops[starts < stops]
    return PixelSpans(np.searchsorted(objects.run_pixels, starts, "right") - 1, starts, stops)
