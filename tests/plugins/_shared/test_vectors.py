import numpy as np

import platewise
from platewise_plugins._shared import vectors


@platewise.kernel
def clip_and_scale(values, out):
    clipped = vectors.select_max(
        vectors.select_min(vectors.load_vector(values, 1, 4), 3), vectors.load_vector(values, 5, 4)
    )
    vectors.store_vector(
        out, 1, vectors.widen_vector(clipped, np.float64) * 2 + vectors.pack_vector((0.1, 0.2, 0.3, 0.4))
    )


def test_operations_are_lanewise_at_unaligned_offsets():
    out = np.zeros((2, 3))
    clip_and_scale(np.array([9, 1, 2, 7, -4, 0, 0, 0, 0], np.float32), out)
    assert out.tolist() == [[0, 2.1, 4.2], [6.3, 0.4, 0]]


@platewise.kernel
def compare_halves(values, out):
    halves = vectors.widen_vector(vectors.load_vector(values, 0, 4), np.uint16) * 3 >> 1
    vectors.store_vector(out, 0, vectors.select_max(halves, vectors.broadcast_scalar(np.uint16(2), 4)))
    return vectors.compare_greater(halves, 100)


def test_integer_comparison_is_unsigned_and_returns_a_bit_mask():
    out = vectors.allocate_aligned((4,), np.uint16)
    assert out.ctypes.data % 64 == 0
    assert compare_halves(np.array([255, 0, 3, 200], np.uint8), out) == 0b1001
    assert out.tolist() == [382, 2, 4, 300]
