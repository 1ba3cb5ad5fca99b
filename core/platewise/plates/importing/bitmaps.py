"""Decoding the formats that are not TIFF: PNG, JPEG and BMP, and Cellomics' C01 and DIB."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np

from ..limits import MAX_PLANE_PIXELS, validate_site_size
from .image_files import CELLOMICS_SUFFIXES, PICTURE_SUFFIXES

_DIB_HEADER = struct.Struct("<4xiiHHI4xii20x")
"""Width, height, plane count, bits per pixel, compression, and pixels per meter along x and y."""
_MIN_PIXELS_PER_METER = 20_000
"""A lower value is the resolution of a screen or printer."""


def is_bitmap(path: str) -> bool:
    """Return whether `read_bitmap` is the decoder for a file."""
    return path.lower().endswith(PICTURE_SUFFIXES + CELLOMICS_SUFFIXES)


def read_bitmap(path: str) -> tuple[np.ndarray, tuple[float, float] | None]:
    """Return the pixels as (y, x) or (y, x, RGB), and the pixel width and height in micrometers if known."""
    if not (content := Path(path).read_bytes()):
        raise ValueError("it is empty")
    if path.lower().endswith(CELLOMICS_SUFFIXES):
        return _decode_cellomics(path, content)
    return _decode_picture(path, content), None


def _decode_picture(path: str, content: bytes) -> np.ndarray:
    import imagecodecs
    from PIL import Image

    try:
        with Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "BMP")) as image:
            validate_site_size(path, (image.height, image.width), 1)
            if image.format != "PNG":
                return np.asarray(image if image.mode == "L" else image.convert("RGB"))
        pixels: np.ndarray = imagecodecs.png_decode(content)  # Pillow reduces 16-bit RGB to 8 bits
    except (OSError, SyntaxError, imagecodecs.PngError) as error:
        raise ValueError(f"it is truncated or is not a valid image ({len(content):,} bytes)") from error
    if pixels.ndim == 2:
        return pixels
    return pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :3]  # without alpha


def _decode_cellomics(path: str, content: bytes) -> tuple[np.ndarray, tuple[float, float] | None]:
    """Decode a DIB, or a C01 file, which is a 4-byte marker and a DIB in a zlib stream."""
    invalid = ValueError(f"it is truncated or is not a valid Cellomics image ({len(content):,} bytes)")
    try:
        if path.lower().endswith(".c01"):
            stream = zlib.decompressobj()
            content = stream.decompress(content[4:], 2 * MAX_PLANE_PIXELS + _DIB_HEADER.size)
            if not stream.eof:
                raise invalid
        width, height, plane_count, bit_count, compression, *densities = _DIB_HEADER.unpack_from(content)
    except zlib.error, struct.error:
        raise invalid from None
    is_supported = (plane_count, compression) == (1, 0) and bit_count in (8, 16) and min(width, height) > 0
    if not is_supported or len(content) < _DIB_HEADER.size + width * height * bit_count // 8:
        raise invalid
    pixels = np.frombuffer(content, f"<u{bit_count // 8}", width * height, _DIB_HEADER.size)
    is_calibrated = min(densities) >= _MIN_PIXELS_PER_METER
    return pixels.reshape(height, width), (1e6 / densities[0], 1e6 / densities[1]) if is_calibrated else None
