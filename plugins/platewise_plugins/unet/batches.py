"""Training batches: random crops with their targets, augmented to imitate other microscopes and stains."""

from collections.abc import Sequence

import numpy as np

from platewise import kernel

from .._shared.filters import downsample_image, smooth_image, upsample_image
from .examples import Example, find_touching_labels
from .preprocessing import NETWORK_DIAMETER

CROP_SIZE = 96
_DIAMETER_RANGE = (0.6 * NETWORK_DIAMETER, 1.4 * NETWORK_DIAMETER)
_TOUCHING_WEIGHT = 3
"""Touching objects are rare and cause most errors, so their offset loss has a larger weight."""
_COORDINATES = np.indices((CROP_SIZE, CROP_SIZE), np.float32)


def sample_batch(
    examples: Sequence[Example], rng: np.random.Generator, crop_count: int, *, is_nuclear: bool
) -> dict[str, np.ndarray]:
    """Return the arrays that `compute_losses` reads, for `crop_count` random crops."""
    crops = []
    for index in rng.integers(len(examples), size=crop_count):
        planes, labels = sample_crop(examples[index], rng)
        foreground = (labels > 0).astype(np.float32)
        if is_nuclear:
            planes[0] = _augment_stain(planes[0], foreground, rng)
        images = np.stack([_augment_imaging(plane, rng) for plane in planes])
        offsets, weights = compute_offset_targets(labels)
        crops.append(
            {"images": images, "foreground": foreground[np.newaxis], "offsets": offsets, "weights": weights}
        )
    return {key: np.stack([crop[key] for crop in crops]) for key in crops[0]}


def compute_offset_targets(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets to each object's center in radii, and their loss weights, at half resolution."""
    areas = np.maximum(np.bincount(labels.ravel()), 1)
    scales = (1 / np.maximum(np.sqrt(areas / np.pi), 3)).astype(np.float32)
    scales[0] = 0
    coverage = downsample_image((labels > 0).astype(np.float32), 2)
    offsets = []
    for positions in _COORDINATES:
        centers = (np.bincount(labels.ravel(), positions.ravel()) / areas).astype(np.float32)
        offsets.append(
            downsample_image((centers[labels] - positions) * scales[labels], 2) / np.maximum(coverage, 0.25)
        )
    weights = np.where(find_touching_labels(labels), _TOUCHING_WEIGHT, 1).astype(np.float32) * (scales > 0)
    return np.stack(offsets), downsample_image(weights[labels], 2)[np.newaxis]


def sample_crop(example: Example, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the planes and the labels of a randomly positioned, rotated, mirrored and rescaled crop."""
    source = np.asarray(np.load(example.file, mmap_mode="r"))
    center = rng.uniform(0, source.shape[1:])
    choice = rng.random()
    centers = example.centers[example.touches_neighbor] if choice < 0.45 else example.centers
    if choice < 0.85 and len(centers):
        center = centers[rng.integers(len(centers))] + rng.uniform(-0.25, 0.25, 2) * CROP_SIZE
    if rng.random() < 0.4:  # no interpolation, which preserves the labeled outlines exactly
        angle, steps = int(rng.integers(4)) * np.pi / 2, np.ones(2)
    else:
        angle = rng.uniform(0, 2 * np.pi)
        steps = example.diameter / np.exp(rng.uniform(*np.log(_DIAMETER_RANGE)) + rng.normal(0, 0.08, 2))
        if rng.random() < 0.1:  # treatments that block division enlarge the objects
            steps /= 1.7
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = rotation * steps * [1, rng.choice([-1, 1])]
    planes = np.empty((len(source) - 1, CROP_SIZE, CROP_SIZE), np.float32)
    labels = np.empty((CROP_SIZE, CROP_SIZE), np.int32)
    origin = np.rint(center) - matrix.sum(axis=1) * CROP_SIZE / 2
    _warp_crop(source, example.touches_border, matrix, origin, planes, labels)
    return planes, labels


def _sample_smooth_noise(rng: np.random.Generator, width: int) -> np.ndarray:
    """Return noise of about unit amplitude, with features `width` pixels across."""
    grid = rng.standard_normal((CROP_SIZE // width + 1,) * 2, np.float32)
    return upsample_image(grid, width, (CROP_SIZE, CROP_SIZE))


def _augment_stain(image: np.ndarray, foreground: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Imitate other nuclear stains: coarse chromatin, dark nucleoli, stained cytoplasm and uneven uptake."""
    if rng.random() < 0.3:
        texture = smooth_image(_sample_smooth_noise(rng, int(rng.integers(2, 7))), 1)
        image = image * np.exp(rng.uniform(0, 0.4) * texture * smooth_image(foreground, 1.5) ** 2)
    if rng.random() < 0.4:
        shift = rng.integers(-16, 17, 2)
        elongated = foreground + np.roll(foreground, shift, (0, 1)) + np.roll(foreground, -shift, (0, 1))
        cell_bodies = np.minimum(smooth_image(elongated, rng.uniform(2.5, 8)) * rng.uniform(1, 3), 1)
        cell_bodies *= np.exp(0.3 * smooth_image(_sample_smooth_noise(rng, int(rng.integers(8, 24))), 2))
        image = image + rng.uniform(0, 0.4) * cell_bodies * (1 - smooth_image(foreground, 1.5))
    if rng.random() < 0.3:
        image = image * np.exp(0.4 * _sample_smooth_noise(rng, 32))
    return image


def _augment_imaging(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change the focus, contrast, brightness, background and noise."""
    if rng.random() < 0.25:
        image = smooth_image(image, rng.uniform(0.5, 1.8))
    if rng.random() < 0.3:
        image = np.sign(image) * np.abs(image) ** np.float32(np.exp(rng.normal(0, 0.15)))
    if rng.random() < 0.1:
        image = np.minimum(image, np.float32(rng.uniform(0.8, 2)))
    if rng.random() < 0.35:
        shot_noise = rng.standard_normal(image.shape, np.float32)
        shot_noise = 2 * smooth_image(shot_noise, 0.8) if rng.random() < 0.4 else shot_noise
        image = image + shot_noise * np.sqrt(np.abs(image) + 0.5) * np.float32(0.25 * rng.random() ** 2)
    result: np.ndarray = image * np.float32(np.exp(rng.normal(0, 0.45)))
    offset, shading_amplitude = np.float32(rng.normal(0, 0.03)), np.float32(rng.normal(0, 0.03))
    result += offset + shading_amplitude * _sample_smooth_noise(rng, 48)
    if rng.random() < 0.1:
        result.flat[rng.integers(result.size, size=4)] += rng.uniform(0, 5, 4)  # hot pixels
    return result


@kernel
def _warp_crop(
    source: np.ndarray,
    touches_border: np.ndarray,
    matrix: np.ndarray,
    origin: np.ndarray,
    planes: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Resample a field with reflected borders. Only a border object shares its id with its reflection."""
    max_y, max_x = source.shape[1] - 1, source.shape[2] - 1
    for row in range(CROP_SIZE):
        for column in range(CROP_SIZE):
            y = origin[0] + matrix[0, 0] * row + matrix[0, 1] * column
            x = origin[1] + matrix[1, 0] * row + matrix[1, 1] * column
            reflection = (y < 0 or y > max_y) + 2 * (x < 0 or x > max_x)
            if reflection:
                y = max_y - abs(y % max(2 * max_y, 1e-9) - max_y)
                x = max_x - abs(x % max(2 * max_x, 1e-9) - max_x)
            label = int(source[-1, int(y + 0.5), int(x + 0.5)])
            labels[row, column] = label if touches_border[label] else label + reflection * len(touches_border)
            top, left = int(y), int(x)
            bottom, right = min(top + 1, max_y), min(left + 1, max_x)
            for channel in range(len(planes)):
                a, b = source[channel, top, left], source[channel, top, right]
                c, d = source[channel, bottom, left], source[channel, bottom, right]
                upper = a + (x - left) * (b - a)
                planes[channel, row, column] = upper + (y - top) * (c + (x - left) * (d - c) - upper)
