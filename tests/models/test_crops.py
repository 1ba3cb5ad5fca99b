import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import platewise
from platewise import Frame, Layout
from platewise.models import Cropper, CropSettings, ModelUse, fit_levels

LEVELS = np.array([[0.0, 1.0]])


def make_frame(image, cells, **other_labels):
    labels = {"Cells": cells, **other_labels}
    return Frame(Layout(("A",), compartments=tuple(labels)), {"A": image.astype(np.float32)}, labels=labels)


def crop_cells(frame, side=16, width=16, align=False, levels=LEVELS, **options):
    batches = Cropper(("A",), "Cells", align=align).cut(
        frame, side=side, width=width, levels=levels, **options
    )
    images, masks = map(np.concatenate, zip(*batches, strict=True))
    return images[:, 0], masks


def make_asymmetric_cell(zoom=1):
    y, x = (np.indices((64 * zoom, 64 * zoom)) + 0.5) / zoom - 32
    inside = ((y / 18) ** 2 + (x / 9) ** 2 < 1) | (np.hypot(y - 13, x - 7) < 7)
    return 0.5 + y / 60 + x / 80, inside.astype(np.int32)


def test_crop_is_square_root_of_masked_intensity():
    image, cells = np.random.default_rng(0).uniform(0, 1.2, (20, 20)), np.zeros((20, 20), int)
    cells[4:8, 6:12], cells[8:12, 6:12] = 7, 2**40
    images, masks = crop_cells(make_frame(image, cells), 10, 10, levels=np.array([[0.1, 0.9]]))
    expected = np.sqrt(((image[4:8, 6:12] - 0.1) / 0.8).clip(0, 1))
    np.testing.assert_allclose(images[0], np.pad(expected, [(3, 3), (2, 2)]), atol=1e-3)
    np.testing.assert_allclose(masks[0], np.pad(np.ones((4, 6)), [(3, 3), (2, 2)]), atol=1e-6)


@given(st.integers(0, 1000), st.floats(8, 23.9))
def test_sampling_agrees_with_scipy(seed, width):
    cells = (ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(30, 30)), 2) > 0).astype(int)
    cells[0, 0] = 1
    coordinates = (
        np.array(ndimage.center_of_mass(cells))[:, None, None] + (np.indices((16, 16)) - 7.5) * width / 16
    )
    expected = ndimage.map_coordinates(cells.astype(float), coordinates, order=1, mode="grid-constant")
    np.testing.assert_allclose(
        crop_cells(make_frame(np.ones((30, 30)), cells), width=width)[1][0], expected, atol=1e-4
    )


def test_aligned_crop_is_invariant_to_rotation_and_reflection():
    image, cells = make_asymmetric_cell()
    (upright,), _ = crop_cells(make_frame(image, cells), 40, 48, align=True)
    for transform in (np.rot90, np.flipud, np.transpose):
        (transformed,), _ = crop_cells(
            make_frame(np.ascontiguousarray(transform(image)), transform(cells)), 40, 48, align=True
        )
        np.testing.assert_allclose(transformed, upright, atol=1e-3)
    rotated = [ndimage.rotate(plane, 37, reshape=False, order=0) for plane in (image, cells)]
    assert np.abs(crop_cells(make_frame(*rotated), 40, 48, align=True)[0][0] - upright).mean() < 0.02


@pytest.mark.parametrize("zoom", [2, 3, 5])
def test_crop_is_invariant_to_pixel_size(zoom):
    coarse, fine = (
        crop_cells(make_frame(*make_asymmetric_cell(z)), 32, 44 * z, align=True)[0] for z in (1, zoom)
    )
    assert np.abs(coarse - fine).mean() < 0.015


def test_crop_is_centered_on_the_nucleus_if_present():
    cells, nuclei = np.zeros((2, 12, 40), int)
    cells[2:8, 2:12], cells[2:8, 22:32], nuclei[4:6, 2:4] = 1, 2, 1
    _, masks = crop_cells(make_frame(np.ones(cells.shape), cells, Nuclei=nuclei), 20, 20)
    assert [np.flatnonzero(mask.max(axis=0) > 0.5)[0] for mask in masks] == [9, 5]


@given(st.integers(0, 1000), st.floats(2, 200), st.booleans())
def test_fragmented_objects_give_bounded_values_for_any_batch_size(seed, width, align):
    rng = np.random.default_rng(seed)
    cells, nuclei = rng.integers(0, 9, (2, 17, 23)) * (rng.random((2, 17, 23)) < 0.1)
    cells[0, 0] = 1
    frame = make_frame(rng.normal(0.5, 1, cells.shape), cells, Nuclei=nuclei)
    images, masks = crop_cells(frame, 8, width, align)
    assert (images >= 0).all() and (images <= masks + 1e-6).all() and masks.max() <= 1
    np.testing.assert_array_equal(images, crop_cells(frame, 8, width, align, batch=3)[0])


def test_width_is_in_micrometers_or_fits_the_cells():
    frame = make_frame(*make_asymmetric_cell())
    surveys = [Cropper(("A",), "Cells").survey(frame)]
    _, masks = crop_cells(frame, 64, CropSettings().width(surveys, frame.layout), align=True)
    assert masks.sum() * (CropSettings().width(surveys, frame.layout) / 64) ** 2 == pytest.approx(
        frame.labels["Cells"].sum(), rel=0.01
    )
    assert CropSettings(crop=30).width([], Layout(("A",), pixel_size=0.5)) == 60
    with pytest.raises(platewise.SettingError, match="from 2 to 4096 pixels"):
        CropSettings(crop=1e6).width([], frame.layout)
    assert (
        fit_levels([Cropper(("A",), "Cells").survey(make_frame(np.ones((4, 4)), np.zeros((4, 4), int)))])
        is None
    )


@pytest.mark.parametrize(
    ("trained", "pixel_size", "zoom", "expected"),
    [
        (0.5, 1.0, None, 2),
        (0.598, 0.6, None, 1),
        (None, None, None, 1),
        (None, 0.6, 1.5, 1.5),
        (None, 0.6, None, "trained on images of unknown pixel size"),
        (0.6, None, None, "has no pixel size"),
        (0.6, 600, None, "factor above 32"),
    ],
)
def test_match_scale_returns_zoom_or_rejects_pixel_sizes(trained, pixel_size, zoom, expected):
    settings, layout = ModelUse(zoom=zoom), Layout(("A",), pixel_size=pixel_size)
    if isinstance(expected, str):
        with pytest.raises(platewise.SettingError, match=expected):
            settings.match_scale(trained, layout)
    else:
        assert settings.match_scale(trained, layout) == expected


def test_match_channels_uses_names_and_channel_map():
    layout = Layout(("GFP", "Hoechst"))
    assert ModelUse.parse({"channel_map": "DNA:Hoechst"}).match_channels(("DNA", "GFP"), layout) == (
        "Hoechst",
        "GFP",
    )
    with pytest.raises(platewise.SettingError, match="channel_map=DNA:NAME"):
        ModelUse().match_channels(("DNA",), layout)
    with pytest.raises(platewise.SettingError, match="Unknown channel of the model 'DAPI'"):
        ModelUse(channel_map={"DAPI": "Hoechst"}).match_channels(("DNA",), layout)
