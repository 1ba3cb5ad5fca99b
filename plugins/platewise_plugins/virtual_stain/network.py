"""The flow-matching network: a UNet, its loss, and its time schedule.

At time t the noisy stains are ``(1 - t) image + t noise``, so t = 1 is pure noise. The input is the
reference's brightfield and stains, then the target's brightfield and noisy stains: 12 channels for 5 stains.
"""

from typing import TypedDict, override

import torch
from diffusers import UNet2DConditionModel
from torch import Tensor, nn
from torch.nn import functional

from .architecture import Architecture

TIME_SHIFT = 6.0
"""The bias of a local network's times toward noise. The cell positions are determined at t > 0.8."""
MIN_WEIGHTED_TIME = 0.25
"""Below this time, the loss weight of a local network's image error stops increasing."""


class Batch[T](TypedDict):
    """A training batch of arrays or tensors."""

    conditions: T
    """The reference's brightfield and stains, then the target's brightfield."""
    stains: T
    """The target's stains."""
    present: T
    """Shape (crops, stains): 1 where the crop's field has the stain, and otherwise 0."""


class PixelNorm(nn.LayerNorm):
    """Normalizes the channels of each pixel independently."""

    @override
    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight.to(input.dtype), self.bias.to(input.dtype)
        return functional.layer_norm(input.movedim(1, -1), self.normalized_shape, weight, bias).movedim(-1, 1)


class FlowNetwork(nn.Module):
    """Predicts the velocity ``noise - image`` from the conditions and the noisy stains.

    A local network is designed to train in minutes. It rearranges pixel blocks into channels, and predicts
    the image, so that its few channels need not carry the noise. It has no attention and no normalization
    over the image, so a network that was trained on small crops also works on a full field.
    """

    def __init__(self, architecture: Architecture, stain_count: int) -> None:
        super().__init__()
        self.architecture, self.stain_count = architecture, stain_count
        level_count, block_area = len(architecture.widths), architecture.unshuffle_factor**2
        self.decoder = UNet2DConditionModel(
            in_channels=2 * (1 + stain_count) * block_area,
            out_channels=(architecture.outputs or stain_count) * block_area,
            block_out_channels=architecture.widths,
            layers_per_block=architecture.layers,
            down_block_types=("DownBlock2D",) * level_count,
            up_block_types=("UpBlock2D",) * level_count,
            mid_block_type="UNetMidBlock2DCrossAttn" if architecture.attention else "UNetMidBlock2D",
            transformer_layers_per_block=architecture.attention or 1,
            attention_head_dim=architecture.heads,
            cross_attention_dim=1,
            resnet_time_scale_shift="scale_shift" if architecture.local else "default",
        )
        if architecture.local:
            for name, module in list(self.decoder.named_modules()):
                if isinstance(module, nn.GroupNorm):
                    self.decoder.set_submodule(name, PixelNorm(module.num_channels))

    @override
    def forward(self, conditions: Tensor, noisy: Tensor, times: Tensor) -> Tensor:
        token = noisy.new_zeros(len(noisy), 1, 1)
        if not self.architecture.local:
            output: Tensor = self.decoder(torch.cat([conditions, noisy], 1), times, token).sample
            return output[:, -self.stain_count :].float()
        t, factor = times.view(-1, 1, 1, 1), self.architecture.unshuffle_factor
        # Scale by the signal fraction, so that pure noise becomes a zero input.
        scaled_stains = noisy * (1 - t) / ((1 - t) ** 2 + t**2 / 4)
        # A missing reference becomes 0. The low-contrast brightfield gets a spread of about 1 around 0.
        reference, brightfield = (conditions[:, :-1] + 1) / 4, (conditions[:, -1:] - 0.5) * 3
        blocks = functional.pixel_unshuffle(torch.cat([reference, brightfield, scaled_stains], 1), factor)
        image = self.decoder(blocks.contiguous(memory_format=torch.channels_last), 20 * times, token).sample
        return (noisy - functional.pixel_shuffle(image.float(), factor)) / t

    def shift_times(self, uniform: Tensor) -> Tensor:
        """Map uniform values from 0 to 1 to flow times."""
        return TIME_SHIFT * uniform / (1 + (TIME_SHIFT - 1) * uniform) if self.architecture.local else uniform

    def compute_losses(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        """Return the mean squared error of the velocity, over the stains that are present in each crop."""
        stains, is_local = batch["stains"], self.architecture.local
        # Sampling starts at t = 1, where the brightfield is the only information, so that time is frequent.
        pure_noise_fraction = 0.4 if is_local else 0.02
        uniform = torch.rand(len(stains), device=stains.device) / (1 - pure_noise_fraction)
        times = self.shift_times(uniform.clamp(1e-3, 1))
        t, noise = times.view(-1, 1, 1, 1), torch.randn_like(stains)
        error = self(batch["conditions"], torch.lerp(stains, noise, t), times) - (noise - stains)
        if is_local:
            error = error * (t / MIN_WEIGHTED_TIME).clamp(max=1)
        return {"flow": (error.square().mean((2, 3)) * batch["present"]).sum() / batch["present"].sum()}
