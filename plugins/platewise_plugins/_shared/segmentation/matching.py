"""Agreement between predicted objects and the ground truth."""

from collections.abc import Iterable, Sequence

import numpy as np

IOU_THRESHOLDS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9)


def compute_overlap_ious(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the intersection over union (IoU) of each overlapping pair of a true and a predicted object.

    The ids in the two label images are arbitrary.
    """
    (true_ids, true_areas), (ids, areas) = (np.unique(x, return_counts=True) for x in (truth, predicted))
    in_both = (truth > 0) & (predicted > 0)
    keys = np.searchsorted(true_ids, truth[in_both]) * len(ids) + np.searchsorted(ids, predicted[in_both])
    pairs, intersections = np.unique(keys, return_counts=True)
    unions = true_areas[pairs // len(ids)] + areas[pairs % len(ids)] - intersections
    ious: np.ndarray = intersections / unions
    return ious


def compute_f1_scores(
    fields: Iterable[tuple[np.ndarray, np.ndarray]], thresholds: Sequence[float] = IOU_THRESHOLDS
) -> np.ndarray:
    """Return F1 at each IoU threshold, pooled over the objects of all (true, predicted) label images.

    A match is a pair whose IoU exceeds the threshold, so at 0.5 or more an object has at most one match.
    If no image has an object, F1 is 1.
    """
    match_counts, object_count = np.zeros(len(thresholds)), 0
    for truth, predicted in fields:
        match_counts += (compute_overlap_ious(truth, predicted)[:, None] > np.array(thresholds)).sum(axis=0)
        object_count += sum(int(np.count_nonzero(np.unique(labels))) for labels in (truth, predicted))
    return 2 * match_counts / object_count if object_count else np.ones(len(thresholds))
