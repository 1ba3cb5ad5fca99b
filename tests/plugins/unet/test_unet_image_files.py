import numpy as np
import pytest
import tifffile
from PIL import Image

from platewise import InputError
from platewise_plugins.unet.image_files import find_images, read_image, read_mask

pytest.importorskip("torch")
from platewise_plugins.unet.examples import label_components

LABELS = np.zeros((8, 12), np.uint8)
LABELS[1:3, 1:3], LABELS[1:3, 5:9], LABELS[5:7, 2:5] = 1, 2, 3
COLORS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [255, 0, 0]], np.uint8)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/a.tif", "labels/a.tif"),
        ("Images/A b.TIF", "Masks/a b_mask.png"),
        ("a.ome.tif", "a_masks.tif"),
        ("a_img.png", "a_masks.png"),
        ("a.tif", "a_cp_masks.png"),
        ("a.tif", "masks/a.png"),
    ],
)
def test_pairs_image_with_mask_in_each_directory_layout(tmp_path, image, mask):
    for name in (image, mask, "._a.tif", "a_flows.tif", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == {tmp_path / image: tmp_path / mask}


def build_palette_image(pixels):
    image = Image.fromarray(pixels)
    image.putpalette(COLORS.tobytes())
    return image


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("binary.png", Image.fromarray(LABELS > 0)),
        ("white.png", Image.fromarray((LABELS > 0) * np.uint8(255))),
        ("wide.png", Image.fromarray(LABELS * np.uint16(1000))),
        ("color.png", Image.fromarray(COLORS[LABELS])),
        ("opaque.png", Image.fromarray(COLORS[LABELS]).convert("RGBA")),
        ("layer.png", Image.fromarray(np.dstack([0 * COLORS[LABELS], (LABELS > 0) * np.uint8(255)]))),
        ("cut-out.png", Image.fromarray(np.dstack([~COLORS[LABELS], (LABELS > 0) * np.uint8(255)]))),
        ("palette.png", build_palette_image(LABELS)),
        ("float.tif", LABELS.astype(">f4")[np.newaxis]),
        ("huge.tif", LABELS * np.uint32(10**9)),
    ],
)
def test_all_mask_encodings_give_the_same_objects(tmp_path, name, content):
    path = tmp_path / name
    tifffile.imwrite(path, content) if name.endswith("tif") else content.save(path)
    labels = label_components(read_mask(path, LABELS.shape))
    assert labels.max() == 3 and len(set(zip(labels.flat, LABELS.flat, strict=True))) == 4
    assert np.array_equal(labels > 0, LABELS > 0)


def test_reads_all_image_modes_and_channel_axes(tmp_path):
    for mode in ("L", "LA", "RGB", "RGBA", "P"):
        Image.fromarray(LABELS).convert(mode).save(tmp_path / "a.png")
        assert np.array_equal(read_image(tmp_path / "a.png", 1), [LABELS]), mode
    for axis in (0, 2):
        tifffile.imwrite(tmp_path / "a.tif", np.stack([LABELS, 2 * LABELS], axis))
        assert np.array_equal(read_image(tmp_path / "a.tif", 2), [LABELS, 2 * LABELS])
        with pytest.raises(InputError, match=r"a\.tif has 2 planes"):
            read_image(tmp_path / "a.tif", 1)


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (LABELS.T, "has the shape"),
        (LABELS / 3, "fractions"),
        (LABELS.astype(int) - 1, "negative"),
        ((LABELS > 0) + np.uint8(1), "no background"),
        (LABELS + 1, "no background"),
        (np.full(LABELS.shape, np.nan), "NaN"),
        (None, "Cannot read"),
    ],
)
def test_rejects_invalid_mask_and_names_the_file(tmp_path, pixels, message):
    path = tmp_path / "bad.tif"
    path.write_bytes(b"II*\0") if pixels is None else tifffile.imwrite(path, pixels)
    with pytest.raises(InputError, match=message) as error:
        read_mask(path, LABELS.shape)
    assert "bad.tif" in str(error.value)


def test_rejects_nested_data_sets_and_duplicate_masks(tmp_path):
    (tmp_path / "train/labels").mkdir(parents=True)
    with pytest.raises(InputError, match=r"such as .*train"):
        find_images(tmp_path)
    for name in ("a.tif", "a_masks.tif", "a_masks.png"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="have the same image name"):
        find_images(tmp_path)
