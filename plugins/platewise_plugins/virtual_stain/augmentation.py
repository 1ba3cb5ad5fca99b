"""Training batches: randomly augmented crops of fields that are cached on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from .intensities import MISSING_VALUE
from .network import Batch

WARP_PROBABILITY = 0.6
"""The fraction of crops that are zoomed and rotated by any angle. Others are only flipped and transposed."""
MAX_ZOOM = 1.25
MAX_CONTRAST_FACTOR = 1.25


@dataclass(frozen=True)
class CachedField:
    """One encoded frame."""

    path: Path
    """A NumPy file with the brightfield planes, followed by the model's stains."""
    has_stain: np.ndarray
    """Whether the frame has each stain."""


@dataclass(frozen=True)
class CropSampler:
    """Draws batches of crops from fields."""

    fields: Sequence[CachedField]
    crop_size: int
    drop_reference: float

    def draw_batch(self, rng: np.random.Generator, count: int) -> Batch[np.ndarray]:
        """Return `count` targets. The reference of each, unless dropped, is another crop of its field."""
        conditions, stains, present = [], [], []
        for index in rng.integers(len(self.fields), size=count):
            field = self.fields[index]
            pixels = np.load(field.path, mmap_mode="r")
            plane_count = len(pixels) - len(field.has_stain)
            channels = [int(rng.integers(plane_count)), *range(plane_count, len(pixels))]
            target = self._draw_crop(pixels, channels, rng)
            if rng.random() < self.drop_reference:
                reference = np.full_like(target, MISSING_VALUE)
            else:
                reference = self._draw_crop(pixels, channels, rng)
            conditions.append(np.concatenate([reference, target[:1]]))
            stains.append(target[1:])
            present.append(field.has_stain)
        return {
            "conditions": np.array(conditions),
            "stains": np.array(stains),
            "present": np.array(present, np.float32),
        }

    def _draw_crop(self, pixels: np.ndarray, channels: list[int], rng: np.random.Generator) -> np.ndarray:
        is_warped = rng.random() < WARP_PROBABILITY
        angle, zoom = (rng.uniform(0, np.pi / 2), MAX_ZOOM ** rng.uniform(-1, 1)) if is_warped else (0.0, 1.0)
        cos, sin = np.cos(angle) / zoom, np.sin(angle) / zoom
        side = int(np.ceil(self.crop_size * (cos + sin)))
        corners = rng.integers(np.maximum(np.array(pixels.shape[1:]) - side, 0) + 1, size=(2, 2))
        regions = [pixels[:, top : top + side, left : left + side] for top, left in corners]
        # Use the region with more stain, because empty background contributes little to training.
        region = max(regions, key=lambda region: region[channels[1] :, ::8, ::8].mean(dtype=np.float32))
        crop = region[channels].astype(np.float32)
        crop = np.pad(crop, [(0, 0), *((0, side - length) for length in crop.shape[1:])], mode="reflect")
        if is_warped:
            rotation = torch.tensor([[[cos, -sin, 0], [sin, cos, 0]]], dtype=torch.float32)
            output_shape = [1, 1, self.crop_size, self.crop_size]
            grid = functional.affine_grid(rotation * self.crop_size / side, output_shape, align_corners=False)
            warped = functional.grid_sample(torch.from_numpy(crop)[None], grid, "bicubic", "border", False)
            crop = warped[0].numpy()
        crop = np.rot90(crop[:, :: rng.choice([1, -1])], int(rng.integers(4)), (1, 2)).copy()
        mean = crop[0].mean()
        crop[0] = mean + (crop[0] - mean) * MAX_CONTRAST_FACTOR ** rng.uniform(-1, 1)
        return crop.clip(-1, 1)
