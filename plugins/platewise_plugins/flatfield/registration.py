"""Verifying a microscope's channel registration on a plate's pixels, and applying it.

The files do not state the direction of their transforms, so the sampled images select it.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from platewise import kernel

from .._shared.filters import prepare_kernel_input

DIRECTIONS = (-1, 0, 1)
"""The powers of the transforms that are compared. The images are unchanged for 0."""
_PATCH_SIZE = 64
_PATCHES_PER_SIDE = 10
_BAND_EDGES = np.array([0.03, 0.06, 0.1, 0.15, 0.22, 0.3])
"""In cycles per pixel. Two stains may correlate positively in one band, and negatively in another."""
_MIN_T_STATISTIC = 3.0


def build_matrix(affine: Sequence[float], direction: int) -> np.ndarray:
    """Return the power `direction` of a transform, as a matrix of shape (2, 3) for ``(x, y, 1)``."""
    return np.linalg.matrix_power(np.reshape([*affine, 0, 0, 1], (3, 3)), direction)[:2]


def score_directions(images: Mapping[str, np.ndarray], affines: Mapping[str, Sequence[float]]) -> np.ndarray:
    """Return the correlations of `images` after registration: (patches, `DIRECTIONS`, pairs x bands).

    Patches are shifted in the Fourier domain, because interpolation would smooth the noise, and so raise the
    correlation for any transform.
    """
    height, width = next(iter(images.values())).shape
    if min(height, width) < _PATCH_SIZE or len(images) < 2:
        return np.zeros((0, len(DIRECTIONS), 0))
    rows, columns = (
        np.linspace(0, length - _PATCH_SIZE, min(_PATCHES_PER_SIDE, length // _PATCH_SIZE)).astype(int)
        for length in (height, width)
    )
    corners = np.array(list(itertools.product(columns, rows)))
    centers = np.column_stack([corners + _PATCH_SIZE / 2, np.ones(len(corners))])
    frequencies = np.meshgrid(np.fft.rfftfreq(_PATCH_SIZE), np.fft.fftfreq(_PATCH_SIZE))
    radii = np.hypot(*frequencies)
    is_used = (radii >= _BAND_EDGES[0]) & (radii < _BAND_EDGES[-1])
    bands = np.eye(len(_BAND_EDGES) - 1)[np.digitize(radii[is_used], _BAND_EDGES) - 1]
    wave_vectors = np.array([values[is_used] for values in frequencies])
    window = np.outer(*[np.hanning(_PATCH_SIZE)] * 2)
    spectra = []
    for name, image in images.items():
        patches = np.array([image[y : y + _PATCH_SIZE, x : x + _PATCH_SIZE] for x, y in corners])
        patches = (patches - patches.mean(axis=(1, 2), keepdims=True)) * window
        spectrum = np.fft.rfft2(patches)[:, is_used]
        spectrum /= np.sqrt(np.abs(spectrum) ** 2 @ bands) @ bands.T + 1e-30
        affine = affines.get(name, (1, 0, 0, 0, 1, 0))
        shifts = np.array([centers @ build_matrix(affine, d).T - centers[:, :2] for d in DIRECTIONS])
        spectra.append(spectrum * np.exp(2j * np.pi * shifts @ wave_vectors))
    correlations = [
        (first * second.conj()).real @ bands for first, second in itertools.combinations(spectra, 2)
    ]
    return np.concatenate(correlations, axis=2).swapaxes(0, 1).astype(np.float32)


def select_direction(correlations: np.ndarray) -> int | None:
    """Return the direction whose `correlations` are significantly stronger than both others', or None."""
    if (count := len(correlations)) < 8:
        return None
    # Each patch is weighted by the mean of the other patches, which gives every correlation its sign.
    weights = (correlations.sum(axis=0, dtype=np.float64) - correlations) / (count - 1)
    scores = (correlations * weights).sum(axis=2)
    best = int(scores.mean(axis=0).argmax())
    gains = scores[:, [best]] - np.delete(scores, best, axis=1)
    standard_errors = 2 * gains.std(axis=0, ddof=1) / np.sqrt(count)  # a square doubles the relative error
    is_significant = gains.mean(axis=0) > _MIN_T_STATISTIC * standard_errors + 1e-9
    return DIRECTIONS[best] if is_significant.all() else None


def warp_image(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Sample `image` at ``matrix @ (x, y, 1)`` with Catmull-Rom splines. Edge pixels are repeated."""
    result = np.empty(image.shape, np.float32)
    _interpolate_cubic(prepare_kernel_input(image), np.array(matrix, np.float64), result)
    return result


@kernel(fastmath=True)
def _compute_weights(t: float) -> tuple[float, float, float, float]:
    return (
        ((2 - t) * t - 1) * t / 2,
        ((3 * t - 5) * t * t + 2) / 2,
        ((4 - 3 * t) * t + 1) * t / 2,
        (t - 1) * t * t / 2,
    )


@kernel(fastmath=True)
def _interpolate_cubic(image: np.ndarray, matrix: np.ndarray, result: np.ndarray) -> None:
    height, width = image.shape
    for y in range(height):
        for x in range(width):
            source_x = min(max(matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2], 0), width - 1)
            source_y = min(max(matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2], 0), height - 1)
            left, top = int(source_x), int(source_y)
            w0, w1, w2, w3 = _compute_weights(source_x - left)
            x0, x2, x3 = max(left - 1, 0), min(left + 1, width - 1), min(left + 2, width - 1)
            value = 0.0
            for offset, weight in enumerate(_compute_weights(source_y - top)):
                row = min(max(top + offset - 1, 0), height - 1)
                value += weight * (
                    w0 * image[row, x0] + w1 * image[row, left] + w2 * image[row, x2] + w3 * image[row, x3]
                )
            result[y, x] = max(value, min(image[top, left], 0))  # overshoot must not make a pixel negative
