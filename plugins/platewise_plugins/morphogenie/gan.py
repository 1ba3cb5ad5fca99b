"""The second stage: a residual GAN that generates a cell image from latents and a noise vector."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, leaky_relu, softplus

from platewise.models import Phase

from .vae import Architecture, Vae

NOISE_SIZE = 256
PENALTY_INTERVAL = 4
"""The mean number of steps between gradient penalties, and a factor on their weight. The paper uses 1."""


class ResidualBlock(nn.Module):
    """Two pre-activated convolutions with a shortcut connection."""

    def __init__(self, in_channels: int, out_channels: int, scale: float) -> None:
        super().__init__()
        self.scale, hidden_channels = scale, min(in_channels, out_channels)
        self.first = nn.Conv2d(in_channels, hidden_channels, 3, padding=1)
        self.second = nn.Conv2d(hidden_channels, out_channels, 3, padding=1)
        self.shortcut = (
            nn.Identity()
            if in_channels == out_channels
            else nn.Conv2d(in_channels, out_channels, 1, bias=False)
        )

    @override
    def forward(self, features: Tensor) -> Tensor:
        residual = self.second(leaky_relu(self.first(leaky_relu(features, 0.2)), 0.2))
        return torch.add(self.shortcut(features), residual, alpha=self.scale)


def _build_blocks(widths: tuple[int, ...], architecture: Architecture) -> nn.ModuleList:
    scale = 0.1 if architecture.is_published else 1
    return nn.ModuleList(ResidualBlock(a, b, scale) for a, b in pairwise((widths[0], *widths)))


class Generator(nn.Module):
    """The generator. At the small sizes it refines the decoder's image, which trains in minutes, not days."""

    def __init__(self, architecture: Architecture, channel_count: int, latent_count: int) -> None:
        super().__init__()
        widths = architecture.gan_widths
        self.architecture = architecture
        self.start = nn.Linear(NOISE_SIZE + latent_count, 16 * widths[0])
        self.blocks = _build_blocks(widths, architecture)
        self.end = nn.Conv2d(widths[-1], channel_count, 3, padding=1)
        if not architecture.is_published:
            self.guides = nn.ModuleList(
                nn.Conv2d(2 * channel_count, width, 1) for width in (widths[0], *widths[:-1])
            )
            nn.init.zeros_(self.end.weight)

    def sample_noise(self, count: int, rng: torch.Generator | None = None) -> Tensor:
        """Return `count` noise vectors. At the small sizes, they also have a value for each pixel."""
        architecture, device = self.architecture, self.end.weight.device
        pixel_count = 0 if architecture.is_published else self.end.out_channels * architecture.side**2
        noise = torch.randn(count, NOISE_SIZE + pixel_count, generator=rng, device=None if rng else device)
        return noise.to(device)

    @override
    def forward(self, codes: Tensor, noise: Tensor, vae: Vae) -> Tensor:
        """Return images in [0, 1]."""
        features = self.start(torch.cat([noise[:, :NOISE_SIZE], codes], 1)).view(len(codes), -1, 4, 4)
        features = features.contiguous(memory_format=torch.channels_last)
        base_logits: Tensor | float = 0.0
        if not self.architecture.is_published:
            base_logits = vae.decode_logits(codes).clamp(min=-6)
            pixel_noise = noise[:, NOISE_SIZE:].view(base_logits.shape)
            guide = torch.cat([4 * base_logits.sigmoid() - 1, pixel_noise], 1)
            guide = guide.contiguous(memory_format=torch.channels_last)
        for level, block in enumerate(self.blocks):
            if level:
                features = interpolate(features, scale_factor=2.0)
            if not self.architecture.is_published:
                pooled_guide = avg_pool2d(guide, self.architecture.side // features.shape[-1])
                features = features + self.guides[level](pooled_guide)
            features = block(features)
        # sigmoid(2x) is tanh(x) rescaled to [0, 1].
        return torch.sigmoid(base_logits + 2 * self.end(leaky_relu(features, 0.2)).float())


class Discriminator(nn.Module):
    """The discriminator, which has the generator's layer widths in reverse order."""

    def __init__(self, architecture: Architecture, channel_count: int) -> None:
        super().__init__()
        widths = architecture.gan_widths[::-1]
        self.start = nn.Conv2d(channel_count, widths[0], 3, padding=1)
        self.blocks = _build_blocks(widths, architecture)
        self.pool = nn.AvgPool2d(3, 2, 1) if architecture.is_published else nn.AvgPool2d(2)
        self.end = nn.Linear(16 * widths[-1], 1)

    @override
    def forward(self, images: Tensor) -> Tensor:
        """Return the log-odds that each image, with values in [-1, 1], is real."""
        features = self.start(images)
        for level, block in enumerate(self.blocks):
            features = block(self.pool(features) if level else features)
        logits: Tensor = self.end(leaky_relu(features, 0.2).flatten(1))
        return logits.float()


class Gan(nn.Module):
    """The networks of the second stage."""

    def __init__(self, vae: Vae) -> None:
        super().__init__()
        self.generator = Generator(vae.architecture, vae.channel_count, vae.latent_count)
        self.discriminator = Discriminator(vae.architecture, vae.channel_count)


@dataclass(frozen=True)
class GanObjective:
    """The losses of the GAN, given a frozen first stage."""

    vae: Vae
    distillation_weight: float
    r1_weight: float

    def build_phases(self) -> list[Phase]:
        """Return the discriminator update, followed by the generator update on the same generated images."""
        rmsprop = partial(torch.optim.RMSprop, alpha=0.99, foreach=True)
        return [
            Phase(
                self.compute_discriminator_losses,
                lambda gan: gan.discriminator.parameters(),
                rmsprop,
                clip=None,
            ),
            Phase(self.compute_generator_losses, lambda gan: gan.generator.parameters(), rmsprop, clip=None),
        ]

    def sample_penalty_weight(self, rng: np.random.Generator) -> np.ndarray:
        """Return the weight of the gradient penalty for one step, which is 0 if the step skips it."""
        interval = 1 if self.vae.architecture.is_published else PENALTY_INTERVAL
        return np.array([self.r1_weight * interval * (rng.integers(interval) == 0)], np.float32)

    def compute_discriminator_losses(self, gan: Gan, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the logistic loss and the R1 penalty, and add the generated images to `batch`."""
        self._add_generated_images(gan, batch)
        real, fake = 2 * batch["images"] - 1, 2 * batch["generated"].detach() - 1
        real = real + torch.rand_like(real) / 128
        if not batch["penalty"]:
            real_logits, fake_logits = gan.discriminator(torch.cat([real, fake])).chunk(2)
            return {"discriminator": softplus(-real_logits).mean() + softplus(fake_logits).mean()}
        real_logits = gan.discriminator(real.requires_grad_())
        (gradient,) = torch.autograd.grad(real_logits.sum(), real, create_graph=True)
        return {
            "discriminator": softplus(-real_logits).mean() + softplus(gan.discriminator(fake)).mean(),
            "r1": batch["penalty"][0] * gradient.square().sum() / len(real),
        }

    def compute_generator_losses(self, gan: Gan, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the adversarial loss, and the negative log-likelihood of the codes under the encoder."""
        encoder = self.vae.encoder
        mean, log_variance = encoder.compute_posterior(encoder.planes(batch["generated"]))
        if self.vae.variant == "aae":  # the AAE's encoder is deterministic
            log_variance = torch.full_like(mean, -4)
        nll = ((batch["codes"] - mean).square() / log_variance.exp() + log_variance).sum(1).mean() / 2
        adversarial_loss = softplus(-gan.discriminator(2 * batch["generated"] - 1)).mean()
        return {"generator": adversarial_loss, "distillation": self.distillation_weight * nll}

    def compute_metrics(self, gan: Gan, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the generator's losses and MSE on a validation batch."""
        self._add_generated_images(gan, batch)
        mse = (batch["generated"] - batch["images"]).square().mean()
        return self.compute_generator_losses(gan, batch) | {"mse": mse}

    def _add_generated_images(self, gan: Gan, batch: dict[str, Tensor]) -> None:
        codes = batch["codes"] = self.vae.sample_codes(batch["images"])
        batch["generated"] = gan.generator(codes, gan.generator.sample_noise(len(codes)), self.vae)
