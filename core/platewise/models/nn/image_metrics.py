"""Similarity metrics for pairs of images and for sets of images."""

from typing import TYPE_CHECKING

import numpy as np

from ...errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

SSIM_WINDOW = 11
SSIM_SIGMA = 1.5


def ssim(first: Tensor, second: Tensor, *, data_range: float = 1.0) -> Tensor:
    """Compute the structural similarity (SSIM) of pairs of images. The result is differentiable.

    As in Wang et al. 2004, the window is a Gaussian of 11 pixels with a standard deviation of 1.5 pixels,
    and the result is the mean over all positions at which the window fits inside the image.

    Parameters
    ----------
    first, second
        Images of the same shape (..., rows, columns).
    data_range
        Difference between the largest and the smallest possible pixel value.

    Returns
    -------
    Tensor
        float32 similarity of each pair, with the leading dimensions of the inputs. Identical images give 1.

    Raises
    ------
    InputError
        If the shapes differ, or a side is shorter than 11 pixels.
    """
    import torch

    if first.shape != second.shape or min(first.shape[-2:]) < SSIM_WINDOW:
        raise InputError(
            f"SSIM needs images of the same shape with at least {SSIM_WINDOW} pixels per side, but the "
            f"shapes are {tuple(first.shape)} and {tuple(second.shape)}."
        )
    with torch.autocast(first.device.type, enabled=False):  # variances are small differences of large terms
        x, y = first.float(), second.float()
        planes = torch.stack([x, y, x * x + y * y, x * y])
        mean_x, mean_y, squares, products = _blur_last_axis(_blur_last_axis(planes).mT).mT
        c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
        mean_product, squared_means = mean_x * mean_y, mean_x.square() + mean_y.square()
        numerator = (2 * mean_product + c1) * (2 * (products - mean_product) + c2)
        similarity: Tensor = numerator / ((squared_means + c1) * (squares - squared_means + c2))
        return similarity.mean((-2, -1))


def _blur_last_axis(planes: Tensor) -> Tensor:
    """Apply the Gaussian window as a banded matrix product, which is several times faster than conv2d."""
    import torch

    taps = torch.exp(-((torch.arange(SSIM_WINDOW) - SSIM_WINDOW // 2) ** 2) / (2 * SSIM_SIGMA**2))
    output_length = planes.shape[-1] - SSIM_WINDOW + 1
    block_size = min(output_length, 128)
    band = torch.zeros(block_size + SSIM_WINDOW - 1, block_size)
    band.as_strided((block_size, SSIM_WINDOW), (block_size + 1, block_size)).copy_(taps / taps.sum())
    band = band.to(planes.device)
    blocks = [planes[..., start : start + len(band)] for start in range(0, output_length, block_size)]
    return torch.cat([b @ band[: b.shape[-1], : b.shape[-1] - SSIM_WINDOW + 1] for b in blocks], -1)


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Compute the squared Frechet distance between Gaussians fitted to two sets of feature vectors.

    With Inception features this is the FID; `Backbone.embed` computes other features. The estimate is biased
    upward for small sets, so compare distances only between sets of the same sizes.

    Parameters
    ----------
    first, second
        Arrays of shape (examples, features). There may be fewer examples than features.

    Returns
    -------
    float
        The squared distance, which is at least 0.

    Raises
    ------
    InputError
        If a set has fewer than two examples.
    """
    if min(len(first), len(second)) < 2:
        raise InputError(
            f"The Frechet distance needs at least two images in each set, but the sets have {len(first)} and "
            f"{len(second)}."
        )
    means, roots = [], []
    for values in (np.asarray(first, np.float64), np.asarray(second, np.float64)):
        means.append(values.mean(axis=0))
        roots.append(np.linalg.qr(values - means[-1], mode="r") / np.sqrt(len(values) - 1))
    # The nuclear norm equals the trace of the square root of the covariance product, even at low rank.
    cross_trace = np.linalg.norm(roots[0] @ roots[1].T, "nuc")
    covariance_term = np.square(roots[0]).sum() + np.square(roots[1]).sum() - 2 * cross_trace
    return float(np.square(means[0] - means[1]).sum() + max(covariance_term, 0))
