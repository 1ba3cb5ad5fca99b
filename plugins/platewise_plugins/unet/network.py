"""The U-Net and its loss."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Self, cast, override

import torch
from torch import Tensor, nn
from torch.nn import functional

TOTAL_STRIDE = 16
"""The downsampling factor of the deepest level. The input's sides must be multiples of it."""


class ConvolutionBlock(nn.Sequential):
    """A convolution, batch normalization and ReLU. An even `kernel_size` halves the resolution."""

    def __init__(self, input_count: int, output_count: int, kernel_size: int = 3) -> None:
        stride, padding = 2 - kernel_size % 2, (kernel_size - 1) // 2
        convolution = nn.Conv2d(input_count, output_count, kernel_size, stride, padding, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(output_count), nn.ReLU(inplace=True))


class Network(nn.Module):
    """A U-Net whose output has half the resolution of its input.

    Output channels 0 to 3 are the foreground logits of the four input pixels. Channels 4 and 5 are the row
    and column offsets to the object's center, divided by its radius. The attribute names are stored as the
    keys of the weights.
    """

    def __init__(self, channel_count: int, widths: Sequence[int]) -> None:
        super().__init__()
        stem = ConvolutionBlock(channel_count, widths[0], 6), ConvolutionBlock(widths[0], widths[0])
        self.down = nn.ModuleList([nn.Sequential(*stem)])
        self.narrow, self.up = nn.ModuleList(), nn.ModuleList()
        for depth, (fine, coarse) in enumerate(pairwise(widths)):
            blocks = [ConvolutionBlock(coarse, coarse) for _ in range(2 if depth else 1)]
            self.down.append(nn.Sequential(ConvolutionBlock(fine, coarse, 2), *blocks))
            self.narrow.insert(0, nn.Conv2d(coarse, fine, 1, bias=False))
            self.up.insert(0, ConvolutionBlock(fine, fine))
        self.head = nn.Conv2d(widths[0], 6, 1)

    @override
    def forward(self, images: Tensor) -> Tensor:
        levels = [torch.asinh(2 * images)]  # a mitotic cell can be ten times as bright as the others
        for level in self.down:
            levels.append(level(levels[-1]))
        features = levels.pop()
        for narrow, up in zip(self.narrow, self.up, strict=True):
            features = up(levels.pop() + functional.interpolate(narrow(features), scale_factor=2.0))
        output: Tensor = self.head(features)
        return output.float()

    def fuse_layers(self) -> Self:
        """Fold each batch normalization into its convolution, in place. This prevents further training."""
        for block in self.eval().modules():
            if isinstance(block, ConvolutionBlock):
                convolution, normalization = cast(nn.Conv2d, block[0]), cast(nn.BatchNorm2d, block[1])
                block[0] = nn.utils.fuse_conv_bn_eval(convolution, normalization)
                block[1] = nn.Identity()
        return self.to(memory_format=torch.channels_last)


def compute_losses(network: Network, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the foreground loss and the offset loss, under the keys that the training history stores."""
    output = network(batch["images"])
    logits = functional.pixel_shuffle(output[:, :4], 2)
    squared_errors = (output[:, 4:] - batch["offsets"]).square().sum(1, keepdim=True)
    return {
        "outlines": 4 * functional.binary_cross_entropy_with_logits(logits, batch["foreground"]),
        "ways": ((squared_errors + 0.01).sqrt() * batch["weights"]).mean(),
    }
