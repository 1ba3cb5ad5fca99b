"""The network from pixels to atom weights: CNN features, patch covariances, logarithms, a linear layer."""

from typing import Self, TypedDict, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import spd
from .settings import SIZES, DictionarySettings

KERNEL_SIZE = 5
RIDGE = 1e-2
"""Added to the diagonal of the whitened covariances, in which camera noise has a variance of at least 1."""
MOMENTUM = 0.1
DIVERGENCE_EPSILON = 1e-3
"""A Stein divergence far below that between two patches of noise."""


class LossTerms(TypedDict):
    """The three terms of the paper's loss and their normalizer, each averaged over patches."""

    stein: Tensor
    sparsity: Tensor
    smoothness: Tensor
    spread: Tensor
    """The Stein divergence of the patch covariances from their mean."""


class Dictionary(nn.Module):
    """The CNN, the atoms in the tangent space, and the linear layer that computes their weights.

    The names of the parameters and buffers are the keys of stored models.
    """

    typical: Tensor
    """The running mean of the patch covariances, each divided by the variance of its pixels."""
    origin: Tensor
    """The running mean of the tangent vectors, to which the weighted atoms are added."""
    batches: Tensor
    """The number of training batches so far."""

    def __init__(
        self, channel_count: int, *, filter_count: int, feature_count: int, atom_count: int, patch_size: int
    ) -> None:
        super().__init__()
        self.patch_size, self.stride = patch_size, patch_size // 2
        self.filters = nn.Conv2d(channel_count, filter_count, KERNEL_SIZE, bias=False)
        self.mixer = nn.Conv2d(filter_count, feature_count, 1, bias=False)
        directions = nn.init.orthogonal_(torch.empty(atom_count, feature_count * (feature_count + 1) // 2))
        self.directions, self.coder = nn.Parameter(directions), nn.Parameter(directions.clone())
        self.register_buffer("typical", torch.eye(feature_count, dtype=torch.float64))
        self.register_buffer("origin", torch.zeros(directions.shape[1], dtype=torch.float64))
        self.register_buffer("batches", torch.tensor(0))

    @classmethod
    def from_settings(cls, settings: DictionarySettings, channel_count: int) -> Self:
        """Return an untrained network."""
        filter_count, feature_count = SIZES[settings.size]
        return cls(
            channel_count,
            filter_count=filter_count,
            feature_count=feature_count,
            atom_count=settings.atoms,
            patch_size=settings.patch,
        )

    @property
    def receptive_margin(self) -> int:
        """How many pixels a patch's receptive field extends beyond its central square of `stride` pixels."""
        return KERNEL_SIZE // 2 + self.stride // 2

    @property
    def atoms(self) -> Tensor:
        """Orthonormal tangent vectors. Longer or duplicate atoms would bypass the weight penalties."""
        basis, triangle = torch.linalg.qr(self.directions.double().T)
        atoms: Tensor = (basis * triangle.diagonal().sign()).T
        return atoms

    @override
    def forward(self, images: Tensor) -> Tensor:
        """Return (images, atoms + 1, patch rows, patch columns): weights, then the mean log eigenvalue."""
        logarithms = spd.logm(self.compute_covariances(images), floor=RIDGE / 2)
        contrasts = logarithms.diagonal(0, -2, -1).mean(-1, keepdim=True)
        return torch.cat([self._encode_logarithms(logarithms)[0], contrasts], -1).movedim(-1, 1).float()

    def compute_covariances(self, images: Tensor) -> Tensor:
        """Return (images, patch rows, patch columns, features, features), whitened and positive definite.

        The filters sum to zero, so an intensity offset has no effect. There is no bias and no saturating
        activation, so doubling the contrast quadruples the covariance for any parameter values.
        """
        filters = self.filters.weight - self.filters.weight.mean((2, 3), keepdim=True)
        features = self.mixer(functional.leaky_relu(functional.conv2d(images, filters), 0.2)).float()
        raw = spd.patch_covariances(features, size=self.patch_size, step=self.stride)
        mean, identity = self.typical, torch.eye(len(self.typical), dtype=raw.dtype, device=raw.device)
        if self.training:
            self.batches += 1
            cropped = functional.pad(images, [-(KERNEL_SIZE // 2)] * 4)
            pixel_covariances = spd.patch_covariances(cropped, size=self.patch_size, step=self.stride)
            pixel_variances = pixel_covariances.diagonal(0, -2, -1).mean(-1).clamp(min=1)
            mean = self._update_running_mean(self.typical, raw / pixel_variances[..., None, None])
        whitener = spd.invsqrtm(mean + 1e-9 * identity)
        covariances: Tensor = whitener @ raw @ whitener + RIDGE * identity
        return covariances

    def compute_loss_terms(self, images: Tensor) -> LossTerms:
        """Return the unweighted loss terms of a batch."""
        covariances = self.compute_covariances(images)
        weights, origin = self._encode_logarithms(spd.logm(covariances, floor=RIDGE / 2))
        reconstruction = spd.from_tangent_vectors(origin + weights @ self.atoms)
        vertical, horizontal = (weights.diff(dim=axis).square().sum(-1).mean() for axis in (1, 2))
        return {
            "stein": spd.stein_divergence(covariances, reconstruction).mean(),
            "sparsity": weights.abs().sum(-1).mean(),
            # The Stein divergence of a short tangent vector is its squared norm / 8.
            "smoothness": (vertical + horizontal) / 8,
            "spread": spd.stein_divergence(covariances, spd.from_tangent_vectors(origin)).mean(),
        }

    def _encode_logarithms(self, logarithms: Tensor) -> tuple[Tensor, Tensor]:
        """Return the atom weights, and the tangent vector that they are relative to."""
        vectors = spd.to_vectors(logarithms)
        origin = self._update_running_mean(self.origin, vectors) if self.training else self.origin
        return (vectors - origin) @ self.coder.double().T, origin

    def _update_running_mean(self, running_mean: Tensor, patches: Tensor) -> Tensor:
        """Update `running_mean` in place, and return the mean of this batch."""
        mean = patches.mean((0, 1, 2))
        running_mean.lerp_(mean.detach(), (1 / self.batches.double()).clamp(min=MOMENTUM))
        return mean


def compute_relative_losses(terms: LossTerms, *, sparsity: float, smoothness: float) -> dict[str, Tensor]:
    """Return the weighted loss terms, divided by the spread of the patch covariances.

    Constant features reduce every unnormalized term to zero. After normalization their loss is 1, the same as
    for a dictionary that explains none of the spread.
    """
    spread = terms["spread"] + DIVERGENCE_EPSILON
    return {
        "stein": (terms["stein"] + DIVERGENCE_EPSILON) / spread,
        "sparsity": sparsity * terms["sparsity"] / spread.sqrt(),
        "smoothness": smoothness * terms["smoothness"] / spread,
    }
