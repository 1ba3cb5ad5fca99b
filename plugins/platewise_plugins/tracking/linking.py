"""Linking of detections by the two assignment problems of Jaqaman et al. (2008).

The cost matrices have the same structure as laptrack's. laptrack's `LapTrack` compares all pairs of cells and
all pairs of track ends; here the candidates come from k-d trees, so the time scales with the cell count.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from .assignment import solve_assignment

MAX_CANDIDATES = 8
"""The maximum number of candidate links from one frame to one detection."""
MIN_DAUGHTER_FRAMES = 3
"""Both daughters must last this many frames, or until the last frame. This excludes brief false splits."""

type Candidates = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Source detections, target detections, and link costs. A link of the maximum distance costs 1."""


def link_detections(
    times: np.ndarray,
    positions: np.ndarray,
    areas: np.ndarray,
    *,
    on_border: np.ndarray | None = None,
    max_distance: float | None = None,
    max_gap: int = 2,
    divisions: bool = True,
) -> np.ndarray:
    """Link each detection to an earlier one. The links do not depend on the order of the detections.

    Parameters
    ----------
    times
        The integer time index of each detection. A time without any detection does not count as a frame.
    positions
        The centroids in pixels, as a (detections, 2) array.
    areas
        The areas in pixels.
    on_border
        Whether each detection touches the image border. Such a detection cannot start a division.
    max_distance
        The maximum step in one time interval, in pixels. It scales with the square root of the elapsed time.
        If None, it is estimated from the detections.
    max_gap
        The maximum number of consecutive frames in which a cell may be undetected.
    divisions
        Whether to detect divisions.

    Returns
    -------
    numpy.ndarray
        For each detection, the index of the previous detection of the same cell or of its mother, or -1.
    """
    order = np.lexsort((areas, *positions.T, times))
    points = np.column_stack([positions, 2 * np.sqrt(areas / np.pi)])[order]
    frame_times, starts, frame_indices = np.unique(times[order], return_index=True, return_inverse=True)
    if len(frame_times) < 2:
        return np.full(len(order), -1)
    frames = [np.arange(*span) for span in pairwise([*starts, len(order)])]
    max_distance = max_distance or _estimate_max_distance(points, frames)
    detections = _Detections(points, frame_indices, frame_times, frames, max_distance)

    predecessors = _link_frames(detections)
    is_eligible = np.full(len(order), divisions) & (True if on_border is None else ~on_border[order])
    _link_segments(detections, predecessors, max_gap, is_eligible)
    result = np.empty_like(predecessors)
    result[order] = np.where(predecessors < 0, -1, order[predecessors])
    return result


@dataclass(frozen=True)
class _Detections:
    """The detections of one site, sorted by time."""

    points: np.ndarray
    """Row, column and diameter, so that a change in diameter costs as much as a step of that length."""
    frame_indices: np.ndarray
    """The frame of each detection."""
    frame_times: np.ndarray
    """The time index of each frame."""
    frames: list[np.ndarray]
    """The indices of the detections in each frame."""
    max_distance: float

    def find_candidates(self, sources: np.ndarray, targets: np.ndarray, margin: float = 0) -> Candidates:
        """Return the candidate links from `sources`, in one frame, to `targets`, in a later frame."""
        if not len(sources) or not len(targets):
            return sources[:0], targets[:0], np.empty(0)
        elapsed = np.diff(self.frame_times[self.frame_indices[[sources[0], targets[0]]]])[0]
        radius = margin + self.max_distance * np.sqrt(elapsed)
        distances, nearest = KDTree(self.points[sources, :2]).query(
            self.points[targets, :2], MAX_CANDIDATES, distance_upper_bound=radius
        )
        rows, ranks = np.nonzero(np.isfinite(distances))
        sources, targets = sources[nearest[rows, ranks]], targets[rows]
        return sources, targets, np.square((self.points[targets] - self.points[sources]) / radius).sum(axis=1)


def _estimate_max_distance(points: np.ndarray, frames: list[np.ndarray]) -> float:
    """Return 5 times the median distance to the nearest cell in the next frame, within 1 to 10 diameters."""
    steps = [KDTree(points[after, :2]).query(points[before, :2])[0] for before, after in pairwise(frames)]
    diameter = np.median(points[:, 2])
    return float(np.clip(5 * np.median(np.concatenate(steps)), diameter, 10 * diameter))


def _link_frames(detections: _Detections) -> np.ndarray:
    """Return each detection's predecessor in the previous frame, or -1."""
    predecessors = np.full(len(detections.points), -1)
    for before, after in pairwise(detections.frames):
        sources, targets, costs = detections.find_candidates(before, after)
        shape = len(before), len(after)
        matches = solve_assignment(
            sources - before[0], targets - after[0], costs, shape, auxiliary_cost=costs.min(initial=1)
        )
        predecessors[after] = np.where(matches < 0, -1, before[matches])
    return predecessors


def _link_segments(
    detections: _Detections, predecessors: np.ndarray, max_gap: int, is_eligible_daughter: np.ndarray
) -> None:
    """Add gap and division links to `predecessors`. They compete for segment starts in one assignment."""
    successors = np.full(len(predecessors), -1)
    successors[predecessors[predecessors >= 0]] = np.flatnonzero(predecessors >= 0)
    gaps = _iterate_gap_candidates(detections, predecessors, successors, max_gap)
    ends, starts, gap_costs = map(np.concatenate, zip(*gaps, strict=True))
    mothers, daughters, division_costs = _find_division_candidates(
        detections, predecessors, successors, is_eligible_daughter
    )
    if not len(ends) and not len(mothers):
        return
    unique_ends, end_rows = np.unique(ends, return_inverse=True)
    unique_mothers, mother_rows = np.unique(mothers, return_inverse=True)
    unique_starts, columns = np.unique(np.concatenate([starts, daughters]), return_inverse=True)
    # The gap block is padded to a square, as in laptrack. Another shape could break ties differently.
    size = max(len(unique_ends), len(unique_starts))
    sources = np.concatenate([unique_ends, np.full(size - len(unique_ends), -1), unique_mothers])
    rows, costs = np.concatenate([end_rows, size + mother_rows]), np.concatenate([gap_costs, division_costs])
    matches = solve_assignment(rows, columns, costs, (len(sources), size), auxiliary_cost=1)
    predecessors[unique_starts] = np.where(matches < 0, -1, sources[matches])[: len(unique_starts)]


def _iterate_gap_candidates(
    detections: _Detections, predecessors: np.ndarray, successors: np.ndarray, max_gap: int
) -> Iterator[Candidates]:
    yield predecessors[:0], predecessors[:0], np.empty(0)  # np.concatenate needs at least one array
    for index, before in enumerate(detections.frames):
        for gap, after in enumerate(detections.frames[index + 2 : index + 2 + max_gap], 1):
            ends, starts, costs = detections.find_candidates(
                before[successors[before] < 0], after[predecessors[after] < 0]
            )
            yield ends, starts, costs + 0.5 * gap / (gap + 1)  # a shorter gap is more likely


def _find_division_candidates(
    detections: _Detections, predecessors: np.ndarray, successors: np.ndarray, is_eligible: np.ndarray
) -> Candidates:
    """Pair each new segment with mothers whose successor has a similar size and lies on the opposite side."""
    points, frame_indices = detections.points, detections.frame_indices
    is_persistent, current = np.ones(len(successors), bool), np.arange(len(successors))
    for _ in range(MIN_DAUGHTER_FRAMES - 1):
        is_persistent &= (successors[current] >= 0) | (frame_indices[current] == frame_indices[-1])
        current = np.where(successors[current] >= 0, successors[current], current)
    is_merged = _find_merged_detections(detections, predecessors, successors)
    is_mother = (successors >= 0) & is_persistent[successors] & ~is_merged
    is_daughter = (predecessors < 0) & is_persistent & is_eligible
    radius = np.median(points[:, 2]) / 2  # daughters start about one radius from their mother
    candidates = [
        detections.find_candidates(before[is_mother[before]], after[is_daughter[after]], radius)
        for before, after in pairwise(detections.frames)
    ]
    mothers, daughters, _ = map(np.concatenate, zip(*candidates, strict=True))
    mother, daughter, sibling = points[mothers], points[daughters], points[successors[mothers]]
    squared_offsets = np.square((daughter + sibling) / 2 - mother)[:, :2].sum(axis=1)
    tolerance = detections.max_distance / 3 + radius / 2
    costs = (squared_offsets + np.square(daughter - sibling)[:, 2]) / tolerance**2
    return mothers[costs < 1], daughters[costs < 1], costs[costs < 1]


def _find_merged_detections(
    detections: _Detections, predecessors: np.ndarray, successors: np.ndarray
) -> np.ndarray:
    """Return a mask of the detections that contain two touching cells, whose separation is not a division.

    A merge starts when a detection grows as a nearby segment ends, and lasts until a segment starts nearby.
    """
    positions, diameters = detections.points[:, :2], detections.points[:, 2]
    is_merged = np.zeros(len(successors), bool)

    def has_neighbor(queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        if not len(candidates):
            return np.zeros(len(queries), bool)
        distances, _ = KDTree(positions[candidates]).query(positions[queries])
        is_close: np.ndarray = distances < diameters[queries]
        return is_close

    for before, after in pairwise(detections.frames):
        linked = after[predecessors[after] >= 0]
        enlarged = linked[diameters[linked] > 1.1 * diameters[predecessors[linked]]]
        ends = before[(successors[before] < 0) & (predecessors[before] >= 0)]
        is_merged[enlarged] = has_neighbor(enlarged, ends)
        continued = linked[is_merged[predecessors[linked]]]
        is_merged[continued] |= ~has_neighbor(predecessors[continued], after[predecessors[after] < 0])
    return is_merged
