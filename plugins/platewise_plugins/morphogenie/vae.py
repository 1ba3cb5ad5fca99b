"""The first stage: the encoder, the decoder, and the critic of the latents.

The attribute names of submodules and buffers are the keys of the stored weights.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Self, cast, override

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from platewise.models import Phase, adam

from .settings import MorphoGenieSettings

HIDDEN_WIDTH = 256
CONTRAST_HALF_SATURATION = 0.03
INITIAL_KL_WEIGHT = 30
"""It decays to 1 in the first half of training, so that latents become active one by one, one per factor."""
MIN_LIKELIHOOD_PIXELS = 64 * 64
"""A smaller crop's log-likelihood is scaled to this size, or the KL term would collapse most latents."""


@dataclass(frozen=True)
class Architecture:
    """The layer widths of all networks for one value of the setting ``size``."""

    side: int
    """The side length of a crop, in pixels."""
    encoder_widths: tuple[int, ...]
    """The output channels of the encoder's convolutions, each of which halves the resolution."""
    critic_widths: tuple[int, ...]
    gan_widths: tuple[int, ...]
    """The channels of the generator's blocks, from 4 x 4 pixels to the full resolution."""
    is_published: bool = False
    """If False, the VAE also receives a contrast map, and the GAN refines the decoder's image."""


ARCHITECTURES = {
    "small": Architecture(32, (32, 32, 64), (128,) * 3, (64, 32, 16, 16)),
    "medium": Architecture(64, (32, 32, 64, 64), (256,) * 4, (128, 128, 64, 32, 16)),
    "paper": Architecture(
        256, (16, 16, 32, 32, 64, 64), (1000,) * 5, (512, 512, 512, 512, 256, 128, 64), is_published=True
    ),
}


class ContrastPlanes(nn.Module):
    """Appends a map of each channel's local contrast to the images.

    The decoder cannot predict the pixels of a random texture, so a pixel loss alone assigns no latent to
    texture. The contrast map is smooth, and can be reconstructed.
    """

    fine: Tensor
    inward: Tensor
    wide: Tensor

    def __init__(self, side: int) -> None:
        super().__init__()
        squared_distances = (torch.arange(side)[:, None] - torch.arange(side)).square()
        for name, sigma, floor in (("fine", 0.8, 0), ("inward", 1.3, 0), ("wide", side / 8, 0.02)):
            weights = (-squared_distances / (2 * sigma**2)).exp() + floor
            weights *= weights > 1e-4  # products of smaller weights are denormal numbers, which are slow
            self.register_buffer(name, weights / weights.sum(1).max(), persistent=False)

    @override
    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            images = images.float().contiguous()
            foreground = (images.detach().amax(1, keepdim=True) / 0.1).clamp_(max=1)
            interior = (_blur_images(foreground, self.inward) - 0.96).clamp_(min=0)  # excludes the outline
            smoothed = _blur_images(images, self.fine)
            residual = (images - smoothed).abs() / (smoothed + 0.1)
            # The weighted mean extends over the entire crop, so the map does not depend on the cell's size.
            contrast = _blur_images(residual * interior, self.wide) / (
                _blur_images(interior, self.wide) + 1e-7
            )
            planes = torch.cat([images, contrast / (contrast + CONTRAST_HALF_SATURATION)], 1)
            return planes.contiguous(memory_format=torch.channels_last)


def _blur_images(images: Tensor, weights: Tensor) -> Tensor:
    return weights @ (images @ weights)


class Encoder(nn.Module):
    """Maps each crop to a diagonal Gaussian distribution over the latents."""

    centre: Tensor

    def __init__(self, architecture: Architecture, channel_count: int, latent_count: int) -> None:
        super().__init__()
        is_published = architecture.is_published
        self.planes = nn.Identity() if is_published else ContrastPlanes(architecture.side)
        widths = (channel_count if is_published else 2 * channel_count, *architecture.encoder_widths)
        downsampling = [
            layer for a, b in pairwise(widths) for layer in (nn.Conv2d(a, b, 4, 2, 1), nn.ReLU(True))
        ]
        self.layers = nn.Sequential(
            *downsampling,
            nn.Flatten(),
            # Equivalent to the paper's 4 x 4 convolution of a 4 x 4 image, and several times faster.
            nn.Linear(16 * widths[-1], HIDDEN_WIDTH),
            nn.ReLU(True),
            nn.Linear(HIDDEN_WIDTH, 2 * latent_count),
        )
        self.is_centered = not is_published
        self.register_buffer("centre", torch.zeros(latent_count))

    def compute_posterior(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the means and log-variances of the latents, given the output of ``self.planes``."""
        mean, log_variance = self.layers(planes).float().chunk(2, 1)
        if self.is_centered and self.training:
            self.centre.lerp_(mean.detach().mean(0), 0.05)
        if self.is_centered:  # the KL term also centers the latents, but only after many thousands of steps
            mean = mean - (mean.mean(0) if self.training else self.centre)
        return mean, log_variance.clamp(-16, 8)

    @override
    def forward(self, images: Tensor, masks: Tensor | None = None) -> Tensor:
        return self.compute_posterior(self.planes(images))[0]


class Vae(nn.Module):
    """The networks of the first stage. The decoder outputs logits."""

    steps: Tensor

    def __init__(
        self, architecture: Architecture, channel_count: int, latent_count: int, variant: str
    ) -> None:
        super().__init__()
        self.architecture, self.variant = architecture, variant
        self.channel_count, self.latent_count = channel_count, latent_count
        self.encoder = Encoder(architecture, channel_count, latent_count)
        plane_count = channel_count if architecture.is_published else 2 * channel_count
        widths = (*architecture.encoder_widths[::-1], plane_count)
        upsampling = [
            layer for a, b in pairwise(widths) for layer in (nn.ReLU(), nn.ConvTranspose2d(a, b, 4, 2, 1))
        ]
        self.decoder = nn.Sequential(
            nn.Linear(latent_count, HIDDEN_WIDTH),
            nn.ReLU(True),
            nn.Linear(HIDDEN_WIDTH, 16 * widths[0]),
            nn.Unflatten(1, (widths[0], 4, 4)),
            *upsampling,
        )
        critic_widths = (latent_count, *architecture.critic_widths)
        hidden = [layer for a, b in pairwise(critic_widths) for layer in (nn.Linear(a, b), nn.LeakyReLU(0.2))]
        self.critic = nn.Sequential(*hidden, nn.Linear(critic_widths[-1], 2))
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))
        self._initialize_weights()

    @classmethod
    def from_settings(cls, settings: MorphoGenieSettings, channel_count: int) -> Self:
        """Build untrained networks for `settings`."""
        return cls(ARCHITECTURES[settings.size], channel_count, settings.latents, settings.variant)

    @property
    def posterior_layer(self) -> nn.Linear:
        """The encoder's last layer, which outputs the means and then the log-variances."""
        return cast(nn.Linear, self.encoder.layers[-1])

    @property
    def decoder_input_layer(self) -> nn.Linear:
        """The decoder's first layer."""
        return cast(nn.Linear, self.decoder[0])

    def decode_logits(self, codes: Tensor) -> Tensor:
        """Return the logits of the decoded images, without the contrast maps."""
        logits: Tensor = self.decoder(codes)
        return logits[:, : self.channel_count].float()

    def sample_codes(self, images: Tensor) -> Tensor:
        """Return one sample from the posterior of each crop."""
        return self._sample_posterior(*self.encoder.compute_posterior(self.encoder.planes(images)))

    def build_phases(self, gamma: float, annealing_steps: int = 0) -> list[Phase]:
        """Return the updates of one training step. The KL weight decays during `annealing_steps`."""
        autoencoder_phase = Phase(
            partial(Vae.compute_losses, gamma=gamma, annealing_steps=annealing_steps),
            lambda vae: [*vae.encoder.parameters(), *vae.decoder.parameters()],
            clip=None,
        )
        if self.variant not in ("factor-vae", "aae"):
            return [autoencoder_phase]
        critic_phase = Phase(
            Vae.compute_critic_loss,
            lambda vae: vae.critic.parameters(),
            partial(adam, betas=(0.5, 0.9)),
            clip=None,
        )
        return [autoencoder_phase, critic_phase]

    def compute_losses(
        self, batch: dict[str, Tensor], gamma: float, annealing_steps: int
    ) -> dict[str, Tensor]:
        """Return the autoencoder's loss terms in nats per cell, and add the sampled codes to `batch`."""
        planes = self.encoder.planes(batch["images"])
        mean, log_variance = self.encoder.compute_posterior(planes)
        codes = self._sample_posterior(mean, log_variance)
        batch["codes"] = codes.detach()
        error = binary_cross_entropy_with_logits(self.decoder(codes).float(), planes, reduction="sum")
        likelihood_scale = max(MIN_LIKELIHOOD_PIXELS / self.architecture.side**2, 1)
        losses = {"reconstruction": error / len(planes) * likelihood_scale}
        if self.variant == "aae":
            return losses | {
                "prior": gamma * self.latent_count * softplus(self._compute_log_odds(codes)).mean()
            }
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2
        losses["kl"] = divergence * (gamma if self.variant == "beta-vae" else 1)
        if self.training and annealing_steps:
            self.steps += 1
            losses["kl"] = losses["kl"] * INITIAL_KL_WEIGHT ** (1 - self.steps / annealing_steps).clamp(min=0)
        if self.variant == "factor-vae":
            losses["total_correlation"] = gamma * self._compute_log_odds(codes).mean()
        return losses

    def compute_critic_loss(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the loss of classifying codes against prior samples (AAE) or per-dimension permutations."""
        codes = batch["codes"]
        if self.variant == "aae":
            reference = torch.randn_like(codes)
        else:
            reference = codes.gather(0, torch.rand_like(codes).argsort(0))
        code_logits, reference_logits = self._compute_log_odds(torch.cat([codes, reference])).chunk(2)
        return {"critic": (softplus(-code_logits).mean() + softplus(reference_logits).mean()) / 2}

    @torch.no_grad()
    def _initialize_weights(self) -> None:
        layers = [
            layer
            for layer in (*self.encoder.layers, *self.decoder)
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d)
        ]
        for layer in layers:
            fan_in = (
                4 * len(layer.weight) if isinstance(layer, nn.ConvTranspose2d) else layer.weight[0].numel()
            )
            layer.weight.normal_(std=0.02 if self.architecture.is_published else (2 / fan_in) ** 0.5)
            cast(Tensor, layer.bias).zero_()
        if not self.architecture.is_published:
            # With a low initial variance, the decoder uses all latents before the KL term collapses them.
            self.posterior_layer.weight[self.latent_count :] = 0
            self.posterior_layer.bias[self.latent_count :] = -5
            self.decoder_input_layer.bias.normal_()
            layers[-1].weight.mul_(0.3)
            cast(Tensor, layers[-1].bias).sub_(2)

    def _sample_posterior(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        return mean if self.variant == "aae" else mean + torch.randn_like(mean) * (log_variance / 2).exp()

    def _compute_log_odds(self, codes: Tensor) -> Tensor:
        with torch.autocast(codes.device.type, enabled=False):
            logits: Tensor = self.critic(codes)
            return -logits.diff()[:, 0]
