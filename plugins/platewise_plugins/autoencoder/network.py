"""The autoencoder network in its four variants. Attribute names are keys of the stored weights."""

import math
from itertools import chain, pairwise
from typing import override

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, conv2d, normalize

from .settings import EMBEDDING_SIZE

CHANNEL_COUNTS = {"small": (32, 64, 96), "medium": (32, 64, 128, 128), "paper": (32, 64, 128, 256, 256)}
"""The output channels of the encoder's convolutions. Each halves the side length, down to `GRID_SIDE`."""
GRID_SIDE = 4
SHAPE_GRID_SIDE = 8
HEAD_COUNT = 4
DIFFUSION_STEP_COUNT = 1000
FREQUENCY_BASE = 2500


def get_crop_side(size: str) -> int:
    """Return the side length in pixels of the crops that a network of this `size` takes."""
    return GRID_SIDE << len(CHANNEL_COUNTS[size])


class ShapeAttention(nn.Module):
    """Attention whose queries include the cell's shape, and whose keys are limited to the cell's mask."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.shape = nn.Sequential(
            nn.Linear(SHAPE_GRID_SIDE**2 + 3, depth), nn.ReLU(), nn.Linear(depth, depth), nn.LayerNorm(depth)
        )
        self.attention = nn.MultiheadAttention(depth, HEAD_COUNT, batch_first=True)

    @override
    def forward(self, tokens: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Return the attention output (cells, positions, depth) and the shape features (cells, 1, depth)."""
        coarse_masks = adaptive_avg_pool2d(masks, SHAPE_GRID_SIDE)
        sizes = [coarse_masks.mean((1, 2, 3)).sqrt(), *(masks.amax(axis).mean((1, 2)) for axis in (2, 3))]
        shape = self.shape(torch.cat([coarse_masks.flatten(1), torch.stack(sizes, 1)], 1))[:, None]
        is_background = adaptive_avg_pool2d(coarse_masks, GRID_SIDE).flatten(1) == 0
        is_background &= ~is_background.all(1, keepdim=True)  # masking every key would give NaN
        attended, _ = self.attention(
            tokens + shape, tokens, tokens, key_padding_mask=is_background, need_weights=False
        )
        return attended, shape


class AutoencoderNetwork(nn.Module):
    """Encodes crops as unit vectors, and decodes those vectors to crops."""

    blur: Tensor

    def __init__(self, size: str, channel_count: int, variant: str) -> None:
        super().__init__()
        widths = (channel_count, *CHANNEL_COUNTS[size])
        depth = widths[-1]
        taps = torch.tensor([1.0, 2.0, 1.0]) / 4
        self.register_buffer("blur", torch.outer(taps, taps).repeat(channel_count, 1, 1, 1), persistent=False)
        downsampling_blocks = [
            (nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True))
            for inputs, outputs in pairwise(widths)
        ]
        self.encoder = nn.Sequential(*chain(*downsampling_blocks))
        self.places = nn.Parameter(torch.randn(GRID_SIDE**2, depth) / 2)  # the positional embedding
        self.attention = ShapeAttention(depth) if variant == "attention" else None
        self.time = (
            nn.Sequential(nn.Linear(depth, depth), nn.SiLU(), nn.Linear(depth, depth))
            if variant == "ddpm"
            else None
        )
        token_depth = depth * (2 if self.attention else 1)
        self.norm = nn.BatchNorm1d(token_depth)
        self.project = nn.Sequential(nn.Linear(token_depth, EMBEDDING_SIZE), nn.ReLU(True))
        self.centre = nn.BatchNorm1d(EMBEDDING_SIZE, affine=False)
        self.log_variance = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE) if variant == "vae" else None
        upsampling_blocks = [
            (nn.BatchNorm2d(inputs), nn.ReLU(True), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1))
            for inputs, outputs in pairwise(widths[::-1])
        ]
        self.spread = nn.Linear(EMBEDDING_SIZE, GRID_SIDE**2 * depth)
        self.decoder = nn.Sequential(*chain(*upsampling_blocks))

    @override
    def forward(self, images: Tensor, masks: Tensor) -> Tensor:
        return normalize(self._encode_images(self._preprocess_images(images), masks))

    def reconstruct_images(self, images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the reconstructions and, for a VAE, the KL divergence. Noise is added only in training."""
        inputs, timesteps, divergence = self._preprocess_images(images), None, None
        if self.time is not None and self.training:
            timesteps = torch.randint(DIFFUSION_STEP_COUNT, (len(images),), device=images.device)
            signal = compute_signal_fraction(timesteps).view(-1, 1, 1, 1)
            inputs = signal.sqrt() * inputs + (1 - signal).sqrt() * torch.randn_like(inputs)
        latents = self._encode_images(inputs, masks, timesteps)
        if self.log_variance is not None:
            log_variance = self.log_variance(latents).float().clamp(-12, 6)
            divergence = (latents.square() + log_variance.exp() - 1 - log_variance).mean() / 2
            latents = latents + self.training * torch.randn_like(latents) * (log_variance / 2).exp()
        features = self.spread(normalize(latents) * math.sqrt(EMBEDDING_SIZE))
        features = features.view(len(images), GRID_SIDE, GRID_SIDE, -1).permute(0, 3, 1, 2)
        # The output is linear, because with an L1 loss a sigmoid saturates on the black background.
        return self.decoder(features).float() / 4, divergence

    def _preprocess_images(self, images: Tensor) -> Tensor:
        """Blur the images to smooth the cell boundary, and scale them from -1 to 1."""
        return 2 * conv2d(images, self.blur, padding=1, groups=len(self.blur)).float() - 1

    def _encode_images(self, inputs: Tensor, masks: Tensor, timesteps: Tensor | None = None) -> Tensor:
        """Return the embeddings before normalization. The diffusion `timesteps` default to 0."""
        # The positional embedding preserves spatial information through the global pooling.
        tokens = self.encoder(inputs).flatten(2).mT + self.places
        if self.time is not None:
            timesteps = tokens.new_zeros(len(tokens)) if timesteps is None else timesteps
            tokens = tokens + self.time(_embed_timesteps(timesteps, tokens.shape[-1]))[:, None]
        if self.attention is not None:
            attended, shape = self.attention(tokens, masks)
            tokens = torch.cat([tokens + attended, shape.expand_as(tokens)], 2)
        tokens = self.norm(tokens.flatten(0, 1)).view(tokens.shape)
        # Without centering, all embeddings would be nearly parallel, and cosine similarity uninformative.
        embeddings: Tensor = self.centre(self.project(tokens).float().mean(1))
        return embeddings


def compute_signal_fraction(timesteps: Tensor) -> Tensor:
    """Return the fraction of the variance that is signal, on the cosine schedule of Nichol and Dhariwal."""
    progress = torch.stack([timesteps / DIFFUSION_STEP_COUNT, torch.zeros_like(timesteps)])
    squared_cosines = ((progress + 0.008) / 1.008 * math.pi / 2).cos().square()
    return squared_cosines[0] / squared_cosines[1]


def _embed_timesteps(timesteps: Tensor, depth: int) -> Tensor:
    exponents = torch.arange(0, depth, 2, device=timesteps.device) / depth
    angles = timesteps[:, None].float() * FREQUENCY_BASE**-exponents
    return torch.cat([angles.sin(), angles.cos()], 1)
