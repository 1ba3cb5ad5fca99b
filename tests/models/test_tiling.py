import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from platewise.models import in_tiles

SHAPES = st.tuples(st.integers(1, 70), st.integers(1, 70))


def make_noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@given(SHAPES, st.integers(8, 40), st.sampled_from([0, 4, 8]), st.sampled_from([1, 2, 4]), st.booleans())
def test_tiled_result_equals_result_on_padded_image(shape, size, blend, stride, padded):
    image, filters = make_noise(2, *shape), make_noise(3, 2, 9, 9)

    def run_network(tile, padding=4 * padded):
        assert tile.shape[-2] % 4 == tile.shape[-1] % 4 == 0
        return functional.avg_pool2d(functional.conv2d(tile, filters, padding=padding), stride)

    actual = in_tiles(run_network, image, size=size, margin=4, blend=blend, multiple=4, stride=stride)
    mirrored = np.pad(image, [(0, 0), *((4, 4 + -length % 4) for length in shape)], mode="reflect")
    rows, columns = (-(-length // stride) for length in shape)
    expected = run_network(torch.from_numpy(mirrored), 0)[:, :rows, :columns]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_blending_removes_seams_of_tile_wide_normalization():
    ramp = torch.arange(256.0).expand(8, 256)

    def measure_max_gradient(blend):
        return in_tiles(lambda tile: tile - tile.mean(), ramp, size=64, blend=blend).diff().abs().max()

    assert measure_max_gradient(0) > 60
    assert measure_max_gradient(32) < 2


def test_tiles_have_equal_shapes_near_the_requested_size():
    shapes = []
    in_tiles(lambda tile: shapes.append(tile.shape) or tile, torch.zeros(1080, 300), size=256, margin=8)
    assert shapes == [(216 + 16, 150 + 16)] * 10


def test_rejects_margin_not_divisible_by_multiple():
    with pytest.raises(ValueError, match="multiples"):
        in_tiles(torch.clone, torch.zeros(8, 8), margin=3, multiple=2)
