"""Reading source images, and inferring a plate's pixel type and display ranges from a sample of them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..limits import validate_site_size
from .importer import Importer, Plane, Scan
from .plan import ImportPlan


def read_planes(importer: Importer, path: str, planes: Sequence[Plane]) -> Iterator[np.ndarray | Exception]:
    """Yield the pixels of planes in one file. If reading fails, yield the exception and stop."""
    try:
        for pixels in importer.read(path, planes):
            if pixels.ndim != 2 or pixels.dtype.kind not in "buif":
                raise ValueError(f"it contains {pixels.dtype} of shape {pixels.shape}, not a grayscale image")
            validate_site_size(path, pixels.shape, 1)
            yield pixels
    except Exception as error:  # the exception types depend on the file format
        yield error


def describe_read_error(path: str, error: Exception) -> str:
    """Return the message for a file that cannot be imported."""
    cause = (str(error) or repr(error)).rstrip(".")
    remedy = "" if isinstance(error, InputError) else " Wait until the file is complete, or restore it."
    return f"{path} cannot be imported: {cause}.{remedy}"


def read_sample_images(importer: Importer, plan: ImportPlan, source: Path) -> dict[int, np.ndarray]:
    """Return the first readable image of each channel that has one, by channel index."""
    samples: dict[int, np.ndarray] = {}
    cause = "None of the images that it lists exists."
    for (_, channel, _), plane in (item for site in plan.sites for item in site.planes.items()):
        if channel not in samples and plane.path is not None and Path(plane.path).exists():
            pixels = next(read_planes(importer, plane.path, [plane]))
            if isinstance(pixels, Exception):
                cause = describe_read_error(plane.path, pixels)
            else:
                samples[channel] = pixels
    if not samples:
        raise InputError(f"No image of {source} can be imported. {cause}")
    return samples


def infer_pixel_type(samples: Iterable[np.ndarray], scan: Scan) -> tuple[np.dtype, int | None]:
    """Return a dtype that can represent all samples, and the scan's bit depth, capped at that dtype's."""
    dtype = np.result_type(np.uint8, *samples)
    return dtype, scan.bit_depth and min(scan.bit_depth, 8 * dtype.itemsize)


def compute_display_range(pixels: np.ndarray) -> tuple[float, float] | None:
    """Return the minimum and the 99.9th percentile, or None if they are equal.

    A viewer that used the camera's full range would show most stains as black.
    """
    values = np.sort(np.nan_to_num(pixels[::4, ::4].astype(np.float32)), axis=None)
    low, high = float(values[0]), float(values[len(values) * 999 // 1000])
    return (low, high) if low < high else None
