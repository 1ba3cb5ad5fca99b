import numpy as np
import pytest

from platewise.frames.intensity_scale import Scale


@pytest.mark.parametrize(
    ("dtype", "brightest", "divisor"),
    [
        ("uint8", 40, 255),
        ("uint16", 180, 4095),
        ("uint16", 255, 255),
        ("uint16", 4095, 4095),
        ("uint16", 4096, 65535),
        ("uint16", 16383, 16383),
        (">u2", 30000, 65535),
        ("uint16", 0, 65535),
        ("float32", 1.3, 1),
        ("float32", 3000.5, 4095),
        ("float64", 50000, 65535),
        ("uint32", 70000, 2**17 - 1),
    ],
)
def test_detects_camera_range(dtype, brightest, divisor):
    scale = Scale.from_max_pixel(np.dtype(dtype), brightest)
    assert scale.divisor == divisor
    assert brightest <= scale.limit


def test_scaled_image_is_contiguous_native_float32():
    counts = np.array([[0, 4095], [819, 1]], ">u2").T
    scaled = Scale.from_bit_depth(12, "a test").apply(counts)
    assert scaled.flags.c_contiguous
    assert scaled.dtype == np.float32
    np.testing.assert_allclose(scaled, [[0, 0.2], [1, 1 / 4095]], rtol=1e-6)
