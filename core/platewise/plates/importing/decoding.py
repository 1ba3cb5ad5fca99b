"""Decoding the pages of an image file in any supported format."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..limits import validate_site_size
from .bitmaps import is_bitmap, read_bitmap
from .tiff import open_tiff, read_complete_page, read_complete_pages


def read_pages(path: str, page_indices: Iterable[int | None]) -> Iterator[np.ndarray]:
    """Yield each page as (y, x) or (y, x, sample). The index None requires a file with one image."""
    if is_bitmap(path):
        pixels, _ = read_bitmap(path)
        for index in page_indices:
            if index:
                raise ValueError(f"it contains one image, so it has no frame {index}")
            yield pixels
        return
    with open_tiff(path) as tiff:
        previous_index: int | None = -1
        for index in page_indices:
            if index != previous_index:
                page, *others = (
                    read_complete_pages(tiff) if index is None else [read_complete_page(tiff, index)]
                )
                shape = page.imagelength, page.imagewidth
                validate_site_size(path, shape, page.samplesperpixel * page.imagedepth)
                if others and others[0].shape == page.shape:
                    raise ValueError("it contains several images, but the other files contain one")
                if page.imagedepth > 1:
                    raise ValueError(f"it is a volume of shape {page.shape}, not a page for each image")
                pixels, previous_index = page.asarray(maxworkers=1), index
                pixels = np.moveaxis(pixels, 0, -1) if page.axes[0] == "S" else pixels
            yield pixels
