"""A small replacement for the 1.2 GB image encoder of Cellpose-SAM. The rest of Cellpose is unchanged."""

from types import SimpleNamespace
from typing import override

import torch
from cellpose.vit import CPSAM
from segment_anything import sam_model_registry
from segment_anything.modeling import ImageEncoderViT
from torch import nn

from platewise_plugins.cellpose import Cellpose

PATCH_SIZE = 8
PATCH_AREA = PATCH_SIZE**2


def build_small_sam(checkpoint):
    """Return an encoder without transformer blocks, whose neck has a convolution at full resolution."""
    encoder = ImageEncoderViT(depth=0, embed_dim=PATCH_AREA)
    encoder.neck = nn.Sequential(
        nn.PixelShuffle(PATCH_SIZE),
        nn.Conv2d(1, 3, 3, padding=1),
        nn.PixelUnshuffle(PATCH_SIZE),
        nn.Conv2d(3 * PATCH_AREA, 3 * PATCH_AREA, 1),  # CPSAM reads the feature count from neck[-2]
        nn.Identity(),
    )
    return SimpleNamespace(image_encoder=encoder)


def write_gradient_model(path):
    """Write a model whose flows are the first channel's gradient, with foreground above 0.4 of its range."""
    network = CPSAM().requires_grad_(False)
    neck = network.encoder.neck
    for layer in (network.encoder.patch_embed.proj, neck[1], neck[3], network.out):
        layer.weight.zero_()
        layer.bias.zero_()
    patch_basis = torch.eye(PATCH_AREA).reshape(PATCH_AREA, PATCH_SIZE, PATCH_SIZE)
    network.encoder.patch_embed.proj.weight[:, 0] = patch_basis
    neck[1].weight[0, 0, :, 1] = neck[1].weight[1, 0, 1, :] = torch.tensor([-25.0, 0, 25])
    neck[1].weight[2, 0, 1, 1], neck[1].bias[2] = 10, -4
    neck[3].weight[..., 0, 0] = network.out.weight[..., 0, 0] = torch.eye(3 * PATCH_AREA)
    network.save_model(path)


class SmallCellpose(Cellpose):
    """The segmenter with the small encoder, for worker processes, which monkeypatching does not reach."""

    @override
    def verify(self, layout):
        sam_model_registry["vit_l"] = build_small_sam
        super().verify(layout)
