"""Labeled fields at the network's scale. They are stored on disk, so that memory use stays constant."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from platewise import Objects
from platewise.models import resize, zoomed_shape

from .._shared.filters import compute_self_weighted_median, estimate_noise_std
from .preprocessing import NETWORK_DIAMETER, compute_zoom, normalize_channels, normalize_nuclear_stain


@dataclass(frozen=True)
class Example:
    """One training field. Lengths are in pixels at the network's scale."""

    file: Path
    """A ``.npy`` file of shape (channels + 1, rows, columns): the normalized channels, then the labels."""
    diameter: float
    centers: np.ndarray
    touches_neighbor: np.ndarray
    """Whether each object touches another."""
    touches_border: np.ndarray
    """Whether each label, including 0, touches the border of the field."""


def write_example(file: Path, signal: np.ndarray, labels: np.ndarray, diameter: float) -> Example:
    """Resize a field whose objects are `diameter` pixels across, and write it to `file`."""
    zoom = compute_zoom(diameter)
    shape = zoomed_shape(labels.shape, zoom)
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(labels.shape, shape, strict=True)
    )
    objects = Objects(labels[np.ix_(rows, columns)])
    dense = objects.dense
    np.save(file, np.concatenate([resize(signal, shape), dense[np.newaxis]], dtype=np.float32))
    touches_border = np.append(True, objects.touches_border)
    return Example(file, diameter * zoom, objects.centroids, find_touching_labels(dense)[1:], touches_border)


def label_components(labels: np.ndarray) -> np.ndarray:
    """Give each connected component of each label an id from 1, as binary and color masks require."""
    objects, result, total_count = Objects(labels), np.zeros(labels.shape, np.int32), 0
    for index in range(len(objects)):
        box, mask = objects.crop(index)
        components, component_count = ndimage.label(mask, np.ones((3, 3)))
        result[box][mask] = components[mask] + total_count
        total_count += component_count
    return result


def find_touching_labels(labels: np.ndarray) -> np.ndarray:
    """Return whether each label, including 0, has another object two pixels away along a row or column."""
    result = np.zeros(labels.max() + 1, bool)
    for first, second in ((labels[2:], labels[:-2]), (labels[:, 2:], labels[:, :-2])):
        is_contact = (first != second) & (first > 0) & (second > 0)
        result[first[is_contact]] = result[second[is_contact]] = True
    return result


def estimate_diameter(labels: np.ndarray) -> float | None:
    """Return the typical equivalent diameter, as the segmenter's fit defines it, or None without objects."""
    areas = np.bincount(labels.ravel())[1:]
    return max(compute_self_weighted_median(np.sqrt(areas * 4 / np.pi)), 4.0) if len(areas) else None


def normalize_labeled_images(images: np.ndarray, labels: np.ndarray, *, is_nuclear: bool) -> np.ndarray:
    """Return the network's input. For a nuclear stain, the diameter and the level come from `labels`."""
    if not is_nuclear:
        return normalize_channels(list(images))
    (image,) = images
    level = 30 * estimate_noise_std(image)
    if labels.any():
        means = np.bincount(labels.ravel(), image.ravel())[1:] / np.bincount(labels.ravel())[1:]
        level = np.median(means) - np.quantile(image[::2, ::2], 0.05)
    diameter = estimate_diameter(labels) or NETWORK_DIAMETER
    return normalize_nuclear_stain(image, diameter, level if level > 0 else float(np.ptp(image)) or 1)
