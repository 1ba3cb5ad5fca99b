import numpy as np
import pytest
from scipy import ndimage

from platewise_plugins._shared.compartments import derive_cytoplasm


@pytest.mark.parametrize("well", ["D08", "M02"])
def test_cytoplasm_matches_cellprofiler(cpjump1_field, well):
    _, labels = cpjump1_field(well)
    cells, nuclei = labels["Cells"], labels["Nuclei"]
    expected = labels["Cytoplasm"] * np.isin(cells, cells[nuclei == 0])
    np.testing.assert_array_equal(derive_cytoplasm(cells, nuclei), expected)


@pytest.mark.parametrize("seed", range(3))
def test_subtracts_the_nuclei_except_for_their_outline(seed):
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.normal(size=(8, 50, 60)), (0, 4, 4))
    cells = noise.argmax(axis=0)
    nuclei = cells * ((noise.max(axis=0) > 0.1) | (cells == 1))
    minima = ndimage.minimum_filter(nuclei, 3, mode="constant")
    interior = (minima > 0) & (minima == ndimage.maximum_filter(nuclei, 3))
    assert interior.any()
    expected = cells * ~interior * np.isin(cells, cells[nuclei == 0])
    np.testing.assert_array_equal(derive_cytoplasm(cells, nuclei), expected)


@pytest.mark.parametrize("order", "CF")
def test_cell_equal_to_its_nucleus_has_no_cytoplasm(order):
    cells, nuclei = (np.zeros((7, 14), np.uint32, order) for _ in range(2))
    cells[1:6, 1:6], nuclei[2:5, 2:5] = 70000, 70000
    cells[1:6, 6:11] = nuclei[1:6, 6:11] = 3
    result = derive_cytoplasm(cells, nuclei)
    assert result.dtype == np.uint32
    assert np.unique(result).tolist() == [0, 70000]
    assert np.count_nonzero(result) == 24
