import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from skimage.segmentation import expand_labels

from platewise_plugins._shared.segmentation.cells import grow_cells
from platewise_plugins._shared.segmentation.kernels import compute_distances, fill_holes, label_basins

masks = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=14), fill=st.nothing())


@given(masks)
def test_fill_holes_matches_scipy(mask):
    labels = mask.astype(np.int32)
    fill_holes(labels)
    np.testing.assert_array_equal(labels, ndimage.binary_fill_holes(mask))


def test_fill_holes_ignores_gap_between_two_objects():
    labels = np.array([[1, 1, 1, 2, 2], [1, 0, 1, 0, 2], [1, 1, 1, 2, 2]], np.int32)
    fill_holes(labels)
    assert labels[1].tolist() == [1, 1, 1, 0, 2]


@given(masks)
def test_distances_match_scipy(mask):
    mask[0, 0] = False
    pixels = np.flatnonzero(mask)
    result = np.empty(len(pixels), np.float32)
    compute_distances(mask, pixels, 100, result)
    np.testing.assert_allclose(result, ndimage.distance_transform_edt(mask)[mask], rtol=1e-6)


def test_steepest_ascent_gives_one_basin_per_maximum_or_plateau():
    elevation = np.array([[1, 3, 2, 1, 4, 4, 4, 1]], np.float32)
    basins = np.empty(8, np.intp)
    assert label_basins(elevation, np.arange(8, dtype=np.int32)[None], np.arange(8), basins) == 2
    assert basins.tolist() == [0, 0, 0, 1, 1, 1, 1, 1]


def test_bands_match_scikit_image_expand_labels():
    nuclei = np.zeros((40, 60), np.int32)
    nuclei[:6, :9], nuclei[20:28, 15:22], nuclei[20:28, 26:33] = 1, 2, 3
    np.testing.assert_array_equal(grow_cells(nuclei, [], 20), expand_labels(nuclei, 5))


def test_cells_meet_at_intensity_minimum():
    nuclei, stain = np.zeros((60, 120), np.int32), np.zeros((60, 120), np.float32)
    nuclei[22:38, 20:36], nuclei[22:38, 84:100] = 1, 2
    stain[10:50, 10:110] = 0.3 + 0.7 * np.minimum(abs(np.arange(10, 110) - 48) / 8, 1)
    cells = grow_cells(nuclei, [stain], 18)
    assert (cells[30, 10:47] == 1).all()
    assert (cells[30, 51:110] == 2).all()
    assert not cells[:8].any()
