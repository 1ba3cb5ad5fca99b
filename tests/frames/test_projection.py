import numpy as np
import pytest
from scipy import ndimage

from platewise.frames.projection import Projector
from platewise.testing import simulate_field


def project_planes(projection, planes):
    projector = Projector(projection)
    for plane in planes:
        projector.add_plane(plane)
    return projector.get_image(planes[0].shape, planes[0].dtype)


def test_max_and_mean_match_numpy():
    planes = np.random.default_rng(0).integers(0, 65536, (5, 8, 9), np.uint16)
    np.testing.assert_array_equal(project_planes("max", planes), planes.max(axis=0))
    np.testing.assert_allclose(project_planes("mean", planes), planes.mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize("sharpest", range(4))
def test_focus_selects_sharpest_plane_despite_noise(sharpest):
    rng, image = np.random.default_rng(sharpest), simulate_field(size=256).images["DNA"].astype(float)
    planes = [
        ndimage.gaussian_filter(image, 1.5 * abs(z - sharpest))
        + rng.normal(0, 800 * (z != sharpest), image.shape)
        for z in range(4)
    ]
    np.testing.assert_array_equal(project_planes("focus", planes), planes[sharpest])
