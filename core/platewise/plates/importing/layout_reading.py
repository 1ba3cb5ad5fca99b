"""Reading the layout of an image file in any supported format."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError

from ...errors import InputError
from .bitmaps import is_bitmap, read_bitmap
from .flex import FLEX_TAG, read_flex_layout
from .layout import MICROMETERS_PER_UNIT, FileImage, FileLayout
from .ome import read_ome_layout
from .tiff import open_tiff, read_complete_pages

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

_AXIS_NAMES = {"C": "channel", "Z": "z", "T": "time"}


def read_layout(path: str) -> FileLayout | None:
    """Return the layout of a file, or None if it cannot be read. Raise `InputError` if it is ambiguous."""
    try:
        if is_bitmap(path):
            pixels, pixel_size = read_bitmap(path)
            if pixels.ndim == 2:
                return FileLayout([FileImage({})], pixel_size)
            return FileLayout([FileImage({"sample": i}, sample=i) for i in range(3)], is_color=True)
        with open_tiff(path) as tiff:
            pages = read_complete_pages(tiff)
            layout = _read_xml_layout(path, tiff, len(pages))
            if layout is None:
                return FileLayout(
                    _list_images(path, tiff, pages), _read_pixel_size(tiff), is_color=pages[0].axes[-1] == "S"
                )
            return replace(layout, is_color=pages[0].axes[-1] == "S")
    except InputError:
        raise
    except Exception:  # the cause is reported when the pixels are read
        return None


def find_pages(path: str) -> dict[tuple[int, int], int] | None:
    """Find the TIFF page of each image in a file, as Bio-Formats and CellProfiler address it.

    Parameters
    ----------
    path
        An image file.

    Returns
    -------
    dict[tuple[int, int], int] | None
        The value of `Plane.page` for each series and frame, both from 0. None if the file cannot be read.

    Raises
    ------
    InputError
        If the file's metadata is invalid.
    """
    layout = read_layout(path)
    return {(image.series, image.frame): image.page for image in layout.images} if layout else None


def _read_xml_layout(path: str, tiff: TiffFile, page_count: int) -> FileLayout | None:
    """Return the layout in the file's Flex or OME XML, or None if it has no such XML."""
    try:
        if xml := tiff.pages.first.tags.valueof(FLEX_TAG):
            return read_flex_layout(path, xml if isinstance(xml, str) else xml.decode("latin-1"), page_count)
        if not (xml := tiff.ome_metadata):
            return None
        layout = read_ome_layout(path, xml)
        if layout is None and page_count > 1:
            raise ValueError("it lists no image of this file")
    except InputError:
        raise
    except (ParseError, LookupError, ValueError) as error:
        if page_count == 1:
            return None
        cause = f"it has no attribute {error}" if isinstance(error, KeyError) else error
        raise InputError(f"The XML metadata of {path} is invalid: {cause}. Export the file again.") from None
    # A plane that was extracted from a stack may still have the XML of the stack.
    return None if page_count == 1 and layout and any(image.page for image in layout.images) else layout


def _list_images(path: str, tiff: TiffFile, pages: Sequence[TiffPage]) -> list[FileImage]:
    """List the images of a TIFF by the axes of its series. Pages of another shape are thumbnails."""
    first_page, sample_count = pages[0], pages[0].samplesperpixel
    page_indices = [index for index, page in enumerate(pages) if page.shape == first_page.shape]
    if len(pages) == sample_count == 1 and not (first_page.is_imagej or first_page.is_shaped):
        return [FileImage({})]
    series = tiff.series[0]
    if series.is_truncated:
        raise InputError(f"{path} is a stack without a page for each image. Save it as OME-TIFF or BigTIFF.")
    axes = [
        (_AXIS_NAMES.get(axis, f"axis {position}"), size)
        for position, (axis, size) in enumerate(zip(series.axes, series.shape, strict=True))
        if axis not in "YXS" and size > 1
    ]
    series_count = sum(other.shape == series.shape for other in tiff.series) if axes else 1
    page_count, image_count = len(page_indices) // series_count, math.prod(size for _, size in axes)
    if len(page_indices) % series_count or image_count not in (page_count, page_count * sample_count):
        series_count, page_count = 1, len(page_indices)
        axes, image_count = [("page", page_count)], page_count
    if sample_count > 1 and image_count == page_count:
        axes.append(("plane" if first_page.axes[0] == "S" else "sample", sample_count))
    names = [name for name, _ in axes]
    indices = itertools.product(range(series_count), *(range(size) for _, size in axes))
    return [
        FileImage(
            dict(zip(names, index, strict=True)),
            page=page_indices[position // sample_count],
            sample=position % sample_count if sample_count > 1 else None,
            series=series_index,
            frame=position // sample_count % page_count,
        )
        for position, (series_index, *index) in enumerate(indices)
    ]


def _read_pixel_size(tiff: TiffFile) -> tuple[float, float] | None:
    """Return the calibration of ImageJ or of a Cytation. The resolution tags alone are unreliable."""
    page = tiff.pages.first
    if unit := MICROMETERS_PER_UNIT.get((tiff.imagej_metadata or {}).get("unit", "")):
        x_density, y_density = page.resolution
        return (unit / x_density, unit / y_density) if min(x_density, y_density) > 0 else None
    if "BTIImageMetaData" in page.description:
        values = dict(re.findall(r"<(Image\w+Microns|Pixel\w+)>([1-9]\d*(?:\.\d+)?)<", page.description))
        width, height = (
            float(values.get(f"Image{side}Microns", 0)) / float(values.get(f"Pixel{side}", length))
            for side, length in (("Width", page.imagewidth), ("Height", page.imagelength))
        )
        return (width, height or width) if width else None
    return None
