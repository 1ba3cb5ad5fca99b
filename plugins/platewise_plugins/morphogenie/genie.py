"""Inference with both stages of a trained model, on NumPy arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from platewise.models import choose_device, load_weights

from .gan import Gan, Generator
from .settings import MorphoGenieSettings
from .vae import Vae

PIXELS_PER_BATCH = 2**17


@dataclass(frozen=True)
class TrainedNetworks:
    """The trained networks, which encode crops and generate images from latents."""

    vae: Vae
    generator: Generator | None
    """None if the model was trained without a GAN."""

    @classmethod
    def from_arrays(
        cls, settings: MorphoGenieSettings, channel_count: int, arrays: Mapping[str, np.ndarray], device: str
    ) -> Self:
        """Build the networks for `settings` on `device`, and load the weights in `arrays`."""
        torch_device = choose_device(device)
        vae = load_weights(Vae.from_settings(settings, channel_count), arrays, "vae").to(torch_device)
        if not settings.gan_steps:
            return cls(vae, None)
        return cls(vae, load_weights(Gan(vae), arrays, "gan").generator.to(torch_device))

    def encode(self, images: np.ndarray) -> np.ndarray:
        """Return the posterior means of the latents."""
        return self._apply_in_batches(self.vae.encoder, images)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Return the decoder's images."""
        return self._apply_in_batches(lambda batch: self.vae.decode_logits(batch).sigmoid(), codes)

    def generate_images(self, codes: np.ndarray, *, seed: int = 0, share_noise: bool = False) -> np.ndarray:
        """Return the GAN's images, or the decoder's if there is no GAN.

        With `share_noise`, all images use the same noise input, so that they differ only by their `codes`.
        """
        if (generator := self.generator) is None:
            return self.decode(codes)
        rng = torch.Generator().manual_seed(seed)
        shared_noise = generator.sample_noise(1, rng)

        def generate_batch(batch: torch.Tensor) -> torch.Tensor:
            count = len(batch)
            noise = shared_noise.expand(count, -1) if share_noise else generator.sample_noise(count, rng)
            images: torch.Tensor = generator(batch, noise, self.vae)
            return images

        return self._apply_in_batches(generate_batch, codes)

    def traverse_latents(self, code: np.ndarray, offsets: np.ndarray, *, seed: int = 0) -> np.ndarray:
        """Return (latents, offsets, channels, side, side) images of `code`, with one latent varied."""
        codes = code + np.eye(len(code))[:, None] * offsets[:, None]
        images = self.generate_images(codes.reshape(-1, len(code)), seed=seed, share_noise=True)
        return images.reshape(*codes.shape[:2], *images.shape[1:])

    def _apply_in_batches(
        self, function: Callable[[torch.Tensor], torch.Tensor], values: np.ndarray
    ) -> np.ndarray:
        device = next(self.vae.parameters()).device
        batch_size = PIXELS_PER_BATCH // self.vae.architecture.side**2
        batches = torch.split(torch.tensor(values, dtype=torch.float32), batch_size)
        with torch.inference_mode():
            return torch.cat([function(batch.to(device)).cpu() for batch in batches]).contiguous().numpy()
