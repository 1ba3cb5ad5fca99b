"""Opening a TIFF, and detecting that it is truncated. tifffile skips the pages and tags that are cut off."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

_FIRST_PRIVATE_TAG = 32768


@contextmanager
def open_tiff(path: str) -> Iterator[TiffFile]:
    """Open a TIFF that has at least one page. A parse error becomes a `ValueError` with the file's size."""
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            if not tiff.pages:
                raise EOFError
            yield tiff
    except (tifffile.TiffFileError, struct.error, EOFError, IndexError) as error:
        size = os.path.getsize(path)  # noqa: PTH202
        cause = f"is truncated or is not a valid TIFF ({size:,} bytes)" if size else "is empty"
        raise ValueError(f"it {cause}") from error


def read_complete_page(tiff: TiffFile, index: int) -> TiffPage:
    """Return a page. Raise `EOFError` if its tags or pixels end beyond the end of the file."""
    page = tiff.pages[index].aspage()
    entries, _ = _read_directory(tiff, page)
    if len(page.tags) * tiff.tiff.tagsize < len(entries):
        codes = (entry[0] for entry in struct.iter_unpack(tiff.tiff.tagheaderformat, entries))
        # Some vendors write invalid private tags into complete files.
        if any(code < _FIRST_PRIVATE_TAG and code not in page.tags for code in codes):
            raise EOFError
    # Some vendors overstate the byte counts of uncompressed pixels.
    sizes = [page.nbytes] if page.is_contiguous else page.databytecounts
    if any(start + size > tiff.filehandle.size for start, size in zip(page.dataoffsets, sizes, strict=False)):
        raise EOFError
    return page


def read_complete_pages(tiff: TiffFile) -> list[TiffPage]:
    """Return all pages. Raise `EOFError` if one is incomplete, or the last one refers to a next page."""
    pages = [read_complete_page(tiff, index) for index in range(len(tiff.pages))]
    if _read_directory(tiff, pages[-1])[1]:
        raise EOFError
    return pages


def _read_directory(tiff: TiffFile, page: TiffPage) -> tuple[bytes, int]:
    """Return the tag entries of a page, and the offset of the next page, which is 0 after the last."""
    file, layout = tiff.filehandle, tiff.tiff
    file.seek(page.offset)
    (tag_count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    entries = file.read(tag_count * layout.tagsize)
    return entries, struct.unpack(layout.offsetformat, file.read(layout.offsetsize))[0]
