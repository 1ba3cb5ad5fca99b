"""Running a network over an image of any size, in tiles and without seams."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


class _Span(NamedTuple):
    """The extent of one tile along one axis."""

    source: np.ndarray
    """Indices of the input pixels, including the margin."""
    target: slice
    """The range of output pixels."""
    weights: np.ndarray
    """The tile's weight for each output pixel. The weights of all tiles sum to 1."""


def in_tiles(
    function: Callable[[Tensor], Tensor],
    image: Tensor,
    *,
    size: int = 512,
    margin: int = 0,
    blend: int = 0,
    multiple: int = 1,
    stride: int = 1,
) -> Tensor:
    """Apply a function to an image tile by tile, and assemble the outputs.

    If `margin` covers the radius of the function's receptive field, the result equals that of one call on the
    entire mirror-padded image.

    Parameters
    ----------
    function
        Function from a tile to its output. It may include or omit the output for the margin.
    image
        Tensor of shape (..., rows, columns).
    size
        Approximate side length of a tile in pixels, without its margin.
    margin
        Pixels of context on each side of a tile, mirrored at the image edge. Their output is discarded.
    blend
        Width in pixels of the overlap in which adjacent tiles are cross-faded. Use it for a network whose
        output depends on the entire tile, as with GroupNorm or attention.
    multiple
        Tiles start and end at multiples of this number of pixels, as pooling layers require.
    stride
        Input pixels per output pixel of `function`, along each axis.

    Returns
    -------
    Tensor
        Output on the device of `image`. Its last two dimensions are the image's, divided by `stride` and
        rounded up.

    Raises
    ------
    ValueError
        If `margin` or `blend` is negative or not divisible by `multiple`, `multiple` is not divisible by
        `stride`, or `size` is less than `blend`.
    """
    import torch

    if min(margin, blend) < 0 or multiple % stride or margin % multiple or blend % multiple or size < blend:
        raise ValueError(
            f"{margin=} and {blend=} must be non-negative multiples of {multiple=}, which must be a multiple "
            f"of {stride=}, and {size=} must be at least blend."
        )
    spans = [list(_split_axis(length, size, margin, blend, multiple, stride)) for length in image.shape[-2:]]
    result = None
    for rows, columns in product(*spans):
        tile = image.index_select(-2, torch.as_tensor(rows.source, device=image.device))
        output = function(tile.index_select(-1, torch.as_tensor(columns.source, device=image.device)))
        weights = torch.as_tensor(np.outer(rows.weights, columns.weights), device=image.device)
        height, width = weights.shape
        top, left = (output.shape[-2] - height) // 2, (output.shape[-1] - width) // 2
        weighted = output[..., top : top + height, left : left + width].to(image.device) * weights
        if result is None:
            result = weighted.new_zeros((*weighted.shape[:-2], *(axis[-1].target.stop for axis in spans)))
        result[..., rows.target, columns.target] += weighted
    assert result is not None
    return result[..., : -(-image.shape[-2] // stride), : -(-image.shape[-1] // stride)]


def _split_axis(
    length: int, size: int, margin: int, blend: int, multiple: int, stride: int
) -> Iterator[_Span]:
    unit_count = -(-length // multiple)
    # Tiles have nearly equal sizes, and are long enough that at most two of them overlap.
    tile_count = max(1, min(-(-length // size), (unit_count * multiple - blend) // max(blend, multiple)))
    boundaries = np.arange(tile_count + 1) * (unit_count - blend // multiple) // tile_count * multiple
    indices = np.pad(np.arange(length), (margin, margin + unit_count * multiple - length), mode="reflect")
    ramp = np.sin(np.pi / 2 * np.arange(stride / 2, blend, stride) / max(blend, 1)) ** 2
    for index in range(tile_count):
        start, stop = int(boundaries[index]), int(boundaries[index + 1]) + blend
        weights = np.ones((stop - start) // stride, np.float32)
        if index > 0:
            weights[: len(ramp)] = ramp
        if index < tile_count - 1:
            weights[len(weights) - len(ramp) :] = 1 - ramp
        yield _Span(indices[start : stop + 2 * margin], slice(start // stride, stop // stride), weights)
