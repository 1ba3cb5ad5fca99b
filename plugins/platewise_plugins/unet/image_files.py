"""Discovery and reading of image files and their label masks."""

import re
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from platewise import InputError

MAX_PIXEL_COUNT = 2**28
_TIFF_SUFFIXES = (".tif", ".tiff")
_JPEG_SUFFIXES = (".jpg", ".jpeg")
_IMAGE_SUFFIXES = (*_TIFF_SUFFIXES, ".png", ".bmp", *_JPEG_SUFFIXES)
_IMAGE_DIRECTORY_NAMES = ("images", "image", "imgs", "img", "raw")
_MASK_DIRECTORY_NAMES = ("labels", "label", "masks", "mask")
_MASK_STEM_PATTERN = re.compile(r"[_-](cp_)?(masks?|labels?)$", re.IGNORECASE)
_IMAGE_STEM_PATTERN = re.compile(r"[_-](img|image)$", re.IGNORECASE)

type MaskPaths = dict[Path, Path | None]
"""The path of each image file's mask, or None if it has no mask."""


def find_images(directory: Path) -> MaskPaths:
    """Return the image files of `directory` in name order, each with its mask."""
    children = {path.name.lower(): path for path in directory.iterdir() if path.is_dir()}
    files = _list_image_files(next((children[n] for n in _IMAGE_DIRECTORY_NAMES if n in children), directory))
    # Cellpose writes NAME_flows.tif next to the images that it trained on.
    images = [p for p in files if not _MASK_STEM_PATTERN.search(p.stem) and not p.stem.endswith("_flows")]
    mask_files = next((_list_image_files(children[n]) for n in _MASK_DIRECTORY_NAMES if n in children), None)
    if not files and (
        nested := [p for n in _MASK_DIRECTORY_NAMES for p in sorted(directory.glob(f"*/{n}/"))]
    ):
        raise InputError(
            f"{directory} contains no images, only nested data sets. Specify its subdirectories, such as "
            f"{nested[0].parent}."
        )
    masks = _index_by_image_name(mask_files or [p for p in files if _MASK_STEM_PATTERN.search(p.stem)])
    return {path: masks.get(name) for name, path in _index_by_image_name(images).items()}


def read_image(path: Path, channel_count: int) -> np.ndarray:
    """Return an image as float32 (channels, rows, columns).

    The file may store the channels on the first or the last axis, and a grayscale image as RGB.
    """
    pixels = _read_pixels(path, apply_palette=True)
    if pixels.ndim == 2:
        pixels = pixels[np.newaxis]
    elif pixels.shape[2] < pixels.shape[0]:
        pixels = pixels.transpose(2, 0, 1)
    if len(pixels) in (2, 4) and len(pixels) > channel_count and np.all(pixels[-1] == 255):
        pixels = pixels[:-1]  # an opaque alpha channel
    if channel_count == 1 and len(pixels) == 3 and np.all(pixels == pixels[0]):
        pixels = pixels[:1]
    if len(pixels) != channel_count:
        raise InputError(
            f"{path} has {len(pixels)} planes, but the model expects {channel_count}. For training, name "
            "each plane with --set channels=A,B. If the file is a z-stack, project it first."
        )
    return np.ascontiguousarray(pixels, np.float32)


def read_mask(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask as int64, with 0 for the background and a distinct integer for each value or color."""
    if path.suffix.lower() in _JPEG_SUFFIXES:
        raise InputError(f"The mask {path} is a JPEG, whose compression alters ids. Save it as PNG or TIFF.")
    pixels = _read_pixels(path, apply_palette=False)
    if pixels.ndim == 3 and pixels.shape[2] <= 4 and pixels.dtype == np.uint8:
        pixels = _convert_colors_to_ids(pixels)
    if pixels.shape != shape:
        raise InputError(
            f"The mask {path} has the shape {pixels.shape}, but its image has the shape {shape}. "
            "Save the mask with the shape of the image."
        )
    if pixels.min() < 0 or (pixels.dtype.kind == "f" and np.any(pixels % 1)):
        raise InputError(f"The mask {path} contains fractions or negative values. Number its objects from 1.")
    if pixels.all() and 2 * np.unique(pixels, return_counts=True)[1].max() >= pixels.size:
        raise InputError(f"The mask {path} has no background. Set the background to 0 or black.")
    return pixels.astype(np.int64)


def _convert_colors_to_ids(pixels: np.ndarray) -> np.ndarray:
    """Return an id for each color. Black is 0, unless it is the only color of a transparent layer."""
    colors = pixels[..., : 3 if pixels.shape[2] > 2 else 1]
    ids: np.ndarray = colors @ 256 ** np.arange(colors.shape[2])
    is_opaque = pixels[..., -1] > 127
    if pixels.shape[2] % 2 or is_opaque.all() or not is_opaque.any():
        return ids
    return ids * is_opaque if ids[is_opaque].any() else is_opaque


def _list_image_files(directory: Path) -> list[Path]:
    visible = (path for path in directory.iterdir() if not path.name.startswith("."))
    return sorted(path for path in visible if path.suffix.lower() in _IMAGE_SUFFIXES)


def _index_by_image_name(paths: list[Path]) -> dict[str, Path]:
    paths_by_name: dict[str, Path] = {}
    for path in paths:
        stem = _MASK_STEM_PATTERN.sub("", path.stem.removesuffix(".ome"))
        name = _IMAGE_STEM_PATTERN.sub("", stem).casefold()
        if paths_by_name.setdefault(name, path) != path:
            raise InputError(
                f"{paths_by_name[name]} and {path} have the same image name, {name!r}. Remove or rename one."
            )
    return paths_by_name


def _read_pixels(path: Path, *, apply_palette: bool) -> np.ndarray:
    """Return a finite array with two or three axes."""
    try:
        if path.suffix.lower() in _TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                if tiff.series[0].size > MAX_PIXEL_COUNT:
                    raise ValueError(f"it has more than {MAX_PIXEL_COUNT:,} pixels")
                pixels = tiff.asarray()
        else:
            with Image.open(path) as image:
                pixels = np.asarray(image.convert("RGB") if apply_palette and image.mode == "P" else image)
    except Exception as error:  # each codec raises different error types
        raise InputError(f"Cannot read {path}: {error}. Save it again, or remove it.") from None
    pixels = pixels.squeeze()
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "biuf":
        raise InputError(
            f"{path} has the type {pixels.dtype} and the shape {pixels.shape}, which is not a real-valued "
            "2-D image. Save one image per file."
        )
    if not np.isfinite(pixels).all():
        raise InputError(f"{path} contains NaN or infinity. Replace these pixels with finite values.")
    return pixels
