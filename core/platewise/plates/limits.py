"""Size limits, checked before input is loaded. Each is well above the sizes in real use."""

import math
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError

MAX_METADATA_BYTES = 64 * 2**20
"""One OME-Zarr metadata file, or one ROI table."""
MAX_INDEX_BYTES = 2**31
"""A microscope's index file."""
MAX_PLANE_PIXELS = 2**27
"""One channel of one site: 11,585 x 11,585 pixels."""
MAX_FRAME_PIXELS = 2**30
"""All channels of one site."""
MAX_CHANNELS = 256
MAX_CHUNK_BYTES = 2**30
"""One decoded chunk."""
MAX_SITE_CHUNKS = 2**20
"""The chunks, or the planes, of one site at all time points."""
MAX_WELL_SITES = 10_000


def validate_site_size(location: str, shape: Sequence[int], channel_count: int) -> None:
    """Raise `InputError` if a site is too large to process in memory."""
    if math.prod(shape) > MAX_PLANE_PIXELS or math.prod(shape) * channel_count > MAX_FRAME_PIXELS:
        raise InputError(
            f"{location} is a site of {shape[0]} x {shape[1]} pixels in {channel_count} channels, over the "
            f"limit of {MAX_PLANE_PIXELS:,} pixels per channel or {MAX_FRAME_PIXELS:,} in total. Store it as "
            "several fields, or list its fields in a FOV_ROI_table."
        )


def validate_index_size(path: Path) -> None:
    """Check the size of a microscope's index file before an importer parses it.

    Parameters
    ----------
    path
        The index file, which must exist.

    Raises
    ------
    InputError
        If the file is larger than 2 GiB.
    """
    if path.stat().st_size > MAX_INDEX_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_INDEX_BYTES >> 30} GiB for an index file. "
            "Export the plate in parts."
        )
