import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from platewise import InputError, Objects

label_images = arrays(
    np.int64, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.sampled_from([0, 1, 3, 2**40])
)


def test_indexes_small_label_image():
    objects = Objects(np.array([[7, 7, 0, 7], [2, 2, 2, 0]]))
    assert objects.ids.tolist() == [2, 7]
    assert objects.runs.tolist() == [[1, 0, 3], [0, 0, 2], [0, 3, 4]]
    assert objects.run_offsets.tolist() == [0, 1, 3]
    assert objects.run_pixels.tolist() == [0, 3, 5, 6]
    assert objects.offsets.tolist() == [0, 3, 6]
    assert objects.boxes.tolist() == [[1, 0, 2, 3], [0, 0, 1, 4]]


@given(label_images)
def test_attributes_match_per_object_masks(labels):
    objects = Objects(labels)
    image = np.arange(labels.size).reshape(labels.shape)
    assert objects.ids.tolist() == sorted(set(labels.flat) - {0})
    for i, object_id in enumerate(objects.ids):
        mask, span = labels == object_id, slice(*objects.offsets[i : i + 2])
        box, cropped = objects.crop(i)
        assert box == ndimage.find_objects(mask.astype(int))[0]
        assert np.array_equal(cropped, mask[box])
        assert np.array_equal(objects.dense == i + 1, mask)
        assert objects.area[i] == mask.sum()
        assert objects.centroids[i] == pytest.approx(ndimage.center_of_mass(mask))
        assert objects.touches_border[i] == (mask[1:-1, 1:-1].sum() < mask.sum())
        assert np.array_equal(objects.on_edge[span], ~ndimage.binary_erosion(mask, border_value=1)[mask])
        for values in (image, image.astype(np.float32), np.asfortranarray(image, np.float32)):
            assert np.array_equal(objects.gather(values)[span], image[mask])


def test_empty_label_image_produces_empty_arrays():
    objects = Objects(np.zeros((3, 4), np.uint8))
    assert (objects.boxes.shape, objects.centroids.shape) == ((0, 4), (0, 2))
    assert objects.on_edge.size == objects.gather(np.ones((3, 4), np.float32)).size == 0


@pytest.mark.parametrize("shape", [(), (4,), (2, 3, 4), (1, 3, 4), (3, 4, 1)])
def test_rejects_labels_that_are_not_2d(shape):
    with pytest.raises(InputError, match=re.escape(f"labels must be a 2-D array, but its shape is {shape}")):
        Objects(np.ones(shape, int))


def test_gather_rejects_shape_mismatch():
    with pytest.raises(ValueError, match="shape"):
        Objects(np.ones((3, 4), int)).gather(np.ones((2, 4), np.float32))
