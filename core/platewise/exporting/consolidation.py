"""Updating consolidated metadata, which zarr reads instead of listing a group's members."""

import json
import logging
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import zarr
from zarr.errors import ZarrUserWarning

from .._utils.files import atomic_path
from ..plates import limits

log = logging.getLogger(__name__)


def refresh_consolidated_metadata(plate: Path, added_sizes: Mapping[str, int]) -> None:
    """Consolidate each group again that has consolidated metadata and contains exported groups.

    `added_sizes` has the bytes of new format 3 metadata, by the path of each image in `plate`.
    """
    group_sizes: Counter[Path] = Counter()
    for image, size in added_sizes.items():
        groups = (Path(image, "tables"), Path(image, "labels"), *Path(image, "labels").parents)
        group_sizes.update(dict.fromkeys(groups, size))
    for group, size in sorted(group_sizes.items(), reverse=True):
        if (plate / group / ".zmetadata").exists():
            _consolidate_group(plate / group, 2)
        elif (path := plate / group / "zarr.json").exists():
            document = json.loads(path.read_bytes())
            if not document.pop("consolidated_metadata", None):
                continue
            if path.stat().st_size + 2 * size < limits.MAX_METADATA_BYTES:  # indentation can double the size
                _consolidate_group(plate / group, 3)
            else:  # Format 3 stores it with the group's attributes, so platewise could not open the plate.
                log.warning("Removing the consolidated metadata from %s, which would become too large.", path)
                with atomic_path(path) as temporary_path:
                    temporary_path.write_text(json.dumps(document, indent=2), encoding="utf-8")


def _consolidate_group(directory: Path, zarr_format: Literal[2, 3]) -> None:
    # zarr warns about files that are not Zarr nodes, and that format 3 does not specify consolidation.
    with warnings.catch_warnings(action="ignore", category=ZarrUserWarning):
        zarr.consolidate_metadata(directory, zarr_format=zarr_format)
